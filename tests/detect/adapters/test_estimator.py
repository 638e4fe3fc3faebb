import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import duti


class RecordingClassifier:
    """A minimal estimator, with only `fit` and `predict`, that records the calls to all its clones."""

    calls: list

    def fit(self, X, y):
        self._seen = {row.tobytes() for row in X}
        self._model = KNeighborsClassifier(1).fit(X[:, :2], y)
        self.calls.append(("fit", len(X)))

    def predict(self, X):
        self.calls.append(("seen", sum(row.tobytes() in self._seen for row in X)))
        return self._model.predict(X[:, :2])


def make_column_pipeline(model, *extra_transformers):
    columns = (StandardScaler(), ["income"]), (OneHotEncoder(), ["source", "country"]), *extra_transformers
    return make_pipeline(make_column_transformer(*columns), model)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10),
        LinearSVC(),
        LogisticRegression(class_weight={"low": 1, "mid": 2, "high": 1}),
    ],
)
def test_bare_classifier_handles_categories_and_missing_values(grades, model):
    grades.assert_pattern_found(duti.debug(grades.train, "y", grades.trusted, model=model))
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("model", [RandomForestRegressor(10), make_column_pipeline(Ridge())])
def test_regressor_finds_pattern(prices, model):
    prices.assert_pattern_found(duti.debug(prices.train, "y", prices.trusted, model=model))


@pytest.mark.parametrize("input_type", ["pandas", "polars", "file"])
def test_pipeline_receives_named_columns(grades, input_type, tmp_path):
    train, trusted, seen = grades.train.assign(junk=np.arange(700) % 7), grades.trusted, set()
    if input_type == "polars":
        train, trusted = pl.from_pandas(train), pl.from_pandas(trusted)
    if input_type == "file":
        train.to_csv(train := tmp_path / "train.csv", index=False)
    spy = FunctionTransformer(lambda X: seen.add((type(X), *X.columns)) or X)
    model = make_pipeline(spy, make_column_pipeline(LogisticRegression()))
    grades.assert_pattern_found(duti.debug(train, "y", trusted, ignore="junk", model=model))
    assert seen == {
        (pl.DataFrame if input_type == "polars" else pd.DataFrame, "income", "debt", "source", "country")
    }


def test_pipeline_receives_a_frame_whose_labels_are_separate(grades):
    train, trusted = ((table.drop(columns="y"), table["y"]) for table in (grades.train, grades.trusted))
    grades.assert_pattern_found(duti.debug(*train, trusted, model=make_column_pipeline(LogisticRegression())))


def test_pipeline_falls_back_to_encoded_features(grades):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    result = duti.debug(grades.train, "y", grades.trusted, model=model)
    grades.assert_pattern_found(result)
    assert any("encoded features" in note for note in result.notes)


def test_pipeline_bug_is_raised_instead_of_falling_back(grades):
    step = FunctionTransformer(lambda X: X if isinstance(X, np.ndarray) else X["misspelled"])
    with pytest.raises(duti.DutiError, match="misspelled"):
        duti.debug(grades.train, "y", model=make_pipeline(step, LogisticRegression()))


@pytest.mark.parametrize("input_type", ["texts", "sparse", "array"])
def test_pipeline_receives_original_matrix(input_type):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=220)
    words = np.array([["cat", "purr", "milk", "paw"], ["dog", "bark", "bone", "walk"]])
    X = [" ".join(rng.choice(words[label], 6)) for label in truth]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    if input_type != "texts":
        X, model = TfidfVectorizer().fit_transform(X), make_pipeline(LogisticRegression())
        X = sparse.csr_array(X) if input_type == "sparse" else X.toarray()
    given = np.r_[1 - truth[:6], truth[6:200]]
    result = duti.debug(X[:200], given, (X[200:], truth[200:]), model=model)
    assert set(np.argsort(result.rank)[:6]) == set(range(6))
    assert not any("encoded" in note for note in result.notes)


def test_predictions_are_out_of_fold_and_refit_after_patterns(grades, monkeypatch):
    monkeypatch.setattr(RecordingClassifier, "calls", [], raising=False)
    train = grades.train.drop(columns="debt")
    grades.assert_pattern_found(duti.debug(train, "y", grades.trusted, model=RecordingClassifier()))
    assert {count for call, count in RecordingClassifier.calls if call == "seen"} == {0}
    sizes = [count for call, count in RecordingClassifier.calls if call == "fit"]
    assert sum(sizes[len(sizes) // 2 :]) != sum(sizes[: len(sizes) // 2])


def test_unseeded_model_is_reproducible(grades):
    first, second = (duti.debug(grades.train, "y", model=RandomForestClassifier(3)) for _ in range(2))
    assert np.array_equal(first.probability, second.probability)


def test_task_is_inferred_from_model(grades):
    train = grades.train.assign(y=grades.train["y"].map({"low": 1, "mid": 2, "high": 3}))
    assert duti.debug(train, "y", model=Ridge()).table.dataset.task == "regression"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": LogisticRegression}, "not an estimator"),
        ({"model": "forest"}, "not an estimator"),
        ({"model": Ridge(), "task": "classification"}, "made for regression"),
        ({"model": LogisticRegression(), "method": "paper"}, "own learner"),
        (
            {"model": make_column_pipeline(LogisticRegression(), ("passthrough", ["age"]))},
            "could not be fitted",
        ),
    ],
)
def test_invalid_model_raises(grades, arguments, message):
    with pytest.raises(duti.DutiError, match=message):
        duti.debug(grades.train, "y", **arguments)
