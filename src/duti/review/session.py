"""Starts a review immediately from the cached shortlist, and fits the models in the background."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from duti.errors import DutiError
from duti.review.base import Review
from duti.review.shortlist_review import ShortlistReview
from duti.utils.files import try_lock
from duti.workspace.cache.entry import StaleCacheError
from duti.workspace.cache.key import CacheKey
from duti.workspace.cache.storage import read_cache_header
from duti.workspace.decisions.leases import TAB_LEASE_SECONDS
from duti.workspace.directory import SETTINGS_FILE, Workspace

if TYPE_CHECKING:
    from duti.review.fitted_review import FittedReview
    from duti.workspace.backends.in_memory import CheckResult

FIT_TIMEOUT_SECONDS = 0.5  # how long one request waits for the fit; short, as Ctrl-C waits for that request


class ReviewSession:
    """Serves `initial_review` until `fit`, which runs in a background thread, returns its replacement."""

    def __init__(self, initial_review: Review, fit: Callable[[], Review] | None = None) -> None:
        self._initial_review = initial_review
        self.exit_stack = ExitStack()  # closed with the session
        self._final_review: futures.Future[Review] = futures.Future()
        if fit:
            threading.Thread(target=self._run_fit, args=[fit], daemon=True).start()
        else:
            self._final_review.set_result(initial_review)

    def _run_fit(self, fit: Callable[[], Review]) -> None:
        try:
            self._final_review.set_result(fit())
        except BaseException as error:  # a panic in a Rust extension is not an `Exception`
            self._final_review.set_exception(error)

    @property
    def current(self) -> Review:
        """The active review. If the fit failed this is the initial one, so that verdicts are still saved."""
        is_fitted = self._final_review.done() and not self._final_review.exception()
        return self._final_review.result() if is_fitted else self._initial_review

    def wait_for_final_review(self) -> Review | None:
        """Return the final review, or None after `FIT_TIMEOUT_SECONDS`. Re-raise any error of the fit."""
        is_done = futures.wait([self._final_review], FIT_TIMEOUT_SECONDS).done
        return self._final_review.result() if is_done else None

    def close(self) -> CheckResult | None:
        """End the session. Return the updated result if it finished an audit, and otherwise None."""
        self.exit_stack.close()
        if not self._final_review.done():
            atexit.register(_exit_immediately)
        return self.current.get_audit_result()


def open_review(workspace: Workspace, audit_size: int | None) -> ReviewSession:
    """Start a review. `audit_size` is the number of rows to draw for an audit, or 0 to abandon one."""
    session = _create_session(workspace, audit_size)
    session.exit_stack.enter_context(_manage_tab_leases(workspace))
    return session


@contextmanager
def _manage_tab_leases(workspace: Workspace) -> Iterator[None]:
    """End the tabs' leases before and after the block, unless another server has the directory open.

    Each server holds a shared lock, which the system releases even if that server is killed.
    """
    lock_path = workspace.directory / SETTINGS_FILE

    def release_unless_shared() -> None:
        with try_lock(lock_path, blocking=False) as is_only_server:
            if is_only_server:
                workspace.store.leases.release_expiring(TAB_LEASE_SECONDS)

    release_unless_shared()
    with try_lock(lock_path, blocking=True, is_shared=True):
        yield
    release_unless_shared()


def _create_session(workspace: Workspace, audit_size: int | None) -> ReviewSession:
    store, settings = workspace.store, workspace.settings
    if audit_size is not None:
        workspace.check_capabilities("audit")
    store.verify()
    store.undo_skips()  # a skip lasts only until the next review
    if settings.source.is_partitioned:
        from duti.workspace.sheets.shortlist_table import find_open_shortlist_audit

        if find_open_shortlist_audit(workspace):  # the page would show suggestions for its rows
            raise DutiError("An audit is under way. Finish it with `duti audit`, or cancel it with --rows 0.")
        return ReviewSession(ShortlistReview(read_cache_header(workspace).shortlist, workspace))
    try:
        header = read_cache_header(workspace)
    except StaleCacheError:
        return ReviewSession(_build_fitted_review(workspace, audit_size))
    # The shortlist would reveal the findings that an audit hides.
    if audit_size is not None or set(store.list_signatures(kind="audit")) - set(header.used_decisions):
        from duti.review.unfitted_audit import open_unfitted_audit

        if audit_review := open_unfitted_audit(workspace, header, audit_size):
            return ReviewSession(
                audit_review, partial(_build_fitted_review, workspace, None, started_as_audit=True)
            )
        return ReviewSession(_build_fitted_review(workspace, audit_size))
    if not header.shortlist.cards:
        return ReviewSession(_build_fitted_review(workspace, audit_size))
    fit = partial(_build_fitted_review, workspace, None)
    return ReviewSession(ShortlistReview(header.shortlist, workspace), fit)


def _build_fitted_review(
    workspace: Workspace, audit_size: int | None, started_as_audit: bool = False
) -> FittedReview:
    # Imported here, because these imports take longer than showing the first row.
    from duti.review.fitted_review import FittedReview, OutputUpdater
    from duti.workspace.decisions import audits

    cache_key = CacheKey.from_settings(workspace.settings)
    unreviewed_result = workspace.run_debug()
    if audit_size is not None:
        audits.start_audit(unreviewed_result, workspace.store, audit_size, workspace.settings.seed)
    outputs = OutputUpdater(workspace, cache_key)
    return FittedReview(unreviewed_result, workspace.store, outputs, workspace.run_debug, started_as_audit)


def _exit_immediately() -> None:
    """Skip the interpreter's shutdown, which may abort while a fit runs. A fit cannot be interrupted."""
    sys.stdout.flush()
    os._exit(0)
