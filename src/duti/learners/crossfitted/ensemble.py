"""The choice of the expensive models, which are fitted once rather than for every candidate pattern."""

from functools import partial
from typing import Any

import numpy as np

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.learners.crossfitted.linear import MAX_SOFTMAX_CLASSES
from duti.learners.crossfitted.neighbors import KernelRidgeModel, NearestNeighborsModel
from duti.learners.crossfitted.sparse_models import NaiveBayesModel, SparseLinearModel
from duti.learners.folds import build_training_weights
from duti.learners.linear_model import DesignMatrix, Target
from duti.learners.trees import BoostedTrees
from duti.utils.arrays import Floats

MIN_TREE_ROWS = 200  # on fewer rows, a kernel model does better than trees
MAX_TREE_CLASSES = 30  # each class needs its own trees
MAX_NEIGHBOR_CLASSES = 300  # more take too much memory
MAX_NEIGHBOR_COLUMNS = 8  # more make the search slow and the distances uninformative
MAX_TABULAR_COLUMNS = 60  # a table with more dense columns is treated as images or embeddings
MAX_SPARSE_COEFFICIENTS = 2_000_000  # sparse columns times classes


class BoostedTreesModel:
    """`BoostedTrees` on a `FeatureBatch`, boosted from the best constant prediction."""

    def __init__(
        self, batch: FeatureBatch, target: Target, fold_count: int, categorical_indices: list[int], seed: int
    ) -> None:
        weights = build_training_weights(batch.fold, fold_count) * target.row_weights
        intercept_only = DesignMatrix(np.ones((1, len(batch)), np.float32), np.ones(1, np.float32))
        constant = intercept_only.fit(target, np.ones((1, len(batch))), 1.0)[0, :, 0]
        features = batch.features.tree_inputs
        self._trees = BoostedTrees(features, categorical_indices, target, weights, constant, seed)

    def __call__(self, batch: FeatureBatch) -> Floats:
        """Return out-of-fold logits or values, shape (outputs, rows)."""
        return self._trees(batch.features.tree_inputs, batch.fold)


def select_model_factories(sample: TrainingSample, seed: int, use_trees: bool) -> list[Any]:
    """Return a factory for each model that suits `sample`; `factory(batch, target, fold_count)` fits it."""
    features, encoder, output_count = sample.features, sample.encoder, max(len(sample.classes), 1)
    sparse_column_count = features.sparse_inputs.shape[1]
    fits_softmax = output_count <= MAX_SOFTMAX_CLASSES
    factories: list[Any] = []
    if 0 < sparse_column_count * output_count <= MAX_SPARSE_COEFFICIENTS and fits_softmax:
        factories.append(SparseLinearModel)
        if output_count > 1 and encoder.word_indices:
            factories.append(NaiveBayesModel)
    suits_trees = features.tree_inputs.shape[1] and len(sample) >= MIN_TREE_ROWS
    if use_trees and suits_trees and output_count <= MAX_TREE_CLASSES:
        factories.append(
            partial(BoostedTreesModel, categorical_indices=encoder.categorical_indices, seed=seed)
        )
    numeric_columns = np.flatnonzero(
        [bool(name) and level is None for name, level in encoder.standardized_names]
    )
    has_few_numeric_columns = 0 < len(numeric_columns) <= MAX_NEIGHBOR_COLUMNS
    if MAX_TREE_CLASSES < output_count <= MAX_NEIGHBOR_CLASSES and has_few_numeric_columns:
        factories.append(partial(NearestNeighborsModel, columns=numeric_columns))
    is_high_dimensional = features.standardized.shape[1] - sparse_column_count > MAX_TABULAR_COLUMNS
    if is_high_dimensional and not encoder.categorical_indices and output_count > 1 and fits_softmax:
        factories.append(KernelRidgeModel)
    return factories
