"""Search for the key columns that determine a label, as a postcode determines a city."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from duti.data.columns.screening import has_value
from duti.data.dataset import Column, Dataset
from duti.detect.values.evidence import find_verified_changes
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import is_integral

MAX_PAIR_COUNT = 3000  # estimates an agreement rate to about 1%
MIN_PAIR_COUNT = 30
MIN_GROUP_COUNT = 8  # a column with fewer values predicts a label, but does not identify an entity
MIN_GROUP_ROWS = 3  # in a smaller group, no value can outvote another
MIN_COVERAGE = 0.3  # the fraction of the rows in such groups; in less, they are duplicates or coincidences
MIN_STRONG_KAPPA = 0.75  # that a key needs with no verified errors; it allows about 12% of random errors
MIN_WEAK_KAPPA = 0.15  # that it needs if the true labels of verified errors occur in their groups
MAX_ADJACENT_KAPPA = 0.4  # between consecutive values of a numeric key
MIN_VERIFIED_ERRORS = 2
MAX_KEY_COUNT = 3
MAX_CANDIDATE_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class Grouping:
    """The training rows, grouped by their value in one column."""

    column: Column  # of the training rows

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def codes(self) -> Ints:
        """Each row's group, or -1 if the value is missing. Lazy, since it sorts the column."""
        codes = pl.Series(self.column.values).rank("dense").to_numpy().astype(int) - 1
        return np.where(has_value(self.column), codes, -1)

    @cached_property
    def group_count(self) -> int:
        return int(self.codes.max(initial=0)) + 1

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Random pairs of rows that share a group, and of rows in consecutive groups of a numeric column.

        Both have shape (2, pairs), with no pairs if the column is no key.
        """
        is_numeric, no_pairs = self.column.kind in ("number", "date"), np.zeros((2, 0), int)
        if is_numeric and not is_integral(self.column.values):  # a measurement
            return no_pairs, no_pairs
        codes = self.codes
        sizes = np.bincount(codes[codes >= 0])
        large_sizes = sizes[sizes >= MIN_GROUP_ROWS]
        if len(large_sizes) < MIN_GROUP_COUNT or large_sizes.sum() < MIN_COVERAGE * len(codes):
            return no_pairs, no_pairs
        rng = np.random.default_rng(0)
        rows = rng.permutation(np.flatnonzero(codes >= 0))
        rows = rows[np.argsort(codes[rows], kind="stable")]
        is_same_group = np.diff(codes[rows]) == 0

        def sample_pairs(is_start: Mask) -> Ints:
            starts = rng.permutation(np.flatnonzero(is_start))[:MAX_PAIR_COUNT]
            return np.array([rows[starts], rows[starts + 1]])

        return sample_pairs(is_same_group), sample_pairs(~is_same_group & is_numeric)

    def compute_kappa(self, labels: Floats, baseline: float, class_count: int) -> float:
        """Return `(agreement - baseline) / (1 - baseline)`, for the pairs' `labels`.

        It is 0 for a few classes that follow a number's size, so that adjacent groups agree too.
        """
        agreements, adjacent = (_compare_pairs(labels, each) for each in self._pairs)
        if len(agreements) * (1 - baseline) < MIN_PAIR_COUNT:
            return 0.0
        is_smooth = len(adjacent) and (adjacent.mean() - baseline) / (1 - baseline) > MAX_ADJACENT_KAPPA
        if is_smooth and class_count < MIN_GROUP_COUNT:
            return 0.0
        return float((agreements.mean() - baseline) / (1 - baseline))


def _compare_pairs(labels: Floats, pairs: Ints) -> Mask:
    """Return whether the two `labels` are equal, for each of `pairs` that has both."""
    first, second = labels[pairs]
    return (first == second)[~np.isnan(first + second)]


def build_groupings(columns: Sequence[Column], row_count: int) -> list[Grouping]:
    """Group the first `row_count` rows by each of `columns` that could be a key or a source."""
    candidates = [column for column in columns if column.predictive and column.kind != "vector"]
    candidates.sort(key=lambda column: column.kind == "number")
    return [Grouping(each.take(slice(row_count))) for each in candidates[:MAX_CANDIDATE_COLUMNS]]


def find_keys(dataset: Dataset, groupings: Sequence[Grouping]) -> list[Grouping]:
    """Return the `groupings` that determine the label, best first.

    The best key's groups hold the true labels of the most verified errors, and then agree most. A key whose
    groups often disagree is used only on the first kind of evidence, and alone.
    """
    given = dataset.given
    counts = np.unique(given[~np.isnan(given)], return_counts=True)[1]
    baseline = float(np.square(counts / counts.sum()).sum())
    rows, labels = find_verified_changes(dataset)
    scored = []
    for grouping in groupings:
        if (kappa := grouping.compute_kappa(given, baseline, len(counts))) < MIN_WEAK_KAPPA:
            continue
        keys = grouping.codes
        members = np.flatnonzero(np.isin(keys, keys[rows]) & (keys >= 0))
        candidates = set(zip(keys[members], given[members], strict=True))
        found_count = sum(pair in candidates for pair in zip(keys[rows], labels, strict=True))
        # With few classes, nearly any group holds the true label.
        is_informative = len(counts) >= MIN_GROUP_COUNT and found_count >= max(
            MIN_VERIFIED_ERRORS, len(rows) / 2
        )
        if kappa >= MIN_STRONG_KAPPA or is_informative:
            coverage = (keys >= 0).mean() - grouping.group_count / len(keys)
            scored.append(((found_count, kappa * coverage), kappa >= MIN_STRONG_KAPPA, grouping))
    scored.sort(key=lambda entry: entry[0], reverse=True)
    if scored and not scored[0][1]:
        return [scored[0][2]]
    return [grouping for _, is_strong, grouping in scored if is_strong][:MAX_KEY_COUNT]
