import json

import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.io import limits


def write_records(write_file, make_value):
    lines = (f'{{"x": {row % 7}, "y": "{"ab"[row % 2]}", "extra": {make_value(row)}}}\n' for row in range(40))
    return write_file("".join(lines), "train.jsonl")


@pytest.mark.parametrize(
    "make_value",
    [
        lambda row: '{"a":' * 300 + str(row) + "}" * 300,
        lambda row: "[" * 300 + str(row) + "]" * 300,
        lambda row: json.dumps({f"{row} {word}": 1 for word in range(1500)}),
    ],
    ids=["records", "lists", "a key for each word"],
)
def test_values_over_nesting_limits_are_dropped(write_file, make_value):
    table = load_table(write_records(write_file, make_value), "y")
    assert (
        "Left out column 'extra': nested" in table.dataset.notes[0]
        and len(set(table.compute_row_keys())) == 40
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [("[" * 200_000, "nested too deeply"), ("9" * 5000, "too long a")],
    ids=["deep", "long"],
)
def test_unparsable_json_values_raise(write_file, value, message):
    with pytest.raises(DutiError, match=f"Line 3 of train.jsonl .*{message}"):
        load_table(write_records(write_file, lambda row: value if row == 2 else 1), "y")


def test_records_with_disjoint_keys_exceed_limit(write_file, monkeypatch):
    monkeypatch.setattr(limits, "SKIPPED_CELLS_LIMIT", limits.SKIPPED_CELLS_LIMIT._replace(maximum=1000))
    with pytest.raises(DutiError, match="different keys"):
        load_table(write_records(write_file, lambda row: f'1, "k{row}": 1'), "y")


def test_new_label_in_mixed_column_is_written_as_number(write_file, tmp_path):
    text = '{"x": 1, "y": 1.5}\n{"x": 9, "y": %s}\n{"x": 3, "y": 4.25}\n{"x": 2, "y": 7}\n'
    table = load_table(write_file(text % '"n/a"', "train.jsonl"), "y")
    table.write_corrected(tmp_path / "fixed.jsonl", [1], [2.5], ["verdict"])
    assert (tmp_path / "fixed.jsonl").read_text() == text % 2.5
