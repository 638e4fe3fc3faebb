"""Two reviewers, each in a browser context of their own, who work in turn."""

import json
import signal
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect

from duti.cli.main import main
from duti.review.assignment import Client
from duti.review.base import StaleStateError
from duti.review.fitted_review import FittedReview
from duti.review.render import render_decisions
from duti.review.session import ReviewSession
from duti.review.shortlist_review import ShortlistReview
from duti.workspace.cache.storage import read_cache_header
from duti.workspace.decisions.audits import start_audit
from duti.workspace.decisions.leases import LeaseRequest
from duti.workspace.decisions.store import DecisionStore
from duti.workspace.directory import Workspace

from .browsing import get_row_id, press_keys, wait_until_idle

ANA, BEN = Client("tab 1", "ana"), Client("tab 2", "ben")


@pytest.fixture
def forward_port():
    """A function that relays another local port to a review's URL, like `ssh -L`, and returns its URL."""

    def copy_stream(source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    class RelayHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", relay.target_port)) as upstream:
                threading.Thread(target=copy_stream, args=[self.request, upstream], daemon=True).start()
                copy_stream(upstream, self.request)

    def forward(url):
        relay.target_port = urlsplit(url).port
        return f"http://localhost:{relay.server_address[1]}/"

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RelayHandler) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield forward
        relay.shutdown()


@pytest.fixture
def review(loans_result, tmp_path):
    return FittedReview(loans_result, DecisionStore(tmp_path / "verdicts.sqlite", "decision"))


def test_disagreement_is_held_back_until_it_is_settled(
    checked_loans, tmp_path, server_factory, open_as, forward_port
):
    def apply_and_read_log():
        assert (
            main(["apply", str(tmp_path / "out"), "--accept-flagged", "--out", str(tmp_path / "f.csv")]) == 0
        )
        return {row["id"]: row for row in pl.read_csv(tmp_path / "f.changes.csv").iter_rows(named=True)}

    server, url = server_factory("--reviewer", "ana", "--overlap", "1")
    ana = open_as(None, url)
    agreed_id, question = get_row_id(ana), ana.locator("#question h2, #question .reason").all_inner_texts()
    disputed_id = get_row_id(press_keys(ana, "t"))
    press_keys(ana, "t")

    ben = open_as("Bén <b>", forward_port(url))
    assert get_row_id(ben) == agreed_id
    assert ben.locator("#question h2, #question .reason").all_inner_texts() == question
    expect(ben.locator("article")).not_to_contain_text("decided")
    expect(press_keys(ben, "l").locator("#decisions")).to_contain_text("2 verdicts hidden")
    expect(ben.locator("#decisions li")).to_have_count(0)
    assert get_row_id(press_keys(ben, "Escape", "t")) == disputed_id

    expect(press_keys(ben, "k").locator("#dispute .opinion")).to_contain_text(["ana", "Bén <b>"])
    expect(ben.locator("#question")).not_to_contain_text("trusted label")
    sentence = "Bén <b> and ana agreed on 1 of the 2 rows that both decided (50%)."
    expect(ben.locator("#agreement")).to_have_text(sentence)
    summary = json.loads((tmp_path / "out/summary.json").read_text())["review"]
    assert (summary["verdicts"], len(summary["disputes"]), summary["agreement"]["agreed"]) == (1, 1, 1)
    assert "agreed on 1 of the 2 rows" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    change_log = apply_and_read_log()
    assert change_log[agreed_id]["reviewer"] == "ana; Bén <b>" and disputed_id not in change_log
    assert {row["reviewer"] for row in change_log.values() if row["why"] == "flagged"} == {None}

    ben.get_by_role("button", name="Take this").first.click()
    expect(wait_until_idle(ben).locator("#disputes")).to_have_count(0)
    expect(press_keys(ben, "l").locator("#decisions li")).to_contain_text(["Bén <b>", "Bén <b>", "ana"])
    expect(ben.locator("#decisions li").last.get_by_role("button")).to_have_text(["Change"])
    settled = apply_and_read_log()[disputed_id]
    assert settled["reviewer"] == "Bén <b>" and settled["decided_at"].endswith("Z")
    server.send_signal(signal.SIGINT)
    assert sentence in " ".join(server.stdout.read().split())
    assert not Workspace.open(tmp_path / "out").store.leases.list_active()


