import numpy as np
import pandas as pd
import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.data.verdicts import add_verdicts


def test_verified_rows_need_only_id_and_label_and_outside_rows_follow_the_table(pets):
    trusted = pd.concat([pets[195:196], pets.loc[[9], ["id", "label"]], pets[190:191]])
    dataset = load_table(pets[:190], "label", trusted, id="id").dataset
    assert dataset.trusted.rows.tolist() == [190, 9, 191]
    assert dataset.columns[0].values[190:].tolist() == pets["weight"][[195, 190]].tolist()


def test_numeric_id_matches_zero_padded_id(pets):
    trusted = pd.DataFrame({"ID": [float(pets["id"][4])], "Label": ["cat"]})
    assert load_table(pets, "label", trusted, id="id").dataset.trusted.rows.tolist() == [4]


@pytest.mark.parametrize(
    ("train_format", "trusted_format"), [("{:06}", "{}"), ("{}", "{:06}"), ("{:06}", "{}.0")]
)
def test_ids_that_lost_their_zeros_find_their_rows(pets, train_format, trusted_format):
    train, trusted = (
        pets.assign(id=list(map(id_format.format, range(200))))
        for id_format in (train_format, trusted_format)
    )
    assert load_table(train, "label", trusted[:20], id="id").dataset.trusted.rows.tolist() == list(range(20))


@pytest.mark.parametrize(("id", "message"), [(None, "lacks 1 id, the first in row 5"), ("0003", "repeated")])
def test_ids_must_be_present_and_distinct(pets, id, message):
    pets.loc[5, "id"] = id
    with pytest.raises(DutiError, match=message):
        load_table(pets, "label", id="id")


def test_separately_numbered_tables_are_rejected(pets):
    with pytest.raises(DutiError, match="numbered separately"):
        load_table(pets[:150].assign(id=range(150)), "label", pets[150:].assign(id=range(50)), id="id")


@pytest.mark.parametrize(("id", "message"), [("id", "'none' in row 0 .* not in the table"), (None, "--id")])
def test_row_with_no_features_needs_a_known_id(pets, id, message):
    with pytest.raises(DutiError, match=message):
        load_table(pets, "label", pd.DataFrame({"id": ["none"], "label": ["cat"]}), id=id)


def test_undeclared_id_column_is_suggested(pets):
    pets = pets.rename(columns={"id": "tag"})
    with pytest.raises(DutiError, match="--id 'tag'"):
        load_table(pets, "label", pets[["tag", "label"]][:9])
    assert "--id 'tag'" in load_table(pets, "label", pets[:9]).dataset.notes[-1]
    renumbered = pets[150:].assign(tag=pets["tag"][:50].to_numpy())
    assert not any("--id" in note for note in load_table(pets[:150], "label", renumbered).dataset.notes)


@pytest.mark.parametrize(
    "rescale", [lambda x: x * 1000, lambda x: x / 1000, lambda x: (x - x.mean()) / x.std()]
)
def test_features_on_different_scale_are_rejected(pets, rescale):
    with pytest.raises(DutiError, match=r"different scale.*'weight'"):
        load_table(pets[:150], "label", pets[150:].assign(weight=lambda t: rescale(t["weight"])), id="id")


def test_subpopulation_and_later_years_are_on_the_same_scale(pets):
    train = pets[:150].assign(year=[2019, 2018, 2020] * 50)
    trusted = pets[150:].nsmallest(10, "weight").assign(year=[2024, 2025] * 5)
    assert len(load_table(train, "label", trusted, id="id").dataset.trusted.rows) == 10


def test_repeated_contradictory_and_zero_confidence_rows_are_resolved_with_notes(pets):
    trusted = pd.DataFrame(
        {
            "id": pets["id"][[0, 0, 1, 1, 2, 2, 3, 4]],
            "label": ["cat", "cat", "cat", "dog", "cat", "dog", "cat", None],
            "confidence": [1, 1, 1, 1, 1, 5, 0, 1],
        }
    )
    dataset = load_table(pets, "label", trusted, id="id").dataset
    assert dataset.trusted.rows.tolist() == [0, 2] and dataset.trusted.labels.tolist() == [0, 1]
    assert dataset.trusted.confidence.tolist() == [1, 5] and len(dataset.notes) == 4


def test_outside_duplicates_with_different_labels_are_excluded(pets):
    trusted = pets.iloc[[190, 190, 191]].assign(label=["cat", "dog", "cat"]).drop(columns="id")
    dataset = load_table(pets[:190], "label", trusted, id="id").dataset
    assert len(dataset.trusted.rows) == 1 and "contradict" in dataset.notes[-1]


def test_confidence_in_both_tables_is_a_feature(pets):
    pets["confidence"] = np.sin(np.arange(200))
    dataset = load_table(pets[:150], "label", pets[150:], id="id").dataset
    assert dataset.columns[-1].name == "confidence" and (dataset.trusted.confidence == 1).all()


def test_negative_confidence_is_rejected(pets):
    with pytest.raises(DutiError, match="not a weight"):
        load_table(pets, "label", pets[:2].assign(confidence=[1, -1]), id="id")


def test_empty_trusted_table_is_noted(pets):
    assert "no trusted rows" in load_table(pets, "label", pets[:0], id="id").dataset.notes[0]


def test_verdicts_replace_earlier_ones_and_may_be_unknown_or_a_new_class(pets):
    table = load_table(pets, "label", pets[:2], id="id")
    dataset = add_verdicts(
        table, {"id": pets["id"][[1, 7, 8]], "label": ["owl", "(wrong)", "CAT"]}, ["owl"]
    ).dataset
    assert dataset.trusted.rows.tolist() == [0, 1, 7, 8]
    assert dataset.decode_labels(dataset.trusted.labels)[1:].tolist() == ["owl", None, "cat"]
    assert len(table.dataset.trusted.rows) == 2


def test_verdict_with_unknown_id_is_rejected(pets):
    with pytest.raises(DutiError, match="as positions"):
        add_verdicts(load_table(pets, "label"), {"id": [200], "label": ["cat"]})
