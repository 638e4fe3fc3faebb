import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from duti.bilevel.scoring import score_rows
from duti.bilevel.solvers import squared

TASKS = pytest.mark.parametrize(("label_kind", "class_count"), [("values", 0), ("classes", 3)])


def score_problem(problem, class_count, confidence):
    trusted_count = len(confidence)
    points, trusted_points = (
        problem.X.astype(np.float32),
        problem.X_trusted[:trusted_count].astype(np.float32),
    )
    return score_rows(
        points,
        problem.y,
        trusted_points,
        problem.y_trusted[:trusted_count],
        np.array(confidence),
        class_count,
        seed=0,
    )


@TASKS
@pytest.mark.parametrize("confidence", [[], [1.0] * 10], ids=["no trusted rows", "trusted rows"])
def test_random_label_noise_is_found_and_corrected(make_problem, label_kind, class_count, confidence):
    problem = make_problem(label_kind, row_count=200)
    scores = score_problem(problem, class_count, confidence)
    order = np.argsort(-scores.score)
    assert set(order[:10]) == set(problem.wrong_rows) == set(np.flatnonzero(scores.probability > 0.5))
    assert (np.diff(scores.probability[order]) <= 0).all()
    assert scores.suggested[problem.wrong_rows] == pytest.approx(
        problem.true_labels[problem.wrong_rows], abs=0.9
    )
    assert np.abs(scores.predicted - problem.true_labels).mean() < 0.4


@pytest.mark.parametrize("class_count", [0, 2])
def test_trusted_rows_reveal_systematic_error(class_count):
    points = np.random.default_rng(0).normal(size=(660, 2))
    truth = (points[:, 0] > 0).astype(int) if class_count else points[:, 0]
    given = np.where((points > 0.3).all(axis=1), 0 if class_count else truth - 2, truth)[:600]
    without_trusted, with_trusted = (
        score_rows(
            points[:600],
            given,
            points[600:][:trusted_count],
            truth[600:][:trusted_count],
            np.ones(trusted_count),
            class_count,
            seed=0,
        )
        for trusted_count in (0, 60)
    )
    is_wrong = given != truth[:600]
    assert (
        average_precision_score(is_wrong, with_trusted.score)
        > 0.8
        > average_precision_score(is_wrong, without_trusted.score)
    )


def test_extreme_outlier_does_not_mask_other_errors(make_problem):
    problem = make_problem("values", row_count=200)
    problem.y[0] = 1e5
    assert set(np.argsort(-score_problem(problem, 0, [1.0] * 10).score)[:10]) == set(problem.wrong_rows)


@TASKS
def test_confidence_is_relative_and_zero_ignores_row(make_problem, label_kind, class_count):
    problem = make_problem(label_kind)
    assert np.array_equal(
        score_problem(problem, class_count, [8.0] * 5 + [0] * 5).score,
        score_problem(problem, class_count, [1.0] * 5).score,
    )
    assert np.array_equal(
        score_problem(problem, class_count, [0.0] * 5).score, score_problem(problem, class_count, []).score
    )


@pytest.mark.parametrize("class_count", [0, 2, 4])
@pytest.mark.parametrize("given", [[0, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 1, 0, 1]])
@pytest.mark.parametrize("spacing", [0, 1])
def test_degenerate_inputs_give_finite_scores(class_count, given, spacing):
    points = spacing * np.arange(len(given), dtype=np.float32)[:, None]
    labels = np.array([*given, 1], dtype=int if class_count else float)
    scores = score_rows(points, labels[:-1], points[:1], labels[-1:], np.ones(1), class_count, seed=0)
    assert ((scores.probability >= 0) & (scores.probability <= 1)).all()
    assert np.isfinite([scores.score, scores.suggested, scores.predicted]).all()


def test_note_reports_nonconvergence(make_problem, monkeypatch):
    assert "converge" not in " ".join(score_problem(make_problem("values"), 0, []).notes)
    monkeypatch.setattr(squared, "MAX_STEPS", 1)
    assert "did not converge" in score_problem(make_problem("values"), 0, []).notes[-1]
