"""Least trimmed squares regression, which is robust to a few high-leverage rows."""

import numpy as np

from duti.utils.arrays import Floats, Mask

MAD_TO_STD = 1.4826  # a normal distribution's standard deviation over its median absolute deviation
RANDOM_START_COUNT = 400
MAX_INLIER_STDS = 3.0  # in robust standard deviations of the residuals


def find_inliers(covariates: Floats, targets: Floats) -> Mask:
    """Return a mask of the rows that lie close to the least trimmed squares fit of `targets`.

    That linear fit minimizes the sum of the smallest half of the squared residuals. It is approximated by
    four concentration steps from each random subset. With under four rows per coefficient, all are inliers.
    """
    covariates = np.column_stack([covariates, np.ones(len(covariates))]).astype(float)
    row_count, column_count = covariates.shape
    if row_count < 4 * column_count:
        return np.ones(row_count, bool)
    subset_size = (row_count + column_count + 1) // 2
    permutations = np.random.default_rng(0).random((RANDOM_START_COUNT, row_count)).argsort(axis=1)
    subsets = permutations[:, : column_count + 1]
    for _ in range(4):
        design = covariates[subsets]
        gram = design.transpose(0, 2, 1) @ design + 1e-6 * np.eye(column_count)
        coefficients = np.linalg.solve(gram, design.transpose(0, 2, 1) @ targets[subsets][..., None])[..., 0]
        residuals = np.abs(targets - coefficients @ covariates.T)
        subsets = residuals.argsort(axis=1)[:, :subset_size]
    trimmed_sums = np.square(np.take_along_axis(residuals, subsets, axis=1)).sum(axis=1)
    best_residuals = residuals[trimmed_sums.argmin()]
    small_sample_factor = 1 + 5 / (row_count - column_count)
    cutoff = MAX_INLIER_STDS * MAD_TO_STD * small_sample_factor * np.median(best_residuals) + 1e-6
    return best_residuals <= cutoff
