"""Which columns are recognized as splits, and which rows they mark for evaluation."""

import numpy as np
import polars as pl
import pytest

from duti.data.table import load_table
from duti.errors import DutiError
from duti.io.options import ReadOptions


def load_dataset(columns, split=None, **keywords):
    frame = pl.DataFrame({name: list(values) * 10 for name, values in columns.items()})
    rng = np.random.default_rng(0)
    frame = frame.with_columns(x=rng.normal(size=len(frame)), y=rng.choice(["a", "b"], len(frame)))
    return load_table(frame, "y", options=ReadOptions(split=split), **keywords).dataset


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"split": ["train", "test"]}, [False, True]),
        ({"part": ["TRAIN", " Train", "Valid", "dev", "hold-out"]}, [False, False, True, True, True]),
        ({"Usage": ["Training", "PublicTest", "PrivateTest"]}, [False, True, True]),
        ({"subset": ["train", "eval", "unused", None]}, [False, True, True, True]),
        ({"split": ["train_sft", "unsupervised"]}, [False, True]),
        ({"split": ["test"]}, [True]),
        ({"is_test": [False, True]}, [False, True]),
        ({"isHoldout": ["no", "yes"]}, [False, True]),
        ({"is_train": [1, 0]}, [False, True]),
        ({"is_test": [0, 1, 0], "is_val": [0, 0, 1]}, [False, True, True]),
    ],
)
def test_plain_split_columns_are_recognized(columns, expected):
    dataset = load_dataset(columns)
    assert dataset.is_evaluation.tolist() == expected * 10
    assert not any(column.predictive for column in dataset.columns if column.name in columns)
    assert any("--no-split" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "columns",
    [
        {"transport": ["train", "bus", "car"]},
        {"environment": ["dev", "test", "prod"]},
        {"topic": ["train", "test", "sport", "weather", "music"]},
        {"test": [0, 1]},
        {"is_valid": [True, False]},
        {"split": ["2:1", "3:1"]},
    ],
)
def test_other_columns_stay_features(columns):
    dataset = load_dataset(columns)
    assert dataset.splits is None
    assert dataset.columns[0].predictive


def test_split_false_keeps_the_column_as_a_feature():
    dataset = load_dataset({"split": ["train", "test"]}, split=False)
    assert dataset.splits is None
    assert dataset.columns[0].predictive


def test_ignored_split_column_still_marks_evaluation_rows():
    dataset = load_dataset({"split": ["train", "test"]}, ignore=["split"])
    assert dataset.is_evaluation.sum() == 10
    assert [column.name for column in dataset.columns] == ["x"]


def test_declared_column_needs_no_plain_name():
    assert load_dataset({"test": [0, 1]}, split="test").is_evaluation[:2].tolist() == [False, True]


@pytest.mark.parametrize(
    ("split", "message"),
    [("fold", "do not name splits"), ("y", "labels or ids"), ("absent", "absent"), (True, "or False")],
)
def test_invalid_split_is_rejected(split, message):
    with pytest.raises(DutiError, match=message):
        load_dataset({"fold": [0, 1, 2]}, split=split)
