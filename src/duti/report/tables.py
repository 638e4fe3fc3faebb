"""The tables that a result exports: its findings, and the extra tables of some label types."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.findings.types import Findings
from duti.io.series import to_series
from duti.utils.arrays import Floats
from duti.utils.text import to_text

MAX_PREVIEW_ROWS = 20


def build_findings_frame(dataset: Dataset, findings: Findings) -> pl.DataFrame:
    """Return the columns of findings.csv, in training-row order. `pattern` is 1-based, or null for none."""
    return pl.DataFrame(
        {
            "id": to_series(dataset.ids),
            "rank": findings.rank,
            "given_label": decode_labels(dataset, dataset.given),
            "suggested_label": decode_labels(dataset, findings.suggested),
            "probability": findings.probability,
            "flagged": findings.flagged,
            "pattern": pl.Series(findings.pattern_index + 1, dtype=pl.Int64).replace(0, None),
            "reason": pl.Series(findings.reasons, dtype=pl.String).gather(findings.reason_index),
            "verified": np.isin(np.arange(dataset.row_count), dataset.human_trusted.rows),
        }
    )


def decode_labels(dataset: Dataset, encoded_labels: Floats) -> pl.Series:
    """Return `encoded_labels` as the user's own class values or numbers, with null for NaN."""
    labels = pl.Series(encoded_labels).fill_nan(None)
    if dataset.task == "regression":
        return labels
    return to_series(dataset.classes).gather(labels.cast(pl.Int64))


@dataclass(frozen=True, eq=False)
class ExtraTable:
    """A table that is specific to a label type, such as the annotators of votes.

    `duti check` writes it to `file_name`, and the report shows its first rows.
    """

    file_name: str
    title: str
    description: str  # a sentence or two, which the command also prints
    frame: pl.DataFrame
    # An HTML view of it, which is written beside `file_name` with the suffix .html.
    page: str | None = field(default=None, kw_only=True)

    @property
    def printed_description(self) -> str:
        """`description`, and the name of the file unless it has no rows."""
        return self.description + f" See {self.file_name}." * bool(self.frame.height)

    @property
    def preview_rows(self) -> list[list[str]]:
        """The first rows of `frame`, formatted as text."""
        return [
            [_format_cell(value) for value in row] for row in self.frame.head(MAX_PREVIEW_ROWS).iter_rows()
        ]


def _format_cell(value: Any) -> str:
    return to_text(round(value, 3) if isinstance(value, float) and abs(value) > 0.01 else value)
