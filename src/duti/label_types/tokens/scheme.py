"""Tagging schemes: how tags mark spans, and which tag may follow which."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from duti.utils.arrays import Ints, Mask

OUTSIDE = "O"
PLAIN = "plain"  # tags that mark no spans, such as parts of speech
# Each scheme's prefixes for the first, an inner and the last token of a span, and for a span of one token.
# IOB1 writes B instead of I only directly after a span of the same type.
PREFIXES = {
    "IOB2": "BIIB",
    "IOB1": "IIII",
    "IO": "IIII",
    "IOE2": "IIEE",
    "BIOES": "BIES",
    "BILOU": "BILU",
    "BMES": "BMES",
}
SPAN_TAG_REGEX = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.DOTALL)


class Span(NamedTuple):
    """The tokens `start` to `end`, exclusive. Each token with a plain tag is a span of its own."""

    start: int
    end: int
    type: str


@dataclass(frozen=True)
class TagScheme:
    """A key of `PREFIXES` or `PLAIN`, and the tags. A tag's code is its index in `tags`."""

    name: str
    tags: tuple[str, ...]

    @classmethod
    def from_sequences(cls, sequences: Iterable[Sequence[str]]) -> "TagScheme":
        """Infer the scheme. Its tags include those that a span of any length and type needs.

        >>> TagScheme.from_sequences([["B-PER", "O"], ["B-LOC", "I-LOC"]])
        TagScheme(name='IOB2', tags=('O', 'B-LOC', 'I-LOC', 'B-PER', 'I-PER'))
        """
        bigrams = Counter(pair for tags in sequences for pair in pairwise([OUTSIDE, *tags]))
        tags = sorted({tag for _, tag in bigrams})
        return cls(_infer_scheme_name(bigrams), ()).add_tags(tags)

    def add_tags(self, tags: Iterable[str]) -> "TagScheme":
        """Return this scheme with `tags` appended, and with all prefixes of their types."""
        tags = sorted(tags, key=lambda tag: (tag != OUTSIDE, self.split_tag(tag)[1]))
        prefixes = "BI" if self.name == "IOB1" else PREFIXES.get(self.name, "")
        completed = [
            variant
            for tag in tags
            for variant in ([prefix + tag[1:] for prefix in prefixes] if self.split_tag(tag)[0] else [])
            + [tag]
        ]
        return TagScheme(self.name, tuple(dict.fromkeys([*self.tags, *completed])))

    @property
    def has_spans(self) -> bool:
        return self.name != PLAIN

    @cached_property
    def codes(self) -> dict[str, int]:
        return {tag: code for code, tag in enumerate(self.tags)}

    @cached_property
    def types(self) -> tuple[str, ...]:
        """The span types, or the plain tags other than `OUTSIDE`."""
        return tuple(dict.fromkeys(self.split_tag(tag)[1] for tag in self.tags if tag != OUTSIDE))

    @cached_property
    def type_indices(self) -> Ints:
        """Each tag's index into `types`; -1 for `OUTSIDE`."""
        return np.array(
            [-1 if tag == OUTSIDE else self.types.index(self.split_tag(tag)[1]) for tag in self.tags]
        )

    def split_tag(self, tag: str) -> tuple[str, str]:
        """Return the prefix and the type. A plain tag, like `OUTSIDE`, has no prefix and is its own type."""
        return _split_span_tag(tag) if self.has_spans else ("", tag)

    def can_follow(self, previous: str, tag: str) -> bool:
        """Return whether `tag` is valid after `previous`. Either end of a sentence counts as `OUTSIDE`."""
        if not self.has_spans:
            return True
        first, inner, last, _ = tuple(PREFIXES[self.name])
        (previous_prefix, previous_type), (prefix, span_type) = self.split_tag(previous), self.split_tag(tag)
        is_same_type = bool(previous_prefix and prefix) and previous_type == span_type
        if self.name == "IOB1":
            return prefix != "B" or is_same_type
        if last != inner and previous_prefix in (first, inner):  # the span is still open
            return is_same_type and prefix in (inner, last)
        return first == inner or prefix not in (inner, last) or (is_same_type and last == inner)

    @cached_property
    def allowed_transitions(self) -> Mask:
        """`can_follow` for all pairs, shape (tags + 1, tags + 1). The last index is the sentence boundary."""
        tags = [*self.tags, OUTSIDE]
        return np.array([[self.can_follow(previous, tag) for tag in tags] for previous in tags])

    def normalize_tags(self, tags: Sequence[str]) -> list[str]:
        """Return the valid tags for the spans that `tags` mark, in this scheme or in any other.

        >>> TagScheme("IOB2", ("O", "B-X", "I-X")).normalize_tags(["I-X", "E-X", "S-X"])
        ['B-X', 'I-X', 'B-X']
        """
        return self.format_spans(self.find_spans(tags), len(tags))

    def find_spans(self, tags: Sequence[str]) -> list[Span]:
        """Return the spans that `tags` mark. An inner tag with no span to continue starts one."""
        spans: list[Span] = []
        is_open = False
        for index, tag in enumerate(tags):
            prefix, span_type = self.split_tag(tag)
            if is_open and prefix and prefix in "IMEL" and spans[-1].type == span_type:
                spans[-1] = spans[-1]._replace(end=index + 1)
            elif tag != OUTSIDE:
                spans.append(Span(index, index + 1, span_type))
            is_open = bool(prefix) and prefix in "BIM"
        return spans

    def format_spans(self, spans: Iterable[Span], token_count: int) -> list[str]:
        """Return the valid tags that mark `spans`, which must not overlap.

        >>> TagScheme("BIOES", ("O", "B-X")).format_spans([Span(0, 1, "X"), Span(2, 4, "X")], 4)
        ['S-X', 'O', 'B-X', 'E-X']
        """
        tags = [OUTSIDE] * token_count
        if not self.has_spans:
            for span in spans:
                tags[span.start] = span.type
            return tags
        first, inner, last, single = tuple(PREFIXES[self.name])
        for start, end, span_type in sorted(spans):
            suffix = self.format_suffix(span_type)
            prefixes = [single] if end - start == 1 else [first, *inner * (end - start - 2), last]
            if self.name == "IOB1" and start and tags[start - 1] in ("B" + suffix, "I" + suffix):
                prefixes[0] = "B"
            tags[start:end] = [prefix + suffix for prefix in prefixes]
        return tags

    def format_suffix(self, span_type: str) -> str:
        """Return what follows the prefix in the tags of `span_type`, such as "-PER"."""
        return span_type and (self.tags[-1][1:2] or "-") + span_type


@lru_cache(maxsize=4096)
def _split_span_tag(tag: str) -> tuple[str, str]:
    match = SPAN_TAG_REGEX.fullmatch(tag)
    return (match[1], match[2] or "") if match else ("", tag)


def _infer_scheme_name(bigrams: Counter[tuple[str, str]]) -> str:
    """Return the scheme that has all the prefixes and that the fewest of `bigrams` break."""
    matches = [SPAN_TAG_REGEX.fullmatch(tag) for _, tag in bigrams if tag != OUTSIDE]
    prefixes = {match[1] for match in matches if match}
    if not matches or None in matches:
        return PLAIN
    if prefixes == {"I"}:
        return "IO"
    names = [name for name in PREFIXES if prefixes <= set("BI" if name == "IOB1" else PREFIXES[name])]

    def count_violations(name: str) -> int:
        return sum(count for pair, count in bigrams.items() if not TagScheme(name, ()).can_follow(*pair))

    return min(names, key=count_violations, default=PLAIN)
