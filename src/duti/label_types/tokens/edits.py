"""The differences between two taggings of a sentence, span by span."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from duti.label_types.tokens.scheme import Span, TagScheme

# What happened to the true spans. "invalid" means the right span with prefixes that break the scheme.
ErrorKind = Literal["missed", "spurious", "type", "short", "long", "boundary", "invalid"]


@dataclass(frozen=True)
class Edit:
    """The tokens `start` to `end`, whose `given` spans should be the `true` ones."""

    start: int
    end: int
    given: tuple[Span, ...]
    true: tuple[Span, ...]

    @property
    def kind(self) -> ErrorKind:
        if not self.given or not self.true:
            return "spurious" if self.given else "missed"
        if self.given == self.true:
            return "invalid"
        if self.given_type != self.true_type:
            return "type"
        given_length, true_length = (sum(s.end - s.start for s in spans) for spans in (self.given, self.true))
        if max(given_length, true_length) < self.end - self.start or given_length == true_length:
            return "boundary"
        return "short" if given_length < true_length else "long"

    @property
    def given_type(self) -> str | None:
        """The type of the given spans; several are joined by "+". None if there is no span."""
        return _join_types(self.given)

    @property
    def true_type(self) -> str | None:
        return _join_types(self.true)

    def overlaps(self, other: "Edit") -> bool:
        return self.start < other.end and other.start < self.end


def _join_types(spans: Sequence[Span]) -> str | None:
    return "+".join(dict.fromkeys(span.type for span in spans)) if spans else None


def find_edits(scheme: TagScheme, given_tags: Sequence[str], true_tags: Sequence[str]) -> list[Edit]:
    """Return an edit for each group of overlapping spans that differs between the two taggings.

    >>> scheme = TagScheme("IOB2", ("O", "B-X", "I-X"))
    >>> [(e.start, e.end, e.kind) for e in find_edits(scheme, ["O", "B-X", "O"], ["B-X", "I-X", "B-X"])]
    [(0, 2, 'short'), (2, 3, 'missed')]
    """
    if given_tags == true_tags:
        return []
    given, true = scheme.find_spans(given_tags), scheme.find_spans(true_tags)
    extents: list[tuple[int, int]] = []
    for start, end, _ in sorted(given + true):
        if extents and start < extents[-1][1]:
            extents[-1] = extents[-1][0], max(end, extents[-1][1])
        else:
            extents.append((start, end))
    valid_tags = scheme.format_spans(given, len(given_tags))
    edits = (
        Edit(start, end, *(tuple(s for s in spans if start <= s.start < end) for spans in (given, true)))
        for start, end in extents
    )
    return [
        edit
        for edit in edits
        if edit.given != edit.true or given_tags[edit.start : edit.end] != valid_tags[edit.start : edit.end]
    ]


def apply_edits(scheme: TagScheme, given_tags: Sequence[str], edits: Iterable[Edit]) -> list[str]:
    """Return valid tags with `edits` applied. An edit that overlaps an earlier one is skipped."""
    spans, applied = set(scheme.find_spans(given_tags)), list[Edit]()
    for edit in edits:
        if not any(map(edit.overlaps, applied)):
            spans = spans.difference(edit.given).union(edit.true)
            applied.append(edit)
    return scheme.format_spans(spans, len(given_tags)) if applied else list(given_tags)


def format_bracketed(tokens: Sequence[str], spans: Iterable[Span], start: int, end: int) -> str:
    """Return the tokens `start` to `end`, with each span in brackets after its type.

    >>> format_bracketed(["Ada", "King", "wrote"], [Span(0, 2, "PER")], 0, 3)
    '[PER Ada King] wrote'
    """
    words = list(tokens[start:end])
    for span in spans:
        words[span.start - start] = "[" + f"{span.type} {words[span.start - start]}".lstrip()
        words[span.end - 1 - start] += "]"
    return " ".join(words)
