"""The smooth correction for regression, for tables in which nearly every label is slightly off.

A Gaussian process fits the offset `d = (t - g) / spread` on the verified rows, and a log-linear model its
predictive standard deviation. A label counts as wrong if its offset is far larger than usual:

    P(wrong) = P(|d| > tolerance | x, g),    tolerance = TOLERANCE_FACTOR * median nonzero |d|
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from duti.data.features.batch import TrainingSample
from duti.detect.label_models.regression import RegressionDistribution
from duti.detect.noise_model import Posterior
from duti.detect.priors import PRIORS
from duti.detect.smooth_correction.base import MIN_CORRECTION_ROWS, ErrorEstimate
from duti.findings.assessment import MIN_SUSPECT_PROBABILITY
from duti.learners.gaussian_process import fit_gaussian_process
from duti.utils.arrays import Floats, Ints, Mask, Matrix

MAX_VERIFIED_ROWS = 500
TOLERANCE_FACTOR = 2.5
PRIOR_RIGHT_ROWS = 2  # added to each stratum of verified rows, so that one verdict cannot decide it
WIDTH_RIDGE_ROWS = 60.0  # the strength, in rows, of the prior that the standard deviation is constant


@dataclass(frozen=True, eq=False)
class RegressionCorrection:
    """A `SmoothCorrection` for regression targets. Errors that exact patterns explain keep their fix."""

    coefficients: list[Floats]  # of the offset, for each group of covariates
    width_coefficients: Floats  # of its log standard deviation
    tolerance: float
    probability: float = 1.0

    def __call__(self, posterior: Posterior, uncorrected: ErrorEstimate) -> ErrorEstimate:
        groups, model = _build_covariate_groups(posterior), _get_distribution(posterior).model
        terms = (group @ coefficients for group, coefficients in zip(groups, self.coefficients, strict=True))
        offset = sum(terms, np.zeros(1))
        width = np.exp(_build_width_covariates(groups[0], offset, self.tolerance) @ self.width_coefficients)
        # expit(1.7 z) approximates the normal distribution function.
        beyond_tolerance = sum(expit(1.7 * (sign * offset - self.tolerance) / width) for sign in (1, -1))
        exact = _compute_exact_error_probability(posterior)
        error_probability = exact + (1 - exact) * np.minimum(beyond_tolerance, 1)
        corrected = model.precision.round_values(posterior.batch.label + model.spread * offset)
        suggested = np.where(exact > 0.5, uncorrected.suggested_label, corrected)
        return ErrorEstimate(error_probability, suggested, 2 * error_probability - 1)


def fit_regression_correction(posterior: Posterior, sample: TrainingSample) -> RegressionCorrection | None:
    """Fit the correction; return None unless most labels outside exact patterns are wrong."""
    is_usable = _compute_exact_error_probability(posterior) < 0.5
    rows = sample.verified_indices[(is_usable & sample.has_true_label)[sample.verified_indices]]
    rows = np.random.default_rng(0).permutation(rows)[:MAX_VERIFIED_ROWS]
    offsets = (sample.true_label - sample.label)[rows] / _get_distribution(posterior).model.spread
    if np.count_nonzero(offsets) < MIN_CORRECTION_ROWS:
        return None
    if _estimate_wrong_fraction(posterior, sample, is_usable, rows) < PRIORS.min_corrected_fraction:
        return None
    groups = [group[rows] for group in _build_covariate_groups(posterior)]
    tolerance = TOLERANCE_FACTOR * float(np.median(np.abs(offsets[offsets != 0])))
    coefficients, held_out = fit_gaussian_process(
        groups, offsets.clip(-4 * tolerance, 4 * tolerance), sample.confidence[rows]
    )

    residuals = np.abs(offsets - held_out)
    design = _build_width_covariates(groups[0], held_out, tolerance)
    ridge = np.diag(WIDTH_RIDGE_ROWS * design.var(axis=0) + 1e-9)
    log_residuals = np.log(residuals + 0.5 * residuals.mean() + 1e-9)
    # The floor inside the logarithm attenuates the coefficients, and the factor compensates.
    width_coefficients = np.linalg.solve(design.T @ design + ridge, design.T @ log_residuals) * 1.3
    # Set the intercept so that the standardized residuals have unit variance.
    standardized = residuals / np.exp(design @ width_coefficients)
    width_coefficients[2] += np.log(np.mean(np.square(standardized)) + 1e-12) / 2
    return RegressionCorrection(coefficients, width_coefficients, tolerance)


def _estimate_wrong_fraction(posterior: Posterior, sample: TrainingSample, mask: Mask, rows: Ints) -> float:
    """Return the fraction of wrong labels in `mask`, from its verified `rows`.

    A review selects suspect rows, so they and the others are separate strata.
    """
    strata = (posterior.error_probability_by_component.sum(axis=0) > MIN_SUSPECT_PROBABILITY).astype(int)
    counts = np.bincount(strata[rows], minlength=2)
    wrong_counts = np.bincount(strata[rows], sample.is_wrong[rows], 2)
    sizes = np.bincount(strata, sample.weight * mask, 2)
    return float(sizes @ (wrong_counts / (counts + PRIOR_RIGHT_ROWS)) / (sizes.sum() + 1e-9))


def _get_distribution(posterior: Posterior) -> RegressionDistribution:
    assert isinstance(posterior.prediction, RegressionDistribution)
    return posterior.prediction


def _build_covariate_groups(posterior: Posterior) -> list[Matrix]:
    """Return the label terms, dense features, kernel basis and sparse features, each (rows, columns).

    The label terms are the standardized given label, its residual and the intercept.
    """
    distribution, batch = _get_distribution(posterior), posterior.batch
    model, features = distribution.model, batch.features
    origin = model.transform.invert(np.zeros(1))
    given = np.clip((batch.label - origin) / model.spread, -8, 8)
    predicted = (model.transform.invert(distribution.center) - origin) / model.spread
    label_terms = np.array([given, given - predicted, np.ones(len(batch))])
    kernel_basis = model.fast_learner.basis(features.covariates)[:-1]
    return [label_terms.T, features.covariates, kernel_basis.T, features.sparse_inputs]


def _build_width_covariates(label_terms: Floats, offset: Floats, tolerance: float) -> Floats:
    return np.column_stack(
        [label_terms, np.abs(label_terms[:, :2]), np.minimum(np.abs(offset) / tolerance, 2)]
    )


def _compute_exact_error_probability(posterior: Posterior) -> Floats:
    """Return each row's probability that a pattern with an exact change made it wrong."""
    patterns = posterior.model.patterns
    components = [index for index, pattern in enumerate(patterns, 1) if pattern.change.is_exact]
    return posterior.error_probability_by_component[components].sum(axis=0)
