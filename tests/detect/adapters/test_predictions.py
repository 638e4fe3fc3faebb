import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import duti
from duti.cli.main import main

CLASSES = ["high", "low", "mid"]


def predict_out_of_fold(table, model, method):
    rows = table.all_rows
    return cross_val_predict(model, pd.get_dummies(rows.drop(columns="y")), rows["y"], method=method)


@pytest.fixture(scope="module")
def probabilities(grades):
    return predict_out_of_fold(
        grades, DecisionTreeClassifier(min_samples_leaf=10, random_state=0), "predict_proba"
    )


@pytest.fixture(scope="module")
def expected(grades, probabilities):
    return duti.debug(grades.train, "y", grades.trusted, predictions=probabilities)


def test_probabilities_find_pattern(grades, expected):
    grades.assert_pattern_found(expected)
    assert not any("chance" in note for note in expected.notes)


def test_regression_predictions_find_pattern(prices):
    values = predict_out_of_fold(prices, DecisionTreeRegressor(min_samples_leaf=5, random_state=0), "predict")
    prices.assert_pattern_found(duti.debug(prices.train, "y", prices.trusted, predictions=values))


@pytest.mark.parametrize("input_type", ["named", "prefixed", "numbered", "csv", "parquet", "npy"])
def test_all_input_types_give_same_result(grades, probabilities, expected, input_type, tmp_path):
    named = pd.DataFrame(probabilities, columns=CLASSES)[CLASSES[::-1]]
    named.to_csv(tmp_path / "p.csv")
    named.to_parquet(tmp_path / "p.parquet")
    np.save(tmp_path / "p.npy", probabilities)
    frames = {"named": named, "prefixed": named.add_prefix("p_"), "numbered": pd.DataFrame(probabilities)}
    result = duti.debug(
        grades.train, "y", grades.trusted, predictions=frames.get(input_type, tmp_path / f"p.{input_type}")
    )
    assert result.probability == pytest.approx(expected.probability, abs=1e-4)


@pytest.mark.parametrize("names", [["no", "yes"], [2, 10], ["10", "2"]])
@pytest.mark.parametrize("columns", [1, 2])
def test_predictions_reveal_errors_that_features_cannot(names, columns):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    given = np.array(names)[np.r_[1 - truth[:20], truth[20:]]]
    positive_probability = np.abs(truth - rng.uniform(0, 0.1, 400))
    predictions = (
        positive_probability
        if columns == 1
        else np.column_stack([1 - positive_probability, positive_probability])
    )
    result = duti.debug(rng.normal(size=(400, 2)), given, predictions=predictions)
    assert set(np.argsort(result.rank)[:20]) == set(range(20))


def test_rows_match_by_id_and_skip_excluded_trusted_rows(grades, probabilities):
    train = grades.train.assign(id=lambda table: "r" + table.index.astype(str))
    trusted = grades.trusted.assign(confidence=np.r_[0, np.ones(89)])
    table = pd.DataFrame(probabilities, columns=CLASSES).assign(
        id=lambda table: "r" + table.index.astype(str)
    )
    shuffled = pd.concat([table[:700].sample(frac=1, random_state=0), table[700:]])
    result = duti.debug(train, "y", trusted, id="id", predictions=shuffled)
    expected = duti.debug(train, "y", trusted[1:], id="id", predictions=np.delete(probabilities, 700, axis=0))
    assert result.probability == pytest.approx(expected.probability)


def test_verdict_can_add_class(grades, probabilities):
    result = duti.debug(grades.train, "y", predictions=probabilities[:700])
    assert result.update(pd.DataFrame({"id": [3], "y": ["top"]}), ["top"]).suggested[3] == "top"


def test_shuffled_predictions_add_note(grades, probabilities):
    result = duti.debug(grades.train, "y", predictions=np.roll(probabilities[:700], 1, axis=1))
    assert any("no better than chance" in note for note in result.notes)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: p[:700], "then one for each of 90 .*trusted rows"),
        (lambda p: p[:, :2], "2 columns, and there are 3 classes"),
        (lambda p: np.log(p + 0.1), "softmax"),
        (lambda p: np.r_[p[:5], np.full((1, 3), np.nan), p[6:]], "position 5"),
        (lambda p: pd.DataFrame(p, columns=["high", "low", "top"]), "are not the classes"),
        (lambda p: pd.DataFrame({"y": ["low"] * len(p)}), "holds no numbers"),
        (lambda p: ["low"] * len(p), "give probabilities"),
        (lambda p: p[None], "shape"),
        (lambda p: "absent.npy", "Cannot read"),
    ],
)
def test_invalid_predictions_raise(grades, probabilities, corrupt, message):
    with pytest.raises(duti.DutiError, match=message):
        duti.debug(grades.train, "y", grades.trusted, predictions=corrupt(probabilities))


def test_command_accepts_predictions_file(grades, probabilities, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grades.train.to_csv("train.csv", index=False)
    grades.trusted.to_csv("trusted.csv", index=False)
    pd.DataFrame(probabilities, columns=CLASSES).to_csv("p.csv", index=False)
    assert (
        main(["check", "train.csv", "--label", "y", "--trusted", "trusted.csv", "--predictions", "p.csv"])
        == 0
    )
    assert "vendor_b" in (tmp_path / "duti-out" / "summary.json").read_text()


def test_predictions_can_name_absent_class(grades, probabilities, expected):
    named = pd.DataFrame(probabilities, columns=CLASSES).assign(unheard=0.0)
    result = duti.debug(grades.train, "y", grades.trusted, predictions=named)
    assert np.array_equal(result.flagged, expected.flagged)


def test_duplicate_column_names_raise():
    X, y = np.arange(60.0), np.repeat(["a", "b"], 30)
    with pytest.raises(duti.DutiError, match="are not the classes"):
        duti.debug(X, y, predictions=pd.DataFrame(np.full((60, 2), 0.5), columns=["p", "p"]))


def test_workbook_with_several_sheets_raises(tmp_path):
    with pd.ExcelWriter(tmp_path / "p.xlsx") as writer:
        for sheet in "ab":
            pd.DataFrame({"p": [0.5] * 60}).to_excel(writer, sheet_name=sheet)
    with pytest.raises(duti.DutiError, match="several sheets"):
        duti.debug(np.arange(60.0), np.repeat(["a", "b"], 30), predictions=tmp_path / "p.xlsx")
