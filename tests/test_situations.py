"""Inputs on which label-error tools commonly fail."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import duti

ROW_COUNT = 450
BIRDS = np.array(["crow", "gull", "wren"], dtype=object)
IS_FLIPPED = np.arange(ROW_COUNT) % 32 == 5


def make_birds(size=ROW_COUNT, seed=0, names=BIRDS):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=size)
    table = pd.DataFrame(rng.normal(size=(size, 3)) + 7 * np.eye(3)[kind], columns=["beak", "wing", "tail"])
    return table.assign(bird=np.asarray(names)[kind])


def make_noisy_birds(names=BIRDS):
    """Return `make_birds()` with one of the two other labels in the rows of `IS_FLIPPED`."""
    kind = make_birds(names=range(3))["bird"] + IS_FLIPPED * (1 + np.arange(ROW_COUNT) // 32 % 2)
    return make_birds().assign(bird=np.asarray(names)[kind % 3])


def debug_birds(train, trusted=None, **options):
    return duti.debug(train, "bird", make_birds(45, seed=1) if trusted is None else trusted, **options)


def assert_flags(result, is_wrong):
    assert result.flagged[is_wrong].mean() >= 0.9 and result.flagged[~is_wrong].sum() <= 2, result


def has_note(result, word):
    return any(word in note for note in result.notes)


@pytest.mark.parametrize("blank", [None, " "])
def test_rows_without_a_label_get_a_suggestion_and_no_flag(blank):
    train, is_unlabeled = make_noisy_birds(), np.arange(ROW_COUNT) % 4 == 0
    train.loc[is_unlabeled, "bird"] = blank
    result = debug_birds(train)
    assert_flags(result, IS_FLIPPED)
    assert (result.suggested == make_birds()["bird"])[is_unlabeled].all() and not result.probability[
        is_unlabeled
    ].any()


def test_case_and_padding_variants_are_one_class():
    train = make_noisy_birds()
    train.loc[::9, "bird"] = " " + train["bird"][::9].str.upper()
    result = debug_birds(train)
    assert_flags(result, IS_FLIPPED)
    assert has_note(result, "GULL")


def test_whole_numbers_match_across_the_tables_whatever_their_type():
    result = debug_birds(make_noisy_birds([-1, 0, 1]), make_birds(45, 1, [-1.0, 0.0, 1.0]))
    assert_flags(result, IS_FLIPPED)
    assert set(result.suggested) == {-1, 0, 1}


def test_singleton_class_does_not_affect_flags():
    train = make_noisy_birds()
    train.loc[0, "bird"] = "dodo"
    assert_flags(debug_birds(train), IS_FLIPPED)


def test_a_class_that_only_trusted_rows_have_is_suggested():
    wrens = (make_birds()["bird"] == "wren").to_numpy()
    result = debug_birds(make_birds().replace({"bird": {"wren": "crow"}}))
    assert_flags(result, wrens)
    assert set(result.suggested[wrens & result.flagged]) == {"wren"}


def test_a_class_that_is_wrong_more_often_than_right():
    is_wrong = (make_birds()["bird"] == "gull").to_numpy() & (np.arange(ROW_COUNT) % 4 > 0)
    assert_flags(
        debug_birds(make_birds().assign(bird=lambda table: table["bird"].mask(is_wrong, "wren"))), is_wrong
    )


@pytest.mark.parametrize(
    "useless",
    [
        lambda table: table["bird"].str.upper(),
        lambda table: table["bird"].map({"crow": 10, "gull": 30, "wren": 20}),
        lambda table: 1.0,
        lambda table: np.where(table["wing"] > 8, np.inf, -np.inf),
    ],
    ids=["copy", "coded copy", "constant", "infinite"],
)
def test_leaking_and_constant_columns_are_ignored(useless):
    result = debug_birds(make_noisy_birds().assign(extra=useless), make_birds(45, 1).assign(extra=useless))
    assert_flags(result, IS_FLIPPED)
    assert has_note(result, "extra")


@pytest.mark.parametrize("step", [1, 10])
def test_row_numbers_of_a_sorted_file_are_not_features(step):
    train = make_noisy_birds().sort_values("bird").assign(line=step * np.arange(ROW_COUNT))
    result = debug_birds(train, make_birds(45, 1).assign(line=step * np.arange(45)))
    assert_flags(result, IS_FLIPPED[train.index])
    assert not result.patterns


def test_increasing_column_is_used_if_it_is_the_only_feature():
    years, is_wrong = np.arange(1900, 2000), np.arange(100) % 33 == 20
    level = 0.5 * years + np.random.default_rng(0).normal(size=100) + 15 * is_wrong
    assert_flags(duti.debug(pd.DataFrame({"year": years, "level": level}), "level"), is_wrong)


def test_duplicates_of_a_wrong_row_are_all_flagged():
    rows = np.r_[np.arange(ROW_COUNT), np.repeat(np.flatnonzero(IS_FLIPPED)[:2], 8)]
    assert_flags(debug_birds(make_noisy_birds().iloc[rows]), IS_FLIPPED[rows])


def test_only_the_wrong_one_of_conflicting_duplicates_is_flagged():
    train = pd.concat([make_birds(), make_noisy_birds()[IS_FLIPPED]])
    assert_flags(debug_birds(train), np.arange(len(train)) >= ROW_COUNT)


def test_verified_rows_keep_an_improbable_trusted_label():
    train, (confirmed, flipped) = (
        make_noisy_birds().assign(id=range(ROW_COUNT)),
        np.flatnonzero(IS_FLIPPED)[:2],
    )
    labels = [train["bird"][confirmed], make_birds()["bird"][flipped]]
    result = debug_birds(train, pd.DataFrame({"id": [confirmed, flipped], "bird": labels}), id="id")
    assert list(result.suggested[[confirmed, flipped]]) == labels and list(
        result.flagged[[confirmed, flipped]]
    ) == [
        False,
        True,
    ]


def test_two_exports_each_numbered_from_one_are_refused():
    with pytest.raises(duti.DutiError, match="id"):
        debug_birds(make_birds().assign(id=range(ROW_COUNT)), make_birds(45, 1).assign(id=range(45)), id="id")


def test_trusted_features_on_another_scale_are_refused():
    with pytest.raises(duti.DutiError, match="wing"):
        debug_birds(make_birds(), make_birds(45, 1).assign(wing=lambda table: 1000 * table["wing"] + 5000))


def test_the_index_changes_nothing():
    reindexed = make_noisy_birds().set_axis([f"r{row % 7}" for row in range(ROW_COUNT)])
    assert np.array_equal(debug_birds(reindexed).probability, debug_birds(make_noisy_birds()).probability)


@pytest.mark.parametrize("width", [30, 260])
def test_a_sparse_matrix(width):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((900, width), density=0.15, format="csr", rng=0)
    is_wrong = np.arange(900) % 50 == 0
    values = matrix @ rng.normal(size=width) + rng.normal(0, 0.1, 900) + is_wrong * rng.choice([-20, 20], 900)
    assert_flags(duti.debug(matrix, values), is_wrong)


def test_misspelled_label_column_suggests_the_closest_name():
    with pytest.raises(duti.DutiError, match=r"'brid'.*'bird'"):
        duti.debug(make_birds(), "brid")


def test_feature_outlier_does_not_mask_other_errors():
    (x, noise), is_wrong = np.random.default_rng(0).normal(size=(2, 150)), np.arange(150) % 30 == 7
    assert_flags(duti.debug(np.r_[99_999, x[1:]][:, None], 3 * x + 0.1 * noise + 2 * is_wrong), is_wrong)


def test_a_feature_that_varies_only_in_rows_without_a_label():
    is_labeled = np.arange(ROW_COUNT) >= 50
    train = pd.DataFrame(
        {"beak": make_birds()["beak"] * ~is_labeled, "bird": make_birds()["bird"].where(is_labeled)}
    )
    with contextlib.suppress(duti.DutiError):
        assert not duti.debug(train, "bird").flagged.any()


@pytest.mark.filterwarnings("error")
def test_a_wide_matrix_of_huge_numbers():
    points, labels = np.random.default_rng(0).normal(size=(60, 250)), np.arange(60) % 2
    plain, huge = (duti.debug((points + labels[:, None]) * unit, labels) for unit in (1, 1e25))
    np.testing.assert_allclose(huge.probability, plain.probability, atol=0.01)
