"""Tests that every tag format parses to the same tag sets, and that corrections round-trip in it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import duti
from duti.io.options import ReadOptions
from duti.io.writers import get_writer
from duti.label_types.tags.table import load_tags

TAGS = ("arts", "hard news", "sport")
TAG_SETS = [["arts"], ["arts", "sport"], [], ["hard news", "sport"], ["sport"], ["arts", "hard news"]] * 5
TEXT_FORMATS = {
    "pipes": "|".join,
    "commas": ", ".join,
    "json": json.dumps,
    "compact json": lambda tags: json.dumps(tags, separators=(",", ":")),
    "python list": repr,
    "numpy": lambda tags: str(np.array(tags)),
    "python tuple": lambda tags: repr(tuple(tags)),
    "python set": lambda tags: f"{{{repr(tags)[1:-1]}}}" if tags else "set()",
    "bare brackets": lambda tags: f"[{', '.join(tags)}]",
    "piped brackets": lambda tags: f"[{'|'.join(tags)}]",
    "postgresql": lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    "r": lambda tags: f"c({json.dumps(tags)[1:-1]})",
    "choices": lambda tags: json.dumps({"choices": tags}),
    "single choices bare": lambda tags: tags[0] if len(tags) == 1 else json.dumps({"choices": tags}),
    "taxonomy": lambda tags: json.dumps([{"taxonomy": [[tag] for tag in tags]}]),
    "objects": lambda tags: json.dumps([{"name": tag} for tag in tags]),
    "cats": lambda tags: json.dumps({tag: float(tag in tags) for tag in TAGS}),
    "python cats": lambda tags: repr({"cats": {tag: tag in tags for tag in TAGS}}),
}
NESTED_FORMATS = {
    "list": list,
    "typed choices": lambda tags: {"choices": tags},
    "typed cats": lambda tags: {tag: float(tag in tags) for tag in TAGS},
}
INDICATOR_FORMATS = {"digits": (0, 1), "booleans": (False, True), "crosses": (None, "x"), "ones": (None, 1)}
ALL_FORMATS = [*TEXT_FORMATS, *NESTED_FORMATS, *INDICATOR_FORMATS]


def make_table(tag_format, tag_sets=TAG_SETS):
    if tag_format in INDICATOR_FORMATS:
        cells = {tag: [INDICATOR_FORMATS[tag_format][tag in tags] for tags in tag_sets] for tag in TAGS}
    else:
        cells = {"tags": [*map((TEXT_FORMATS | NESTED_FORMATS)[tag_format], tag_sets)]}
    return pl.DataFrame({"id": range(len(tag_sets)), "x": np.sin(np.arange(len(tag_sets))), **cells})


def load_tag_table(table, trusted=None, columns=("tags",), **options):
    return load_tags(table, columns, trusted, id="id", options=ReadOptions(**options))


def get_tag_sets(table, labels=None):
    names = table.dataset.decode_labels(table.dataset.given if labels is None else labels)
    return [None if name is None else table.codec.parse_tags(name) for name in names]


def get_columns(tag_format):
    return TAGS if tag_format in INDICATOR_FORMATS else ("tags",)


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("tag_format", ALL_FORMATS)
def test_cells_are_parsed_and_written_in_their_format(tag_format, convert):
    table = load_tag_table(convert(make_table(tag_format)), columns=get_columns(tag_format))
    assert table.codec.tags == TAGS and get_tag_sets(table) == TAG_SETS
    expected = [list(TAGS), [], ["hard news"], *TAG_SETS[3:]]
    table, labels = table.encode_labels(
        [table.codec.format_tags(tag in tags for tag in TAGS) for tags in expected[:3]]
    )
    corrected = table.build_corrected(np.arange(3), labels)
    if isinstance(corrected, pd.DataFrame):
        assert get_tag_sets(load_tag_table(corrected, columns=get_columns(tag_format))) == expected
    else:
        assert corrected.equals(make_table(tag_format, expected))


@pytest.mark.parametrize(
    ("tag_format", "extension"),
    [
        (tag_format, extension)
        for tag_format in ALL_FORMATS
        for extension in ("pandas", "csv", "xlsx", "parquet", "jsonl")
        if not (tag_format in NESTED_FORMATS and extension in ("csv", "xlsx"))
        and (extension == "csv" or tag_format not in TEXT_FORMATS or tag_format in ("pipes", "json"))
    ],
)
def test_cleared_row_reads_back_unlabeled(tag_format, extension, tmp_path):
    train, corrected = tmp_path / f"train.{extension}", tmp_path / f"fixed.{extension}"
    rows, columns = np.array([1, 2]), get_columns(tag_format)
    if extension == "pandas":
        corrected = load_tag_table(make_table(tag_format).to_pandas(), columns=columns).build_corrected(
            rows, np.full(2, np.nan)
        )
    else:
        get_writer(train)(make_table(tag_format), train)
        load_tag_table(train, columns=columns).write_corrected(
            corrected, rows, np.full(2, np.nan), ["doubtful"] * 2
        )
    assert get_tag_sets(load_tag_table(corrected, columns=columns)) == [
        TAG_SETS[0],
        None,
        None,
        *TAG_SETS[3:],
    ]


@pytest.mark.parametrize("container", [set, tuple])
def test_python_containers_keep_their_type(container):
    table = load_tag_table(make_table("pipes").to_pandas().assign(tags=[*map(container, TAG_SETS)]))
    assert table.build_corrected(np.array([2]), table.encode_labels(["arts"])[1])["tags"][2] == container(
        ["arts"]
    )


@pytest.mark.parametrize("separator", ["|", ";", ", "])
@pytest.mark.parametrize(
    "cell", ["arts|sport", "arts; sport", "arts,sport", "[arts, sport]", '["arts", "sport"]']
)
def test_one_cell_does_not_change_the_separator(separator, cell):
    cells = [TAG_SETS[0][0], cell, *map(separator.join, TAG_SETS[2:])]
    table = load_tag_table(make_table("pipes").with_columns(tags=pl.Series(cells)))
    assert get_tag_sets(table) == TAG_SETS and table.codec.separator == separator


def test_punctuation_inside_a_tag_is_kept():
    tag_sets = [
        ["food, drink"],
        ["food, drink"],
        ["(other)"],
        ["[bug]", "[ui]"],
        ["food, drink", "sport"],
        ["sport"],
    ]
    assert get_tag_sets(load_tag_table(make_table("pipes", tag_sets * 3)))[:4] == tag_sets[:4]


def test_spellings_of_a_tag_are_merged_unless_case_is_declared():
    tag_sets = [["café", "sport"]] * 9 + [
        ["Cafe\N{COMBINING ACUTE ACCENT} ", "\N{NO-BREAK SPACE}SPORT"],
        ["sport"],
    ]
    assert load_tag_table(make_table("json", tag_sets)).codec.tags == ("café", "sport")
    assert len(load_tag_table(make_table("json", tag_sets), match_case=True).codec.tags) == 4


def test_placeholder_is_read_as_missing():
    table = make_table("pipes", [["NULL"], *TAG_SETS[1:]])
    assert get_tag_sets(load_tag_table(table)) == [None, *TAG_SETS[1:]]
    assert "NULL" in load_tag_table(table, missing=()).codec.tags


def test_object_without_tags_raises():
    with pytest.raises(duti.DutiError, match=r"Cannot read tags from .* row 0"):
        load_tag_table(make_table("json").with_columns(tags=pl.lit('{"arts": "often"}')))


@pytest.mark.parametrize("tag_format", ["commas", "postgresql", "list", "cats"])
@pytest.mark.parametrize("trusted_format", ["pipes", "commas", "python set", "choices"])
def test_trusted_tags_match_in_any_format_and_case(tag_format, trusted_format):
    trusted = make_table(trusted_format, [["ARTS", "Hard_News"], ["Sport"]]).drop("x")
    table = load_tag_table(make_table(tag_format), trusted)
    assert get_tag_sets(table, table.dataset.trusted.labels) == [["arts", "hard news"], ["sport"]]


def test_blank_trusted_cell_is_not_reviewed():
    cells = [None, "(no tags)", "", "[]", duti.WRONG, " | "]
    table = load_tag_table(make_table("pipes"), pl.DataFrame({"id": range(6), "tags": cells}))
    assert table.dataset.trusted.rows.tolist() == [1, 3, 4]
    assert get_tag_sets(table, table.dataset.trusted.labels) == [[], [], None]


@pytest.mark.parametrize("tag_format", ["pipes", "crosses"])
def test_copied_rows_confirm_empty_cells_but_erase_no_tag(tag_format):
    table = load_tag_table(
        make_table(tag_format), make_table(tag_format, [[], *TAG_SETS[1:]]), get_columns(tag_format)
    )
    assert table.dataset.trusted.rows.tolist() == [*range(1, len(TAG_SETS))]


def test_partly_filled_trusted_row_is_not_reviewed():
    trusted = pl.DataFrame(
        [(0, 0, 0, 0), (1, 1, 0, None), (3, None, None, None)], ["id", *TAGS], orient="row"
    )
    assert load_tag_table(make_table("digits"), trusted, TAGS).dataset.trusted.rows.tolist() == [0]


def test_new_tag_must_be_declared():
    trusted = pl.DataFrame({"id": [0], "tags": ["arts, music"]})
    table = load_tag_table(make_table("json"), trusted)
    assert not len(table.dataset.trusted.rows) and "'music'" in table.alarms[0]
    table = load_tag_table(make_table("json"), trusted, new_labels=("music",))
    assert table.build_corrected(*table.dataset.verified)["tags"][0] == '["arts", "music"]'
    with pytest.raises(duti.DutiError, match="no column or field for the new tag 'music'"):
        load_tag_table(make_table("digits"), trusted, TAGS, new_labels=("music",))
