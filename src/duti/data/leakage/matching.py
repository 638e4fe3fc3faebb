"""The pairs of rows that are one item, as opposed to equal or similar by coincidence.

A duplicate is far more similar to its row than the row's ordinary neighbors are. Let `s` be a pair's
evidence, `s_k` that of the row's k-th neighbor, and `s_0` that of an unrelated row. The count of rows that
reach `s` falls from n at `s_0` to k at `s_k`. Extrapolated, the count expected by coincidence is

    E = max(k exp(-(s - s_k) / scale), n exp(-s)),    scale = max((s_k - s_0) / log(n / k), 1)

The first term allows for dependent columns and templates, and the second for few distinct values. A pair is a
duplicate if the Benjamini-Hochberg procedure selects its E. E is conservative, so a pair across splits is
also one if evaluation rows have matches that good far more often than training rows do among each other.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.duplicates import MIN_DUPLICATE_PAIRS, hash_features
from duti.data.leakage.comparators import Comparator, ScalarComparator, create_comparators
from duti.data.leakage.neighbors import find_nearest_neighbors
from duti.utils.arrays import Floats, Ints, Mask

NEIGHBOR_COUNT = 16
REFERENCE_RANK = 5  # k; an item can have fewer near duplicates than this
FALSE_DISCOVERY_RATE = 0.05
MAX_DISTANCE = 0.4  # of a near duplicate
MAX_CHANGED_CELLS = 1.5  # of a near duplicate: one cell, and rounding in the others
MIN_CHANGED_FRACTION = 0.06  # of the cells, which a wide table allows instead
MAX_DISTANCE_RATIO = 0.5  # of a near duplicate's distance to that of the k-th neighbor
MAX_PROJECTED_RATIO = 0.7  # a looser bound on the squared ratio in the projection, which skips most rows
MIN_EVIDENCE_GAP = 0.1  # neighbors that are closer in evidence are tied
# A row of numbers and categories with more copies is a common value. This also bounds a row's pairs.
MAX_COPIES = 20
MIN_COINCIDENCES = 10
MAX_COINCIDENT_FRACTION = 0.1  # of the matches, or of the training rows in `_has_shared_features`
SAMPLE_PAIRS = 1000
BATCH_ROWS = 1000

PAIR_SCHEMA = {"row": pl.Int64, "other": pl.Int64, "distance": pl.Float64, "exact": pl.Boolean}


def find_duplicate_pairs(dataset: Dataset, is_comparable: Mask) -> pl.DataFrame:
    """Return each pair of duplicates among the rows `is_comparable`, in both orders, as `PAIR_SCHEMA`."""
    columns = [column for column in dataset.columns if column.predictive]
    rows = np.flatnonzero(is_comparable)
    if not columns or not len(rows):
        return pl.DataFrame(schema=PAIR_SCHEMA)
    _, first, inverse, copy_counts = np.unique(
        hash_features(columns)[rows], return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) <= NEIGHBOR_COUNT:
        return pl.DataFrame(schema=PAIR_SCHEMA)
    # A text or an image identifies an item by its content, however often it is repeated and however labeled.
    is_tabular = all(column.kind not in ("text", "vector") for column in columns)
    is_training = is_comparable & ~dataset.is_evaluation
    training_counts = np.bincount(inverse[is_training[rows]], minlength=len(first))
    links = _find_links(create_comparators(columns, rows[first], is_training), copy_counts)
    links = _select_links(links, training_counts, copy_counts - training_counts, is_tabular)
    splits = dataset.splits.codes[rows] if dataset.splits else 0
    members = pl.DataFrame({"row": rows, "left": inverse, "split": splits})
    rare_members = members.filter((copy_counts[inverse] <= MAX_COPIES) | (not is_tabular))
    others = rare_members.filter(pl.int_range(pl.len()).over("left", "split") < MAX_COPIES)
    pairs = (
        links.join(rare_members, on="left")
        .join(others.select(other="row", right="left"), on="right")
        .filter(pl.col("row") != pl.col("other"))
        .select("row", "other", "distance", exact=pl.col("left") == pl.col("right"))
    )
    if not is_tabular:
        return pairs
    if _has_shared_features(pairs, dataset.given, is_training):
        pairs = pairs.clear()
    copies = _find_labeled_copies(
        members.filter(~np.isnan(dataset.given[members["row"].to_numpy()])), dataset
    )
    return pl.concat([pairs, copies]).unique(["row", "other"], keep="first")


def _find_labeled_copies(members: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Return the evaluation rows that equal a training row in label too, if few of those are coincidences.

    Features that are too coarse to identify a row may do so together with a numeric label. `members` has each
    `row` and the index of its distinct features as `left`.
    """
    rows = members["row"].to_numpy()
    members = members.with_columns(label=dataset.given[rows], is_evaluation=dataset.is_evaluation[rows])
    training, evaluation = members.filter(~pl.col("is_evaluation")), members.filter("is_evaluation")
    originals = training.unique(["left", "label"], keep="first").select("left", "label", other="row")
    copies = evaluation.join(originals, on=["left", "label"])
    match_rate = (training.select("left", "label").is_duplicated().sum() + 1) / max(len(training), 1)
    is_excess = match_rate * len(evaluation) <= MAX_COINCIDENT_FRACTION * len(copies)
    return (
        copies.filter(is_excess).select("row", "other", distance=0.0, exact=True).cast(pl.Schema(PAIR_SCHEMA))
    )


