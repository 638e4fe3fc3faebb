"""The tagged sentences that a reviewer enters."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any, Self

from duti.data.labels.codec import StoredLabel
from duti.data.labels.marker import is_wrong_marker
from duti.errors import DutiError
from duti.label_types.label_parser import DIGIT_KEYS, LabelParser
from duti.label_types.tokens.codec import TaggedSentence, TokenTagCodec
from duti.label_types.tokens.scheme import OUTSIDE
from duti.utils.text import format_list, quote_value


class TokenTagParser(LabelParser):
    """A parser whose `classes` are the span types, or the plain tags. A review cannot add one."""

    codec: TokenTagCodec

    @property
    def classes(self) -> list[str]:
        return [choice["name"] for choice in self._list_choices()]

    def add_classes(self, labels: Iterable[StoredLabel]) -> Self:
        return self

    def parse_label(self, raw_label: StoredLabel | list[str], is_new_class: bool = False) -> StoredLabel:
        """Convert the text of a `TaggedSentence`, in any scheme, to that of a valid one in the table's."""
        if raw_label is None or is_wrong_marker(raw_label):
            return None
        if not isinstance(raw_label, str) or not raw_label.strip():
            raise DutiError(
                f"Expected a tagged sentence such as 'Ada/B-PER wrote'; got {quote_value(raw_label)}."
            )
        scheme, (tokens, tags) = self.codec.scheme, TaggedSentence.from_text(raw_label)
        valid_tags = scheme.normalize_tags(tags)
        for tag, valid_tag in zip(tags, valid_tags, strict=True):
            if valid_tag not in scheme.codes:
                known = format_list(map(quote_value, scheme.tags), 12)
                raise DutiError(f"There is no tag {quote_value(tag)}. Choose among {known}.")
        return TaggedSentence(tokens, valid_tags).to_text()

    def describe_verdict(self, label: StoredLabel, given: StoredLabel) -> str:
        if label is None or given is None:
            return super().describe_verdict(label, given)
        before, after = self.codec.abbreviate_change(str(given), str(label))
        return f"kept {before}" if label == given else f"changed {before} to {after}"

    def build_choices(
        self, given: StoredLabel, suggested: StoredLabel, verdict: StoredLabel, details: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return one element, the span editor's data: the types, the tokens and each label's spans."""
        scheme = self.codec.scheme

        def find_spans(label: StoredLabel) -> list[Any]:
            return scheme.find_spans(TaggedSentence.from_text(str(label or "")).tags)

        sentence = {
            "types": self._list_choices(),
            "has_spans": scheme.has_spans,
            "tokens": details["tokens"],
            "probabilities": details.get("token_probability"),
            "given": find_spans(given),
            "suggested": find_spans(suggested or given),
            "initial": find_spans(verdict or given or suggested),
        }
        return [sentence]

    def _list_choices(self) -> list[dict[str, Any]]:
        """Return each type's name, its digit key, and the tags of a first and of a later token."""
        scheme, choices = self.codec.scheme, []
        for name, key in zip_longest(scheme.types, DIGIT_KEYS[:-1][: len(scheme.types)]):
            first, later = (
                (prefix + scheme.format_suffix(name) for prefix in "BI") if scheme.has_spans else (name, name)
            )
            choices.append({"name": name or "span", "type": name, "key": key, "first": first, "later": later})
        if OUTSIDE in scheme.codes:
            choices.append({"name": "No tag", "type": None, "key": DIGIT_KEYS[-1]})
        return choices
