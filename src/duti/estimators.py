"""scikit-learn estimators that correct their training labels before they fit."""

import inspect
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_method_params,
    assert_all_finite,
    check_array,
    check_is_fitted,
    column_or_1d,
    has_fit_parameter,
)

from duti.api import debug
from duti.data.dataset import Task
from duti.data.inputs import TRUSTED_TABLE_NAME
from duti.detect.adapters.estimator import resolve_task
from duti.errors import DutiError
from duti.findings.corrections import protect_evaluation_rows
from duti.findings.types import Findings
from duti.io.in_memory import is_frame
from duti.utils.arrays import Floats, Ints

SAMPLE_WEIGHT = "sample_weight"
ROUTED_METHODS = ("fit", "predict", "predict_proba", "predict_log_proba", "decision_function")
# Both thresholds apply only when few rows are trusted.
MIN_REPLACEMENT_PROBABILITY = 0.9  # of a regression target; a less suspect one may just be in the tail
MIN_UNTRUSTED_ROWS = 50  # in a smaller table, any label can look wrong by chance
TRANSFORM_ADVICE = (
    "As a pipeline's last step, X_trusted must pass through the earlier steps too: enable metadata routing "
    'and build it with Pipeline(steps, transform_input=["X_trusted"]), or wrap the whole pipeline instead.'
)


def _available_if_estimator_has(method: str) -> Any:
    """Return a decorator that exposes a method only if the wrapped estimator has `method`."""
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), method))


def _find_weight_parameter(estimator: Any) -> str | None:
    """Return the name under which `estimator.fit` takes sample weights, or None if it takes none."""
    if has_fit_parameter(estimator, SAMPLE_WEIGHT):
        return SAMPLE_WEIGHT
    if get_config()["enable_metadata_routing"]:
        return SAMPLE_WEIGHT if get_routing_for_object(estimator).consumes("fit", [SAMPLE_WEIGHT]) else None
    if isinstance(estimator, Pipeline):
        step_name, last_step = estimator.steps[-1]
        step_parameter = _find_weight_parameter(last_step)
        return step_parameter and f"{step_name}__{step_parameter}"
    # A hyperparameter search forwards its fit parameters to the estimator that it tunes.
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return _find_weight_parameter(estimator.estimator) if is_search else None


def _build_weighted_labels(
    findings: Findings, given: NDArray[Any], corrected: NDArray[Any], task: Task, can_repeat_rows: bool
) -> tuple[Ints, NDArray[Any], Floats]:
    """Return the row indices, labels and weights to fit on.

    A changed or probably wrong label is weighted by its probability of being correct. With few trusted rows,
    random label noise cannot be distinguished from hard examples, and a model that sees no hard examples is
    overconfident. So a flagged row then gets a soft label: it occurs twice, once with each class. A grossly
    wrong regression target would distort the fit at any weight, so it is replaced if it is almost certainly
    wrong, and otherwise kept.
    """
    rows, flagged, probability = np.arange(len(given)), findings.flagged, findings.probability.astype(float)
    if not findings.has_few_trusted:
        unflagged_weights = np.where(probability > 0.5, 1 - probability, 1)
        return rows, corrected, np.where(flagged, probability, unflagged_weights)
    if len(rows) < MIN_UNTRUSTED_ROWS:
        return rows, given, np.ones(len(rows))
    if task == "regression":
        flagged = flagged & (probability >= MIN_REPLACEMENT_PROBABILITY)
        corrected = np.where(flagged, corrected, given)
    repeated_rows = rows[flagged & (probability < 1) & (can_repeat_rows and task == "classification")]
    weights = np.r_[np.where(flagged, probability, 1), 1 - probability[repeated_rows]]
    return np.r_[rows, repeated_rows], np.concatenate([corrected, given[repeated_rows]]), weights


