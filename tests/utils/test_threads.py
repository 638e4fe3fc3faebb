import threading

import pytest

from duti.utils.threads import Prefetcher


@pytest.mark.parametrize(
    ("thread_count", "requested", "expected_calls"),
    [(2, "a", [("a", False)]), (2, "b", [("a", False), ("b", True)]), (1, "a", [("a", True)])],
)
def test_prefetched_result_is_used_only_for_same_item(monkeypatch, thread_count, requested, expected_calls):
    monkeypatch.setattr("duti.utils.threads.get_max_threads", lambda: thread_count)
    calls, test_thread = [], threading.current_thread()

    def record_call(item):
        calls.append((item, threading.current_thread() is test_thread))
        return item.upper()

    prefetcher = Prefetcher(record_call)
    prefetcher.prefetch("a")
    assert prefetcher(requested) == requested.upper() and calls == expected_calls
