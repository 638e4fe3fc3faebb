"""Each influence method against the oracle: the change in a real refit."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from duti.attribution.failures import to_targets
from duti.attribution.influence.query import InfluenceQuery
from duti.attribution.models.estimator import EstimatorModel
from duti.data.labels.codec import LabelCodec

X = np.random.default_rng(0).normal(size=(303, 2))
TRAINING_ROWS, FAILURE_ROWS = np.arange(300), np.arange(300, 303)
CANDIDATES = np.sort(np.argsort(np.square(X[:300] - X[300]).sum(axis=1))[:60:3])


def compute_estimated_and_actual_effects(estimator, labels, new_labels, class_count=0):
    codec = LabelCodec("y", "classification" if class_count else "regression")
    codec = codec.encode(list(range(class_count)))[0]
    model, output_count = EstimatorModel(estimator, codec, X.__getitem__, X.__getitem__, 0), class_count or 1
    directions = np.tile([1, -1, 0][:output_count], (3, 1)).astype(float)
    changes = (to_targets(new_labels, output_count) - to_targets(labels, output_count))[CANDIDATES]
    others = np.setdiff1d(TRAINING_ROWS, CANDIDATES)
    query = InfluenceQuery(FAILURE_ROWS, directions, CANDIDATES, changes, others, 300)

    def compute_scores(changed_row):
        fit = model.fit(TRAINING_ROWS, np.where(changed_row == TRAINING_ROWS, new_labels, labels))
        outputs = fit.predict(FAILURE_ROWS)
        return ((np.log(outputs) if class_count else outputs) * directions).sum(axis=1)

    actual = np.column_stack([compute_scores(row) for row in CANDIDATES]) - compute_scores(-1)[:, None]
    return model.fit(TRAINING_ROWS, labels).compute_effects(query), actual


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), Ridge(30)),
        make_pipeline(FunctionTransformer(sparse.csr_array), Ridge(30, tol=1e-10)),
        KNeighborsRegressor(8),
        KNeighborsRegressor(8, weights="distance"),
        DecisionTreeRegressor(max_depth=3),
    ],
    ids=repr,
)
def test_effects_are_exact_for_a_linear_smoother(estimator):
    labels = X[:300] @ [3, 1]
    estimated, actual = compute_estimated_and_actual_effects(estimator, labels, labels + 1e-4)
    assert np.abs(actual).max() > 0
    np.testing.assert_allclose(estimated, actual, atol=0.02 * np.abs(actual).max())


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_effects_match_refits(class_count):
    labels = np.digitize(X[:300].sum(axis=1), [0, 1][: class_count - 1]).astype(float)
    estimator, new_labels = LogisticRegression(C=0.05, tol=1e-9), (labels + 1) % class_count
    estimated, actual = compute_estimated_and_actual_effects(estimator, labels, new_labels, class_count)
    np.testing.assert_allclose(estimated, actual, atol=0.1 * np.abs(actual).max())


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingRegressor(max_iter=5), KernelRidge(kernel="rbf", gamma=2)], ids=repr
)
def test_approximate_effects_correlate_with_refits(estimator):
    labels = X[:300] @ [3, 1] + np.random.default_rng(1).normal(size=300) / 3
    new_labels = labels + np.where(TRAINING_ROWS % 2, 1e-3, -1e-3)
    estimated, actual = compute_estimated_and_actual_effects(estimator, labels, new_labels)
    assert np.corrcoef(estimated[0], actual[0])[0, 1] > 0.4
