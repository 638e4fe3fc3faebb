"""Inference in a linear chain over the true tags of each sentence.

The score of the tags y of a sentence with given tags g is

    sum_t scores[t, y_t] + transitions[y_(t-1), y_t] + persistence [y_(t-1) != g_(t-1) and y_t != g_t]

`persistence` lets an error cover a whole span at less than the cost of its tokens. `transitions` has shape
(tags + 1, tags + 1), where the last index is the sentence boundary, and is -inf where the scheme forbids.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duti.label_types.tokens.model.corpus import SentenceIndex
from duti.utils.arrays import Floats, Ints

MIN_RELATIVE_SCORE = -60.0  # keeps a valid sequence's probability from underflowing


@dataclass(frozen=True)
class ChainPosterior:
    """The distribution of the tags, and the expected counts that are the gradient of `log_partition`."""

    marginals: Floats  # shape (tokens, tags)
    log_partition: Floats  # of each sentence
    transition_counts: Floats
    persistence_count: float


@dataclass(frozen=True, eq=False)
class Chain:
    """Sentences with their given tags. Each step handles one position of all sentences at once."""

    index: SentenceIndex
    given: Ints

    @cached_property
    def _steps(self) -> list[Ints]:
        """The tokens at each position, longest sentence first, so that a step is a prefix of the last."""
        lengths = self.index.lengths
        starts = self.index.starts[np.argsort(-lengths, kind="stable")]
        counts = len(lengths) - np.bincount(lengths).cumsum()[:-1]
        return [starts[:count] + position for position, count in enumerate(counts)]

    @cached_property
    def _is_first(self) -> np.ndarray:
        return self.index.positions == 0

    @cached_property
    def _is_last(self) -> np.ndarray:
        return np.roll(self._is_first, -1)

    def compute_posterior(self, scores: Floats, transitions: Floats, persistence: float) -> ChainPosterior:
        """Run the forward-backward algorithm."""
        scores = self._add_boundary_scores(scores, transitions)
        max_scores = scores.max(axis=1, keepdims=True)
        relative_scores = np.maximum(scores - max_scores, MIN_RELATIVE_SCORE)
        weights = np.exp(relative_scores) * np.isfinite(scores)
        matrix, bonus = np.exp(transitions[:-1, :-1]), np.expm1(persistence)
        is_changed = (np.arange(scores.shape[1]) != self.given[:, None]).astype(float)

        forward, scales = weights.copy(), np.ones((len(scores), 1))
        for position, tokens in enumerate(self._steps):
            message = weights[tokens]
            if position:
                previous = forward[tokens - 1]
                persisting = (previous * is_changed[tokens - 1]) @ matrix * is_changed[tokens]
                message = message * (previous @ matrix + bonus * persisting)
            scales[tokens] = scale = message.sum(axis=1, keepdims=True)
            forward[tokens] = message / scale
        backward, weights = np.ones_like(forward), weights / scales
        for tokens in reversed(self._steps[1:]):
            message = weights[tokens] * backward[tokens]
            persisting = (message * is_changed[tokens]) @ matrix.T * is_changed[tokens - 1]
            backward[tokens - 1] = message @ matrix.T + bonus * persisting

        marginals, incoming = forward * backward, (weights * backward * ~self._is_first[:, None])[1:]
        persisting = matrix * ((forward * is_changed)[:-1].T @ (incoming * is_changed[1:]))
        counts = np.zeros_like(transitions)
        counts[:-1, :-1] = matrix * (forward[:-1].T @ incoming) + bonus * persisting
        counts[-1, :-1], counts[:-1, -1] = marginals[self._is_first].sum(0), marginals[self._is_last].sum(0)
        log_partition = self.index.sum_by_sentence((np.log(scales) + max_scores)[:, 0])
        return ChainPosterior(marginals, log_partition, counts, float((1 + bonus) * persisting.sum()))

    def compute_scores(self, tags: Ints, scores: Floats, transitions: Floats, persistence: float) -> Floats:
        """Return the score of `tags` in each sentence."""
        token_scores = scores[np.arange(len(tags)), tags] + np.where(self._is_last, transitions[tags, -1], 0)
        is_wrong = tags != self.given
        pair_scores = transitions[np.roll(tags, 1), tags] + persistence * (is_wrong & np.roll(is_wrong, 1))
        return self.index.sum_by_sentence(
            token_scores + np.where(self._is_first, transitions[-1, tags], pair_scores)
        )

    def decode_tags(self, scores: Floats, transitions: Floats) -> Ints:
        """Return the tags with the highest score, without persistence, by the Viterbi algorithm."""
        best = self._add_boundary_scores(scores, transitions)
        for tokens in self._steps[1:]:
            best[tokens] += (best[tokens - 1, :, None] + transitions[:-1, :-1]).max(axis=1)
        tags = best.argmax(axis=1)
        for tokens in reversed(self._steps[1:]):
            tags[tokens - 1] = (best[tokens - 1] + transitions[:-1, tags[tokens]].T).argmax(axis=1)
        return tags

    def _add_boundary_scores(self, scores: Floats, transitions: Floats) -> Floats:
        scores = scores.astype(float)
        scores[self._is_first] += transitions[-1, :-1]
        scores[self._is_last] += transitions[:-1, -1]
        return scores
