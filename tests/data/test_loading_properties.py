import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duti import DutiError
from duti.data.table import load_table

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)

EDGE_CASE_CELLS = [
    "",
    " ",
    "NA",
    "y",
    "Total",
    "1",
    "1.0",
    "007",
    "1,234",
    "1.5",
    "$2",
    "5%",
    "(3)",
    "1e999",
    "inf",
    "a",
    "A",
]
EDGE_CASE_CELLS += [
    "01/02/2024",
    "2024-02-30",
    "2024-01-05 10:00",
    "[1, 2]",
    "[]",
    "true",
    "a.png",
    '"',
    "two words",
]
CELL_STRATEGIES = [
    st.sampled_from(EDGE_CASE_CELLS),
    st.sampled_from(["a", "b"]),
    st.text(max_size=5),
    st.floats(),
    st.integers(-2, 5),
    st.integers(),
    st.booleans(),
    st.dates(),
    st.lists(st.floats(), min_size=2, max_size=2),
]


@st.composite
def tables(draw):
    row_count = draw(st.integers(0, 9))
    names = [
        *draw(st.lists(st.sampled_from(["x", "X", "id", "confidence", "*", ""]), unique=True, min_size=1)),
        "y",
    ]
    strategies = st.sampled_from(
        [*CELL_STRATEGIES, *(cells | st.none() for cells in CELL_STRATEGIES), st.one_of(CELL_STRATEGIES)]
    )
    return {name: draw(st.lists(draw(strategies), min_size=row_count, max_size=row_count)) for name in names}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def assert_valid_or_rejected(*arguments, **options):
    try:
        table = load_table(*arguments, **options)
    except DutiError as error:
        assert str(error).endswith((".", "?"))
        return
    dataset, trusted = table.dataset, table.dataset.trusted
    rows = dataset.row_count + (trusted.rows >= dataset.row_count).sum()
    assert any(column.predictive for column in dataset.columns)
    for column in dataset.columns:
        assert column.values.shape[0] == rows
        assert column.kind == "text" or not np.isinf(column.values).any()
        assert column.kind != "vector" or np.isfinite(column.values).all()
    assert len(set(trusted.rows)) == len(trusted.rows) and (trusted.confidence > 0).all()
    assert len(dataset.decode_labels(np.r_[dataset.given, trusted.labels])) == dataset.row_count + len(
        trusted.rows
    )
    assert table.find_rows(table.compute_row_keys(), table.key_basis).tolist() == list(
        range(dataset.row_count)
    )
    assert (
        len(table.format_cells([0])) == 1
        and len(table.build_corrected([0], dataset.given[-1:])) == dataset.row_count
    )


@seeded
@given(tables(), st.integers(0, 3), st.sampled_from([None, "classification", "regression"]), st.booleans())
def test_any_small_frame_loads_or_is_rejected(columns, trusted, task, with_id):
    frame = pd.DataFrame(columns, dtype=object)
    id = "id" if with_id and "id" in columns else None
    assert_valid_or_rejected(frame[trusted:], "y", frame[: trusted + 1], task=task, id=id)


@seeded
@given(tables(), st.sampled_from(["csv", "jsonl"]))
def test_any_small_file_loads_or_is_rejected(directory, columns, format):
    rows = list(zip(*columns.values(), strict=True))
    with (path := directory / f"any.{format}").open("w", encoding="utf-8", newline="") as file:
        if format == "csv":
            csv.writer(file).writerows([columns, *rows])
        else:
            file.writelines(
                json.dumps(dict(zip(columns, row, strict=True)), default=str) + "\n" for row in rows
            )
    assert_valid_or_rejected(path, "y")


@seeded
@given(st.text(',;\t"\r\n 1ay', max_size=30))
def test_any_text_under_a_header_loads_or_is_rejected(directory, text):
    (path := directory / "text.csv").write_bytes(f"x,y\n5,b\n{text}".encode())
    assert_valid_or_rejected(path, "y")
