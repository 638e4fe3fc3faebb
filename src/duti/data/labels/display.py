"""Formatting of labels for pages and messages."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from duti.data.labels.codec import LabelCodec
from duti.utils.arrays import Floats
from duti.utils.text import sample_cells

SIGNIFICANT_DIGITS = 6  # enough for most measured values, and hides floating-point error
MISSING_LABEL_TEXT = "(none)"


@dataclass(frozen=True, eq=False)
class LabelFormatter:
    """Formats encoded labels as class names, or as numbers in the label column's own format.

    >>> codec = LabelCodec("price", "regression")
    >>> formatter = LabelFormatter.from_cells(codec, pl.Series(["166,800", "149"]), 0)
    >>> formatter.format_labels(formatter.round_labels(np.array([166800, 2149.2, -0.04, np.nan])))
    ['166,800', '2,149', '0', '(none)']
    """

    codec: LabelCodec
    examples: pl.Series  # a sample of the column's cells, if they are text
    decimals: int | None  # of the given labels; None if they are unrounded

    @classmethod
    def from_cells(cls, codec: LabelCodec, cells: pl.Series, decimals: int | None) -> "LabelFormatter":
        has_text_format = cells.dtype == pl.String and decimals is not None
        return cls(
            codec, pl.Series(sample_cells(cells) if has_text_format else [], dtype=pl.String), decimals
        )

    def round_labels(self, labels: Floats) -> Floats:
        """Round computed `labels` to the precision of the given labels."""
        if self.decimals is None:
            return np.array([round_for_display(label) for label in labels.tolist()])
        return labels.round(self.decimals) + 0.0

    def format_labels(self, labels: Floats) -> list[str]:
        """Return the text of each encoded label, with `MISSING_LABEL_TEXT` for NaN."""
        if self.codec.task == "classification":
            names = self.codec.classes
            return [
                MISSING_LABEL_TEXT if math.isnan(code) else str(names[int(code)]) for code in labels.tolist()
            ]
        numbers = self.round_labels(labels) if self.decimals is None else labels
        return [
            text or MISSING_LABEL_TEXT for text in self.codec.number_format.format(numbers, self.examples)
        ]

    def format_label(self, label: float) -> str:
        return self.format_labels(np.array([label], float))[0]


def round_for_display(number: float) -> float:
    """Round `number` to `SIGNIFICANT_DIGITS`, but keep all digits before the decimal point."""
    text = f"{number:.0f}" if abs(number) >= 10**SIGNIFICANT_DIGITS else f"{number:.{SIGNIFICANT_DIGITS}g}"
    return float(text) + 0.0  # adding 0 turns -0.0 into 0.0