class _BaseDebuggedEstimator(MetaEstimatorMixin, BaseEstimator):
    """The implementation that `DebuggedClassifier` and `DebuggedRegressor` share."""

    _task: ClassVar[Task]
    # Trusted rows have no other use, so routing sends them here without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"X_trusted": True, "y_trusted": True}

    def __init__(self, estimator: Any, *, seed: int = 0, new_labels: Sequence[Any] = ()) -> None:
        self.estimator = estimator
        self.seed = seed
        self.new_labels = new_labels

    def fit(
        self,
        X: Any,
        y: Any,
        X_trusted: Any = None,
        y_trusted: Any = None,
        sample_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Correct the labels `y` with `duti.debug`, then fit a clone of `estimator` on them.

        Each changed or probably wrong label is weighted by its probability, if `estimator` takes weights.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The training features.
        y : array-like of shape (n_samples,)
            The training labels, some of which may be wrong.
        X_trusted : array-like, sparse matrix or DataFrame of shape (n_trusted, n_features), default=None
            The features of rows whose labels are known to be correct. They guide the debugging, and
            `estimator` is not fitted on them.
        y_trusted : array-like of shape (n_trusted,), default=None
            The labels of `X_trusted`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for `estimator`, which are multiplied by the labels' weights. Debugging ignores them.
        **params : dict
            Other parameters of `estimator.fit`, such as `groups`. With metadata routing, `estimator` must
            have requested them. Debugging ignores them.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        DutiError
            If only one of `X_trusted` and `y_trusted` is given, if `estimator` does not take `sample_weight`
            or one of `params`, or if `duti.debug` rejects the data.
        """
        resolve_task(self.estimator, self._task)
        params = self._route_params("fit", params)
        if (X_trusted is None) != (y_trusted is None):
            raise DutiError("Got only one of X_trusted and y_trusted. Pass both, or neither.")
        if y is None:
            raise DutiError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = column_or_1d(y, dtype=float if self._task == "regression" else None, warn=True)
        assert_all_finite(y, input_name="y")
        if len(y) == 1:
            raise DutiError("y has only 1 sample, so there are no labels to compare. Add rows.")
        if self._task == "classification":
            check_classification_targets(y)
        weight_parameter = _find_weight_parameter(self.estimator)
        if weight_parameter in params:  # such as model__sample_weight, for a pipeline
            if sample_weight is not None:
                raise DutiError(f"Got both sample_weight and {weight_parameter}. Pass only one.")
            sample_weight = params.pop(weight_parameter)
        user_weights: Floats = np.ones(len(y))
        if sample_weight is not None:
            user_weights = self._validate_sample_weight(sample_weight, len(y), weight_parameter)
        trusted = None if X_trusted is None else (self._validate_features(X_trusted), y_trusted)
        try:
            # As in scikit-learn, each distinct value is a class: none is missing, and case matters.
            self.result_ = debug(
                self._validate_features(X),
                y,
                trusted,
                task=self._task,
                seed=self.seed,
                missing=(),
                match_case=True,
                new_labels=self.new_labels,
            )
        except DutiError as error:
            if TRUSTED_TABLE_NAME in str(error) and "new_labels" not in str(error):
                raise DutiError(f"{error} {TRANSFORM_ADVICE}") from error
            raise
        for alarm in self.result_.table.alarms:
            warnings.warn(alarm, stacklevel=2)
        labels = self.result_.corrected(accept_flagged=True)
        can_repeat_rows = weight_parameter is not None and not get_tags(self).input_tags.pairwise
        findings = protect_evaluation_rows(self.result_.table.dataset, (), self.result_.findings)[1]
        assert findings
        rows, labels, weights = _build_weighted_labels(findings, y, labels, self._task, can_repeat_rows)
        if len(rows) > len(y):
            params = _check_method_params(X, params, indices=rows)
            X = _safe_indexing(indexable(X)[0], rows)
        has_weights = sample_weight is not None or (weights != 1).any()
        weight_params = (
            {weight_parameter: user_weights[rows] * weights} if weight_parameter and has_weights else {}
        )
        self.estimator_ = clone(self.estimator).fit(X, labels, **params, **weight_params)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Route each method's metadata to the same method of `estimator`."""
        self_request = get_routing_for_object(self._get_metadata_request())  # a copy
        if self_request.fit.requests.get(SAMPLE_WEIGHT) is None:  # then the request of `estimator` decides
            self_request.fit.add_request(
                param=SAMPLE_WEIGHT, alias=_find_weight_parameter(self.estimator) is not None
            )
        mapping = MethodMapping()
        for method in ROUTED_METHODS:
            mapping.add(caller=method, callee=method)
        router = MetadataRouter(owner=self).add_self_request(self_request)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def _route_params(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments for `method` of `estimator`, or raise if it would not take them."""
        if not params:
            return params
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, method, **params)["estimator"][method])
        try:
            estimator = getattr(self, "estimator_", self.estimator)
            inspect.signature(getattr(estimator, method)).bind_partial(**params)
        except TypeError as error:
            raise DutiError(
                f"{type(self.estimator).__name__}.{method} {error}. Omit it, or wrap an estimator that "
                "takes it, as GridSearchCV(cv=GroupKFold()) takes groups."
            ) from error
        return params

    def _validate_sample_weight(
        self, sample_weight: Any, row_count: int, weight_parameter: str | None
    ) -> Floats:
        """Return `sample_weight` as floats of shape (row_count,). A scalar applies to every row."""
        if weight_parameter is None:
            raise DutiError(
                f"{type(self.estimator).__name__} takes no sample_weight. Omit it, or wrap an estimator that "
                "does. With metadata routing, request it with set_fit_request(sample_weight=True)."
            )
        try:
            weights = np.asarray(sample_weight, float)
        except (TypeError, ValueError) as error:
            raise DutiError(f"sample_weight must hold numbers: {error}.") from error
        if weights.shape not in ((), (row_count,)) or not np.isfinite(weights).all():
            raise DutiError(
                f"sample_weight must hold {row_count:,} finite numbers, one per row; got shape "
                f"{weights.shape} with {(~np.isfinite(weights)).sum():,} non-finite."
            )
        return np.broadcast_to(weights, row_count)

    def _validate_features(self, X: Any) -> Any:
        """Return `X` in a form that `duti.debug` takes. Only text may be one-dimensional."""
        if is_frame(X) or is_pandas_series(X):
            return X
        holds_text = not sparse.issparse(X) and np.asarray(X).dtype.kind in "OU"
        return check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_2d=not holds_text
        )

    def predict(self, X: Any, **params: Any) -> Any:
        """Predict labels with the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The features.
        **params : dict
            Passed to `estimator_.predict`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels.
        """
        check_is_fitted(self)
        return self.estimator_.predict(X, **self._route_params("predict", params))

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags


class DebuggedClassifier(ClassifierMixin, _BaseDebuggedEstimator):
    """A classifier that corrects its training labels before it fits `estimator`.

    Parameters
    ----------
    estimator : estimator
        A scikit-learn classifier, or a pipeline or hyperparameter search that ends in one.
    seed : int, default=0
        The seed for `duti.debug`.
    new_labels : sequence, default=()
        The classes in `y_trusted` that `y` lacks. No other new class is fitted.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone of `estimator`.
    result_ : Result
        The result of `duti.debug` on the training labels.
    classes_ : ndarray of shape (n_classes,)
        The classes of `estimator_`.
    n_features_in_ : int
        The number of features that `estimator_` saw in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` had column names.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, truth = make_blobs(300, centers=[[0, 0], [9, 9]], random_state=0)
    >>> given = truth ^ (np.arange(300) % 30 == 7)
    >>> DebuggedClassifier(DecisionTreeClassifier()).fit(X, given).score(X, truth)
    1.0
    """

    _task = "classification"

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @_available_if_estimator_has("predict_proba")
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Predict class probabilities with the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The features.
        **params : dict
            Passed to `estimator_.predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X, **self._route_params("predict_proba", params))

    @_available_if_estimator_has("predict_log_proba")
    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """Predict class log probabilities with the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The features.
        **params : dict
            Passed to `estimator_.predict_log_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict_log_proba(X, **self._route_params("predict_log_proba", params))

    @_available_if_estimator_has("decision_function")
    def decision_function(self, X: Any, **params: Any) -> Any:
        """Compute the decision function of the fitted estimator.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The features.
        **params : dict
            Passed to `estimator_.decision_function`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The scores.
        """
        check_is_fitted(self)
        return self.estimator_.decision_function(X, **self._route_params("decision_function", params))


class DebuggedRegressor(RegressorMixin, _BaseDebuggedEstimator):
    """A regressor that corrects its training targets before it fits `estimator`.

    Parameters
    ----------
    estimator : estimator
        A scikit-learn regressor, or a pipeline or hyperparameter search that ends in one.
    seed : int, default=0
        The seed for `duti.debug`.
    new_labels : sequence, default=()
        Meant for `DebuggedClassifier`; a regression target has no classes to declare.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone of `estimator`.
    result_ : Result
        The result of `duti.debug` on the training labels.
    n_features_in_ : int
        The number of features that `estimator_` saw in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` had column names.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(200, 1))
    >>> truth = 10 * X[:, 0] + rng.normal(0, 0.1, 200)
    >>> given = truth + 50 * (np.arange(200) % 40 == 7)
    >>> model = DebuggedRegressor(LinearRegression()).fit(X[50:], given[50:], X[:50], truth[:50])
    >>> model.score(X, truth) > 0.99
    True
    """

    _task = "regression"
