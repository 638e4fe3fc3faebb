"""Parses the dates that a reviewer enters."""

from duti.label_types.label_parser import LabelParser


class DateParser(LabelParser):
    """Shows a date without the number that stands for it."""

    def format_label(self, label: str | float) -> str:
        return label if isinstance(label, str) else self._formatter.format_label(label)

    def parse_number(self, text: str) -> float:
        return float(self.codec.encode([text])[1][0])
