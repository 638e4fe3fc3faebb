from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from duti import DutiError
from duti.data.table import load_table

FRAME_CONVERTERS = [pd.DataFrame.copy, pl.from_pandas, pa.table]
LABELS = [
    ["a", "b"],
    np.array([0, 1], np.int8),
    [False, True],
    pd.array([3, 4]),
    pd.Categorical(["low", "high"], ["none", "low", "high"], ordered=True),
    [Decimal("0.5"), Decimal("1.5")],
    [date(2020, 1, 1), date(2021, 1, 1)],
    pd.to_datetime(["2020-01-01", "2021-01-01"]).as_unit("ns"),
]


@pytest.mark.parametrize(
    ("convert", "labels"),
    [
        *((convert, labels) for convert in FRAME_CONVERTERS for labels in LABELS),
        (FRAME_CONVERTERS[0], pd.cut([1, 9], 2)),
        (FRAME_CONVERTERS[0], [1, "a"]),
    ],
)
def test_corrected_frame_keeps_library_and_dtypes(convert, labels):
    def make_frame(label_indices):
        return convert(
            pd.DataFrame({"x": [0.5, 7, 2], "y": pd.Series(labels).iloc[label_indices].set_axis([9, 4, 6])})
        )

    table = load_table(original := make_frame([0, 1, 0]), "y")
    corrected, expected = table.build_corrected([0], table.dataset.given[[1]]), make_frame([1, 1, 0])
    assert (
        corrected.equals(expected)
        and corrected["y"].equals(expected["y"])
        and original.equals(make_frame([0, 1, 0]))
    )
    assert type(table.to_input_format(pl.DataFrame({"rank": [1]}))) is type(original)


@pytest.mark.parametrize("convert", FRAME_CONVERTERS)
def test_label_dtype_widens_for_new_value(convert):
    table = load_table(convert(pd.DataFrame({"x": [0.5, 7, 2], "y": [10, 20, 40]})), "y")
    assert np.asarray(table.build_corrected([0], [2.5])["y"]).tolist() == [2.5, 20, 40]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, pd.DataFrame, np.ndarray.tolist])
def test_features_and_labels_can_be_passed_separately(convert):
    X, y = np.random.default_rng(0).normal(size=(50, 3)), np.array(["a", "bb"] * 25)
    table = load_table(convert(X[:40]), y[:40], (convert(X[40:]), y[40:]))
    values = [c.values.toarray() if c.kind == "vector" else c.values for c in table.dataset.columns]
    assert np.array_equal(np.column_stack(values), X)
    assert table.dataset.trusted.rows.tolist() == list(range(40, 50))
    assert table.build_corrected([0], [1]).tolist() == ["bb", *y[1:40]]


@pytest.mark.parametrize(
    ("labels", "trusted", "message"),
    [
        ([0, 1], None, "2 labels for the 3 rows"),
        ([0, 1, 0], (np.eye(2), [0, 1]), "2 columns"),
        (np.eye(3), None, "shape"),
    ],
)
def test_mismatched_shapes_raise(labels, trusted, message):
    with pytest.raises(DutiError, match=message):
        load_table(np.eye(3), labels, trusted)


@pytest.mark.parametrize("convert", FRAME_CONVERTERS)
@pytest.mark.parametrize(("seconds", "label"), [(90.0, timedelta(seconds=90)), (np.nan, None)])
def test_duration_labels_keep_dtype(convert, seconds, label):
    def make_frame(first_label):
        durations = pd.Series([first_label, timedelta(hours=2), timedelta(hours=5)], dtype="m8[us]")
        return convert(pd.DataFrame({"x": [0.5, 7, 2], "y": durations}))

    assert (
        load_table(make_frame(timedelta(hours=1)), "y")
        .build_corrected([0], [seconds])
        .equals(make_frame(label))
    )


@pytest.mark.parametrize(
    "labels",
    [pa.array([b"a", b"b"] * 10, pa.binary_view()), pa.RunEndEncodedArray.from_arrays([9, 20], [0, 1])],
)
def test_unsupported_arrow_label_type_raises(labels):
    table = load_table(pa.table({"x": np.arange(20) % 7, "y": labels}), "y")
    with pytest.raises(DutiError, match="Cast the column"):
        table.build_corrected(np.array([0]), np.array([1.0]))
