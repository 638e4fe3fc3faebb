"""`duti apply`: write the corrected table and its change log, or the consensus of votes."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from duti.data.corrected_output import get_change_log_path
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import (
    Corrections,
    Doubtful,
    compute_corrections,
    create_ruling,
    protect_evaluation_rows,
)
from duti.io.paths import Location
from duti.io.spreadsheet import escape_formulas
from duti.io.writers import get_writer
from duti.label_types.base import LabelType
from duti.utils.arrays import NO_ROWS
from duti.workspace.backends.base import ApplyOptions, RestoredPartition
from duti.workspace.backends.registry import get_backend
from duti.workspace.decisions.attribution import add_reviewer_columns, drop_disputed_rows, find_disputed_rows
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.replay import apply_decisions
from duti.workspace.directory import Workspace
from duti.workspace.rules import find_pattern_indices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ApplyResult:
    """What `duti apply` wrote, for the terminal."""

    train_location: Location
    output_path: Path
    change_log_path: Path
    change_counts: Counter[str]  # by the change log's `why` column
    decision_counts: DecisionCounts
    notes: Sequence[str]
    unreviewed_flag_count: int | None  # flagged rows that were left unchanged; None if unknown
    protected_count: int  # flagged evaluation rows that were left unchanged, which the other count omits
    unit: str | None = None  # what the changes and flags count, in place of labels and rows


@dataclass(frozen=True)
class ConsensusResult:
    """What `duti apply` wrote for a label type that has a consensus, for the terminal."""

    output_path: Path
    item_count: int
    doubtful_count: int  # items whose consensus is more likely wrong than right
    decision_counts: DecisionCounts


def run_apply(
    workspace: Workspace, output_path: Path, options: ApplyOptions
) -> ApplyResult | ConsensusResult:
    """Write the output of the label type: a corrected copy of the table, or its consensus."""
    if options.pattern_numbers:
        workspace.check_capabilities("pattern")
    if workspace.settings.label_type.writes_copy:
        return _write_corrected_copy(workspace, output_path, options)
    return _write_consensus(workspace, output_path, options.doubtful)


def _write_consensus(workspace: Workspace, output_path: Path, doubtful: Doubtful | None) -> ConsensusResult:
    """Refit with every verdict, and write a new table with one row per item."""
    write = get_writer(output_path)
    workspace.require_writable_outputs([output_path])
    unreviewed_result = workspace.run_debug()
    decisions = load_decisions(unreviewed_result.table, workspace.store)
    result = apply_decisions(unreviewed_result, decisions)
    consensus = workspace.settings.label_type.build_consensus(result, doubtful, output_path.name)
    with workspace.open_transaction() as staging:
        write(consensus.frame, staging.stage(output_path))
    return ConsensusResult(
        output_path, len(consensus.frame), consensus.doubtful_count, DecisionCounts.from_decisions(decisions)
    )


def _write_corrected_copy(workspace: Workspace, output_path: Path, options: ApplyOptions) -> ApplyResult:
    """Write the corrected table to `output_path`, one partition at a time, and its change log beside it."""
    change_log_path = validate_outputs(workspace, output_path)
    restored, label_type = get_backend(workspace).restore_table(options), workspace.settings.label_type
    pattern_indices = find_pattern_indices(workspace, restored.patterns, options.pattern_numbers)

    log.info("Writing the corrected file")
    has_reviewers = workspace.store.has_reviewers()
    change_counts, unreviewed_counts = Counter[str](), list[int | None]()
    protected_count = 0
    with workspace.open_transaction() as staging, staging.stage(change_log_path).open("wb") as log_file:
        draft = staging.stage(output_path)
        for index, partition in enumerate(restored.partitions):
            change_log, unreviewed_count, partition_protected_count = _write_partition(
                partition, draft, label_type, options, pattern_indices
            )
            if has_reviewers:
                change_log = add_reviewer_columns(change_log, partition.table.dataset, partition.decisions)
            escape_formulas(change_log).write_csv(log_file, include_header=index == 0)
            change_counts.update(change_log["why"])
            unreviewed_counts.append(unreviewed_count)
            protected_count += partition_protected_count
        restored.copy_empty_partitions(draft)
    return ApplyResult(
        workspace.settings.source.to_config(),
        output_path,
        change_log_path,
        change_counts,
        restored.count_decisions(),
        restored.notes,
        None if None in unreviewed_counts else sum(filter(None, unreviewed_counts)),
        protected_count,
    )


def _write_partition(
    partition: RestoredPartition,
    draft: Path,
    label_type: LabelType,
    options: ApplyOptions,
    pattern_indices: Sequence[int],
) -> tuple[pl.DataFrame, int | None, int]:
    """Write the corrected `partition`.

    Return its change log, and its counts of unchanged flagged rows in training and in evaluation splits.
    """
    table, changes = compute_partition_corrections(partition, label_type, options, pattern_indices)
    change_log = table.write_corrected(
        draft, changes.rows, changes.labels, changes.reasons, changes.dropped_rows
    )
    return change_log, *count_unreviewed_flags(partition, changes)


def compute_partition_corrections(
    partition: RestoredPartition, label_type: LabelType, options: ApplyOptions, pattern_indices: Sequence[int]
) -> tuple[Table, Corrections]:
    """Return the table of `partition`, and the changes that its decisions and `options` make."""
    rulings, findings = partition.rulings, partition.findings
    if findings:
        rulings += tuple(create_ruling(findings.patterns[index], findings, True) for index in pattern_indices)
    accepted_flags = findings if options.accept_flagged else None
    table, rulings = label_type.compose_rulings(
        partition.table, *protect_evaluation_rows(partition.table.dataset, rulings, accepted_flags)
    )
    changes = compute_corrections(
        table.dataset,
        rulings,
        findings,
        options.doubtful,
        options.accept_flagged,
        table.requires_fixed_positions,
    )
    changes = drop_disputed_rows(changes, table.dataset, partition.decisions)
    return table, changes


def count_unreviewed_flags(partition: RestoredPartition, changes: Corrections) -> tuple[int | None, int]:
    """Count the flagged rows outside `changes`, in training (if known) and in evaluation splits.

    A model's verdict that was not applied counts as a flag. A disputed row does not, since it was reviewed.
    """
    dataset, flagged_rows = partition.table.dataset, partition.unreviewed_flags
    verified_rows, verdicts = dataset.verified
    is_model_change = np.isin(verified_rows, dataset.model_rows) & dataset.is_label_changed(
        verdicts, verified_rows
    )
    rows = np.union1d(verified_rows[is_model_change], NO_ROWS if flagged_rows is None else flagged_rows)
    rows = np.setdiff1d(rows, find_disputed_rows(dataset, partition.decisions))
    is_evaluation = dataset.is_evaluation[np.setdiff1d(rows, changes.rows)]
    return None if flagged_rows is None else int((~is_evaluation).sum()), int(is_evaluation.sum())


def validate_outputs(workspace: Workspace, output_path: Path) -> Path:
    """Return the change log's path. Raise `DutiError` unless it and `output_path` may be written.

    The corrected copy of a directory is a directory, which even --force does not write over another.
    """
    workspace.require_outside_inputs([output_path])
    is_directory = workspace.settings.source.writes_directory
    if not is_directory and output_path.is_dir():
        raise DutiError(f"{output_path} is a directory. Give the name of a file to write.")
    if (
        is_directory
        and os.path.lexists(output_path)
        and not (output_path.is_dir() and workspace.manifest.is_owned(output_path))
    ):
        raise DutiError(
            f"{output_path} exists, and was not written by duti or has changed since. "
            "Remove it, or choose another path."
        )
    change_log_path = get_change_log_path(output_path)
    workspace.validate_output_paths([change_log_path] if is_directory else [output_path, change_log_path])
    return change_log_path
