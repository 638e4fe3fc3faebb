"""Sequences written as text: a list as JSON, Python or NumPy prints it, or words separated by spaces."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

# A member of a list as JSON, Python or NumPy prints it: a string in either quotes, or an integer.
MEMBER_REGEX = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+""", re.DOTALL)
WORD_REGEX = re.compile(r"[^ \t\r\n]+")  # a no-break space is part of a token


def split_sequence(text: str) -> list[Any]:
    """Return the members of a printed list, or else the words of `text`.

    >>> split_sequence("['Ada' \\"'s\\"]"), split_sequence("[0, 2]"), split_sequence("[ sic ]")
    (['Ada', "'s"], [0, 2], ['[', 'sic', ']'])
    """
    return (
        [*map(_parse_member, MEMBER_REGEX.findall(text))] if _is_list_text(text) else WORD_REGEX.findall(text)
    )


def replace_members(text: str, values: Iterable[Any]) -> str:
    """Return `text` with `values` as the members of its sequence, and its other characters unchanged.

    >>> replace_members("['O','O']", ["B-X", "O"])
    "['B-X','O']"
    """
    members = iter(values)
    if not _is_list_text(text):
        return WORD_REGEX.sub(lambda _: str(next(members)), text)
    return MEMBER_REGEX.sub(lambda match: _format_member(next(members), match[0]), text)


def _is_list_text(text: str) -> bool:
    """Return whether `text` is a printed list. Tokenized text has a space after the bracket and before it."""
    structure = MEMBER_REGEX.sub("", text.strip())
    return re.fullmatch(r"\[(?:[\s,]|np\.\w+\(\))*\]", structure) is not None and not re.fullmatch(
        r"\[ [^,\n]*\S \]", text.strip()
    )


def _parse_member(text: str) -> Any:
    if "\\" not in text:
        return text[1:-1] if text[0] in "\"'" else int(text)
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def _format_member(value: Any, template: str) -> str:
    if value == _parse_member(template):
        return template
    return repr(value) if template.startswith("'") else json.dumps(value, ensure_ascii=False)
