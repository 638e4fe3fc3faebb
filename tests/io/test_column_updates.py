"""Updating several columns in one pass gives the same result as updating them one at a time."""

import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate
from duti.io.readers import read_table
from duti.io.updates import apply_updates

NO_ROWS = np.zeros(0, int)
FRAME = pd.DataFrame({"x": [0.5, 7, 2, 4], "a": [0, None, 1, 1], "b": ["no", None, "yes", "no"]})
# The updates are not in column order, and both fill the cells that row 1 lacks.
UPDATES = [ColumnUpdate(2, np.array([1, 0]), ["yes", None]), ColumnUpdate(1, np.array([0, 1]), [1, 0])]
EXPECTED = {"x": [0.5, 7, 2, 4], "a": [1, 0, 1, 1], "b": [None, "yes", "yes", "no"]}


def write_sparse_records(path):
    path.write_text("".join(json.dumps(row.dropna().to_dict()) + "\n" for _, row in FRAME.iterrows()))


def write_sparse_workbook(path):
    workbook = openpyxl.Workbook()
    for row in [FRAME.columns, *pl.from_pandas(FRAME).rows()]:
        workbook.active.append(list(row))
    workbook.save(path)


WRITERS = {
    "csv": lambda path: path.write_bytes(b'x,a,b\r\n0.5, 0 ,"no"\r\n7,,\r\n2,1,yes\r\n4,1,no'),
    "jsonl": write_sparse_records,
    "parquet": lambda path: FRAME.to_parquet(path, row_group_size=2),
    "xlsx": write_sparse_workbook,
}


def read_file(path):
    return read_table(path, ["a", "b"], ReadOptions(), "the table")


@pytest.mark.parametrize("extension", WRITERS)
def test_one_pass_writes_same_file_as_one_pass_per_column(tmp_path, extension):
    source, first, second, combined = (tmp_path / f"{number}.{extension}" for number in range(4))
    WRITERS[extension](source)
    dropped_rows = NO_ROWS if extension == "xlsx" else np.array([3])
    read_file(source).write_updated_copy(first, UPDATES[:1], NO_ROWS)
    read_file(first).write_updated_copy(second, UPDATES[1:], dropped_rows)
    read_file(source).write_updated_copy(combined, UPDATES, dropped_rows)
    if extension == "parquet":  # Arrow reorders the footer's metadata keys in each pass
        assert pq.read_table(combined).equals(pq.read_table(second), check_metadata=True)
        assert combined.stat().st_size == second.stat().st_size
    else:
        assert combined.read_bytes() == second.read_bytes()
    frame = read_file(combined).frame
    assert [float(cell) for cell in frame["a"]] == EXPECTED["a"][: 4 - len(dropped_rows)]
    assert frame["b"].to_list() == EXPECTED["b"][: 4 - len(dropped_rows)]


@pytest.mark.parametrize("extension", WRITERS)
def test_no_updates_copies_table(tmp_path, extension):
    WRITERS[extension](source := tmp_path / f"source.{extension}")
    read_file(source).write_updated_copy(copy := source.with_stem("copy"), [], NO_ROWS)
    assert read_file(copy).frame.equals(read_file(source).frame)


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas, pa.table])
def test_apply_updates_leaves_original_unchanged(convert):
    updated = apply_updates(original := convert(FRAME), UPDATES, np.array([3]))
    assert type(updated) is type(original) and original.equals(convert(FRAME))
    assert pl.DataFrame(updated).to_dict(as_series=False) == {
        name: cells[:3] for name, cells in EXPECTED.items()
    }
