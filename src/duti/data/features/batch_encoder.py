"""Encoding of a dataset's rows as a `FeatureBatch` or a `TrainingSample`."""

from collections.abc import Container

import numpy as np

from duti.data.dataset import Column, Dataset
from duti.data.duplicates import can_identify_rows, hash_features, hash_keys
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch, TrainingSample
from duti.data.features.encoder import FeatureEncoder
from duti.utils.arrays import Ints

MAX_BATCH_ROWS, MAX_BATCH_CELLS = 25_000, 2_000_000  # cells are rows times classes
MAX_ENCODER_FIT_ROWS = 20_000  # enough to estimate scales and a vocabulary
MAX_RELATIVE_CONFIDENCE = 3.0  # times the median confidence, so that one trusted row cannot outweigh many
NOVELTY_MIDPOINT_FACTOR = 2.0  # novelty is 0.5 at this multiple of the 99th percentile of the squared norm


class BatchEncoder:
    """Fits a `FeatureEncoder` on a sample of a dataset, and then encodes any rows deterministically."""

    def __init__(self, dataset: Dataset, fold_count: int, seed: int) -> None:
        self.fold_count, self.seed = fold_count, seed
        self._metadata_columns = _find_metadata_columns(dataset)
        rows = self.sample_rows(dataset, MAX_ENCODER_FIT_ROWS)
        columns = list(self.select_columns(dataset, rows).values())
        self.encoder = FeatureEncoder(columns, len(rows), np.random.default_rng(seed))
        self.features_identify_rows = can_identify_rows(columns, dataset.row_count)
        self._placeholder_label = float(dataset.given[rows[0]])
        squared_norms = self.encoder(columns, len(rows)).squared_norm
        self._novelty_midpoint = NOVELTY_MIDPOINT_FACTOR * float(np.quantile(squared_norms, 0.99)) + 1e-6

    def sample_rows(self, dataset: Dataset, count: int) -> Ints:
        """Return up to `count` random labeled rows, sorted. A smaller sample is a subset of a larger one."""
        labeled_rows = np.flatnonzero(~np.isnan(dataset.given))
        if len(labeled_rows) <= count:
            return labeled_rows
        return np.sort(labeled_rows[np.argpartition(hash_keys(labeled_rows, self.seed + 1), count)[:count]])

    def select_columns(
        self, dataset: Dataset, rows: Ints, names: Container[str] | None = None
    ) -> dict[str, Column]:
        """Return the columns `names` (default: all) at `rows`, sorted by name, and `POSITION_COLUMN`."""
        # Contiguous rows are selected with a slice, which avoids a copy.
        indexer = slice(rows[0], rows[-1] + 1) if len(rows) > 1 and (np.diff(rows) == 1).all() else rows
        columns = {
            column.name: Column(
                column.name,
                column.kind,
                column.values[indexer],
                column.levels,
                column.predictive and column.name not in self._metadata_columns,
                is_image=column.is_image,
            )
            for column in sorted(dataset.columns, key=lambda column: column.name)
            if names is None or column.name in names
        }
        position = rows if dataset.positions is None else dataset.positions.take(rows, mode="clip")
        position = np.where(rows < dataset.row_count, position, np.nan)
        return columns | {POSITION_COLUMN: Column(POSITION_COLUMN, "number", position, predictive=False)}

    def encode_batch(self, dataset: Dataset, rows: Ints) -> FeatureBatch:
        """Encode `rows`, and assign their folds and novelty.

        Novelty is `r**6 / (1 + r**6)`, where r is a row's squared norm divided by the midpoint and capped at
        10.
        """
        columns = self.select_columns(dataset, rows)
        features = self.encoder(list(columns.values()), len(rows))
        given = dataset.given.take(rows, mode="clip")
        is_labeled = (rows < dataset.row_count) & ~np.isnan(given)
        # Duplicates share a fold, so that they cannot leak a row's label into its prediction.
        position = np.where(rows < dataset.row_count, columns[POSITION_COLUMN].values, -rows)
        duplicate_key = (
            hash_features(list(columns.values())) if self.features_identify_rows else position.astype(int)
        )
        fold_key = duplicate_key
        if dataset.groups is not None:  # so do the rows of a group
            fold_key = np.where(rows < dataset.row_count, dataset.groups.take(rows, mode="clip"), -rows)
        novelty_odds = np.minimum(features.squared_norm / self._novelty_midpoint, 10) ** 6
        return FeatureBatch(
            rows,
            columns,
            features,
            np.where(is_labeled, given, self._placeholder_label),
            is_labeled,
            duplicate_key,
            (hash_keys(fold_key, self.seed) % self.fold_count).astype(np.int8),
            novelty_odds / (1 + novelty_odds),
            dataset.given if dataset.positions is None else np.zeros(0),
        )

    def split_rows(self, dataset: Dataset) -> list[Ints]:
        """Split the training row indices into batches that are small enough to score at once."""
        width = sum(np.size(column.values[:1]) for column in dataset.columns)
        batch_size = min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // max(len(dataset.classes), width // 4, 1))
        return np.split(np.arange(dataset.row_count), np.arange(batch_size, dataset.row_count, batch_size))

    def encode_sample(self, dataset: Dataset, sampled_rows: Ints, max_trusted_rows: int) -> TrainingSample:
        """Encode `sampled_rows` together with a random subset of up to `max_trusted_rows` trusted rows."""
        trusted = dataset.trusted
        entries = np.arange(len(trusted.rows))
        if len(entries) > max_trusted_rows:
            entries = np.random.default_rng(self.seed).permutation(entries)[:max_trusted_rows]
        rows = np.union1d(sampled_rows, trusted.rows[entries])
        batch = self.encode_batch(dataset, rows)
        trusted_indices = np.searchsorted(rows, trusted.rows[entries])
        true_label = np.full(len(rows), np.nan)
        confidence = np.zeros(len(rows))
        trusted_index = np.full(len(rows), -1)
        true_label[trusted_indices], trusted_index[trusted_indices] = trusted.labels[entries], entries
        confidence[trusted_indices] = np.minimum(
            trusted.confidence[entries] / np.median([*trusted.confidence] or 1), MAX_RELATIVE_CONFIDENCE
        )
        label = np.where(batch.is_labeled | np.isnan(true_label), batch.label, true_label)
        batch_fields = {name: value for name, value in vars(batch).items() if name not in ("label", "_memo")}
        return TrainingSample(
            **batch_fields,
            label=label,
            is_sampled=np.isin(rows, sampled_rows),
            true_label=true_label,
            confidence=confidence,
            trusted_index=trusted_index,
            classes=tuple(dataset.classes.tolist()),
            encoder=self.encoder,
        )


def _find_metadata_columns(dataset: Dataset) -> set[str]:
    """Return the columns, such as an annotator, that all outside trusted rows lack.

    The training rows' rate of missing values must make that improbable (below 0.001).
    """
    outside, names = dataset.trusted.rows[dataset.trusted.rows >= dataset.row_count], set()
    for column in dataset.columns:
        if len(outside) and column.kind in ("number", "date", "category"):
            is_missing = column.values < 0 if column.kind == "category" else np.isnan(column.values)
            if is_missing[outside].all() and is_missing[: dataset.row_count].mean() ** len(outside) < 1e-3:
                names.add(column.name)
    return names
