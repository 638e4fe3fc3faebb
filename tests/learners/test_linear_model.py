import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression

import duti
from duti.learners.linear_model import ClassTarget, DesignMatrix, RegressionTarget, minimize_lbfgs
from duti.learners.losses import softmax

ROW_COUNT = 120
rng = np.random.default_rng(0)
COLUMNS = np.vstack([rng.normal(size=(3, ROW_COUNT)), np.ones(ROW_COUNT)]).astype(np.float32)
DESIGN = DesignMatrix(COLUMNS, (COLUMNS**2).mean(axis=1))
VALUES = (np.array([2, -1, 0, 0.5]) @ COLUMNS + rng.standard_t(2, ROW_COUNT)).astype(np.float32)
LABELS = (COLUMNS[:3] + rng.gumbel(size=(3, ROW_COUNT))).argmax(axis=0)
ONES = np.ones(ROW_COUNT, np.float32)
FOLD_WEIGHTS = (np.arange(ROW_COUNT) % 3 != np.arange(3)[:, None]).astype(np.float32)
ONE_HOT_TARGET = ClassTarget(np.eye(3, dtype=np.float32)[:, LABELS], ONES)
TARGETS = {
    "one_hot": ONE_HOT_TARGET,
    "soft": ClassTarget(rng.random((3, ROW_COUNT)), ONES),
    "huber": RegressionTarget(VALUES, ONES, 1),
}


def test_softmax_matches_scipy_for_large_logits():
    logits = np.array([[1, 1e4, -1e4], [2, 0, -1e4]], np.float32)
    np.testing.assert_allclose(softmax(logits, axis=0), special.softmax(logits, axis=0), atol=1e-7)


@pytest.mark.parametrize("name", TARGETS)
def test_gradients_match_finite_differences(name):
    target = TARGETS[name]
    predictions = np.random.default_rng(1).normal(size=(2, target.output_count, ROW_COUNT))
    for output, step in enumerate(1e-6 * np.eye(target.output_count)[:, :, None]):
        gradient = (target(predictions + step)[0] - target(predictions - step)[0]) / 2e-6
        np.testing.assert_allclose(target(predictions)[1][:, output], gradient, atol=1e-5)


@pytest.mark.parametrize("name", TARGETS)
def test_derivatives_of_row_subset_match_gradient_with_positive_curvature(name):
    target, rows = TARGETS[name], np.array([7, 2, 2])
    predictions = np.random.default_rng(1).normal(size=(target.output_count, ROW_COUNT))
    gradient, curvature = target.take(rows).compute_derivatives(predictions[:, rows])
    np.testing.assert_allclose(gradient, target(predictions)[1][:, rows], atol=1e-9)
    assert (curvature > 0).all()


def test_regression_target_uses_huber_loss():
    loss = TARGETS["huber"](np.zeros((1, ROW_COUNT)))[0]
    assert loss.mean() == pytest.approx(duti.huber_loss(np.zeros(ROW_COUNT), VALUES, 1.0))


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_squared_fit_matches_ridge_regression_for_each_head(to_matrix):
    row_weights = np.linspace(0, 2, ROW_COUNT, dtype=np.float32)
    theta = DesignMatrix(to_matrix(COLUMNS), DESIGN.column_variances).fit(
        RegressionTarget(VALUES, row_weights, np.inf), FOLD_WEIGHTS, 20.0
    )
    for fitted, weights in zip(theta[:, 0], FOLD_WEIGHTS * row_weights, strict=True):
        gram = (COLUMNS * weights) @ COLUMNS.T + np.diag([20, 20, 20, 0.01])
        np.testing.assert_allclose(fitted, np.linalg.solve(gram, COLUMNS @ (weights * VALUES)), atol=0.02)


def test_huber_fit_matches_scipy():
    expected = optimize.least_squares(lambda theta: theta @ COLUMNS - VALUES, np.zeros(4), loss="huber").x
    np.testing.assert_allclose(DESIGN.fit(TARGETS["huber"], ONES[None], 1e-6)[0, 0], expected, atol=0.02)


def test_softmax_fit_matches_scikit_learn():
    probabilities = softmax(DESIGN.predict(DESIGN.fit(ONE_HOT_TARGET, ONES[None], 2.0)))[0]
    model = LogisticRegression(C=0.5, tol=1e-8).fit(COLUMNS[:3].T, LABELS)
    np.testing.assert_allclose(probabilities.T, model.predict_proba(COLUMNS[:3].T), atol=0.01)


def test_offset_is_subtracted_from_targets():
    offset = 3 * COLUMNS[0]
    theta = DESIGN.fit(RegressionTarget(VALUES + offset, ONES, 1), FOLD_WEIGHTS, 1.0, offset=offset)
    np.testing.assert_allclose(theta, DESIGN.fit(TARGETS["huber"], FOLD_WEIGHTS, 1.0), atol=1e-3)


def test_unseen_class_gets_small_finite_probability():
    theta = DESIGN.fit(ONE_HOT_TARGET, (LABELS != 2)[None], 1.0)
    assert np.isfinite(theta).all() and softmax(DESIGN.predict(theta))[0, 2].max() < 0.02


def test_lbfgs_minimizes_rosenbrock():
    def evaluate_rosenbrock(x):
        return optimize.rosen(x), optimize.rosen_der(x)

    minimum = minimize_lbfgs(evaluate_rosenbrock, np.zeros(2), np.full(2, 0.01), 200, tolerance=1e-12)
    np.testing.assert_allclose(minimum, 1, atol=1e-3)
