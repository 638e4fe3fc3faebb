"""Mistakes in trusted labels and ids, through `trusted`, `update` and an audit."""

import numpy as np
import pandas as pd
import pytest

import duti
from duti import WRONG, DutiError
from duti.data.table import load_table
from duti.data.verdicts import add_verdicts
from duti.io.options import ReadOptions

ROW_COUNT = 300
X = np.random.default_rng(0).uniform(20, 80, ROW_COUNT).round(1)
IDS = np.array([f"r{row:03}" for row in range(ROW_COUNT)])
PETS = np.where(X > 50, "dog", "cat")
PRICES = (40 * X + np.random.default_rng(1).normal(0, 60, ROW_COUNT)).round()


def make_table(labels):
    return pd.DataFrame({"id": IDS, "x": X, "y": labels})


def make_verdicts(labels, changes=(), row_count=60):
    labels = np.array(labels, object)
    for row, label in dict(changes).items():
        labels[row] = label
    return make_table(labels)[["id", "y"]][:row_count]


@pytest.fixture(params=["trusted", "update"])
def load_verdicts(request):
    def load_verdicts(labels, verdicts, new_labels=()):
        if request.param == "update":
            return add_verdicts(load_table(make_table(labels), "y", id="id"), verdicts, new_labels)
        return load_table(
            make_table(labels), "y", verdicts, id="id", options=ReadOptions(new_labels=new_labels)
        )

    return load_verdicts


def get_verified(table):
    rows, labels = table.dataset.verified
    decoded = table.dataset.decode_labels(labels).tolist()
    return {row: None if pd.isna(label) else label for row, label in zip(rows.tolist(), decoded, strict=True)}


LABEL_TYPES = {"text": PETS, "integer": (X > 50) * 1, "boolean": X > 50, "number": PRICES / 1000}


@pytest.mark.parametrize("labels", LABEL_TYPES.values(), ids=LABEL_TYPES)
def test_blank_is_not_reviewed_and_the_marker_is_wrong(load_verdicts, labels):
    table = load_verdicts(
        labels, make_verdicts(labels, {0: None, 1: " ", 2: np.nan, 3: WRONG, 4: " (Wrong)"})
    )
    assert get_verified(table) == {3: None, 4: None, **dict(enumerate(labels[5:60].tolist(), 5))}
    assert "id r000, id r001 and id r002" in " ".join(table.dataset.notes) and not table.alarms


@pytest.mark.parametrize(
    ("label", "row_count"), [("unsure", 2), ("unsure", 15), ("dgo", 1), ("Hund", 5), ("12", 2)]
)
def test_undeclared_label_is_excluded_with_an_alarm(load_verdicts, label, row_count):
    table = load_verdicts(PETS, make_verdicts(PETS, dict.fromkeys(range(row_count), label)))
    assert get_verified(table) == dict(enumerate(PETS[row_count:60], row_count))
    assert table.dataset.classes.tolist() == ["cat", "dog"]
    (alarm,) = table.alarms
    assert all(part in alarm for part in [repr(label), "id r000", "'dog'", f"--new-label {label!r}"])


@pytest.mark.parametrize(
    ("classes", "cell", "declared", "expected"),
    [((2004, 2005), 2006, "2006", 2006), (("S", "M"), 12, 12, "12"), (("cat", "dog"), " FOX", "fox", "fox")],
)
def test_declared_label_is_used(load_verdicts, classes, cell, declared, expected):
    labels = np.where(X > 50, *classes)
    table = load_verdicts(labels, make_verdicts(labels, {0: cell}, row_count=1), [declared])
    assert table.build_corrected(*table.dataset.verified)["y"][0] == expected and not table.alarms


@pytest.mark.parametrize("names", [(1, 2), ("nein", "ja")])
def test_other_coding_is_rejected(load_verdicts, names):
    labels, other = (X > 50) * 1, np.where(X > 50, names[1], names[0])
    with pytest.raises(DutiError, match="name every class differently"):
        load_verdicts(labels, make_verdicts(other))
    with pytest.raises(DutiError, match="name every class differently"):
        load_table(make_table(labels)[60:], "y", make_table(other)[:60], id="id")


def test_frequent_missing_classes_are_learned_but_not_written(load_verdicts):
    breeds = np.array([f"breed {row % 20}" for row in range(ROW_COUNT)])
    table = load_verdicts(np.where(X > 50, "breed 0", "breed 1"), make_verdicts(breeds))
    assert get_verified(table) == dict(enumerate(breeds[:60])) and "--new-label '*'" in table.alarms[0]
    with pytest.raises(DutiError, match="new_labels"):
        table.build_corrected(*table.dataset.verified)


def test_frequent_synonym_is_excluded(load_verdicts):
    table = load_verdicts(PETS, make_verdicts(np.where(PETS == "dog", "Hund", PETS)))
    assert set(get_verified(table).values()) == {"cat"} and "'Hund'" in table.alarms[0]


