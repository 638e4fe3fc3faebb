"""`duti check --all-columns`: scan the table, and write the outputs of the scan and of its columns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from duti.io.spreadsheet import write_escaped_csv
from duti.label_types.cells.result import Scan
from duti.report.leakage import LeakageTable, build_unlabeled_leakage_table
from duti.report.scan import ScanSummary, render_scan_report
from duti.utils.text import quote_value
from duti.workspace.backends.in_memory import PROBABILITY_DECIMALS, CheckResult
from duti.workspace.cache.key import CacheKey
from duti.workspace.check import validate_check, write_outputs
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.directory import FINDINGS_FILE, REPORT_FILE, RULES_FILE, SETTINGS_FILE, SUMMARY_FILE
from duti.workspace.scan.columns import ScanWorkspace
from duti.workspace.settings_json import encode_settings
from duti.workspace.summary_json import encode_summary


@dataclass(frozen=True)
class ScanOutcome:
    """What a scan found, with the stored decisions applied."""

    summary: ScanSummary
    notes: list[str]
    leakage: LeakageTable | None  # None without splits

    @property
    def extra_tables(self) -> list[LeakageTable]:
        return [self.leakage] if self.leakage else []


def run_scan(scan_workspace: ScanWorkspace) -> ScanOutcome:
    """Scan the table, apply the stored decisions, and write every output file."""
    workspace = scan_workspace.workspace
    validate_check(workspace)
    cache_key, outcomes = CacheKey.from_settings(workspace.settings), dict[str, CheckResult]()
    for name in scan_workspace.get_results():
        column = scan_workspace.get_column(name)
        unreviewed_result = column.run_debug()
        decisions = load_decisions(unreviewed_result.table, column.store)
        outcomes[name] = outcome = CheckResult.from_decisions(unreviewed_result, decisions)
        has_findings = outcome.summary.has_corrections or outcome.summary.suspected
        if has_findings or decisions or scan_workspace.is_written(name):
            column.validate_directory()
            write_outputs(column, outcome, cache_key.with_settings(column.settings))

    notes = [
        *scan_workspace.table.notes,
        *(
            f"Column {quote_value(name)}: {note}"
            for name, outcome in outcomes.items()
            for note in (*outcome.decision_counts.notes, *outcome.table.dataset.notes)
        ),
    ]
    base = scan_workspace.table.base
    leakage = build_unlabeled_leakage_table(base) if base.dataset.splits else None
    summary = ScanSummary.from_summaries({name: outcome.summary for name, outcome in outcomes.items()})
    scan_outcome = ScanOutcome(summary, notes, leakage)
    _write_scan_outputs(scan_workspace, outcomes, scan_outcome, cache_key)
    return scan_outcome


def _write_scan_outputs(
    scan_workspace: ScanWorkspace,
    outcomes: Mapping[str, CheckResult],
    outcome: ScanOutcome,
    cache_key: CacheKey,
) -> None:
    workspace, summary = scan_workspace.workspace, outcome.summary
    directory, settings = workspace.directory, workspace.settings
    cells = Scan({name: each.result for name, each in outcomes.items()}).to_polars()
    directories = {
        name: scan_workspace.get_column(name).directory.relative_to(directory).as_posix()
        for name in outcomes
        if scan_workspace.is_written(name)
    }
    document = _encode_summary(outcomes, outcome, directories) | {"inputs": cache_key.digests}
    texts = {
        SETTINGS_FILE: encode_settings(settings, directory),
        SUMMARY_FILE: json.dumps(document, indent=2, allow_nan=False, default=str) + "\n",
        REPORT_FILE: render_scan_report(
            scan_workspace.table.base.name,
            summary,
            cells,
            outcome.notes,
            outcome.leakage,
            {name: f"{path}/{REPORT_FILE}" for name, path in directories.items()},
            directory,
            settings.corrected_path_template,
        ),
    }
    if RULES_FILE in workspace.check_files:
        texts[RULES_FILE] = scan_workspace.serialize_rules(list(summary.columns))
    extra_frames = {extra.file_name: extra.frame for extra in outcome.extra_tables}
    workspace.require_writable(*extra_frames)
    with workspace.open_transaction(results=[FINDINGS_FILE, *extra_frames]) as staging:
        for name, frame in extra_frames.items():
            write_escaped_csv(frame, staging.stage(directory / name))
        for name, text in texts.items():
            staging.stage(directory / name).write_text(text, encoding="utf-8")
        rounded = cells.with_columns(pl.col("probability").round(PROBABILITY_DECIMALS))
        write_escaped_csv(rounded, staging.stage(directory / FINDINGS_FILE))


def _encode_summary(
    outcomes: Mapping[str, CheckResult], outcome: ScanOutcome, directories: Mapping[str, str]
) -> dict[str, Any]:
    """Return the document of summary.json, with each column's own summary under `columns`."""
    columns = {}
    for name in outcome.summary.columns:
        each = outcomes[name]
        text = encode_summary(
            each.table_name, each.table.dataset, each.summary, each.decision_counts, each.notes
        )
        columns[name] = json.loads(text) | {"directory": directories.get(name)}
    patterns = [
        pattern | {"column": name} for name, column in columns.items() for pattern in column["patterns"]
    ]
    first = next(iter(columns.values()))
    return {
        **{key: first[key] for key in ("version", "duti", "table", "rows")},
        "status": outcome.summary.status,
        "headline": outcome.summary.headline,
        "alarms": outcome.summary.alarms,
        "flagged": outcome.summary.flagged_count,
        "patterns": [pattern | {"number": number} for number, pattern in enumerate(patterns, 1)],
        "leakage": outcome.leakage and outcome.leakage.counts,
        "columns": columns,
        "notes": outcome.notes,
    }
