"""The toggles with which a reviewer edits a row's tags."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Self

from duti.data.labels.codec import StoredLabel
from duti.data.labels.marker import is_wrong_marker
from duti.errors import DutiError
from duti.label_types.label_parser import DIGIT_KEYS, LabelParser
from duti.label_types.tags.codec import NO_TAGS, TagSetCodec
from duti.utils.text import normalize_text, quote_value, to_text


class TagParser(LabelParser):
    """A parser whose `classes` are the tag names."""

    codec: TagSetCodec

    def add_classes(self, labels: Iterable[StoredLabel]) -> Self:
        return type(self)(replace(self._formatter, codec=self.codec.add_tags(labels)))

    def parse_label(self, raw_label: StoredLabel | list[str], is_new_class: bool = False) -> StoredLabel:
        """Convert a list of selected tags, or the text of a tag set, to its stored form.

        With `is_new_class`, the list may name tags that the table lacks.
        """
        if not isinstance(raw_label, list):
            return super().parse_label(raw_label)
        codec, indices = self.codec, set()
        for tag in (to_text(tag).strip() for tag in raw_label):
            if codec.find_tag(tag) is None:
                if not is_new_class or normalize_text(tag) in ("", NO_TAGS) or is_wrong_marker(tag):
                    raise DutiError(f"{quote_value(tag)} is not a tag of this table, so nothing was saved.")
                codec = codec.extend_vocabulary([tag])
            indices.add(codec.find_tag(tag))
        return codec.format_tags(index in indices for index in range(len(codec.tags)))

    def build_choices(
        self, given: StoredLabel, suggested: StoredLabel, verdict: StoredLabel, details: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return a toggle for each tag, in the table's order if every tag can have a digit key.

        Otherwise the given, suggested and selected tags come first, each group by error probability.
        """
        given_tags, suggested_tags, selected_tags = (
            self.codec.parse_tags(str(label or "")) for label in (given, suggested or given, verdict or given)
        )
        toggles: list[dict[str, Any]] = [
            {
                "name": tag,
                "is_given": tag in given_tags,
                "is_suggested": tag in suggested_tags,
                "is_selected": tag in selected_tags,
                "error_probability": probability,
            }
            for tag, probability in zip_longest(self.codec.tags, details.get("tag_probability", ()))
            if tag is not None  # the details may cover a tag whose verdict was just undone
        ]
        if len(toggles) > len(DIGIT_KEYS):
            toggles.sort(
                key=lambda toggle: (
                    not (toggle["is_given"] or toggle["is_suggested"] or toggle["is_selected"]),
                    -(toggle["error_probability"] or 0),
                )
            )
        return [toggle | {"key": key} for toggle, key in zip_longest(toggles, DIGIT_KEYS[: len(toggles)])]
