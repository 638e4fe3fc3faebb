"""Parsing, validation and evaluation of a rule's expressions."""

import numpy as np
import polars as pl
import pytest

from duti.data.table import load_table
from duti.errors import DutiError
from duti.findings.rules.binding import bind_rules
from duti.findings.rules.rule import read_rules
from duti.io.options import ReadOptions

CSV = """id;Shop name;open;day;size;branch;price
1;b;True;2024-01-31;1,5;x;100
2;O'Hare;False;2024-02-01;2,5;x;250
3;select;True;2024-02-02;;x;30
4;;False;2024-03-01;4,5;x;45
5;b;False;2024-01-05;0,5;x;7
"""


@pytest.fixture
def bind_rule(write_file):
    table = load_table(write_file(CSV), "price", id="id", task="regression")

    def bind_to_table(rule):
        extended_table, (bound_rule,) = bind_rules(table, read_rules(rule), ReadOptions())
        return (
            bound_rule,
            {column.name: column for column in extended_table.dataset.columns},
            extended_table.dataset.given,
        )

    return bind_to_table


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ("shop_name = 'b'", [0, 4]),
        ("\"Shop name\" IN ('O''Hare', 'select')", [1, 2]),
        ("shop_name <> 'b'", [1, 2]),
        ("shop_name IS NULL OR size IS NULL", [2, 3]),
        ("size > 1.5", [1, 3]),
        ("open = TRUE", [0, 2]),
        ("open = 'True'", [0, 2]),
        ("day >= '2024-02-01' AND day < DATE '2024-03-01'", [1, 2]),
        ("date_part('month', day) = 1", [0, 4]),
        ("id BETWEEN 2 AND 3", [1, 2]),
        ("branch = 'x' AND price >= 100", [0, 1]),
        ("TRUE", [0, 1, 2, 3, 4]),
    ],
)
def test_where_uses_inferred_column_types(bind_rule, where, expected_rows):
    bound_rule, columns, given = bind_rule({"where": where})
    assert np.flatnonzero(bound_rule.evaluate_where(columns, given)).tolist() == expected_rows


def test_arithmetic_is_in_floats(bind_rule):
    bound_rule, columns, given = bind_rule({"where": "TRUE", "set": "price * (5.0 / 9) / 100"})
    np.testing.assert_allclose(bound_rule.evaluate_set(columns, given), given / 180, rtol=1e-14)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"where": "shop_nme = 'b'"}, "Did you mean 'Shop name'"),
        ({"where": "size >"}, "Cannot use 'size >'"),
        ({"where": "size"}, "must be true or false"),
        ({"where": "size = 'big'"}, "cannot compare"),
        ({"where": "size > avg(size)"}, "one row at a time"),
        ({"where": "TRUE", "set": "avg(price)"}, "one row at a time"),
        ({"where": "day > '2024-13-45'"}, "Cannot use"),
        ({"where": "size > 1" + " + 1" * 5000}, "too long"),
        ({"where": "TRUE", "set": "shop_name"}, "gives no number"),
        ({"where": "TRUE", "sett": "1"}, "Rule 1 has 'sett'"),
        ({"where": "TRUE", "set": 1}, "not text"),
        (["size > 1"], "Rule 1 has no 'where'"),
        ("nowhere.json", "Cannot read rules"),
    ],
)
def test_invalid_rule_is_rejected_with_its_cause(bind_rule, rule, message):
    with pytest.raises(DutiError, match=message):
        bind_rule(rule)


@pytest.mark.parametrize(
    "where",
    [
        "size IN (SELECT size FROM read_csv('{path}'))",
        "size IN (FROM read_csv('{path}'))",
        "size /* ' */ IN (SELECT size FROM read_csv(\"{path}\")) /* ' */",
        "shop_name = E'b\\'' OR EXISTS (SELECT 1 FROM read_csv(\"{path}\")) OR shop_name = E'\\''",
        "size > 1; DROP TABLE t",
    ],
)
def test_no_query_reaches_polars(bind_rule, write_file, where, monkeypatch):
    parsed = []
    monkeypatch.setattr(pl, "sql_expr", parsed.append)
    with pytest.raises(DutiError, match="one expression over the table"):
        bind_rule({"where": where.format(path=write_file("size\n1.5\n", "other.csv"))})
    assert parsed == []
