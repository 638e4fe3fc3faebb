from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.io import limits

COLUMNS = {"x": [0.5, 7, 2], "y": [10, 20, 40]}
EXTREME_TIMESTAMPS = [datetime(2020, 1, 1), datetime(9999, 12, 31), datetime(1500, 1, 1)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.parquet"


def write_corrected(path, label):
    table, labels = load_table(path, "y").encode_labels([label])
    table.with_verified_labels([0], labels).write_corrected(
        output_path := path.with_stem("fixed"), [0], labels, ["verdict"]
    )
    return output_path


def test_extreme_int96_timestamps_keep_values_and_row_keys(path):
    pq.write_table(
        pa.table({**COLUMNS, "until": EXTREME_TIMESTAMPS}), path, flavor="spark", store_schema=False
    )
    table = load_table(path, "y")
    assert table.format_cells([1])[0]["until"] == "9999-12-31 00:00:00"
    assert table.compute_row_keys() == load_table(pq.read_table(path), "y").compute_row_keys()


def test_timestamps_that_cannot_be_copied_raise(path):
    pq.write_table(
        pa.table({**COLUMNS, "until": EXTREME_TIMESTAMPS}), path, flavor="spark", compression="none"
    )
    midnight_of_9999 = (0).to_bytes(8, "little") + (5_373_484).to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(midnight_of_9999, b"\x64" + midnight_of_9999[1:]))
    with pytest.raises(DutiError, match="both nanoseconds and years outside"):
        write_corrected(path, 15)


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 11, 2), pd.Index([5, 9, 7]), pd.Index(["5", "9", "7"])])
def test_pandas_index_is_id_but_not_feature(path, index):
    (frame := pd.DataFrame(COLUMNS, index.rename("key"))).to_parquet(path)
    assert load_table(path, "y", id="key").dataset.ids.tolist() == index.tolist()
    assert [column.name for column in load_table(path, "y").dataset.columns] == ["x"]
    pd.testing.assert_frame_equal(pd.read_parquet(write_corrected(path, 15)), frame.assign(y=[15, 20, 40]))


def test_range_index_of_wrong_length_is_ignored(path):
    pq.write_table(pa.table(pd.DataFrame(COLUMNS).rename_axis("key")).slice(1), path)
    with pytest.raises(DutiError, match="no column 'key'"):
        load_table(path, "y", id="key")


@pytest.mark.parametrize(
    ("labels", "new_label", "expected_metadata"),
    [
        (pd.array([10, 20, 40]), 2.5, {"pandas_type": "float64", "numpy_type": "float64"}),
        (pd.array([0, 1, 1], "int8[pyarrow]"), "other", {"pandas_type": "unicode"}),
        (pd.Categorical(["b", "a", "b"]), "c", {"metadata": {"num_categories": 3, "ordered": False}}),
    ],
)
def test_pandas_metadata_follows_widened_label_column(path, labels, new_label, expected_metadata):
    pd.DataFrame({**COLUMNS, "y": labels}).to_parquet(path)
    assert pd.read_parquet(output_path := write_corrected(path, new_label))["y"][0] == new_label
    assert expected_metadata.items() <= pq.read_schema(output_path).pandas_metadata["columns"][1].items()


def test_polars_reads_new_class_in_enum_column(path):
    pl.DataFrame(
        {**COLUMNS, "y": pl.Series(["b", "a", "b"], dtype=(dtype := pl.Enum(["b", "a"])))}
    ).write_parquet(path)
    assert pl.read_parquet(write_corrected(path, "a"))["y"].dtype == dtype
    assert pl.read_parquet(write_corrected(path, "c"))["y"].to_list() == ["c", "a", "b"]


def test_metadata_without_arrow_schema_is_kept(path):
    with pq.ParquetWriter(path, (table := pa.table(COLUMNS)).schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"owner": "me", "org.apache.spark.sql.parquet.row.metadata": "long"})
    assert len(pq.read_metadata(write_corrected(path, 15)).metadata) == 2
    assert pq.read_metadata(write_corrected(path, 1.5)).metadata == {b"owner": b"me"}


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["w" * 2000] * 1000, {}),
        ([{"words": ["w" * 2000]}] * 1000, {}),
        (["w" * 2000] * 1000, {"use_dictionary": False, "column_encoding": {"big": "DELTA_BYTE_ARRAY"}}),
        ([[1.5] * 250] * 1000, {}),
    ],
)
def test_small_file_that_decodes_over_limit_raises(path, monkeypatch, cells, options):
    table = pa.table({"x": np.arange(1000) % 7, "y": ["a", "b"] * 500, "big": cells})
    pq.write_table(table, path, row_group_size=300, **options)
    assert path.stat().st_size < 50_000
    monkeypatch.setattr(
        limits, "UNCOMPRESSED_BYTES_LIMIT", limits.UNCOMPRESSED_BYTES_LIMIT._replace(maximum=2_200_000)
    )
    assert load_table(path, "y").dataset.row_count == 1000
    monkeypatch.setattr(
        limits, "UNCOMPRESSED_BYTES_LIMIT", limits.UNCOMPRESSED_BYTES_LIMIT._replace(maximum=1_900_000)
    )
    with pytest.raises(DutiError, match="bytes uncompressed"):
        load_table(path, "y")


def test_dropping_rows_keeps_row_groups_and_range_index(path):
    table = pd.DataFrame({"x": np.arange(6.0), "y": [1, 2] * 3}, pd.RangeIndex(10, 16, name="key"))
    table.to_parquet(path, row_group_size=2)
    dropped, output_path = [0, 2, 3], path.with_stem("fixed")
    load_table(path, "y", id="key").write_corrected(output_path, dropped, [np.nan] * 3, ["why"] * 3, dropped)
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), table.drop([10, 12, 13]))
    metadata = pq.read_metadata(output_path)
    assert [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)] == [1, 2]


def test_list_columns_read_in_batches_are_complete(path, monkeypatch):
    monkeypatch.setattr("duti.io.formats.parquet.BATCH_BYTES", 500)
    shops = pa.array(["b", "a", "c", "a"] * 25).dictionary_encode()
    table = pa.table({"v": np.arange(400.0).reshape(100, 4).tolist(), "shop": shops, "y": ["p", "q"] * 50})
    pq.write_table(table, path, row_group_size=60)
    corrected = pq.read_table(write_corrected(path, "q"))
    assert corrected.to_pydict() == table.to_pydict() | {"y": ["q", "q", *["p", "q"] * 49]}
