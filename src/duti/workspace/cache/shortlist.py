"""The top suspects, with the data to review them before the table is loaded or a model is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity.keys import KeyBasis
from duti.data.labels.codec import LabelCodec, StoredLabel
from duti.data.labels.display import LabelFormatter
from duti.data.table import Table
from duti.findings.types import Findings
from duti.label_types.base import LabelType
from duti.report.excerpts import DisplayCell, DisplayLimits, RowExcerpt
from duti.report.summary import Summary
from duti.utils.arrays import Ints
from duti.workspace.decisions.counts import DecisionCounts

MAX_SHORTLIST_ROWS = 50  # several minutes of reviewing, during which the models are fitted
CARD_LIMITS = DisplayLimits(
    max_columns=200, max_long_columns=20, max_short_length=200, max_text_length=20_000, max_image_pixels=480
)
LIMITS_WITHOUT_IMAGES = replace(CARD_LIMITS, defers_image_files=True)  # a file is read when its row is shown


@dataclass(frozen=True)
class Card:
    """One row as the review page shows it."""

    key: str  # identifies the row to the page and in the decision store
    id: str
    given: StoredLabel
    given_text: str
    cells: Sequence[DisplayCell]
    hidden_columns: Sequence[str]
    details: Mapping[str, Any] = field(default_factory=dict)  # from `LabelType.build_card_details`
    # The remaining fields are the detector's output, which an audit's card omits.
    finding: RowExcerpt | None = None
    suggested: StoredLabel = None  # rounded as displayed, so that a verdict stores the displayed value
    pattern_columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The cards of the top suspects, with the summary text and the label format of their check."""

    headline: str
    alarms: tuple[str, ...]
    notes: Sequence[str]  # `DecisionCounts.notes`
    label_codec: LabelCodec  # once stored, only the base class's fields; see `LabelType.restore_codec`
    codec_parameters: Mapping[str, Any]  # `LabelCodec.parameters`
    label_examples: Sequence[str]  # `LabelFormatter.examples`
    decimal_places: int | None  # `LabelFormatter.decimals`
    key_basis: KeyBasis  # of the cards' keys
    cards: Sequence[Card]  # in review order
    informative_count: int  # the leading cards that come from `Findings.verify_next`, not from the ranking

    @classmethod
    def from_table(
        cls,
        table: Table,
        summary: Summary,
        decision_counts: DecisionCounts,
        cards: Sequence[Card],
        informative_count: int,
    ) -> Shortlist:
        return cls(
            summary.headline,
            summary.alarms,
            decision_counts.notes,
            table.schema.label_codec,
            table.schema.label_codec.parameters,
            table.label_formatter.examples.to_list(),
            table.label_formatter.decimals,
            table.key_basis,
            cards,
            informative_count,
        )

    def build_label_formatter(self, label_type: LabelType) -> LabelFormatter:
        codec = label_type.restore_codec(self.label_codec, self.codec_parameters)
        return LabelFormatter(codec, pl.Series(self.label_examples, dtype=pl.String), self.decimal_places)


def select_review_rows(findings: Findings, max_rows: int) -> tuple[Ints, int]:
    """Return up to `max_rows` unsettled rows in review order, and how many are from `verify_next`.

    The rows are ordered by rank. With few trusted rows, those of `verify_next` come first.
    """
    informative_rows = findings.verify_next[: max_rows if findings.has_few_trusted else 0]
    rows = np.flatnonzero(~findings.settled)
    if len(rows) > max_rows:
        rows = rows[np.argpartition(findings.rank[rows], max_rows)[:max_rows]]
    rows = rows[np.argsort(findings.rank[rows])]
    ordered_rows = np.r_[informative_rows, rows[~np.isin(rows, informative_rows)]]
    return ordered_rows[:max_rows].astype(int), len(informative_rows)
