"""Population shift: outside trusted rows whose `p(t | x)` is not the table's, although no label is wrong.

An unrecorded variable may separate the two tables, as part-time from full-time work. The outside rows then
say nothing about the given labels. On the learner scale, their labels follow

    outputs(x) + intercept + slope * outputs(x) + coefficients @ x

with normal priors on the three terms, which the Laplace approximation integrates out. Such a variable usually
shifts the features too, and a shift can mimic a pattern, so it is considered only if the features differ.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp

from duti.data.features.batch import TrainingSample
from duti.detect.label_models.classification import ClassDistribution
from duti.detect.label_models.label_shift import compute_dirichlet_multinomial_log_likelihood
from duti.detect.label_models.regression import RegressionDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.noise_model import Posterior
from duti.learners.linear_model import ClassTarget, minimize_lbfgs
from duti.learners.losses import softmax
from duti.utils.arrays import Floats

SHIFT_PROBABILITY = 0.2  # the prior, given that the outside rows' features are distributed differently
FEATURE_SHIFT_LOG_ODDS = -2.0  # the prior log odds that they are
MAX_COLUMNS = 40  # of the standardized features
BIN_QUANTILES = (0.25, 0.5, 0.75)
DIRICHLET_ROWS = 12.0  # how closely a shifted column's histogram is expected to follow the table's

# Prior standard deviations. The intercept and the feature term are in spreads of the label, or `LOGIT_UNIT`.
INTERCEPT_STD, SLOPE_STD, FEATURE_TERM_STD = 1.0, 0.3, 0.3
LOGIT_UNIT = 1.5
WIDTH_FACTORS = (0.7, 1.0, 1.5, 2.5)  # equally probable ratios of the outside rows' residuals to the table's
OUTLIER_RATE = 0.01  # of outside labels that follow the marginal distribution


def compute_shift_log_prior(sample: TrainingSample) -> float:
    """Return the log prior odds of a population shift; -inf if the outside rows' features show none."""
    log_bayes_factor = sample.get_or_compute(_compare_features, lambda: _compare_features(sample))
    log_odds = FEATURE_SHIFT_LOG_ODDS + log_bayes_factor
    return float(np.log(SHIFT_PROBABILITY * expit(log_odds))) if log_odds > 0 else -np.inf


def _compare_features(sample: TrainingSample) -> float:
    """Return the log Bayes factor that some column's histogram differs between outside and training rows.

    It is the mean of the columns' Bayes factors, which remains valid when the columns are correlated.
    """
    log_factors = [0.0]
    for values in sample.features.standardized[:, :MAX_COLUMNS].T:
        table_values, outside_values = values[sample.weight > 0], values[sample.outside_indices]
        # A value that equals an edge gets a bin of its own, so that an indicator column has two.
        edges = np.unique(np.quantile(table_values, BIN_QUANTILES, method="nearest"))
        edges = np.sort(np.r_[edges, np.nextafter(edges, np.inf)])
        table_counts, counts = (
            np.bincount(np.digitize(each, edges), minlength=len(edges) + 1)
            for each in (table_values, outside_values)
        )
        same = table_counts + 0.5
        log_factors.append(
            compute_dirichlet_multinomial_log_likelihood(counts, DIRICHLET_ROWS * same / same.sum())
            - compute_dirichlet_multinomial_log_likelihood(counts, same)
        )
    return float(logsumexp(log_factors) - np.log(len(log_factors)))


def compute_shifted_log_evidence(posterior: Posterior, sample: TrainingSample) -> float:
    """Return the log of the prior odds of a shift times the outside labels' evidence under it.

    It is comparable with `LogEvidence.outside`, and is -inf if no shift is considered.
    """
    if not len(sample.outside_indices) or compute_shift_log_prior(sample) == -np.inf:
        return -np.inf
    prediction = posterior.prediction
    if isinstance(prediction, ClassDistribution):
        return compute_shift_log_prior(sample) + _compute_class_evidence(prediction, sample)
    assert isinstance(prediction, RegressionDistribution)
    return compute_shift_log_prior(sample) + _compute_regression_evidence(prediction, sample)


def _build_design(sample: TrainingSample) -> Floats:
    """Return the intercept and features, scaled for standard normal priors: shape (terms, outside rows)."""
    features = sample.features.standardized[sample.outside_indices, :MAX_COLUMNS].T.clip(-4, 4)
    scale = FEATURE_TERM_STD / np.sqrt(max(len(features), 1))
    return np.vstack([np.full(features.shape[1], INTERCEPT_STD), scale * features])


