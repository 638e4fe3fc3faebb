"""The model of a table's tags. Each tag is a binary label; all share one feature encoding and one fit.

For a cell with the true value `t` and the given value `g`, in a row with the features `x`:

    logit p(t = 1 | g, x) = logit p(t = 1 | x, the row's other tags)      `TagStacker`
                            + log(p(g | t = 1, x) / p(g | t = 0, x))      `TagNoiseModel`
                            + calibration offset                          `_fit_calibration_weights`
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.label_models.base import Predictor
from duti.detect.label_models.ensemble import SlowPredictor
from duti.detect.pattern import FittedPattern
from duti.label_types.tags.codec import TagSetCodec
from duti.label_types.tags.noise import TagFlip, TagNoiseModel
from duti.label_types.tags.search import TagPatternSearch
from duti.label_types.tags.stacking import TagStacker, TagTarget
from duti.learners.basis import FeatureBasis
from duti.learners.crossfitted.ensemble import MAX_SPARSE_COEFFICIENTS
from duti.learners.crossfitted.linear import BasisModel
from duti.learners.crossfitted.sparse_models import SparseLinearModel
from duti.learners.folds import build_training_weights
from duti.learners.linear_model import minimize_lbfgs
from duti.utils.arrays import Floats, Mask
from duti.utils.threads import single_threaded_blas

LANDMARK_COUNT = 400  # more than for a single label, since all tags share the cost of the kernel
EM_ITERATIONS = 5  # for the background noise rates
TRUSTED_ERROR_RATE = 1e-3  # the probability that a trusted cell is wrong
# The standard deviations of the priors on the calibration weights: shared by all tags, of one tag, and of a
# pair of tags. All are multiplied by one value of PRIOR_SCALE_GRID, chosen by cross-validation.
SHARED_PRIOR_STD, TAG_PRIOR_STD, PAIR_PRIOR_STD = 0.3, 0.4, 0.2
PRIOR_SCALE_GRID = (0.5, 1.0, 2.0, 4.0)
CALIBRATION_FOLD_COUNT = 4


@dataclass(frozen=True, eq=False)
class TagModel:
    """The three fitted terms of the module's formula. Without verified rows, there is no calibration."""

    stacker: TagStacker
    noise: TagNoiseModel
    calibration_weights: Floats | None = None

    def impute_tags(self, batch: FeatureBatch, given: Mask) -> Floats:
        """Return `given`, with predicted probabilities in the cells that a pattern may have flipped."""
        return _impute_tags(self.noise, batch, given, expit(self.stacker.primary_learner(batch)))

    def compute_log_odds(self, batch: FeatureBatch, given: Mask, prior_logits: Floats) -> Floats:
        """Return the posterior log odds that each tag is truly present. `prior_logits` are the stacker's."""
        present, absent = self.noise.compute_likelihoods(batch, given)
        log_odds = prior_logits + np.log(present / absent)
        if self.calibration_weights is None:
            return log_odds
        features = _build_calibration_features(given, prior_logits)
        return log_odds + _compute_calibration_offsets(self.calibration_weights, features, given)

    def compute_error_probability(self, batch: FeatureBatch, given: Mask) -> Floats:
        """Return the probability that each cell is wrong, assuming that every pattern is a real bug.

        Several cells may be competing explanations of one anomaly: a row with no tag lacks one, not all. So
        each row is scored again with its most suspect cell flipped. The odds that another cell loses by that
        compete with the flipped cell's own, and the odds that it keeps are independent.
        """

        def compute_error_odds(tags: Floats) -> Floats:
            log_odds = self.compute_log_odds(batch, given, self.stacker(batch, tags))
            log_odds = log_odds.astype(float).clip(-30, 30)
            return np.exp(np.where(given, -log_odds, log_odds))

        tags = self.impute_tags(batch, given)
        odds = compute_error_odds(tags)
        is_most_suspect = np.arange(len(given))[:, None] == odds.argmax(axis=0)
        independent_odds = np.minimum(odds, compute_error_odds(np.where(is_most_suspect, ~given, tags)))
        competing_odds = np.where(is_most_suspect, odds, odds - independent_odds)
        competing_probability = competing_odds / (1 + competing_odds.sum(axis=0))
        independent_probability = (1 - competing_probability) * independent_odds / (1 + independent_odds)
        return np.where(
            is_most_suspect, competing_probability, competing_probability + independent_probability
        )


