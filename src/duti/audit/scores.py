"""The effect of the fixes on a model, scored on the audited rows and trained on the others."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from duti.audit.design import SamplingDesign
from duti.data.dataset import Dataset
from duti.utils.arrays import Floats, Ints, Matrix

MAX_TRAINING_ROWS = 20_000
MIN_ROWS = 10  # for training, and for scoring
BOOSTING_ROUNDS = 100
LIGHTGBM_PARAMETERS: dict[str, object] = {
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    "deterministic": True,
    "force_col_wise": True,
}


@dataclass(frozen=True)
class ModelScores:
    """The scores of two boosted-tree models against the verdicts, weighted by inverse inclusion probability.

    Attributes
    ----------
    metric : {"accuracy", "mean absolute error"}
        The metric for classification or for regression.
    given : float
        The score of the model trained on the given labels.
    corrected : float
        The score of the model trained on the corrected labels.
    low, high : float
        A paired 90% interval for `corrected - given`.

    Examples
    --------
    >>> scores = ModelScores("accuracy", given=0.8, corrected=0.86, low=0.03, high=0.09)
    >>> scores.low > 0  # the improvement is significant
    True
    """

    # The field names are keys of summary.json.
    metric: str
    given: float
    corrected: float
    low: float
    high: float


def compute_model_scores(
    dataset: Dataset, corrected: Floats, design: SamplingDesign, verdicts: Floats
) -> ModelScores | None:
    """Train on the given and on the `corrected` labels of undrawn training rows; score both on `verdicts`.

    Return None if there are fewer than `MIN_ROWS` training rows or verdicts with a label.
    """
    from duti.data.features.encoder import FeatureEncoder  # slow to import, and a draw does not need it

    rng, has_label = np.random.default_rng(0), ~np.isnan(verdicts)
    undrawn_rows = np.setdiff1d(
        np.flatnonzero(~np.isnan(dataset.given) & ~dataset.is_evaluation), design.rows
    )
    if min(np.count_nonzero(~np.isnan(corrected[undrawn_rows])), has_label.sum()) < MIN_ROWS:
        return None
    train_rows = rng.permutation(undrawn_rows)[:MAX_TRAINING_ROWS]
    test_rows = np.array(design.rows)[has_label]
    rows = np.r_[train_rows, test_rows]
    columns = [column.take(rows) for column in dataset.columns]
    encoder = FeatureEncoder(columns, len(rows), rng)
    features = encoder(columns, len(rows))
    matrix = features.tree_inputs
    if features.sparse_inputs.shape[1]:
        matrix = sparse.csr_matrix(sparse.hstack([matrix, features.sparse_inputs]))
    predictions = np.array(
        [
            _fit_and_predict(dataset, matrix, encoder.categorical_indices, labels[train_rows])
            for labels in (dataset.given, corrected)
        ]
    )
    strata = np.array(design.strata)
    draw_counts, stratum_sizes = np.bincount(strata), np.array(design.stratum_sizes)
    weights = (stratum_sizes / draw_counts)[strata[has_label]]
    is_classification, true_labels = dataset.task == "classification", verdicts[has_label]
    row_scores = (
        (predictions == true_labels) * 1.0 if is_classification else np.abs(predictions - true_labels)
    )
    before, after = np.average(row_scores, axis=1, weights=weights).tolist()
    margin = compute_paired_margin(
        row_scores[1] - row_scores[0], weights, strata[has_label], pseudo_difference=float(is_classification)
    )
    metric = "accuracy" if is_classification else "mean absolute error"
    return ModelScores(metric, before, after, after - before - margin, after - before + margin)


def compute_paired_margin(
    differences: Floats, weights: Floats, strata: Ints, pseudo_difference: float
) -> float:
    """Return the half-width of a stratified 90% t interval for the weighted mean of `differences`.

    Two classifiers may agree on every drawn row and still differ elsewhere. So the variance includes one
    `pseudo_difference` at the largest weight, as in Agresti and Min's interval for paired proportions.
    """
    terms = weights * (differences - np.average(differences, weights=weights))
    groups = [terms[strata == stratum] for stratum in np.unique(strata)]
    variance = sum(len(group) * group.var(ddof=1) if len(group) > 1 else group[0] ** 2 for group in groups)
    standard_error = np.sqrt(variance + (pseudo_difference * weights.max()) ** 2) / weights.sum()
    return float(special.stdtrit(max(len(terms) - len(groups), 1), 0.95) * standard_error)


def _fit_and_predict(
    dataset: Dataset, matrix: Matrix, categorical_indices: list[int], labels: Floats
) -> Floats:
    """Train on the first `len(labels)` rows of `matrix`, skipping NaN labels, and predict the other rows."""
    from duti.learners.trees import load_lightgbm

    lightgbm = load_lightgbm()
    train_rows, test_matrix = np.flatnonzero(~np.isnan(labels)), matrix[len(labels) :]
    train_labels = labels[train_rows]
    classes, class_indices = np.unique(train_labels, return_inverse=True)
    if len(classes) == 1:
        return np.full(test_matrix.shape[0], classes[0])
    is_classification = dataset.task == "classification"
    center, scale = np.median(train_labels), train_labels.std()  # LightGBM stores labels in float32
    parameters = LIGHTGBM_PARAMETERS | {"verbose": -1}
    if is_classification:
        parameters |= {"objective": "multiclass", "num_class": len(classes)}
    else:
        parameters |= {"objective": "l2"}
    target = class_indices if is_classification else (train_labels - center) / scale
    training_set = lightgbm.Dataset(matrix[train_rows], target, categorical_feature=categorical_indices)
    predictions = np.asarray(lightgbm.train(parameters, training_set, BOOSTING_ROUNDS).predict(test_matrix))
    return classes[predictions.argmax(axis=1)] if is_classification else center + scale * predictions