def _compute_class_evidence(prediction: ClassDistribution, sample: TrainingSample) -> float:
    rows, design = sample.outside_indices, LOGIT_UNIT * _build_design(sample)
    logits, labels = np.log(prediction.probabilities[:, rows] + 1e-9), sample.label[rows]
    logits -= logits.mean(axis=0)
    weights, class_count = sample.confidence[rows], len(logits)
    target = ClassTarget((np.arange(class_count)[:, None] == labels).astype(np.float32), weights)

    def shift_logits(theta: Floats) -> Floats:
        return (1 + SLOPE_STD * theta[0]) * logits + theta[1:].reshape(class_count, -1) @ design

    def compute_objective(theta: Floats) -> tuple[float, Floats]:
        losses, slopes = target(shift_logits(theta))
        slopes *= weights
        gradient = np.r_[SLOPE_STD * np.vdot(slopes, logits), (slopes @ design.T).ravel()]
        return float(losses @ weights + theta @ theta / 2), (gradient + theta).astype(np.float32)

    curvature = np.r_[weights.sum(), np.tile(np.square(design) @ weights, class_count)] / 8 + 1
    initial = np.zeros(len(curvature), np.float32)
    theta = minimize_lbfgs(compute_objective, initial, (1 / curvature).astype(np.float32), 30)
    probabilities = softmax(shift_logits(theta), axis=0)
    # The Hessian is taken as block diagonal by class. One block is redundant, since logits are relative.
    log_determinants = [_compute_log_determinant(design, weights * p * (1 - p)) for p in probabilities]
    variances = (probabilities * logits**2).sum(axis=0) - (probabilities * logits).sum(axis=0) ** 2
    log_determinant = np.mean(log_determinants) * (class_count - 1) + np.log1p(
        SLOPE_STD**2 * variances @ weights
    )
    likelihood = probabilities[labels.astype(int), np.arange(len(rows))]
    log_likelihood = _mix_in_outliers(likelihood, prediction.compute_marginal(labels)) @ weights
    return float(log_likelihood - (theta @ theta + log_determinant) / 2)


def _compute_regression_evidence(prediction: RegressionDistribution, sample: TrainingSample) -> float:
    rows, model = sample.outside_indices, prediction.model
    prediction, labels, weights = prediction.take(rows), sample.label[rows], sample.confidence[rows]
    design = np.vstack([_build_design(sample), SLOPE_STD * prediction.center])
    residuals = model.transform_predictions(labels) - prediction.center
    is_continuous, marginal = ~np.isin(labels, model.point_masses), prediction.compute_marginal(labels)
    log_evidences = []
    for factor in WIDTH_FACTORS:
        width, theta = np.float32(factor) * prediction.width, np.zeros(len(design))
        for _ in range(6):  # iteratively reweighted least squares, for Student's t with 5 degrees of freedom
            precision = weights * is_continuous / (width**2 + (residuals - theta @ design) ** 2 / 5)
            gram = (design * precision) @ design.T + np.eye(len(design))
            theta = np.linalg.solve(gram, design @ (precision * residuals))
        shifted = replace(prediction, center=prediction.center + np.float32(theta @ design), width=width)
        likelihood = shifted.integrate(IntervalLikelihood.from_point(labels))
        occam_penalty = (theta @ theta + _compute_log_determinant(design, precision)) / 2
        log_evidences.append(_mix_in_outliers(likelihood, marginal) @ weights - occam_penalty)
    log_cell_widths = np.log(prediction.compute_cell_width(labels)) @ weights
    return float(logsumexp(log_evidences) - np.log(len(WIDTH_FACTORS)) - log_cell_widths)


def _compute_log_determinant(design: Floats, curvature: Floats) -> float:
    """Return `log det(I + design diag(curvature) design')`."""
    return float(np.linalg.slogdet((design * curvature) @ design.T + np.eye(len(design)))[1])


def _mix_in_outliers(likelihood: Floats, marginal: Floats) -> Floats:
    """Return each label's log likelihood, allowing for `OUTLIER_RATE`."""
    return np.log((1 - OUTLIER_RATE) * likelihood.astype(float) + OUTLIER_RATE * marginal + 1e-300)
