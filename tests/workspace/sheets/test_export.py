import json
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import polars as pl
import pytest
from PIL import Image

from duti.workspace.settings import Settings


def test_sheet_has_the_suspects_as_text_and_no_ignored_column(project, monkeypatch):
    monkeypatch.setattr(Settings, "run_debug", Mock(side_effect=AssertionError("refitted")))
    sheet = project.export(rows=14)
    assert sheet.columns == [
        *("id", "given_label", "suggested_label", "verdict", "x", "verdict (table)"),
        *("probability", "reason", "sheet_key"),
    ]
    assert {f"{number:04}" for number in range(6)} <= set(sheet["id"]) and len(sheet) == 14
    assert set(sheet["given_label"]) == {"dog", "'=cat"} and set(sheet["verdict (table)"]) == {"'=1+1"}
    assert sheet["verdict"].is_null().all() and sheet["reason"].is_not_null().all()


def test_workbook_has_a_drop_down_and_a_frozen_header_and_round_trips(project):
    project.run("export", "--to", "xlsx", "--rows", 5)
    workbook = openpyxl.load_workbook("duti-out/sheet.xlsx")
    sheet, (drop_down,) = workbook["rows"], workbook["rows"].data_validations.dataValidation
    choices = [cell.value for (cell,) in workbook["choices"][drop_down.formula1.partition("!")[2]]]
    assert choices == ["=cat", "dog", "(keep)", "(accept)", "(wrong)", "(exclude)"]
    assert (sheet.freeze_panes, str(drop_down.sqref), sheet["D1"].value) == ("B2", "D2:D6", "verdict")
    assert "f" not in {cell.data_type for rows in workbook for row in rows for cell in row}
    assert len(sheet["A2"].value) == 4 and isinstance(sheet["E2"].value, float)

    sheet["D3"] = "Dog"
    workbook.save("duti-out/sheet.xlsx")
    project.run("import", "duti-out/sheet.xlsx")
    assert project.read_labels() == {int(sheet["A3"].value): "dog"}


def test_workbook_shows_each_image_in_its_row(project):
    for index in range(len(project.table)):
        Image.new("L", (8, 4), index).save(f"{index}.png")
    project.table.with_columns(photo=pl.format("{}.png", pl.col("id").cast(int))).write_csv("table.csv")
    project.run("export", "--to", "xlsx", "--rows", 3, "--out", "sheet.xlsx")
    sheet = openpyxl.load_workbook("sheet.xlsx")["rows"]
    shades = {
        image.anchor.to.row: Image.open(image.ref).convert("L").getpixel((0, 0)) for image in sheet._images
    }
    assert shades == {row: int(sheet["A"][row].value) for row in (1, 2, 3)}
    assert project.run("import", "sheet.xlsx")["blank"] == 3


def test_sheets_get_different_rows_until_one_is_imported(project):
    first, second = project.export(path="a.csv"), project.export(path="b.csv")
    assert not set(first["id"]) & set(second["id"])
    assert project.export(path="a.csv")["id"].equals(first["id"])
    project.submit(project.fill(first, ["(keep)"] * 4), path="a.csv")
    assert set(project.export(path="c.csv", rows=6)["id"]) == set(first["id"][4:])


def test_filled_sheet_and_inputs_are_not_overwritten(project):
    project.fill(project.export()).write_csv("sheet.csv")
    for path in ("sheet.csv", "table.csv", "duti-out/findings.csv"):
        content = Path(path).read_bytes()
        project.run("export", "--to", "csv", "--out", path, status=2)
        assert Path(path).read_bytes() == content


def test_second_opinion_is_blind_and_a_dispute_is_settled_in_the_next_sheet(project):
    first = project.export("--reviewer", "ana", path="a.csv", rows=1)
    project.submit(project.fill(first, ["dog"]), path="a.csv")
    second = project.export("--reviewer", "ben", "--overlap", 1, path="b.csv", rows=1)
    assert second.select("id", "suggested_label", "reason").row(0) == (first["id"][0], None, None)
    assert project.submit(project.fill(second, ["=cat"]), path="b.csv")["disputed"] == 1

    third = project.export("--reviewer", "ana", path="c.csv", rows=1)
    assert "ana" in third["reason"][0] and "ben" in third["reason"][0]
    assert project.submit(project.fill(third, ["dog"]), path="c.csv")["stored"] == 1
    (verdict,) = project.read_verdicts().values()
    assert (verdict.labels, verdict.is_disputed) == (["dog"], False)


def test_audit_is_blind_needs_no_fit_and_is_filled_in_instalments(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Settings, "run_debug", Mock(side_effect=AssertionError("refitted")))
        project.run("audit", "--rows", 120, "--limit", 50, "--out", "a.csv")
        assert project.run("audit", "--out", "b.csv")["rows"] == 70
        first, second = (pl.read_csv(path, infer_schema=False) for path in ("a.csv", "b.csv"))
        assert not {"suggested_label", "probability", "reason"} & set(first.columns)
        assert project.submit(project.fill(first), path="a.csv")["audit_rows_left"] == 70
        assert project.submit(project.fill(second), "--model", "m", path="b.csv")["audit_rows_left"] == 70

    imported = project.submit(project.fill(second), path="b.csv")
    assert imported["audit"]["before"] == {"expected": 6, "low": 6, "high": 6}
    assert project.run("audit")["audit"] == imported["audit"]
    assert project.run("import", "--undo")["audit_rows_left"] == 70
    assert json.loads(Path("duti-out/summary.json").read_text())["audit"] is None


def test_export_hides_the_rows_of_an_open_audit_until_it_is_cancelled(project):
    project.export(rows=200)
    assert project.run("audit", "--rows", 30, "--out", "audit.csv")["notes"] == []
    audited_ids = set(pl.read_csv("audit.csv", infer_schema=False)["id"])
    project.run("audit", "--rows", 40, status=2)
    sheet = project.export(rows=200)
    assert len(sheet) == 90 and not audited_ids & set(sheet["id"])
    assert project.run("audit", "--rows", 0)["out"] is None
    assert len(project.export(rows=200)) == 120


@pytest.mark.parametrize(("name", "wrong_count"), [("tags", 6), ("votes", 12)])
def test_tags_and_votes_round_trip(open_project, name, wrong_count):
    project = open_project(name)
    sheet = project.export()
    assert project.submit(project.fill(sheet))["stored"] == 10
    assert project.read_labels() == {int(id): project.truth[int(id)] for id in sheet["id"]}
    if name == "votes":
        assert set(sheet["who"]) == {"ana; ben; cy"} and sheet["given_label"][0].count(";") == 2

    project.run("audit", "--rows", 120, "--out", "audit.csv")
    imported = project.submit(project.fill(pl.read_csv("audit.csv", infer_schema=False)), path="audit.csv")
    assert imported["audit"]["before"]["expected"] == wrong_count


def test_overlap_asks_again_neither_on_a_settled_row_nor_in_the_same_sheet(project):
    def review_top_row(path, verdict, *arguments):
        sheet = project.export("--overlap", 1, "--force", *arguments, path=path, rows=1)
        project.submit(project.fill(sheet, [verdict]), path=path)
        return sheet["id"][0]

    first_id = review_top_row("a.csv", "dog")
    assert project.export("--overlap", 1, "--force", path="a.csv", rows=1)["id"][0] != first_id
    assert review_top_row("b.csv", "=cat") == review_top_row("c.csv", "dog") == first_id
    assert review_top_row("b.csv", "=cat") != first_id
