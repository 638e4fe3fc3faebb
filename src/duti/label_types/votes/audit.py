"""Audits of votes. Items are drawn, and a verdict shows whether each vote and the consensus are wrong.

The number of dissenting votes, which differ from their item's consensus, is known for the whole table. So a
difference estimator is used: the sample estimates only the wrong votes minus the dissenting votes, which is 0
for an item whose consensus is right.
"""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from duti.audit.audit import Audit, Auditor
from duti.audit.counts import estimate_count
from duti.audit.design import SamplingDesign, draw_stratified_sample
from duti.audit.formatting import format_consensus_errors, format_wrong_counts
from duti.audit.measurement import Measurement
from duti.audit.totals import add_known_count, estimate_total
from duti.findings.types import Estimate
from duti.utils.arrays import Floats, Ints, Mask


class VoteDesign(TypedDict):
    """The stored design details of votes. A pair holds the values before and after the fixes."""

    labels: list[list[list[float]]]  # for each drawn item, a pair of lists of its votes
    consensus: list[float]  # for each drawn item
    tolerance: float  # the largest error at which a numeric vote is still right
    dissent: list[int]  # a pair: the number of votes in the table that differ from their item's consensus
    # A pair of shape (2, strata): lower and upper bounds on an item's wrong votes minus its dissenting votes.
    extremes: list[list[list[float]]]
    items: int  # the number of items in the table that have a vote


class VoteMeasurement(Measurement):
    """A `Measurement` with `consensus` and `items`."""

    unit = "item"

    def __repr__(self) -> str:
        assert self.consensus
        counts = format_wrong_counts(self.before, self.after, self.labeled_count, " of the votes")
        return f"{counts} {format_consensus_errors(self.consensus, self.items)}"


class VoteAuditor(Auditor):
    """The auditor of a design from `draw_item_sample`."""

    def count_units(self, design: SamplingDesign) -> int:
        return int(design.details["votes"]["items"])

    def estimate_errors(self, audit: Audit, verdicts: Floats, is_excluded: Mask) -> Measurement:
        return _measure_votes(audit.design, audit.design.details["votes"], verdicts, is_excluded)


def draw_item_sample(
    item_indices: Ints,
    labels: Floats,
    consensus: Floats,
    error_probability: Floats,
    tolerance: float,
    n: int,
    seed: int,
) -> tuple[Ints, SamplingDesign]:
    """Draw `n` untrusted items; return their indices, and a design whose `rows` the caller must fill in.

    `item_indices` gives the item of each vote, and `labels`, shape (2, votes), its label before and after the
    fixes. `error_probability` is the probability that each item's `consensus` is wrong, or NaN if trusted.
    """
    item_count = len(consensus)
    vote_counts = np.bincount(item_indices, minlength=item_count)
    candidates = np.flatnonzero((vote_counts > 0) & ~np.isnan(error_probability))
    drawn, strata, stratum_members = draw_stratified_sample(
        error_probability[candidates], np.zeros(len(candidates), bool), n, seed
    )
    drawn_items = candidates[drawn]
    is_dissenting = _is_outside_tolerance(labels, consensus[item_indices], tolerance)
    dissent_counts = np.array([np.bincount(item_indices, mask, len(vote_counts)) for mask in is_dissenting])
    # One prior unit represents N / n items, so its value is the mean of that many of the most extreme items.
    items_per_draw = [
        -(-len(members) // draw_count)
        for members, draw_count in zip(stratum_members, np.bincount(strata), strict=True)
    ]

    def compute_extreme_means(counts: Floats, sign: int) -> list[float]:
        return [
            sign * np.sort(counts[candidates[members]])[-top_count:].mean()
            for members, top_count in zip(stratum_members, items_per_draw, strict=True)
        ]

    # At best all dissenting votes are right, and at worst all agreeing votes are wrong too.
    extremes = [
        [compute_extreme_means(dissent, -1), compute_extreme_means(vote_counts - dissent, 1)]
        for dissent in dissent_counts
    ]
    order, ends = np.argsort(item_indices, kind="stable"), vote_counts.cumsum()
    votes = VoteDesign(
        labels=[
            labels[:, order[ends[item] - vote_counts[item] : ends[item]]].tolist() for item in drawn_items
        ],
        consensus=consensus[drawn_items].tolist(),
        tolerance=float(tolerance),
        dissent=dissent_counts.sum(axis=1).astype(int).tolist(),
        extremes=np.array(extremes).tolist(),
        items=int(np.count_nonzero(vote_counts)),
    )
    return drawn_items, SamplingDesign(
        rows=[],
        strata=strata.tolist(),
        given=[],
        corrected=[],
        stratum_sizes=[*map(len, stratum_members)],
        labeled_count=len(item_indices),
        verified_wrong_count=0,
        verified_guessed_count=0,
        details={"votes": votes},
    )


def _measure_votes(
    design: SamplingDesign, votes: VoteDesign, verdicts: Floats, excluded: Mask
) -> Measurement:
    """Estimate the wrong votes before and after the fixes, and the items whose consensus is wrong.

    Under a NaN verdict, the consensus and all votes count as wrong, but the lower limits take the consensus
    as right. The `excluded` items have no votes.
    """
    strata, stratum_sizes = np.array(design.strata, int), np.array(design.stratum_sizes, int)
    consensus, tolerance = np.array(votes["consensus"], float), votes["tolerance"]  # JSON has null for NaN
    item_votes = [np.array(pair, float) for pair in votes["labels"]]

    def count_wrong_votes(true_labels: Floats) -> Ints:
        """Return each drawn item's wrong votes before and after the fixes, shape (2, items)."""
        counts = [
            _is_outside_tolerance(pair, true_label, tolerance).sum(axis=1)
            for pair, true_label in zip(item_votes, true_labels, strict=True)
        ]
        return np.array(counts, int).reshape(-1, 2).T

    def estimate_counts(true_labels: Floats) -> list[Estimate]:
        differences = count_wrong_votes(true_labels) * ~excluded - count_wrong_votes(consensus)
        vote_estimates = [
            add_known_count(estimate_total(stratum_sizes, strata, values, np.array(extremes)), dissent_count)
            for values, extremes, dissent_count in zip(
                differences, votes["extremes"], votes["dissent"], strict=True
            )
        ]
        is_consensus_wrong = _is_outside_tolerance(consensus, true_labels, tolerance) & ~excluded
        wrong_counts = np.bincount(strata[is_consensus_wrong], minlength=len(stratum_sizes))
        return [*vote_estimates, estimate_count(stratum_sizes, np.bincount(strata), wrong_counts)]

    pessimistic = estimate_counts(verdicts)
    optimistic = estimate_counts(np.where(np.isnan(verdicts), consensus, verdicts))
    vote_count = design.labeled_count - sum(item_votes[item].shape[1] for item in np.flatnonzero(excluded))
    before, after, wrong_consensus = (
        replace(upper, low=lower.low, high=min(upper.high, vote_count))
        for upper, lower in zip(pessimistic, optimistic, strict=True)
    )
    item_count = votes["items"] - int(excluded.sum())
    return VoteMeasurement(
        before, after, vote_count, len(strata), consensus=wrong_consensus, items=item_count
    )


def _is_outside_tolerance(labels: Floats, true_labels: Floats, tolerance: float) -> Mask:
    """Return where `labels` and `true_labels` differ by more than `tolerance`, or either is NaN."""
    return ~(np.abs(labels - true_labels) <= tolerance * (1 + 1e-9))
