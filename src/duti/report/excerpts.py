"""Table rows prepared for display: a few columns, truncated text, and thumbnails of images."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from duti.data.dataset import Column
from duti.data.table import Table
from duti.findings.types import Findings, Pattern
from duti.io.formats.images import UnreadableImageError, decode_image
from duti.report.formatting import abbreviate_names, truncate_text
from duti.utils.arrays import Ints
from duti.utils.text import to_text

MAX_NAME_LENGTH = 200  # longer than any real id or class name, so these wrap and are not truncated
# A line is boilerplate, such as a chat's system prompt, if it occurs in this fraction of the sampled texts.
MIN_BOILERPLATE_FRACTION, BOILERPLATE_SAMPLE_SIZE = 0.2, 200

CellKind = Literal["short", "text", "image"]


@dataclass(frozen=True)
class DisplayLimits:
    """How much of a row is displayed. Lengths are in characters."""

    max_columns: int
    max_long_columns: int  # text or image columns
    max_short_length: int
    max_text_length: int
    max_image_pixels: int  # along the longer side; 0 for no images
    defers_image_files: bool = False  # whether to make thumbnails only of the images that the table contains


@dataclass(frozen=True)
class DisplayCell:
    """One cell of a displayed row."""

    column: str
    kind: CellKind
    text: str
    image_uri: str | None  # a data URI, so that the report is one file and no request contains a path
    sort_value: float | None  # for a number or a date
    highlight_span: tuple[int, int] | None  # the slice of `text` with the word that the row's pattern names


@dataclass(frozen=True)
class RowExcerpt:
    """A training row and its findings, formatted for display."""

    id: str
    rank: int
    given: str
    suggested: str
    numeric_labels: tuple[float | None, float | None]  # `given` and `suggested` as numbers, in regression
    probability: float
    is_flagged: bool
    is_verified: bool
    pattern_number: int  # 1-based; 0 for no pattern
    reason: str
    cells: list[DisplayCell]


@dataclass(frozen=True)
class TrustedRowExcerpt:
    """A trusted row, formatted for display."""

    name: str
    given: str | None  # None if the row is not in the training table
    trusted: str
    cells: list[DisplayCell]


def select_display_columns(
    table: Table, priority_columns: Iterable[str], limits: DisplayLimits
) -> dict[str, CellKind]:
    """Return the columns to display within `limits`, each with its kind.

    The order is: `table.leading_columns`, images, `priority_columns`, text, other features, and last
    non-predictive columns such as row numbers.
    """
    columns = sorted(table.dataset.columns, key=lambda column: not column.predictive)
    kinds: dict[str, CellKind] = {
        column.name: "text" if column.kind == "text" else "short"
        for column in columns
        if column.kind != "vector"
    }
    kinds |= dict.fromkeys(table.image_columns, "image")
    text_columns = [name for name, kind in kinds.items() if kind == "text"]
    candidates = dict.fromkeys(
        [*table.leading_columns, *table.image_columns, *priority_columns, *text_columns, *kinds]
    )
    names = [name for name in candidates if name in kinds]
    excess_long_columns = set([name for name in names if kinds[name] != "short"][limits.max_long_columns :])
    names = [name for name in names if name not in excess_long_columns]
    return {name: kinds[name] for name in names[: limits.max_columns]}


def build_excerpts(
    table: Table, findings: Findings, rows: Ints, columns: dict[str, CellKind], limits: DisplayLimits
) -> list[RowExcerpt]:
    """Return an excerpt for each of the training `rows`."""
    dataset, max_length = table.dataset, max(MAX_NAME_LENGTH, limits.max_short_length)
    ids = abbreviate_names([str(id) for id in dataset.ids[rows]], max_length)
    # Given and suggested labels are abbreviated together, so that different labels never look the same.
    labels = np.concatenate([dataset.given[rows], table.round_for_display(rows, findings.suggested[rows])])
    texts = table.label_formatter.format_labels(labels)
    changes = list(map(table.schema.label_codec.abbreviate_change, texts, texts[len(rows) :]))
    label_texts = abbreviate_names([change[side] for side in (0, 1) for change in changes], max_length)
    numeric_labels = [_to_finite_float(label) if dataset.task == "regression" else None for label in labels]
    is_verified = np.isin(rows, dataset.trusted.rows)
    patterns = [findings.patterns[index] if index >= 0 else None for index in findings.pattern_index[rows]]
    cells = build_display_cells(table, rows, columns, limits, patterns)
    return [
        RowExcerpt(
            id=ids[index],
            rank=int(findings.rank[row]),
            given=label_texts[index],
            suggested=label_texts[len(rows) + index],
            numeric_labels=(numeric_labels[index], numeric_labels[len(rows) + index]),
            probability=float(findings.probability[row]),
            is_flagged=bool(findings.flagged[row]),
            is_verified=bool(is_verified[index]),
            pattern_number=int(findings.pattern_index[row]) + 1,
            reason=truncate_text(findings.reasons[findings.reason_index[row]], limits.max_text_length),
            cells=cells[index],
        )
        for index, row in enumerate(rows.tolist())
    ]


def build_trusted_excerpts(
    table: Table, pattern: Pattern, trusted_indices: Ints, columns: dict[str, CellKind], limits: DisplayLimits
) -> list[TrustedRowExcerpt]:
    """Return excerpts of the evidence on `pattern`. `trusted_indices` index `Dataset.trusted`."""
    dataset, trusted, formatter = table.dataset, table.dataset.trusted, table.label_formatter
    rows = trusted.rows[trusted_indices]

    def format_labels(row: int, label: float) -> tuple[str | None, str]:
        is_verified = row < dataset.row_count
        texts = formatter.format_labels(np.array([dataset.given[row] if is_verified else label, label]))
        given_text, text = (
            truncate_text(text, MAX_NAME_LENGTH) for text in formatter.codec.abbreviate_change(*texts)
        )
        return given_text if is_verified else None, text

    return [
        TrustedRowExcerpt(name, *format_labels(row, label), cells)
        for name, row, label, cells in zip(
            abbreviate_names([trusted.names[index] for index in trusted_indices], MAX_NAME_LENGTH),
            rows,
            trusted.labels[trusted_indices],
            build_display_cells(table, rows, columns, limits, [pattern] * len(rows)),
            strict=True,
        )
    ]


def build_display_cells(
    table: Table,
    rows: Ints,
    columns: dict[str, CellKind],
    limits: DisplayLimits,
    patterns: Sequence[Pattern | None],
) -> list[list[DisplayCell]]:
    """Return the cells of each of `rows`, which may include trusted rows outside the training table.

    `patterns` has each row's pattern. A text is truncated around the word that its pattern names.
    """
    row_count = table.dataset.row_count
    column_by_name = {column.name: column for column in table.dataset.columns}
    raw_rows = iter(table.format_cells(rows[rows < row_count], columns))

    @cache
    def get_boilerplate(name: str) -> set[str]:
        return _find_boilerplate_lines(column_by_name[name].values)

    def build_cell(row: int, name: str, raw_texts: dict[str, str], pattern: Pattern | None) -> DisplayCell:
        kind, column = columns[name], column_by_name.get(name)
        text = raw_texts[name] if name in raw_texts else _format_parsed_value(column, row) if column else ""
        image = table.find_image(row, name) if row < row_count and limits.max_image_pixels else None
        if limits.defers_image_files and isinstance(image, Path):
            image = None
        words = []
        if pattern and name in pattern.columns and kind == "text":
            words = _find_quoted_words(pattern.description)
        max_length = limits.max_text_length if kind == "text" else limits.max_short_length
        if len(text) > max_length and column and column.kind == "text" and not words:
            text = _skip_leading_lines(text, get_boilerplate(name))
        text, highlight_span = _truncate_around_word(text, words, max_length)
        return DisplayCell(
            name,
            kind,
            text,
            image_uri=encode_thumbnail(image, limits.max_image_pixels),
            sort_value=_to_finite_float(column.values[row])
            if column and column.kind in ("number", "date")
            else None,
            highlight_span=highlight_span,
        )

    cells = []
    for row, pattern in zip(rows.tolist(), patterns, strict=True):
        raw_texts = next(raw_rows) if row < row_count else {}
        cells.append([build_cell(row, name, raw_texts, pattern) for name in columns])
    return cells


def _to_finite_float(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _format_parsed_value(column: Column, row: int) -> str:
    """Format a cell from its parsed value, for when the training table lacks its original text."""
    value = column.values[row]
    if column.kind == "category":
        return column.levels[value] if value >= 0 else ""
    if column.kind == "date" and np.isfinite(value):
        return str(np.datetime_as_string(np.datetime64(int(value), "s"), unit="auto"))
    return to_text(value)


def _find_boilerplate_lines(texts: NDArray[Any]) -> set[str]:
    sample = texts[:: max(len(texts) // BOILERPLATE_SAMPLE_SIZE, 1)]
    counts = Counter(line for text in sample for line in set(to_text(text).splitlines()))
    return {line for line, count in counts.items() if count >= max(MIN_BOILERPLATE_FRACTION * len(sample), 2)}


def _skip_leading_lines(text: str, skipped_lines: set[str]) -> str:
    """Return `text` from its first line that is not in `skipped_lines`, so that truncation keeps that one.

    >>> _skip_leading_lines("system: Be brief.\\nuser: Hello", {"system: Be brief."})
    '…user: Hello'
    """
    lines = text.splitlines()
    start = next((index for index, line in enumerate(lines) if line and line not in skipped_lines), 0)
    return "…" + "\n".join(lines[start:]) if start else text


def _find_quoted_words(sentence: str) -> list[str]:
    return [word for _, word in re.findall(r"""(?<!\w)(['"])(.+?)\1(?!\w)""", sentence)]


def _truncate_around_word(text: str, words: list[str], max_length: int) -> tuple[str, tuple[int, int] | None]:
    """Truncate `text` around the first of `words` that it contains. Return it and that word's span in it.

    >>> _truncate_around_word("I wrote to you twice about the Refund and heard nothing", ["refund"], 30)
    ('…about the Refund and heard no…', (11, 17))
    """
    matches = (re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE) for word in words)
    if not (match := next(filter(None, matches), None)):
        return truncate_text(text, max_length), None
    start = max(match.start() - max_length // 3, 0) if len(text) > max_length else 0
    prefix = "…" if start else ""
    offset = len(prefix) - start
    return prefix + truncate_text(text[start:], max_length), (match.start() + offset, match.end() + offset)


def encode_thumbnail(file: Path | bytes | None, max_pixels: int) -> str | None:
    """Return a WebP thumbnail of an image file as a data URI, or None if it cannot be read."""
    if file is None:
        return None
    try:
        image, buffer = decode_image(file, max_pixels), io.BytesIO()
    except UnreadableImageError:
        return None
    image.thumbnail((max_pixels, max_pixels))
    image.save(buffer, "WEBP", method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
