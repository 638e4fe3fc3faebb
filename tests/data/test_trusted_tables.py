import json
from pathlib import Path

import polars as pl
import pytest

from duti.cli.main import main
from duti.data.table import load_table
from duti.io.options import ReadOptions
from duti.label_types.tags.table import load_tags

TRAIN = pl.DataFrame(
    {"key": [f"{row:03}" for row in range(60)], "x": [row / 2 for row in range(60)]}
).with_columns(price=2 * pl.col("x") + 0.5)


def test_files_may_differ_in_format_and_column_names(write_file, describe_table):
    files = [
        write_file("key,price\n001,1.25\n002,2.75\n", "a.csv"),
        write_file("Label;X;Key\n3,25;1,5;3\n9,75;4,25;new\n", "b.csv"),
        write_file('{"row_id": 5, "price": 5.25, "confidence": 2}\n', "c.jsonl"),
    ]
    joined = write_file(
        "key,x,price,confidence\n001,,1.25,1\n002,,2.75,1\n003,1.5,3.25,1\nnew,4.25,9.75,1\n005,,5.25,2\n"
    )
    table, expected = (load_table(TRAIN, "price", trusted, id="key") for trusted in (files, joined))
    assert describe_table(table) == describe_table(expected)
    assert table.dataset.trusted.confidence.tolist() == [1, 1, 1, 1, 2]
    assert set(table.file_stamps) == set(files)


def test_error_names_the_file_of_the_row(write_file):
    files = [write_file("key,price\n001,1\n", "a.csv"), write_file("key,price\n002,2\n999,3\n", "b.csv")]
    with pytest.raises(ValueError, match=r"row 3 of b\.csv"):
        load_table(TRAIN, "price", files, id="key")


def test_tags_in_two_files(write_file):
    train = TRAIN.with_columns(a=pl.col("x") > 9, b=pl.col("x") < 20)
    files = [write_file("key,a,b\n001,1,0\n", "a.csv"), write_file("key,label\n002,a|b\n", "b.csv")]
    dataset = load_tags(train, ["a", "b"], files, options=ReadOptions(), id="key").dataset
    assert dataset.decode_labels(dataset.trusted.labels).tolist() == ["a", "a|b"]


def test_repeated_flag_reaches_later_commands(loans, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    loans.train.write_csv("loans.csv")
    loans.trusted[:50].write_csv("a.csv")
    loans.trusted[30:].write_parquet("b.parquet")
    flags = ["--label", "decision", "--id", "id", "--trusted", "a.csv", "--trusted", "b.parquet", "--json"]
    assert main(["check", "loans.csv", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["trusted_rows"] == 80
    Path("duti-out/shown.npz").unlink()
    assert main(["apply", "duti-out", "--out", "fixed.csv"]) == 0
    assert pl.read_csv("fixed.csv")["decision"][:80].to_list() == loans.truth[:80].tolist()
    assert main(["apply", "duti-out", "--out", "a.csv", "--force"]) == 2
