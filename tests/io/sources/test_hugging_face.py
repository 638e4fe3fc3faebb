"""Hugging Face datasets keep their class names, their unlabeled rows and their features."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import duti
from duti.data.table import load_table
from duti.io import decoding
from duti.io.sources import directories

NAMES = ["small", "None", "large"]  # not sorted, and with a name that could mean no label
TRUE_CODES = np.arange(120) % 3
WRONG_ROW, UNLABELED_ROWS = 7, [100, 101]


@pytest.fixture(scope="module")
def datasets():
    import datasets

    datasets.disable_progress_bars()
    return datasets


@pytest.fixture(scope="module")
def dataset(datasets):
    codes = TRUE_CODES.copy()
    codes[WRONG_ROW], codes[UNLABELED_ROWS] = 0, -1
    features = {
        "key": datasets.Value("int64"),
        "size": datasets.Value("float32"),
        "label": datasets.ClassLabel(names=NAMES),
    }
    sizes = 10 * TRUE_CODES + np.random.default_rng(0).random(120)
    columns = {"key": np.random.default_rng(1).permutation(120), "size": sizes, "label": codes}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features), split="train")


def get_true_codes():
    return [-1 if row in UNLABELED_ROWS else code for row, code in enumerate(TRUE_CODES.tolist())]


def test_selected_and_formatted_dataset_is_corrected_in_kind(dataset):
    order = np.random.default_rng(0).permutation(120)[:110].tolist()
    selected = dataset.select(order).with_format("numpy", columns=["size"], output_all_columns=True)
    result = duti.debug(selected, "label", ignore=["key"])
    assert set(result.suggested) == set(NAMES)
    assert np.flatnonzero(result.flagged).tolist() == [order.index(WRONG_ROW)]
    corrected = result.corrected(accept_flagged=True)
    assert (corrected.features, corrected.format, corrected.split) == (
        dataset.features,
        selected.format,
        "train",
    )
    assert list(corrected.with_format(None)["label"]) == [get_true_codes()[row] for row in order]
    assert dataset["label"][WRONG_ROW] == 0
    assert result.to_frame()[0]["suggested_label"] == "None"


def test_dataset_dict_has_a_split_column_and_is_corrected_by_split(datasets, dataset):
    splits = datasets.DatasetDict(train=dataset.select(range(100)), test=dataset.select(range(100, 120)))
    table = load_table(splits, "label")
    assert table.inputs.train.frame["split"].to_list() == ["train"] * 100 + ["test"] * 20
    corrected = table.build_corrected(np.array([WRONG_ROW, 102]), np.array([1, np.nan]), np.array([119]))
    assert isinstance(corrected, datasets.DatasetDict) and corrected["test"].features == dataset.features
    assert list(corrected["train"]["label"]) == get_true_codes()[:100]
    assert list(corrected["test"]["label"]) == [-1, -1, -1, *get_true_codes()[103:119]]


@pytest.mark.parametrize("labels", [[1, 2, -1], ["1", "2", "-1"], ["None", "large", None]])
def test_trusted_labels_may_be_names_or_codes(dataset, labels):
    table = load_table(dataset, "label", {"row_id": [7, 8, 9], "label": labels})
    assert table.dataset.classes.tolist() == NAMES and not table.alarms
    assert [values.tolist() for values in table.dataset.verified] == [[7, 8], [1, 2]]


def test_unnamed_prediction_columns_follow_the_declared_order(dataset):
    result = duti.debug(dataset, "label", predictions=0.01 + 0.97 * np.eye(3)[TRUE_CODES])
    assert result.suggested.tolist() == [NAMES[code] for code in TRUE_CODES]


def test_numeric_names_that_could_be_codes_are_not_used(datasets):
    features = datasets.Features(x=datasets.Value("int8"), y=datasets.ClassLabel(names=["1", "2", "3"]))
    stars = datasets.Dataset.from_dict({"x": [3, 1, 2, 1], "y": [0, 1, 2, -1]}, features=features)
    table = load_table(stars, "y", {"row_id": [0], "y": ["1"]})
    assert list(table.build_corrected(*table.dataset.verified)["y"]) == [1, 1, 2, -1]


def test_undeclared_class_is_not_written(dataset):
    table, codes = load_table(dataset, "label").encode_labels(["huge"])
    with pytest.raises(duti.DutiError, match="'huge' is not among the ClassLabel names"):
        table.build_corrected(np.array([0]), codes)


@pytest.mark.parametrize("names", [[*"cab"], [*"012"]])
def test_list_of_class_labels_is_read_as_tags(datasets, names):
    tags = [[0], [1, 2], [2]] * 20
    features = datasets.Features(
        x=datasets.Value("float64"), tags=datasets.List(datasets.ClassLabel(names=names))
    )
    sizes = np.arange(60) % 3 + np.random.default_rng(0).random(60) / 9
    tagged = datasets.Dataset.from_dict({"x": sizes, "tags": [[0, 1], *tags[1:]]}, features=features)
    result = duti.debug(tagged, ["tags"], {"row_id": [0], "tags": [[0]]})
    assert result.table.codec.tags == tuple(sorted(names))
    assert result.corrected().features == features and list(result.corrected()["tags"]) == tags


def split_dataset(datasets, dataset):
    return datasets.DatasetDict(train=dataset.select(range(100)), holdout=dataset.select(range(100, 120)))


@pytest.mark.parametrize("is_on_dask", [False, True])
def test_saved_dataset_is_corrected_into_one_that_loads(run_duti, request, datasets, dataset, is_on_dask):
    split_dataset(datasets, dataset).save_to_disk("saved", num_shards={"train": 2, "holdout": 1})
    original = datasets.load_from_disk("saved")
    original["train"].map(lambda row: {"other": 1})  # leaves a cache file beside the data
    flags = f"--scheduler {request.getfixturevalue('scheduler')}" * is_on_dask
    run_duti(f"check saved --label label --id key --split split {flags}")
    run_duti("apply duti-out --accept-flagged --out fixed")
    fixed = datasets.load_from_disk("fixed")
    assert [*fixed["train"]["label"], *fixed["holdout"]["label"]] == get_true_codes()
    assert fixed["train"].features == dataset.features
    assert fixed["train"]._fingerprint != original["train"]._fingerprint


@pytest.mark.parametrize("is_on_dask", [False, True])
def test_hub_files_keep_their_features(run_duti, request, datasets, dataset, is_on_dask):
    names = ["train-00000-of-00002.parquet", "train-00001-of-00002.parquet", "test-00000-of-00001.parquet"]
    for index, name in enumerate(names):
        dataset.shard(3, index).to_parquet(f"hub/data/{name}")
    Path("trusted.csv").write_text(f"key,label\n{dataset['key'][WRONG_ROW]},1\n")
    flags = f"--scheduler {request.getfixturevalue('scheduler')}" * is_on_dask
    run_duti(f"check hub --label label --id key --split split --trusted trusted.csv {flags}")
    run_duti("apply duti-out --accept-flagged --out fixed")
    assert Path("fixed.changes.csv").read_text().splitlines()[1].split(",")[1:3] == ["small", "None"]
    fixed = datasets.Dataset(pa.concat_tables(pq.read_table(f"fixed/data/{name}") for name in names))
    assert list(fixed["label"]) == get_true_codes() and fixed.features == dataset.features


@pytest.mark.parametrize("is_on_dask", [False, True])
def test_verdicts_on_codes_keep_their_meaning(run_duti, request, monkeypatch, dataset, is_on_dask):
    """Earlier releases read codes, whole objects and no split, and stored verdicts in those terms."""
    dataset = dataset.add_column("meta", [{"row": row % 7} for row in range(120)])
    dataset.shard(2, 0).to_parquet("hub/train.parquet"), dataset.shard(2, 1).to_parquet("hub/test.parquet")
    location, out = ("hub", "fixed") if is_on_dask else ("hub/train.parquet", "train.parquet")
    flags = f"--scheduler {request.getfixturevalue('scheduler')}" * is_on_dask
    check, apply = f"check {location} --label label --id key {flags}", f"apply duti-out --out {out}"
    Path("sheet.csv").write_text(f"id,verdict\n{dataset['key'][WRONG_ROW]},2\n")
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "flatten_table", lambda raw_table, _: raw_table)
        patch.setattr(
            decoding, "decode_class_labels", lambda raw_table, _: replace(raw_table, class_names={})
        )
        patch.setattr(directories, "find_splits", lambda *_: {})
        run_duti(check)
        run_duti("import duti-out sheet.csv")
    for commands in ([apply], [check, apply]):
        assert "Changed 1 label" in [*map(run_duti, commands)][-1]
        assert pq.read_table(f"{out}/train.parquet" if is_on_dask else out)["label"][WRONG_ROW].as_py() == 2


def test_regression_uses_the_codes(dataset):
    table = load_table(dataset, "label", {"row_id": [WRONG_ROW], "label": [1]}, task="regression")
    assert table.dataset.given[:3].tolist() == [0, 1, 2]
    assert list(table.build_corrected(*table.dataset.verified)["label"]) == get_true_codes()
