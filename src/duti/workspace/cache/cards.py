"""Builds the cards that the review page shows for rows of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from duti.data.table import Table
from duti.findings.types import Findings, Pattern
from duti.label_types.registry import get_label_type
from duti.report.excerpts import (
    MAX_NAME_LENGTH,
    CellKind,
    DisplayLimits,
    build_display_cells,
    build_excerpts,
    select_display_columns,
)
from duti.report.formatting import truncate_text
from duti.utils.arrays import Ints
from duti.workspace.cache.shortlist import Card
from duti.workspace.decisions.matching import to_stored_labels

if TYPE_CHECKING:
    from duti.result import Result


def build_result_cards(
    result: Result, unreviewed_table: Table, findings: Findings | None, rows: Ints, limits: DisplayLimits
) -> list[Card]:
    """Return a card for each of `rows`, with the details that its label type adds.

    `findings` are `result.review_findings`. An audit passes None, to hide the detector's output.
    """
    table = result.table
    if len(table.dataset.excluded):  # restore their labels, since an exclusion can be revised
        table = replace(table, dataset=replace(table.dataset, given=unreviewed_table.dataset.given))
    label_type = get_label_type(table)
    table = label_type.select_card_columns(result, table)
    cards = (
        build_cards(table, findings, rows, limits) if findings else _build_blind_cards(table, rows, limits)
    )
    details = label_type.build_card_details(result, table, rows, is_blind=findings is None)
    return [replace(card, details=card_details) for card, card_details in zip(cards, details, strict=True)]


def _build_blind_cards(
    table: Table, rows: Ints, limits: DisplayLimits, pattern: Pattern | None = None
) -> list[Card]:
    """Return cards without the detector's output. The columns of `pattern` are shown first."""
    dataset, columns = (
        table.dataset,
        select_display_columns(table, pattern.columns if pattern else (), limits),
    )
    all_columns = [
        *(column.name for column in dataset.columns if column.kind != "vector"),
        *table.image_columns,
    ]
    hidden_columns = [name for name in all_columns if name not in columns]
    return build_column_cards(table, rows, columns, hidden_columns, limits, pattern)


def build_column_cards(
    table: Table,
    rows: Ints,
    columns: dict[str, CellKind],
    hidden_columns: Sequence[str],
    limits: DisplayLimits,
    pattern: Pattern | None = None,
) -> list[Card]:
    """Return cards that show `columns`, and nothing of the detector's output."""
    dataset = table.dataset
    return [
        Card(
            key,
            truncate_text(str(id), MAX_NAME_LENGTH),
            given,
            truncate_text(text, MAX_NAME_LENGTH),
            cells,
            hidden_columns,
        )
        for key, id, given, text, cells in zip(
            table.compute_row_keys(rows),
            dataset.ids[rows],
            to_stored_labels(dataset, dataset.given[rows]),
            table.label_formatter.format_labels(dataset.given[rows]),
            build_display_cells(table, rows, columns, limits, [pattern] * len(rows)),
            strict=True,
        )
    ]


def build_cards(table: Table, findings: Findings, rows: Ints, limits: DisplayLimits) -> list[Card]:
    """Return a card with its finding and its suggested label for each of `rows`, in that order."""
    cards_by_row: dict[int, Card] = {}
    for pattern_index in np.unique(findings.pattern_index[rows]):
        pattern_rows = rows[findings.pattern_index[rows] == pattern_index]
        pattern = findings.patterns[pattern_index] if pattern_index >= 0 else None
        for row, card, finding, suggested in zip(
            pattern_rows.tolist(),
            _build_blind_cards(table, pattern_rows, limits, pattern),
            build_excerpts(table, findings, pattern_rows, {}, limits),
            to_stored_labels(
                table.dataset, table.round_for_display(pattern_rows, findings.suggested[pattern_rows])
            ),
            strict=True,
        ):
            cards_by_row[row] = replace(
                card, finding=finding, suggested=suggested, pattern_columns=pattern.columns if pattern else ()
            )
    return [cards_by_row[row] for row in rows.tolist()]
