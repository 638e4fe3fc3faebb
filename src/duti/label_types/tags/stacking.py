"""The prior probability of each tag, given the row's features and its other tags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from duti.data.features.batch import FeatureBatch
from duti.detect.label_models.base import Predictor
from duti.learners.folds import build_training_weights, select_out_of_fold
from duti.learners.linear_model import DesignMatrix, minimize_lbfgs
from duti.utils.arrays import Floats, Ints, Mask

# The standard deviations of the normal priors on `u`, `v`, `W` and `b` in `TagStacker`.
SHARED_PRIOR_STD = 1.0
TAG_PRIOR_STD = 0.25
PAIR_PRIOR_STD = 0.5
INTERCEPT_PRIOR_STD = 3.0
MAX_ITERATIONS = 40
# A tag may apply to a kind of row that none of its `n` training rows shows. If that kind makes up this
# fraction of the tag's rows, it is unseen with probability `(1 - UNSEEN_FRACTION) ** n`. That probability
# times the tag's base rate is added to the predicted odds, so no tag is flagged merely for being rare.
UNSEEN_FRACTION = 0.1


@dataclass(frozen=True)
class TagTarget:
    """The logistic loss for tags that are observed with noise.

        loss(z) = -sum over tags of log(sigmoid(z) present + (1 - sigmoid(z)) absent)

    `present` and `absent`, of shape (tags, rows), are the likelihood of the observed cell if the tag is truly
    present or truly absent.
    """

    present: Floats
    absent: Floats
    row_weights: Floats
    typical_curvature: float = 0.1

    @property
    def output_count(self) -> int:
        return len(self.present)

    def __call__(self, predictions: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss, and its gradient with respect to the logits `predictions`."""
        probability = 1 / (1 + np.exp(-predictions.clip(-14, 14)))
        joint = probability * self.present
        marginal = joint + (1 - probability) * self.absent
        return -np.log(marginal).sum(axis=-2), probability - joint / marginal

    def compute_derivatives(self, predictions: Floats) -> tuple[Floats, Floats]:
        """Return the gradient, and the curvature of the noiseless loss, which is always positive."""
        probability = expit(predictions)
        return self(predictions)[1], probability * (1 - probability)

    def reweight(self, factors: Floats | Mask) -> "TagTarget":
        return replace(self, row_weights=(self.row_weights * factors).astype(np.float32))

    def take(self, rows: Ints) -> "TagTarget":
        return TagTarget(self.present[:, rows], self.absent[:, rows], self.row_weights[rows])


