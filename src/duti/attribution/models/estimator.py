"""A scikit-learn estimator or pipeline, which is refitted whole."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from duti.attribution.influence.implicit import compute_linear_effects
from duti.attribution.influence.leaves import compute_leaf_effects, find_leaves
from duti.attribution.influence.neighbors import compute_neighbor_effects
from duti.attribution.influence.query import InfluenceQuery
from duti.attribution.influence.surrogate import compute_surrogate_effects
from duti.data.labels.codec import LabelCodec
from duti.detect.adapters.estimator import INPUT_VALIDATION_ERRORS, FittedEstimator, clone_with_seed
from duti.errors import DutiError, translate_errors
from duti.learners.kernels import center_and_add_intercept
from duti.utils.arrays import Floats, Ints

MIN_PENALTY = 1e-8  # keeps the Hessian of an unpenalized model invertible
MIN_PROBABILITY = 1e-30  # keeps a logit finite

RowGetter = Callable[[Ints], Any]


class EstimatorModel:
    """A `RefittableModel` for an estimator, which may be fitted and is never modified.

    It receives the user's own columns or, if it is unfitted and rejects them, the encoded features.
    """

    refitted_part = "your model"

    def __init__(
        self, estimator: Any, codec: LabelCodec, get_original: RowGetter, get_encoded: RowGetter, seed: int
    ) -> None:
        self._original = estimator if _is_fitted(estimator) else None
        self._template = clone_with_seed(estimator, seed)
        self._codec, self._seed = codec, seed
        self._get_features, self._get_encoded = get_original, get_encoded

    def fit(self, rows: Ints, labels: Floats) -> "EstimatorFit":
        class_names = np.array(self._codec.classes.tolist())
        y = class_names[labels.astype(int)] if len(class_names) else labels
        estimator = clone(self._template, safe=False)
        with _translate_errors("fitted"):
            try:
                estimator.fit(self._get_features(rows), y)
            except INPUT_VALIDATION_ERRORS:
                if self._original is not None or self._get_features is self._get_encoded:
                    raise
                self._get_features = self._get_encoded
                self.refitted_part = "your model (on encoded features: it rejects the table's columns)"
                return self.fit(rows, labels)
        return self._wrap_estimator(estimator, rows)

    def predict_original(self, rows: Ints) -> Floats | None:
        return None if self._original is None else self._wrap_estimator(self._original, rows).predict(rows)

    def _wrap_estimator(self, estimator: Any, rows: Ints) -> "EstimatorFit":
        class_count, codes = len(self._codec.classes), None
        if class_count:
            codes = self._codec.encode(list(getattr(estimator, "classes_", self._codec.classes)))[1]
            if not (codes < class_count).all():
                raise DutiError(
                    f"model.classes_ is {estimator.classes_}, and the table's classes are "
                    f"{self._codec.classes}. Give the labels that the model was trained on."
                )
        fitted = FittedEstimator(estimator, None if codes is None else codes.astype(int))
        return EstimatorFit(
            fitted, rows, max(class_count, 1), self._get_features, self._get_encoded, self._seed
        )


@dataclass(frozen=True, eq=False)
class EstimatorFit:
    """A `Fit` whose influence method is chosen by the final estimator's family."""

    fitted: FittedEstimator
    training_rows: Ints
    output_count: int
    get_features: RowGetter
    get_encoded: RowGetter
    seed: int

    def predict(self, rows: Ints) -> Floats:
        with _translate_errors("used on the failures"):
            return self.fitted.predict(self.get_features(rows), len(rows), self.output_count)

    def compute_effects(self, query: InfluenceQuery) -> Floats:
        estimator, features = _unwrap_estimator(self.fitted.model, self.get_features(query.rows))
        if hasattr(estimator, "kneighbors"):
            failure_features = _unwrap_estimator(self.fitted.model, self.get_features(query.failure_rows))[1]
            return compute_neighbor_effects(query, estimator, failure_features, self.training_rows)
        if (leaves := find_leaves(estimator, features)) is not None:
            return compute_leaf_effects(query, leaves)
        outputs, is_regression = self.predict(query.rows), self.fitted.classes is None
        if not (isinstance(estimator, LogisticRegression) or (is_regression and hasattr(estimator, "coef_"))):
            return compute_surrogate_effects(query, self.get_encoded(query.rows), outputs, self.seed)
        (phi,) = center_and_add_intercept([check_array(features, accept_sparse="csr")])
        outputs = outputs if is_regression else np.log(np.maximum(outputs, MIN_PROBABILITY))
        return compute_linear_effects(
            query, phi, outputs, _get_total_penalty(estimator) / len(self.training_rows)
        )


def _unwrap_estimator(estimator: Any, features: Any) -> tuple[Any, Any]:
    """Return the final estimator inside any pipelines and searches, and its own input for `features`."""
    if hasattr(estimator, "best_estimator_"):
        return _unwrap_estimator(estimator.best_estimator_, features)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            features = step.transform(features) if hasattr(step, "transform") else features
        return _unwrap_estimator(estimator[-1], features)
    return estimator, features


def _get_total_penalty(estimator: Any) -> float:
    """Return `n lam` for a linear `estimator`. Any penalty is taken for a ridge penalty of its strength."""
    if isinstance(estimator, LogisticRegression):
        # With two classes scikit-learn penalizes the logits' difference, whose square is twice their squares.
        inverse_penalty = estimator.C_ if hasattr(estimator, "C_") else estimator.C
        penalty = (2 if len(estimator.classes_) == 2 else 1) / np.mean(inverse_penalty)
    else:
        penalty = np.mean(getattr(estimator, "alpha_", getattr(estimator, "alpha", 0)))
    return max(float(penalty), MIN_PENALTY)


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, AttributeError):  # the latter if it lacks scikit-learn's tags
        return False
    return True


def _translate_errors(action: str) -> AbstractContextManager[None]:
    return translate_errors(
        f"The model could not be {action}",
        "It receives the table's columns, without the label, the id and the ignored columns.",
    )
