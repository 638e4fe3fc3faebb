"""Nested fields are read as dotted columns, and written back in place."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from duti.data.identity.keys import RowKeys
from duti.data.table import load_table
from duti.errors import DutiError
from duti.io.in_memory import from_frame
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate
from duti.io.readers import read_table
from duti.io.updates import build_updated_table
from duti.utils.arrays import NO_ROWS

RECORDS = [
    {"x": 0.5 * row, "meta": {"id": row + 10, "user": f"u{row % 2}", "gold": {"label": "ab"[row % 3 > 0]}}}
    for row in range(6)
]


def read(table, label):
    return read_table(table, [label], ReadOptions(), "the table")


def build_update(raw_table, name, values_by_row):
    return ColumnUpdate(
        raw_table.column_names.index(name), np.array([*values_by_row]), [*values_by_row.values()]
    )


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_corrected_frame_keeps_its_nesting(convert):
    original = convert(RECORDS)
    table = load_table(original, "meta.gold.label", id="meta.id")
    assert table.dataset.ids.tolist() == [10, 11, 12, 13, 14, 15]
    assert [column.name for column in table.dataset.columns] == ["x", "meta.user"]
    corrected = table.build_corrected(np.array([0]), np.array([1.0]))
    expected = [{**RECORDS[0], "meta": {**RECORDS[0]["meta"], "gold": {"label": "b"}}}, *RECORDS[1:]]
    assert type(corrected) is type(original) and pa.table(corrected).to_pylist() == expected
    assert pa.table(original)["meta"][0].as_py()["gold"] == {"label": "a"}


@pytest.mark.parametrize("ignored", ["meta", "meta.user"])
def test_ignoring_an_object_ignores_its_fields(ignored):
    table = load_table(pl.DataFrame(RECORDS), "meta.gold.label", id="meta.id", ignore=[ignored])
    assert [column.name for column in table.dataset.columns] == ["x"]
    assert "meta.user" in table.row_keys.ignored_columns


def test_only_the_updated_fields_of_a_file_change(write_file, tmp_path):
    lines = [
        '{"m" : {"n":1.50, "y" :1, "z":"}"}, "y": 7}\r\n',
        '{"m":{"y":"unknown","n":"many"}}\r\n',
        '{"m": {}}\r\n',
        '{"m": null}\r\n',
        '{"y": 8}\r\n',
    ]
    raw_table = read(write_file("".join(lines), "t.jsonl"), "m.y")
    assert raw_table.frame["m.y"].to_list() == ["1", "unknown", None, None, None]
    updates = [
        build_update(raw_table, "m.y", {0: "unknown", 1: "1", 2: "1", 3: "1", 4: "1"}),
        build_update(raw_table, "m.z", {3: "a"}),
    ]
    raw_table.write_updated_copy(tmp_path / "out.jsonl", updates, NO_ROWS)
    assert (tmp_path / "out.jsonl").read_bytes().decode().splitlines(keepends=True) == [
        '{"m" : {"n":1.50, "y" :"unknown", "z":"}"}, "y": 7}\r\n',
        '{"m":{"y":1,"n":"many"}}\r\n',
        '{"m": {"y": 1}}\r\n',
        '{"m": {"y": 1, "z": "a"}}\r\n',
        '{"m": {"y": 1}, "y": 8}\r\n',
    ]


def test_nested_parquet_field_is_written_with_the_same_schema(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "t.parquet")
    raw_table = read(tmp_path / "t.parquet", "meta.gold.label")
    update = build_update(raw_table, "meta.gold.label", {1: "a"})
    raw_table.write_updated_copy(tmp_path / "out.parquet", [update], np.array([0]))
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written.schema == pl.DataFrame(RECORDS).schema and written[1:].to_dicts() == RECORDS[2:]
    assert written["meta"][0] == {**RECORDS[1]["meta"], "gold": {"label": "a"}}


def test_keys_of_whole_objects_still_find_their_rows():
    """Verdicts that a release without flattening stored cite the column "meta"."""
    frame = pl.DataFrame(RECORDS).select("meta", y=pl.Series([*"ababab"]))
    stored = RowKeys(from_frame(frame, "the table"), "y", None, ("meta",))
    table = load_table(frame.reverse(), "y")
    assert table.find_rows(stored.format_keys(np.arange(6)), stored.basis).tolist() == [5, 4, 3, 2, 1, 0]


TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    ("chats", "expected"),
    [
        ([[{"role": "user", "content": "Hi"}], None, []], ["user: Hi", None, None]),
        ([[{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes?"}]], ["human: Hi\ngpt: Yes?"]),
        (
            [
                [{"role": "user", "content": [{"type": "text", "text": "See"}, IMAGE_PART]}],
                [{"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]}],
                [{"role": "tool", "content": "sent"}],
            ],
            ["user: See [image_url]", 'assistant: find({"order": 7})', "tool: sent"],
        ),
    ],
)
def test_chats_are_read_as_text(write_file, chats, expected):
    path = write_file(to_json_lines({"messages": chat, "y": 1} for chat in chats), "t.jsonl")
    assert read(path, "y").frame["messages"].to_list() == expected


def test_the_last_reply_can_be_the_label(write_file, tmp_path):
    def build_records(*replies):
        system = [{"role": "system", "content": "Classify."}]
        return [
            {
                "messages": [
                    *system * row,
                    {"role": "user", "content": f"Q{row}"},
                    {"role": "assistant", "content": y},
                ]
            }
            for row, y in enumerate(replies)
        ]

    raw_table = read(write_file(to_json_lines(build_records("a", "b")), "t.jsonl"), "messages.-1.content")
    assert raw_table.frame["messages"].to_list() == ["user: Q0", "system: Classify.\nuser: Q1"]
    update = build_update(raw_table, "messages.-1.content", {1: "a"})
    raw_table.write_updated_copy(tmp_path / "out.jsonl", [update], NO_ROWS)
    assert (tmp_path / "out.jsonl").read_text() == to_json_lines(build_records("a", "a"))
    assert build_updated_table(raw_table, [update], NO_ROWS).to_dicts() == build_records("a", "a")

    raw_table = read(tmp_path / "out.jsonl", "messages.2.content")
    with pytest.raises(DutiError, match="too short"):
        update = build_update(raw_table, "messages.2.content", {0: "a"})
        raw_table.write_updated_copy(tmp_path / "other.jsonl", [update], NO_ROWS)
