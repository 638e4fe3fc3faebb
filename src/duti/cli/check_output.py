"""What a check prints: the summary, the top suspects and the next steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.table import Column, Table

from duti.cli.terminal import (
    MAX_CELL_LENGTH,
    make_text,
    print_heading,
    print_indented,
    print_list,
    print_notes,
    print_paragraph,
    print_step,
)
from duti.report.contents import select_suspect_rows
from duti.report.excerpts import DisplayLimits, build_excerpts
from duti.report.formatting import abbreviate_names, format_probability, truncate_text
from duti.report.summary import MAX_SENTENCE_LENGTH, PatternSummary, Summary
from duti.utils.text import format_count
from duti.workspace.directory import REPORT_FILE, SUMMARY_FILE

if TYPE_CHECKING:
    from duti.report.scan import ScanSummary
    from duti.utils.arrays import Ints
    from duti.workspace.backends.base import CheckOutcome
    from duti.workspace.directory import Workspace

# With the notes and next steps, this much fits on one screen.
MAX_ROWS = 6
MAX_PATTERNS = 5
GIVEN_STYLE, SUGGESTED_STYLE = "dark_orange", "dodger_blue1"
POSITIONAL_ID_NOTE = "A row's id is its position, counted from 0. To use a column of your own, pass --id."


def print_findings(outcome: CheckOutcome) -> None:
    """Print the summary, the top unreviewed flagged rows and the notes of a check."""
    findings, team_notes = outcome.findings, outcome.decision_counts.team_notes
    notes = [note for note in outcome.notes if note not in team_notes]
    print_summary(outcome.summary)
    for note in team_notes:
        print_paragraph(note)
    for extra in outcome.extra_tables:
        print_heading(extra.title)
        print_paragraph(extra.printed_description)
    if not outcome.is_sample:  # the top rows of a sample are not those of the table
        if len(rows := select_suspect_rows(findings, findings.flagged & ~findings.settled, MAX_ROWS)):
            print_heading("Most suspect")
            print_indented(_build_suspects_table(outcome, rows))
        if not outcome.table.ids.name:
            notes = [*notes, POSITIONAL_ID_NOTE]
    print_notes(notes)


def print_summary(summary: Summary) -> None:
    """Print the headline, the counts, the top patterns and the outcome of each tested rule."""
    print_heading(summary.headline)
    for alarm in summary.alarms:
        print_paragraph(f"Alarm: {alarm}", "bold red")
    for sentence in [summary.count_text, *summary.audit_sentences]:
        print_paragraph(sentence)
    for sentence in summary.suspected_sentences:
        print_paragraph(sentence, "yellow")
    print_paragraph(summary.uncertainty_text, "yellow" if summary.has_few_trusted else "")
    if summary.splits:
        print_heading("Splits")
        for sentence in summary.split_sentences:
            print_paragraph(sentence)
    if summary.patterns:
        print_patterns(summary.patterns[:MAX_PATTERNS])
        if omitted_patterns := summary.patterns[MAX_PATTERNS:]:
            flagged = format_count(
                sum(pattern.attributed_count for pattern in omitted_patterns), "flagged row"
            )
            print_paragraph(f"The report has {len(omitted_patterns)} more, with {flagged}.", "dim")
    if summary.rule_sentences:
        print_heading("Rules")
        print_list(("-", make_text(line)) for line in summary.rule_sentences)


def _build_suspects_table(outcome: CheckOutcome, rows: Ints) -> Table:
    leading_columns = outcome.table.leading_columns
    table = Table(
        Column("id", overflow="fold"),
        *(
            Column(make_text(truncate_text(name, MAX_CELL_LENGTH)), overflow="fold")
            for name in leading_columns
        ),
        Column("given", style=GIVEN_STYLE, overflow="fold"),
        Column("suggested", style=SUGGESTED_STYLE, overflow="fold"),
        Column("probability", justify="right"),
        Column("reason", style="dim", ratio=1),
        box=None,
        header_style="dim",
        pad_edge=False,
        expand=True,
    )
    excerpts = build_excerpts(
        outcome.table,
        outcome.findings,
        rows,
        dict.fromkeys(leading_columns, "short"),
        DisplayLimits(0, 0, MAX_CELL_LENGTH, MAX_SENTENCE_LENGTH, 0),
    )
    ids = abbreviate_names([row.id for row in excerpts], MAX_CELL_LENGTH)
    labels = abbreviate_names(
        [label for row in excerpts for label in (row.given, row.suggested)], MAX_CELL_LENGTH
    )
    for row, id, *names in zip(excerpts, ids, labels[::2], labels[1::2], strict=True):
        cells = [
            id,
            *(cell.text for cell in row.cells),
            *names,
            format_probability(row.probability),
            f"Pattern {row.pattern_number}." if row.pattern_number else row.reason,
        ]
        table.add_row(*(make_text(" ".join(cell.split())) for cell in cells))
    return table


def print_next_steps(workspace: Workspace, summary: Summary | ScanSummary) -> None:
    """Print the commands and the paths to use after a check."""
    from duti.workspace.backends.registry import get_backend  # a review must start without this import

    directory, findings_name = workspace.directory, get_backend(workspace).findings_name
    print_heading("Next")
    print_step("Review the rows", workspace.review_command)
    _print_apply_step(workspace, summary.has_corrections)
    print_step("Use the numbers", f"{directory / findings_name}, {directory / SUMMARY_FILE}")
    print_step("Read the report", str(directory / REPORT_FILE))


def _print_apply_step(workspace: Workspace, has_corrections: bool) -> None:
    if not workspace.settings.label_type.writes_copy:
        print_step("Write consensus", workspace.apply_command)
    elif has_corrections:
        print_step("Write the fixes", workspace.apply_command)


def print_review_end(workspace: Workspace, audit_result: CheckOutcome | None) -> None:
    """Print the next steps after a review, preceded by the summary if it finished an audit."""
    if audit_result:
        print_summary(audit_result.summary)
        print_next_steps(workspace, audit_result.summary)
        return
    print_heading("Next")
    _print_apply_step(workspace, has_corrections=True)
    print_step("Redo the report", workspace.check_command)


def print_patterns(patterns: Iterable[PatternSummary]) -> None:
    """Print `patterns` as a numbered list, each with its extent and evidence."""
    print_heading("Patterns")
    print_list(
        (
            f"{number}.",
            make_text(truncate_text(pattern.description, MAX_SENTENCE_LENGTH))
            + make_text(f"\n{pattern.extent_text} {pattern.evidence_text}", "dim"),
        )
        for number, pattern in enumerate(patterns, 1)
    )
