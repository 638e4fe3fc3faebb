import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from duti.learners.kernels import (
    LANDMARK_COUNT,
    MAX_EXACT_KERNEL_ROWS,
    Kernel,
    center_and_add_intercept,
    compute_rms_distance,
    select_landmarks,
)

POINTS, OTHER_POINTS = np.random.default_rng(0).normal(size=(2, 60, 3))
DENSE_AND_SPARSE = pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])


@DENSE_AND_SPARSE
def test_feature_inner_products_equal_kernel(to_matrix):
    phi, other_phi = Kernel(2.0).compute_features(
        to_matrix(POINTS), [to_matrix(POINTS), to_matrix(OTHER_POINTS)]
    )
    assert phi @ phi.T == pytest.approx(rbf_kernel(POINTS, gamma=1 / 8), abs=1e-9)
    assert other_phi @ phi.T == pytest.approx(rbf_kernel(OTHER_POINTS, POINTS, gamma=1 / 8), abs=1e-7)


def test_kernel_is_accurate_far_from_origin():
    kernel = Kernel(1.0)
    assert kernel.compute_matrix(POINTS + 1e8, OTHER_POINTS + 1e8) == pytest.approx(
        kernel.compute_matrix(POINTS, OTHER_POINTS), abs=1e-6
    )


def test_nystroem_features_approximate_kernel_on_large_input():
    points = np.random.default_rng(0).normal(size=(MAX_EXACT_KERNEL_ROWS + 1, 3))
    (phi,) = Kernel(2.0).compute_features(select_landmarks(points, seed=0), [points])
    assert phi.shape[1] <= LANDMARK_COUNT
    assert phi[:50] @ phi[:50].T == pytest.approx(rbf_kernel(points[:50], gamma=1 / 8), abs=1e-3)


def test_intercept_keeps_sparse_matrix_sparse():
    (stacked,) = center_and_add_intercept([sparse.eye_array(5, format="csr")])
    assert stacked.nnz == 10
    assert (stacked.toarray()[:, -1] == 1).all()


@DENSE_AND_SPARSE
def test_rms_distance_matches_pairwise_distances(to_matrix):
    assert compute_rms_distance(to_matrix(POINTS)) == pytest.approx(
        np.sqrt((pdist(POINTS) ** 2).mean()), rel=0.01
    )
    assert compute_rms_distance(to_matrix(np.ones((4, 2)))) == 1
