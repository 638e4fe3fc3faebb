"""The verdicts on items."""

from duti.data.labels.codec import StoredLabel
from duti.errors import DutiError
from duti.label_types.label_parser import LabelParser


class ItemLabelParser(LabelParser):
    """A parser for an item's true label. An item has no given label to keep, or to mark as wrong."""

    def parse_label(self, raw_label: StoredLabel | list[str], is_new_class: bool = False) -> StoredLabel:
        if (label := super().parse_label(raw_label, is_new_class)) is None:
            raise DutiError("An item's verdict needs a label. Give one, or skip the item.")
        return label

    def describe_verdict(self, label: StoredLabel, given: StoredLabel) -> str:
        assert label is not None
        return f"judged {self.format_label(label)}"
