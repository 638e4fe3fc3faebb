"""Distance-based classifiers and nearest-neighbor search. A model returns logits of shape (classes, rows)."""

import numpy as np

from duti.data.features.batch import FeatureBatch
from duti.data.features.encoder import PROJECTION_VARIANCE
from duti.learners.crossfitted.linear import predict_out_of_fold
from duti.learners.folds import build_training_weights
from duti.learners.kernels import Kernel, compute_rms_distance, compute_squared_distances
from duti.learners.linear_model import ClassTarget
from duti.utils.arrays import Floats, Ints

MAX_LANDMARKS, KERNEL_RIDGE_PENALTY = 1500, 0.1
LOGIT_SCALE = 8.0  # converts a least-squares fit of one-hot labels to the scale of logits
NEIGHBOR_COUNT = 12
SMOOTHING_WEIGHT = 0.1  # a pseudo-count, divided equally among the classes


class KernelRidgeModel:
    """Nyström kernel ridge regression on soft labels, for images and embeddings, which trees fit poorly.

    With `K = k(landmarks, rows)`, row weights `W` and centered soft labels `Y`, each fold solves

        (K W K' + KERNEL_RIDGE_PENALTY k(landmarks, landmarks)) theta = K W Y
    """

    def __init__(self, batch: FeatureBatch, target: ClassTarget, fold_count: int) -> None:
        points = batch.features.standardized
        self._landmarks = points[:: -(-len(points) // MAX_LANDMARKS)]
        self._kernel = Kernel(compute_rms_distance(points) / 2)
        similarities, (soft_labels, weights) = self._compute_similarities(batch), target.to_soft_labels()
        # Each fold's training sums are the totals minus the sums over its own rows.
        folds = [
            (similarities[:, in_fold] * weights[in_fold], in_fold)
            for in_fold in build_training_weights(batch.fold, fold_count) == 0
        ]
        uniform = 1 / len(soft_labels)
        grams = np.array([weighted @ similarities[:, in_fold].T for weighted, in_fold in folds], float)
        rhs = np.array(
            [weighted @ (soft_labels[:, in_fold].T - uniform) for weighted, in_fold in folds], float
        )
        ridge = KERNEL_RIDGE_PENALTY * self._kernel.compute_matrix(self._landmarks, self._landmarks)
        ridge += 1e-4 * np.eye(len(ridge))
        theta = np.linalg.solve(grams.sum(axis=0) - grams + ridge, rhs.sum(axis=0) - rhs)
        self._theta = (LOGIT_SCALE * theta).transpose(0, 2, 1).astype(np.float32)

    def _compute_similarities(self, batch: FeatureBatch) -> Floats:
        return self._kernel.compute_matrix(batch.features.standardized, self._landmarks).T

    def __call__(self, batch: FeatureBatch) -> Floats:
        return predict_out_of_fold(self._theta, self._compute_similarities(batch), batch)


class NearestNeighborsModel:
    """A k-nearest-neighbors classifier on a few numeric `columns`, for more classes than trees can handle.

    A class's logit is `log(SMOOTHING_WEIGHT / classes + sum weight_j / rank_j)` over its neighbors `j`.
    """

    def __init__(self, batch: FeatureBatch, target: ClassTarget, fold_count: int, columns: Ints) -> None:
        from scipy.spatial import KDTree

        (soft_labels, weights), self._columns = target.to_soft_labels(), columns
        self._class_count, self._labels = len(soft_labels), soft_labels.argmax(axis=0)
        self._row_weights = weights
        self._training_rows = [
            np.flatnonzero(is_train * weights) for is_train in build_training_weights(batch.fold, fold_count)
        ]
        self._trees = [KDTree(batch.features.standardized[rows][:, columns]) for rows in self._training_rows]

    def __call__(self, batch: FeatureBatch) -> Floats:
        counts = np.full((self._class_count, len(batch)), SMOOTHING_WEIGHT / self._class_count, np.float32)
        for fold, (tree, training_rows) in enumerate(zip(self._trees, self._training_rows, strict=True)):
            rows = np.flatnonzero(batch.fold == fold)
            ranks = np.arange(1, min(NEIGHBOR_COUNT, len(training_rows)) + 1)
            if len(rows) and len(training_rows):
                points = batch.features.standardized[rows][:, self._columns]
                neighbors = training_rows[tree.query(points, ranks)[1]]
                np.add.at(
                    counts, (self._labels[neighbors], rows[:, None]), self._row_weights[neighbors] / ranks
                )
        return np.log(counts)


def compute_row_distances(queries: FeatureBatch, candidates: FeatureBatch) -> Floats:
    """Return squared distances with shape (queries, candidates). Shared sparse features reduce them."""
    first, second = queries.features, candidates.features
    distances = compute_squared_distances(first.standardized, second.standardized)
    if first.sparse_inputs.shape[1]:
        distances -= 2 * PROJECTION_VARIANCE * (first.sparse_inputs @ second.sparse_inputs.T).toarray()
    return distances


def find_nearest_labeled_rows(query: FeatureBatch, candidates: FeatureBatch, count: int) -> Ints:
    """Return the dataset indices of the `count` labeled `candidates` nearest to the single row of `query`.

    The nearest comes first, and the query row itself is excluded.
    """
    order = np.argsort(compute_row_distances(candidates, query)[:, 0], kind="stable")
    is_eligible = candidates.is_labeled & (candidates.rows != query.rows[0])
    return candidates.rows[order[is_eligible[order]][:count]]
