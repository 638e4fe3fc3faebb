"""The counts in the terminal, the report and `print(result)` agree with each other and with the findings."""

import html
import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import duti
from duti.cli import check_output
from duti.report.contents import build_report_contents
from duti.report.render import render_report

ROW_COUNT = 400
IDS = np.arange(ROW_COUNT)


def make_features(rng):
    columns = {name: rng.normal(size=ROW_COUNT) for name in "uv"}
    return pd.DataFrame({"id": IDS, **columns, "shop": rng.choice(list("abcd"), ROW_COUNT)})


def make_classes(rng):
    """Shop b's labels are random, which is a lossy pattern."""
    table = make_features(rng)
    true_labels = np.digitize(table["u"] + 0.25 * rng.normal(size=ROW_COUNT), [-0.5, 0.5])
    is_random = (table["shop"] == "b") | (rng.random(ROW_COUNT) < 0.05)
    names = np.array(["low", "middle", "high"])
    given = np.where(is_random, rng.integers(3, size=ROW_COUNT), true_labels)
    return table.assign(y=names[given]), table[["id"]].assign(y=names[true_labels]), {}


def make_numbers(rng):
    """Shop b's labels are a mid-range sentinel value, so no estimate is clearly better."""
    table = make_features(rng)
    true_labels = (50 + 3 * table["u"] + rng.normal(size=ROW_COUNT)).round(2)
    given = np.select(
        [table["shop"] == "b", table["shop"] == "c", IDS % 40 == 1],
        [50, true_labels * 100, 99 - IDS],
        true_labels,
    )
    return table.assign(y=given), table[["id"]].assign(y=true_labels), {}


def make_tags(rng):
    """Shop b omits both tags, so that one row can be in two patterns."""
    table = make_features(rng)
    true_tags = table[["u", "v"]].to_numpy() > 0
    given_tags = (true_tags & (table[["shop"]] != "b").to_numpy()) ^ (rng.random(true_tags.shape) < 0.02)
    given, true_labels = (
        ["|".join(["news", *np.array(["art", "sport"])[row]]) for row in tags]
        for tags in (given_tags, true_tags)
    )
    return table.assign(y=given), table[["id"]].assign(y=true_labels), {"label": ["y"]}


def make_votes(rng):
    true_labels = rng.integers(3, size=ROW_COUNT)
    votes = np.where(rng.random((4, ROW_COUNT)) < 0.9, true_labels, rng.integers(3, size=(4, ROW_COUNT)))
    votes[0] = np.where(true_labels == 0, 1, votes[0])
    names = np.array(["cat", "dog", "fox"])
    table = pd.DataFrame(
        {"id": np.tile(IDS, 4), "who": np.repeat(list("abcd"), ROW_COUNT), "y": names[votes.ravel()]}
    )
    return table, pd.DataFrame({"id": IDS, "y": names[true_labels]}), {"annotator": "who"}


def find_counts(pattern, text):
    return [int(number.replace(",", "")) for number in re.findall(rf"(\d[\d,]*) {pattern}", text)]


def assert_counts_reconcile(result, frame, page, capsys):
    flagged = frame[frame["flagged"]]
    counts_by_pattern = [
        int((flagged["pattern"] == number).sum()) for number in range(1, len(result.patterns) + 1)
    ]
    no_pattern_count = int(flagged["pattern"].isna().sum())
    assert counts_by_pattern and sum(counts_by_pattern) + no_pattern_count == len(flagged)

    check_output.print_summary(result.summary)
    header = page.partition("<header>")[2].partition("</header>")[0]
    for output in (str(result), capsys.readouterr().out, html.unescape(header)):
        text = " ".join(output.split())
        assert find_counts("rows are flagged", text) == [len(flagged)]
        assert find_counts("in patterns", text) == [sum(counts_by_pattern)]
        assert sum(find_counts("in no pattern", text)) == no_pattern_count
        counts_by_state = [
            sum(find_counts(state, text)) for state in ("verified", "accepted with", "not yet reviewed")
        ]
        reasons = flagged["reason"].astype(str)
        verified_count = reasons.str.match("Corrected by a trusted|Marked wrong").sum()
        accepted_count = reasons.str.contains("was accepted").sum()
        assert counts_by_state == [
            verified_count,
            accepted_count,
            len(flagged) - verified_count - accepted_count,
        ]
        unflagged_count = sum(pattern.rows - pattern.flagged for pattern in result.summary.patterns)
        assert sum(find_counts("more rows? with no", text)) == unflagged_count
    assert [pattern.attributed_count for pattern in result.summary.patterns] == counts_by_pattern
    if len(counts_by_pattern) > 1 or no_pattern_count:
        assert find_counts("flagged</span>", header) == counts_by_pattern + [no_pattern_count] * (
            no_pattern_count > 0
        )


@pytest.mark.parametrize("make_table", [make_classes, make_numbers, make_tags, make_votes])
def test_counts_reconcile_before_and_after_verdicts(make_table, capsys):
    table, true_labels, options = make_table(np.random.default_rng(0))
    initial = duti.debug(table, trusted=true_labels[:100], id="id", **{"label": "y", **options})
    updated = initial.update(true_labels[100:130])
    for result in (initial, updated, updated.accept(updated.patterns[0])):
        assert_counts_reconcile(result, result.to_frame(), result.to_html(), capsys)


def test_counts_reconcile_on_dask(capsys):
    table, true_labels, _ = make_numbers(np.random.default_rng(0))
    with dask.config.set(scheduler="synchronous"):
        result = duti.debug(dd.from_pandas(table, npartitions=3), "y", true_labels[:100], id="id")
        frame = result.to_frame().compute()
    assert any(pattern.flagged < pattern.rows for pattern in result.patterns)
    page = render_report(build_report_contents(result.sample, result.sample_findings, result.summary, []))
    assert_counts_reconcile(result, frame, page, capsys)
