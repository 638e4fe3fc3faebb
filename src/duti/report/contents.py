"""The contents of the report, as plain data whose size does not grow with the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duti.data.dataset import Dataset
from duti.data.table import Table
from duti.findings.types import Findings, Pattern
from duti.report.excerpts import (
    MAX_NAME_LENGTH,
    DisplayLimits,
    RowExcerpt,
    TrustedRowExcerpt,
    build_excerpts,
    build_trusted_excerpts,
    select_display_columns,
)
from duti.report.filters import RowFilter, build_filters
from duti.report.formatting import abbreviate_names
from duti.report.plots import ScatterPlot, build_pattern_plot, build_residual_plot
from duti.report.summary import PatternSummary, Summary
from duti.report.tables import ExtraTable
from duti.utils.arrays import Ints, Mask
from duti.utils.text import format_count

# These limits keep the report quick to read, and under 5 MB for any table.
MAX_SUSPECT_ROWS = 300
MAX_PATTERNS = 20
MAX_EXAMPLE_ROWS = 4
MAX_CLASS_PAIRS = 12
MAX_EVIDENCE_ROWS = 5  # supporting trusted rows per pattern, and as many opposing ones
REPORT_LIMITS = DisplayLimits(
    max_columns=6, max_long_columns=2, max_short_length=60, max_text_length=280, max_image_pixels=64
)
EVIDENCE_LIMITS = replace(REPORT_LIMITS, max_long_columns=1, max_image_pixels=48)
MAX_GALLERY_IMAGES = 13  # for each pair of classes: two lines, with the count of the others
GALLERY_LIMITS = replace(REPORT_LIMITS, max_image_pixels=128)
MIN_LISTED_PROBABILITY = 0.05  # an unflagged row with a lower error probability is not worth listing


@dataclass(frozen=True)
class PatternContents:
    """One pattern's section of the report."""

    pattern: PatternSummary
    plot: ScatterPlot | None  # None unless rows share classes or have numbers as labels
    examples: list[RowExcerpt]
    supporting: list[TrustedRowExcerpt]
    opposing: list[TrustedRowExcerpt]


@dataclass(frozen=True)
class ClassPair:
    """The flagged rows that have the same given class and the same suggested class."""

    given: str
    suggested: str
    row_count: int
    in_pattern_count: int
    class_fraction: float  # `row_count` over the number of rows with that given class
    gallery: list[RowExcerpt]  # the most suspect of them, with their images; empty without images


@dataclass(frozen=True)
class ReportContents:
    """The variables of the report's template."""

    name: str  # of the table
    label_text: str  # such as "5 tags"
    trusted_text: str  # such as "30 trusted items"
    dataset: Dataset
    summary: Summary
    flagged_count: int  # in `dataset`, which on Dask is only a sample of the table that `summary` describes
    patterns: list[PatternContents]
    no_pattern_count: int  # flagged rows of `dataset` that are in no pattern
    class_pairs: list[ClassPair]
    residual_plot: ScatterPlot | None
    suspects: list[RowExcerpt]
    suspect_filters: list[RowFilter]
    leading_columns: Sequence[str]
    notes: Sequence[str]
    # `duti check` sets these two, so that the report can show the commands to run next.
    output_directory: Path | None = None
    train_path: Path | None = None
    extra_tables: Sequence[ExtraTable] = ()
    team_notes: Sequence[str] = ()  # those of `notes` that are about the reviewers' agreement


def build_report_contents(
    table: Table, findings: Findings, summary: Summary, notes: Sequence[str]
) -> ReportContents:
    """Select the patterns, rows and plots that the report shows."""
    dataset = table.dataset
    patterns = findings.patterns[:MAX_PATTERNS]
    pattern_columns = [name for pattern in patterns for name in pattern.columns]
    columns = select_display_columns(table, pattern_columns, REPORT_LIMITS)
    is_regression = dataset.task == "regression"
    has_predictions = not np.isnan(findings.predicted).all()
    is_candidate = findings.flagged | (findings.probability >= MIN_LISTED_PROBABILITY)
    suspect_rows = select_suspect_rows(findings, is_candidate, MAX_SUSPECT_ROWS)
    suspects = build_excerpts(table, findings, suspect_rows, columns, REPORT_LIMITS)
    codec, trusted_units = table.schema.label_codec, dataset.trusted.rows
    if dataset.groups is not None:
        trusted_units = np.unique(dataset.groups[trusted_units[trusted_units < len(dataset.groups)]])
    has_class_pairs = codec.has_shared_classes and not is_regression
    return ReportContents(
        name=table.name,
        label_text="regression" if is_regression else f"{len(codec.vocabulary):,} {codec.vocabulary_name}",
        trusted_text=format_count(len(trusted_units), f"trusted {table.unit}"),
        dataset=dataset,
        summary=summary,
        flagged_count=int(findings.flagged.sum()),
        patterns=[
            _build_pattern_contents(table, findings, pattern, pattern_summary)
            for pattern, pattern_summary in zip(patterns, summary.patterns, strict=False)
        ],
        no_pattern_count=int((findings.flagged & (findings.pattern_index < 0)).sum()),
        class_pairs=_build_class_pairs(table, findings) if has_class_pairs else [],
        residual_plot=build_residual_plot(dataset, findings) if is_regression and has_predictions else None,
        suspects=suspects,
        suspect_filters=build_filters(table, findings, suspect_rows, suspects),
        leading_columns=table.leading_columns,
        notes=notes,
    )


