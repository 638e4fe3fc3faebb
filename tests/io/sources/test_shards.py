"""Shards are one table, and are written back byte for byte outside the labels."""

import gzip
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from duti.data.table import load_table
from duti.errors import DutiError
from duti.io import limits
from duti.io.sources.directories import find_splits
from duti.io.sources.registry import open_source
from duti.workspace.directory import Workspace


def format_json_shards(table):
    """Return the content of each shard. Their key orders and spacing differ, and only one has a note."""
    shards = {}
    for index, rows in zip([1, 2, 10], table.iter_slices(40), strict=True):
        records = [{"size": size, "meta": {"id": id, "y": y}} for id, size, y in rows.rows()]
        if index == 2:
            records = [
                {"meta": {"note": "é", **record["meta"]}, "size": record["size"]} for record in records
            ]
        separators = (",", ":") if index == 1 else (" , ", " : ")
        lines = (json.dumps(record, separators=separators) + "\r\n" for record in records)
        shards[f"part-{index}.jsonl" + ".gz" * (index == 2)] = "".join(lines).encode()
    return shards | {"part-11.jsonl": b""}


def format_csv_shards(table):
    first, second = table.rename({"id": "meta.id", "y": "meta.y"}).iter_slices(60)
    return {
        "a/part.csv": first.write_csv(quote_style="always").encode(),
        "b/part.csv": second[:, ::-1].write_csv(line_terminator="\r\n").encode(),
        "c/part.csv": second.clear().write_csv().encode(),
    }


def write_shards(directory, shards):
    for name, content in shards.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def read_shards(directory):
    contents = {
        str(p.relative_to(directory)): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()
    }
    return {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in contents.items()}


@pytest.mark.parametrize(
    ("format_shards", "location", "is_on_dask"),
    [
        (format_json_shards, "t", False),
        (format_json_shards, "'t/part-*'", True),
        (format_csv_shards, "t/b/part.csv t/a/part.csv t/c/part.csv", False),
        (format_csv_shards, "t", True),
    ],
)
def test_only_the_wrong_labels_change(
    run_duti, request, given_sizes, true_sizes, format_shards, location, is_on_dask
):
    write_shards("t", format_shards(given_sizes) | {"_SUCCESS": b"", "info.json": b"{}"})
    flags = f"--scheduler {request.getfixturevalue('scheduler')}" * is_on_dask
    run_duti(f"check {location} --label meta.y --id meta.id {flags}")
    assert Workspace.open(Path("duti-out")).settings.partitioned == is_on_dask
    run_duti("apply duti-out --accept-flagged --out fixed")
    assert read_shards("fixed") == format_shards(true_sizes)
    assert pl.read_csv("fixed.changes.csv")["id"].to_list() == true_sizes["id"][[7, 50]].to_list()


def test_shards_in_the_working_directory_leave_room_for_outputs(run_duti, given_sizes):
    write_shards(
        ".",
        {f"{index}.csv": rows.write_csv().encode() for index, rows in enumerate(given_sizes.iter_slices(60))},
    )
    assert "No file matches" in run_duti("check '*.jsonl' --label y", 2)
    assert "mix with the table" in run_duti("check . --label y", 2)
    assert "also a shard" in run_duti("check '*.csv' --label y --trusted 1.csv", 2)
    assert "findings.csv would mix" in run_duti("check '*.csv' --label y --out .", 2)
    run_duti("check '*.csv' --label y")
    assert "mix with the table" in run_duti("export duti-out --to csv --out sheet.csv", 2)
    run_duti("apply duti-out --doubtful drop --out 1.csv --force", 2)
    for _ in range(2):  # the change log does not become a shard
        assert "has changed" not in run_duti("apply duti-out --doubtful drop --out fixed")
    assert pl.read_csv("fixed/*.csv").equals(given_sizes.filter(~np.isin(range(120), [7, 50])))
    given_sizes[:60].reverse().write_csv("0.csv")
    assert "has changed since the check" in run_duti("apply duti-out --doubtful drop --out fixed")


def test_splits_are_named_and_errors_cite_the_shard(tmp_path):
    write_shards(
        tmp_path,
        {
            "test.jsonl": b'{"x": 3, "id": 2}',
            "train.jsonl": b'{"x": 1.5, "y": 1, "id": 1}\n{"x": 2, "y": "b", "id": 2}',
        },
    )
    table = load_table(tmp_path, "y")
    expected = {"x": [1.5, 2, 3], "y": ["1", "b", None], "id": [1, 2, 2], "split": ["train", "train", "test"]}
    assert table.inputs.train.frame.to_dict(as_series=False) == expected
    with pytest.raises(DutiError, match=r"record 1 of test\.jsonl"):
        load_table(tmp_path, "y", id="id")


@pytest.mark.parametrize(
    "expected",
    [
        {"Train.csv": "train", "Test.csv": "test"},
        {"training.csv": "train", "hold-out.csv": "holdout", "extra.csv": ""},
        {"dev_team.csv": None, "test_team.csv": None, "sales.csv": None},
    ],
)
def test_file_names_give_splits(tmp_path, expected):
    splits = find_splits([tmp_path / name for name in expected], tmp_path)
    assert {name: splits.get(tmp_path / name) for name in expected} == expected


def test_trusted_rows_may_be_shards(tmp_path, given_sizes, true_sizes):
    write_shards(tmp_path, format_json_shards(true_sizes))
    train = given_sizes.rename({"id": "meta.id", "y": "meta.y"})
    dataset = load_table(train, "meta.y", tmp_path / "part-?.*", id="meta.id").dataset
    assert dataset.decode_labels(dataset.verified[1]).tolist() == true_sizes["y"][:80].to_list()


def test_shards_beyond_the_size_limit_require_dask(tmp_path, monkeypatch, given_sizes):
    write_shards(tmp_path, format_csv_shards(given_sizes))
    assert not open_source(tmp_path).requires_dask
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES_LIMIT", limits.Limit(2000, "bytes", ""))
    assert open_source(tmp_path).requires_dask
