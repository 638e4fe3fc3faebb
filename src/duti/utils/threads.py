"""Thread-level parallelism with reproducible results.

Whole fits and batches run in parallel, while BLAS is limited to one thread. Multithreaded BLAS splits each
sum among its threads, so the thread count would change the rounding and, through it, the pattern search.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ContextDecorator
from itertools import islice
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_info, threadpool_limits

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class _SingleThreadedBlas(ContextDecorator):
    """A reentrant context manager and decorator that limits BLAS to one thread.

    The limit is process-wide, so the first thread to enter sets it and the last to exit restores it.
    """

    def __init__(self) -> None:
        self._lock, self._entry_count = threading.Lock(), 0
        self._limits: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._limits = self._limits if self._entry_count else threadpool_limits(1, "blas")
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limits.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()


def get_max_threads() -> int:
    """Return the user's OpenMP thread limit, or 1 if no OpenMP library is loaded."""
    return max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"), default=1)


def map_in_threads(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> Iterator[ResultT]:
    """Yield `function(item)` in order, from a thread pool. At most four items per thread are in memory."""
    items, thread_count = iter(items), get_max_threads()
    with ThreadPoolExecutor(thread_count) as pool:
        while batch := list(islice(items, 4 * thread_count)):
            yield from pool.map(function, batch)


def prefetch_in_threads(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], thread_count: int, max_pending_count: int
) -> Iterator[ResultT]:
    """Yield `function(item)` in order, from threads that work up to `max_pending_count` items ahead."""
    pool, futures = ThreadPoolExecutor(thread_count), deque[Future[ResultT]]()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > max_pending_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Prefetcher(Generic[ItemT, ResultT]):
    """A wrapper of `function` that can compute the result for a likely argument in the background."""

    def __init__(self, function: Callable[[ItemT], ResultT]) -> None:
        self._function, self._futures = function, dict[ItemT, Future[ResultT]]()

    def prefetch(self, item: ItemT) -> None:
        """Start `function(item)` on a background thread, unless only one thread is allowed."""
        if get_max_threads() > 1:
            pool = ThreadPoolExecutor(1)
            self._futures[item] = pool.submit(self._function, item)
            pool.shutdown(wait=False)

    def __call__(self, item: ItemT) -> ResultT:
        """Wait for all prefetches, then return `function(item)`, computing it if it was not prefetched."""
        wait(self._futures.values())
        return self._futures[item].result() if item in self._futures else self._function(item)
