"""A pattern's sentence, rows, suggestions and evidence state one change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import duti

from .pattern_oracle import find_violations, parse_class_pairs

ROW_COUNT = 700


def make_features(seed):
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)).round(3), columns=["u", "v"])
    return features.assign(id=range(ROW_COUNT), shop=rng.choice(list("abcde"), ROW_COUNT)), rng


def make_classes(class_count, seed=0):
    """Return features that determine the class, and the class's index."""
    table, rng = make_features(seed)
    index = rng.integers(class_count, size=ROW_COUNT)
    angle = 2 * np.pi * index / class_count
    return table.assign(
        u=table.u + 2 * class_count * np.cos(angle), v=table.v + 2 * class_count * np.sin(angle)
    ), index


def get_class_names(indices):
    return np.array([f"c{index:02}" for index in indices], object)


def debug_and_check(table, truth, given):
    train = table.assign(label=given)
    result = duti.debug(train, "label", table[["id"]].assign(label=truth)[:120], id="id")
    assert result.patterns and not find_violations(result, train)
    return result


def add_stray_errors(given, rng):
    return np.where(rng.random(len(given)) < 0.03, rng.permutation(given), given)


@pytest.mark.parametrize("written_as", [[1, 0, 2, 3], [1, 1, 2, 3], [1, 2, 3, 0], [3, 3, 3, 3]])
def test_class_patterns_agree_with_their_sentences(written_as):
    table, index = make_classes(4)
    given = add_stray_errors(
        np.where(table.shop == "b", np.take(written_as, index), index), np.random.default_rng(1)
    )
    debug_and_check(table, get_class_names(index), get_class_names(given))


def test_one_way_confusion_is_not_stated_as_a_rotation():
    table, index = make_classes(3)
    # The region has one class, so a rotation fits it as well as the one pair does.
    table["shop"] = np.where((table.shop == "b") & (index > 0), "a", table.shop)
    result = debug_and_check(
        table, get_class_names(index), get_class_names(np.where(table.shop == "b", 1, index))
    )
    assert all(parse_class_pairs(each.description) in (None, {("c00", "c01")}) for each in result.patterns)


def test_shift_of_many_classes_has_a_short_sentence():
    table, index = make_classes(12)
    given = np.where(table.shop == "b", (index + 1) % 12, index)
    (pattern,) = debug_and_check(table, get_class_names(index), get_class_names(given)).patterns
    assert not pattern.lossy and pattern.description == (
        "Where shop is 'b', every class was written as the one 1 after it in sorted order, "
        "such as 'c00' as 'c01' and 'c01' as 'c02'."
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda true: true * 12,
        lambda true: true + 25,
        lambda true: np.minimum(true, 58),
        lambda true: true * 0,
    ],
    ids=["factor", "offset", "cap", "sentinel"],
)
def test_numeric_patterns_agree_with_their_sentences(change):
    table, rng = make_features(2)
    truth = (60 + 8 * table.u + rng.normal(size=ROW_COUNT)).round(1).to_numpy()
    # The edge of a range is uncertain, so some rows just outside it are suspect too.
    debug_and_check(table, truth, add_stray_errors(np.where(table.v > 0.7, change(truth), truth), rng))


def test_verified_factor_holds_where_the_label_model_is_far_off():
    table, rng = make_features(3)
    is_changed = (table.id % 25 == 0).to_numpy()
    table["shop"] = np.where(is_changed, "z", table.shop)
    truth = (
        np.exp(6 + 0.3 * table.u + 0.1 * rng.normal(size=ROW_COUNT)) * np.where(is_changed, 4, 1)
    ).round()
    result = debug_and_check(table, truth, np.where(is_changed, truth / 340, truth))
    assert np.array_equal(np.sort(result.patterns[0].rows), np.flatnonzero(is_changed))
    assert np.allclose(result.suggested[is_changed], truth[is_changed])


def test_verified_rows_stay_in_a_pattern_that_explains_them_up_to_rounding():
    table, rng = make_features(5)
    truth, is_changed = (30 + 4 * table.u + rng.normal(size=ROW_COUNT)).to_numpy(), table.shop == "b"
    truth = np.where(table.id % 10 == 0, truth.round(2) + 0.0049, truth)  # nearly halfway to the next step
    result = debug_and_check(table, truth.round(2), (truth * np.where(is_changed, 100, 1)).round(2))
    assert np.array_equal(np.sort(result.patterns[0].rows), np.flatnonzero(is_changed))


def test_oracle_detects_a_sentence_that_its_rows_contradict():
    table, index = make_classes(4)
    given = get_class_names(np.where((table.shop == "b") & (index == 0), 1, index))
    result = debug_and_check(table, get_class_names(index), given)
    (pattern,) = result.patterns
    wrong = replace(pattern, description=pattern.description.replace("'c01'", "'c02'"), rows=np.arange(9))
    object.__setattr__(result, "findings", replace(result.findings, patterns=(wrong,)))
    violations = " ".join(find_violations(result, table.assign(label=given)))
    assert "rows outside the region" in violations and "rows that show another change" in violations


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_vote_patterns_agree_with_their_sentences(task):
    rng, item_count = np.random.default_rng(4), 600
    is_numeric = task == "regression"
    truth = rng.normal(50, 10, item_count).round(1) if is_numeric else rng.integers(4, size=item_count)
    votes = np.array(
        [np.where(rng.random(item_count) < 0.15, rng.permutation(truth), truth) for _ in range(5)]
    )
    if is_numeric:
        votes = (votes + rng.normal(size=votes.shape) + 12 * (np.arange(5) == 0)[:, None]).round(1)
    else:
        votes[0, truth == 0] = 1
    encode = np.asarray if is_numeric else get_class_names
    item, worker = np.tile(np.arange(item_count), 5), np.repeat(list("vwxyz"), item_count)
    train = pd.DataFrame({"item": item, "worker": worker, "label": encode(votes.ravel())})
    gold = pd.DataFrame({"item": range(60), "label": encode(truth[:60])})
    result = duti.debug(train, "label", gold, id="item", annotator="worker", task=task)
    assert len(result.patterns[0].supporting) > 5
    assert not find_violations(result, train, is_consensus=True)


def test_later_verdict_supports_a_pattern_only_if_it_shows_the_change(monkeypatch):
    monkeypatch.setattr("duti.detect.incremental.MAX_SAMPLE_ROWS", 100)  # as on a large table: no new search
    monkeypatch.setattr("duti.detect.incremental.VerdictDelta.requires_search", False)
    monkeypatch.setattr("duti.detect.incremental.VerdictDelta.is_consistent_with_fit", True)
    table, index = make_classes(4)
    given = get_class_names(np.where((table.shop == "b") & (index == 0), 1, index))
    result = debug_and_check(table, get_class_names(index), given)
    rows = result.patterns[0].rows
    first, second = rows[rows >= 120][:2]
    later = result.update(pd.DataFrame({"id": [first, second], "label": ["c00", "c03"]}))
    assert first in later.patterns[0].rows and second not in later.patterns[0].rows
    assert not find_violations(later, table.assign(label=given))
