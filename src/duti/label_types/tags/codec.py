"""The encoding of a row's tag set as one class label, so that verdicts and reports need no special case."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from duti.data.labels.codec import NO_LABEL, TAG_SEPARATORS, LabelCodec
from duti.data.labels.matching import ClassMatcher
from duti.errors import DutiError
from duti.utils.arrays import Floats, Mask
from duti.utils.text import format_list, quote_value, to_text

NO_TAGS = "(no tags)"
COLLECTION_PUNCTUATION = " []{}()'\""  # the brackets, quotes and spaces around a collection's members


@dataclass(frozen=True, eq=False)
class TagSetCodec(LabelCodec):
    """A codec whose classes are tag sets, each written in the order of `tags` and joined by `separator`."""

    can_infer_new_classes = False
    empty_label = NO_TAGS
    vocabulary_name = "tags"

    tags: tuple[str, ...] = ()
    separator: str = "|"
    extensible: bool = True  # whether the table's tag format can hold a new tag

    @property
    def vocabulary(self) -> list[Any]:
        return list(self.tags)

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that `from_parameters` needs. The keys are a stored format."""
        return {"tags": self.tags, "separator": self.separator, "extensible": self.extensible}

    @classmethod
    def from_parameters(cls, codec: LabelCodec, parameters: Mapping[str, Any]) -> "TagSetCodec":
        return cls(
            **{field.name: getattr(codec, field.name) for field in fields(LabelCodec)},
            tags=tuple(parameters["tags"]),
            separator=parameters["separator"],
            extensible=parameters.get("extensible", True),
        )

    def split_label(self, value: Any) -> list[Any]:
        return self.parse_tags(to_text(value).strip())

    def extend_vocabulary(self, names: Sequence[Any]) -> "TagSetCodec":
        for name in map(to_text, names):
            if not self.extensible:
                raise DutiError(
                    f"The table has no column or field for the new tag {quote_value(name)}. Add one."
                )
            if self.separator.strip() in name:
                raise DutiError(
                    f"The new tag {quote_value(name)} contains the separator {quote_value(self.separator)}."
                )
        return replace(self, tags=(*self.tags, *map(to_text, names)))

    def add_tags(self, labels: Iterable[Any]) -> "TagSetCodec":
        """Return this codec with the new tags of the stored verdicts `labels`, if its format can hold any."""
        codec = self
        for text in map(to_text, dict.fromkeys(labels if self.extensible else ())):
            for tag in codec._split_stored_label(text):
                if codec.find_tag(tag) is None:
                    codec = codec.extend_vocabulary([tag])
        return codec

    def find_tag(self, name: str) -> int | None:
        """Return the index of the tag `name`, matched as leniently as a class name, or None."""
        index = self._indices[name] if name in self._indices else self._matcher.find_code(name, default=-1)
        return None if index < 0 else index

    def format_tags(self, indicators: Iterable[bool]) -> str:
        """Return the text of the tag set with `indicators`, one for each of `tags`."""
        return self.separator.join(compress(self.tags, indicators)) or NO_TAGS

    def parse_tags(self, text: str) -> list[str]:
        return [] if text == NO_TAGS else split_tags(text, self.separator)

    def to_indicator_matrix(self, labels: Floats) -> Mask:
        """Return the tags of the encoded `labels`, shape (tags, rows). A NaN label has no tags."""
        return self._class_indicators[:, np.nan_to_num(labels, nan=-1).astype(np.intp)]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {tag: index for index, tag in enumerate(self.tags)}

    @cached_property
    def _matcher(self) -> ClassMatcher:
        return ClassMatcher(self.tags, self.match_case)

    @cached_property
    def _class_indicators(self) -> Mask:
        """Shape (tags, classes + 1). The last column is the empty set, for a missing label."""
        return np.array([*map(self._parse_indicators, [*self.classes, NO_TAGS])]).T

    def _split_stored_label(self, text: str) -> list[str]:
        """Return the tags in `text`, which may use another separator, or keep the brackets of a cell."""
        tags = self.parse_tags(text)
        if None not in map(self.find_tag, tags):
            return tags
        pieces = [
            p for raw in re.split(f"[{TAG_SEPARATORS}]", text) if (p := raw.strip(COLLECTION_PUNCTUATION))
        ]
        return tags if None in map(self.find_tag, pieces) else pieces

    def _parse_indicators(self, text: str) -> Mask:
        """Return the tags in `text` as a mask over `tags`. Raise `DutiError` for an unknown tag."""
        indicators = np.zeros(len(self.tags), bool)
        for tag in self._split_stored_label(text):
            if (index := self.find_tag(tag)) is None:
                raise DutiError(
                    f"There is no tag {quote_value(tag)}. Choose among "
                    f"{format_list(map(quote_value, self.tags), 12)}, separated by "
                    f"{quote_value(self.separator)}, or give {quote_value(NO_TAGS)}."
                )
            indicators[index] = True
        return indicators

    def _match_classes(self, values: list[Any]) -> tuple["TagSetCodec", list[int]]:
        """Return a codec that has each new tag set in `values` as a class, and the values' codes."""
        codes, value_codes = dict(self.codes), []
        for text in (to_text(value).strip() for value in values):
            name = text if text in codes or not text else self.format_tags(self._parse_indicators(text))
            value_codes.append(codes.setdefault(name, len(codes)) if name else NO_LABEL)
        if len(codes) == len(self.codes):
            return self, value_codes
        return replace(self, classes=np.array([*codes], object), codes=codes), value_codes


def split_tags(text: str, separator: str) -> list[str]:
    """Return the stripped, non-empty parts of `text`. Spaces in `separator` are ignored.

    >>> split_tags("sport| politics|", "|")
    ['sport', 'politics']
    """
    return [tag for part in text.split(separator.strip()) if (tag := part.strip())]


def choose_separator(tags: Sequence[str]) -> str:
    """Return a separator that none of `tags` contains."""
    candidates = f"{TAG_SEPARATORS}\N{BROKEN BAR}"
    return next(separator for separator in candidates if not any(separator in tag for tag in tags))
