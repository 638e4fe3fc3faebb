"""Cross-fitting of a user's estimator or pipeline, as the detector's flexible learner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags

from duti.data.dataset import Task
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.adapters.original_rows import OriginalRows
from duti.detect.label_models.base import LabelModel
from duti.errors import DutiError, format_cause
from duti.learners.linear_model import ClassTarget, RegressionTarget, Target
from duti.utils.arrays import Floats, Ints, Mask, Matrix

# A row is not used for training if a second class has this fraction of the best class's likelihood.
MAX_RUNNER_UP_RATIO = 0.25
MIN_SAMPLE_WEIGHT = 0.5  # not every estimator accepts weights, so a row is either used in full or left out
TASK_BY_ESTIMATOR_TYPE: dict[str | None, Task] = {"classifier": "classification", "regressor": "regression"}
INPUT_VALIDATION_ERRORS = (ValueError, TypeError)  # raised by scikit-learn for strings, NaN or sparse input

FeatureGetter = Callable[[FeatureBatch], Any]  # returns the estimator's `X` for a batch


def resolve_task(model: Any, task: Task | None) -> Task | None:
    """Return `task`, or else the task in the model's tags. Raise if they conflict or it is no estimator."""
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise DutiError(
            f"model={model!r} is not an estimator. Give an object with `fit` and `predict`, "
            "such as RandomForestClassifier()."
        )
    estimator_type = get_tags(model).estimator_type if hasattr(model, "__sklearn_tags__") else None
    model_task = TASK_BY_ESTIMATOR_TYPE.get(estimator_type)
    if model_task and task and model_task != task:
        raise DutiError(f"`model` is made for {model_task}, but task={task!r}. Change one of them.")
    return task or model_task


def clone_with_seed(model: Any, seed: int) -> Any:
    """Return an unfitted copy of `model` in which each `random_state` of None is `seed`."""
    copy = clone(model, safe=False)
    params = copy.get_params() if hasattr(copy, "get_params") else {}
    if unseeded := [
        name for name, value in params.items() if name.endswith("random_state") and value is None
    ]:
        copy.set_params(**dict.fromkeys(unseeded, seed))
    return copy


