import html
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import duti


def test_to_frame_lists_every_row_by_rank(loans, loans_result):
    frame = loans_result.to_frame()
    names = ["id", "rank", "given_label", "suggested_label", "probability", "flagged", "pattern", "reason"]
    assert frame.columns == [*names, "verified"]
    assert set(frame.filter("verified")["id"]) == set(loans.trusted["id"])
    assert frame["rank"].to_list() == list(range(1, 501))
    in_order = loans.train.join(frame, on="id", maintain_order="left")
    assert in_order["given_label"].to_list() == in_order["decision"].to_list()
    assert in_order["suggested_label"].to_list() == loans_result.suggested.tolist()
    assert set(np.flatnonzero(in_order["pattern"].fill_null(0) == 1)) == set(loans_result.patterns[0].rows)


def test_pandas_input_gives_pandas_output(loans):
    result = duti.debug(loans.train.to_pandas(), "decision", loans.trusted.to_pandas(), id="id")
    assert isinstance(result.to_frame(), pd.DataFrame)
    assert result.corrected(accept_flagged=True)["decision"].tolist() == loans.truth.tolist()


def test_corrected_takes_only_verified_labels_unless_asked(loans, loans_result):
    labels = np.concatenate([loans.truth[:80], loans.train["decision"][80:]]).tolist()
    assert_frame_equal(loans_result.corrected(), loans.train.with_columns(decision=pl.Series(labels)))


def test_update_returns_a_new_result_and_an_unknown_label_is_emptied(loans, loans_result):
    first, second = np.flatnonzero(loans.is_noise)[:2].tolist()
    kept = loans.train["decision"][first]
    verdicts = pl.DataFrame({"id": loans.train["id"][[first, second]], "label": [kept, "(wrong)"]})
    updated = loans_result.update(verdicts)
    assert loans_result.flagged[first] and not updated.flagged[first]
    assert updated.corrected()["decision"][[first, second]].to_list() == [kept, None]


def test_accepting_a_pattern_corrects_its_rows_and_no_others(loans, loans_result):
    accepted = loans_result.accept(loans_result.patterns[0])
    assert np.array_equal(accepted.corrected()["decision"].to_numpy() != loans.truth, loans.is_noise)


def test_rejecting_a_pattern_unflags_its_rows(loans, loans_result):
    rejected = loans_result.reject(loans_result.patterns[0])
    assert not rejected.flagged[80:][loans.is_in_pattern[80:]].any()


def test_a_pattern_of_another_result_is_refused(loans, loans_result):
    updated = loans_result.update(loans.train.select("id", label="decision")[100:101])
    with pytest.raises(duti.DutiError, match="another result"):
        updated.accept(loans_result.patterns[0])


def test_result_renders_as_text_file_and_notebook_html(loans_result, tmp_path):
    assert loans_result.patterns[0].description in repr(loans_result)
    page = loans_result.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page
    assert html.escape(page.partition("<body>")[2]) in loans_result._repr_html_()


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_doubtful_rows_are_blanked_or_dropped(loans, convert):
    train = loans.train.with_columns(pl.col("decision").eq("approved").cast(pl.Int8))
    result = duti.debug(convert(train), "decision", id="id").update(
        train[:1].select("id", label=pl.lit(duti.WRONG))
    )
    doubtful = result.flagged | (result.probability > 0.5)  # the first row is wrong but unknown
    blanked, dropped = (result.corrected(doubtful=mode) for mode in ("blank", "drop"))
    assert doubtful.any() and type(dropped) is type(convert(train))
    assert np.array_equal(np.isnan(np.asarray(blanked["decision"], float)), doubtful)
    assert_frame_equal(pl.DataFrame(dropped), train.filter(~doubtful))


def test_label_array_rejects_dropping_rows(loans):
    result = duti.debug(loans.train.select("income").to_numpy(), loans.train["decision"].to_numpy())
    with pytest.raises(duti.DutiError, match="would misalign"):
        result.update(pl.DataFrame({"id": [0], "label": [duti.WRONG]})).corrected(doubtful="drop")
    with pytest.raises(duti.DutiError, match="'blank' or 'drop'"):
        result.corrected(doubtful="remove")


def test_excluded_rows_are_not_fitted_and_are_dropped(loans, loans_result):
    rows = np.arange(70, 130)
    is_excluded = pl.int_range(pl.len()).is_in(rows.tolist())
    blanked = loans.train.with_columns(decision=pl.when(~is_excluded).then("decision"))
    unlabeled = duti.debug(blanked, "decision", loans.trusted[:70], id="id")
    result = loans_result.exclude(rows)
    assert np.allclose(result.probability, unlabeled.probability) and result.wrong == unlabeled.wrong
    assert result.corrected()["id"].equals(loans.train.filter(~is_excluded)["id"])
    assert result.corrected(doubtful="blank")["decision"][rows].null_count() == len(rows)


def test_accepting_a_lossy_pattern_says_how_many_labels_are_estimates(loans_result, make_findings):
    rows = np.arange(78, 90)  # the first two are verified, and the last three are not flagged
    other = 1 - loans_result.table.dataset.given
    findings = make_findings(np.isin(np.arange(500), rows[:9]), other, [(rows, ())])
    findings = replace(findings, patterns=(replace(findings.patterns[0], lossy=True),))
    result = duti.Result(loans_result.table, SimpleNamespace(compute_findings=lambda *_: findings))
    accepted = result.accept(result.patterns[0])
    changed = accepted.corrected()["decision"] != result.corrected()["decision"]
    assert changed.arg_true().to_list() == rows[2:9].tolist()
    assert "an estimate in 7 rows" in accepted.notes[-1]
    assert len(accepted.reject(result.patterns[0]).rulings) == 1


def test_unpickled_result_can_be_updated(loans, loans_result):
    verdicts = loans.train.select("id", label="decision")[100:110]
    loaded = pickle.loads(pickle.dumps(loans_result))
    assert np.allclose(loaded.update(verdicts).probability, loans_result.update(verdicts).probability)
