"""The noise model that needs no verified tags.

    P(given tag g | token t) = sum_y softmax(sum_j a_j log p_j(. | t) + b)_y T[source of t, y, g]

The p_j are out-of-fold taggers, and T holds a confusion matrix for each source, shrunk toward a common one.
T is identified by the tokens on which the taggers are confident, where a constant rate of disagreement is
noise, and by the differences between sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duti.label_types.tokens.model.taggers import TokenSample
from duti.learners.linear_model import minimize_lbfgs
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints, sum_by_group

CORRECT_PSEUDO_COUNT = 30.0  # of each tag: the prior belief that it is given correctly
WRONG_PSEUDO_COUNT = 0.3  # of each tag, divided among the other tags
INITIAL_NOISE_RATE = 0.1
WEIGHT_PENALTY = 10.0  # on a and b, around the mean of the taggers
SOURCE_PENALTY = 1.0  # on the difference between a source's logits of T and the common ones
CONFIDENT_MISTAKE_FRACTION = 0.3  # of a tagger's expected mistakes; these look like noise
MIN_NOISE_FRACTION = 0.1  # of a fitted rate, after discounting those
CONSISTENT_ERROR_RATE = 0.01
MAX_STEPS, LOSS_TOLERANCE = 80, 1e-5


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The parameters a, b and T."""

    tagger_weights: Floats
    bias: Floats
    confusion: Floats  # shape (sources, true tags, given tags)
    loss: float = 0.0  # the negative log posterior density of the fit

    @classmethod
    def fit(cls, predictions: Floats, sample: TokenSample, all_sources: Ints) -> "NoiseModel":
        """Maximize the posterior density. `predictions` are the log p_j, shape (taggers, tags, sample)."""
        tagger_count, tag_count, _ = predictions.shape
        given, weights, identity = sample.given, sample.weights, np.eye(tag_count)
        sources, source_count = all_sources[sample.tokens], all_sources.max() + 1
        pseudo_counts = np.where(identity, CORRECT_PSEUDO_COUNT, WRONG_PSEUDO_COUNT / tag_count)
        tag_counts = np.bincount(given, weights, tag_count) + CORRECT_PSEUDO_COUNT
        row_curvature = np.outer(tag_counts / 100, np.ones(tag_count))
        # The prior mean, the penalty and the approximate curvature of a, b, and the two kinds of logits of T.
        blocks = [
            (1 / tagger_count, WEIGHT_PENALTY, np.full(tagger_count, weights.sum() / 5)),
            (0, WEIGHT_PENALTY, tag_counts / 10),
            (np.log(identity + INITIAL_NOISE_RATE / tag_count), 0, row_curvature),
            (0, SOURCE_PENALTY, np.stack([row_curvature / source_count] * source_count)),
        ]
        initial, penalty, curvature = (
            np.concatenate([np.broadcast_to(block[index], block[2].shape).ravel() for block in blocks])
            for index in range(3)
        )
        boundaries = np.cumsum([block[2].size for block in blocks[:-1]])

        def unpack_model(theta: Floats) -> tuple[NoiseModel, Floats]:
            """Return the model, and the common confusion matrix."""
            tagger_weights, bias, logits, offsets = np.split(theta.astype(np.float32), boundaries)
            logits, offsets = logits.reshape(identity.shape), offsets.reshape(-1, *identity.shape)
            return cls(tagger_weights, bias, softmax(logits + offsets, axis=2)), softmax(logits)

        def evaluate_objective(theta: Floats) -> tuple[float, Floats]:
            model, common = unpack_model(theta)
            prior = softmax(model._compute_logits(predictions), axis=0)
            joint = prior * model.confusion[sources, :, given].T
            evidence = joint.sum(axis=0) + 1e-30
            posterior, penalty_gradient = joint * (weights / evidence), penalty * (theta - initial)
            slopes = prior * weights - posterior
            counts = sum_by_group(posterior, sources * tag_count + given, source_count * tag_count)
            counts = counts.reshape(tag_count, source_count, tag_count).swapaxes(0, 1)
            offset_gradient = model.confusion * counts.sum(axis=2, keepdims=True) - counts
            gradients = (
                np.tensordot(predictions, slopes),
                slopes.sum(axis=1),
                offset_gradient.sum(axis=0)
                + common * pseudo_counts.sum(axis=1, keepdims=True)
                - pseudo_counts,
                offset_gradient,
            )
            log_density = weights @ np.log(evidence, dtype=float) + np.vdot(
                pseudo_counts, np.log(common + 1e-30)
            )
            loss = penalty_gradient @ (theta - initial) / 2 - log_density
            return float(loss), np.concatenate([part.ravel() for part in gradients]) + penalty_gradient

        theta = minimize_lbfgs(
            evaluate_objective, initial, 1 / (curvature + penalty), MAX_STEPS, LOSS_TOLERANCE
        )
        return replace(unpack_model(theta)[0], loss=evaluate_objective(theta)[0])

    def discount_tagger_errors(self, predictions: Floats, weights: Floats) -> "NoiseModel":
        """Return the model without the part of each noise rate that the taggers' own mistakes explain.

        A tagger is sometimes confident and wrong, the more so the less sure it is of a tag on average. The
        fit cannot tell that from noise, and would flag clean tags.
        """
        prior, identity = (
            softmax(self._compute_logits(predictions), axis=0),
            np.eye(len(self.bias), dtype=bool),
        )
        uncertainty = 1 - prior**2 @ weights / (prior @ weights + 1e-30)
        errors = self.confusion * ~identity
        rates = errors.sum(axis=2) + 1e-30
        errors *= np.maximum(1 - CONFIDENT_MISTAKE_FRACTION * uncertainty / rates, MIN_NOISE_FRACTION)[
            ..., None
        ]
        return replace(self, confusion=errors + identity * (1 - errors.sum(axis=2, keepdims=True)))

    def compute_scores(self, predictions: Floats, given: Ints, sources: Ints) -> Floats:
        """Return the log odds of each true tag against the `given` one, shape (tokens, tags).

        A negative `given` is not observed, so that token's scores are the prior's logits.
        """
        logits, tokens = self._compute_logits(predictions).T, np.arange(len(given))
        joint = logits + np.log(self.confusion[sources, :, given] + 1e-30)
        # T cannot show errors that the taggers have learned, so those have a small fixed rate. It flags
        # almost nothing, and ranks the tokens where T is near the identity.
        mean = predictions.mean(axis=0).T
        consistent = (
            mean - mean[tokens, given, None] + np.float32(np.log(CONSISTENT_ERROR_RATE / len(self.bias)))
        )
        scores = np.logaddexp(joint - joint[tokens, given, None], consistent)
        return np.where(given[:, None] < 0, logits, scores)

    def _compute_logits(self, predictions: Floats) -> Floats:
        return np.tensordot(self.tagger_weights, predictions, 1) + self.bias[:, None]


def compute_baseline(
    predictions: Floats, given: Ints, sample: TokenSample, groupings: Sequence[Ints]
) -> Floats:
    """Return `NoiseModel.compute_scores`. The source is the one of the `groupings` that fits best."""
    sampled = np.ascontiguousarray(predictions[..., sample.tokens])
    fits = (
        (NoiseModel.fit(sampled, sample, sources), sources) for sources in groupings or [np.zeros_like(given)]
    )
    model, sources = min(fits, key=lambda pair: pair[0].loss)
    return model.discount_tagger_errors(sampled, sample.weights).compute_scores(predictions, given, sources)
