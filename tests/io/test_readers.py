import gzip
import json
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.io import limits
from duti.io.options import ReadOptions

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "TSV": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=1, date_format="iso"),
}


def to_csv(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n", **options})


def with_formatted_prices(format_price, **options):
    return lambda frame: to_csv(frame.assign(price=frame["price"].map(format_price)), **options)


def format_euros(value):
    return f"{value:,.2f} €".translate(str.maketrans(",.", ".,"))


def with_subtotals(title, aggregation="sum"):
    def write(frame):
        parts = [frame[start : start + 50] for start in range(0, len(frame), 50)]
        totals = [part[["weight", "price"]].agg([aggregation]).round(2).assign(town=title) for part in parts]
        return to_csv(pd.concat([rows for pair in zip(parts, totals, strict=True) for rows in pair]))

    return write


CSV_VARIANTS = {
    "semicolons and decimal commas": lambda frame: to_csv(frame, sep=";", decimal=","),
    "pipes": lambda frame: to_csv(frame, sep="|"),
    "byte-order mark, all quoted": lambda frame: "\ufeff" + to_csv(frame, quoting=1),
    "CRLF": lambda frame: to_csv(frame, lineterminator="\r\n"),
    "CR": lambda frame: to_csv(frame, lineterminator="\r"),
    "spaces around cells": lambda frame: to_csv(frame).replace(",", " , "),
    "spaces before quotes": lambda frame: to_csv(frame, quoting=1).replace(",", ", "),
    "empty rows": lambda frame: to_csv(frame).replace("\n", "\n\n,,,,,\n"),
    "empty columns": lambda frame: "".join(f",{line},\n" for line in to_csv(frame).splitlines()),
    "title": lambda frame: "Pets, by town\n\n" + to_csv(frame),
    "title naming the label": lambda frame: "Target,label,,\nMade,by,us,today\n\n" + to_csv(frame),
    "separator line": lambda frame: "sep=;\n" + to_csv(frame, sep=";"),
    "units": lambda frame: to_csv(frame).replace("\n", "\n,kg,EUR,,,\n", 1),
    "dashes under the header": lambda frame: to_csv(frame).replace("\n", "\n,-,-,,,\n", 1),
    "totals": lambda frame: to_csv(frame) + "Total,1,2,,,\n",
    "totals with words": lambda frame: to_csv(frame) + f"Total,,{frame['price'].sum():.2f},,all,any\n",
    "bare totals": lambda frame: (
        to_csv(frame) + f",{frame['weight'].sum():.2f},{frame['price'].sum():.2f},,,\n"
    ),
    "subtotals": with_subtotals("Subtotal"),
    "named subtotals and a total": lambda frame: (
        with_subtotals("North Total")(frame) + "Grand Total,1,2,,,\n"
    ),
    "remark": lambda frame: to_csv(frame) + "\nSource: the vet\n",
    "two files joined": lambda frame: to_csv(frame[:50]) + to_csv(frame[50:]),
    "uppercase headers, reversed": lambda frame: to_csv(frame.rename(columns=str.upper).iloc[:, ::-1]),
    "dollars": with_formatted_prices(lambda price: f"{'-' * (price < 0)}${abs(price):,.2f}"),
    "euros": with_formatted_prices(format_euros, sep=";"),
    "percent": with_formatted_prices("{}%".format),
    "spaced thousands": with_formatted_prices(
        lambda price: f"{price:,.2f}".replace(",", "\N{NARROW NO-BREAK SPACE}")
    ),
    "negatives in parentheses": with_formatted_prices(lambda price: f"({-price})" if price < 0 else price),
    "trailing minus": with_formatted_prices(lambda price: f"{-price}-" if price < 0 else price),
    "uppercase category": lambda frame: to_csv(frame).replace("Oslo", "OSLO", 1),
    "curly quotes": lambda frame: to_csv(frame).replace("'", "\N{RIGHT SINGLE QUOTATION MARK}", 30),
    **{
        f"dates as {pattern}": lambda frame, pattern=pattern: to_csv(frame, date_format=pattern)
        for pattern in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
    },
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_reads_like_clean_table(pets, write_file, describe_table, variant):
    assert describe_table(
        load_table(write_file(CSV_VARIANTS[variant](pets)), "label", id="id")
    ) == describe_table(load_table(pets, "label", id="id"))


@pytest.mark.parametrize(("first", "second"), list(zip(WRITERS, [*WRITERS, "csv"][1:], strict=True)))
def test_train_and_trusted_formats_can_differ(pets, tmp_path, describe_table, first, second):
    train, trusted = pets[:180], pets[170:]
    WRITERS[first](train, train_path := tmp_path / f"train.{first}")
    WRITERS[second](trusted, trusted_path := tmp_path / f"trusted.{second}")
    actual = load_table(train_path, "label", trusted_path, id="id")
    assert describe_table(actual) == describe_table(load_table(train, "label", trusted, id="id"))


@pytest.mark.parametrize("extension", WRITERS)
def test_corrected_file_differs_only_in_labels(pets, tmp_path, describe_table, extension):
    pets.loc[7, "label"] = None
    WRITERS[extension](pets, path := tmp_path / f"train.{extension}")
    table, labels = load_table(path, "label", id="id").encode_labels(['=a "new", <one>', None, "cat"])
    table.write_corrected(out := tmp_path / f"fixed.{extension}", [0, 199, 7], labels, ["verdict"] * 3)
    pets.loc[[0, 199, 7], "label"] = ['=a "new", <one>', None, "cat"]
    assert describe_table(load_table(out, "label", id="id")) == describe_table(
        load_table(pets, "label", id="id")
    )


@pytest.mark.parametrize("dropped", [[0, 1, 50, 198, 199], [3]])
@pytest.mark.parametrize("extension", sorted(WRITERS.keys() - {"xlsx"}))
def test_dropping_rows_matches_file_written_without_them(pets, tmp_path, extension, dropped):
    pets.loc[50, "town"] = "Two\nlines"
    paths = [tmp_path / f"{name}.{extension}" for name in ("train", "fixed", "expected")]
    WRITERS[extension](pets, paths[0])
    table, labels = load_table(paths[0], "label").encode_labels(["bird", *[None] * len(dropped)])
    log = table.write_corrected(paths[1], [2, *dropped], labels, ["why"] * len(labels), dropped)
    pets.loc[2, "label"] = "bird"
    WRITERS[extension](pets.drop(dropped).reset_index(drop=True), paths[2])
    readers = {"csv.gz": lambda path: gzip.decompress(path.read_bytes()), "parquet": pl.read_parquet}
    corrected, expected = map(readers.get(extension, Path.read_bytes), paths[1:])
    assert corrected.equals(expected) if extension == "parquet" else corrected == expected
    assert log["id"].to_list() == [2, *dropped]


def test_dropping_workbook_rows_raises(pets, tmp_path):
    WRITERS["xlsx"](pets, path := tmp_path / "train.xlsx")
    with pytest.raises(DutiError, match="--doubtful 'blank'"):
        load_table(path, "label").write_corrected(tmp_path / "fixed.xlsx", [0], [float("nan")], ["why"], [0])
    assert list(tmp_path.iterdir()) == [path]


def test_skipped_rows_are_noted(pets, write_file):
    notes = load_table(write_file("Pets\n" + to_csv(pets) + "Total,1,2,,,\n"), "label", id="id").dataset.notes
    assert "row 2 of train.csv as the header" in notes[0] and "totals" in notes[1]


def test_subtotals_are_noted_and_kept_in_corrected_file(pets, write_file, tmp_path):
    table = load_table(write_file(text := with_subtotals("Total for Oslo")(pets)), "label", id="id")
    assert "Left out rows 52, 103, 154 and 205 of train.csv: subtotals" in table.dataset.notes[0]
    table, labels = table.encode_labels(["owl"])
    table.write_corrected(tmp_path / "fixed.csv", [50], labels, ["verdict"])
    lines = text.splitlines()
    lines[52] = lines[52][:-3] + "owl"
    assert (tmp_path / "fixed.csv").read_text(encoding="utf-8").splitlines() == lines


def test_unconfirmed_subtotals_are_kept_and_noted(pets, write_file):
    dataset = load_table(write_file(with_subtotals("Average", "mean")(pets)), "label").dataset
    assert dataset.row_count == 204 and "Kept rows 52, 103, 154 and 205" in dataset.notes[0]


@pytest.mark.parametrize("words", [["fine", "total waste of time", *["so so"] * 28], ["part", "total"] * 15])
def test_total_as_ordinary_value_is_data(write_file, words):
    frame = pd.DataFrame({"words": words, "stars": [2, 2, 1, 4, 5, 3] * 5, "y": list("aab") * 10})
    dataset = load_table(write_file(to_csv(frame)), "y").dataset
    assert dataset.row_count == 30 and "subtotal" not in " ".join(dataset.notes)


def test_class_named_like_label_column_is_not_header(write_file):
    table = load_table(write_file("text,spam\nhello there,ham\nwin money now,spam\nsee you,ham\n"), "spam")
    assert table.dataset.given.tolist() == [0, 1, 0]


def test_title_line_can_contain_label_name(write_file):
    assert load_table(write_file("Target,y\n\nx,y\n1,a\n5,b\n3,a\n"), "y").dataset.row_count == 3


def test_tsv_allows_unmatched_quotes(write_file):
    table = load_table(write_file('text\ty\n"Great" film\ta\n"dull\tb\n', "train.tsv"), "y")
    assert [row["text"] for row in table.format_cells([0, 1])] == ['"Great" film', '"dull']


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("x,y\n7,café\n2,b\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, (7, "café")),
        ("x,y\n7,café\n2,b\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, (7, "café")),
        ("x;y\n7;1,234\n2;2,345\n4;3,111\n", "--decimal", {"decimal": ","}, (7, 1.234)),
        ('x,y\n7,"1,234"\n2,"2,345"\n4,11\n', "--decimal", {"decimal": "."}, (7, 1234)),
        ("x,y\n02/01/1970,a\n03/04/1970,b\n", "--day-first", {"day_first": True}, (86_400, "a")),
        ("x,y\n7,NA\n2,b\n4,c\n", "--missing", {"missing": ["NA"]}, (7, None)),
        ("x,y\n7,None\n2,b\n", "--missing", {"missing": []}, (7, "None")),
        ("x:y\n7:a\n2:b\n", "no column 'y'", {"separator": ":"}, (7, "a")),
    ],
)
def test_ambiguous_file_raises_until_option_is_given(write_file, content, message, options, expected):
    with pytest.raises(DutiError, match=message):
        load_table(write_file(content), "y")
    dataset = load_table(write_file(content), "y", options=ReadOptions(**options)).dataset
    assert (dataset.columns[0].values[0], dataset.decode_labels(dataset.given)[0]) == expected


def test_two_sheets_with_labels_require_sheet_option(pets, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "pets.xlsx") as writer:
        pets[:150].to_excel(writer, sheet_name="all", index=False)
        pets[150:].to_excel(writer, sheet_name="checked", index=False)
    with pytest.raises(DutiError, match="--sheet"):
        load_table(path, "label")
    dataset = load_table(
        path, "label", path, options=ReadOptions(sheet="all", trusted_sheet="checked")
    ).dataset
    assert (dataset.row_count, len(dataset.trusted.rows)) == (150, 50)


def test_corrected_workbook_keeps_formulas_styles_and_sheets(tmp_path):
    writer = openpyxl.Workbook()
    for row in [["x", "y", "twice"], [1.5, 1, "=2*A2"], [7.25, 0, "=2*A3"], [3.5, 1, "=2*A4"]]:
        writer.active.append(row)
    writer.active["B2"].font = openpyxl.styles.Font(bold=True)
    writer.create_sheet("about")["A1"] = "kept"
    writer.save(tmp_path / "train.xlsx")
    load_table(tmp_path / "train.xlsx", "y").write_corrected(tmp_path / "fixed.xlsx", [0], [0], ["verdict"])
    corrected = openpyxl.load_workbook(tmp_path / "fixed.xlsx")
    assert [cell.value for cell in corrected.active[2]] == [1.5, 0, "=2*A2"]
    assert corrected.active["B2"].font.bold and corrected["about"]["A1"].value == "kept"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "x,z,y\n1,2,a\n3,b\n4,5,a\n", "Row 3 .* 2 cells"),
        ("a.csv", "x,y\n1,a\n3,4,b\n5,a\n", "Row 3 .* 3 cells"),
        ("a.csv", 'x,y\n1,a\n"3,b\n5,a\n', "quote on line 3"),
        ("a.csv", "x,y,y\n1,a,b\n2,b,a\n", "Two columns"),
        ("a.csv", "x,yy\n1,a\n2,b\n", "Did you mean 'yy'"),
        ("a.csv", "x,y\n1,a\n2,b\n".encode("utf-16-le"), "not plain text"),
        ("a.csv.gz", gzip.compress(b"x,y\n1,a\n2,b\n", mtime=0)[:-9], "Cannot read a.csv.gz"),
        ("a.xlsx", "x,y\n", "Cannot read a.xlsx"),
        ("a.parquet", "x,y\n", "Cannot read a.parquet"),
        ("a.xls", "x,y\n", "Save it as CSV"),
        ("a.jsonl", '{"x": 1, "y": "a"}\n{"x": 2, "y"\n', "Line . of a.jsonl"),
        ("a.jsonl", '{"x": 1, "y": ["a"]}\n{"x": 2, "y": ["b"]}\n', "one label (a|per) row"),
    ],
)
def test_invalid_file_error_names_cause(write_file, name, content, message):
    with pytest.raises(DutiError, match=message):
        load_table(write_file(content, name), "y")


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(DutiError, match=r"gone\.csv does not exist"):
        load_table(tmp_path / "gone.csv", "y")