def _find_links(comparators: Sequence[Comparator], copy_counts: Ints) -> pl.DataFrame:
    """Return the candidate pairs of distinct rows: `left`, `right`, `distance` and E as `expected`.

    A row that has exact copies is linked to itself.
    """
    row_count, rng = len(copy_counts), np.random.default_rng(0)
    points = sum(comparator.project(rng) * np.float32(comparator.weight**0.5) for comparator in comparators)
    neighbors, projected = find_nearest_neighbors(np.asarray(points, np.float32), NEIGHBOR_COUNT)
    # Unrelated rows stand in for neighbors that the index did not find.
    neighbors[neighbors < 0] = rng.integers(row_count, size=(neighbors < 0).sum())
    sample = rng.integers(row_count, size=(SAMPLE_PAIRS, 2))
    baseline = float(np.median(_compare_rows(comparators, sample[:, 0], sample[:, 1:])[1]))
    has_close_neighbor = projected[:, 0] <= MAX_PROJECTED_RATIO * projected[:, REFERENCE_RANK - 1]
    candidates = np.flatnonzero(has_close_neighbor | (copy_counts > 1))
    links = pl.concat(
        _score_links(comparators, rows, neighbors[rows], baseline, row_count)
        for rows in np.array_split(candidates, len(candidates) // BATCH_ROWS + 1)
    )
    left, right = links["left"].to_numpy(), links["right"].to_numpy()
    return links.filter((left != right) | (copy_counts[left] > 1))


def _select_links(
    links: pl.DataFrame, training_counts: Ints, evaluation_counts: Ints, is_tabular: bool
) -> pl.DataFrame:
    """Return the significant `links`, in both orders. The counts are each distinct row's copies."""
    left, right, expected = (links[name].to_numpy() for name in ("left", "right", "expected"))
    ordered = np.sort(expected)
    is_discovery = ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(training_counts)
    is_kept = expected <= ordered[is_discovery].max(initial=-1)
    # If most exact copies could be coincidences, the table is too coarse for E to single out the others.
    is_coincident = (left == right) & ~is_kept
    if is_coincident.sum() > max(MIN_COINCIDENCES, ((left == right) & is_kept).sum()) and is_tabular:
        is_kept[:] = False

    size_ratio = evaluation_counts.sum() / max(training_counts.sum(), 1)
    for is_kind in (left == right, left != right):
        order = np.flatnonzero(is_kind)[np.argsort(expected[is_kind], kind="stable")]
        leaked_counts = (evaluation_counts[left] * (training_counts[right] > 0))[order]
        matched_counts = (training_counts[left] * (training_counts[right] > (left == right)))[order]
        is_excess = (
            size_ratio * (matched_counts.cumsum() + 1) <= FALSE_DISCOVERY_RATE * leaked_counts.cumsum()
        )
        accepted_count = np.flatnonzero(is_excess).max(initial=-1) + 1
        is_kept[order[:accepted_count]] |= leaked_counts[:accepted_count] > 0
    links = links.filter(is_kept).drop("expected")
    mirrored = links.select(left="right", right="left", distance="distance")
    return pl.concat([links, mirrored]).unique(["left", "right"], keep="first")


def _score_links(
    comparators: Sequence[Comparator], rows: Ints, neighbors: Ints, baseline: float, row_count: int
) -> pl.DataFrame:
    """Return the links from `rows` to themselves and to those of their `neighbors` that are near."""
    others = np.c_[rows, neighbors]
    distance, evidence = _compare_rows(comparators, rows, others)
    ordered = -np.sort(-evidence[:, 1:], axis=1)
    reference = ordered[:, [REFERENCE_RANK - 1]]
    # If the farthest neighbor ties with the k-th, then any number of rows may.
    reference_count = np.where(reference - ordered[:, -1:] < MIN_EVIDENCE_GAP, row_count, REFERENCE_RANK)
    scale = np.maximum((reference - baseline) / np.log(row_count / REFERENCE_RANK), 1)
    expected = np.maximum(
        reference_count * np.exp((reference - evidence) / scale), row_count * np.exp(-evidence)
    )
    reference_distance = np.sort(distance, axis=1)[:, [REFERENCE_RANK]]
    is_near = distance <= np.minimum(
        MAX_DISTANCE_RATIO * reference_distance, _compute_max_distance(comparators)
    )
    return pl.DataFrame(
        {
            "left": rows[is_near.nonzero()[0]],
            "right": others[is_near],
            "distance": distance[is_near],
            "expected": expected[is_near],
        }
    )


def _compute_max_distance(comparators: Sequence[Comparator]) -> float:
    """Return the largest mean distance of a near duplicate. Few of its numbers and categories may differ."""
    is_scalar = [isinstance(comparator, ScalarComparator) for comparator in comparators]
    changed_fraction = np.clip(MAX_CHANGED_CELLS / max(sum(is_scalar), 1), MIN_CHANGED_FRACTION, MAX_DISTANCE)
    weights = np.array([comparator.weight for comparator in comparators])
    return float(np.where(is_scalar, changed_fraction, MAX_DISTANCE) @ weights / (weights.sum() or 1.0))


def _compare_rows(comparators: Sequence[Comparator], rows: Ints, others: Ints) -> tuple[Floats, Floats]:
    """Return the mean distance and total evidence from `rows` to their `others`, shaped like `others`."""
    left, right = np.repeat(rows, others.shape[1]), others.ravel()
    distance, evidence = np.zeros((2, len(left)))
    total_weight = sum(comparator.weight for comparator in comparators) or 1.0
    for comparator in comparators:
        column_distance, column_evidence = comparator.compare(left, right)
        distance += column_distance * (comparator.weight / total_weight)
        evidence += column_evidence
    return distance.reshape(others.shape), evidence.reshape(others.shape)


def _has_shared_features(pairs: pl.DataFrame, given: Floats, is_training: Mask) -> bool:
    """Return whether many training rows match, and their labels differ at least half as often as any two do.

    The features then describe something that items share, such as their zone, and do not identify an item.
    """
    is_labeled = is_training & ~np.isnan(given)
    rows, others = pairs["row"].to_numpy(), pairs["other"].to_numpy()
    is_counted = is_labeled[rows] & is_labeled[others]
    if len(np.unique(rows[is_counted])) < max(
        2 * MIN_DUPLICATE_PAIRS, MAX_COINCIDENT_FRACTION * is_labeled.sum()
    ):
        return False
    fractions = np.unique(given[is_labeled], return_counts=True)[1] / is_labeled.sum()
    return bool((given[rows] != given[others])[is_counted].mean() > (1 - fractions @ fractions) / 2)
