"""The review of a scan: one ordinary review for each column, which starts when its page is first opened."""

import threading

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from duti.errors import DutiError
from duti.review.render import ColumnLink
from duti.review.server import ALLOWED_HOSTS, create_app
from duti.review.session import ReviewSession, open_review
from duti.workspace.scan.columns import ScanWorkspace


class ScanReview:
    """Serves the review of each column under /columns/<index>/, in the order of the scan's report."""

    def __init__(self, scan_workspace: ScanWorkspace, reviewer: str | None, overlap: float) -> None:
        self._scan_workspace, self._reviewer, self._overlap = scan_workspace, reviewer, overlap
        self._links = [
            ColumnLink(
                name,
                f"/columns/{index}/",
                each["flagged"] - each["flagged_verified"] - each["flagged_accepted"],
                scan_workspace.count_disputes(name),
            )
            for index, (name, each) in enumerate(scan_workspace.read_summary()["columns"].items())
        ]
        self._lock = threading.Lock()
        self._apps: dict[int, Starlette] = {}
        self.sessions: list[ReviewSession] = []

    def create_app(self) -> Starlette:
        """Return the ASGI application, with the review of the most urgent column already started."""
        priorities = [(link.dispute_count > 0, link.flagged_count > 0) for link in self._links]
        first = priorities.index(max(priorities))
        self._get_column_app(first)
        return Starlette(
            routes=[
                Route("/", lambda request: RedirectResponse(self._links[first].path)),
                Mount("/columns/{index:int}", self._dispatch),
            ],
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=ALLOWED_HOSTS, www_redirect=False)],
        )

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            app = await run_in_threadpool(self._get_column_app, scope["path_params"]["index"])
        except DutiError as error:
            await PlainTextResponse(str(error), 400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    def _get_column_app(self, index: int) -> Starlette:
        if index >= len(self._links):
            raise DutiError(
                f"The scan has no column with the index {index}. Open the address that duti printed."
            )
        if index not in self._apps:
            with self._lock:
                if index not in self._apps:
                    column = self._scan_workspace.open_column(self._links[index].name)
                    self.sessions.append(session := open_review(column, None))
                    self._apps[index] = create_app(
                        session, column.apply_command, self._reviewer, self._overlap, self._links
                    )
        return self._apps[index]
