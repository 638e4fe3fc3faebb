import io
from pathlib import Path

import polars as pl
import pytest

from duti.io.writers import get_writer
from duti.workspace.cache.restore import restore_findings
from duti.workspace.directory import Workspace


def get_expected_labels(project, sheet):
    rows = (sheet["id"].cast(pl.Int64) % 1000).to_list()
    return {row: project.truth[row] for row in rows}


MISHANDLINGS = {
    "sorted": lambda sheet: sheet.sort("x"),
    "columns reversed": lambda sheet: sheet[:, ::-1],
    "only keys": lambda sheet: sheet.select("sheet_key", "verdict"),
    "only ids": lambda sheet: sheet.select("id", "verdict"),
    "header case": lambda sheet: sheet.rename(lambda name: name.upper().replace("_", " ")),
    "verdict case": lambda sheet: sheet.with_columns(" " + pl.col("verdict").str.to_uppercase()),
    "lost zeros": lambda sheet: sheet.with_columns(pl.col("id").cast(int)),
    "lost zeros and keys": lambda sheet: sheet.with_columns(pl.col("id").cast(int)).drop("sheet_key"),
    "decimal commas": lambda sheet: sheet.with_columns(pl.col("x").str.replace(r"\.", ",")).drop("sheet_key"),
    "repeated rows": lambda sheet: pl.concat([sheet, sheet]),
}


@pytest.mark.parametrize("mishandling", MISHANDLINGS)
def test_mishandled_sheet_gives_the_same_verdicts_once(project, mishandling):
    sheet = project.fill(project.export())
    imported = project.submit(MISHANDLINGS[mishandling](sheet), separator=";")
    assert (imported["stored"], imported["unused"]) == (10, [])
    assert project.read_labels() == get_expected_labels(project, sheet)
    assert project.submit(sheet)["repeated"] == 10


def test_markers_reach_the_corrected_file_and_are_undone(project):
    sheet = project.export(rows=14).sort("id")
    imported = project.submit(project.fill(sheet, ["(Keep)", "accept", "(wrong)", "(exclude)", "fox"]))
    counts = [imported[key] for key in ("kept", "changed", "unknown", "excluded", "blank")]
    assert counts == [1, 1, 1, 1, 9]
    assert [(cell["row"], cell["id"], cell["verdict"]) for cell in imported["unused"]] == [(6, "0004", "fox")]
    project.run("apply", "--out", "fixed.csv")
    given = project.table["y"]
    assert pl.read_csv("fixed.csv")["y"].to_list() == [given[0], project.truth[1], None, *given[4:]]

    assert project.run("import", "sheet.csv", "--new-label", "fox")["stored"] == 1
    assert [project.run("import", "--undo")["undone"] for _ in range(2)] == [1, 4]
    assert project.read_labels() == {}
    project.run("import", "--undo", status=2)


def test_rounded_ids_need_the_keys(open_project):
    project = open_project("long ids")
    sheet = project.fill(project.export())
    rounded = sheet.with_columns(id=pl.lit("1,23457E+17"))
    failure = project.submit(rounded.drop("sheet_key"), separator=";", status=2)
    assert len(failure["unused"]) == 10 and "rounded" in failure["error"]["message"]
    project.submit(rounded.with_columns(id=pl.lit("123456789012345000")))
    assert project.read_labels() == get_expected_labels(project, sheet)


def test_localized_booleans(open_project):
    project = open_project("booleans")
    sheet = project.fill(project.export())
    project.submit(sheet.select("id", pl.col("verdict").replace({"TRUE": "WAHR", "FALSE": "FALSCH"})))
    assert project.read_labels() == get_expected_labels(project, sheet)


def test_classes_that_a_spreadsheet_merges_are_refused(open_project):
    project = open_project("versions")
    sheet = project.fill(project.export())
    merged = sheet.with_columns(pl.col("given_label", "suggested_label", "verdict").cast(float))
    assert "alike" in project.submit(merged, status=2)["error"]["message"]
    project.submit(sheet)
    assert project.read_labels() == get_expected_labels(project, sheet)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["1234,5", "1.200", "1 300,25"], [1234.5, 1200, 1300.25]),
        (["1,234.5", "1,200"], [1234.5, 1200]),
        (["1,200", "1300"], [None, 1300]),
        (["01. Mai", "1300", "123450"], [None, 1300, None]),
    ],
)
def test_numbers_in_any_locale(open_project, verdicts, expected):
    project = open_project("numbers")
    sheet = project.export()
    imported = project.submit(project.fill(sheet, verdicts), separator=";")
    labels = project.read_labels()
    assert [labels.get(int(id)) for id in sheet["id"][: len(expected)]] == expected
    assert len(imported["unused"]) == expected.count(None)


def test_copy_of_a_rounded_label_is_that_label_but_an_edit_of_both_cells_is_not(open_project):
    project = open_project("numbers")
    project.table.with_columns(pl.col("y") + 0.0123).write_csv("table.csv")
    sheet = project.export(rows=2)
    given = sheet["given_label"].cast(float)
    texts = pl.Series([f"{given[0]:.1f}", f"{given[1] + 3:.1f}"])
    project.submit(sheet.with_columns(given_label=texts, verdict=texts))
    assert [project.read_labels()[int(id)] for id in sheet["id"]] == [given[0], float(texts[1])]