def _build_pattern_contents(
    table: Table, findings: Findings, pattern: Pattern, pattern_summary: PatternSummary
) -> PatternContents:
    example_columns = select_display_columns(table, pattern.columns, REPORT_LIMITS)
    evidence_columns = select_display_columns(table, pattern.columns, EVIDENCE_LIMITS)
    # Trusted rows are already listed as evidence, so unsettled rows come first among the examples.
    example_rows = pattern.rows[np.argsort(findings.settled[pattern.rows], kind="stable")[:MAX_EXAMPLE_ROWS]]
    supporting, opposing = (
        build_trusted_excerpts(table, pattern, indices[:MAX_EVIDENCE_ROWS], evidence_columns, EVIDENCE_LIMITS)
        for indices in (pattern.supporting, pattern.opposing)
    )
    has_plot = table.schema.label_codec.has_shared_classes
    return PatternContents(
        pattern_summary,
        build_pattern_plot(table.dataset, findings, pattern) if has_plot else None,
        build_excerpts(table, findings, example_rows, example_columns, REPORT_LIMITS),
        supporting,
        opposing,
    )


def select_suspect_rows(findings: Findings, is_candidate: Mask, max_count: int) -> Ints:
    """Return up to `max_count` candidate rows, sorted by rank.

    Flagged rows are selected before the others, round-robin over the patterns and the rows in no pattern,
    so that a large pattern does not fill the list.
    """
    rows = np.flatnonzero(is_candidate)
    rows = rows[np.argsort(findings.rank[rows])]
    index_in_group = np.zeros(len(rows), int)
    groups = np.where(findings.flagged[rows], findings.pattern_index[rows], -2)  # -1: no pattern
    for group in np.unique(groups):
        is_member = groups == group
        index_in_group[is_member] = np.arange(is_member.sum())
    selected = np.lexsort((index_in_group, ~findings.flagged[rows]))[:max_count]
    return rows[np.sort(selected)]


def _build_class_pairs(table: Table, findings: Findings) -> list[ClassPair]:
    """Return the most frequent (given, suggested) pairs among the flagged rows."""
    dataset = table.dataset
    rows = np.flatnonzero(findings.flagged & ~np.isnan(findings.suggested + dataset.given))
    class_count = len(dataset.classes)
    pair_codes = (dataset.given[rows] * class_count + findings.suggested[rows]).astype(int)
    pairs, pair_indices, counts = np.unique(pair_codes, return_inverse=True, return_counts=True)
    in_pattern_counts = np.bincount(pair_indices, findings.pattern_index[rows] >= 0)
    top_indices = np.argsort(-counts, kind="stable")[:MAX_CLASS_PAIRS]
    given_codes, suggested_codes = np.divmod(pairs[top_indices], class_count)
    class_codes = np.unique([given_codes, suggested_codes])
    names = abbreviate_names([str(name) for name in dataset.classes[class_codes]], MAX_NAME_LENGTH)
    name_by_code = dict(zip(class_codes, names, strict=True))
    return [
        ClassPair(
            name_by_code[given],
            name_by_code[suggested],
            int(counts[index]),
            int(in_pattern_counts[index]),
            counts[index] / np.count_nonzero(dataset.given == given),
            _build_gallery(table, findings, rows[pair_indices == index]),
        )
        for index, given, suggested in zip(top_indices, given_codes, suggested_codes, strict=True)
    ]


def _build_gallery(table: Table, findings: Findings, rows: Ints) -> list[RowExcerpt]:
    """Return excerpts of the top-ranked `rows` with only the first image column, if that can be shown."""
    if not table.image_columns:
        return []
    top_rows = rows[np.argsort(findings.rank[rows])[:MAX_GALLERY_IMAGES]]
    excerpts = build_excerpts(table, findings, top_rows, {table.image_columns[0]: "image"}, GALLERY_LIMITS)
    return [excerpt for excerpt in excerpts if excerpt.cells[0].image_uri]
