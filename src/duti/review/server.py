"""The review server. It listens on the loopback interface and accepts only same-origin requests."""

import math
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from duti.errors import DutiError
from duti.findings.rules.rule import read_rules
from duti.label_types.label_parser import UnknownClassError
from duti.review.assignment import Client
from duti.review.base import Review, StaleStateError
from duti.review.render import (
    ColumnLink,
    render_decisions,
    render_finished,
    render_page,
    render_progress,
    render_row,
    render_tab_history,
)
from duti.review.session import ReviewSession
from duti.workspace.decisions.reviewers import get_default_reviewer, normalize_reviewer

HOST = "127.0.0.1"
# A request for any other host comes from a site that points its own name at this server (DNS rebinding).
ALLOWED_HOSTS = [HOST, "localhost"]
# A request releases the GIL many times. At the default 5 ms to reacquire it, a reranking would stall it.
GIL_SWITCH_INTERVAL_SECONDS = 0.0002
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)

TAB_HEADER = "Duti-Tab"  # a random id of the browser tab, which is stored with the decisions that it posts
REVIEWER_HEADER = "Duti-Reviewer"  # percent-encoded, since a header is not Unicode

JsonObject = dict[str, Any]


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on `port`, or on any free port if `port` is 0."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise DutiError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port, or omit the flag."
        ) from error


