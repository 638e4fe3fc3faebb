"""What `duti apply` prints, as prose and as JSON."""

from typing import Any

from duti.cli.terminal import make_text, print_heading, print_list, print_paragraph, print_step
from duti.findings.corrections import REASON_DROPPED
from duti.report.formatting import truncate_text
from duti.report.splits import PROTECTION_SENTENCE
from duti.report.summary import MAX_SENTENCE_LENGTH
from duti.utils.text import format_count
from duti.workspace.apply import ApplyResult, ConsensusResult


def print_apply_result(result: ApplyResult | ConsensusResult) -> None:
    """Print what `duti apply` wrote."""
    if isinstance(result, ConsensusResult):
        _print_consensus(result)
    else:
        _print_corrections(result)


def _print_corrections(result: ApplyResult) -> None:
    """Print the number of changes by reason, and the paths that were written."""
    location = result.train_location
    print_step("Read", format_count(len(location), "file") if isinstance(location, tuple) else str(location))
    for note in [*result.notes, *result.decision_counts.notes]:
        print_paragraph(note)
    dropped_count = sum(
        count for reason, count in result.change_counts.items() if reason.startswith(REASON_DROPPED)
    )
    dropped_text = f" and dropped {format_count(dropped_count, 'row')}" if dropped_count else ""
    changed_text = format_count(result.change_counts.total() - dropped_count, result.unit or "label")
    print_heading(f"Changed {changed_text}{dropped_text}")
    print_list(
        (f"{count:,}", make_text(truncate_text(reason, MAX_SENTENCE_LENGTH)))
        for reason, count in result.change_counts.most_common()
    )
    if result.unreviewed_flag_count != 0:
        flagged_text = (
            format_count(result.unreviewed_flag_count, f"flagged {result.unit or 'row'}")
            if result.unreviewed_flag_count
            else "any flagged rows"
        )
        print_paragraph(
            f"Left alone {flagged_text} that nobody has reviewed. "
            "Take them all with --accept-flagged, or those of a pattern with --pattern N."
        )
    if result.protected_count:
        flagged_text = format_count(result.protected_count, f"flagged evaluation {result.unit or 'row'}")
        print_paragraph(f"Left alone {flagged_text}. {PROTECTION_SENTENCE}")
    print_heading("Wrote")
    is_script = result.output_path.suffix.lower() == ".sql"
    print_step("Script to run " if is_script else "Corrected file", str(result.output_path))
    print_step("Change log    ", str(result.change_log_path))


def _print_consensus(result: ConsensusResult) -> None:
    for note in result.decision_counts.notes:
        print_paragraph(note)
    print_heading(f"Wrote the consensus of {format_count(result.item_count, 'item')}")
    print_paragraph(
        f"It is more likely wrong than right for {format_count(result.doubtful_count, 'item')} of the table."
    )
    print_step("One row per item", str(result.output_path))


def encode_apply_result(result: ApplyResult | ConsensusResult) -> dict[str, Any]:
    if isinstance(result, ConsensusResult):
        return {
            "out": result.output_path,
            "items": result.item_count,
            "doubtful": result.doubtful_count,
            "notes": result.decision_counts.notes,
        }
    return {
        "out": result.output_path,
        "change_log": result.change_log_path,
        "changed": result.change_counts.total(),
        "reasons": result.change_counts,
        "unreviewed_flagged": result.unreviewed_flag_count,
        "evaluation_flagged": result.protected_count,
        "notes": [*result.notes, *result.decision_counts.notes],
    }
