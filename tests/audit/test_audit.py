import json
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from duti import DutiError, Result
from duti.audit.design import SamplingDesign
from duti.data.table import load_table
from duti.findings.types import Estimate

NAN = float("nan")


@pytest.fixture
def make_result(make_findings):
    """A factory of results whose detector suggests `suggested` with certainty."""

    def build(given, suggested, verified=(), x=None):
        given, suggested = np.array(given, float), np.array(suggested, float)
        x = np.random.default_rng(0).random(len(given)) if x is None else x
        table = load_table(pl.DataFrame({"x": x, "y": given}), "y", task="regression")
        table = table.with_verified_labels(list(dict(verified)), list(dict(verified).values()))
        findings = make_findings(table.dataset.is_label_changed(suggested), suggested)
        return Result(table, SimpleNamespace(compute_findings=lambda *_: findings))

    return build


def measure_with_truth(audit, truth):
    labels = pl.Series(np.array(truth, float)[audit.rows]).cast(pl.String).replace("NaN", "(wrong)")
    return audit.estimate(pl.DataFrame({"id": audit.rows, "label": labels})[::-1])


def test_small_table_is_counted_exactly(make_result):
    given, suggested, truth = zip(
        (1, 1, 1),
        (2000, 2000, 2001),  # a missed error, however small
        (300, 3.0001, 3),  # fixed
        (400, 4.2, 4),  # only estimated
        (5000, 5001, 5000),  # broken by the fix
        (NAN, 6, 6),  # unlabeled, so not wrong
        (700, 700, 7),  # verified
        (np.float32(0.1), np.float32(0.1), 0.1),
        strict=True,
    )
    audit = make_result(given, suggested, {6: 7}).audit(200)
    measurement = measure_with_truth(audit, truth)
    assert sorted(audit.rows) == [0, 1, 2, 3, 4, 7]
    assert (measurement.before, measurement.after, measurement.labeled_count) == (
        Estimate(4, 4, 4),
        Estimate(3, 3, 3),
        7,
    )
    assert measurement.sentences() == ["57.1% were wrong; after the fixes, 42.9%."]


def test_fix_with_unknown_true_label_widens_interval(make_result):
    audit = make_result([1, 2, 3, 4, 5], [1, 9, 3, 9, 5], {2: NAN, 3: NAN}).audit(10)
    measurement = measure_with_truth(audit, [NAN, NAN, NAN, NAN, 5])
    assert (measurement.before, measurement.after) == (Estimate(4, 4, 4), Estimate(3, 1, 3))


def test_fully_verified_table_draws_no_rows(make_result):
    audit = make_result([1, 2], [1, 2], {0: 1, 1: 5}).audit(10)
    assert measure_with_truth(audit, []).before == Estimate(1, 1, 1)


def test_interval_covers_with_overconfident_detector(make_result):
    truth = np.arange(1.0, 1001)
    result = make_result(truth * np.where(truth % 10 == 0, 3, 1), truth * np.where(truth % 5 == 0, 3, 1))
    measurements = [measure_with_truth(result.audit(100, seed), truth) for seed in range(40)]
    assert (
        np.mean([measurement.before.low <= 100 <= measurement.before.high for measurement in measurements])
        >= 0.8
    )
    assert (
        np.mean([measurement.after.low <= 200 <= measurement.after.high for measurement in measurements])
        >= 0.8
    )


@pytest.mark.parametrize("fixes_help", [True, False])
def test_model_scores_show_effect_of_fixes(make_result, fixes_help):
    x = np.linspace(1, 2, 600)
    corrupted = x + 3 * (x > 1.5)
    measurement = measure_with_truth(
        make_result(*((corrupted, x) if fixes_help else (x, corrupted)), x=x).audit(100), x
    )
    scores = measurement.scores
    assert (
        scores.low < (-1.5 if fixes_help else 1.5) + 0.05
        and scores.high > (-1.5 if fixes_help else 1.5) - 0.05
    )
    assert min(scores.given, scores.corrected) < 0.05
    assert (": better" if fixes_help else ": worse") in measurement.sentences()[1]


def test_estimate_matches_table_ids_and_normalizes_labels(loans, loans_result):
    audit = loans_result.audit(500)
    verdicts = pl.DataFrame({"id": loans.train["id"], "label": np.char.upper(loans.truth)})[audit.rows]
    measurement = audit.estimate(verdicts)
    assert measurement.before.expected == (loans.is_in_pattern | loans.is_noise).sum()
    fixed = loans_result.corrected(accept_flagged=True)["decision"].to_numpy()
    assert measurement.after.expected == (fixed != loans.truth).sum()
    assert SamplingDesign(**json.loads(json.dumps(asdict(audit.design), allow_nan=False))) == audit.design


def test_estimate_requires_exactly_the_drawn_rows(make_result):
    result = make_result(range(100), range(100))
    audit = result.audit(20, seed=1)
    rows, undrawn_row = audit.rows.tolist(), int(np.setdiff1d(range(100), audit.rows)[0])
    assert rows == result.audit(20, seed=1).rows.tolist() != result.audit(20, seed=2).rows.tolist()
    for ids, problem in [
        (rows[1:], "no verdict"),
        ([*rows, undrawn_row], "not draw"),
        (rows * 2, "disagree"),
    ]:
        with pytest.raises(DutiError, match=problem):
            audit.estimate(pl.DataFrame({"id": ids, "label": range(len(ids))}))
    with pytest.raises(DutiError, match="at least 10"):
        result.audit(0.1)
