"""Row scores and error probabilities from the correction path, with hyperparameters chosen from the data."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from scipy.optimize import isotonic_regression

from duti.bilevel.deltas import AdditiveDeltaSpace, DeltaSpace, SimplexDeltaSpace
from duti.bilevel.objective import BilevelObjective, TrustedTerm
from duti.bilevel.path import CorrectionPath, compute_path
from duti.bilevel.solvers.softmax import FIT_TOLERANCE
from duti.learners.losses import SQUARED_LOSS, SoftmaxLoss, softmax
from duti.learners.regularized.selection import (
    LearnerConfig,
    ValidationResult,
    cross_validate,
    estimate_robust_std,
)
from duti.utils.arrays import Floats, Ints

# Factors on the cross-validated values: far better on systematic errors, and as good on random label noise.
SIGMA_FACTOR, LAM_FACTOR = 2.0, 15.0
# Regression targets are clipped this many interdecile ranges beyond the outer deciles. More extreme values
# would dominate the cross-validation.
TAIL_QUANTILE, CLIP_RANGE_FACTOR = 0.1, 2.0
BASE_CONFIDENCE = 2.0  # c when trusted labels are predicted as well as given ones
MAX_CONFIDENCE = 4.0  # a larger c overfits the noise in the trusted rows
BUDGET_FRACTION = 0.2  # of the rows; further flags are mostly noise, and the most expensive to compute
MIN_BUDGET_ROWS = 100  # the whole path of a small table is cheap
LOGIT_SCALES = (1.0, 1.4, 2.0, 2.8, 4.0)  # a strongly regularized learner is underconfident
STUDENT_DEGREES_OF_FREEDOM = 10.0  # the residuals of correct labels have heavy tails too
WRONG_ERROR_SCALE = 4.0  # the scale of a wrong label's residual, relative to a correct one's
MIN_LIKELIHOOD = 1e-30  # avoids 0 / 0 for a label that is impossible under both mixture components
MAX_WRONG_FRACTION = 0.4  # beyond it, a poor learner is the more likely explanation
EM_STEPS = 30  # the fraction of wrong labels has then converged to three digits


@dataclass(frozen=True)
class PathScores:
    """Per-row results, in training-row order. Labels are regression targets or class indices."""

    score: Floats  # higher is more suspect, with no ties
    probability: Floats  # that the given label is wrong; approximate, and non-decreasing in `score`
    suggested: np.ndarray  # the best label if the given one is wrong
    predicted: np.ndarray  # by the learner fitted to the corrected labels
    notes: tuple[str, ...]


def score_rows(
    points: Floats,
    given: np.ndarray,
    trusted_points: Floats,
    trusted_labels: np.ndarray,
    confidence: Floats,
    class_count: int,
    seed: int,
) -> PathScores:
    """Rank the rows by the correction path, and estimate the probability that each label is wrong.

    `points` are standardized features, `class_count` is 0 for regression, and `confidence` holds the relative
    weights of the trusted rows.

    >>> x = np.linspace(-1, 1, 50)[:, None]
    >>> given = (x[:, 0] > 0).astype(int)
    >>> given[3] = 1
    >>> scores = score_rows(x, given, x[:0], given[:0], np.ones(0), class_count=2, seed=0)
    >>> int(scores.score.argmax()), int(scores.suggested[3])
    (3, 0)
    """
    row_count, has_weight = len(given), confidence > 0
    space: DeltaSpace
    if class_count:
        # The intercept would be infinite for a class that only trusted rows have.
        config = LearnerConfig(
            SoftmaxLoss(), rbf=True, intercept=False, class_count=class_count, tolerance=FIT_TOLERANCE
        )
        space = SimplexDeltaSpace(given.astype(int), class_count)
    else:
        # The path already bounds each given label's influence. Huber loss would bound the trusted rows' too.
        config = LearnerConfig(SQUARED_LOSS, rbf=True)
        space = AdditiveDeltaSpace(given, float(np.median(given)))
    validation = _choose_regularization(points, space.apply_delta(space.identity), config, seed)
    config = validation.config
    phi, trusted_phi = config.build_reduced_features([points, trusted_points[has_weight]], seed)
    trusted = TrustedTerm(
        trusted_phi, space.encode_labels(trusted_labels[has_weight]), confidence[has_weight]
    )
    objective = BilevelObjective(config.create_learner(phi), space, trusted)
    objective = _calibrate_confidence(objective, validation.loss)
    budget = min(max(int(BUDGET_FRACTION * row_count), MIN_BUDGET_ROWS), row_count)
    path = compute_path(objective, config, np.arange(class_count) if class_count else None, None, budget)

    predicted, suggested, posterior = (
        _score_classification(path, objective) if class_count else _score_regression(path, given)
    )
    probability = np.empty(row_count)
    probability[path.ranking] = isotonic_regression(posterior[path.ranking], increasing=False).x
    score = 1 - np.argsort(path.ranking) / row_count
    return PathScores(score, probability, suggested, predicted, _build_notes(path, objective.trusted))


def _choose_regularization(points: Floats, z: Floats, config: LearnerConfig, seed: int) -> ValidationResult:
    """Return a learner more strongly regularized than the cross-validated one, which fits label errors."""
    low, high = np.quantile(z, [TAIL_QUANTILE, 1 - TAIL_QUANTILE])
    if not config.class_count and low < high:
        z = z.clip(low - CLIP_RANGE_FACTOR * (high - low), high + CLIP_RANGE_FACTOR * (high - low))
    best = cross_validate(points, z, config, seed).config
    assert best.sigma and best.lam
    return cross_validate(
        points, z, replace(best, sigma=SIGMA_FACTOR * best.sigma, lam=LAM_FACTOR * best.lam), seed
    )


def _calibrate_confidence(objective: BilevelObjective, held_out_loss: float) -> BilevelObjective:
    """Return `objective` with mean confidence `BASE_CONFIDENCE (trusted loss / held_out_loss)^2`, capped.

    A systematic error that the learner has fitted raises only the trusted loss, and undoing it takes a high
    confidence. Random label noise raises only the held-out loss, and the trusted rows then add little.
    """
    trusted = objective.trusted
    if not len(trusted.labels):
        return objective
    relative_weights = trusted.confidence / trusted.confidence.mean()
    initial = objective.evaluate(objective.delta_space.identity)
    losses = objective.learner.loss.value(initial.trusted_predictions, trusted.labels)
    loss_ratio = np.average(losses, weights=relative_weights) / (held_out_loss or 1.0)
    mean_confidence = min(BASE_CONFIDENCE * loss_ratio**2, MAX_CONFIDENCE)
    return replace(objective, trusted=replace(trusted, confidence=mean_confidence * relative_weights))


def _score_classification(path: CorrectionPath, objective: BilevelObjective) -> tuple[Ints, Ints, Floats]:
    """Return each row's predicted class, best class other than the given one, and error probability.

    The logits are scaled by whichever of `LOGIT_SCALES` fits the trusted rows best. The likelihood of the
    given labels breaks ties.
    """
    iterate, trusted = objective.evaluate(path.deltas[-1]), objective.trusted
    logits, given_one_hot = iterate.fit.predictions, objective.delta_space.identity
    suggested = np.where(
        path.flagged, path.suggested, np.where(given_one_hot, -np.inf, logits).argmax(axis=1)
    )

    def evaluate_scale(scale: float) -> tuple[tuple[float, float], Floats]:
        given_probability = (softmax(scale * logits) * given_one_hot).sum(axis=1)
        other_probability = (1 - given_probability) / (given_one_hot.shape[1] - 1)
        posterior, log_likelihood = _fit_error_mixture(given_probability, other_probability)
        trusted_losses = SoftmaxLoss().value(scale * iterate.trusted_predictions, trusted.labels)
        return (-float(trusted.weights @ trusted_losses), log_likelihood), posterior

    return logits.argmax(axis=1), suggested, max(map(evaluate_scale, LOGIT_SCALES), key=itemgetter(0))[1]


def _score_regression(path: CorrectionPath, given: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's prediction, suggestion and error probability, from a Student's t mixture.

    The suggestion is the prediction, since the path's own changes are shrunk by `gamma / 2`.
    """
    residuals = path.predictions - given
    squared_scores = (residuals / estimate_robust_std(residuals)) ** 2
    degrees = STUDENT_DEGREES_OF_FREEDOM
    correct_likelihood, wrong_likelihood = (
        (1 + squared_scores / (degrees * scale**2)) ** (-(degrees + 1) / 2) / scale
        for scale in (1, WRONG_ERROR_SCALE)
    )
    return path.predictions, path.predictions, _fit_error_mixture(correct_likelihood, wrong_likelihood)[0]


