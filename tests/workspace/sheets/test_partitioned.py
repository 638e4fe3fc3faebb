from contextlib import nullcontext
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from duti.cli.main import main


@pytest.fixture
def project(open_project, monkeypatch):
    """A directory that is checked on Dask's threads, with fewer stored suspects than rows."""
    monkeypatch.setattr("duti.workspace.backends.dask._connect_client", lambda _: nullcontext())
    monkeypatch.setattr("duti.workspace.backends.dask.MAX_STORED_SUSPECTS", 30)
    project = open_project("positions")
    Path("duti-out").rename("unused")
    Path("parts").mkdir()
    table = project.table.with_columns(day=datetime(2024, 1, 31), secret=pl.lit("s"))
    for index, part in enumerate(table.iter_slices(70)):
        part.write_parquet(f"parts/{index}.parquet")
    assert main(["check", "parts", "--label", "y", "--ignore", "secret"]) == 0
    return project


def test_sheet_and_audit_round_trip(project):
    sheet = project.export(rows=4)
    assert "x" in sheet and "secret" not in sheet
    assert project.submit(project.fill(sheet))["stored"] == 4

    assert "Dask" in project.run("audit", "--split", "test", status=2)["error"]["message"]
    assert project.run("audit", "--rows", 120, "--limit", 100, "--out", "a.csv")["audit_rows_left"] == 116
    first = pl.read_csv("a.csv", infer_schema=False)
    assert first["x"].cast(float).equals(project.table["x"][first["id"].cast(int)]) and "secret" not in first
    assert project.submit(project.fill(first), path="a.csv")["audit_rows_left"] == 16
    assert "audit is under way" in project.run("review", "--no-browser", status=2)["error"]["message"]
    assert "audit is under way" in " ".join(project.run("apply", "--out", "fixed")["notes"])

    project.run("audit", "--out", "b.csv")
    imported = project.submit(project.fill(pl.read_csv("b.csv", infer_schema=False)), path="b.csv")
    assert imported["audit"]["before"] == {"expected": 6, "low": 6, "high": 6}
    project.run("apply", "--out", "fixed")
    assert pl.read_parquet("fixed")["y"].to_list() == project.truth.tolist()


def test_apply_does_not_leave_out_the_verdicts_of_a_cancelled_audit(project):
    project.run("audit", "--rows", 120, "--limit", 100, "--out", "sheet.csv")
    project.submit(project.fill(pl.read_csv("sheet.csv", infer_schema=False)))
    project.run("audit", "--rows", 0)
    assert "duti check" in project.run("apply", "--out", "fixed", status=2)["error"]["message"]
    assert main(["check", "parts", "--label", "y", "--ignore", "secret"]) == 0
    assert project.run("apply", "--out", "fixed")["notes"] == ["Used 100 verdicts from review."]
