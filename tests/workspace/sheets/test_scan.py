import openpyxl
import polars as pl
import pytest


@pytest.mark.parametrize("dropped", ["column", "sheet_key"])
def test_one_sheet_has_cells_of_several_columns_and_is_undone_at_once(open_project, dropped):
    project = open_project("scan")
    assert {"y", "day"} <= set(project.export(rows=4)["column"])
    sheet = project.export(rows=30)
    is_day, is_class = pl.col("column") == "day", pl.col("column") == "y"
    assert sheet.filter(is_day, id="0009")["given_label"].item() == project.table["day"][9]
    verdicts = (
        pl.when(is_day, id="0009").then(pl.lit("2024-05-01")).when(is_class, id="0000").then(pl.lit("=CAT"))
    )
    assert project.submit(sheet.with_columns(verdict=verdicts).drop(dropped))["stored"] == 2
    project.run("apply", "--out", "fixed.csv")
    fixed = pl.read_csv("fixed.csv")
    assert (fixed["day"][9], fixed["y"][0]) == ("2024-05-01", "=cat")
    assert project.run("import", "--undo")["undone"] == 2


def test_one_column_is_exported_and_audited(open_project):
    project = open_project("scan")
    project.run("export", "--to", "xlsx", "--column", "Y", "--rows", 3, "--out", "y.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("y.xlsx")["rows"]["B"]] == ["column", *"yyy"]
    assert "--column" in project.run("audit", status=2)["error"]["message"]
    project.run("audit", "--column", "y", "--out", "sheet.csv")
    sheet = project.fill(pl.read_csv("sheet.csv", infer_schema=False)).select("id", "verdict")
    assert "--column" in project.submit(sheet, status=2)["error"]["message"]
    assert project.submit(sheet, "--column", "y")["audit"]["before"]["expected"] == 6
    refusal = project.run("audit", "--column", "y", "--compare", "table.csv", "table.csv", status=2)
    assert "cannot be compared" in refusal["error"]["message"]


def test_an_unfilled_sheet_of_one_column_is_replaced_by_that_of_another(open_project):
    project = open_project("scan")
    for column in ("y", "day"):
        project.run("export", "--to", "csv", "--column", column, "--rows", 3, "--out", "sheet.csv")
        assert set(pl.read_csv("sheet.csv")["column"]) == {column}


def test_a_verdict_on_an_unknown_column_is_listed_and_the_others_are_stored(open_project):
    sheet = pl.DataFrame({"id": ["0000", "0001"], "column": ["y", "colour"], "verdict": ["(keep)", "red"]})
    imported = open_project("scan").submit(sheet)
    assert imported["stored"] == 1 and [cell["verdict"] for cell in imported["unused"]] == ["red"]
