import subprocess
import sysconfig
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvicorn

from duti.review.server import create_app, get_url, open_listener

from .browsing import open_review_page, wait_until_idle

DUTI_EXECUTABLE = Path(sysconfig.get_path("scripts")) / "duti"


@pytest.fixture
def server_factory(tmp_path):
    """A function that starts `duti review` on the directory `out`, and returns the process and its URL.

    The server's working directory differs from the test's, so printed commands must not depend on it.
    """
    with ExitStack() as exit_stack:

        def start_server(*flags):
            command = [DUTI_EXECUTABLE, "review", "out", "--no-browser", *flags]
            server = exit_stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
            )
            exit_stack.callback(server.kill)
            return server, next(line for line in server.stdout if "http://" in line).split()[-1]

        yield start_server


@pytest.fixture
def serve_session():
    """A function that serves a `ReviewSession` from a thread, and returns its URL."""
    servers = []

    def start_server(session, **options):
        listener = open_listener(0)
        server = uvicorn.Server(
            uvicorn.Config(create_app(session, "duti apply", **options), log_level="error", lifespan="off")
        )
        servers.append((server, thread := threading.Thread(target=server.run, args=[[listener]])))
        thread.start()
        return get_url(listener)

    yield start_server
    for server, thread in servers:
        server.should_exit = server.force_exit = True
        thread.join()


@pytest.fixture
def open_as(chromium):
    """A function that opens a review in a new browser context, and enters the reviewer's name, if any."""
    errors = []
    with ExitStack() as exit_stack:

        def open_context(reviewer, url):
            context = exit_stack.enter_context(chromium.new_context(viewport={"width": 1280, "height": 800}))
            context.on("weberror", lambda event: errors.append(event.error))
            page = open_review_page(context.new_page, url)
            if reviewer:
                page.get_by_label("Reviewer", exact=True).fill(reviewer)
                with page.expect_response("**/next"):
                    page.keyboard.press("Enter")
            return wait_until_idle(page)

        yield open_context
    assert not errors
