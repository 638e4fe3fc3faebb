"""Deciding how much of a large table's fit to repeat after new verdicts.

A fit rests on thousands of rows, so a few verdicts that it predicted would hardly change it, and they only
override their own rows. Surprising verdicts refit the noise rates. Those that bear on the patterns repeat the
search.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import entr

from duti.data.dataset import Dataset, TrustedRows
from duti.detect.fitted_model import FittedModel
from duti.detect.sampling import MAX_SAMPLE_ROWS
from duti.findings.assessment import MIN_TRUSTED_ROWS, Assessment, ModelSummary, is_shown
from duti.findings.error_count import compute_effective_trusted_count
from duti.findings.types import Pattern
from duti.utils.arrays import Floats, Ints, Mask

MAX_EXCESS_LOG_LOSS = 3.0  # nats, summed over the new verdicts
MAX_TRUSTED_GROWTH = 0.25  # new verdicts per trusted row of the fit
MIN_UNEXPLAINED_ERRORS = 3  # this many wrong rows outside every pattern may be a new pattern
MIN_CERTAIN_PROBABILITY = 0.99  # a pattern this probable needs no more evidence
MIN_RELEVANT_PROBABILITY = 0.2  # that a pattern changed a row, for the row's verdict to be evidence on it


@dataclass(frozen=True, eq=False)
class FitSnapshot:
    """A fitted model with its inputs and its assessment of every row."""

    trusted: TrustedRows
    excluded_rows: Ints
    model: FittedModel
    explanation: ModelSummary
    assessment: Assessment

    def compute_delta(self, dataset: Dataset, excluded_rows: Ints) -> "VerdictDelta | None":
        """Return the verdicts that `dataset` appends to this snapshot's; None if anything else differs."""
        known_count, trusted = len(self.trusted.rows), dataset.trusted
        if not (np.array_equal(excluded_rows, self.excluded_rows) and _has_prefix(trusted, self.trusted)):
            return None
        rows, labels = trusted.rows[known_count:], trusted.labels[known_count:]
        return VerdictDelta(self, dataset, rows, labels) if (rows < dataset.row_count).all() else None


@dataclass(frozen=True, eq=False)
class VerdictDelta:
    """The verdicts that were added since a snapshot."""

    snapshot: FitSnapshot
    dataset: Dataset
    rows: Ints
    labels: Floats  # NaN where a verdict says only that the given label is wrong

    @property
    def requires_search(self) -> bool:
        """Whether the verdicts could change the patterns."""
        known_count = len(self.snapshot.trusted.rows)
        if not len(self.rows):
            return False
        if (
            self.dataset.row_count <= MAX_SAMPLE_ROWS
            or known_count < MIN_TRUSTED_ROWS
            # The count is 0 for an errors-only sample, a conclusion that any verdict may overturn.
            or not self.snapshot.explanation.effective_trusted_count
        ):
            return True
        is_uncertain = self._match_patterns(lambda pattern: pattern.probability < MIN_CERTAIN_PROBABILITY)
        return bool(
            len(self.rows) > MAX_TRUSTED_GROWTH * known_count
            or (self._is_relevant & (is_uncertain | (self._is_wrong & ~self._is_supporting))).any()
            or (self._is_relevant @ self._excess_log_loss > MAX_EXCESS_LOG_LOSS).any()
        )

    @property
    def is_consistent_with_fit(self) -> bool:
        """Whether the snapshot predicted the verdicts well enough that nothing needs refitting."""
        is_unexplained = self._is_wrong & ~self._is_supporting.any(axis=0)
        is_opposing = self._is_relevant & ~self._is_wrong & self.snapshot.assessment.flagged[self.rows]
        return not len(self.rows) or not (
            self.snapshot.model.has_active_correction
            or is_opposing.any()
            or self._excess_log_loss.sum() > MAX_EXCESS_LOG_LOSS
            or is_unexplained.sum() >= MIN_UNEXPLAINED_ERRORS
        )

    @property
    def explanation(self) -> ModelSummary:
        """The snapshot's explanation, with the new verdicts added to its evidence."""
        explanation, known_count = self.snapshot.explanation, len(self.snapshot.trusted.rows)
        if not len(self.rows):
            return explanation
        patterns = tuple(
            replace(
                pattern, supporting=np.r_[pattern.supporting, known_count + np.flatnonzero(is_supporting)]
            )
            for pattern, is_supporting in zip(explanation.patterns, self._is_supporting, strict=True)
        )
        trusted_count = compute_effective_trusted_count(self.dataset)
        return replace(explanation, effective_trusted_count=trusted_count, patterns=patterns)

    def _match_patterns(self, predicate: Callable[[Pattern], bool]) -> Mask:
        """Return `predicate` of each pattern, with shape (patterns, 1)."""
        return np.array([*map(predicate, self.snapshot.explanation.patterns)], bool)[:, None]

    @property
    def _is_wrong(self) -> Mask:
        return self.dataset.is_label_changed(self.labels, self.rows)

    @property
    def _excess_log_loss(self) -> Floats:
        """Each verdict's log loss, minus its expectation (the entropy) under the snapshot."""
        probability = self.snapshot.assessment.probability[self.rows]
        log_loss = -np.log(np.where(self._is_wrong, probability, 1 - probability) + 1e-9)
        return log_loss - entr(probability) - entr(1 - probability)

    @property
    def _is_relevant(self) -> Mask:
        """Where a verdict is evidence on a pattern, with shape (patterns, verdicts)."""
        change_probability = self.snapshot.assessment.change_probability[:, self.rows]
        return self._match_patterns(is_shown) & (change_probability > MIN_RELEVANT_PROBABILITY)

    @cached_property
    def _is_supporting(self) -> Mask:
        """Where a verdict shows a pattern's change in its stated region, with shape (patterns, verdicts)."""
        is_supporting = self._is_relevant & self._is_wrong & self.snapshot.assessment.in_region[:, self.rows]
        if not is_supporting.any():
            return is_supporting
        fitted, has_true_label = self.snapshot.model, ~np.isnan(self.labels)
        batch = fitted.batch_encoder.encode_batch(self.dataset, self.rows)
        prediction = fitted.model.label_model(batch)
        true_labels = np.where(has_true_label, self.labels, batch.label)
        for pattern_mask, pattern in zip(is_supporting, fitted.patterns, strict=True):
            is_possible = pattern.change.compute_likelihood(batch, prediction).evaluate(true_labels) > 0
            pattern_mask &= np.where(has_true_label, is_possible, pattern.change.is_lossy)
        return is_supporting


def _has_prefix(trusted: TrustedRows, prefix: TrustedRows) -> bool:
    return all(
        np.array_equal(getattr(trusted, name)[: len(prefix.rows)], getattr(prefix, name), equal_nan=True)
        for name in ("rows", "labels", "confidence")
    )
