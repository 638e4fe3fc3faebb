import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from duti import DebuggedClassifier, DebuggedRegressor, DutiError, estimators


@parametrize_with_checks([DebuggedClassifier(LogisticRegression()), DebuggedRegressor(Ridge())])
def test_estimators_pass_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def numeric_loans(loans):
    """Numeric features, the given labels, and outside trusted rows."""
    table = loans.train.to_pandas()
    X = pd.get_dummies(table[["income", "debt", "source"]], dtype=float).to_numpy()
    return X[80:], table["decision"].to_numpy()[80:], {"X_trusted": X[:80], "y_trusted": loans.truth[:80]}


def test_classifier_wraps_pipeline(loans):
    table = loans.train.to_pandas()
    X, y = table[["income", "debt", "source"]], table["decision"]
    columns = make_column_transformer((OneHotEncoder(), ["source"]), remainder="passthrough")
    pipeline = make_pipeline(columns, DecisionTreeClassifier(random_state=0))
    model = DebuggedClassifier(pipeline).fit(X[80:], y[80:], X[:80], loans.truth[:80])
    assert model.score(X, loans.truth) > 0.98 > 0.9 > pipeline.fit(X, y).score(X, loans.truth)
    assert "vendor_b" in model.result_.patterns[0].description
    assert list(model.feature_names_in_) == list(X.columns)


def test_regressor_corrects_shifted_targets():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(700, 3))
    truth = 10 * X[:, 0] + rng.normal(0, 0.2, 700)
    given = truth + 8 * (X[:, 1] > 0.8)
    tree = DecisionTreeRegressor(min_samples_leaf=5, random_state=0)
    model = DebuggedRegressor(tree).fit(X[80:], given[80:], X[:80], truth[:80])
    assert model.score(X, truth) > 0.95 > 0.5 > tree.fit(X, given).score(X, truth)


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_does_not_split_trusted_rows(numeric_loans, routing):
    X, y, trusted = numeric_loans
    search = GridSearchCV(
        DebuggedClassifier(DecisionTreeClassifier()), {"estimator__max_depth": [1, 2]}, cv=2
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        best = search.fit(X, y, **trusted).best_estimator_
    assert len(best.result_.table.dataset.trusted.rows) == 80
    assert best.result_.patterns


def make_debugged_pipeline(transformer, **options):
    return Pipeline(
        [("first", transformer), ("last", DebuggedClassifier(DecisionTreeClassifier()))], **options
    )


def test_transform_input_transforms_trusted_rows(loans, numeric_loans):
    X, y, trusted = numeric_loans
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_debugged_pipeline(StandardScaler(), transform_input=["X_trusted"]).fit(
            X, y, **trusted
        )
    assert pipeline.score(X, loans.truth[80:]) > 0.98


@pytest.mark.parametrize("transformer", [StandardScaler(), MinMaxScaler(), PCA(2)])
def test_missing_transform_input_raises(numeric_loans, transformer):
    X, y, trusted = numeric_loans
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(DutiError, match="transform_input"),
    ):
        make_debugged_pipeline(transformer).fit(X, y, **trusted)


def test_each_distinct_label_is_a_class():
    X = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat([0, 9, 18], 30)[:, None]
    model = DebuggedClassifier(LogisticRegression()).fit(X, np.repeat(["NA", "a", "A"], 30))
    assert model.classes_.tolist() == ["A", "NA", "a"]


def test_trusted_features_without_labels_raise(numeric_loans):
    X, y, trusted = numeric_loans
    with pytest.raises(DutiError, match="both"):
        DebuggedClassifier(LogisticRegression()).fit(X, y, trusted["X_trusted"])


X_TINY, Y_TINY, WEIGHTS = np.arange(4.0)[:, None], np.array([0, 0, 1, 1]), np.array([2, 1, 1, 3])


@pytest.fixture
def stub_debug(monkeypatch, make_findings):
    """A function that stubs `debug` for four rows: row 0 is flagged as class 1, and row 3 scores 0.6."""

    def install_stub(has_few_trusted, first_probability=0.8, min_rows=4):
        findings = make_findings(
            [first_probability, 0.1, 0, 0.6], flagged=np.arange(4) == 0, has_few_trusted=has_few_trusted
        )
        table = SimpleNamespace(alarms=(), dataset=SimpleNamespace(splits=()))
        result = SimpleNamespace(findings=findings, table=table, corrected=lambda **_: np.array([1, 0, 1, 1]))
        monkeypatch.setattr(estimators, "MIN_UNTRUSTED_ROWS", min_rows)
        monkeypatch.setattr(estimators, "debug", lambda *_, **__: result)

    return install_stub


