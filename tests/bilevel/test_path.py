import logging
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from duti import DutiError, correction_path
from duti.bilevel.solvers import general, squared
from duti.bilevel.solvers import proximal_descent as descent

LOSSES = pytest.mark.parametrize(
    ("loss", "label_kind"), [("squared", "values"), ("huber", "values"), ("softmax", "classes")]
)
LINEAR = {"kernel": "linear", "lam": 0.01, "confidence": 1.0}


def is_ranked_first(path, wrong_rows):
    return set(path.ranking[: len(wrong_rows)]) == set(wrong_rows)


@LOSSES
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_wrong_rows_rank_first_with_default_hyperparameters(make_problem, loss, label_kind, kernel):
    problem = make_problem(label_kind)
    path = correction_path(*problem.arrays, loss=loss, kernel=kernel, confidence=1.0, budget=4)
    assert path.converged
    assert is_ranked_first(path, problem.wrong_rows)
    assert sorted(path.ranking) == list(range(80))
    assert path.lam > 0
    assert (path.sigma is None) == (kernel == "linear")
    assert (path.huber_delta is None) == (loss != "huber")


@LOSSES
def test_zero_confidence_equals_no_trusted_rows(make_problem, loss, label_kind):
    problem, options = make_problem(label_kind), {"loss": loss, "kernel": "linear", "lam": 0.01, "budget": 4}
    without_trusted = correction_path(problem.X, problem.y, **options)
    zero_confidence = correction_path(*problem.arrays, confidence=0, **options)
    assert is_ranked_first(without_trusted, problem.wrong_rows)
    assert np.asarray(zero_confidence.deltas) == pytest.approx(np.asarray(without_trusted.deltas))


def test_confidence_is_per_trusted_row(make_problem):
    problem, options = make_problem("values"), {"kernel": "linear", "lam": 0.01, "budget": 10}
    weighted = correction_path(*problem.arrays, confidence=[8] * 5 + [0] * 5, **options)
    first_half = correction_path(
        problem.X, problem.y, problem.X_trusted[:5], problem.y_trusted[:5], confidence=4, **options
    )
    assert np.asarray(weighted.deltas) == pytest.approx(np.asarray(first_half.deltas), abs=1e-6)


def test_gamma_halves_until_budget_is_met(make_problem):
    path = correction_path(*make_problem("values").arrays, budget=10, **LINEAR)
    assert path.gammas[1:] == pytest.approx(path.gammas[:-1] / 2)
    assert (path.deltas[:-1] != 0).any(axis=0).sum() < 10 <= path.flagged.sum()
    assert (np.diff(path.first_round[path.ranking[: path.flagged.sum()]]) >= 0).all()


def test_requested_gammas_are_solved_in_any_order(make_problem):
    arrays = make_problem("values").arrays
    descending, ascending = (
        correction_path(*arrays, gammas=gammas, **LINEAR) for gammas in ([1e3, 1, 0], [0, 1, 1e3])
    )
    assert descending.deltas.shape == (3, 80)
    assert not descending.deltas[0].any()
    assert ascending.deltas[::-1] == pytest.approx(np.asarray(descending.deltas), abs=1e-6)
    assert np.array_equal(ascending.ranking, descending.ranking)
    assert ascending.suggested == pytest.approx(descending.suggested, abs=1e-6)


def test_class_names_are_preserved(make_problem):
    problem, names = make_problem("classes"), np.array(["ant", "bee", "cow"])
    labels = list(names[problem.y]), list(names[problem.y_trusted])
    path = correction_path(problem.X, labels[0], problem.X_trusted, labels[1], "softmax", budget=4, **LINEAR)
    assert list(path.classes) == list(names)
    assert list(path.suggested[problem.wrong_rows]) == list(names[problem.true_labels[problem.wrong_rows]])
    assert path.deltas[-1].shape == path.predictions.shape == (80, 3)


@LOSSES
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_sparse_features_give_same_path(make_problem, loss, label_kind, kernel):
    X, y, *trusted = make_problem(label_kind).arrays
    options = {"loss": loss, "kernel": kernel, "sigma": 2.0, "lam": 0.01, "confidence": 1.0, "budget": 4}
    baseline, sparse_path = (
        correction_path(matrix, y, *trusted, **options) for matrix in (X, sparse.coo_matrix(X))
    )
    assert np.asarray(sparse_path.deltas) == pytest.approx(np.asarray(baseline.deltas), abs=1e-3)


def test_more_columns_than_rows_give_same_path(make_problem):
    X, y, X_trusted, y_trusted = make_problem("values").arrays
    wide, wide_trusted = (np.pad(matrix, ((0, 0), (0, 200))) for matrix in (X, X_trusted))
    expected = correction_path(X, y, X_trusted, y_trusted, budget=10, **LINEAR)
    path = correction_path(wide, y, wide_trusted, y_trusted, budget=10, **LINEAR)
    assert np.asarray(path.deltas) == pytest.approx(np.asarray(expected.deltas), abs=1e-6)


