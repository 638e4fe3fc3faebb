"""A rule evaluates to the same values in duti, SQLite, DuckDB and PostgreSQL."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest

from duti.data.table import load_table
from duti.detect.regions.missing import IsMissingCondition
from duti.detect.regions.ranges import RangeCondition
from duti.errors import DutiError
from duti.findings.rules.binding import bind_rules
from duti.io.options import ReadOptions

ROW_COUNT, START = 80, datetime(2024, 3, 30)
TIME_COLUMNS = ["stamp", "iso", "minutes", "zulu", "zoned", "day"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    times = [START + timedelta(hours=int(hours)) for hours in rng.integers(0, 72, ROW_COUNT)]
    times = [time + timedelta(milliseconds=250 * (row % 5 == 0)) for row, time in enumerate(times)]
    zones = [timezone(timedelta(hours=int(hours))) for hours in rng.choice([-5, 1, 2], ROW_COUNT)]
    return pl.DataFrame(
        {
            "id": range(ROW_COUNT),
            "qty": [None, *rng.integers(-9, 10, ROW_COUNT - 1).tolist()],
            "size": [np.nan, np.inf, None, *(rng.integers(-40, 40, ROW_COUNT - 3) / 8).tolist()],
            " shop ": rng.choice(["a   ", "b   ", "b", " c"], ROW_COUNT),
            "code": [f"k{number}-x" for number in rng.integers(8, 13, ROW_COUNT)],
            "stamp": times,
            "iso": [time.isoformat() for time in times],
            "minutes": [f"{time:%Y-%m-%d %H:%M}" for time in times],
            "zulu": [f"{time.isoformat()}Z" for time in times],
            "zoned": [
                time.replace(tzinfo=UTC).astimezone(zone).isoformat()
                for time, zone in zip(times, zones, strict=True)
            ],
            "day": [time.date() for time in times],
            "price": rng.integers(1, 500, ROW_COUNT),
        }
    )


@pytest.fixture(scope="module")
def table(frame):
    return load_table(frame, "price", id="id", task="regression")


def load_rules(table, rules):
    table, bound_rules = bind_rules(table, rules, ReadOptions())
    return bound_rules, {column.name: column for column in table.dataset.columns}, table.dataset


def evaluate_in_engines(databases, frame, expressions):
    """Yield each engine's name and its values, of shape (expressions, rows)."""
    for database in databases:
        database.load(frame)
        rows = database.query(f"SELECT {', '.join(expressions)} FROM sales ORDER BY id")
        yield database.dialect, np.array(rows, float).T


def draw_number(rng, depth):
    if not depth:
        return rng.choice(["qty", "size", "price", "id", "2", "7", "0.5", "length(code)"])
    forms = [
        *(f"({{}} {operator} {{}})" for operator in "+-*//%"),
        "{} / 4",
        "-({})",
        "abs({})",
        "round({})",
        "round({}, 1)",
        "round({}, -1)",
        "floor({})",
        "CAST({} AS INTEGER)",
        "coalesce({}, {})",
        "CASE WHEN size > 1 THEN {} ELSE {} END",
    ]
    return rng.choice(forms).format(*(draw_number(rng, rng.integers(depth)) for _ in range(2)))


def draw_condition(rng):
    operator, time_column = rng.choice(["=", "<>", "<", "<=", ">", ">="]), rng.choice(TIME_COLUMNS)
    time = START + timedelta(hours=int(rng.integers(72)))
    timestamp = rng.choice([str(time), time.isoformat(), f"{time:%Y-%m-%d}", f"{time.isoformat()}+02:00"])
    conditions = [
        f"{draw_number(rng, 2)} {operator} 1",
        *[f"{time_column} {operator} '{timestamp}'"] * 2,
        f"{time_column} BETWEEN '2024-03-30' AND '{timestamp}'",
        f"date({time_column}) {operator} '2024-03-31'",
        f"CAST({time_column} AS DATE) {operator} DATE '2024-03-31'",
        rng.choice(["shop = 'b'", "shop <> 'b   '", "shop NOT IN ('a', 'c')", "size IS NULL"]),
        rng.choice(["substr(code, 2, 1) = '1'", "substr(code, 0, 3) = 'k1'", "substr(id, 2) = '1'"]),
        rng.choice(["substr(iso, 1, 13) > '2024-03-31T05'", "substr(day, 1, 7) = '2024-03'"]),
    ]
    return rng.choice(["{}", "{}", "NOT {}", "{} AND {}", "{} OR {}"]).format(*rng.choice(conditions, 2))


