"""Cross-fitted linear and kernel models, with the penalty chosen by held-out loss."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from duti.data.features.batch import FeatureBatch
from duti.learners.basis import FeatureBasis
from duti.learners.folds import build_training_weights, select_best_fit, select_out_of_fold
from duti.learners.linear_model import DesignMatrix, Target
from duti.utils.arrays import Floats, Ints, Matrix

PENALTY_GRID = (30.0, 3.0, 0.3, 0.03, 0.003, 0.0003)  # tried in order until the held-out loss stops improving
MIN_LOSS_IMPROVEMENT = 0.002  # as a fraction of the loss
LOGIT_SCALES = np.array([1, 1.5, 2.5, 4, 8], np.float32)  # these undo the shrinkage of the logits
MAX_SOFTMAX_CLASSES = 50  # with more, linear discriminant analysis replaces the softmax fit
LDA_SHRINKAGE = 0.02  # the fraction of the mean within-class variance that is added to the diagonal


class _TuningResult(NamedTuple):
    loss: float
    penalty: float
    logit_scale: float
    theta: Floats  # already multiplied by `logit_scale`


def tune_penalty(
    design: DesignMatrix, target: Target, batch: FeatureBatch, fold_count: int, penalties: tuple[float, ...]
) -> _TuningResult:
    """Return the fit with the lowest held-out loss among `penalties`, which are in decreasing order.

    Each fit is scored at its best logit scale. Otherwise well-separated classes would favor an ever smaller
    penalty, and the decision boundary would overfit random label noise.
    """
    weights, theta = build_training_weights(batch.fold, fold_count), None
    scales = LOGIT_SCALES if target.output_count > 1 else LOGIT_SCALES[:1]

    def fit_with_penalty(penalty: float) -> _TuningResult:
        nonlocal theta
        theta = design.fit(target, weights, penalty, theta)
        predictions = select_out_of_fold(design.predict(theta), batch.fold)
        losses = target(scales[:, None, None] * predictions)[0] @ target.row_weights
        scale = scales[losses.argmin()]
        return _TuningResult(float(losses.min()), penalty, float(scale), scale * theta)

    results = map(fit_with_penalty, penalties)
    return select_best_fit(results, lambda result: result.loss, MIN_LOSS_IMPROVEMENT, -MIN_LOSS_IMPROVEMENT)


@dataclass(frozen=True, eq=False)
class BasisModel:
    """A ridge-penalized model that is fast to refit: `theta[k] @ basis(x)` for a row `x` of fold `k`.

    Each fitting method returns a new model.
    """

    basis: FeatureBasis
    fold_count: int
    penalty: float = 1.0
    logit_scale: float = 1.0
    theta: Floats | None = None  # (folds, outputs, columns)
    is_frozen: bool = False  # fitted to more rows than a sample holds, so `tune` and `refit` do nothing

    def _build_design_matrix(self, batch: FeatureBatch) -> DesignMatrix:
        columns = batch.get_or_compute(self.basis, lambda: self.basis(batch.features.covariates))
        return DesignMatrix(columns, self.basis.column_variances)

    def tune(self, batch: FeatureBatch, target: Target) -> "BasisModel":
        """Return the model fitted to `target`, with a cross-validated `penalty` and `logit_scale`."""
        if self.is_frozen:
            return self
        design = self._build_design_matrix(batch)
        _, penalty, logit_scale, theta = tune_penalty(design, target, batch, self.fold_count, PENALTY_GRID)
        return replace(self, penalty=penalty, logit_scale=logit_scale)._with_coefficients(batch, theta)

    def refit(self, batch: FeatureBatch, target: Target, max_steps: int = 25) -> "BasisModel":
        """Return the model fitted to `target` with the current hyperparameters.

        The fit does not start from `theta`, which would retain structure that the labels no longer support.
        """
        if self.is_frozen:
            return self
        design = self._build_design_matrix(batch)
        weights = build_training_weights(batch.fold, self.fold_count)
        needs_warm_start = self.penalty < 0.3 and target.output_count > 1
        start = design.fit(target, weights, 1.0, max_steps=8) if needs_warm_start else None
        theta = design.fit(target, weights, self.penalty, start, max_steps)
        return self._with_coefficients(batch, self.logit_scale * theta)

    def fit_discriminants(
        self,
        batch: FeatureBatch,
        class_count: int,
        labels: Ints,
        row_weights: Floats | float = 1.0,
        shrinkage: float = LDA_SHRINKAGE,
    ) -> "BasisModel":
        """Return a frozen model fitted to `labels` by LDA, which is fast for any `class_count`."""
        weights = build_training_weights(batch.fold, self.fold_count) * row_weights
        columns = self._build_design_matrix(batch).columns
        theta = fit_linear_discriminants(columns, labels, weights, class_count, shrinkage)
        return replace(self, theta=theta, is_frozen=True)

    def _with_coefficients(self, batch: FeatureBatch, theta: Floats) -> "BasisModel":
        """Return a copy with `theta`, and cache its predictions for `batch` from the existing features."""
        model = replace(self, theta=theta)
        batch.get_or_compute(
            model, lambda: select_out_of_fold(self._build_design_matrix(batch).predict(theta), batch.fold)
        )
        return model

    def __call__(self, batch: FeatureBatch) -> Floats:
        """Return out-of-fold logits or values, shape (outputs, rows), cached in `batch`."""
        return batch.get_or_compute(self, lambda: self._predict(batch))

    def _predict(self, batch: FeatureBatch) -> Floats:
        assert self.theta is not None
        predictions = np.empty((self.theta.shape[1], len(batch)), np.float32)
        for fold, theta in enumerate(self.theta):
            rows = np.flatnonzero(batch.fold == fold)
            predictions[:, rows] = self.basis.predict(theta, batch.features.covariates[rows])
        return predictions


def predict_out_of_fold(theta: Floats, columns: Matrix, batch: FeatureBatch) -> Floats:
    """Return `theta[k] @ columns[:, i]` for each row `i` of `batch` and its fold `k`: (outputs, rows)."""
    return select_out_of_fold(DesignMatrix(columns, np.zeros(0)).predict(theta), batch.fold)


def fit_linear_discriminants(
    columns: Floats, labels: Ints, weights: Floats, class_count: int, shrinkage: float = LDA_SHRINKAGE
) -> Floats:
    """Return the coefficients of linear discriminant analysis, shape (heads, classes, columns).

    `columns` has shape (columns, rows) with the intercept last, and `weights` (heads, rows). With class
    means `mu_k`, weighted class counts `n_k` and the shrunk pooled covariance `S`, the logit of class `k` is

        x' S^-1 mu_k - mu_k' S^-1 mu_k / 2 + log n_k
    """
    features, coefficients = np.ascontiguousarray(columns[:-1].T), []
    row_count = len(labels)
    for row_weights in weights:
        membership = sparse.csr_array((row_weights, (labels, np.arange(row_count))), (class_count, row_count))
        counts = membership.sum(axis=1)
        means = (membership @ features) / np.maximum(counts, 1)[:, None]
        residuals = (features - means[labels]) * np.sqrt(row_weights)[:, None]
        covariance = (residuals.T @ residuals).astype(float) / max(row_weights.sum() - (counts > 0).sum(), 1)
        ridge = shrinkage * np.trace(covariance) / max(len(covariance), 1) + 1e-6
        covariance += ridge * np.eye(len(covariance))
        slopes = np.linalg.solve(covariance, means.T).T
        intercepts = np.log(counts + 1e-9) - np.einsum("ij,ij->i", slopes, means) / 2
        coefficients.append(np.column_stack([slopes, intercepts]))
    return np.array(coefficients, np.float32)
