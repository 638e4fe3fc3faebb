"""The SQL of each condition and change matches the detector's own result in SQLite, DuckDB and polars."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from duti.data.dataset import SECONDS_PER_DAY
from duti.data.features.batch import POSITION_COLUMN
from duti.data.features.batch_encoder import BatchEncoder
from duti.data.table import load_table
from duti.detect.changes.conversion import FUNCTIONS, Conversion
from duti.detect.changes.remap import ClassRemap
from duti.detect.changes.row_shift import RowShift
from duti.detect.changes.sentinel import SentinelValue
from duti.detect.changes.wrong_column import MisplacedLabel
from duti.detect.pattern import FittedPattern
from duti.detect.regions.base import Region
from duti.detect.regions.missing import IsMissingCondition
from duti.detect.regions.ranges import RangeCondition
from duti.detect.regions.values import IsInCondition
from duti.detect.regions.words import HasWordCondition
from duti.findings.rules.binding import bind_rules
from duti.io.options import ReadOptions

SHOP_COLUMN, ROW_COUNT = 'the "shop"; --', 200


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    endings = [
        "was Late.",
        "came later",
        "(late, again)",
        "late",
        "is related",
        "on time",
        "很late好",
        "\u201clate\u201d",
    ]
    return pd.DataFrame(
        {
            SHOP_COLUMN: ["O'HARE", " b", "", None, *rng.choice(["O'Hare", "b", "c\\"], ROW_COUNT - 4)],
            "order": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.integers(0, 9, ROW_COUNT) / 7),
            "open": rng.random(ROW_COUNT) < 0.5,
            "day": pd.Timestamp("1970-01-01") + pd.to_timedelta(rng.integers(0, 9, ROW_COUNT), "D"),
            "note": [f"parcel {number} {rng.choice(endings)}" for number in range(ROW_COUNT)],
            "grade": rng.choice(["it's", "B", "C"], ROW_COUNT),
            "price": rng.integers(1, 60, ROW_COUNT),
        }
    )


def evaluate_in_engines(frame, expression):
    query = f"SELECT {expression} FROM t"
    with closing(sqlite3.connect(":memory:")) as sqlite_connection, duckdb.connect() as duckdb_connection:
        frame.to_sql("t", sqlite_connection)
        duckdb_connection.register("t", pl.from_pandas(frame).to_arrow())
        results = [
            [row[0] for row in engine.execute(query).fetchall()]
            for engine in (sqlite_connection, duckdb_connection)
        ]
    # Polars compares no date with text, so it is given the dates as SQLite holds them.
    table = pl.from_pandas(frame).with_columns(pl.col("day").cast(pl.String))
    return [*results, table.with_columns(out=pl.sql_expr(expression))["out"].to_list()]


def test_condition_sql_matches_its_mask(frame):
    table = load_table(frame, "price", task="regression")
    dataset, batch_encoder = table.dataset, BatchEncoder(table.dataset, 2, 0)
    batch = batch_encoder.encode_batch(dataset, np.arange(ROW_COUNT))
    shop_levels, boolean_levels = (batch.columns[name].levels for name in (SHOP_COLUMN, "open"))
    conditions = [
        IsInCondition(SHOP_COLUMN, (0,), False, shop_levels),
        IsInCondition(SHOP_COLUMN, (1, 2), False, shop_levels),
        IsInCondition(SHOP_COLUMN, (1,), True, shop_levels),
        IsInCondition("open", (1,), False, boolean_levels),
        IsInCondition("order", (1 / 7, 3 / 7)),
        IsInCondition("order", (0,), True),
        IsMissingCondition(SHOP_COLUMN, 0),
        IsMissingCondition("order", 0),
        RangeCondition("order", 1 / 7, 5 / 7, 0, False, 0),
        RangeCondition("order", -np.inf, np.inf, 0, False, 0),
        RangeCondition("day", 2 * SECONDS_PER_DAY, 5 * SECONDS_PER_DAY, SECONDS_PER_DAY, True, 0),
        HasWordCondition("note", "late", batch_encoder.encoder.word_indices["note", "late"], 0),
    ]
    regions = [Region(), Region(frozenset(conditions[2:4])), *map(Region().with_condition, conditions)]
    for region in regions:
        where, expected = region.to_sql(dataset), region.compute_mask(batch).tolist()
        assert any(expected)
        for selected in evaluate_in_engines(frame, where):
            assert list(map(bool, selected)) == expected, where
        (bound_rule,) = bind_rules(table, [{"where": where}], ReadOptions())[1]
        assert bound_rule.compute_region_mask(batch.columns, ROW_COUNT).tolist() == expected, where


def test_change_sql_matches_its_inverse(frame):
    dataset = load_table(frame, "price", task="regression").dataset
    constants = [(100, 0), (0.001, 0), (7, 0), (1.8, 32), (1, -2.5), (-1, 0), (1 / 2.20462, 0)]
    for change in [
        *(Conversion(*pair) for pair in constants),
        *(Conversion(9, 0.5, function_name) for function_name in FUNCTIONS),
    ]:
        for restored in evaluate_in_engines(frame, change.to_sql(dataset)):
            np.testing.assert_allclose(np.array(restored, float), change.invert(dataset.given), rtol=1e-12)
    for restored in evaluate_in_engines(frame, MisplacedLabel("order", (), 1, 1).to_sql(dataset)):
        np.testing.assert_array_equal(np.array(restored, float), frame["order"])

    dataset = load_table(frame, "grade").dataset
    cycle = ClassRemap(((0, 1), (1, 2), (2, 0)), 3)
    for restored in evaluate_in_engines(frame, cycle.to_sql(dataset)):
        assert restored == dataset.decode_labels((dataset.given - 1) % 3).tolist()


def test_rule_omits_what_sql_cannot_express(frame):
    dataset = load_table(frame, "price", task="regression").dataset

    def build_rule(change, condition, affected_fraction=0.999):
        return FittedPattern(
            change, (Region().with_condition(condition),), np.ones(1), affected_fraction, 0
        ).to_rule(dataset)

    is_missing = IsMissingCondition("order", 0)
    assert build_rule(Conversion(100), is_missing).keys() == {"where", "set"}
    for rule_without_set in (
        build_rule(SentinelValue(0), is_missing),
        build_rule(Conversion(100), is_missing, affected_fraction=0.5),
    ):
        assert (rule_without_set["where"], rule_without_set["set"]) == ('"order" IS NULL', None)
    interval_rule = build_rule(RowShift(1), RangeCondition(POSITION_COLUMN, 5, 50, 1, False, 0))
    assert interval_rule["where"] is None and "cannot state" in interval_rule["note"]
