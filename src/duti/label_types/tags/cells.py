"""Parsing and formatting of a cell of tags: a list, set, tuple, PostgreSQL array or JSON object."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from duti.io.formats.label_studio import PATH_SEPARATOR
from duti.label_types.tags.codec import split_tags
from duti.utils.text import to_text

WRAPPER_KEYS = ("choices", "taxonomy", "cats", "labels", "tags")  # the keys under which an object nests tags
NAME_KEYS = ("name", "label", "tag")  # the keys that name the tag in an object for one tag
MIN_SCORE = 0.5  # in an object of scores, a tag with at least this score is present
_QUOTED_REGEX = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN_REGEX = re.compile(
    rf"np\.\w+\(({_QUOTED_REGEX}|\d+)\)|({_QUOTED_REGEX})|([^,\s\[\]{{}}][^,\[\]{{}}]*)"
)
_CLOSING_BRACKETS = {"[": "]", "{": "}", "(": ")", "c(": ")"}  # "c(" is an R vector
_NULLS = ("NULL", "None", "nan")  # unquoted members that are skipped
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


@dataclass(frozen=True)
class TagCollection:
    """A parsed cell. `value` is a list or a dict, and the other fields are the syntax around it."""

    value: Any
    opening_bracket: str = ""  # empty for JSON, and for a Python literal with nesting
    quote: str = '"'  # empty if the members are unquoted
    delimiter: str = ", "

    @property
    def members(self) -> dict[str, Any]:
        """A mapping from each tag that is present to the element or key that represents it in `value`."""
        content = _unwrap(self.value)
        if isinstance(content, dict):
            return {tag.strip(): tag for tag, score in content.items() if (score or 0) >= MIN_SCORE}
        return {tag: member for member in content if (tag := _get_member_name(member))}

    @property
    def has_scores(self) -> bool:
        """Whether the cell has a score for each tag, as spaCy's `cats` has."""
        return isinstance(_unwrap(self.value), dict)

    def rebuild(self, members: Sequence[Any]) -> Any:
        """Return a copy of `value` that holds `members` instead."""
        return _rebuild(self.value, members)

    def format(self, members: Sequence[Any]) -> str:
        """Return the text of a cell in this syntax that holds `members`.

        >>> parse_collection("{a,b}").format(["a", "x y"]), parse_collection("('a', 'b')").format(["a"])
        ('{a,"x y"}', "('a',)")
        """
        if not self.opening_bracket:
            if self.quote == "'":
                return repr(self.rebuild(members))
            separators = (self.delimiter, self.delimiter.replace(",", ":"))
            return json.dumps(self.rebuild(members), ensure_ascii=False, separators=separators)
        if not members and (self.opening_bracket, self.quote) == ("{", "'"):
            return "set()"
        is_python_singleton = len(members) == 1 and self.opening_bracket == "(" and bool(self.quote)
        comma = "," if is_python_singleton else ""
        body = self.delimiter.join(map(self._format_member, members))
        return f"{self.opening_bracket}{body}{comma}{_CLOSING_BRACKETS[self.opening_bracket]}"

    def _format_member(self, member: Any) -> str:
        """Return `member` as text, quoted if the syntax always quotes or it would not parse back."""
        if self.quote == "'" or not isinstance(member, str):
            return repr(member)
        needs_quotes = r"""[,"\\\[\]{}]|^'|^(?i:null)$|^None$|^nan$""" + r"|\s" * (
            self.opening_bracket == "{"
        )
        return (
            json.dumps(member, ensure_ascii=False)
            if self.quote or re.search(needs_quotes, member)
            else member
        )


