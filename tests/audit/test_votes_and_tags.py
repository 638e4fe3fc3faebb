import json
from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest

import duti
from duti.audit.design import SamplingDesign
from duti.audit.totals import estimate_total


@pytest.fixture(scope="module", params=["classes", "numbers"])
def crowd(request):
    """A result, its shuffled votes (3 to 6 per item) and the truth. 10% of items mislead all annotators."""
    rng = np.random.default_rng(0)
    truth, item = rng.integers(0, 3, 600), rng.permutation(np.repeat(np.arange(600), rng.integers(3, 7, 600)))
    apparent = np.where(rng.random(600) < 0.1, (truth + 1) % 3, truth)[item]
    answer = np.where(rng.random(len(item)) < 0.8, apparent, rng.integers(0, 3, len(item))) * 1.0
    if request.param == "numbers":
        answer += rng.normal(0, 0.2, len(item))
    votes = pl.DataFrame({"item": item, "worker": rng.integers(0, 12, len(item)), "answer": answer})
    truth = pl.DataFrame({"item": range(600), "answer": truth * 1.0})
    return duti.debug(votes, "answer", truth[:30], id="item", annotator="worker"), votes, truth


def count_true_errors(result, votes, truth):
    tables = votes, result.corrected(accept_flagged=True), result.consensus.rename({"label": "answer"})
    return [
        ((table["answer"] - truth["answer"][table[:, 0]]).abs() > result.tolerance).sum() for table in tables
    ]


def test_audit_of_all_items_is_exact(crowd):
    result, votes, truth = crowd
    audit = result.audit(1000)
    assert sorted(audit.ids) == list(range(30, 600)) and repr(audit).endswith("570 items to check, of 600")
    measurement = audit.estimate(truth[audit.ids])
    estimates = measurement.before, measurement.after, measurement.consensus
    assert [(count.low, count.expected, count.high) for count in estimates] == [
        (count, count, count) for count in count_true_errors(*crowd)
    ]
    assert (measurement.labeled_count, measurement.items, measurement.scores) == (len(votes), 600, None)
    assert "of the votes were wrong" in repr(measurement) and "consensus is wrong for" in repr(measurement)


def test_vote_intervals_cover_true_counts(crowd):
    (result, _, truth), counts, covered = crowd, count_true_errors(*crowd), []
    for seed in range(25):
        audit = result.audit(80, seed)
        stored = SamplingDesign(**json.loads(json.dumps(asdict(audit.design))))
        measurement = replace(audit, design=stored).estimate(truth[audit.ids])
        estimates = measurement.before, measurement.after, measurement.consensus
        covered.append(
            [
                count.low <= true_count <= count.high
                for count, true_count in zip(estimates, counts, strict=True)
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.75).all() and measurement.before.high < 2 * measurement.before.low


def test_unknown_items_widen_interval_and_excluded_items_lose_votes(crowd):
    result, votes, truth = crowd
    audit = result.audit(1000)
    verdicts, is_selected = truth["answer"].to_numpy()[audit.ids], np.arange(570) < 10
    unknown = audit.measure(np.where(is_selected, np.nan, verdicts))
    assert unknown.consensus.high - unknown.consensus.low == 10
    remaining = audit.measure(np.where(is_selected, np.nan, verdicts), excluded=is_selected)
    kept = votes.filter(~pl.col("item").is_in(audit.ids[is_selected].tolist()))
    assert (remaining.labeled_count, remaining.items) == (len(kept), 590)
    assert remaining.before.expected == count_true_errors(result, kept, truth)[0]


def test_total_interval_covers_rare_large_values():
    rng, sizes, strata = np.random.default_rng(0), np.array([2000, 200]), np.repeat([0, 1], 50)
    values = [5.0 * (rng.random(size) < rate) for size, rate in zip(sizes, (0.015, 0.3), strict=True)]
    covered = []
    for _ in range(100):
        drawn = np.concatenate([rng.choice(stratum, 50, replace=False) for stratum in values])
        total = estimate_total(sizes, strata, drawn, np.array([[0, 0], [5, 5]]))
        covered.append(total.low <= sum(map(sum, values)) <= total.high)
    assert np.mean(covered) >= 0.85


def test_tag_audit_counts_rows_and_tags():
    rng, tags = np.random.default_rng(0), list("abcdef")
    x = rng.normal(size=(200, 6))
    truth = x > 0.5
    given = truth ^ (rng.random(x.shape) < 0.08)
    table, true_table = (
        pl.DataFrame(indicators * 1, tags).with_row_index("id") for indicators in (given, truth)
    )
    audit = duti.debug(table.hstack(pl.DataFrame(x)), tags, true_table[:30], id="id").audit(500)
    measurement = audit.estimate(true_table[audit.rows])
    counts = (given != truth).any(axis=1).sum(), (truth & ~given).sum(), (given & ~truth).sum()
    estimates = measurement.before, measurement.missing, measurement.spurious
    assert [(count.low, count.high) for count in estimates] == [(count, count) for count in counts]
    assert measurement.sentences()[0].endswith(f"Missing tags: {counts[1]}; spurious tags: {counts[2]}.")
