"""`duti explain`, and the review and the corrected file that follow it."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from duti.cli.main import main
from duti.review.session import open_review
from duti.workspace.directory import Workspace


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """Write a table with wrong labels in rows 0 and 100, one failure beside row 0, and predictions."""
    monkeypatch.chdir(tmp_path)
    rng, truth = np.random.default_rng(0), np.repeat(["cat", "dog"], 100)
    size = (np.repeat([0, 8], 100) + rng.normal(size=200)).round(2)
    given = truth.copy()
    given[[0, 100]] = "dog", "cat"
    for name, color in (("train.png", "red"), ("failure.png", "blue")):
        Image.new("RGB", (8, 8), color).save(name)
    table = pl.DataFrame({"id": [f"r{index}" for index in range(200)], "size": size, "y": given})
    table.with_columns(photo=pl.lit("train.png")).write_csv("train.csv")
    pl.DataFrame({"size": size[:1], "y": ["cat"], "photo": ["failure.png"]}).write_csv("failures.csv")
    np.save("predictions.npy", np.r_[np.where(truth == "dog", 0.9, 0.1), 0.501])


def run_explain(capsys, *arguments):
    assert main(["explain", *arguments, "--failures", "failures.csv", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_cited_rows_are_reviewed_first_and_applied(tables, tmp_path, capsys):
    document = run_explain(
        capsys, "train.csv", "--label", "y", "--id", "id", "--predictions", "predictions.npy"
    )
    assert [(row["id"], row["suggested_label"]) for row in document["causes"]] == [("r0", "cat")]
    assert not document["checked"] and document["failures"][0]["fixed"] is None
    assert pl.read_csv("duti-out/causes.csv")["id"].to_list() == ["r0"]
    page = (tmp_path / "duti-out/explanation.html").read_text()
    assert len({part[: part.index('"')] for part in page.split('<img src="')[1:]}) == 2

    session = open_review(Workspace.open(tmp_path / "duti-out"), None)
    while (review := session.wait_for_final_review()) is None:
        pass
    state = review.get_state()
    card = review.build_card(state.step.row, state)
    assert card.id == "r0" and card.finding.reason.startswith("Cited for failure 0.")

    (tmp_path / "verdicts.csv").write_text("id,verdict\nr0,cat\n")
    assert main(["import", "duti-out", "verdicts.csv"]) == 0
    assert main(["apply", "duti-out", "--out", "fixed.csv"]) == 0
    assert pl.read_csv("fixed.csv")["y"].gather([0, 100]).to_list() == ["cat", "cat"]


def test_a_check_supplies_its_settings_and_verdicts(tables, tmp_path, capsys):
    check = ["check", "train.csv", "--label", "y", "--id", "id"]
    (tmp_path / "verdicts.csv").write_text("id,verdict\nr0,dog\n")
    assert main(check) == 0 and main(["import", "duti-out", "verdicts.csv"]) == 0
    assert main(["explain", "duti-out", "--failures", "failures.csv", "--out", "other"]) == 2
    assert "verdicts in duti-out" in capsys.readouterr().err
    document = run_explain(capsys, "duti-out", "--predictions", "predictions.npy")
    assert "r0" not in [row["id"] for row in document["causes"]]
    assert (tmp_path / "duti-out/explanation.html").exists()
    assert main(check) == 0
    assert not (tmp_path / "duti-out/explanation.html").exists()


def test_the_default_learner_is_named(tables, capsys):
    document = run_explain(capsys, "train.csv", "--label", "y", "--id", "id")
    assert "duti's kernel learner" in document["evidence"]
    assert document["failures"][0]["cause"] == "not_a_failure"
