"""Gaussian process regression with one linear kernel for each group of covariates."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from duti.utils.arrays import Floats, Matrix, to_dense


def fit_gaussian_process(
    groups: Sequence[Matrix], targets: Floats, row_weights: Floats
) -> tuple[list[Floats], Floats]:
    """Return each group's posterior mean coefficients, and each row's leave-one-out prediction.

    With `X_g = groups[g]` of shape (rows, columns), the model is

        targets ~ Normal(0, sum_g s_g X_g X_g' + s_noise diag(1 / row_weights))

    Each term is first normalized to the mean square of `targets`. The scales `s` then maximize the marginal
    likelihood under the prior `log s ~ Normal(-2, variance 6)`.
    """
    grams = [*(to_dense(group @ group.T) for group in groups), np.diag(1 / row_weights)]
    normalizers = np.array([np.mean(targets**2) / (np.trace(gram) / len(targets) + 1e-9) for gram in grams])
    kernels = np.array(grams, float) * normalizers[:, None, None]

    def evaluate_objective(log_scales: Floats) -> tuple[float, Floats]:
        covariance = np.tensordot(np.exp(log_scales), kernels, 1)
        precision = np.linalg.inv(covariance)
        dual = precision @ targets
        gradient = np.exp(log_scales) * np.tensordot(kernels, precision - np.outer(dual, dual)) / 2
        loss = (np.linalg.slogdet(covariance)[1] + dual @ targets) / 2
        return loss + np.square(log_scales + 2).sum() / 12, gradient + (log_scales + 2) / 6

    start, bounds = np.full(len(grams), -2.0), [(-10, 5)] * len(grams)
    log_scales = optimize.minimize(
        evaluate_objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 20}
    ).x
    precision = np.linalg.inv(np.tensordot(np.exp(log_scales), kernels, 1))
    dual = precision @ targets
    scales = np.exp(log_scales) * normalizers  # the last is the noise scale, which has no group
    coefficients = [scale * (group.T @ dual) for group, scale in zip(groups, scales, strict=False)]
    return coefficients, targets - dual / precision.diagonal()
