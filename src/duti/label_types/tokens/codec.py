"""The encoding of a tagged sentence as one class label, whose name is text that a person can edit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from duti.data.labels.codec import NO_LABEL, LabelCodec
from duti.io.raw_table import RawTable
from duti.label_types.tokens.edits import find_edits, format_bracketed
from duti.label_types.tokens.scheme import OUTSIDE, PLAIN, TagScheme
from duti.utils.arrays import Floats
from duti.utils.text import to_text

SPACE_SYMBOL = "\N{OPEN BOX}"  # stands for whitespace inside a token or a tag, and for an empty token
SLASH_SYMBOL = "\N{DIVISION SLASH}"  # stands for "/" inside a tag


class TaggedSentence(NamedTuple):
    """Tokens and their tags, as `escape_token` and `escape_tag` return them."""

    tokens: list[str]
    tags: list[str]

    @classmethod
    def from_text(cls, text: str) -> "TaggedSentence":
        """Invert `to_text`."""
        pairs = [word.rsplit("/", 1) if "/" in word else (word, OUTSIDE) for word in text.split()]
        return cls([token for token, _ in pairs], [tag for _, tag in pairs])

    def to_text(self) -> str:
        """Return each token as token/TAG. The tag O is omitted, unless the token contains a slash.

        >>> TaggedSentence(["Ada", "and/or", "me"], ["B-PER", "O", "O"]).to_text()
        'Ada/B-PER and/or/O me'
        """
        pairs = zip(self.tokens, self.tags, strict=True)
        return " ".join(
            token if tag == OUTSIDE and "/" not in token else f"{token}/{tag}" for token, tag in pairs
        )


def escape_token(value: Any) -> str:
    return re.sub(r"\s", SPACE_SYMBOL, to_text(value)) or SPACE_SYMBOL


def escape_tag(value: Any) -> str:
    return escape_token(to_text(value).strip()).replace("/", SLASH_SYMBOL)


def unescape_text(text: str) -> str:
    """Invert `escape_token` or `escape_tag`, with a space for any whitespace."""
    return text.replace(SPACE_SYMBOL, " ").replace(SLASH_SYMBOL, "/")


@dataclass(frozen=True, eq=False)
class TokenTagCodec(LabelCodec):
    """A codec whose classes are the texts of `TaggedSentence`.

    A label includes its tokens, so a stored verdict no longer matches a sentence whose tokens have changed.
    """

    can_infer_new_classes = False
    has_shared_classes = False
    vocabulary_name = "tags"

    scheme: TagScheme = field(default_factory=lambda: TagScheme(PLAIN, ()))

    @property
    def vocabulary(self) -> list[Any]:
        return list(self.scheme.tags)

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that `from_parameters` needs. The keys are a stored format."""
        return {"scheme": self.scheme.name, "tags": self.scheme.tags}

    @classmethod
    def from_parameters(cls, codec: LabelCodec, parameters: Mapping[str, Any]) -> "TokenTagCodec":
        return cls(
            **{entry.name: getattr(codec, entry.name) for entry in fields(LabelCodec)},
            scheme=TagScheme(parameters["scheme"], tuple(parameters["tags"])),
        )

    def split_label(self, value: Any) -> list[Any]:
        return list(dict.fromkeys(TaggedSentence.from_text(to_text(value)).tags))

    def extend_vocabulary(self, names: Sequence[Any]) -> "TokenTagCodec":
        return replace(self, scheme=self.scheme.add_tags(map(escape_tag, names)))

    def read_column(self, raw_table: RawTable, name: str, notes: list[str]) -> tuple[LabelCodec, Floats]:
        """Encode the column `name` without notes: a new tagging is not a new class to the user."""
        return super().read_column(raw_table, name, [])

    def decode_sentence(self, label: float) -> TaggedSentence:
        """Return the sentence of the encoded `label`, which must not be NaN."""
        return TaggedSentence.from_text(self.classes[int(label)])

    def encode_sentences(self, sentences: Sequence[TaggedSentence]) -> tuple["TokenTagCodec", Floats]:
        """Return this codec with any new taggings as classes, and the labels of `sentences`."""
        codec, labels = self.encode([sentence.to_text() for sentence in sentences])
        assert isinstance(codec, TokenTagCodec)
        return codec, labels

    def abbreviate_change(self, given: str, other: str) -> tuple[str, str]:
        """Return only the spans in which the two labels differ or, if there are none, all the spans."""
        (tokens, given_tags), (other_tokens, other_tags) = map(TaggedSentence.from_text, (given, other))
        if tokens != other_tokens:  # one is the text for a missing label
            return given, other
        if not (edits := find_edits(self.scheme, given_tags, other_tags)):
            spans = self.scheme.find_spans(given_tags)
            text = " ".join(format_bracketed(tokens, [span], span.start, span.end) for span in spans)
            return text or "(no spans)", text or "(no spans)"

        def format_side(tags: list[str], is_given: bool) -> str:
            return " … ".join(
                TaggedSentence(tokens[edit.start : edit.end], tags[edit.start : edit.end]).to_text()
                if edit.kind == "invalid"
                else format_bracketed(tokens, edit.given if is_given else edit.true, edit.start, edit.end)
                for edit in edits
            )

        return format_side(given_tags, is_given=True), format_side(other_tags, is_given=False)

    def _match_classes(self, values: list[Any]) -> tuple["TokenTagCodec", list[int]]:
        """Return a codec that has each new text in `values` as a class, and the values' codes."""
        texts = [to_text(value).strip() for value in values]
        codec = self
        if new_texts := [text for text in dict.fromkeys(texts) if text and text not in self.codes]:
            codes = {
                **self.codes,
                **{text: len(self.classes) + index for index, text in enumerate(new_texts)},
            }
            codec = replace(self, classes=np.array([*self.classes, *new_texts], object), codes=codes)
        return codec, [codec.codes.get(text, NO_LABEL) for text in texts]