def test_merged_class_is_suggested_but_written_only_once_declared():
    truth = np.where(X > 70, "fox", PETS)
    verdicts = make_verdicts(truth)
    result = duti.debug(make_table(PETS), "y", verdicts, id="id")
    assert (result.suggested[X > 72] == "fox").all() and "'fox'" in result.summary.alarms[0]
    with pytest.raises(DutiError, match=r"new_labels=\['fox'\]"):
        result.corrected()
    corrected = result.update(verdicts, new_labels=["fox"]).corrected()
    assert corrected["y"].tolist() == [*truth[:60], *PETS[60:]]


CHEAP_ROW = int(np.argmin(np.abs(PRICES[:60] - 1300)))


@pytest.mark.parametrize("typed", [13000, 130, -1300, 3100])
def test_mistyped_number_is_reported_and_excluded(load_verdicts, typed):
    prices = np.where(np.arange(ROW_COUNT) == CHEAP_ROW, 1300, PRICES)
    verdicts = make_verdicts(prices, {CHEAP_ROW: typed})
    table = load_verdicts(prices, verdicts)
    assert set(get_verified(table)) == set(range(60)) - {CHEAP_ROW}
    assert f"{typed} for id {IDS[CHEAP_ROW]}" in table.alarms[0]
    assert get_verified(load_verdicts(prices, verdicts, [typed]))[CHEAP_ROW] == typed


def test_misplaced_decimal_point_inside_a_wide_range_is_reported(load_verdicts):
    prices = np.exp(X / 8 + np.random.default_rng(2).normal(0, 0.1, ROW_COUNT)).round(2)
    row = int(np.argmin(np.abs(X[:60] - 55)))
    table = load_verdicts(prices, make_verdicts(prices, {row: prices[row] * 10}))
    assert row not in get_verified(table) and IDS[row] in table.alarms[0]


@pytest.mark.parametrize(
    "given",
    [
        np.where(X > 70, PRICES / 100, PRICES),
        np.where(np.arange(ROW_COUNT) % 50 == 0, PRICES * 10, PRICES),
        np.where(np.arange(ROW_COUNT) % 40 == 0, -PRICES, PRICES),
        np.minimum(PRICES, 1500),
        PRICES / 1000,
    ],
    ids=["unit in a region", "misplaced decimal points", "signs", "clipped", "unit everywhere"],
)
def test_corrections_of_a_bug_are_kept(load_verdicts, given):
    table = load_verdicts(given, make_verdicts(PRICES))
    assert get_verified(table) == dict(enumerate(PRICES[:60])) and not table.alarms


def test_mistyped_number_makes_no_pattern():
    row = int(np.argmax(X[:60]))
    result = duti.debug(make_table(PRICES), "y", make_verdicts(PRICES, {row: -PRICES[row]}), id="id")
    assert not result.patterns and IDS[row] in result.summary.alarms[0]
    assert result.corrected()["y"].tolist() == PRICES.tolist()


@pytest.mark.parametrize("spelling", ["R007", " r007\u00a0", "\ufeffr007", "r7", "R0007"])
def test_id_matches_across_case_and_padding(load_verdicts, spelling):
    verdicts = make_table(PETS)[7:8].assign(id=spelling)
    assert get_verified(load_verdicts(PETS, verdicts)) == {7: PETS[7]}


@pytest.mark.parametrize(("ids", "requested"), [(["ab", "AB"], "Ab"), (["07", "007"], 7)])
def test_ambiguous_id_is_rejected(ids, requested):
    train = make_table(PETS).assign(id=[*ids, *IDS[2:]])
    with pytest.raises(DutiError, match=f"matches the training ids {ids[0]!r} and {ids[1]!r}"):
        load_table(train, "y", train[:1].assign(id=requested), id="id")


def test_audit_needs_a_valid_verdict_for_every_row():
    audit = duti.debug(make_table(PETS), "y", id="id").audit(40)

    def estimate_errors(first_label, **options):
        labels = [first_label, *PETS[audit.rows[1:]]]
        return audit.estimate(pd.DataFrame({"id": audit.ids, "y": labels}), **options)

    with pytest.raises(DutiError, match=f"no verdict: id {audit.ids[0]}"):
        estimate_errors(None)
    with pytest.raises(DutiError, match=f"no label 'fox', .* id {audit.ids[0]}"):
        estimate_errors("fox")
    assert estimate_errors(WRONG).before == estimate_errors("fox", new_labels=["fox"]).before
    assert estimate_errors(WRONG).before.low >= 1 > estimate_errors(PETS[audit.rows[0]]).before.expected


def test_rare_class_that_was_merged_into_one_class_is_learned(load_verdicts):
    breeds = np.array([f"breed {row % 20}" for row in range(ROW_COUNT)])
    table = load_verdicts(
        np.where(breeds == "breed 7", "breed 3", breeds), make_verdicts(breeds, row_count=80)
    )
    assert get_verified(table) == dict(enumerate(breeds[:80])) and "'breed 7'" in table.alarms[0]


def test_one_class_with_only_unknown_corrections_is_rejected():
    labels = np.full(ROW_COUNT, "cat")
    with pytest.raises(DutiError, match="only one class"):
        duti.debug(make_table(labels), "y", make_verdicts(labels, {0: WRONG}), id="id")
