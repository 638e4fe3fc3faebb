from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from duti import DutiError
from duti.data.table import load_table

VALUES = np.array([3, 1, 2, 1])
TABLE = pa.table({"x": [0.5, 7, 2, 4], "y": ["a", "b", "a", "b"]})


def load_extra_column(cells):
    table = load_table(TABLE.append_column("extra", cells), "y")
    assert len(table.format_cells(range(4))) == len(set(table.compute_row_keys())) == 4
    return next((column for column in table.dataset.columns if column.name == "extra"), None)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (pa.array(map(Decimal, VALUES.tolist()), pa.decimal256(76, 38)), "number", VALUES),
        (pa.array(VALUES, pa.timestamp("s", "+05:30")), "date", VALUES),
        (pa.array([[n, n] for n in VALUES], pa.list_view(pa.int64())), "vector", np.c_[VALUES, VALUES]),
        (pa.RunEndEncodedArray.from_arrays([3, 4], [1.5, 2.5]), "number", [1.5, 1.5, 1.5, 2.5]),
    ],
)
def test_arrow_type_unsupported_by_polars_is_converted(cells, kind, values):
    assert load_extra_column(cells).kind == kind and np.array_equal(load_extra_column(cells).values, values)


def test_infinite_date_is_missing():
    cells = pa.array([1, 2**31 - 1, 2, 1], pa.date32())
    assert np.array_equal(load_extra_column(cells).values / 86_400, [1, np.nan, 2, 1], equal_nan=True)


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(VALUES, pa.timestamp("s", "Mars/Olympus")),
        pa.array([[n * 10**18] for n in VALUES.tolist()], pa.list_(pa.timestamp("us"))),
        pa.StructArray.from_arrays([pa.array(VALUES)] * 2, ["same", "same"]),
    ],
)
def test_unconvertible_values_are_dropped(cells):
    assert load_extra_column(cells) is None


def test_invalid_utf8_raises():
    with pytest.raises(DutiError, match=r"'extra' .* not UTF-8"):
        load_extra_column(pa.array([b"caf\xe9"] * 4).view(pa.string()))
