"""The page that shows each failure beside its cited rows or, if it has none, its nearest training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duti.attribution import sentences
from duti.attribution.engine import Attribution, FailureOutcome
from duti.attribution.thumbnails import TensorThumbnails
from duti.data.failures import POSITION_COLUMN
from duti.data.images.cells import ImageLocator
from duti.data.table import Table
from duti.report.excerpts import (
    MAX_NAME_LENGTH,
    DisplayCell,
    DisplayLimits,
    build_display_cells,
    encode_thumbnail,
    select_display_columns,
)
from duti.report.formatting import truncate_text
from duti.report.render import create_environment
from duti.result import Result
from duti.utils.arrays import Ints

MAX_SHOWN_FAILURES = 100  # with ten rows each, a longer page is slow to open
LIMITS = DisplayLimits(
    max_columns=8, max_long_columns=2, max_short_length=40, max_text_length=400, max_image_pixels=128
)


@dataclass(frozen=True)
class ShownRow:
    """A training row, formatted for display. The last three fields are None unless it is cited."""

    id: str
    given: str
    cells: list[DisplayCell]
    suggested: str | None
    probability: float | None
    weight: float | None


@dataclass(frozen=True)
class ShownFailure:
    """A failure and its training rows, formatted for display."""

    outcome: FailureOutcome
    reason: str
    label: str
    predicted: str
    refitted: str
    cells: list[DisplayCell]
    rows: list[ShownRow]
    patterns: list[str]  # the descriptions of the patterns that its cited rows are in


def render_page(
    result: Result, attribution: Attribution, notes: Sequence[str], thumbnails: TensorThumbnails | None
) -> str:
    """Return the explanation as a self-contained HTML page."""
    outcomes = attribution.outcomes[:MAX_SHOWN_FAILURES]
    return (
        create_environment("duti.attribution")
        .get_template("explanation.html")
        .render(
            name=result.table.name,
            dataset=result.table.dataset,
            attribution=attribution,
            headline=sentences.format_headline(attribution),
            evidence=sentences.format_evidence(attribution),
            failures=[_build_shown_failure(result, *pair, thumbnails) for pair in enumerate(outcomes)],
            notes=notes,
        )
    )


def _build_shown_failure(
    result: Result, position: int, outcome: FailureOutcome, thumbnails: TensorThumbnails | None
) -> ShownFailure:
    table, findings, cited_rows = result.table, result.findings, outcome.citation.rows
    rows = cited_rows if len(cited_rows) else np.array(outcome.nearest_rows, int)
    patterns = [
        findings.patterns[index] for index in np.unique(findings.pattern_index[cited_rows]) if index >= 0
    ]
    pattern_columns = [name for pattern in patterns for name in pattern.columns]
    cells = _build_cells(result, np.r_[outcome.row, rows], pattern_columns, thumbnails) if len(rows) else [[]]
    if outcome.row >= table.dataset.row_count:
        cells[0] = [_add_failure_image(table, position, cell) for cell in cells[0]]

    def format_label(label: float, is_estimate: bool = False) -> str:
        label = table.label_formatter.round_labels(np.array([label]))[0] if is_estimate else label
        return truncate_text(table.label_formatter.format_label(label), MAX_NAME_LENGTH)

    shown_rows = [
        ShownRow(
            truncate_text(str(table.dataset.ids[row]), MAX_NAME_LENGTH),
            format_label(table.dataset.given[row]),
            cells[1 + index],
            format_label(findings.suggested[row], is_estimate=True) if len(cited_rows) else None,
            findings.probability[row] if len(cited_rows) else None,
            outcome.citation.weights[index] if len(cited_rows) else None,
        )
        for index, row in enumerate(rows)
    ]
    return ShownFailure(
        outcome,
        sentences.format_reason(outcome),
        format_label(outcome.label),
        format_label(outcome.predicted, is_estimate=True),
        format_label(outcome.refitted, is_estimate=True),
        cells[0],
        shown_rows,
        [pattern.description for pattern in patterns],
    )


def _add_failure_image(table: Table, position: int, cell: DisplayCell) -> DisplayCell:
    """Return `cell` with the image that the failure at `position` has in the trusted table, if any."""
    trusted = table.inputs.trusted
    if cell.column not in table.image_columns or not (name := trusted.find_column(cell.column)):
        return cell
    content = trusted.get_column(name).filter(trusted.get_column(POSITION_COLUMN) == position).first()
    locators = ImageLocator.from_source(table.inputs.trusted_parts[-1].source, None), table.image_locator
    image = next(filter(None, (locator.find_displayable_image(content) for locator in locators)), None)
    return replace(cell, image_uri=encode_thumbnail(image, LIMITS.max_image_pixels))


def _build_cells(
    result: Result, rows: Ints, priority_columns: Sequence[str], thumbnails: TensorThumbnails | None
) -> list[list[DisplayCell]]:
    """Return the cells of each of `rows`: its tensor if that is an image, or else the table's columns."""
    if thumbnails and all(files := [thumbnails.encode_png(row) for row in rows]):
        uris = (encode_thumbnail(file, LIMITS.max_image_pixels) for file in files)
        return [[DisplayCell("input", "image", "input", uri, None, None)] for uri in uris]
    columns = select_display_columns(result.table, priority_columns, LIMITS)
    return build_display_cells(result.table, rows, columns, LIMITS, [None] * len(rows))
