"""Selection of the training rows to cite for each failure, and the refits that check it.

This is the paper's problem with a failure as the trusted row, solved greedily on first-order effects. With
`p` a label's error probability and `e` the effect of its correction, as a fraction of the largest effect that
`max_rows` corrections can have, a row's value is

    p e - FALSE_CITATION_PRICE (1 - p)

Rows of positive value are taken in order until they are expected to fix the failure. If a refit shows that
they do not, the failure gets all such rows, or none if no refit has improved its margin.
"""

from dataclasses import dataclass

import numpy as np

from duti.attribution.failures import Failures, to_targets
from duti.attribution.influence.query import InfluenceQuery
from duti.attribution.refitting import Refitter
from duti.findings.types import Findings
from duti.learners.kernels import sample_row_indices
from duti.utils.arrays import NO_ROWS, Floats, Ints, Mask

MIN_SUSPECT_PROBABILITY = 0.5  # only a label that is more likely wrong than right is corrected or cited
FALSE_CITATION_PRICE = 0.25  # at even odds, a row must carry a quarter of the effect
# The cited rows aim at this fraction of the margin that all corrections give, since a set that barely
# suffices is undone by the randomness of the next fit.
TARGET_MARGIN_FRACTION = 0.9
# A suspected pattern that would change nearly all of its rows is one hypothesis, whose price they share. Each
# is priced as if the pattern had this probability, since a few verdicts settle them all.
SUSPECTED_PATTERN_PROBABILITY, MIN_CHANGED_FRACTION = 0.7, 0.8
MAX_SAMPLE_ROWS = 10_000  # enough to estimate a Hessian, or the sizes of leaves


@dataclass(frozen=True, eq=False)
class Citation:
    """The training rows cited for one failure, the most valuable first."""

    rows: Ints
    effects: Floats

    @property
    def weights(self) -> Floats:
        """Each row's fraction of the rows' total effect."""
        return self.effects / self.effects.sum()

    def truncate(self, row_count: int) -> "Citation":
        return Citation(self.rows[:row_count], self.effects[:row_count])


NO_CITATION = Citation(NO_ROWS, np.zeros(0))


@dataclass(frozen=True, eq=False)
class Selection:
    """One citation for each failure, which may be empty."""

    citations: list[Citation]
    suspect_rows: Ints  # all rows whose labels are probably wrong, whether or not they affect a failure

    @property
    def cited_rows(self) -> Ints:
        return np.unique(np.concatenate([NO_ROWS, *(citation.rows for citation in self.citations)]))


def compute_plausibility(findings: Findings) -> Floats:
    """Return each label's error probability, raised for the rows of a suspected pattern."""
    plausibility = findings.probability.copy()
    for pattern in findings.suspected:
        if_real = np.minimum(findings.probability[pattern.rows] / pattern.probability, 1)
        if np.median(if_real) > MIN_CHANGED_FRACTION:
            np.maximum.at(plausibility, pattern.rows, SUSPECTED_PATTERN_PROBABILITY * if_real)
    return plausibility


def select_citations(
    refitter: Refitter, probability: Floats, failures: Failures, is_failure: Mask, max_rows: int, seed: int
) -> Selection:
    """Cite up to `max_rows` rows for each failure. With the check of the result, this takes four fits.

    `probability` is from `compute_plausibility`. No row is cited outside the mask `is_failure`.
    """
    rows = refitter.training_rows
    has_suggestion = np.abs(refitter.suggested - refitter.given)[rows] > 0
    suspects = rows[has_suggestion & (probability[rows] > MIN_SUSPECT_PROBABILITY)]
    if not len(suspects):
        return Selection([NO_CITATION] * len(failures.rows), suspects)
    before, after = (refitter.fit_corrected(each).predict(failures.rows) for each in (NO_ROWS, suspects))
    query = _build_query(refitter, suspects, failures, before, seed)
    effects = refitter.fit_corrected().compute_effects(query) * is_failure[:, None]
    longest = [_rank_rows(suspects, each, probability[suspects], max_rows) for each in effects]
    before_margins, after_margins = failures.compute_margins(before), failures.compute_margins(after)
    margins = zip(before_margins, after_margins, strict=True)
    shortest = [
        citation.truncate(_count_required_rows(citation, total_effect, *margin_pair))
        for citation, total_effect, margin_pair in zip(longest, effects.sum(axis=1), margins, strict=True)
    ]

    trial_fit = refitter.fit_corrected(Selection(shortest, suspects).cited_rows)
    trial = trial_fit.predict(failures.rows)
    is_fixed = failures.is_right(trial)
    is_helped = np.maximum(failures.compute_margins(trial), after_margins) > before_margins
    citations = [
        short if fixed else long if helped else NO_CITATION
        for short, long, fixed, helped in zip(shortest, longest, is_fixed, is_helped, strict=True)
    ]
    return Selection(citations, suspects)


def _build_query(
    refitter: Refitter, suspects: Ints, failures: Failures, outputs: Floats, seed: int
) -> InfluenceQuery:
    others = np.setdiff1d(refitter.training_rows, suspects, assume_unique=True)
    suggested, given = (
        to_targets(labels[suspects], outputs.shape[1]) for labels in (refitter.suggested, refitter.given)
    )
    return InfluenceQuery(
        failures.rows,
        failures.compute_directions(outputs),
        suspects,
        suggested - given,
        others[sample_row_indices(len(others), MAX_SAMPLE_ROWS, seed)],
        len(refitter.training_rows),
    )


def _rank_rows(rows: Ints, effects: Floats, probability: Floats, max_rows: int) -> Citation:
    """Return up to `max_rows` of `rows` whose value for one failure is positive."""
    expected_effects = probability * effects
    largest_effect = np.sort(expected_effects)[-max_rows:].clip(0).sum()
    values = expected_effects - FALSE_CITATION_PRICE * (1 - probability) * largest_effect
    order = np.argsort(-values, kind="stable")[:max_rows]
    order = order[values[order] > 0]
    return Citation(rows[order], effects[order])


def _count_required_rows(citation: Citation, total_effect: float, before: float, after: float) -> int:
    """Return how many rows of `citation` reach the target margin.

    Correcting every suspect has the `total_effect`, and moves the margin from `before` to `after`.
    """
    if total_effect <= 0 or after <= max(before, 0):
        return len(citation.rows)
    required_effect = total_effect * (TARGET_MARGIN_FRACTION * after - before) / (after - before)
    return int(np.searchsorted(citation.effects.cumsum(), required_effect)) + 1