def test_rows_differ_and_undo_works_before_the_fit(checked_loans, tmp_path, serve_session, open_as):
    def open_shortlist():
        workspace = Workspace.open(tmp_path / "out")
        return ReviewSession(ShortlistReview(read_cache_header(workspace).shortlist, workspace))

    url = serve_session(open_shortlist())
    pages, ids = [open_as("ana", url), open_as("ben", url)], []
    for page in pages * 3:
        ids.append(get_row_id(page))
        press_keys(page, "t")
    assert len(set(ids)) == 6 and get_row_id(press_keys(pages[0], "u")) == ids[4]

    # A new check leaves the decided rows out of the shortlist.
    assert main(checked_loans.build_check_arguments(tmp_path)) == 0
    page = press_keys(open_as("ben", serve_session(open_shortlist())), "l")
    expect(page.locator("#decisions li")).to_have_count(5)
    expect(page.get_by_role("button", name="Undo anyway")).to_have_count(3)
    page.get_by_role("button", name="Undo anyway").first.click()
    expect(press_keys(wait_until_idle(page), "l").locator("#decisions li")).to_have_count(4)


def test_audit_is_shared_and_waits_for_every_row(loans, loans_result, tmp_path, serve_session, open_as):
    store = DecisionStore(tmp_path / "verdicts.sqlite", "decision")
    start_audit(loans_result, store, 10, 0)
    review = FittedReview(loans_result, store)
    sample = review.get_state().audit.rows
    store.leases.acquire(LeaseRequest("sheet", None, 60), review.get_row_keys(sample), 4)
    url = serve_session(ReviewSession(review))
    pages, ids = [open_as("ana", url), open_as("ben", url)], []
    for page in pages * 3:
        ids.append(get_row_id(page))
        press_keys(page, "k")
    assert ids == loans.train["id"][sample[4:]].to_list()
    expect(page.locator(".finished")).to_contain_text("with other reviewers")
    page.get_by_role("button", name="Review them here").click()
    expect(press_keys(wait_until_idle(page), *"kkkk").locator(".finished")).to_contain_text("10 random rows")


def test_closed_tab_releases_its_row(review, serve_session, open_as):
    url = serve_session(ReviewSession(review))
    first_page = open_as("ana", url)
    first_id = get_row_id(first_page)
    first_page.goto("about:blank")
    assert get_row_id(open_as("ben", url)) == first_id


def test_unseen_verdict_of_another_reviewer_is_not_replaced(review):
    row = review.lease_next_row(ANA).step.row
    review.record_verdict(row, "approved", client=ANA)
    with pytest.raises(StaleStateError, match="another tab"):
        review.record_verdict(row, "denied", client=Client("tab 3", "ana"))
    review.record_verdict(row, "denied", client=BEN)
    state = review.lease_next_row(BEN, wait=True)
    assert state.step.row == row and not state.ranking.result.findings.settled[row]
    assert review.lease_next_row(ANA).step.row != row

    with pytest.raises(StaleStateError, match="decided by ana"):
        review.undo_decision(state.decisions[0].id, BEN, from_any_tab=True)
    review.undo_decision(state.decisions[1].id, BEN)
    assert review.get_state(wait=True).ranking.result.suggested[row] == "approved"


def test_skip_is_private_and_never_listed_beside_a_verdict(review):
    row = review.lease_next_row(ANA).step.row
    review.skip_row(row, ANA)
    assert review.lease_next_row(ANA).step.row != row == review.lease_next_row(BEN).step.row
    review.record_verdict(row, "approved", client=ANA)
    review.skip_row(row, ANA)
    state = review.get_state(client=ANA)
    assert "skipped" not in render_decisions(review, state, "")
    assert review.get_tab_history(state).last.kind == "verdict"
