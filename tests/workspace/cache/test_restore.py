"""`apply`, `export` and `review` start from the cached findings."""

import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from duti.review.session import open_review
from duti.workspace.directory import Workspace
from duti.workspace.settings import Settings

CHECK = "check t.csv --label y --id id"
APPLY = "apply duti-out --out f.csv --accept-flagged"


@pytest.fixture
def suggestions(run_duti, small_table):
    """The suggestions in findings.csv, by id."""
    run_duti(CHECK)
    rows = pl.read_csv("duti-out/findings.csv").filter("flagged")
    assert len(rows) > 2
    return dict(zip(rows["id"], rows["suggested_label"], strict=True))


@pytest.fixture
def fit_allowed(monkeypatch):
    """An event that blocks every fit until it is set."""
    allowed, debug = threading.Event(), Settings.run_debug

    def wait_then_debug(*arguments):
        assert threading.current_thread() is not threading.main_thread(), "it waited for a fit"
        allowed.wait()
        return debug(*arguments)

    monkeypatch.setattr(Settings, "run_debug", wait_then_debug)
    yield allowed
    allowed.set()


def read_changes():
    log = pl.read_csv("f.changes.csv")
    return dict(zip(log["id"], log["new_label"], strict=True))


def test_apply_and_export_do_not_refit_in_a_copied_directory(
    run_duti, suggestions, fit_allowed, monkeypatch, tmp_path
):
    shutil.copytree(tmp_path, tmp_path.with_name("copy"), copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path.with_name("copy"))
    assert "worked out again" not in run_duti(APPLY)
    assert read_changes() == suggestions
    run_duti("export duti-out --to label-studio")


def test_review_starts_before_the_fit_which_then_uses_its_verdicts(run_duti, suggestions, fit_allowed):
    session = open_review(Workspace.open(Path("duti-out")), None)
    shortlist_review = session.current
    card = shortlist_review.build_card(
        row := shortlist_review.get_state().step.row, shortlist_review.get_state()
    )
    assert shortlist_review.record_verdict(row, "maybe", is_new_class=True) == "maybe"
    assert shortlist_review.get_state().step.row != row
    assert "before your latest 1 decision" in run_duti(APPLY)
    assert read_changes() == suggestions | {int(card.id): "maybe"}

    fit_allowed.set()
    while not (fitted_review := session.wait_for_final_review()):
        pass
    result = fitted_review.get_state().ranking.result
    assert session.current is fitted_review and result.suggested[fitted_review.find_row(card.key)] == "maybe"
    assert "your latest" not in run_duti(APPLY)
    ids = result.table.dataset.ids.astype(int)[result.flagged]
    assert read_changes() == dict(zip(ids, result.suggested[result.flagged], strict=True))


def test_skipped_row_returns_in_the_next_review_even_if_the_fit_fails(suggestions, monkeypatch):
    monkeypatch.setattr("duti.review.session._build_fitted_review", lambda *_: 1 / 0)
    first = open_review(workspace := Workspace.open(Path("duti-out")), None).current
    first.skip_row(0)
    assert (first.get_state().step.row, open_review(workspace, None).current.get_state().step.row) == (1, 0)
    with pytest.raises(ZeroDivisionError):
        while not open_review(workspace, None).wait_for_final_review():
            pass


def reverse_table():
    pl.read_csv("t.csv").reverse().write_csv("t.csv")


def write_pickled_cache():
    with open("duti-out/shown.npz", "wb") as file:
        np.savez(file, shown=np.bytes_("1"), head=np.array(Path(), object))


@pytest.mark.parametrize(
    ("invalidate", "cause"),
    [
        (reverse_table, "t.csv has changed since the check"),
        (Path("duti-out/shown.npz").unlink, "holds no stored findings"),
        (lambda: Path("duti-out/shown.npz").write_bytes(pickle.dumps({})), "cannot be read"),
        (write_pickled_cache, "cannot be read"),
    ],
)
def test_stale_cache_causes_a_refit_with_a_note(run_duti, small_table, suggestions, invalidate, cause):
    invalidate()
    assert f"{cause}, so the suggestions were worked out again" in run_duti(APPLY)
    wrong_ids = small_table.filter((pl.col("income") > 50) != (pl.col("y") == "yes"))["id"]
    assert len(read_changes().keys() & set(wrong_ids)) >= len(read_changes()) - 1 > 2


def test_findings_fitted_on_an_undone_verdict_are_not_applied(run_duti, suggestions):
    workspace = Workspace.open(Path("duti-out"))
    review = open_review(workspace, 0).current
    review.record_verdict(0, "maybe", is_new_class=True)
    review.get_state(wait=True)
    workspace.store.undo(workspace.store.list_active_ids()[0])
    assert "has been undone" in run_duti(APPLY)
    assert read_changes() == suggestions