def test_partly_sorted_and_contradictory_rows_are_listed(project):
    sheet = project.fill(project.export(rows=4))
    swapped = sheet.with_columns(sheet["sheet_key"][[1, 0, 2, 3]])
    imported = project.submit(pl.concat([swapped, project.fill(sheet[2], ["(exclude)"])]))
    assert [cell["row"] for cell in imported["unused"]] == [2, 3, 4, 6]
    assert project.read_labels() == get_expected_labels(project, sheet[3])


@pytest.mark.parametrize("dropped", [[], ["sheet_key"]])
def test_sheet_of_another_table_is_refused(open_project, dropped):
    other = open_project("numbers")
    sheet = other.fill(other.export(), ["(wrong)"] * 10).with_columns(pl.col("x").reverse())
    project = open_project("classes")
    assert "directory" in project.submit(sheet.drop(dropped), status=2)["error"]["message"]
    assert project.read_labels() == {}


@pytest.mark.parametrize("dropped", [[], ["sheet_key"]])
def test_sheet_follows_its_rows_after_the_table_is_edited(open_project, dropped):
    project = open_project("positions")
    sheet = project.fill(project.export(rows=14)).sort(pl.col("id").cast(int))
    project.table.with_columns(project.table["y"].clone().scatter(1, "fox"))[1:].write_csv("table.csv")
    imported = project.submit(sheet.drop(dropped))
    assert [cell["id"] for cell in imported["unused"]] == ["0", "1"]
    expected = get_expected_labels(project, sheet[2:])
    assert project.read_labels() == {row - 1: label for row, label in expected.items()}


def test_sheet_replaces_its_own_verdict_but_not_a_later_one(project):
    sheet = project.export(rows=2)
    project.submit(project.fill(sheet, ["dog", "dog"]))
    project.submit(project.fill(sheet[0], ["(wrong)"]).select("id", "verdict"), path="later.csv")
    imported = project.submit(project.fill(sheet, ["dog", "=cat"]))
    assert (imported["replaced"], [cell["row"] for cell in imported["unused"]]) == (1, [2])
    assert [project.read_labels()[int(id)] for id in sheet["id"]] == [None, "=cat"]


def test_copy_of_an_unnamed_sheet_does_not_replace_the_other_copy(project):
    sheet = project.export(rows=1)
    project.submit(project.fill(sheet, ["dog"]), path="a.csv")
    failure = project.submit(project.fill(sheet, ["=cat"]), path="b.csv", status=2)
    assert "--reviewer" in failure["error"]["message"]
    imported = project.run("import", "b.csv", "--reviewer", "ben")
    assert imported["disputed"] == 1 and "disagree" in imported["notes"][-1]


def test_new_tag_must_be_declared(open_project):
    project = open_project("tags")
    project.submit(pl.DataFrame({"id": ["0001"], "verdict": ["d | A"]}), status=2)
    project.run("import", "sheet.csv", "--new-label", "d")
    assert project.read_labels() == {1: "a|d"}


def test_model_is_weighted_and_yields_to_a_person(project):
    project.submit(pl.DataFrame({"id": ["0000"], "verdict": ["=cat"]}))
    verdicts = pl.DataFrame({"id": ["0000", "0001"], "verdict": ["(keep)", "dog"], "confidence": [1.0, 0.5]})
    assert project.submit(verdicts, "--model", "judge")["overruled"] == 1
    trusted = restore_findings(Workspace.open(Path("duti-out")), False).table.dataset.trusted
    assert (trusted.rows.tolist(), trusted.confidence.tolist()) == ([0, 1], [1, 0.5])
    project.run("apply", "--out", "fixed.csv")
    assert pl.read_csv("fixed.changes.csv")["why"].to_list() == ["verdict", "model's verdict"]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "xlsx"])
def test_standard_input(project, monkeypatch, extension):
    frame = pl.DataFrame({"id": ["0000", "0001"], "verdict": ["=cat", "dog"], "confidence": [0.9, 0.5]})
    get_writer(path := Path(f"verdicts.{extension}"))(frame, path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    project.run("import", "-", "--model", "judge")
    stored = [(v.labels, v.reviewer, v.is_model, v.confidence) for v in project.read_verdicts().values()]
    assert stored == [(["=cat"], "judge", True, 0.9), (["dog"], "judge", True, 0.5)]


def test_json_keys_are_documented(project):
    manual = (Path(__file__).parents[3] / "docs/commands.md").read_text(encoding="utf-8")
    imported = project.submit(project.fill(project.export(), ["dog", "fox"]))
    documents = [imported, *imported["unused"], project.run("audit"), project.run("import", "--undo")]
    assert [key for document in documents for key in document if f"`{key}`" not in manual] == []


def test_models_that_disagree_do_not_hold_back_a_flagged_row(project):
    for model, verdict in (("first", "dog"), ("second", "=cat")):
        project.submit(pl.DataFrame({"id": ["0000"], "verdict": [verdict]}), "--model", model)
    project.run("apply", "--out", "fixed.csv", "--accept-flagged")
    assert pl.read_csv("fixed.csv")["y"][0] == project.truth[0] != project.table["y"][0]