@pytest.mark.parametrize(("loss", "label_kind"), [("squared", "values"), ("softmax", "classes")])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_large_input_needs_no_quadratic_memory(make_problem, loss, label_kind, kernel):
    row_count = 8000
    problem = make_problem(label_kind, row_count)
    X, X_trusted = problem.X, problem.X_trusted
    if kernel == "linear":
        X, X_trusted = (
            sparse.hstack([matrix, sparse.csr_array((len(matrix), row_count))]) for matrix in (X, X_trusted)
        )
    options = {"sigma": 6.0, "lam": 1e-3, "confidence": 0.1, "budget": len(problem.wrong_rows)}
    tracemalloc.start()
    path = correction_path(X, problem.y, X_trusted, problem.y_trusted, loss, kernel, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * row_count**2 / 4
    assert path.converged
    assert np.isin(path.ranking[: len(problem.wrong_rows)], problem.wrong_rows).mean() > 0.9


def test_custom_poisson_loss_finds_wrong_rows(make_problem, poisson_loss):
    problem = make_problem("counts")
    path = correction_path(*problem.arrays, loss=poisson_loss, kernel="linear", confidence=1.0, budget=20)
    assert path.converged
    assert is_ranked_first(path, problem.wrong_rows)
    assert (problem.y + np.asarray(path.deltas) >= 0).all()
    with pytest.raises(DutiError, match="outside the loss's range"):
        correction_path(problem.X, -problem.y, loss=poisson_loss)


@LOSSES
def test_custom_penalty_finds_wrong_rows(make_problem, make_quartic_penalty, loss, label_kind):
    problem = make_problem(label_kind)
    ridge, zero_quartic, strong_quartic = (
        correction_path(*problem.arrays, loss=loss, penalty=penalty, budget=4, **LINEAR)
        for penalty in (None, make_quartic_penalty(0.0), make_quartic_penalty(5.0))
    )
    assert zero_quartic.gammas[0] == pytest.approx(ridge.gammas[0])
    assert strong_quartic.gammas[0] != pytest.approx(ridge.gammas[0], rel=1e-3)
    assert strong_quartic.converged
    assert is_ranked_first(strong_quartic, problem.wrong_rows)


def test_huber_fit_is_robust_to_outliers(make_problem):
    problem, no_changes = make_problem("values"), {"kernel": "linear", "gammas": [1e9]}
    corrupted = problem.true_labels + 20 * (problem.y - problem.true_labels)
    clean = correction_path(problem.X, problem.true_labels, **no_changes).predictions
    huber, baseline = (
        correction_path(problem.X, corrupted, loss=loss, **no_changes) for loss in ("huber", "squared")
    )
    assert np.abs(huber.predictions - clean).max() < 0.1
    assert np.abs(baseline.predictions - clean).mean() > 2


@pytest.mark.parametrize(
    ("module", "loss", "label_kind"),
    [
        (squared, "squared", "values"),
        (descent, "huber", "values"),
        (descent, "softmax", "classes"),
        (general, "poisson", "counts"),
    ],
)
def test_solver_reports_nonconvergence_at_step_limit(
    make_problem, poisson_loss, monkeypatch, caplog, module, loss, label_kind
):
    monkeypatch.setattr(module, "MAX_STEPS", 1)
    with caplog.at_level(logging.WARNING):
        path = correction_path(
            *make_problem(label_kind).arrays, poisson_loss if loss == "poisson" else loss, budget=4, **LINEAR
        )
    assert not path.converged
    assert "did not converge" in caplog.text


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("label", [0.0, 7.0])
def test_constant_labels_are_not_flagged(make_problem, loss, label):
    path = correction_path(make_problem("values").X, np.full(80, label), loss=loss)
    assert path.converged
    assert not path.flagged.any()


@pytest.mark.parametrize("loss", ["squared", "huber", "softmax"])
@pytest.mark.parametrize("X", [[[0], [1]], [[1], [1]], [[0], [0]]])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_two_rows_give_finite_path(loss, X, kernel):
    path = correction_path(X, [0, 1], [[1]], [1], loss, kernel)
    assert sorted(path.ranking) == [0, 1]
    assert np.isfinite(path.deltas).all()


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e6)])
def test_path_is_equivariant_to_label_scale_and_offset(make_problem, loss, scale, offset):
    X, y, X_trusted, y_trusted = make_problem("values").arrays
    baseline = correction_path(X, y, X_trusted, y_trusted, loss, budget=8, **LINEAR)
    path = correction_path(
        X, scale * y + offset, X_trusted, scale * y_trusted + offset, loss, budget=8, **LINEAR
    )
    assert path.converged
    assert np.asarray(path.deltas) / scale == pytest.approx(np.asarray(baseline.deltas), abs=1e-3)
