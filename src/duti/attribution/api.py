"""The public function `explain`."""

import logging
from collections.abc import Sequence
from functools import partial
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np

from duti.api import debug
from duti.attribution.engine import AttributionOptions, attribute_failures
from duti.attribution.explanation import Explanation
from duti.attribution.models.base import RefittableModel
from duti.attribution.models.estimator import EstimatorModel
from duti.attribution.models.linear import create_kernel_model, create_last_layer_model
from duti.attribution.refitting import find_training_rows
from duti.attribution.thumbnails import TensorThumbnails
from duti.data.failures import TrustedWithFailures
from duti.data.features.encoder import FeatureMatrices
from duti.detect.adapters.estimator import resolve_task
from duti.detect.adapters.network import UserNetwork, get_source_indices
from duti.detect.adapters.original_rows import OriginalRows
from duti.detect.adapters.predictions import PrecomputedPredictor
from duti.detect.detector import AutoDetector
from duti.errors import DutiError
from duti.learners.network import is_network
from duti.result import Result
from duti.utils.validation import make_argument_error, parse_integer, parse_strings

log = logging.getLogger("duti")


def explain(
    train: Any,
    label: Any = None,
    failures: Any = None,
    *,
    model: Any = None,
    max_rows: int = 10,
    trusted: Any = None,
    tolerance: float | None = None,
    predictions: Any = None,
    ignore: Sequence[str] = (),
    seed: int = 0,
    **options: Any,
) -> Explanation:
    """Find the wrong training labels that cause a model's failures, and refit the model to check them.

    Parameters
    ----------
    train, label
        The training set, as in `debug`. With a network, also a tensor and its labels, or a `Dataset`.
    failures : data frame, path, (X, y) or Dataset
        Rows that the model gets wrong, with their true labels, in any form that `trusted` has in `debug`.
    model : estimator or torch.nn.Module, optional
        A scikit-learn estimator or pipeline, fitted or not, or a trained network. It is never modified: up to
        four copies are fitted, or of a network the last layer. By default, duti's kernel learner.
    max_rows : int, default=10
        The maximum number of training rows to cite for one failure.
    trusted : data frame, path, (X, y) or Dataset, optional
        Other trusted rows. They help to find wrong labels, and the refit is checked on them too.
    tolerance : float, optional
        For regression, the largest absolute error that counts as right. By default, twice the standard
        deviation of an ordinary error, and at most half of a failure's own error.
    predictions : array, data frame or path, optional
        In place of `model`, its out-of-fold predictions as in `debug`, followed by those for the failures.
        Such a model cannot be refitted, so the fixes are estimates.
    ignore, seed, **options
        As in `debug`, with its other keywords, such as `id`, `task` and `embed`.

    Returns
    -------
    Explanation

    Raises
    ------
    DutiError
        If the input is invalid, or the model cannot be fitted to it.

    Examples
    --------
    >>> import duti, numpy as np
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
    >>> y = np.repeat(["cat", "dog"], 50)
    >>> y[7] = "dog"
    >>> explanation = duti.explain(X, y, ([[0.14]], ["cat"]), model=KNeighborsClassifier(1))
    >>> explanation.headline
    'Relabelling 1 row fixes your failure.'
    >>> explanation.causes.select("failure", "id", "given_label", "suggested_label").row(0)
    (0, 7, 'dog', 'cat')
    """
    if failures is None:
        raise DutiError(
            "failures is missing. Give the rows that the model gets wrong, with their true labels."
        )
    max_rows = parse_integer("max_rows", max_rows, minimum=1)
    if not (tolerance is None or (isinstance(tolerance, Real) and 0 < float(tolerance) < np.inf)):
        raise make_argument_error("tolerance", tolerance, "a positive number")
    trusted, task = TrustedWithFailures(trusted, failures), options.pop("task", None)
    if is_network(model):
        model = UserNetwork.from_arguments(model, train, label, trusted)
        train, label, trusted, task = model.train, model.label, model.trusted, task or model.task
    elif model is not None:
        task = resolve_task(model, task)
    # In the detector an estimator would cost a fit for each fold, and a network a second search.
    network = model if isinstance(model, UserNetwork) and model.has_reduced_inputs else None
    keywords = {"task": task, "model": network, "predictions": predictions, "ignore": ignore, "seed": seed}
    result = debug(train, label, trusted, **keywords, **options)
    original_rows = OriginalRows(result.table, train, parse_strings("ignore", ignore))
    return explain_result(
        result, original_rows, AttributionOptions(max_rows, tolerance, seed), model, predictions
    )


def explain_result(
    result: Result,
    original_rows: OriginalRows,
    options: AttributionOptions,
    model: Any = None,
    predictions: Any = None,
) -> Explanation:
    """Explain the failures among the trusted rows of `result`. `original_rows` precede any verdict."""
    assert isinstance(result.detector, AutoDetector)
    dataset, detector = result.table.dataset, result.detector.model
    if options.tolerance and dataset.task == "classification":
        raise DutiError("A tolerance applies to numeric labels, and these are classes. Leave it out.")
    if not np.isin(dataset.failure_rows, dataset.trusted.rows[~np.isnan(dataset.trusted.labels)]).any():
        raise DutiError(
            " ".join(["None of the failures has a usable label.", *result.table.alarms, *dataset.notes])
        )
    log.info("Tracing the failures to training rows")
    encoder, rows = detector.batch_encoder, np.arange(dataset.columns[0].values.shape[0])
    features = encoder.encoder(list(encoder.select_columns(dataset, rows).values()), len(rows))
    refittable = _create_model(result, original_rows, features, model, predictions, options.seed)
    attribution = attribute_failures(
        dataset, result.findings, detector, features.standardized, refittable, options
    )
    has_tensors = isinstance(model, UserNetwork) and model.parts
    thumbnails = TensorThumbnails(model, get_source_indices(original_rows)) if has_tensors else None
    return Explanation(result, attribution, thumbnails)


def _create_model(
    result: Result,
    original_rows: OriginalRows,
    features: FeatureMatrices,
    model: Any,
    predictions: Any,
    seed: int,
) -> RefittableModel:
    dataset = result.table.dataset
    if isinstance(model, UserNetwork):
        return create_last_layer_model(dataset, model.linearize(original_rows), find_training_rows(dataset))
    if model is not None:
        getters = original_rows.build_row_getter(), partial(getitem, features.covariates)
        return EstimatorModel(model, result.table.schema.label_codec, *getters, seed)
    if predictions is not None:
        predictions = PrecomputedPredictor(predictions, original_rows).matrix
    return create_kernel_model(dataset, features.standardized, find_training_rows(dataset), predictions, seed)
