"""What `export`, `audit` and `import` print, as prose and as JSON."""

from typing import Any

from duti.cli.check_output import print_summary
from duti.cli.terminal import make_text, print_heading, print_list, print_paragraph, print_step
from duti.report.formatting import format_command
from duti.utils.text import format_count, format_list, quote_value
from duti.workspace.decisions.store import Batch
from duti.workspace.directory import Workspace
from duti.workspace.label_studio import ExportResult
from duti.workspace.sheets.export import SheetResult
from duti.workspace.sheets.importing import AuditUpdate, ImportResult

OUTCOME_NAMES = {"kept": "kept", "changed": "changed", "unknown": "wrong but unknown", "excluded": "excluded"}


def print_sheet(result: SheetResult, workspace: Workspace) -> None:
    assert result.path
    print_heading(f"Exported {format_count(result.row_count, 'row')}")
    for note in result.notes:
        print_paragraph(note)
    if result.audit_rows_left:
        print_paragraph(f"The audit needs verdicts on {format_count(result.audit_rows_left, 'row')}.")
    print_paragraph(
        f"In the column 'verdict', write the right label, or one of {', '.join(result.markers)}. "
        "A blank is a row that is not reviewed."
    )
    print_heading("Next")
    print_step("Fill in the sheet", str(result.path))
    print_step("Then import it   ", format_command("import", workspace.root_directory, result.path))


def encode_sheet(result: SheetResult) -> dict[str, Any]:
    return {"out": result.path, "rows": result.row_count, "notes": result.notes}


def print_import(result: ImportResult, workspace: Workspace) -> None:
    reviewers = format_list(dict.fromkeys(answer.reviewer for answer in result.stored))
    print_heading(f"Stored {format_count(len(result.stored), 'verdict')}{reviewers and f' by {reviewers}'}")
    counts = {OUTCOME_NAMES[outcome]: count for outcome, count in result.count_outcomes().items()} | {
        "of them replacing the same reviewer's earlier verdict": result.replaced_count,
        "of them disagreeing with another reviewer; the next sheet or review asks": result.disputed_count,
        "of them not used, since a person has decided the row": result.overruled_count,
        "stored before": result.repeated_count,
        "blank, so not reviewed": result.blank_count,
    }
    print_list((f"{count:,}", make_text(name)) for name, count in counts.items() if count)
    for note in result.notes:
        print_paragraph(note, "dim")
    if result.unused:
        print_heading(f"Could not use {format_count(len(result.unused), 'cell')}")
        print_list(
            (cell.line.location, make_text(f"{quote_value(cell.line.verdict)}: {cell.problem}"))
            for cell in result.unused
        )
    _print_audit(result.audit)
    if result.stored:
        print_heading("Next")
        print_step("Write the fixes", workspace.apply_command)
        print_step("Rank again     ", workspace.check_command)
        print_step("Undo           ", format_command("import", workspace.directory, "--undo"))


def encode_import(result: ImportResult) -> dict[str, Any]:
    return {
        "stored": len(result.stored),
        **result.count_outcomes(),
        "replaced": result.replaced_count,
        "disputed": result.disputed_count,
        "overruled": result.overruled_count,
        "repeated": result.repeated_count,
        "blank": result.blank_count,
        "unused": [
            {
                "row": cell.line.number,
                "id": cell.line.id,
                "verdict": cell.line.verdict,
                "problem": cell.problem,
            }
            for cell in result.unused
        ],
        "notes": result.notes,
    }


def print_undo(batch: Batch, audit: AuditUpdate, workspace: Workspace) -> None:
    print_heading(f"Undid {format_count(batch.decision_count, 'verdict')} of {batch.source}")
    _print_audit(audit)
    print_step("Rank again", workspace.check_command)


def _print_audit(audit: AuditUpdate) -> None:
    if audit.rows_left:
        print_heading(f"The audit needs a person's verdict on {format_count(audit.rows_left, 'more row')}")
        print_paragraph("Verdicts since its draw are used once it is finished.")
    elif audit.outcome:
        print_summary(audit.outcome.summary)


def encode_audit(audit: AuditUpdate) -> dict[str, Any]:
    return {"audit_rows_left": audit.rows_left, "audit": audit.document}


def print_tasks(result: ExportResult) -> None:
    for note in result.notes:
        print_paragraph(note)
    print_heading(f"Exported {format_count(result.row_count, 'row')}. In a new Label Studio project:")
    print_step("Paste as the labelling config", str(result.config_path))
    print_step("Import as the tasks          ", str(result.tasks_path))
    print_paragraph(
        "When they are labelled, export them as JSON and check the table again with that file as --trusted."
    )
