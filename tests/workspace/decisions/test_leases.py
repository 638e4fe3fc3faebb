from concurrent.futures import ThreadPoolExecutor

import pytest

from duti.data.identity.keys import KeyBasis
from duti.workspace.decisions.leases import LeaseRequest, is_in_overlap
from duti.workspace.decisions.store import Decision, DecisionStore

KEYS = [f"key {index}" for index in range(2000)]


@pytest.fixture
def store(tmp_path):
    return DecisionStore(tmp_path / "verdicts.sqlite", "label")


def test_concurrent_holders_get_disjoint_rows(store):
    requests = [LeaseRequest(f"sheet {index}", None, 60) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        leased = list(pool.map(lambda request: store.leases.acquire(request, KEYS, 5), requests))
    assert sorted(key for keys in leased for key in keys) == sorted(KEYS[:40])


def test_expired_released_and_replaced_leases_free_their_rows(store):
    store.leases.acquire(LeaseRequest("expired", "ana", -1), KEYS, 1)
    store.leases.acquire(LeaseRequest("released", "ben", 60), KEYS[1:], 1)
    store.leases.acquire(LeaseRequest("moved", "cy", 60), KEYS[2:], 1)
    store.leases.acquire(LeaseRequest("moved", "cy", 60), KEYS[3:], 1)
    store.leases.release("released")
    assert store.leases.acquire(LeaseRequest("new", "di", 60), KEYS, 4) == [*KEYS[:3], KEYS[4]]


def test_overlap_goes_to_exactly_two_different_reviewers(store):
    def acquire_all(holder, reviewer):
        return store.leases.acquire(LeaseRequest(holder, reviewer, 60, overlap=0.2), KEYS, len(KEYS))

    assert acquire_all("first", "ana") == KEYS
    assert acquire_all("second", "ana") == []
    shared = acquire_all("third", "ben")
    assert shared == [key for key in KEYS if is_in_overlap(key, 0.2)] and 350 < len(shared) < 450
    assert acquire_all("fourth", "cy") == []


def test_a_verdict_takes_the_place_of_its_unnamed_lease(store):
    store.leases.acquire(LeaseRequest("sheet", None, 60, overlap=1), KEYS, 1)
    store.record(Decision("verdict", "", KeyBasis(("x",), None), KEYS[:1], ["a"], ["b"], reviewer="ana"))
    for reviewer, expected in (("ana", KEYS[1]), ("ben", KEYS[0])):
        request = LeaseRequest("tab", reviewer, 60, overlap=1)
        assert store.leases.acquire(request, KEYS, 1, {KEYS[0]: ["ana"]}) == [expected]
