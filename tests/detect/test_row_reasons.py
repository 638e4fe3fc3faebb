"""Each statement in a row's reason is checked against the table."""

import re

import numpy as np
import polars as pl
from sklearn.neighbors import NearestNeighbors

import duti


def get_reasons(result):
    return result.to_polars().sort("id")["reason"].to_list()


def test_neighbor_count_and_columns_describe_the_row():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 600)
    # Only `height` separates class 1 from class 0, and only `width` separates class 2 from class 0.
    points = rng.normal(size=(600, 3)) + 7 * np.column_stack([truth == 1, truth == 2, np.zeros(600)])
    given = np.where((np.arange(600) < 40) & (truth > 0), 0, truth)
    rows = rng.permutation(600)
    points, given, truth = points[rows], given[rows], truth[rows]
    table = pl.DataFrame(points, ["height", "width", "noise"]).with_columns(label=given)
    reasons = get_reasons(duti.debug(table, "label"))
    neighbors = NearestNeighbors(n_neighbors=10).fit(points / points.std(axis=0)).kneighbors()[1]
    for row in np.flatnonzero(given != truth):
        count, column = (given[neighbors[row]] == truth[row]).sum(), table.columns[truth[row] - 1]
        name = f"'{truth[row]}'"
        expected = f"{count} of 10 similar rows are {name}. Typical of {name}: the column '{column}'."
        assert reasons[row] == expected


def test_named_words_are_in_the_text_and_belong_to_the_suggested_class():
    rng = np.random.default_rng(0)
    topics = {
        "billing": ["invoice", "refund", "charge", "card"],
        "login": ["password", "locked", "reset", "code"],
    }
    common = ["please", "help", "my", "the", "today", "with", "account", "again", "thanks", "hello"]
    truth = rng.choice(list(topics), 400)
    texts = [" ".join([*rng.choice(common, 6), *rng.choice(topics[topic], 3)]) for topic in truth]
    is_wrong = rng.random(400) < 0.06
    given = np.where(is_wrong, np.where(truth == "login", "billing", "login"), truth)
    reasons = get_reasons(duti.debug({"text": texts, "label": given}, "label"))
    for row in np.flatnonzero(is_wrong):
        words = set(re.findall(r"'(\w+)'", reasons[row].partition(": the word")[2]))
        assert words == set(texts[row].split()) - set(common)


def test_cited_verified_row_had_the_same_error():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 600)
    given = np.where(rng.random(600) < 0.15, rng.integers(0, 3, 600), truth)
    table = {"id": range(600), "x": 8 * truth + rng.normal(size=600), "label": given}
    result = duti.debug(table, "label", {"id": range(200), "label": truth[:200]}, id="id")
    matches = {row: re.search(r"resembles id (\d+)", text) for row, text in enumerate(get_reasons(result))}
    cited = {row: int(match[1]) for row, match in matches.items() if match}
    assert len(cited) > 5
    for row, other in cited.items():
        assert other < 200 and (given[other], truth[other]) == (given[row], truth[row])


def test_numeric_label_is_compared_with_the_range_of_its_neighbors():
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 9, 400)
    price = (20 + 3 * size + rng.normal(size=400)).round(1)
    price[7] *= 10
    nearest = price[np.argsort(np.abs(size - size[7]))[1:11]]
    reason = get_reasons(duti.debug({"size": size, "price": price}, "price"))[7]
    assert reason.endswith(f"10 similar rows have {nearest.min():g} to {nearest.max():g}.")
