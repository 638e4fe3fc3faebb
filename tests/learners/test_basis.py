import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from duti.learners.basis import MAX_BASIS_COLUMNS, RBF_WEIGHT, FeatureBasis, stack_with_intercept
from duti.learners.kernels import compute_squared_distances


def make_covariates(row_count=60, column_count=4, seed=0):
    return (
        np.random.default_rng(seed)
        .normal(1, np.arange(1, column_count + 1), (row_count, column_count))
        .astype(np.float32)
    )


def make_basis(points, landmark_count):
    return FeatureBasis(points, landmark_count, np.random.default_rng(0))


def test_squared_distances_match_scipy():
    points, centers = make_covariates(), make_covariates(5, seed=1)
    np.testing.assert_allclose(
        compute_squared_distances(points, centers), cdist(points, centers) ** 2, atol=1e-3
    )


@pytest.mark.parametrize("landmark_count", [0, 20])
def test_columns_are_uncorrelated_with_reported_variances(landmark_count):
    basis = make_basis(make_covariates(), landmark_count)
    columns = basis(make_covariates())
    np.testing.assert_allclose(columns @ columns.T / 60, np.diag(basis.column_variances), atol=1e-4)
    assert (columns[-1] == 1).all()


def test_full_landmark_basis_matches_linear_plus_rbf_kernel():
    points, centering = make_covariates(), np.eye(60) - 1 / 60
    total_variance = points.var(axis=0).sum()
    kernel = points @ points.T / total_variance + RBF_WEIGHT * rbf_kernel(points, gamma=1 / total_variance)
    columns = make_basis(points, 60)(points)[:-1]
    np.testing.assert_allclose(columns.T @ columns, centering @ kernel @ centering, atol=2e-3)


@pytest.mark.parametrize("landmark_count", [0, 20])
def test_predict_equals_product_with_features(landmark_count):
    basis, new_points = make_basis(make_covariates(), landmark_count), make_covariates(9, seed=1)
    theta = np.random.default_rng(2).normal(size=(3, len(basis.column_variances))).astype(np.float32)
    np.testing.assert_allclose(basis.predict(theta, new_points), theta @ basis(new_points), atol=1e-3)


def test_wide_input_keeps_leading_components():
    variances = make_basis(make_covariates(400, 300), 0).column_variances
    assert len(variances) == MAX_BASIS_COLUMNS + 1 and (np.diff(variances[:-1]) <= 0).all()


@pytest.mark.parametrize("column_count", [0, 2])
def test_constant_or_empty_covariates_leave_only_intercept(column_count):
    points = np.zeros((5, column_count), np.float32)
    assert make_basis(points, 3)(points).tolist() == [[1] * 5]


def test_stack_with_intercept_orders_sparse_dense_ones():
    stacked = stack_with_intercept(sparse.csr_array([[0, 2.0], [3, 0]]), np.array([[4], [5]], np.float32))
    assert stacked.toarray().tolist() == [[0, 3], [2, 0], [4, 5], [1, 1]]
