"""Rulings on token patterns. Each decides some spans of its sentences, so several can apply to one."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.corrections import protect_evaluation_rows
from duti.findings.types import Findings, Ruling
from duti.label_types.tokens.codec import TaggedSentence, TokenTagCodec
from duti.label_types.tokens.edits import Edit, ErrorKind, apply_edits, find_edits
from duti.utils.arrays import Floats


@dataclass(frozen=True)
class EditFilter:
    """The edits of a pattern. None matches anything. The field names are keys of a stored format."""

    kind: ErrorKind
    given_type: str | None = None
    true_type: str | None = None
    text: str | None = None
    case: str | None = None  # as `describe_case` returns it

    @classmethod
    def from_json(cls, text: str) -> "EditFilter":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        """Return the value of `Pattern.tag`."""
        return json.dumps(asdict(self))

    def matches(self, edit: Edit, tokens: Sequence[str]) -> bool:
        text = " ".join(tokens[edit.start : edit.end])
        return (
            self.kind == edit.kind
            and self.given_type in (None, edit.given_type)
            and self.true_type in (None, edit.true_type)
            and self.text in (None, text)
            and self.case in (None, describe_case(text))
        )


def describe_case(text: str) -> str:
    """Return "lower", "upper" or "title" for the letters of `text`, or "" if it has none of these forms."""
    return (
        "lower"
        if text.islower()
        else "upper"
        if text.isupper() and len(text) > 1
        else "title" * text[0].isupper()
    )


def find_label_edits(codec: TokenTagCodec, given: float, label: float, tag: str | None = None) -> list[Edit]:
    """Return the edits that turn the encoded label `given` into `label`, limited to a pattern's `tag`."""
    if np.isnan(given) or np.isnan(label):
        return []
    tokens, given_tags = codec.decode_sentence(given)
    edits = find_edits(codec.scheme, given_tags, codec.decode_sentence(label).tags)
    return [edit for edit in edits if tag is None or EditFilter.from_json(tag).matches(edit, tokens)]


def collect_ruled_edits(
    codec: TokenTagCodec, given: Floats, rulings: Sequence[Ruling], accepted: bool
) -> dict[int, list[Edit]]:
    """Return the edits of the accepted, or of the rejected, `rulings` in each of their rows."""
    edits = defaultdict[int, list[Edit]](list)
    for ruling in rulings:
        if ruling.accepted == accepted:
            for row, label in zip(ruling.rows.tolist(), ruling.labels.tolist(), strict=True):
                edits[row] += find_label_edits(codec, given[row], label, ruling.tag)
    return dict(edits)


def encode_edits(
    codec: TokenTagCodec, given: Floats, edits: Sequence[list[Edit]]
) -> tuple[TokenTagCodec, Floats]:
    """Apply `edits` to each of the labels `given`. Return `codec` with any new classes, and the labels."""
    sentences = (codec.decode_sentence(label) for label in given)
    return codec.encode_sentences(
        [
            TaggedSentence(tokens, apply_edits(codec.scheme, tags, sentence_edits))
            for (tokens, tags), sentence_edits in zip(sentences, edits, strict=True)
        ]
    )


def compose_rulings(
    codec: TokenTagCodec, dataset: Dataset, rulings: Sequence[Ruling], accepted_flags: Findings | None = None
) -> tuple[TokenTagCodec, tuple[Ruling, ...]]:
    """Return `codec` with any new classes, and `rulings` with labels that combine all their changes.

    Each accepted ruling gets the labels that result from applying every accepted ruling to its rows, and the
    flagged suggestions of `accepted_flags` except in the spans of a rejected pattern.
    """
    rulings, accepted_flags = protect_evaluation_rows(dataset, rulings, accepted_flags)
    given = dataset.given
    accepted, rejected = (
        collect_ruled_edits(codec, given, rulings, is_accepted) for is_accepted in (True, False)
    )
    rows = np.array([row for row in accepted if not np.isnan(given[row])], int)
    for row in rows[accepted_flags.flagged[rows]].tolist() if accepted_flags else ():
        assert accepted_flags
        flagged_edits = find_label_edits(codec, given[row], accepted_flags.suggested[row])
        accepted[row] += [
            edit for edit in flagged_edits if not any(map(edit.overlaps, rejected.get(row, ())))
        ]
    labels = given.copy()
    codec, labels[rows] = encode_edits(codec, given[rows], [accepted[row] for row in rows.tolist()])
    return codec, tuple(
        replace(ruling, labels=labels[ruling.rows]) if ruling.accepted else ruling for ruling in rulings
    )
