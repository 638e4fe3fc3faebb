"""`--json`: one JSON object on standard output, and everything else on standard error."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

JSON_FLAG = "--json"

_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream", default=None)


@contextmanager
def consume_json_flag(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Yield `arguments` without --json. If it was there, reserve standard output for `print_json`."""
    if JSON_FLAG not in arguments:
        yield list(arguments)
        return
    token = _json_stream.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield [argument for argument in arguments if argument != JSON_FLAG]
    finally:
        _json_stream.reset(token)


def print_json(document: Mapping[str, Any]) -> None:
    """Print `document` on one line, if --json was given and this is the command's first document."""
    if stream := _json_stream.get():
        text = json.dumps(document, allow_nan=False, default=str)
        _json_stream.set(None)
        print(text, file=stream, flush=True)


def encode_error(message: str, status: int) -> dict[str, Any]:
    return {"error": {"message": message, "status": status}}