def _fit_error_mixture(correct_likelihood: Floats, wrong_likelihood: Floats) -> tuple[Floats, float]:
    """Fit the fraction `q` in the mixture `(1 - q) correct_likelihood + q wrong_likelihood` by EM.

    Return each row's posterior probability of being wrong, and the total log-likelihood.
    """
    wrong_fraction, wrong_likelihood = MAX_WRONG_FRACTION, wrong_likelihood + MIN_LIKELIHOOD
    for _ in range(EM_STEPS):
        likelihood = wrong_fraction * wrong_likelihood + (1 - wrong_fraction) * correct_likelihood
        posterior = wrong_fraction * wrong_likelihood / likelihood
        wrong_fraction = min(float(posterior.mean()), MAX_WRONG_FRACTION)
    return posterior, float(np.log(likelihood).sum())


def _build_notes(path: CorrectionPath, trusted: TrustedTerm) -> tuple[str, ...]:
    """Return notes for the user on the hyperparameters and on any failure to converge."""
    confidence = f"confidence {trusted.confidence.mean():.2g}" if len(trusted.labels) else "no trusted rows"
    notes = [
        f"Rows are ranked by the correction path alone (sigma {path.sigma:.3g}, lam {path.lam:.2g}, "
        f"{confidence}). It finds no patterns, and its probabilities are rough."
    ]
    if not path.converged:
        notes.append("The solver did not converge in every round, so the ranking is approximate.")
    return tuple(notes)
