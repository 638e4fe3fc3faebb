"""The probability that a row is wrong if it deviates from the other rows with its key.

A deviation is *isolated* or *systematic*. It is isolated if its group looks like one label plus independent
errors, and nothing else explains it. Isolated deviations are usually errors, and systematic ones are usually
real differences. Verified rows update the two rates separately.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import softmax

from duti.data.dataset import Dataset
from duti.detect.values.consensus import Candidates, Consensus
from duti.detect.values.evidence import CellEvidence, find_verified_changes
from duti.detect.values.keys import MIN_VERIFIED_ERRORS, Grouping, find_keys
from duti.findings.assessment import Assessment, ModelSummary
from duti.findings.membership import find_causes
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import quote_value

ERROR_PRIORS = np.array([0.9, 0.05])  # that an isolated, and a systematic, deviation is an error
PRIOR_ROWS = 1.0  # the weight of those priors, in verified deviations
# Grids for the rate of independent errors, and for the fraction of groups that have several true labels.
# Half of each prior is on the first value, which stands for none.
ERROR_RATES = np.r_[1e-9, np.geomspace(1e-5, 0.15, 14)]
MIXED_FRACTIONS = np.r_[1e-9, np.geomspace(0.002, 0.98, 14)]
GRID_LOG_PRIOR = np.log(np.r_[1 / 2, np.full(14, 1 / 28)])
MIXED_GROUP_SHAPE = (0.5, 2.0)  # of the beta distribution of the fraction of such a group's rows that deviate
# Between these deviation rates among the rows that share a value of another column, that value comes to
# explain their deviations.
EXPLAINING_RATES = (0.2, 0.5)


@dataclass(frozen=True, eq=False)
class Dependency:
    """A key that determines the label, with the evidence on each row."""

    key: Grouping
    consensus: Consensus
    is_covered: Mask  # the row's group is large enough to judge it, or has a verified label
    probability: Floats  # that the given label is wrong; 0 for a blank
    is_supported: Mask  # enough other rows with its key have its label
    is_confirmed: bool  # verified rows show that even systematic deviations are errors

    def to_evidence(self, label_name: str, is_selected: Mask) -> CellEvidence:
        """Return the evidence on the rows where `is_selected` is true."""
        consensus, key = self.consensus, quote_value(self.key.name)
        rows = np.flatnonzero(is_selected & ~np.isnan(consensus.given_probability))
        is_agreeing = consensus.given_probability[rows] >= consensus.label_probability[rows]
        confidence = consensus.label_probability[rows] / np.maximum(
            1 - consensus.given_probability[rows], 1e-9
        )
        sources = (
            consensus.source_name
            and f", allowing for the accuracy of each {quote_value(consensus.source_name)}"
        )
        return CellEvidence(
            f"{key} determines {quote_value(label_name)}, and these rows differ from their group.",
            f"Take the value that the rows with the same {key} agree on{sources or ''}.",
            rows,
            self.probability[rows],
            np.where(is_agreeing, np.nan, consensus.label[rows]),
            np.minimum(confidence, 1),
            (consensus.source_name or self.key.name,),
            is_decisive=self.is_confirmed,
        )


def fit_dependencies(
    dataset: Dataset, groupings: Sequence[Grouping], is_predicted: Mask | None = None
) -> list[Dependency]:
    """Return a dependency for each of `groupings` that is a key of the label, best first.

    `is_predicted` marks the rows whose given label another model predicts, which explains a deviation.
    """
    given, keys = dataset.given, find_keys(dataset, groupings)
    majorities = [Candidates(key, given, np.zeros(0, int), np.zeros(0)).fit_consensus() for key in keys]
    # A row that agrees with one key and not with another more likely has a wrong key than a wrong label.
    is_explained = np.zeros(dataset.row_count, bool) if is_predicted is None else is_predicted.copy()
    for key, majority in zip(keys, majorities, strict=True):
        is_explained |= _find_agreeing_rows(key, given, majority)
    return [
        _fit_dependency(dataset, key, majority, groupings, is_explained)
        for key, majority in zip(keys, majorities, strict=True)
    ]


def build_key_evidence(dataset: Dataset, dependencies: Sequence[Dependency]) -> list[CellEvidence]:
    """Return the evidence of each of `dependencies`, on the rows that no earlier one covers."""
    evidence, is_open = [], np.ones(dataset.row_count, bool)
    for dependency in dependencies:
        evidence.append(dependency.to_evidence(dataset.label_name, is_open & dependency.is_covered))
        is_open &= ~dependency.is_covered
    return evidence


def clear_supported_rows(
    dataset: Dataset, assessment: Assessment, summary: ModelSummary, dependencies: Sequence[Dependency]
) -> Assessment:
    """Return `assessment` without random label noise in the rows whose group repeats their label."""
    is_cleared = find_causes(assessment, summary.patterns)[0] < 0
    is_cleared &= find_supported_rows(dependencies, dataset.row_count) & ~assessment.is_from_correction
    probability, flagged = assessment.probability * ~is_cleared, assessment.flagged & ~is_cleared
    return replace(assessment, probability=probability, flagged=flagged)


def find_supported_rows(dependencies: Sequence[Dependency], row_count: int) -> Mask:
    """Return which rows have the label that their group agrees on, under any of `dependencies`."""
    return np.any([np.zeros(row_count, bool), *(each.is_supported for each in dependencies)], axis=0)


def _fit_dependency(
    dataset: Dataset, key: Grouping, majority: Consensus, groupings: Sequence[Grouping], is_explained: Mask
) -> Dependency:
    given, (rows, labels) = dataset.given, dataset.verified
    is_deviating = ~np.isnan(majority.given_probability) & (majority.label != given)
    isolation = _compute_purity(key, given, is_deviating) * ~is_explained
    isolation *= 1 - _compute_concentration(groupings, key, is_deviating, ~np.isnan(given))
    strata = np.array([isolation, 1 - isolation])

    # Only a corrected row fixes its group's label, unless the verified rows show one label for each group.
    changed_rows, changed_labels = find_verified_changes(dataset)
    consensus = Candidates(key, given, changed_rows, changed_labels).fit_consensus()
    is_given_in_group = np.isin(key.codes[changed_rows], key.codes[consensus.label == given])
    errors = changed_rows[is_given_in_group & (key.codes[changed_rows] >= 0)]
    exceptions = rows[(labels == given[rows]) & is_deviating[rows]]
    systematic_error_count, systematic_exception_count = strata[1, errors].sum(), strata[1, exceptions].sum()
    is_confirmed = bool(systematic_error_count >= max(MIN_VERIFIED_ERRORS, systematic_exception_count) - 0.5)
    exception_weight = np.ones(len(exceptions))
    if is_confirmed:
        candidates = Candidates(key, given, rows, labels)
        consensus = candidates.fit_consensus(groupings)
        # A verified row that deviates from a wrong majority is no exception, if others share its label.
        agreeing_count = _count_group_rows(key, np.where(consensus.label == given, given, np.nan))
        exception_weight = 1 - consensus.given_probability[exceptions] * (agreeing_count[exceptions] > 1)
    error_count = strata[:, errors].sum(axis=1)
    total_count = error_count + strata[:, exceptions] @ exception_weight
    error_rates = (error_count + PRIOR_ROWS * ERROR_PRIORS) / (total_count + PRIOR_ROWS)
    probability = (error_rates @ strata) * np.nan_to_num(1 - consensus.given_probability)
    is_covered = (_count_group_rows(key, given) > 1) | np.isin(key.codes, key.codes[changed_rows])
    is_supported = _find_agreeing_rows(key, given, consensus)
    return Dependency(key, consensus, is_covered & (key.codes >= 0), probability, is_supported, is_confirmed)


def _find_agreeing_rows(key: Grouping, given: Floats, consensus: Consensus) -> Mask:
    is_agreeing = consensus.label == given
    return is_agreeing & (_count_group_rows(key, np.where(is_agreeing, given, np.nan)) > 1)


def _count_group_rows(key: Grouping, labels: Floats) -> Ints:
    """Return, for each row, the number of rows in its group whose entry of `labels` is not NaN."""
    is_counted = (key.codes >= 0) & ~np.isnan(labels)
    return np.bincount(key.codes[is_counted], minlength=key.group_count + 1)[key.codes]


def _compute_purity(key: Grouping, given: Floats, is_deviating: Mask) -> Floats:
    """Return, for each row, the probability that its group has one true label.

    The deviation count of such a group is binomial, and that of a mixed group is beta-binomial. The error
    rate and the fraction of mixed groups are integrated out on a grid.
    """
    sizes = _count_group_rows(key, given).astype(np.int64)
    deviations = _count_group_rows(key, np.where(is_deviating, 0, np.nan))
    _, first_rows, index, row_counts = np.unique(
        (sizes * (len(given) + 1) + deviations) * ~np.isnan(given), True, True, True
    )
    size, deviation = (sizes * ~np.isnan(given))[first_rows], (deviations * ~np.isnan(given))[first_rows]
    fractions = MIXED_FRACTIONS[:, None, None]
    pure = np.log1p(-fractions) + stats.binom.logpmf(deviation, size, ERROR_RATES[:, None])
    either = np.logaddexp(
        pure, np.log(fractions) + stats.betabinom.logpmf(deviation, size, *MIXED_GROUP_SHAPE)
    )
    log_posterior = either @ (row_counts / np.maximum(size, 1)) + GRID_LOG_PRIOR + GRID_LOG_PRIOR[:, None]
    return np.tensordot(softmax(log_posterior), np.exp(pure - either))[index]


def _compute_concentration(
    groupings: Sequence[Grouping], key: Grouping, is_deviating: Mask, is_labeled: Mask
) -> Floats:
    """Return, from 0 to 1, how far each deviation is explained by the row's value in another column."""
    rows, rate = np.flatnonzero(is_deviating), np.zeros(len(is_deviating))
    for grouping in groupings if len(rows) else ():
        if grouping is not key:
            codes = grouping.codes + 1
            other_deviations = np.bincount(codes[rows])[codes[rows]] - 1
            rate[rows] = np.maximum(
                rate[rows], other_deviations / (np.bincount(codes, is_labeled)[codes[rows]] + 2)
            )
    return np.interp(rate, EXPLAINING_RATES, (0, 1))
