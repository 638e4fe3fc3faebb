from collections import Counter

import numpy as np
import polars as pl
import pytest

import duti
from duti.data.table import load_table
from duti.detect.values.dependency import fit_dependencies
from duti.detect.values.keys import build_groupings, find_keys
from duti.detect.values.rewrites import fit_rewrites
from duti.detect.values.spelling import SpellingModel


def load_dataset(columns, trusted=None):
    table = pl.DataFrame(columns).with_row_index("id")
    return load_table(table, "y", trusted, id="id", task="classification").dataset


def fit_first_dependency(dataset):
    return fit_dependencies(dataset, build_groupings(dataset.columns, dataset.row_count))[0]


def make_keyed_labels(row_count=600, key_count=40):
    keys = np.random.default_rng(0).integers(key_count, size=row_count)
    return [f"k{key}" for key in keys], np.array([f"city {key // 2}" for key in keys])


def test_isolated_deviations_are_errors():
    keys, labels = make_keyed_labels()
    labels[:8] = np.roll(labels[:8], 1)
    is_wrong = labels != make_keyed_labels()[1]
    probability = fit_first_dependency(load_dataset({"key": keys, "y": labels})).probability
    assert np.array_equal(probability > 0.5, is_wrong)


def test_deviations_that_another_column_explains_need_verified_rows():
    keys, true = make_keyed_labels()
    region = np.where(np.arange(600) % 20, "main", "annex")
    columns = {"key": keys, "region": region, "y": np.where(region == "annex", "city 99", true)}
    assert fit_first_dependency(load_dataset(columns)).probability.max() < 0.2
    verified = load_dataset(columns, {"id": range(100), "y": true[:100]})
    assert np.array_equal(fit_first_dependency(verified).probability > 0.5, region == "annex")


def test_accurate_sources_outweigh_a_majority_of_copies():
    rng, key_count, source_count = np.random.default_rng(0), 60, 9
    key, source = np.divmod(np.arange(key_count * source_count), source_count)
    is_wrong = (source >= 3) & (rng.random(key_count) < 0.6)[key] | (rng.random(len(key)) < 0.03)
    true = np.char.mod("t%d", key)
    columns = {
        "key": key,
        "source": np.char.mod("s%d", source),
        "y": np.where(is_wrong, np.char.mod("w%d", key), true),
    }
    rows = np.arange(12) * source_count + 5
    dataset = load_dataset(columns, {"id": rows, "y": true[rows]})
    consensus = fit_first_dependency(dataset).consensus
    assert consensus.source_name == "source"
    assert (dataset.decode_labels(consensus.label) == true).mean() > 0.9


def test_a_number_that_predicts_a_class_is_no_key():
    size = np.random.default_rng(0).integers(100, size=1000)
    dataset = load_dataset({"size": size, "y": size > 50})
    assert not find_keys(dataset, build_groupings(dataset.columns, dataset.row_count))


def test_one_label_is_corrected_by_its_key():
    keys, true = make_keyed_labels(400, 80)
    values = np.random.default_rng(1).normal(size=40).round(2)[[int(name[5:]) for name in true]]
    given = values.copy()
    given[:6] += 0.05
    result = duti.debug({"key": keys, "y": given}, "y")
    is_in_large_group = np.array([keys.count(key) > 3 for key in keys])
    assert np.array_equal(result.flagged[is_in_large_group], (given != values)[is_in_large_group])
    assert np.array_equal(result.suggested[is_in_large_group], values[is_in_large_group])


@pytest.mark.parametrize(
    ("frequent", "rare", "is_misspelled"),
    [
        (["Chicago", "Seattle"], "Chicgao", True),
        (["Chicago", "Seattle"], "Orlando", False),
        (["10 days", "pending"], "11 days", False),
        (["grade A", "grade B", "grade C"], "grade D", False),
    ],
)
def test_a_rare_value_is_misspelled_only_if_valid_values_are_not_as_close(frequent, rare, is_misspelled):
    labels = [rare, *frequent * 50]
    dataset = load_dataset({"x": np.arange(len(labels)) % 7, "y": labels})
    evidence = SpellingModel(dataset).find_evidence(dataset, Counter(), np.zeros(len(labels), bool))
    assert [row for each in evidence for row in each.rows[each.flagged]] == [0] * is_misspelled


@pytest.mark.parametrize(
    ("pairs", "given", "expected"),
    [
        ([("12.0 oz.", "12"), ("16.0 ounce", "16"), ("8.4 OZ", "8.4")], "20.0 oz. can", "20"),
        ([("0.05%", "0.05"), ("0.07%", "0.07"), ("0.06", "0.06")], "0.1%", "0.1"),
        ([("O''Neil", "O'Neil"), ("D''Arcy", "D'Arcy")], "L''Eau", "L'Eau"),
        ([("1/2/03", "2/1/03"), ("4/5/06", "5/4/06")], "7/8/09", "8/7/09"),
        ([("Bostxn", "Boston"), ("Rxme", "Rome")], "Phoenix", "Phoenix"),
        ([("Bend OR", "Bend"), ("Waco TX", "Waco"), ("Plan BB", "Plan BB")], "Team US", "Team US"),
    ],
)
def test_rewrites_generalize_only_what_the_verified_rows_support(pairs, given, expected):
    for rewrite in fit_rewrites(pairs):
        given = rewrite.apply(given)
    assert given == expected
