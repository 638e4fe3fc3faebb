import re

import pytest
from starlette.testclient import TestClient

from duti.review.fitted_review import FittedReview
from duti.review.server import create_app
from duti.review.session import ReviewSession
from duti.workspace.decisions.store import DecisionStore

# The client calls the application directly: no request here leaves the process.
OWN_ORIGIN = "http://127.0.0.1:8000"


@pytest.fixture
def store(tmp_path):
    return DecisionStore(tmp_path / "verdicts.sqlite", "decision")


@pytest.fixture
def client(loans_result, store):
    return TestClient(
        create_app(ReviewSession(FittedReview(loans_result, store)), "duti apply"),
        OWN_ORIGIN,
        headers={"Origin": OWN_ORIGIN},
    )


@pytest.fixture
def verdict_body(loans_result):
    return {"key": str(loans_result.table.compute_row_keys()[100]), "label": "denied"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:8001"},
        {"Origin": "null"},
        {"Host": "other.test:8000", "Origin": "http://other.test:8000"},
    ],
)
def test_cross_origin_requests_are_rejected(client, store, verdict_body, headers):
    assert client.get("/next", headers=headers).status_code in (400, 403)
    assert client.post("/verdict", json=verdict_body, headers=headers).status_code in (400, 403)
    assert store.list_active_ids() == []


def test_post_requires_origin_header(client, store, verdict_body):
    assert client.post("/verdict", json=verdict_body).status_code == 200
    del client.headers["Origin"]
    assert client.post("/verdict", json=verdict_body).status_code == 403
    assert len(store.list_active_ids()) == 1


def test_page_cannot_be_framed(client):
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("overrides", "status"),
    [
        ({"key": "100:1"}, 409),
        ({"key": "nonsense"}, 409),
        ({"key": 100}, 400),
        ({"label": []}, 400),
        ({"label": " "}, 400),
        ({"label": " ", "new": True}, 400),
        ({"label": "unsure"}, 400),
    ],
)
def test_invalid_verdict_is_rejected(client, store, verdict_body, overrides, status):
    response = client.post("/verdict", json=verdict_body | overrides)
    assert response.status_code == status and response.json()["error"]
    assert store.list_active_ids() == []


def test_class_is_declared_once_and_wrong_marker_is_not_a_class(client, store, loans_result):
    bodies = [{"label": "on hold", "new": True}, {"label": "On_Hold"}, {"label": "(Wrong)", "new": True}]
    for key, body in zip(loans_result.table.compute_row_keys()[100:], bodies, strict=False):
        assert client.post("/verdict", json={"key": key} | body).status_code == 200
    assert [decision.labels for decision in store.read(store.list_active_ids())] == [
        ["on hold"],
        ["on hold"],
        [None],
    ]


def test_undo_rejects_decision_of_other_tab(client, store, verdict_body):
    client.post("/verdict", json=verdict_body, headers={"Duti-Tab": "first"})
    assert client.post("/undo", json={"id": 1}, headers={"Duti-Tab": "second"}).status_code == 409
    assert store.list_active_ids() == [1]


def test_ruling_requires_current_pattern_token(client, store):
    token = re.search(r'"token": "(\w+)"', client.get("/progress").json()["progress"])[1]
    assert client.post("/ruling", json={"token": token[::-1], "accepted": True}).status_code == 409
    assert client.post("/ruling", json={"token": token, "accepted": True}).status_code == 200
    assert client.post("/ruling", json={"token": token, "accepted": False}).status_code == 409
    assert len(store.list_active_ids()) == 1


def test_next_row_does_not_wait_for_ranking(loans_result, store):
    review = FittedReview(loans_result, store)
    row = review.get_state().step.row
    review.record_verdict(row, "approved")
    stale_state = review.get_state()
    assert stale_state.step.row != row and not stale_state.ranking.result.findings.settled[row]
    assert review.get_state(wait=True).ranking.result.findings.settled[row]


def test_reviews_on_one_store_share_verdicts(loans_result, store):
    first_review, second_review = FittedReview(loans_result, store), FittedReview(loans_result, store)
    row = second_review.get_state().step.row
    first_review.record_verdict(row, "approved")
    assert second_review.get_state().step.row != row
    second_review.undo_decision(store.list_active_ids()[0])
    assert first_review.get_state(wait=True).step.row == row
