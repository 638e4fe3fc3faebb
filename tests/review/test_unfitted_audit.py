import threading

from duti.review.render import render_progress, render_row
from duti.review.session import open_review
from duti.workspace.directory import Workspace
from duti.workspace.settings import Settings


def test_audit_can_be_finished_before_the_models_are_fitted(
    checked_loans, loans_result, tmp_path, monkeypatch
):
    may_fit, run_debug = threading.Event(), Settings.run_debug
    monkeypatch.setattr(Settings, "run_debug", lambda *args: may_fit.wait(60) and run_debug(*args))
    session = open_review(Workspace.open(tmp_path / "out"), 10)
    review, ids = session.current, []
    assert review.get_state().ranking is None
    while (state := review.get_state()).step.row is not None:
        card = review.build_card(state.step.row, state)
        page = render_row(review, state, state.step.row) + render_progress(review, state, "")
        assert card.finding is None and "income" in page and "drawn at random" in page
        review.record_verdict(state.step.row, checked_loans.get_true_label(card.id))
        ids.append(card.id)
    assert ids == loans_result.audit(10).ids.tolist()

    may_fit.set()
    while not session.wait_for_final_review():
        pass
    assert session.close().summary.audit.audited_count == 10