class EstimatorLearner:
    """A learner that fits a clone of `model` for each fold, on the rows of the other folds.

    A pipeline receives the user's original columns, or encoded features if it rejects those. Any other model
    receives encoded features.
    """

    def __init__(self, model: Any, original_rows: OriginalRows, seed: int) -> None:
        self._model, self._classes = clone_with_seed(model, seed), original_rows.table.dataset.classes
        self.notes: list[str] = []
        params = self._model.get_params() if hasattr(model, "get_params") else {}
        # Every classifier accepts classes numbered from 0, but a `class_weight` dictionary needs their names.
        self._needs_class_names = any(
            name.endswith("class_weight") and isinstance(value, dict) for name, value in params.items()
        )
        accepts_sparse = hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.sparse
        has_pipeline = any(isinstance(part, Pipeline) for part in (model, *params.values()))
        self._get_features: FeatureGetter = (
            partial(_get_original_features, original_rows.build_row_getter())
            if has_pipeline
            else partial(_get_encoded_features, include_sparse=accepts_sparse)
        )
        # A pipeline with a column transformer is written for the original columns, so it needs no trial fit.
        self._needs_probe = has_pipeline and not any(
            hasattr(part, "transformers") for part in params.values()
        )

    def __call__(self, sample: TrainingSample, target: Target, _: LabelModel) -> "OutOfFoldPredictor":
        """Cross-fit the model to the hard labels of `target`."""
        labels, is_usable = _to_hard_labels(target)
        try:
            if self._needs_probe:
                self._get_features = self._select_feature_getter(sample, is_usable, labels)
                self._needs_probe = False
            models = {
                fold: self._fit(sample, np.flatnonzero(is_usable & (sample.fold != fold)), labels)
                for fold in range(sample.fold.max() + 1)
            }
        except Exception as error:  # the model is the user's code, and may raise anything
            raise _make_model_error("fitted", error) from error
        return OutOfFoldPredictor(models, self._get_features, target.output_count)

    def _select_feature_getter(
        self, sample: TrainingSample, is_usable: Mask, labels: NDArray[Any]
    ) -> FeatureGetter:
        """Switch to encoded features if the original columns are not all numeric and fail a trial fit."""
        if _is_numeric_matrix(self._get_features(sample)):
            return self._get_features
        try:
            self._fit(sample, np.flatnonzero(is_usable), labels)
        except INPUT_VALIDATION_ERRORS as error:
            self.notes.append(
                "Gave the model encoded features, because it failed on the table's columns "
                f"({format_cause(error)})."
            )
            return partial(_get_encoded_features, include_sparse=False)
        return self._get_features

    def _fit(self, sample: TrainingSample, rows: Ints, labels: NDArray[Any]) -> "FittedEstimator":
        """Fit a clone of the model on `rows` of `sample`."""
        model, features = clone(self._model, safe=False), self._get_features(sample.take(rows))
        if not len(self._classes):  # regression
            model.fit(features, labels[rows])
            return FittedEstimator(model, None)
        present_classes, dense_codes = np.unique(labels[rows], return_inverse=True)
        if len(present_classes) == 1:
            return FittedEstimator(None, present_classes)
        if self._needs_class_names:
            model.fit(features, self._classes[labels[rows]])
            class_names = self._classes.tolist()
            return FittedEstimator(model, np.array([class_names.index(name) for name in model.classes_]))
        model.fit(features, dense_codes)
        return FittedEstimator(model, present_classes)


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """The model of one fold, whose training rows may lack some of the dataset's classes."""

    model: Any  # None if its training rows had only one class
    classes: Ints | None  # the class code of each output of `model`; None for regression

    def predict(self, features: Any, row_count: int, output_count: int) -> Floats:
        """Return class probabilities or regression values, of shape (row_count, output_count)."""
        if self.classes is None:
            return np.asarray(self.model.predict(features), float).reshape(row_count, 1)
        probabilities = np.zeros((row_count, output_count))
        probabilities[:, self.classes] = (
            1 if self.model is None else self._predict_probabilities(features, len(self.classes))
        )
        return probabilities

    def _predict_probabilities(self, features: Any, class_count: int) -> Floats:
        """Use `predict_proba`, else the softmax of `decision_function`, else one-hot `predict`."""
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(features)
        if hasattr(self.model, "decision_function"):
            scores = self.model.decision_function(features)
            return softmax(np.column_stack([-scores, scores]) if scores.ndim == 1 else scores, axis=1)
        predicted = np.asarray(self.model.predict(features))
        return (predicted[:, None] == getattr(self.model, "classes_", np.arange(class_count))).astype(float)


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictor:
    """Predicts each row with the model that was fitted without that row's fold."""

    models: dict[int, FittedEstimator]  # by held-out fold
    get_features: FeatureGetter
    output_count: int

    def __call__(self, batch: FeatureBatch) -> Floats:
        """Return predictions of shape (output_count, rows)."""
        predictions = np.empty((len(batch), self.output_count))
        for fold in np.unique(batch.fold).tolist():
            rows = np.flatnonzero(batch.fold == fold)
            model = self.models.get(fold, self.models[0])  # every model held out a fold that the sample lacks
            try:
                features = self.get_features(batch.take(rows))
                predictions[rows] = model.predict(features, len(rows), self.output_count)
            except Exception as error:
                raise _make_model_error("used on held-out rows", error) from error
        if not np.isfinite(predictions).all():
            raise DutiError("The model predicted NaN or infinity. Give one that predicts every row.")
        return predictions.T


def _to_hard_labels(target: Target) -> tuple[NDArray[Any], Mask]:
    """Return each row's class code or numeric label, and the mask of the rows to train on."""
    is_usable = target.row_weights >= MIN_SAMPLE_WEIGHT
    if isinstance(target, ClassTarget):
        is_plausible = target.likelihood >= MAX_RUNNER_UP_RATIO * target.likelihood.max(axis=0)
        return target.likelihood.argmax(axis=0), is_usable & (is_plausible.sum(axis=0) == 1)
    assert isinstance(target, RegressionTarget)
    return target.values, is_usable


def _is_numeric_matrix(features: Any) -> bool:
    try:
        check_array(features, input_name="X")
    except INPUT_VALIDATION_ERRORS:
        return False
    return bool(np.asarray(features).dtype.kind in "biuf")  # `check_array` accepts strings of digits


def _get_original_features(get_rows: Callable[[Ints], Any], batch: FeatureBatch) -> Any:
    return get_rows(batch.rows)


def _get_encoded_features(batch: FeatureBatch, include_sparse: bool) -> Matrix:
    """Return the dense covariates, followed by the sparse features if `include_sparse`."""
    covariates, sparse_inputs = batch.features.covariates, batch.features.sparse_inputs
    if not (include_sparse and sparse_inputs.shape[1]):
        return covariates
    matrix = sparse.hstack([covariates, sparse_inputs], format="csr")
    # scikit-learn's trees and liblinear reject 64-bit indices.
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _make_model_error(action: str, error: Exception) -> DutiError:
    return DutiError(
        f"The model could not be {action} ({format_cause(error)}). Check that it runs under "
        "cross-validation on the table's columns, without the label, the id and the ignored columns."
    )
