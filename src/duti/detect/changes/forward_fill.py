"""A label was copied from the previous row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood

MIN_CORRECTED_ROWS = 2
MIN_RUN_ROWS, MIN_RUN_PURITY = 20, 0.95  # for consecutive rows to count as a run of one label
MAX_SORTED_RUNS_PER_CLASS = 4  # a sorted table has one in each split


@dataclass(frozen=True)
class ForwardFill(Change):
    """`c(g[i] | t) = [g[i] = g[i - 1]]`, whatever `t` is."""

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(batch.label == batch.get_table_labels(batch.rows - 1))

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} was copied from the row above", RELABEL_ADVICE


def propose_changes(context: ProposalContext) -> Iterator[ForwardFill]:
    """Yield the change if corrected rows repeat the previous label at least halfway from chance to always.

    One long run of a single label is left to the changes that write a constant, which can name it. In a table
    that is sorted by class, as a directory of images is, every label repeats the previous one.
    """
    sample, given = context.sample, context.corrected_given_labels
    if sample.classes and _count_runs(sample) <= MAX_SORTED_RUNS_PER_CLASS * len(sample.classes):
        return
    positions = sample.rows[context.corrected_rows]
    repeats = positions[sample.get_table_labels(positions - 1) == given]
    expected_match_count = context.prediction.compute_marginal(given).sum()
    if len(repeats) >= max(MIN_CORRECTED_ROWS, (len(given) + expected_match_count) / 2):
        span = sample.table_labels[repeats.min() : repeats.max() + 1]
        if len(span) < MIN_RUN_ROWS or (span == np.nanmedian(span)).mean() < MIN_RUN_PURITY:
            yield ForwardFill()


def _count_runs(sample: FeatureBatch) -> int:
    """Return the number of runs of equal labels among the sample's labeled rows, which are in table order."""
    return 1 + int(np.count_nonzero(np.diff(sample.label[sample.is_labeled])))
