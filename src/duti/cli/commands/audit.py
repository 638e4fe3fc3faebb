"""`duti audit`."""

from pathlib import Path
from typing import TYPE_CHECKING

from duti.cli.flags import AuditSize, Flag, Fraction, OutputDirectory, RowCount
from duti.cli.json_output import print_json

if TYPE_CHECKING:
    from duti.workspace.directory import Workspace


def export_audit(
    directory: OutputDirectory,
    /,
    *,
    rows: AuditSize = None,
    split: str | None = None,
    compare: tuple[Path, Path] | None = None,
    out: Path | None = None,
    limit: RowCount | None = None,
    reviewer: str | None = None,
    overlap: Fraction = 0.0,
    column: str | None = None,
    force: Flag = False,
) -> None:
    """Count the wrong labels from a blind random sample, in a spreadsheet.

    Args:
        directory: The output directory of `duti check`.
        rows: The size of a new sample; 200 for the first. Leave it out to continue an audit. 0 cancels it.
        split: Draw a new sample from this split alone, such as test.
        compare: Two models' files of ids and predictions, to compare on a new sample or else the last audit.
        out: The sheet to write: .csv, .xlsx or .jsonl. DIR/audit.csv by default.
        limit: The most rows in this sheet, to divide the sample among several.
        reviewer: Who will fill in the sheet.
        overlap: The fraction of the rows that go to two reviewers.
        column: After --all-columns, the column to audit.
        force: Replace files that duti did not write.
    """
    from duti.cli import sheet_output, terminal
    from duti.workspace.directory import Workspace
    from duti.workspace.rules import read_summary
    from duti.workspace.scan.columns import select_column
    from duti.workspace.sheets import export

    workspace = Workspace.open(directory, force)
    with workspace.restrict_permissions(), terminal.show_progress():
        workspace = select_column(workspace, column)
    if compare and rows is None and split is None and _print_finished_comparison(workspace, compare):
        return
    scope = {name: value for name, value in (("split", split), ("compare", compare)) if value is not None}
    request = export.SheetRequest(out or directory / "audit.csv", limit, reviewer, overlap)
    with workspace.restrict_permissions(request.path.parent), terminal.show_progress():
        result = export.export_audit(workspace, request, rows, **scope)
    audit = read_summary(workspace).get("audit")
    if result.path:
        sheet_output.print_sheet(result, workspace)
    else:
        terminal.print_heading("No audit is open")
        for sentence in [*(audit["sentences"] if audit else []), "To draw a new sample, pass --rows."]:
            terminal.print_paragraph(sentence)
    print_json(
        sheet_output.encode_sheet(result) | {"audit_rows_left": result.audit_rows_left, "audit": audit}
    )


def _print_finished_comparison(workspace: "Workspace", paths: tuple[Path, Path]) -> bool:
    """Compare the predictions at `paths` on the last finished audit. Return False if there is none."""
    from duti.audit.formatting import format_comparison
    from duti.cli import terminal
    from duti.workspace.decisions.audits import measure_latest_audit
    from duti.workspace.sheets.state import restore_state
    from duti.workspace.summary_json import encode_comparison

    workspace.check_capabilities("audit")
    state = restore_state(workspace, with_findings=False)
    if not (measurement := measure_latest_audit(state.unreviewed_table, state.decisions)):
        return False
    comparison = measurement.compare(*paths)
    terminal.print_heading(f"Split {measurement.split!r}" if measurement.split else "The whole table")
    terminal.print_paragraph(format_comparison(comparison))
    print_json({"split": measurement.split, "comparison": encode_comparison(comparison)})
    return True
