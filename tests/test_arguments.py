"""A wrong argument of a public function raises DutiError, which names the parameter."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import duti

ROW_COUNT = 80
X = np.random.default_rng(0).normal(size=ROW_COUNT)
TABLE = pd.DataFrame({"id": np.arange(ROW_COUNT) + 1, "x": X, "y": np.where(X > 0, "a", "b")})[::-1]
MASK = np.isin(np.arange(ROW_COUNT), [5, 20])


@pytest.fixture(scope="module")
def result():
    return duti.debug(TABLE, "y", id="id")


@pytest.mark.parametrize(
    "rows",
    [
        MASK,
        MASK.tolist(),
        pl.Series(MASK),
        pd.Series(MASK, TABLE.index, dtype="boolean"),
        [20, 5],
        {5, 20},
        [5.0, 20.0],
        np.where(MASK),
        pd.Series([5, 20]),
    ],
)
def test_rows_are_positions_or_a_mask(result, rows):
    assert sorted(result.table.parse_rows(rows)) == [5, 20]


@pytest.mark.parametrize(("rows", "positions"), [(MASK, [5, 20]), (5, [5]), ([], [])])
def test_exclude_drops_the_selected_rows(result, rows, positions):
    assert result.exclude(rows).corrected().equals(TABLE.drop(TABLE.index[positions]))


@pytest.mark.parametrize(
    "rows",
    [
        MASK[1:],
        MASK.astype(int),
        pd.Series(MASK),
        TABLE.index[MASK],
        TABLE["id"][MASK],
        [1.5],
        [np.nan],
        [-1],
        [ROW_COUNT],
        [[1, 2], [3]],
        [[1, 2], [3, 4]],
        ["5"],
        True,
        None,
        slice(3),
    ],
)
def test_exclude_rejects_ambiguous_rows(result, rows):
    with pytest.raises(duti.DutiError, match=r"^rows "):
        result.exclude(rows)


@pytest.mark.parametrize(
    ("method", "parameter", "value"),
    [
        ("accept", "pattern", 0),
        ("reject", "pattern", "a sentence"),
        ("corrected", "accept_flagged", "drop"),
        ("corrected", "doubtful", True),
        ("audit", "n", 0.1),
        ("audit", "seed", -1),
        ("to_html", "path", 3),
    ],
)
def test_method_names_its_wrong_argument(result, method, parameter, value):
    with pytest.raises(duti.DutiError, match=f"^{parameter} must be .*; got {value!r}"):
        getattr(result, method)(**{parameter: value})


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("seed", -1),
        ("seed", 0.5),
        ("seed", None),
        ("task", "ranking"),
        ("method", None),
        ("id", ["id"]),
        ("ignore", [["x"]]),
        ("annotator", {"a": 1}),
        ("embed", 2),
        ("embed_cache", True),
        ("images", 1),
        ("new_labels", [None]),
        ("match_case", "no"),
        ("day_first", "false"),
        ("header_row", "2"),
        ("separator", 1),
    ],
)
def test_debug_names_its_wrong_argument(parameter, value):
    with pytest.raises(duti.DutiError, match=f"^{parameter} must be"):
        duti.debug(TABLE, "y", **{parameter: value})
