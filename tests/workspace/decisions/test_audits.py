import numpy as np
import polars as pl
import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.review.fitted_review import FittedReview
from duti.workspace.backends.in_memory import CheckResult
from duti.workspace.decisions import audits
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.store import DecisionStore

AUDIT_ROW_COUNT = 20


@pytest.fixture
def store(tmp_path, loans_result):
    store = DecisionStore(tmp_path / "verdicts.sqlite", "decision")
    audits.start_audit(loans_result, store, AUDIT_ROW_COUNT, seed=0)
    return store


def answer_audit(result, store, truth, count):
    review = FittedReview(result, store)
    for _ in range(count):
        row = review.get_state().step.row
        review.record_verdict(row, str(truth[row]))
    return review


def build_check_result(result, store):
    return CheckResult.from_decisions(result, load_decisions(result.table, store))


def test_audit_verdicts_are_used_once_finished_and_match_the_python_estimate(loans, loans_result, store):
    review = answer_audit(loans_result, store, loans.truth, AUDIT_ROW_COUNT - 1)
    assert review.get_state(wait=True).ranking.result is loans_result and review.get_audit_result() is None
    unfinished = build_check_result(loans_result, store)
    assert (unfinished.summary.trusted_count, unfinished.summary.audit) == (80, None)
    assert "1 row left to check" in unfinished.notes[0]

    summary = answer_audit(loans_result, store, loans.truth, 1).get_audit_result().summary
    audit = loans_result.audit(AUDIT_ROW_COUNT, seed=0)
    verdicts = pl.DataFrame({"id": loans.train["id"], "label": loans.truth})[audit.rows]
    expected = audit.estimate(verdicts)
    assert summary.trusted_count == 80 + AUDIT_ROW_COUNT and summary.wrong == expected.before
    assert (
        summary.remaining.high
        == expected.before.high
        - (loans.truth != loans.train["decision"].to_numpy())[np.r_[:80, audit.rows]].sum()
    )
    assert summary.audit.sentences() == expected.sentences()


def test_open_audit_is_resumed_or_cancelled_but_never_replaced(loans, loans_result, store):
    answer_audit(loans_result, store, loans.truth, 3)
    before = store.list_active_ids()
    audits.start_audit(loans_result, store, AUDIT_ROW_COUNT, seed=0)
    with pytest.raises(DutiError, match=r"3 checked.*give 0 to cancel"):
        audits.start_audit(loans_result, store, AUDIT_ROW_COUNT + 1, seed=0)
    assert store.list_active_ids() == before
    audits.start_audit(loans_result, store, 0, seed=0)
    assert build_check_result(loans_result, store).summary.trusted_count == 83


def test_excluded_audit_row_is_neither_right_nor_wrong(loans, loans_result, store):
    review = FittedReview(loans_result, store)
    while (row := review.get_state().step.row) is not None:
        review.exclude_row(row)
    audit = review.get_audit_result().summary.audit
    assert audit.before.expected == loans.is_in_pattern[:80].sum() and audit.after.expected == 0
    assert (audit.labeled_count, audit.scores) == (500 - AUDIT_ROW_COUNT, None)


def test_audit_counts_survive_sorting_but_not_changed_labels(loans, loans_result, store):
    original = (
        answer_audit(loans_result, store, loans.truth, AUDIT_ROW_COUNT).get_audit_result().summary.audit
    )

    def measure(train):
        table = load_table(train, "decision", loans.trusted, id="id")
        return audits.measure_latest_audit(
            table, load_decisions(table, store)
        ), DecisionCounts.from_decisions(load_decisions(table, store))

    assert repr(measure(loans.train.reverse())[0]) == repr(original)
    measurement, decision_counts = measure(
        pl.concat([loans.train, loans.train[:1].with_columns(id=pl.lit("new"))])
    )
    assert (
        measurement is None
        and decision_counts.is_audit_outdated
        and decision_counts.verdict_count == AUDIT_ROW_COUNT
    )
