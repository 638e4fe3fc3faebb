"""What `duti check --all-columns` prints."""

from rich.table import Column, Table

from duti.cli import terminal
from duti.cli.check_output import print_patterns
from duti.cli.terminal import make_text, print_heading, print_list, print_paragraph
from duti.report.formatting import truncate_text
from duti.workspace.scan.check import ScanOutcome

MAX_COLUMNS = MAX_PATTERNS = 10  # the report lists them all


def print_scan(outcome: ScanOutcome) -> None:
    """Print the headline, the columns with findings, the patterns and the notes."""
    summary = outcome.summary
    print_heading(summary.headline)
    for alarm in summary.alarms:
        print_paragraph(f"Alarm: {alarm}", "bold red")
    table = Table(
        "column", Column("flagged", justify="right"), "finding", box=None, header_style="dim", pad_edge=False
    )
    names = [name for name, each in summary.columns.items() if each.status in ("found", "suspected")]
    for name in names[:MAX_COLUMNS]:
        cells = (
            truncate_text(name, terminal.MAX_CELL_LENGTH),
            f"{summary.columns[name].flagged_count:,}",
            summary.columns[name].headline,
        )
        table.add_row(*map(make_text, cells))
    if names:
        terminal.print_indented(table)
    for sentence in summary.suspected_sentences[:MAX_PATTERNS]:
        print_paragraph(sentence, "yellow")
    if summary.patterns:
        print_patterns(pattern for _, pattern in summary.patterns[:MAX_PATTERNS])
    if len(names) > MAX_COLUMNS or len(summary.patterns) > MAX_PATTERNS:
        print_paragraph("The report has more.", "dim")
    if outcome.leakage:
        print_heading("Splits and leakage")
        for sentence in summary.split_sentences:
            print_paragraph(sentence)
        print_paragraph(outcome.leakage.printed_description)
    if summary.rule_sentences:
        print_heading("Rules")
        print_list(("-", make_text(sentence)) for sentence in summary.rule_sentences)
    terminal.print_notes(outcome.notes)