def parse_collection(text: str) -> TagCollection | None:
    """Return the collection in the stripped `text`, or None if it is not enclosed in one pair of brackets.

    Raises ValueError for an object or a nested list that does not hold tags.

    >>> [*parse_collection("['a' 'b, c']").members], [*parse_collection('{"a": 1.0, "b": 0.0}').members]
    (['a', 'b, c'], ['a'])
    >>> parse_collection("[bug]|[ui]")
    """
    if text == "set()":
        return TagCollection([], "{", "'")
    opening = next((o for o, c in _CLOSING_BRACKETS.items() if text.startswith(o) and text.endswith(c)), None)
    if opening is None:
        return None
    body = text[len(opening) : -1].strip()
    unquoted = re.sub(_QUOTED_REGEX, '""', body)  # the structure alone: each string is emptied
    delimiter = "," if re.search(r"[,:]\S", unquoted) else ", "
    if opening in "[{":
        with suppress(*_PARSE_ERRORS):
            value = json.loads(text)
            if value != {}:
                return _validate(TagCollection(value, delimiter=delimiter))
    if re.search(r'^[\[{]|"" *:', unquoted):  # a nested Python literal or a dict
        try:
            return _validate(TagCollection(ast.literal_eval(text), quote="'"))
        except _PARSE_ERRORS as error:
            raise ValueError(text) from error
    if re.search(r"[\[\]{}]", unquoted) or (opening == "(" and re.match(r"[^(]*\)", unquoted)):
        return None  # the outer brackets are not a pair, as in "[bug]|[ui]"
    if re.fullmatch(r"\d+(\s+\d+)+", body):  # NumPy prints no commas
        return TagCollection([*map(int, body.split())], opening, "'", " ")
    if match := re.fullmatch(r"""[^,'"|;]*([|;] ?)[^,'"]*""", body):  # such as [a|b] or [a; b]
        return TagCollection(split_tags(body, match[1]), opening, "", match[1])
    tokens = [(wrapped or quoted, bare.strip()) for wrapped, quoted, bare in _TOKEN_REGEX.findall(body)]
    members = [_unquote(quoted) if quoted else bare for quoted, bare in tokens if bare not in _NULLS]
    quote = tokens[0][0][:1].strip("0123456789") if tokens and all(quoted for quoted, _ in tokens) else ""
    if opening == "{" and quote == '"' and delimiter == ",":  # PostgreSQL quotes only where it must
        quote = ""
    is_space_delimited = len(tokens) > 1 and "," not in unquoted
    return TagCollection(members, opening, quote, " " if is_space_delimited else delimiter)


def _unquote(token: str) -> Any:
    try:
        return (json.loads if token[0] == '"' else ast.literal_eval)(token)
    except _PARSE_ERRORS as error:
        raise ValueError(token) from error


def _validate(collection: TagCollection) -> TagCollection:
    collection.members  # noqa: B018 (raises for a value that holds no tags)
    return collection


def _find_wrapper_key(value: Any) -> str | None:
    if not isinstance(value, Mapping):
        return None
    return next((key for key in WRAPPER_KEYS if isinstance(value.get(key), list | dict)), None)


def _is_result_list(value: Any) -> bool:
    """Return whether `value` is a list of wrapper objects, as Label Studio exports a taxonomy."""
    return isinstance(value, list) and bool(value) and all(map(_find_wrapper_key, value))


def _unwrap(value: Any) -> Any:
    """Return the list of members or dict of scores inside any wrapper objects, or raise `TypeError`."""
    if _is_result_list(value):
        return [member for result in value for member in _unwrap(result)]
    if key := _find_wrapper_key(value):
        return _unwrap(value[key])
    has_non_text_keys = type(value) is dict and not all(isinstance(name, str) for name in value)
    if not isinstance(value, list | dict) or has_non_text_keys:
        raise TypeError(value)
    return value


def _get_member_name(member: Any) -> str:
    """Return the tag that `member` names. It is a scalar, a taxonomy path or an object with a name."""
    if isinstance(member, list):
        return PATH_SEPARATOR.join(member)
    if isinstance(member, dict):
        if (key := next((key for key in NAME_KEYS if key in member), None)) is None:
            raise TypeError(member)
        member = member[key]
    return to_text(member).strip()


def _rebuild(value: Any, members: Sequence[Any]) -> Any:
    """Return `value` with `members` inside its wrappers. A score is kept if its tag does not change."""
    if _is_result_list(value):
        return [_rebuild(value[0], members)]
    if key := _find_wrapper_key(value):
        if key == "taxonomy":
            members = [m.split(PATH_SEPARATOR) if isinstance(m, str) else m for m in members]
        return value | {key: _rebuild(value[key], members)}
    if isinstance(value, list):
        return list(members)
    score_type = next((type(score) for score in value.values() if score is not None), float)
    scores = {tag: score_type(tag in members) for tag in [*value, *members]}
    return scores | {tag: old for tag, old in value.items() if ((old or 0) >= MIN_SCORE) == (tag in members)}