@pytest.mark.parametrize(
    ("has_few_trusted", "class_0_weight", "last_weight"), [(False, 1, 0.4), (True, 1 + 2 * 0.2, 1)]
)
@pytest.mark.parametrize("wrapper", ["nothing", "pipeline", "routed pipeline", "search"])
def test_labels_are_weighted_by_probability(
    stub_debug, has_few_trusted, class_0_weight, last_weight, wrapper
):
    stub_debug(has_few_trusted)
    with sklearn.config_context(enable_metadata_routing=wrapper == "routed pipeline"):
        inner = DummyClassifier()
        if wrapper == "routed pipeline":
            inner = make_pipeline("passthrough", inner.set_fit_request(sample_weight=True))
        elif wrapper == "pipeline":
            inner = make_pipeline(StandardScaler(), make_pipeline(inner))
        elif wrapper == "search":
            inner = GridSearchCV(inner, {}, cv=[([0, 1], [2, 3])])
        model = DebuggedClassifier(inner).fit(X_TINY.tolist(), Y_TINY, sample_weight=WEIGHTS)
    assert model.predict_proba(X_TINY)[0, 0] == pytest.approx(
        class_0_weight / (class_0_weight + 2 * 0.8 + 1 + 3 * last_weight)
    )


@pytest.mark.parametrize(
    ("has_few_trusted", "first_probability", "expected_mean"),
    [(False, 0.8, 2.2 / 3.2), (True, 0.95, 2.95 / 3.95), (True, 0.8, 102 / 4)],
)
def test_target_replacement_needs_high_probability_with_few_trusted(
    stub_debug, has_few_trusted, first_probability, expected_mean
):
    stub_debug(has_few_trusted, first_probability)
    assert DebuggedRegressor(DummyRegressor()).fit(X_TINY, [100, 0, 1, 1]).predict(X_TINY)[
        0
    ] == pytest.approx(expected_mean)


def test_tiny_table_with_few_trusted_is_unchanged(stub_debug):
    stub_debug(has_few_trusted=True, min_rows=5)
    assert (
        DebuggedClassifier(KNeighborsClassifier(1)).fit(X_TINY, Y_TINY).predict(X_TINY).tolist()
        == Y_TINY.tolist()
    )


def test_unweighted_estimator_gets_flagged_suggestions(stub_debug):
    stub_debug(has_few_trusted=True)
    model = DebuggedClassifier(KNeighborsClassifier(1))
    assert model.fit(X_TINY, Y_TINY).predict(X_TINY).tolist() == [1, 0, 1, 1]
    with pytest.raises(DutiError, match="takes no sample_weight"):
        model.fit(X_TINY, Y_TINY, sample_weight=WEIGHTS)


def test_fitted_estimator_can_be_pickled(numeric_loans):
    X, y, trusted = numeric_loans
    model = DebuggedClassifier(DecisionTreeClassifier()).fit(X, y, **trusted)
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert np.array_equal(loaded.result_.flagged, model.result_.flagged)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_an_inner_search_and_follow_repeated_rows(stub_debug, routing):
    stub_debug(has_few_trusted=True)
    received = []

    class RecordingSplitter(GroupKFold):
        def split(self, X, y=None, groups=None):
            received.append(list(groups))
            return super().split(X, y, groups)

    with sklearn.config_context(enable_metadata_routing=routing):
        inner = DummyClassifier()
        if routing:
            inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(inner, {}, cv=RecordingSplitter(2))
        DebuggedClassifier(search).fit(X_TINY, Y_TINY, groups=pd.Series([7, 8, 7, 8], index=[3, 2, 1, 0]))
    assert received == [[7, 8, 7, 8, 7]]


@pytest.mark.parametrize("inner_search", [False, True])
def test_outer_search_routes_groups_and_weights(inner_search):
    X, y, groups = np.arange(16.0)[:, None], np.arange(16) % 2, np.arange(16) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        inner = DummyClassifier().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        model = DebuggedClassifier(GridSearchCV(inner, {}, cv=GroupKFold(2)) if inner_search else inner)
        model.set_score_request(sample_weight=False)
        search = GridSearchCV(model, {}, cv=GroupKFold(2), error_score="raise")
        search.fit(X, y, groups=groups, sample_weight=1 + 2 * y)
    assert search.predict_proba(X)[0] == pytest.approx([0.25, 0.75])


def test_weights_for_a_pipeline_step_are_multiplied(stub_debug):
    stub_debug(has_few_trusted=False)
    model = DebuggedClassifier(make_pipeline(DummyClassifier()))
    model.fit(X_TINY, Y_TINY, dummyclassifier__sample_weight=WEIGHTS)
    assert model.predict_proba(X_TINY)[0, 0] == pytest.approx(1 / (1 + 2 * 0.8 + 1 + 3 * 0.4))


def test_predict_forwards_its_parameters(stub_debug):
    stub_debug(has_few_trusted=False)
    mean, std = DebuggedRegressor(BayesianRidge()).fit(X_TINY, Y_TINY).predict(X_TINY, return_std=True)
    assert mean.shape == std.shape == (4,)


@pytest.mark.parametrize(
    ("estimator", "options", "params", "message"),
    [
        (LogisticRegression(), {}, {"groups": Y_TINY}, "groups"),
        (LogisticRegression(), {}, {"sample_weight": list("abcd")}, "sample_weight"),
        (LogisticRegression(), {"seed": "one"}, {}, "seed"),
        (LogisticRegression, {}, {}, "not an estimator"),
        (Ridge(), {}, {}, "made for regression"),
    ],
)
def test_error_names_invalid_argument(estimator, options, params, message):
    with pytest.raises(DutiError, match=message):
        DebuggedClassifier(estimator, **options).fit(X_TINY, Y_TINY, **params)
