"""Sheets and a model's verdicts in Python."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import duti

TRUTH = np.tile(["cat", "dog"], 50)
GIVEN = np.r_[TRUTH[1:7], TRUTH[6:]]  # the first six are wrong
TABLE = pd.DataFrame(
    {"x": np.random.default_rng(0).random(100) + 5 * (TRUTH == "dog"), "secret": "s", "y": GIVEN}
)


@pytest.fixture(scope="module", params=["classes", "tags", "votes"])
def any_result(request):
    if request.param == "votes":
        return duti.debug(TABLE[["x"]].assign(a=GIVEN, b=GIVEN, c=TRUTH), annotator=["a", "b", "c"])
    return duti.debug(TABLE, ["y"] if request.param == "tags" else "y", ignore=["secret"])


@pytest.fixture(scope="module")
def result():
    return duti.debug(TABLE, "y", ignore=["secret"])


def test_filled_sheet_is_a_table_of_verdicts(any_result):
    sheet = any_result.to_sheet(100)
    assert "x" in sheet and "secret" not in sheet and sorted(sheet["id"]) == list(range(100))
    dataset = any_result.update(sheet.assign(verdict=TRUTH[sheet["id"]])).table.dataset
    rows, labels = dataset.verified
    assert len(rows) == dataset.row_count
    assert dataset.decode_labels(labels).tolist() == TRUTH[dataset.ids[rows]].tolist()


def test_markers(result):
    sheet = result.to_sheet(100).sort_values("id")[:5]
    updated = result.update(sheet.assign(verdict=["(keep)", "(accept)", "(wrong)", "(exclude)", None]))
    assert updated.corrected()["y"][:4].fillna("").tolist() == [GIVEN[0], TRUTH[1], "", GIVEN[4]]


def test_audit_draws_the_rows_that_only_a_model_verified(any_result):
    confirmed = any_result.update({"id": range(50), "label": GIVEN[:50]}, model="judge")
    audit = confirmed.update({"id": [0], "label": TRUTH[:1]}).audit(100)
    sheet = audit.to_sheet()
    assert sorted(sheet["id"]) == list(range(1, 100)) and "suggested_label" not in sheet
    before = audit.estimate(sheet.assign(verdict=TRUTH[sheet["id"]])).before
    assert before.expected == (12 if any_result.table.dataset.is_grouped else 6)


def test_audit_counts_no_error_for_an_excluded_row(result):
    audit = result.audit(100)
    verdicts = np.where(audit.ids == 0, "(exclude)", TRUTH[audit.ids])
    assert audit.estimate(audit.to_sheet().assign(verdict=verdicts)).before.expected == 5


def test_model_is_weighted_and_never_overrides_a_person(result):
    person = {"id": [0], "label": ["cat"]}
    model = pl.DataFrame({"id": [0, 1, 2], "label": ["dog", "dog", "cat"], "confidence": [1.0, 0.25, 0.0]})
    for updated in (
        result.update(person).update(model, model="judge"),
        result.update(model, model="judge").update(person),
    ):
        trusted = updated.table.dataset.trusted
        assert dict(zip(trusted.rows, trusted.confidence, strict=True)) == {0: 1, 1: 0.25}
        assert updated.corrected()["y"][:3].tolist() == ["cat", "dog", GIVEN[2]]


def test_model_does_not_override_an_accepted_pattern(loans, loans_result):
    (pattern,) = loans_result.patterns
    row = int(pattern.rows[-1])
    verdict = {"id": [loans.train["id"][row]], "label": ["denied"]}
    assert (
        loans_result.accept(pattern).update(verdict, model="judge").corrected()["decision"][row] == "approved"
    )
