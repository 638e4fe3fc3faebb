"""The correction path as a `Detector`, for `method="paper"`."""

from collections.abc import Sequence

import numpy as np

from duti.bilevel.scoring import score_rows
from duti.data.dataset import Dataset
from duti.data.features.batch_encoder import BatchEncoder
from duti.data.labels.distribution import compute_robust_std
from duti.findings.assessment import MIN_FLAG_MARGIN, Assessment, ModelSummary
from duti.findings.builder import build_findings
from duti.findings.error_count import compute_effective_trusted_count
from duti.findings.types import Findings, Ruling
from duti.learners.crossfitted.neighbors import find_nearest_labeled_rows
from duti.utils.arrays import Ints


class PathDetector:
    """A detector that ranks rows by the correction path and does not search for patterns."""

    def __init__(self, dataset: Dataset, seed: int = 0) -> None:
        self._dataset, self._seed, self._batch_encoder = dataset, seed, BatchEncoder(dataset, 1, seed)
        self._batch = self._batch_encoder.encode_batch(dataset, np.arange(dataset.columns[0].values.shape[0]))

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        """Compute the path for `dataset`. An unlabeled row takes the prediction of its nearest neighbor."""
        points, trusted, row_count = self._batch.features.standardized, dataset.trusted, dataset.row_count
        labeled_rows, has_true_label = np.flatnonzero(~np.isnan(dataset.given)), ~np.isnan(trusted.labels)
        # Scaling keeps the squares of regression targets within floating-point range.
        scale = 1 if len(dataset.classes) else compute_robust_std(dataset.given[labeled_rows])
        scores = score_rows(
            points[labeled_rows],
            dataset.given[labeled_rows] / scale,
            points[trusted.rows[has_true_label]],
            trusted.labels[has_true_label] / scale,
            trusted.confidence[has_true_label],
            len(dataset.classes),
            self._seed,
        )
        probability, suggested, predicted = np.zeros((3, row_count))
        probability[labeled_rows] = scores.probability
        suggested[labeled_rows] = scores.suggested * scale
        predicted[labeled_rows] = scores.predicted * scale
        for row in np.flatnonzero(np.isnan(dataset.given)).tolist():
            suggested[row] = predicted[row] = predicted[self.find_nearest_neighbors(row, 1)[0]]
        flagged = (2 * probability - 1 > MIN_FLAG_MARGIN) & (suggested != dataset.given)
        no_patterns = np.zeros((0, row_count))
        assessment = Assessment(
            probability,
            suggested,
            flagged,
            predicted,
            is_from_correction=np.zeros(row_count, bool),
            duplicate_key=np.arange(row_count),
            change_probability=no_patterns,
            in_region=no_patterns > 0,
        )
        summary = ModelSummary(
            scores.notes, compute_effective_trusted_count(dataset), searched_patterns=False
        )
        return build_findings(dataset, assessment, summary, rulings)

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return the indices of the `count` labeled rows nearest to `row`."""
        query = self._batch_encoder.encode_batch(self._dataset, np.array([row]))
        return find_nearest_labeled_rows(query, self._batch, count)
