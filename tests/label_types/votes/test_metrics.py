import numpy as np
import polars as pl
import pytest

import duti
from duti.label_types.votes.base import Votes
from duti.label_types.votes.metrics import compute_ordinal_alpha


def test_ordinal_alpha_matches_the_coincidence_matrix_definition():
    rng = np.random.default_rng(0)
    item = rng.integers(0, 40, 100)  # some items have one vote
    rating = (item % 5 + rng.integers(-1, 2, 100)).clip(0, 4)
    coincidences = np.zeros((5, 5))
    for index in np.flatnonzero(np.bincount(item) > 1):
        counts = np.bincount(rating[item == index], minlength=5)
        coincidences += (np.outer(counts, counts) - np.diag(counts)) / (counts.sum() - 1)
    totals = coincidences.sum(axis=0)
    distances = np.zeros((5, 5))
    for low, high in zip(*np.triu_indices(5, 1), strict=True):
        distances[low, high] = (totals[low : high + 1].sum() - (totals[low] + totals[high]) / 2) ** 2
    expected = 1 - (totals.sum() - 1) * np.vdot(coincidences, distances) / (totals @ distances @ totals)

    def compute_alpha(labels, class_values):
        votes = Votes(item, np.arange(100), labels * 1.0, np.full(40, np.nan), 100)
        return compute_ordinal_alpha(votes, class_values)

    class_values = np.array([3.0, 0, 4, 1, 2])
    assert compute_alpha(np.exp(rating), None) == pytest.approx(expected)
    assert compute_alpha(np.argsort(class_values)[rating], class_values) == pytest.approx(expected)
    assert np.isnan(compute_alpha(rating, np.r_[np.nan, 1:5]))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_ordinal_agreement_credits_adjacent_ratings(dtype):
    ratings = np.arange(100) % 5 + 8  # as text, "10" sorts before "8"
    table = pl.DataFrame({"ann": ratings, "bob": np.minimum(ratings + np.arange(100) % 2, 12)}).cast(dtype)
    result = duti.debug(table, annotator=["ann", "bob"])
    assert result.agreement < 0.6 and result.ordinal_agreement > 0.85
    assert f"like ratings, it is {result.ordinal_agreement:.2f}" in result.extra_tables[1].description
    named = duti.debug(table.select(pl.all().cast(pl.String) + " stars or so"), annotator=["ann", "bob"])
    assert np.isnan(named.ordinal_agreement)
