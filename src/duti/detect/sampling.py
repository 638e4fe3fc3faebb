"""Subsampling of large tables.

The score is a likelihood of labels given features, so selecting rows by features or position adds no bias.
"""

from collections.abc import Sequence

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import TrainingSample
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect.pattern import FittedPattern
from duti.utils.arrays import Ints

MAX_SAMPLE_ROWS = 5000  # enough to estimate a change's constants and the noise rate
MAX_SAMPLE_CELLS = 300_000  # rows times classes
DISCRIMINANT_ROWS_PER_CLASS = 100  # for the discriminants that replace softmax when classes are many
MAX_SAMPLE_TRUSTED_ROWS = 2000  # enough to confirm any pattern that the sample can show
MIN_TRAINING_ROWS, MAX_TRAINING_ROWS = 30_000, 100_000  # slow learners get a tenth of the rows, within these
MAX_ANCHOR_ROWS = 10  # wrong verified rows whose neighborhoods are added to the sample
NEIGHBOR_OFFSETS = np.unique(np.geomspace(1, 3000, 60).astype(int))  # in rows, before and after an anchor row
MAX_ROWS_PER_VALUE = 60  # added for each rare value of an anchor row
MAX_EDGE_ROWS = 3000


def draw_search_sample(batch_encoder: BatchEncoder, dataset: Dataset) -> TrainingSample:
    """Return the sample for the pattern search: random rows, rows near verified errors, and trusted rows."""
    row_count = int(np.clip(MAX_SAMPLE_CELLS // max(len(dataset.classes), 1), 1000, MAX_SAMPLE_ROWS))
    rows = batch_encoder.sample_rows(dataset, row_count)
    if len(rows) == row_count:
        rows = np.union1d(rows, _filter_labeled_rows(dataset, _find_rows_near_errors(dataset, row_count)))
    return batch_encoder.encode_sample(dataset, rows, min(row_count, MAX_SAMPLE_TRUSTED_ROWS))


def draw_training_sample(
    batch_encoder: BatchEncoder, dataset: Dataset, sample: TrainingSample, use_all_rows: bool
) -> TrainingSample:
    """Return the larger sample that slow learners train on, or `sample` itself if it is large enough."""
    row_count = dataset.row_count
    if not use_all_rows:
        row_count = int(np.clip(row_count // 10, MIN_TRAINING_ROWS, MAX_TRAINING_ROWS))
    rows = batch_encoder.sample_rows(dataset, row_count)
    has_all_trusted_rows = len(dataset.trusted.rows) <= (sample.trusted_index >= 0).sum()
    if len(rows) <= sample.is_sampled.sum() and has_all_trusted_rows:
        return sample
    return batch_encoder.encode_sample(dataset, rows, row_count)


def add_edge_rows(
    batch_encoder: BatchEncoder, dataset: Dataset, sample: TrainingSample, patterns: Sequence[FittedPattern]
) -> TrainingSample:
    """Return `sample` plus unsampled rows near the edges of `patterns`, which locate those edges exactly."""
    conditions = [condition for pattern in patterns for condition in pattern.region.sorted_conditions]
    if not conditions or sample.is_sampled.sum() >= (~np.isnan(dataset.given)).sum():
        return sample
    names = {name for condition in conditions for name in condition.columns}
    columns = batch_encoder.select_columns(dataset, np.arange(dataset.row_count), names)
    edge_rows = np.concatenate([condition.find_rows_near_edge(columns) for condition in conditions])
    edge_rows = _filter_labeled_rows(dataset, edge_rows)
    if not len(edge_rows):
        return sample
    rows = np.union1d(sample.rows[sample.is_sampled], edge_rows[:: len(edge_rows) // MAX_EDGE_ROWS + 1])
    return batch_encoder.encode_sample(dataset, rows, max(int((sample.trusted_index >= 0).sum()), 1))


def _find_rows_near_errors(dataset: Dataset, sample_size: int) -> Ints:
    """Return rows that are close to a wrong verified row in the file, or share a rare value with one.

    A random sample of `sample_size` rows would miss a bug in such a small group. Indices may be out of range.
    """
    verified_rows, true_labels = dataset.verified
    anchors = verified_rows[dataset.is_label_changed(true_labels, verified_rows)]
    anchors = anchors[:: len(anchors) // MAX_ANCHOR_ROWS + 1]
    groups = [np.setdiff1d(anchors[:, None] + np.r_[-NEIGHBOR_OFFSETS, NEIGHBOR_OFFSETS], anchors)]
    for column in dataset.columns:
        if column.kind in ("category", "date") or (column.kind == "number" and not column.predictive):
            for value in np.unique(column.values[anchors]):
                matches = np.flatnonzero(column.values[: dataset.row_count] == value)
                if len(matches) * sample_size < MAX_ROWS_PER_VALUE * dataset.row_count:
                    groups.append(np.setdiff1d(matches[:: len(matches) // MAX_ROWS_PER_VALUE + 1], anchors))
    return np.concatenate(groups)


def _filter_labeled_rows(dataset: Dataset, rows: Ints) -> Ints:
    """Return the distinct `rows` that are in range and have a given label."""
    rows = np.unique(rows[(rows >= 0) & (rows < dataset.row_count)])
    return rows[~np.isnan(dataset.given[rows])]
