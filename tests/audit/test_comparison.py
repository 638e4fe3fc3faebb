"""Audits of one split, and the comparison of two models on them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import duti
from duti.audit.audit import draw_row_audit
from duti.cli.main import main
from duti.data.table import load_table

ROW_COUNT = 400
ROWS = np.arange(ROW_COUNT)
IS_TEST = ROWS >= 250
X = np.random.default_rng(0).normal(size=ROW_COUNT)
TRUTH = np.where(X > 0, "yes", "no")


def flip_labels(is_flipped):
    return np.where((X > 0) ^ is_flipped, "yes", "no")


GIVEN = flip_labels(ROWS % 10 == 0)
TABLE = pl.DataFrame({"id": ROWS + 1000, "x": X, "split": np.where(IS_TEST, "test", "train"), "y": GIVEN})
# Model b has learned the wrong labels, so it wins on the given labels and loses on the true ones.
MODEL_A, MODEL_B = flip_labels(ROWS % 50 == 1), GIVEN
TRUE_DIFFERENCE = (15 - 3) / 150


@pytest.fixture(scope="module")
def result():
    return duti.debug(TABLE, "y", id="id")


def estimate(audit, labels=TRUTH):
    return audit.estimate({"id": audit.ids, "label": labels[audit.rows]})


def test_audit_of_a_split_draws_and_counts_only_that_split(result):
    audit = result.audit(150, split="TEST")
    measured = estimate(audit)
    assert IS_TEST[audit.rows].all()
    assert (measured.labeled_count, measured.before.low, measured.before.high) == (150, 15, 15)


def test_known_predictions_direct_the_draw_to_their_disagreements(result):
    audit = result.audit(40, split="test", compare=(MODEL_A, MODEL_B))
    assert set(ROWS[IS_TEST & (MODEL_A != MODEL_B)]) <= set(audit.rows)
    measured = estimate(audit)
    comparison = measured.comparison
    assert (comparison.low, comparison.high) == pytest.approx((TRUE_DIFFERENCE, TRUE_DIFFERENCE), abs=0.02)
    assert comparison.better == "a"
    assert measured.compare(MODEL_B, MODEL_A).expected == pytest.approx(-comparison.expected)


def test_forms_of_predictions_are_equivalent(result):
    measured = estimate(result.audit(60, split="test"))
    by_id = pl.DataFrame({"id": TABLE["id"], "prediction": MODEL_B}).reverse()
    assert measured.compare(MODEL_A[IS_TEST], by_id) == measured.compare(MODEL_A.tolist(), MODEL_B)


def test_unknown_label_widens_the_interval(result):
    labels = np.where(ROWS == 250, duti.WRONG, TRUTH.astype(object))
    comparison = estimate(result.audit(150, split="test"), labels).compare(MODEL_A, MODEL_B)
    assert (comparison.low, comparison.high) == pytest.approx((10 / 150, 12 / 150))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"split": "valid"}, "The splits are 'train' and 'test'"),
        ({"compare": (MODEL_A[:7], MODEL_B)}, "7 predictions; expected 400"),
        ({"compare": (MODEL_A, (X > 0) * 0.7)}, "not indices or probabilities"),
        ({"compare": (MODEL_A, [None, *MODEL_B[1:]])}, "no prediction for 1 row"),
        ({"compare": MODEL_A}, "must be a pair"),
    ],
)
def test_invalid_scope_is_rejected(result, keywords, message):
    with pytest.raises(duti.DutiError, match=message):
        result.audit(20, **keywords)


@pytest.mark.parametrize("is_targeted", [False, True])
def test_interval_covers_the_difference_in_absolute_error(is_targeted):
    rng = np.random.default_rng(0)
    given = np.where(rng.random(ROW_COUNT) < 0.2, X + 3, X)
    models = X + rng.normal(0, 0.5, ROW_COUNT), X + 0.6
    difference = np.abs(models[0] - X).mean() - 0.6
    table = load_table({"x": rng.normal(size=ROW_COUNT), "y": given}, "y")
    covered_count = 0
    for seed in range(40):
        audit = draw_row_audit(
            table, rng.random(ROW_COUNT), given, 60, seed, None, models if is_targeted else None
        )
        comparison = audit.measure(X[audit.rows]).compare(*models)
        covered_count += comparison.low <= difference <= comparison.high
    assert covered_count >= 33


def test_audits_of_votes_and_tags_take_a_split():
    votes = duti.debug(
        TABLE.drop("y").with_columns(a=GIVEN, b=TRUTH, c=TRUTH), annotator=["a", "b", "c"], id="id"
    )
    audit = votes.audit(20, split="test")
    assert (audit.ids >= 1250).all()
    assert audit.estimate({"id": audit.ids, "label": TRUTH[audit.ids - 1000]}).items == 150
    tags = duti.debug(TABLE.with_columns(y=pl.col("y") == "yes", z=X > 1), ["y", "z"], id="id")
    assert IS_TEST[tags.audit(20, split="test").rows].all()
    for result in (votes, tags):
        with pytest.raises(duti.DutiError, match="cannot be compared"):
            result.audit(20, compare=(MODEL_A, MODEL_B))


def test_command_compares_models_before_and_after_the_draw(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("table.csv")
    for name, model in (("a.csv", MODEL_A), ("b.csv", MODEL_B)):
        TABLE.select("id", predicted=model).filter(IS_TEST).write_csv(name)
    assert main(["check", "table.csv", "--label", "y", "--id", "id"]) == 0
    draw = ["audit", "duti-out", "--rows", "40", "--split", "test", "--compare", "a.csv", "b.csv"]
    assert main([*draw, "--out", "a.csv", "--force"]) == 2
    assert main([*draw, "--out", "sample.csv"]) == 0
    assert main([*draw, "--out", "other.csv"]) == 2
    sheet = pl.read_csv("sample.csv")
    sheet.with_columns(verdict=TRUTH[sheet["id"] - 1000]).write_csv("sample.csv")
    assert main(["import", "duti-out", "sample.csv"]) == 0
    assert "Model A is better" in capsys.readouterr().out
    summary = json.loads(Path("duti-out/summary.json").read_text())
    assert summary["audit"]["split"] == "test"
    assert summary["wrong"] != summary["audit"]["before"]
    assert main(["audit", "duti-out", "--compare", "b.csv", "a.csv", "--json"]) == 0
    reversed_comparison = json.loads(capsys.readouterr().out)["comparison"]
    assert reversed_comparison["expected"] == pytest.approx(-summary["audit"]["comparison"]["expected"])