@pytest.mark.parametrize("limit_name", ["COLUMN_LIMIT", "CLASS_LIMIT", "UNCOMPRESSED_BYTES_LIMIT"])
def test_table_over_limit_raises(pets, write_file, monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, getattr(limits, limit_name)._replace(maximum=1))
    with pytest.raises(DutiError, match=f"limit of 1 {getattr(limits, limit_name).unit}"):
        load_table(write_file(gzip.compress(to_csv(pets).encode()), "train.csv.gz"), "label")


@pytest.mark.parametrize("cell_bytes", [1_000_001, 35_000_000])
def test_oversized_cell_raises(write_file, cell_bytes):
    with pytest.raises(DutiError, match="bytes in a cell"):
        load_table(write_file(f"x,y\nb,b\n{'w' * cell_bytes},a\n"), "y")


def make_task(row_id, *choices, **annotation_fields):
    answers = [{"from_name": "label", "type": "choices", "value": {"choices": [c]}} for c in choices]
    annotations = [{"result": [answer], **annotation_fields} for answer in answers]
    return {"id": 900, "data": {"row_id": row_id, "given_label": "cat"}, "annotations": annotations}


@pytest.mark.parametrize("id", ["id", None])
def test_label_studio_export_is_read_as_trusted_table(pets, write_file, describe_table, id):
    ids = pets["id"] if id else list(map(str, range(6)))
    overridden_task = make_task(ids[5], "cat", "dog")
    overridden_task["annotations"][1]["ground_truth"] = True
    tasks = [
        make_task(ids[3], "cat"),
        make_task(ids[0]),
        make_task(ids[1], "dog", was_cancelled=True),
        make_task(ids[2], "cat", "dog"),
        overridden_task,
    ]
    table = load_table(pets, "label", write_file(json.dumps(tasks), "export.json"), id=id)
    assert describe_table(table)["trusted"] == ([3, 5], ["cat", "dog"])
    assert "Left out 2 tasks" in table.dataset.notes[0]


def test_label_studio_export_supports_numeric_answers(pets, write_file):
    answer = {"from_name": "label", "type": "number", "value": {"number": 12.5}}
    export = write_file(
        json.dumps([{"data": {"row_id": 4}, "annotations": [{"result": [answer]}]}]), "export.json"
    )
    trusted = load_table(pets.drop(columns="label"), "weight", export).dataset.trusted
    assert (trusted.rows.tolist(), trusted.labels.tolist()) == ([4], [12.5])
