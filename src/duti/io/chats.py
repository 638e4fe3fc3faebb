"""Conversion of chat transcripts, in OpenAI's or ShareGPT's format, to text."""

import json
from contextlib import suppress
from typing import Any

import polars as pl

from duti.io.series import to_series
from duti.utils.text import to_text

# The keys of a message's speaker and content, in OpenAI's format and in ShareGPT's.
MESSAGE_KEYS = (("role", "content"), ("from", "value"))
BATCH_ROWS = 10_000  # converted to Python objects at once


def format_chats(cells: pl.Series) -> pl.Series | None:
    """Return each transcript as one line per message, or None if `cells` are not lists of messages.

    A cell may also be the JSON text of such a list.

    >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    >>> print(format_chats(pl.Series([chat]))[0])
    user: Hi
    assistant: Hello
    """
    if cells.dtype == pl.String:
        example = _parse_messages(cells.first(ignore_nulls=True))
    elif isinstance(cells.dtype, pl.List) and isinstance(cells.dtype.inner, pl.Struct):
        example = [cells.dtype.inner.to_schema()]
    else:
        return None
    for speaker_key, content_key in MESSAGE_KEYS:
        if any(speaker_key in message and content_key in message for message in example):
            texts = [
                _format_chat(cell, speaker_key, content_key)
                for start in range(0, len(cells), BATCH_ROWS)
                for cell in cells.slice(start, BATCH_ROWS).to_list()
            ]
            return to_series(texts).cast(pl.String)
    return None


def _parse_messages(cell: Any) -> list[dict[str, Any]]:
    """Return the objects in `cell`, which is a list or its JSON text. Any other cell has none."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return [message for message in cell if isinstance(message, dict)] if isinstance(cell, list) else []


def _format_chat(cell: Any, speaker_key: str, content_key: str) -> str | None:
    lines = []
    for message in _parse_messages(cell):
        parts = (message.get(key) for key in (content_key, "tool_calls", "function_call"))
        lines.append(f"{to_text(message.get(speaker_key))}: {_format_content(list(parts))}")
    return "\n".join(lines) or (cell if isinstance(cell, str) else None)


def _format_content(content: Any) -> str:
    """Return the text of a string, a content part or a tool call, or of a list of them.

    A part without text, such as an image, is named by its type.
    """
    if isinstance(content, list):
        return " ".join(filter(None, map(_format_content, content)))
    if not isinstance(content, dict):
        return to_text(content)
    if isinstance(call := content.get("function") or content, dict) and call.get("name"):
        return f"{call['name']}({to_text(call.get('arguments') or call.get('input'))})"
    return _format_content(content.get("text") or content.get("content")) or f"[{content.get('type')}]"
