"""A detector's raw output, before verdicts and rulings are applied: row arrays and a model summary."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from duti.findings.error_count import ErrorTotals, estimate_error_count
from duti.findings.types import Estimate, Pattern, TestedRule
from duti.utils.arrays import Floats, Ints, Mask

MIN_REPORTED_PROBABILITY = 0.8  # for a pattern to be reported as a finding
MIN_SUSPECTED_PROBABILITY = 0.05  # for a pattern to be listed as suspected
MIN_SUSPECT_PROBABILITY = 0.2  # for a row to get a suggestion and a reason that questions its label
MIN_FLAG_MARGIN = 0.1  # the expected gain of a suggestion; a near-tie does not justify changing a label
MIN_TRUSTED_ROWS = 30  # with fewer, a pattern in a tenth of the table is as likely missed as found


@dataclass(frozen=True)
class Assessment:
    """A detector's output for each row.

    The last three arrays have shape (patterns, rows), and the others (rows,).
    """

    probability: Floats  # that the given label is wrong
    suggested: Floats
    flagged: Mask
    predicted: Floats  # the label predicted from the features alone
    is_from_correction: Mask  # the row is suspect mostly because of the smooth correction
    duplicate_key: Ints  # equal for duplicate rows
    change_probability: Floats  # that the pattern changed the label, given that the pattern is real
    in_region: Mask  # the row is in the region that the pattern's description states
    # The label with the pattern's change inverted. NaN outside the region, and where that change cannot
    # have produced the given label.
    restored: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def concatenate(cls, parts: Sequence["Assessment"]) -> "Assessment":
        """Join the assessments of consecutive batches of rows."""
        names = (each.name for each in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in names))


@dataclass(frozen=True, eq=False)
class ModelSummary:
    """A detector's output for the table as a whole: its patterns, notes and uncertainty."""

    notes: tuple[str, ...]
    effective_trusted_count: float  # see `compute_effective_trusted_count`
    searched_patterns: bool = True
    alarms: tuple[str, ...] = ()
    # Found and suspected patterns. `build_findings` adds the training rows to their `rows` and `region`.
    patterns: tuple[Pattern, ...] = ()
    # Equally likely ratios of the true rate of random label noise to the estimated rate.
    noise_rate_factors: Floats = field(default_factory=lambda: np.geomspace(0.5, 2, 20))
    tested_rules: tuple[TestedRule, ...] = ()
    doubtful_correction_count: int = 0  # an upper limit on the verdicts that replace a right label

    def estimate_error_count(self, totals: ErrorTotals) -> Estimate:
        """Return the number of wrong labels among the rows that `totals` sums over."""
        probabilities = [pattern.probability for pattern in self.patterns]
        return estimate_error_count(
            totals, probabilities, self.noise_rate_factors, self.effective_trusted_count
        )

    def add_known_errors(self, remaining: Estimate, known_count: int) -> Estimate:
        """Return the whole table's count, given `known_count` labels that verdicts and rulings corrected."""
        return Estimate(
            remaining.expected + known_count,
            remaining.low + max(known_count - self.doubtful_correction_count, 0),
            remaining.high + known_count,
        )


def is_shown(pattern: Pattern) -> bool:
    """Return whether `pattern` is shown to the user, as a finding or as suspected."""
    return pattern.probability >= MIN_SUSPECTED_PROBABILITY and not pattern.is_scattered


def is_reported(pattern: Pattern) -> bool:
    """Return whether `pattern` is shown as a finding."""
    return pattern.probability >= MIN_REPORTED_PROBABILITY and not pattern.is_scattered