@pytest.mark.parametrize("seed", range(4, 7))
def test_random_rules_agree_in_every_engine(databases, frame, table, seed):
    rng = np.random.default_rng(seed)
    wrappers = ["{}", "{}", "log(1.1, abs({}) + 1)", "log(abs({}) + 1)", "sqrt(abs({}))", "power({}, 2)"]
    rules = [
        {"where": draw_condition(rng), "set": rng.choice(wrappers).format(draw_number(rng, 3))}
        for _ in range(80)
    ]
    bound_rules, columns, dataset = load_rules(table, rules)
    portable = [bound_rule.rule for bound_rule in bound_rules]
    for dialect, values in evaluate_in_engines(
        databases, frame, [text for rule in portable for text in rule.values()]
    ):
        for bound_rule, selected, restored in zip(bound_rules, values[::2], values[1::2], strict=True):
            context = f"{dialect}: {bound_rule.rule}"
            np.testing.assert_array_equal(
                bound_rule.evaluate_where(columns, dataset.given), selected == 1, context
            )
            np.testing.assert_allclose(
                bound_rule.evaluate_set(columns, dataset.given), restored, 1e-9, 1e-9, err_msg=context
            )
    # A rule that is fed back each week must not grow.
    assert [bound_rule.rule for bound_rule in load_rules(table, portable)[0]] == portable


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("7 / 2", 3.5),
        ("-7 % 2", -1),
        ("7.5 % 2", 1.5),
        ("10 * 7.5 % 2 * 3", 3),
        ("log(2, 8)", 3),
        ("12 / log(2, 8)", 4),
        ("log(1000)", 3),
        ("round(2.5)", 3),
        ("round(-0.125, 2)", -0.13),
        ("round(250, -2)", 300),
        ("CAST(2.7 AS INTEGER)", 2),
        ("coalesce(price / 0, -1)", -1),
        ("CASE WHEN sqrt(-price) > 1 THEN 1 ELSE 0 END", 0),
    ],
)
def test_expression_has_its_documented_value(table, expression, expected):
    (bound_rule,), columns, dataset = load_rules(table, [{"where": "TRUE", "set": expression}])
    np.testing.assert_allclose(bound_rule.evaluate_set(columns, dataset.given), expected)


def test_date_comparisons_select_the_same_instants(frame, table):
    bound = datetime(2024, 3, 31, 5)
    for operator, method in {">": "gt", "<=": "le", "=": "eq", "<>": "ne"}.items():
        rules = [
            {"where": f"{name} {operator} '2024-03-31T07:00:00+02:00'"} for name in ("iso", "zulu", "zoned")
        ]
        bound_rules, columns, dataset = load_rules(table, rules)
        for bound_rule in bound_rules:
            expected = getattr(frame["stamp"], method)(bound)
            np.testing.assert_array_equal(bound_rule.evaluate_where(columns, dataset.given), expected)


def test_found_conditions_select_their_rows_in_every_engine(databases, frame, table):
    _, columns, dataset = load_rules(table, [])
    edges = [sorted(set(columns[name].values))[1] for name in TIME_COLUMNS]
    ranges = [RangeCondition("size", 1.0, np.inf, 0, False, 0)]
    for name, edge in zip(TIME_COLUMNS, edges, strict=True):
        ranges += [
            RangeCondition(name, edge, np.inf, 1, True, 0),
            RangeCondition(name, -np.inf, edge + 86_400, 1, True, 0),
        ]
    expected = [(r.low < columns[r.column].values) & (columns[r.column].values <= r.high) for r in ranges]
    conditions = [condition.to_sql(dataset) for condition in (*ranges, IsMissingCondition("size", 0))]
    for dialect, values in evaluate_in_engines(databases, frame, conditions):
        np.testing.assert_array_equal(values == 1, [*expected, np.isnan(columns["size"].values)], dialect)


@pytest.mark.parametrize(
    "where",
    [
        "code = 'k8-x' and price / 1.2 > 3",
        "code ~ '^k1' OR code ILIKE 'K8%'",
        "starts_with(code, 'k1') AND date_part('month', day) = 3",
        "stamp + INTERVAL '1 day' > DATE '2024-04-01' + INTERVAL '1 hour'",
        "trim(BOTH 'k' FROM code) = '8-x' OR position('1' IN code) = 2",
    ],
)
def test_portable_rule_keeps_its_text(table, where):
    (bound_rule,), columns, dataset = load_rules(table, [{"where": where}])
    assert bound_rule.rule == {"where": where}
    assert 0 < bound_rule.evaluate_where(columns, dataset.given).sum() < ROW_COUNT


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("substr(code, -2) = '-x'", "negative start"),
        ("substr(zoned, 1, 10) = '2024-03-31'", "time zone offsets"),
        ("round(size, qty) > 1", "integer constant"),
        ("round(" * 30 + "size" + ")" * 30 + " > 1", "too long"),
    ],
)
def test_non_portable_expression_is_rejected(table, where, message):
    with pytest.raises(DutiError, match=message):
        load_rules(table, [{"where": where}])