class TagStacker:
    """A logistic regression for each tag `k`, on the base learners' logits and the row's other tags.

        logit p(t_k = 1) = (u + v[k]) . h_k + sum over j != k of W[k, j] . (tags_j, predicted_j) + b[k]

    `h_k` holds the learners' logits for tag `k` and functions of the number of other tags on the row. Its
    weights are `u`, shared by all tags, plus a small deviation `v[k]`. `tags` are the given tags after
    imputation, and `predicted` is the learners' probability. `W` and `b` are fitted for each fold, and a row
    is predicted with those that did not train on it. The fit is the MAP estimate under normal priors.
    """

    def __init__(
        self,
        learners: Sequence[Predictor],
        batch: FeatureBatch,
        tags: Floats,
        target: TagTarget,
        fold_count: int,
    ) -> None:
        self._learners, self.primary_learner = learners, learners[0]
        self._logit_means = np.array([learner(batch).mean(axis=1, keepdims=True) for learner in learners])
        probability = expit(self.primary_learner(batch))
        self._covariate_means = np.vstack([tags, probability]).mean(axis=1, keepdims=True)
        tag_row_counts = (tags @ batch.is_labeled.astype(np.float32))[:, None].clip(1)
        log_base_rates = np.log(tag_row_counts / (batch.is_labeled.sum() + 1))
        self._min_logits = (log_base_rates + tag_row_counts * np.log1p(-UNSEEN_FRACTION)).astype(np.float32)

        covariates, design = self._build_covariates(batch, tags)
        covariate_count, tag_count = len(covariates), len(tags)
        fold_weights = build_training_weights(batch.fold, fold_count) * target.row_weights / (fold_count - 1)
        fold_weights = fold_weights.astype(np.float32)
        # The mask keeps `W[k, k]` at 0. Its last column is for the intercept.
        pair_mask = np.hstack([1 - np.eye(tag_count)] * 2 + [np.ones((tag_count, 1))]).astype(np.float32)
        pair_stds = np.broadcast_to(
            np.r_[[PAIR_PRIOR_STD] * (2 * tag_count), INTERCEPT_PRIOR_STD], (fold_count, *pair_mask.shape)
        )
        self._shapes = (covariate_count, 1), (covariate_count, tag_count), pair_stds.shape  # u, v, (W, b)
        prior_stds = np.r_[
            [SHARED_PRIOR_STD] * covariate_count,
            [TAG_PRIOR_STD] * (covariate_count * tag_count),
            pair_stds.ravel() * fold_count**0.5,
        ]
        precision, prior_mean = (prior_stds**-2).astype(np.float32), np.zeros(len(prior_stds), np.float32)
        prior_mean[: len(learners)] = 1 / len(learners)  # the average of the learners' logits

        def compute_objective(theta: Floats) -> tuple[float, Floats]:
            loss, logit_gradient = target(self._compute_logits(theta, covariates, design))
            logit_gradient *= fold_weights[:, None]
            tag_gradient = np.einsum("lkn,kn->lk", covariates, logit_gradient.sum(axis=0))
            pair_gradient = (logit_gradient @ design.columns.T) * pair_mask
            gradient = np.r_[tag_gradient.sum(axis=1), tag_gradient.ravel(), pair_gradient.ravel()]
            deviation = theta - prior_mean
            objective = np.vdot(fold_weights, loss) + precision @ deviation**2 / 2
            return float(objective), gradient + precision * deviation

        # The preconditioner is the inverse diagonal of the Hessian at the primary learner's predictions.
        cell_curvature = probability * (1 - probability) * target.row_weights
        tag_curvature = np.einsum("lkn,kn->lk", covariates**2, cell_curvature)
        pair_curvature = np.tile((cell_curvature @ design.columns.T**2 / fold_count).ravel(), fold_count)
        curvature = np.r_[tag_curvature.sum(axis=1), tag_curvature.ravel(), pair_curvature] + precision
        self._theta = minimize_lbfgs(
            compute_objective, prior_mean, 1 / curvature, MAX_ITERATIONS, tolerance=1e-5
        )

    def __call__(self, batch: FeatureBatch, tags: Floats) -> Floats:
        """Return the out-of-fold log odds that each tag is truly present, shape (tags, rows)."""
        fold_logits = self._compute_logits(self._theta, *self._build_covariates(batch, tags))
        return np.logaddexp(select_out_of_fold(fold_logits, batch.fold), self._min_logits)

    def _build_covariates(self, batch: FeatureBatch, tags: Floats) -> tuple[Floats, DesignMatrix]:
        """Return `h`, with shape (covariates, tags, rows), and the design matrix for `W` and `b`."""
        logits = np.array([learner(batch) for learner in self._learners])
        other_tag_count, probability = tags.sum(axis=0) - tags, expit(logits.mean(axis=0))
        has_no_other_tag = np.maximum(1 - other_tag_count, 0)
        covariates = [
            *(logits - self._logit_means),
            has_no_other_tag,
            np.log1p(other_tag_count),
            # Most rows have some tag, so in a row with no other, the most probable tag gets a further boost.
            has_no_other_tag * probability / (probability.sum(axis=0) + 1e-6),
        ]
        centered = np.vstack([tags, probability]) - self._covariate_means
        columns = np.vstack([centered, np.ones((1, len(batch)))])
        return np.array(covariates, np.float32), DesignMatrix(columns.astype(np.float32), np.zeros(0))

    def _compute_logits(self, theta: Floats, covariates: Floats, design: DesignMatrix) -> Floats:
        """Return the logits under the flat parameter vector `theta`, shape (folds, tags, rows)."""
        chunks = np.split(theta, np.cumsum([np.prod(shape) for shape in self._shapes[:-1]]))
        shared_weights, tag_weights, pair_weights = (
            chunk.reshape(shape) for chunk, shape in zip(chunks, self._shapes, strict=True)
        )
        return (
            design.predict(pair_weights)
            + np.einsum("lk,lkn->kn", shared_weights + tag_weights, covariates)
            + self._logit_means.mean(axis=0)
        )
