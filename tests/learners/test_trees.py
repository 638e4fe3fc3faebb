import sys

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from duti.errors import DutiError
from duti.learners.linear_model import ClassTarget, RegressionTarget
from duti.learners.trees import MAX_TREE_COLUMNS, BoostedTrees, load_lightgbm

ROW_COUNT = 600
FOLD_INDICES = np.arange(ROW_COUNT) % 2
ONES = np.ones(ROW_COUNT, np.float32)
FEATURES = np.random.default_rng(0).uniform(-1, 1, (ROW_COUNT, 3)).astype(np.float32)
TRUE_VALUES = 2.0 * (FEATURES[:, 0] > 0) + np.abs(FEATURES[:, 1])


def predict_out_of_fold(features, target, categorical_columns=()):
    weights = np.not_equal(FOLD_INDICES, [[0], [1]]) * target.row_weights
    return BoostedTrees(features, categorical_columns, target, weights, np.zeros(target.output_count), 0)(
        features, FOLD_INDICES
    )


def make_regression_target(labels):
    return RegressionTarget(labels.astype(np.float32), ONES, 1.0)


def test_regression_error_is_close_to_scikit_learn():
    noisy = TRUE_VALUES + np.random.default_rng(1).normal(0, 0.2, ROW_COUNT)
    reference = HistGradientBoostingRegressor().fit(FEATURES[1::2], noisy[1::2]).predict(FEATURES[::2])
    predictions = predict_out_of_fold(FEATURES, make_regression_target(noisy))[0, ::2]
    assert np.abs(predictions - TRUE_VALUES[::2]).mean() < 1.2 * np.abs(reference - TRUE_VALUES[::2]).mean()


@pytest.mark.parametrize("class_count", [2, 4])
def test_classification_is_accurate(class_count):
    labels = ((FEATURES[:, 0] + 1) * class_count / 2).astype(int)
    logits = predict_out_of_fold(
        FEATURES, ClassTarget(np.eye(class_count, dtype=np.float32)[:, labels], ONES)
    )
    assert (logits.argmax(axis=0) == labels).mean() > 0.95


@pytest.mark.parametrize("noise_column_count", [0, MAX_TREE_COLUMNS + 20])
def test_fold_predictions_ignore_own_labels(noise_column_count):
    features = np.hstack(
        [np.random.default_rng(1).integers(3, size=(ROW_COUNT, noise_column_count)), FEATURES]
    )
    original, corrupted = (
        predict_out_of_fold(features, make_regression_target(y))[0]
        for y in (TRUE_VALUES, np.where(FOLD_INDICES, TRUE_VALUES, -TRUE_VALUES))
    )
    assert np.array_equal(original[::2], corrupted[::2])
    assert (
        np.corrcoef(original, TRUE_VALUES)[0, 1] > 0.9
        and np.corrcoef(corrupted[1::2], TRUE_VALUES[1::2])[0, 1] < -0.9
    )


def test_categorical_and_missing_features_are_learned():
    codes = np.random.default_rng(1).integers(6, size=ROW_COUNT)
    features = np.column_stack([np.where(FEATURES[:, 0] > 0.3, np.nan, FEATURES[:, 1]), codes])
    truth = codes % 2 + 2 * np.isnan(features[:, 0])
    assert np.abs(predict_out_of_fold(features, make_regression_target(truth), [1])[0] - truth).mean() < 0.1


def test_constant_features_give_constant_prediction():
    assert np.ptp(predict_out_of_fold(0 * FEATURES, make_regression_target(TRUE_VALUES))[0, ::2]) == 0


def test_predictions_are_independent_of_thread_count():
    predictions = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            predictions.append(predict_out_of_fold(FEATURES, make_regression_target(TRUE_VALUES)))
    assert np.array_equal(*predictions)


def test_missing_openmp_error_names_install_command(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("import ctypes; ctypes.CDLL('libgomp-absent.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(DutiError, match=r"libgomp-absent.*brew install libomp"):
        load_lightgbm()


@pytest.mark.parametrize("training_row_count", [0, 1])
def test_fold_without_training_rows_returns_initial_prediction(training_row_count):
    features = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    weights = np.array([np.arange(300) < training_row_count], np.float32)
    trees = BoostedTrees(
        features, [], RegressionTarget(features[:, 0], np.ones(300), 1.0), weights, np.array([2.0]), 0
    )
    assert (trees(features, np.zeros(300, int)) == 2).all()
