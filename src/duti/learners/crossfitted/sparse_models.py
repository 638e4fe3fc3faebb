"""Models on the sparse columns: words, rare categories and sparse vectors.

Calling a model returns out-of-fold logits or values, shape (outputs, rows).
"""

import numpy as np

from duti.data.features.batch import FeatureBatch
from duti.learners.basis import stack_with_intercept
from duti.learners.crossfitted.linear import predict_out_of_fold, tune_penalty
from duti.learners.folds import build_training_weights
from duti.learners.linear_model import ClassTarget, DesignMatrix, Target
from duti.utils.arrays import Floats, Matrix

SPARSE_PENALTY_GRID = (3.0, 1.0, 0.3, 0.1, 0.03)
PSEUDO_COUNT = 0.1  # for each term in each class, in units of TF-IDF weight
DENSE_COLUMN_STD = 0.15  # the scale of the dense columns; the sparse part of a row has norm 1


class SparseLinearModel:
    """A ridge-penalized linear model on the sparse columns and the scaled dense ones."""

    def __init__(self, batch: FeatureBatch, target: Target, fold_count: int) -> None:
        covariates = batch.features.covariates
        self._mean = covariates.mean(axis=0)
        self._scale = np.float32(DENSE_COLUMN_STD / np.sqrt(covariates.var(axis=0).mean() + 1e-12))
        columns = self._build_columns(batch)
        design = DesignMatrix(columns, np.asarray(columns.power(2).mean(axis=1), np.float32))
        self._theta = tune_penalty(design, target, batch, fold_count, SPARSE_PENALTY_GRID).theta

    def _build_columns(self, batch: FeatureBatch) -> Matrix:
        scaled_covariates = (batch.features.covariates - self._mean) * self._scale
        return stack_with_intercept(batch.features.sparse_inputs, scaled_covariates)

    def __call__(self, batch: FeatureBatch) -> Floats:
        return predict_out_of_fold(self._theta, self._build_columns(batch), batch)


class NaiveBayesModel:
    """Multinomial naive Bayes, which is more robust to wrong labels than a discriminative model.

    The logit of class `k` is `sum_t x_t log(P(t | k) / P(t))` over the terms `t`, with additive smoothing.
    """

    def __init__(self, batch: FeatureBatch, target: ClassTarget, fold_count: int) -> None:
        soft_labels, weights = target.to_soft_labels()
        counts = np.array(  # (folds, classes, terms)
            [
                (soft_labels * weights * is_train) @ batch.features.sparse_inputs
                for is_train in build_training_weights(batch.fold, fold_count)
            ]
        )
        class_totals = counts.sum(axis=2, keepdims=True) + 1e-6
        class_fractions = class_totals / (counts.sum(axis=(1, 2), keepdims=True) + 1e-6)
        smoothing = PSEUDO_COUNT * target.output_count
        ratios = (counts / class_fractions + smoothing) / (counts.sum(axis=1, keepdims=True) + smoothing)
        self._theta = np.log(ratios).astype(np.float32)

    def __call__(self, batch: FeatureBatch) -> Floats:
        return predict_out_of_fold(self._theta, batch.features.sparse_inputs.T, batch)
