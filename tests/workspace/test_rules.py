"""Rules carried from one weekly batch to the next, through the command."""

import html
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from duti.cli.main import main


@pytest.fixture
def write_batch(tmp_path, monkeypatch):
    """A function that writes a batch with prices scaled per shop, and returns the true prices."""
    monkeypatch.chdir(tmp_path)

    def write(number, **factors):
        rng = np.random.default_rng(number)
        table = pd.DataFrame({"id": range(500), "size": rng.uniform(1, 9, 500).round(1)})
        table["shop"] = rng.choice(["a", "b", "c", "d", "e", "<i>'s"], 500)
        table["price"] = true_prices = (20 + 3 * table["size"] + rng.normal(size=500)).round(1)
        table[["id", "price"]][:100].to_csv(f"trusted{number}.csv", index=False)
        table["price"] = (true_prices * table["shop"].map(factors).fillna(1)).round(4)
        table.to_csv(f"week{number}.csv", index=False)
        return true_prices

    return write


def run_check(number, *flags):
    return main(
        ["check", f"week{number}.csv", "--label", "price", "--id", "id", "--out", f"out{number}", *flags]
    )


def test_check_reports_new_present_and_gone_rules(write_batch, tmp_path, capsys):
    true_prices = write_batch(1, **{"<i>'s": 1.5, "b": 100})
    assert run_check(1, "--trusted", "trusted1.csv") == 0
    statements = re.findall("<pre><code>(.*?)</code>", (tmp_path / "out1/report.html").read_text(), re.DOTALL)
    assert len(statements) == 2 and "<i>" not in "".join(statements)
    with closing(sqlite3.connect(":memory:")) as database:
        pd.read_csv("week1.csv").to_sql("your_table", database)
        database.executescript(html.unescape("".join(statements)))
        np.testing.assert_allclose(
            pd.read_sql("SELECT price FROM your_table", database)["price"], true_prices
        )

    true_prices = write_batch(2, **{"<i>'s": 1.5, "c": -1})
    capsys.readouterr()
    assert run_check(2, "--rules", "out1/rules.json", "--trusted", "trusted2.csv") == 0
    summary = json.loads((tmp_path / "out2/summary.json").read_text())
    statuses = {test["rule"]["where"]: test["status"] for test in summary["rules"]}
    assert statuses == {"\"shop\" = '<i>''s'": "present", "\"shop\" = 'b'": "gone"}
    assert summary["new_patterns"] == [1] and len(json.loads((tmp_path / "out2/rules.json").read_text())) == 3
    for output in (capsys.readouterr().out, (tmp_path / "out2/report.html").read_text()):
        assert all(words in output for words in ("is present in", "is gone", "Pattern 1 is new"))

    assert main(["apply", "out2", "--pattern", "1", "--out", "fixed.csv"]) == 0
    fixed = pd.read_csv("fixed.csv")[100:]
    assert set(fixed["shop"][~np.isclose(fixed["price"], true_prices[100:])]) == {"<i>'s"}
    assert main(["apply", "out2", "--pattern", "1", "3", "--out", "fixed.csv"]) == 2
    assert "no pattern 3" in capsys.readouterr().err


def test_accepted_rule_is_kept_after_its_pattern_disappears(loans, loans_result):
    (pattern,) = loans_result.patterns
    accepted = loans_result.accept(pattern)
    assert accepted.rules == [pattern.rule]
    without_region = accepted.exclude(np.flatnonzero(loans.train["source"] == "vendor_b"))
    assert not without_region.patterns and without_region.rules == [pattern.rule]


def test_edited_rules_are_not_overwritten(write_batch, tmp_path, capsys):
    write_batch(1, b=1.5)
    assert run_check(1) == 0
    edited = '[{"where": "shop = \'b\'", "set": "price / 1.5"}]'
    (tmp_path / "out1/rules.json").write_text(edited)
    assert run_check(1) == 2 and "has changed since duti wrote it" in capsys.readouterr().err
    assert run_check(1, "--rules", "out1/rules.json") == 0 and "is present" in capsys.readouterr().out
    assert (tmp_path / "out1/rules.json").read_text() == edited
