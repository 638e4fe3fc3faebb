"""Planted duplicates are found, and coincidences are not."""

import numpy as np
import polars as pl
import pytest

from duti.data.leakage import neighbors
from duti.data.leakage.matching import find_duplicate_pairs
from duti.data.leakage.selection import select_reported_pairs
from duti.data.table import load_table

ROW_COUNT, TRAINING_COUNT = 1000, 800
SOURCE_ROWS = list(range(0, 100, 10))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_duplicates(features, copies=None, copy_split="test", copy_label="a", **keywords):
    """Append `copies` to `features`, and return the reported pairs."""
    splits = np.where(np.arange(len(features)) < TRAINING_COUNT, "train", "test")
    labels = np.where(np.arange(len(features)) % 50 == 1, "b", "a")
    table = features.with_columns(split=splits, y=labels)
    if copies is not None:
        table = pl.concat([table, copies.with_columns(split=pl.lit(copy_split), y=pl.lit(copy_label))])
    dataset = load_table(table, "y", **keywords).dataset
    return select_reported_pairs(dataset, find_duplicate_pairs(dataset, np.ones(len(table), bool)))


def assert_copies_found(pairs, is_exact):
    assert pairs.sort("row").select("row", "other").rows() == list(enumerate(SOURCE_ROWS, ROW_COUNT))
    assert (pairs["exact"] == is_exact).all()


def make_measurements(rng, row_count=ROW_COUNT):
    return pl.DataFrame(rng.normal(size=(row_count, 8)).round(3)).with_columns(
        shop=rng.choice(["x", "y", "z"], row_count)
    )


def make_sentences(rng, word_count=20):
    words = np.array([f"word{index}" for index in range(3000)])
    return [" ".join(rng.choice(words, word_count)) for _ in range(ROW_COUNT)]


def test_exact_rows(rng):
    features = make_measurements(rng)
    pairs = list_duplicates(features, features[SOURCE_ROWS])
    assert_copies_found(pairs, is_exact=True)
    assert pairs["across_splits"].all()
    assert not pairs["labels_conflict"].any()


def test_single_copy(rng):
    features = make_measurements(rng)
    assert list_duplicates(features, features[[7]]).select("row", "other").rows() == [(ROW_COUNT, 7)]


@pytest.mark.parametrize("edit", [pl.col("column_0") + 5, pl.col(pl.Float64).round(2)])
def test_edited_rows(rng, edit):
    features = make_measurements(rng)
    assert_copies_found(list_duplicates(features, features[SOURCE_ROWS].with_columns(edit)), is_exact=False)


def test_edited_texts(rng):
    texts = pl.DataFrame({"text": make_sentences(rng)})
    copies = texts[SOURCE_ROWS].with_columns(pl.col("text").str.replace(r"\w+", "Re:").str.to_uppercase())
    assert_copies_found(list_duplicates(texts, copies), is_exact=False)


def test_perturbed_vectors(rng):
    vectors = rng.normal(size=(ROW_COUNT, 100))
    vectors = np.r_[vectors, vectors[SOURCE_ROWS] + 0.2 * rng.normal(size=(len(SOURCE_ROWS), 100))]
    constant = pl.DataFrame({"kind": ["photo"] * ROW_COUNT})
    assert_copies_found(list_duplicates(constant, constant[SOURCE_ROWS], embeddings=vectors), is_exact=False)


@pytest.mark.parametrize(("label", "is_reported"), [("a", False), ("b", True)])
def test_copies_within_a_split_are_reported_if_labels_conflict(rng, label, is_reported):
    features = make_measurements(rng)
    pairs = list_duplicates(features, features[SOURCE_ROWS], "train", label)
    assert sorted(pairs["other"]) == SOURCE_ROWS * is_reported
    assert pairs["labels_conflict"].all()
    assert not pairs["across_splits"].any()


@pytest.mark.parametrize("level_counts", [(2, 3, 4), (5, 10, 20), (10, 10, 10, 10, 5)])
def test_coincidences_among_discrete_columns_are_not_reported(rng, level_counts):
    features = pl.DataFrame(rng.integers(level_counts, size=(ROW_COUNT, len(level_counts))))
    assert features.is_duplicated().any()
    assert list_duplicates(features).is_empty()


def test_rows_that_share_a_zone_are_not_reported(rng):
    features = make_measurements(rng, 300)[rng.integers(300, size=ROW_COUNT)]
    assert list_duplicates(features).is_empty()


def test_templated_texts_are_not_reported(rng):
    templates = make_sentences(rng, 12)[:10]
    texts = [
        f"{rng.choice(templates)} order {rng.integers(2000)} city{rng.integers(5)}" for _ in range(ROW_COUNT)
    ]
    assert list_duplicates(pl.DataFrame({"text": texts})).is_empty()


def test_index_finds_the_neighbors_of_the_exact_search(rng, monkeypatch):
    points = rng.normal(size=(2000, 16)).astype(np.float32)
    points[1000:] = points[:1000] + 0.02 * points[1000:]
    monkeypatch.setattr(neighbors, "MAX_EXACT_ROWS", 0)
    nearest = neighbors.find_nearest_neighbors(points, 3)[0][:, 0]
    assert nearest.tolist() == np.roll(np.arange(2000), 1000).tolist()


def test_numeric_label_identifies_copies_of_coarse_rows(rng):
    table = pl.DataFrame(rng.integers(10, size=(ROW_COUNT, 2))).with_columns(
        y=rng.normal(size=ROW_COUNT), split=np.where(np.arange(ROW_COUNT) < TRAINING_COUNT, "train", "test")
    )
    dataset = load_table(
        pl.concat([table, table[SOURCE_ROWS].with_columns(split=pl.lit("test"))]), "y"
    ).dataset
    pairs = find_duplicate_pairs(dataset, np.ones(dataset.row_count, bool))
    assert_copies_found(select_reported_pairs(dataset, pairs), is_exact=True)
