import numpy as np
import pandas as pd
import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.io.options import ReadOptions


def make_noise(size):
    return np.random.default_rng(1).normal(size=size)


def load_labels(labels, x=None, trusted=None, **options):
    frame = pd.DataFrame({"x": make_noise(len(labels)) if x is None else x, "y": labels})
    trusted = trusted and pd.DataFrame({"x": frame["x"][: len(trusted)] + 0.01, "y": trusted})
    return load_table(frame, "y", trusted, **options).dataset


@pytest.mark.parametrize(
    "classes", [["1.1", "1.10", "1.2"], ["007", "7", "70"], ["-1", "0", "1"], ["2", "10", "100"], ["A", "a"]]
)
def test_classes_stay_as_written_and_in_order(classes):
    codes = np.arange(90) % len(classes)
    assert load_labels(np.array(classes)[codes], 5 * codes + make_noise(90)).classes.tolist() == classes


def test_rare_spellings_are_merged_with_a_note():
    dataset = load_labels(["cat", "dog"] * 30 + ["Cat ", "DOG", "dog."])
    assert dataset.classes.tolist() == ["cat", "dog"] and dataset.given[-3:].tolist() == [0, 1, 1]
    assert "'Cat ' as 'cat'" in dataset.notes[0]


@pytest.mark.parametrize(("match_case", "count"), [(None, 2), (False, 2), (True, 3)])
def test_case_variants_with_similar_features_merge_unless_match_case(match_case, count):
    dataset = load_labels(["cat", "Cat", "dog"] * 30, options=ReadOptions(match_case=match_case))
    assert len(dataset.classes) == count


def test_missing_labels_are_not_a_class():
    dataset = load_labels(["cat", None, "dog", " ", "cat"])
    assert np.isnan(dataset.given).tolist() == [False, True, False, True, False] and len(dataset.classes) == 2
    assert "no label in 2 rows" in dataset.notes[0]


def test_na_in_the_trusted_rows_alone_is_a_class_only_if_declared():
    labels, trusted = ["cat", "dog"] * 3, ["cat", "NA", "dog"]
    assert len(load_labels(labels, trusted=trusted).trusted.rows) == 2
    assert "NA" in load_labels(labels, trusted=trusted, options=ReadOptions(new_labels=("NA",))).classes


def test_na_is_a_class_when_a_trusted_row_carries_it():
    assert load_labels(["EU", "NA", "EU", "NA"], trusted=["NA"]).classes.tolist() == ["EU", "NA"]


def test_na_and_infinity_are_missing_regression_targets():
    dataset = load_labels(["NA", "None", "inf", "1.5", "2.25", "7", "-1"])
    assert np.array_equal(dataset.given, [np.nan] * 3 + [1.5, 2.25, 7, -1], equal_nan=True)


@pytest.mark.parametrize(
    ("train", "trusted"),
    [
        ([0, 1], [1.0]),
        (["0", "1"], ["1.0"]),
        (["0.0", "1.0"], [1]),
        ([False, True], ["TRUE"]),
        (["001", "007"], [7]),
    ],
)
def test_one_class_may_be_typed_differently_in_the_two_tables(train, trusted):
    dataset = load_labels(train * 5, trusted=trusted)
    assert len(dataset.classes) == 2 and dataset.trusted.labels.tolist() == [1]


def test_class_of_one_row_or_of_trusted_rows_only_is_kept():
    dataset = load_labels(["cat"] * 9 + ["owl"], trusted=["fox"], options=ReadOptions(new_labels=("fox",)))
    assert dataset.classes.tolist() == ["cat", "owl", "fox"]


def test_thousands_of_numbered_classes_are_classes():
    dataset = load_labels(np.random.default_rng(0).permutation(np.arange(10_000) % 2000))
    assert (dataset.task, len(dataset.classes)) == ("classification", 2000)


@pytest.mark.parametrize(
    "transform", [np.exp, lambda x: np.round(30 + 5 * x), lambda x: np.maximum(x - 1, 0)]
)
def test_skewed_integer_and_zero_inflated_labels_are_regression(transform):
    x = make_noise(1000)
    dataset = load_labels(transform(x), x + np.random.default_rng(2).normal(size=1000) / 3)
    assert dataset.task == "regression" and "regression" in dataset.notes[0]


def test_thousands_separator_inferred_from_other_columns_adds_a_note():
    dataset = load_labels(["1,234", "2,345", "7,111"], ["0.5", "2.25", "1.5"])
    assert dataset.given.tolist() == [1234, 2345, 7111] and "'1,234'" in dataset.notes[1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat"] * 5, "only one class"),
        ([None] * 5, "is empty"),
        ([f"{size}kg" for size in range(40)], "cannot be classes"),
        ([*map(str, make_noise(40)), *["TBD"] * 30], "'TBD' in row 40 .* --missing"),
        ([f"1.{minor}" for minor in range(1, 30)] * 9, "'1.1' and '1.10' .* --task"),
    ],
)
def test_unusable_labels_are_rejected(labels, message):
    with pytest.raises(DutiError, match=message):
        load_labels(labels)


def test_counts_are_regression_without_an_ordering_feature():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=2000), "y": rng.geometric(0.3, 2000).clip(max=16)})
    assert load_table(table, "y").dataset.task == "regression"
