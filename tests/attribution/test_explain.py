"""`duti.explain` with estimators, duti's own learner and predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

import duti

# Three clusters on a line, of which the last mixes both classes. Three labels near the origin are wrong.
RNG = np.random.default_rng(0)
X = np.repeat([[0.0, 0], [8, 0], [16, 0]], 100, axis=0) + RNG.normal(size=(300, 2))
TRUTH = np.r_[["cat"] * 100, ["dog"] * 100, RNG.choice(["cat", "dog"], 100)]
WRONG_ROWS = np.argsort(np.square(X).sum(axis=1))[:3]
GIVEN = np.where(np.isin(np.arange(300), WRONG_ROWS), "dog", TRUTH)


class CountingClassifier(KNeighborsClassifier):
    fit_count = 0

    def fit(self, X, y):
        CountingClassifier.fit_count += 1
        return super().fit(X, y)


@pytest.fixture(scope="module")
def explanation():
    model = CountingClassifier(3).fit(X, GIVEN)
    overlapping = model.predict([[16, 0]])[0]
    points = [[0, 0], [8, 0], [8, 40], [16, 0], [8, 1], [8, 2]]
    labels = ["cat", "cat", "cat", "dog" if overlapping == "cat" else "cat", "dog", None]
    return duti.explain(
        X, GIVEN, (points, labels), model=model, trusted=(X[20:200:5] + 0.01, TRUTH[20:200:5])
    )


def test_each_failure_gets_its_cause(explanation):
    causes = ["labels", "doubtful_label", "no_similar_rows", "overlap", "not_a_failure", "unusable"]
    assert explanation.failures["cause"].to_list() == causes
    assert explanation.failures["fixed"].to_list() == [True] + [False] * 5


def test_the_cited_rows_are_the_wrong_ones_and_fix_the_failure(explanation):
    causes = explanation.causes
    assert sorted(causes["id"]) == sorted(WRONG_ROWS)
    assert set(causes.select("failure", "given_label", "suggested_label").rows()) == {(0, "dog", "cat")}
    assert causes["weight"].sum() == pytest.approx(1)
    assert explanation.corrected().tolist() == TRUTH.tolist()
    assert explanation.headline == (
        "Relabelling 3 rows fixes 1 of your 6 failures, and breaks none of the 36 trusted rows. "
        "The model already gets 1 of the failures right."
    )
    assert CountingClassifier.fit_count <= 1 + 4


def test_the_result_ranks_cited_rows_first_until_a_verdict(explanation):
    result = explanation.result
    assert sorted(result.rank[WRONG_ROWS]) == [1, 2, 3]
    assert result.to_polars()["reason"][0].startswith("Cited for failure 0.")
    updated = result.update({"id": WRONG_ROWS[:1], "label": ["dog"]})
    assert updated.rank[WRONG_ROWS[0]] > 3


def test_the_dictionary_is_json(explanation):
    document = json.loads(json.dumps(explanation.to_dict(), allow_nan=False))
    assert document["checked"] and document["failures"][5]["label"] is None


def test_correct_labels_are_not_blamed():
    explanation = duti.explain(X[:200], TRUTH[:200], (X[100:101] + 0.01, ["cat"]), model=SVC())
    assert explanation.headline == "No wrong label was found behind your failure."
    assert explanation.causes.is_empty() and not explanation.result.summary.alarms


def test_failures_given_as_trusted_rows_point_to_explain():
    result = duti.debug(X, TRUTH, (X[5:200:40] + 0.01, np.where(TRUTH[5:200:40] == "cat", "dog", "cat")))
    assert ["duti explain" in alarm for alarm in result.summary.alarms] == [True]


@pytest.fixture(scope="module")
def loans():
    """A vendor denied every loan. Return the training table and four of its held-out approvals."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"income": rng.choice([2, 6], 500) + rng.uniform(0, 2, 500)})
    table["source"] = rng.choice(["branch", "phone", "web", "<b>vendor</b>"], 500, p=[0.3, 0.3, 0.3, 0.1])
    table["decision"] = np.where(table["income"] > 5, "approved", "denied")
    is_affected = (table["source"] == "<b>vendor</b>") & (table["income"] > 5)
    failures = table[is_affected][:4]
    table.loc[is_affected, "decision"] = "denied"
    return table.drop(failures.index).reset_index(drop=True), failures


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(LogisticRegression(), {"C": [10]}, cv=2),
        RandomForestClassifier(10, random_state=0),
        SVC(C=100),
    ],
    ids=repr,
)
def test_a_pipeline_is_fixed_as_claimed(loans, estimator):
    (train, failures), columns = (
        loans,
        make_column_transformer((OneHotEncoder(), ["source"]), remainder="passthrough"),
    )
    pipeline = make_pipeline(columns, estimator)
    explanation = duti.explain(train, "decision", failures, model=pipeline)
    cited = train.loc[explanation.causes["id"]]
    assert (cited["source"] == "<b>vendor</b>").all() and (cited["income"] > 5).all()
    assert set(explanation.failures["cause"]) == {"labels"}
    corrected = explanation.corrected()
    predicted = clone(pipeline).fit(corrected[["income", "source"]], corrected["decision"]).predict(failures)
    assert explanation.failures["refitted"].tolist() == predicted.tolist()
    assert explanation.failures["fixed"].tolist() == (predicted == "approved").tolist()
    assert not hasattr(estimator, "classes_")
    assert "<b>vendor" not in explanation.to_html() and "&lt;b&gt;vendor" in explanation.to_html()


