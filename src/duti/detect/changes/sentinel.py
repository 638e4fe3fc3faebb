"""The label was replaced by a constant: a default class, or a number such as 0 or -999."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.data.labels.distribution import find_point_masses
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.changes.value_replacement import find_shared_true_label
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Mask
from duti.utils.rounding import format_number
from duti.utils.text import quote_value


@dataclass(frozen=True)
class SentinelValue(Change):
    """`c(g | t) = [g = value]`, whatever `t` is."""

    value: float
    is_outlier: bool = False  # `value` is far from all other labels, and is no trusted row's true label

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(batch.label == self.value)

    def is_consistent_with(self, estimated_true: Floats, given: Floats) -> Mask:
        return given == self.value

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + PRIORS.digit_log_prior / 2

    @property
    def benign_log_odds(self) -> float:
        return 2 * PRIORS.benign_round_constant_log_odds * self.is_outlier

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        if len(dataset.classes):
            name = quote_value(dataset.classes[int(self.value)])
            return f"every class was written as {name}", RELABEL_ADVICE
        value = format_number(self.value)
        return (
            f"{dataset.label_name} was filled in as {value}",
            f"The true labels are lost. Treat {value} as missing in these rows; "
            "the suggestions are only estimates.",
        )


def find_repeated_values(context: ProposalContext) -> list[float]:
    """Return the given labels that are most frequent in the corrected rows, then those in the region.

    The latter are the most frequent class or, for regression, the two largest point masses and the first
    row's label if most rows share it. A label is omitted if verified rows show that it replaces one value:
    in a sorted table, a constant would fit the given labels far better than that replacement.
    """
    given = context.given_labels
    values, counts = np.unique(context.corrected_given_labels, return_counts=True)
    most_frequent = values[np.argsort(-counts, kind="stable")[:2]]
    from_corrected = [value for value in most_frequent if (given == value).sum() > 2]
    if context.sample.classes:
        from_region = [float(np.bincount(given.astype(int)).argmax())]
    else:
        majority = [given[0]] if (given == given[0]).mean() > 0.5 else []
        from_region = [*find_point_masses(given)[0][:2], *majority]
    return [value for value in from_corrected + from_region if find_shared_true_label(context, value) is None]


def find_isolated_values(context: ProposalContext) -> Floats:
    """Return the sample's point masses that are far from all other labels; none for classification."""
    sample = context.sample
    values, is_isolated = sample.get_or_compute(
        find_isolated_values, lambda: find_point_masses(sample.label[sample.is_labeled])
    )
    return values[is_isolated] if not sample.classes else values[:0]


def propose_changes(context: ProposalContext) -> Iterator[SentinelValue]:
    """Yield each repeated label as a sentinel."""
    if len(context.sample.classes) != 2:  # with two classes, a `ClassRemap` is the same change
        for value in find_repeated_values(context):
            is_outlier = value in find_isolated_values(context) and value not in context.sample.true_label
            yield SentinelValue(float(value), is_outlier)
