import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from duti.learners.kernels import center_and_add_intercept
from duti.learners.losses import SQUARED_LOSS, HuberLoss, SoftmaxLoss, softmax
from duti.learners.numerics import MAX_FACTORIZATION_SIZE
from duti.learners.regularized import learner
from duti.learners.regularized.learner import RegularizedLearner

ROW_COUNT, LAM = 200, 0.01
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 4)) * [1, 10, 0.1, 1] + 3
Y = X @ [1, 0.1, 5, -1] + RNG.normal(0, 0.1, ROW_COUNT)
CLASS_INDICES = np.digitize(Y + RNG.normal(size=ROW_COUNT), np.quantile(Y, [0.3, 0.6]))


def fit_learner(points, labels, loss, lam=LAM, class_count=0):
    (phi,) = center_and_add_intercept([points])
    return RegularizedLearner(phi, loss, lam, intercept=True, class_count=class_count).fit(labels)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_squared_loss_matches_ridge_regression(to_matrix):
    fit = fit_learner(to_matrix(X), Y, SQUARED_LOSS)
    assert fit.converged
    assert fit.predictions == pytest.approx(Ridge(ROW_COUNT * LAM).fit(X, Y).predict(X), abs=1e-7)


def test_softmax_loss_matches_logistic_regression():
    reference = LogisticRegression(C=1 / (ROW_COUNT * LAM), solver="newton-cg", tol=1e-10).fit(
        X, CLASS_INDICES
    )
    fit = fit_learner(X, np.eye(3)[CLASS_INDICES], SoftmaxLoss(), class_count=3)
    assert fit.converged
    assert softmax(fit.predictions) == pytest.approx(reference.predict_proba(X), abs=1e-6)


def test_fit_handles_more_features_than_factorization_limit():
    wide_X = sparse.random_array((ROW_COUNT, MAX_FACTORIZATION_SIZE + 1), density=0.01, format="csr", rng=0)
    assert fit_learner(wide_X, Y, SQUARED_LOSS).predictions == pytest.approx(
        Ridge(ROW_COUNT * LAM).fit(wide_X.toarray(), Y).predict(wide_X)
    )


def test_outliers_bias_squared_fit_but_not_huber_fit():
    corrupted = Y + 50 * (np.arange(ROW_COUNT) % 10 == 0)
    clean = fit_learner(X, Y, SQUARED_LOSS, lam=1e-6).predictions
    assert np.abs(fit_learner(X, corrupted, HuberLoss(0.15), lam=1e-6).predictions - clean).max() < 0.1
    assert np.abs(fit_learner(X, corrupted, SQUARED_LOSS, lam=1e-6).predictions - clean).mean() > 4


def test_fit_reports_nonconvergence_at_step_limit(monkeypatch):
    monkeypatch.setattr(learner, "MAX_NEWTON_STEPS", 2)
    assert not fit_learner(X, np.eye(3)[CLASS_INDICES], SoftmaxLoss(), class_count=3).converged