@single_threaded_blas
def fit_tag_model(
    sample: TrainingSample,
    codec: TagSetCodec,
    fold_count: int,
    seed: int,
    is_rejected: Callable[[TagFlip, FittedPattern], bool],
) -> TagModel:
    """Fit the model to `sample`, without the patterns for which `is_rejected` is true."""
    given, truth = codec.to_indicator_matrix(sample.label), codec.to_indicator_matrix(sample.true_label)
    rng = np.random.default_rng(seed)

    def build_target(noise: TagNoiseModel) -> TagTarget:
        """Return the learners' target: trusted tags where there are any, and else `given` under `noise`."""
        trusted = np.where(truth, 1 - TRUSTED_ERROR_RATE, TRUSTED_ERROR_RATE).astype(np.float32)
        present, absent = np.where(
            sample.has_true_label, [trusted, 1 - trusted], noise.compute_likelihoods(sample, given)
        )
        row_weights = np.where(
            sample.has_true_label, sample.confidence, sample.is_labeled / sample.duplicate_count
        )
        return TagTarget(present, absent, row_weights.astype(np.float32))

    def fit_noise_rates(noise: TagNoiseModel, prior_logits: Floats) -> TagNoiseModel:
        """Return `noise` with its background rates fitted by EM, at fixed `prior_logits`."""
        for _ in range(EM_ITERATIONS):
            target = build_target(noise)
            posterior = expit(prior_logits + np.log(target.present / target.absent))
            posterior = np.where(sample.has_true_label, truth, posterior)
            noise = noise.refit_background_rates(sample, given, posterior)
        return noise

    # A first fit, under the prior noise rates, gives the predictions for the pattern search.
    linear, kernel = (
        BasisModel(FeatureBasis(sample.features.covariates, landmark_count, rng), fold_count)
        for landmark_count in (0, LANDMARK_COUNT)
    )
    noise = TagNoiseModel.from_given_tags(given)
    initial_logits = kernel.tune(sample, build_target(noise))(sample)
    search = TagPatternSearch(sample, codec.tags, given, truth, expit(initial_logits))
    patterns = tuple(
        (flip, pattern) for flip, pattern in search.find_patterns() if not is_rejected(flip, pattern)
    )
    noise = fit_noise_rates(TagNoiseModel(noise.background_rates, patterns), initial_logits)

    # The base learners and the stacker are fitted under those patterns and rates.
    target = build_target(noise)
    learners: list[Predictor] = [basis_model.tune(sample, target) for basis_model in (kernel, linear)]
    if 0 < sample.features.sparse_inputs.shape[1] * len(given) <= MAX_SPARSE_COEFFICIENTS:
        learners.append(SlowPredictor(SparseLinearModel(sample, target, fold_count), ()))
    tags = _impute_tags(noise, sample, given, expit(learners[0](sample)))
    stacker = TagStacker(learners, sample, tags, target, fold_count)
    prior_logits = stacker(sample, tags)
    model = TagModel(stacker, fit_noise_rates(noise, prior_logits))

    verified_rows = np.flatnonzero(sample.has_true_label & sample.is_labeled)
    if not len(verified_rows):
        return model
    log_odds = model.compute_log_odds(sample, given, prior_logits)
    weights = _fit_calibration_weights(
        log_odds[:, verified_rows],
        prior_logits[:, verified_rows],
        given[:, verified_rows],
        truth[:, verified_rows],
    )
    return replace(model, calibration_weights=weights)


def _impute_tags(noise: TagNoiseModel, batch: FeatureBatch, given: Mask, predicted: Floats) -> Floats:
    """Return `given`, each cell moved toward `predicted` by the probability that a pattern affects it."""
    tags = given.astype(np.float32)
    for flip, pattern in noise.patterns:
        cells = tags[flip.tag_index]  # a view
        weights = pattern.compute_affected_probability(batch) * (given[flip.tag_index] == flip.added)
        cells += weights * (predicted[flip.tag_index] - cells)
    return tags


def _build_calibration_features(given: Mask, prior_logits: Floats) -> Floats:
    """Return a constant and the scaled logit, for absent and for present cells, shape (4, tags, rows)."""
    terms = 1, prior_logits.clip(-8, 8) / 3
    return np.array([mask * term for mask in (~given, given) for term in terms], np.float32)


def _compute_calibration_offsets(weights: Floats, features: Floats, given: Mask) -> Floats:
    """Return each cell's offset. A tag's row of `weights` applies to `features`, then to all given tags."""
    feature_weights, pair_weights = weights[:, : len(features)], weights[:, len(features) :]
    return np.einsum("ks,skn->kn", feature_weights, features) + pair_weights @ given


def _fit_calibration_weights(log_odds: Floats, prior_logits: Floats, given: Mask, truth: Mask) -> Floats:
    """Fit a logistic correction of `log_odds` to verified rows. Return its weights, shape (tags, 4 + tags).

    The noise model takes errors outside patterns to be random. The errors of a labeling model depend on the
    features instead, and only verified rows reveal that.
    """
    features = _build_calibration_features(given, prior_logits)
    tag_count, row_count = given.shape
    target = TagTarget(
        np.where(truth, 1, TRUSTED_ERROR_RATE), np.where(truth, TRUSTED_ERROR_RATE, 1), np.ones(row_count)
    )
    # `theta` has a row for each tag, and a last row that is added to all of them.
    prior_stds = np.tile(
        np.r_[[TAG_PRIOR_STD] * len(features), [PAIR_PRIOR_STD] * tag_count], (tag_count + 1, 1)
    )
    prior_stds[-1, : len(features)] = SHARED_PRIOR_STD

    def compute_losses(theta: Floats) -> tuple[Floats, Floats]:
        return target(log_odds + _compute_calibration_offsets(theta[:-1] + theta[-1], features, given))

    def fit_theta(prior_scale: float, row_weights: Floats) -> Floats:
        precision = (prior_scale * prior_stds) ** -2

        def compute_objective(theta: Floats) -> tuple[float, Floats]:
            losses, logit_gradient = compute_losses(theta)
            weighted = logit_gradient * row_weights
            tag_gradient = np.hstack([np.einsum("skn,kn->ks", features, weighted), weighted @ given.T])
            gradient = np.vstack([tag_gradient, tag_gradient.sum(axis=0)]) + precision * theta
            return float(losses @ row_weights + np.vdot(precision, theta**2) / 2), gradient

        preconditioner = 1 / (precision + row_count / 10)
        return minimize_lbfgs(compute_objective, np.zeros_like(precision), preconditioner, 30, tolerance=1e-4)

    folds = build_training_weights(np.arange(row_count) % CALIBRATION_FOLD_COUNT, CALIBRATION_FOLD_COUNT)

    def compute_validation_loss(prior_scale: float) -> float:
        return sum(compute_losses(fit_theta(prior_scale, training))[0] @ (1 - training) for training in folds)

    theta = fit_theta(min(PRIOR_SCALE_GRID, key=compute_validation_loss), target.row_weights)
    return theta[:-1] + theta[-1]