def test_predictions_give_an_estimate_that_says_so(loans):
    train, failures = loans
    is_denied = np.r_[train["decision"] == "denied", [True] * 4]
    explanation = duti.explain(train, "decision", failures, predictions=np.where(is_denied, 0.9, 0.1))
    assert explanation.failures["predicted"].tolist() == ["denied"] * 4
    assert explanation.failures["fixed"].isna().all()
    assert explanation.evidence.startswith("Not checked by a refit")


def test_numbers_in_another_unit_are_cited():
    rng = np.random.default_rng(0)
    points = rng.uniform(1, 2, size=(304, 2))
    truth = points @ [1, 2] + rng.normal(size=304) / 20
    given = np.where(np.arange(300) < 4, 100, 1) * truth[:300]
    failures = points[300:], truth[300:] - np.array([0, 0, 0, 2])
    trusted = [[1.5, 1.5]], LinearRegression().fit(points[:300], given).predict([[1.5, 1.5]])
    explanation = duti.explain(
        points[:300], given, failures, model=LinearRegression(), trusted=trusted, tolerance=0.3
    )
    assert explanation.headline.endswith("fixes 3 of your 4 failures, and breaks 1 of the 1 trusted row.")
    assert explanation.failures["cause"].to_list() == ["labels"] * 3 + ["doubtful_label"]
    assert set(explanation.causes["id"]) == {0, 1, 2, 3}


def test_evaluation_rows_are_neither_trained_on_nor_cited():
    split = np.where(np.arange(300) == WRONG_ROWS[0], "test", "train")
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "split": split, "y": GIVEN})
    failures = pd.DataFrame({"a": [0.0], "b": [0.0], "y": ["cat"]})
    explanation = duti.explain(table[:200], "y", failures, model=KNeighborsClassifier(3), split="split")
    assert sorted(explanation.causes["id"]) == sorted(WRONG_ROWS[1:])
    assert "encoded" not in explanation.evidence
    assert explanation.result.extra_tables[-1].title == "Leakage"
    with pytest.raises(duti.DutiError, match="no column 'y' in the table of failures"):
        duti.explain(table, "y", failures[["a", "b"]])
    with pytest.raises(duti.DutiError, match=r"usable label.*no label 'bird'"):
        duti.explain(table[:40], "y", failures.assign(y="bird"))
    with pytest.raises(duti.DutiError, match="Every labeled row is in an evaluation split"):
        duti.explain(table[:40].assign(split="test"), "y", failures)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"failures": None}, "failures is missing"),
        ({"failures": ([[0, 0]], [None])}, "None of the failures"),
        ({"max_rows": 0}, "max_rows must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"tolerance": 1}, "applies to numeric labels"),
        ({"method": "paper"}, "cannot explain failures"),
        ({"model": KNeighborsClassifier(1).fit(X, GIVEN == "cat")}, r"model\.classes_"),
    ],
)
def test_invalid_arguments_are_named(keywords, message):
    with pytest.raises(duti.DutiError, match=message):
        duti.explain(X, GIVEN, **{"failures": ([[0, 0]], ["cat"])} | keywords)
