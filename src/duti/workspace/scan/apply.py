"""`duti apply` after a scan: write the corrections of all columns to one copy of the table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.data.corrected_output import build_update_and_log, require_writer
from duti.data.labels.plausibility import check_trusted_unit
from duti.errors import DutiError
from duti.io.spreadsheet import escape_formulas
from duti.utils.text import format_count, quote_value
from duti.workspace.apply import (
    ApplyResult,
    compute_partition_corrections,
    count_unreviewed_flags,
    validate_outputs,
)
from duti.workspace.backends.base import ApplyOptions, RestoredPartition
from duti.workspace.backends.in_memory import InMemoryBackend
from duti.workspace.cache.key import CacheKey
from duti.workspace.decisions.attribution import add_reviewer_columns
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.rules import find_pattern_indices
from duti.workspace.scan.columns import ScanWorkspace


def apply_scan(scan_workspace: ScanWorkspace, output_path: Path, options: ApplyOptions) -> ApplyResult:
    """Write the corrected table to `output_path`, and beside it a change log that names the columns."""
    workspace, summary = scan_workspace.workspace, scan_workspace.read_summary()
    change_log_path = validate_outputs(workspace, output_path)
    pattern_numbers = _split_pattern_numbers(summary, options.pattern_numbers)
    is_current = summary["inputs"] == CacheKey.from_settings(workspace.settings).digests
    corrections, notes, unreviewed_counts = [], list[str](), list[tuple[int | None, int]]()
    for name in scan_workspace.table.column_names:
        column = scan_workspace.get_column(name)
        # A column without files had no findings, so it needs no fit unless the inputs have changed.
        has_findings = scan_workspace.is_written(name) or not is_current
        column_options = (
            replace(options, pattern_numbers=pattern_numbers.get(name, ()))
            if has_findings
            else ApplyOptions()
        )
        restored = InMemoryBackend(column).restore_table(column_options)
        partition: RestoredPartition = next(iter(restored.partitions))
        indices = find_pattern_indices(column, restored.patterns, column_options.pattern_numbers)
        table, changes = compute_partition_corrections(
            partition, column.settings.label_type, column_options, indices
        )
        corrections.append((table, changes, partition.decisions))
        unreviewed_counts.append(count_unreviewed_flags(partition, changes) if has_findings else (0, 0))
        notes += restored.notes
        notes += (f"Column {quote_value(name)}: {note}" for note in restored.count_decisions().notes)

    dropped = np.unique(np.concatenate([changes.dropped_rows for _, changes, _ in corrections]))
    has_reviewers = any(
        scan_workspace.get_column(name).store.has_reviewers() for name in scan_workspace.table.column_names
    )
    raw_table, updates, logs = scan_workspace.table.reader.train, [], []
    for table, changes, decisions in corrections:
        dataset, is_logged = (
            table.dataset,
            ~np.isin(changes.rows, np.setdiff1d(dropped, changes.dropped_rows)),
        )
        reasons = np.array(changes.reasons, object)[is_logged].tolist()
        update, change_log = build_update_and_log(
            raw_table,
            table.schema.label_codec,
            dataset,
            changes.rows[is_logged],
            changes.labels[is_logged],
            reasons,
            dropped,
        )
        check_trusted_unit(dataset, np.union1d(update.rows, dropped))
        change_log = add_reviewer_columns(change_log, dataset, decisions) if has_reviewers else change_log
        logs.append(
            change_log.insert_column(
                1, pl.Series("column", [dataset.label_name] * len(change_log), pl.String)
            )
        )
        updates += [replace(update, id_column=scan_workspace.table.base.ids.name)] if len(update.rows) else []
    change_log = pl.concat([each for each in logs if len(each)] or logs[:1], how="vertical_relaxed")
    with workspace.open_transaction() as staging:
        draft = staging.stage(output_path)
        require_writer(raw_table, scan_workspace.table.base.file_stamps, draft)(draft, updates, dropped)
        escape_formulas(change_log).write_csv(staging.stage(change_log_path))
    training_counts, evaluation_counts = zip(*unreviewed_counts, strict=True)
    return ApplyResult(
        workspace.settings.source.to_config(),
        output_path,
        change_log_path,
        Counter(change_log["why"]),
        DecisionCounts.from_decisions([]),
        list(dict.fromkeys(notes)),
        None if None in training_counts else sum(training_counts),
        sum(evaluation_counts),
        unit="cell",
    )


def _split_pattern_numbers(summary: dict[str, Any], numbers: Sequence[int]) -> dict[str, list[int]]:
    """Convert the scan's pattern `numbers` to each column's own."""
    columns, numbers_by_column = (
        [pattern["column"] for pattern in summary["patterns"]],
        dict[str, list[int]](),
    )
    for number in numbers:
        if not 1 <= number <= len(columns):
            raise DutiError(
                f"There is no pattern {number}: the scan found {format_count(len(columns), 'pattern')}. "
                "Give the numbers that its report shows."
            )
        numbers_by_column.setdefault(columns[number - 1], []).append(
            columns[:number].count(columns[number - 1])
        )
    return numbers_by_column
