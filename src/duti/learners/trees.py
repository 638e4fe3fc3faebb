"""Gradient-boosted trees for any `Target`, with one LightGBM model per fold."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from duti.errors import DutiError
from duti.learners.linear_model import Target
from duti.utils.arrays import Floats, Ints
from duti.utils.threads import map_in_threads

BOOSTING_ROUNDS = 40  # nearly as accurate as twice as many rounds at half the learning rate
MAX_TREE_COLUMNS = 200  # in a wider table, each model screens the columns on its own training rows
LIGHTGBM_PARAMETERS = {
    "objective": "none",
    "learning_rate": 0.27,
    "max_depth": 5,  # prediction time grows with depth, and dominates on a large table
    "lambda_l2": 3.0,
    "feature_fraction": 0.6,
    "max_bin": 127,
    "bin_construct_sample_cnt": 5000,
    "min_data_per_group": 30,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "deterministic": True,
    "num_threads": 1,  # the folds run in parallel instead, which scales better and is exactly reproducible
    "verbose": -1,
}


def load_lightgbm() -> ModuleType:
    """Import and return LightGBM. Its wheels need the system's OpenMP library, which pip cannot install."""
    try:
        import lightgbm
    except OSError as error:
        raise DutiError(
            f"LightGBM cannot be loaded: {error}. Install OpenMP: `brew install libomp` on macOS, "
            "`apt install libgomp1` on Debian or Ubuntu, `dnf install libgomp` on Fedora."
        ) from error
    return lightgbm


def _screen_columns(features: Floats, gradients: Floats, categorical_columns: Sequence[int]) -> Ints:
    """Return the sorted indices of the categorical columns and those most correlated with `gradients`."""
    centered = np.nan_to_num(features)
    centered -= centered.mean(axis=0)
    scores = np.square(gradients @ centered).sum(axis=0) / (np.square(centered).sum(axis=0) + 1e-12)
    scores[list(categorical_columns)] = np.inf
    return np.sort(np.argsort(-scores, kind="stable")[:MAX_TREE_COLUMNS])


class BoostedTrees:
    """Cross-fitted boosted trees: model `k` is trained with `fold_weights[k]` and predicts only fold `k`.

    `features` has shape (rows, columns) and `fold_weights` (folds, rows). Boosting starts from
    `initial_prediction`, shape (outputs,).
    """

    def __init__(
        self,
        features: Floats,
        categorical_columns: Sequence[int],
        target: Target,
        fold_weights: Floats,
        initial_prediction: Floats,
        seed: int,
    ) -> None:
        lightgbm = load_lightgbm()
        self._initial_prediction = initial_prediction[:, None].astype(np.float32)
        # Two classes need only one logit.
        self._boosted_output_count = 1 if target.output_count == 2 else target.output_count
        leaf_count = int(np.clip(np.sqrt(len(features)) / 4, 6, 24))
        parameters = LIGHTGBM_PARAMETERS | {
            "num_leaves": leaf_count,
            "num_class": self._boosted_output_count,
            "seed": seed,
        }

        def train_fold(weights: Floats) -> tuple[Any, Ints]:
            """Return the model, or None if there is nothing to learn, and the indices of its columns."""
            rows = np.flatnonzero(weights)
            fold_target, weights = target.take(rows), weights[rows].astype(np.float32)
            columns: Ints = np.arange(features.shape[1])
            if len(rows) < 2:  # for example, when all other rows are duplicates and so share this fold
                return None, columns
            if len(columns) > MAX_TREE_COLUMNS:
                gradients = fold_target.compute_derivatives(self._to_predictions(np.zeros((len(rows), 1))))[0]
                columns = _screen_columns(features[rows], gradients, categorical_columns)
            categorical_indices = np.flatnonzero(np.isin(columns, categorical_columns)).tolist()
            training_set = lightgbm.Dataset(
                features[rows].take(columns, axis=1),
                np.zeros(len(rows)),
                categorical_feature=categorical_indices,
                params=parameters,
            ).construct()
            if not any(training_set.feature_num_bin(index) > 1 for index in range(len(columns))):
                return None, columns  # LightGBM rejects a dataset that it cannot split

            def compute_gradient_and_hessian(raw_scores: Floats, _: object) -> list[Floats]:
                return [
                    (weights * derivative[-self._boosted_output_count :]).T.squeeze()
                    for derivative in fold_target.compute_derivatives(self._to_predictions(raw_scores))
                ]

            fold_parameters = parameters | {"objective": compute_gradient_and_hessian}
            return lightgbm.train(fold_parameters, training_set, BOOSTING_ROUNDS), columns

        self._models = list(map_in_threads(train_fold, fold_weights))

    def _to_predictions(self, raw_scores: Floats) -> Floats:
        """Add the initial prediction to LightGBM's `raw_scores`; return shape (outputs, rows)."""
        predictions = np.repeat(self._initial_prediction, len(raw_scores), axis=1)
        predictions[-self._boosted_output_count :] += raw_scores.T
        return predictions

    def __call__(self, features: Floats, fold_indices: Ints) -> Floats:
        """Return out-of-fold logits or values, shape (outputs, rows)."""
        predictions = np.repeat(self._initial_prediction, len(features), axis=1)
        for fold, (model, columns) in enumerate(self._models):
            rows = np.flatnonzero(fold_indices == fold)
            if len(rows) and model is not None:
                predictions[:, rows] = self._to_predictions(
                    model.predict(features[rows].take(columns, axis=1), raw_score=True, num_threads=1)
                )
        return predictions