def get_url(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/"


def run_server(app: Starlette, listener: socket.socket) -> None:
    """Serve `app` until the process is interrupted."""
    # Without TCP_NODELAY, a response's body waits 40 ms for the acknowledgment of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", ws="none")).run([listener])


def create_app(
    session: ReviewSession,
    apply_command: str,
    reviewer: str | None = None,
    overlap: float = 0.0,
    column_links: Sequence[ColumnLink] = (),
) -> Starlette:
    """Return the ASGI application. `apply_command` is shown as the way to write the corrected file.

    `reviewer` names a client that gives no name. `overlap` is the fraction of rows for two reviewers.
    `column_links` lead to the reviews of a scan's other columns.
    """
    default_reviewer = reviewer or get_default_reviewer()

    def get_client(request: Request) -> Client:
        tab_id, name = request.headers.get(TAB_HEADER), request.headers.get(REVIEWER_HEADER)
        return Client(tab_id, normalize_reviewer(unquote(name)) if name else default_reviewer, overlap)

    def render_view(
        review: Review, client: Client, wait: bool = False, reopened_row: int | None = None
    ) -> JsonObject:
        """Render the progress and the next row, or `reopened_row`. With `wait`, rerank first."""
        if (row := reopened_row) is None:
            state = review.lease_next_row(client, wait)
            row = state.step.row
        else:
            state = review.get_state(wait, client)
            review.lease_row(row, state)
        row_html = render_finished(review, state, wait) if row is None else render_row(review, state, row)
        return {
            "progress": render_progress(review, state, apply_command),
            "row": row_html,
            "again": reopened_row is not None,
        }

    def get_progress(request: Request) -> Response:
        """Wait for the ranking, then return the progress and the current row with its updated suggestion."""
        if not (review := session.wait_for_final_review()):
            return JSONResponse({"fitting": True})
        state = review.get_state(wait=True, client=get_client(request))
        body: JsonObject = {"progress": render_progress(review, state, apply_command)}
        if key := request.query_params.get("key"):
            if (row := review.find_row(key)) not in state.assignment.blind_rows:
                body["row"] = render_row(review, state, row)
        elif state.step.row is None:
            body["finished"] = render_finished(review, state, is_ranking_current=True)
        else:
            body["more"] = True  # the page shows no row, but the new ranking has one
        return JSONResponse(body)

    def get_page(request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        headers = {"Content-Security-Policy": CONTENT_SECURITY_POLICY.format(nonce=nonce)}
        return HTMLResponse(
            render_page(session.current, nonce, default_reviewer, column_links), headers=headers
        )

    def get_next(request: Request) -> Response:
        return JSONResponse(render_view(session.current, get_client(request)))

    def get_saved(request: Request) -> Response:
        review = session.current
        state = review.get_state(client=get_client(request))
        return JSONResponse({"saved": render_tab_history(review, state)})

    def post_verdict(review: Review, body: JsonObject, client: Client) -> JsonObject:
        label = review.record_verdict(
            _find_requested_row(review, body),
            _get_field(body, "label", str, float, int, list, type(None)),
            is_suggestion=body.get("taken") is True,
            previous_verdict_id=_get_seen_id(body),
            is_new_class=body.get("new") is True,
            client=client,
        )
        return render_view(review, client) | {"label": label}

    def exclude_row(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.exclude_row(_find_requested_row(review, body), _get_seen_id(body), client)
        return render_view(review, client)

    def preview_number(review: Review, body: JsonObject, client: Client) -> JsonObject:
        parser = review.label_parser
        return {"number": parser.format_label(parser.parse_number(_get_field(body, "text", str)))}

    def skip_row(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.skip_row(_find_requested_row(review, body), client)
        return render_view(review, client)

    def undo_skips(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.undo_skips(client)
        return render_view(review, client)

    def list_decisions(review: Review, body: JsonObject, client: Client) -> JsonObject:
        state = review.get_state(client=client)
        return {"decisions": render_decisions(review, state, _get_field(body, "search", str))}

    def validate_reviewer(review: Review, body: JsonObject, client: Client) -> JsonObject:
        return {"name": normalize_reviewer(_get_field(body, "name", str))}

    def renew_lease(review: Review, body: JsonObject, client: Client) -> JsonObject:
        return {
            "leased": review.lease_row(_find_requested_row(review, body), review.get_state(client=client))
        }

    def release_lease(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.leases.release(client.tab_id or "")
        return {}

    def reclaim_rows(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.leases.release_expiring(math.inf)
        return render_view(review, client)

    def reopen_row(review: Review, body: JsonObject, client: Client) -> JsonObject:
        return render_view(review, client, reopened_row=_find_requested_row(review, body))

    # A ruling or an undo changes which rows are worth showing, so these two wait for the ranking.
    def post_ruling(review: Review, body: JsonObject, client: Client) -> JsonObject:
        review.record_ruling(_get_field(body, "token", str), _get_field(body, "accepted", bool), client)
        return render_view(review, client, wait=True)

    def undo_decision(review: Review, body: JsonObject, client: Client) -> JsonObject:
        row = review.undo_decision(_get_field(body, "id", int), client, body.get("from_any_tab") is True)
        return render_view(review, client, wait=True, reopened_row=row)

    def post_rule(review: Review, body: JsonObject, client: Client) -> JsonObject:
        edited, original = read_rules([_get_field(body, name, dict) for name in ("rule", "original")])
        return {"tested": review.test_rule(edited, original)}

    post_handlers = {
        "/verdict": post_verdict,
        "/exclude": exclude_row,
        "/number": preview_number,
        "/skip": skip_row,
        "/skipped": undo_skips,
        "/decisions": list_decisions,
        "/reopen": reopen_row,
        "/ruling": post_ruling,
        "/undo": undo_decision,
        "/rule": post_rule,
        "/reviewer": validate_reviewer,
        "/lease": renew_lease,
        "/release": release_lease,
        "/reclaim": reclaim_rows,
    }
    return Starlette(
        routes=[
            Route("/", get_page),
            Route("/next", get_next),
            Route("/progress", get_progress),
            Route("/saved", get_saved),
            *(
                Route(path, _create_post_endpoint(handler, session, get_client), methods=["POST"])
                for path, handler in post_handlers.items()
            ),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=ALLOWED_HOSTS, www_redirect=False),
            Middleware(BaseHTTPMiddleware, dispatch=_require_same_origin),
        ],
        exception_handlers={DutiError: _build_error_response},
    )


async def _require_same_origin(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Reject cross-origin requests, and add `RESPONSE_HEADERS` to all other responses."""
    own_origin = f"http://{request.headers['host']}"
    # Browsers send an Origin header with every POST, but not with a plain GET.
    origin = request.headers.get("origin", own_origin if request.method == "GET" else None)
    if origin != own_origin:
        return PlainTextResponse("Only the review page itself may use this server.", 403)
    response = await call_next(request)
    response.headers.update(RESPONSE_HEADERS)
    return response


def _create_post_endpoint(
    handler: Callable[[Review, JsonObject, Client], JsonObject],
    session: ReviewSession,
    get_client: Callable[[Request], Client],
) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that parses the JSON body and runs `handler` in the thread pool."""

    async def handle_request(request: Request) -> Response:
        try:
            body = await request.json()
        except ValueError as error:
            raise DutiError("The request body is not JSON. Reload the page.") from error
        return JSONResponse(await run_in_threadpool(handler, session.current, body, get_client(request)))

    return handle_request


def _find_requested_row(review: Review, body: JsonObject) -> int:
    return review.find_row(_get_field(body, "key", str))


def _get_seen_id(body: JsonObject) -> int | None:
    """Return the id of the newest verdict that the page displayed with the row."""
    return _get_field({"seen": None} | body, "seen", int, type(None))


def _get_field(body: JsonObject, name: str, *allowed_types: type) -> Any:
    """Return `body[name]`, and raise `DutiError` unless its type is exactly one of `allowed_types`."""
    if not isinstance(body, dict) or type(body.get(name, ...)) not in allowed_types:
        raise DutiError(f"The request's field {name!r} is missing or has the wrong type. Reload the page.")
    return body[name]


def _build_error_response(request: Request, error: Exception) -> Response:
    body = {"error": str(error), "unknown_class": isinstance(error, UnknownClassError)}
    return JSONResponse(body, 409 if isinstance(error, StaleStateError) else 400)
