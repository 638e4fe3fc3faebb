"""`duti check`: debug a table and write the findings, the summary and the report."""

import logging
from dataclasses import replace
from pathlib import Path

from duti.io.spreadsheet import write_escaped_csv
from duti.report import render
from duti.report.contents import build_report_contents
from duti.workspace.backends.base import CheckOutcome
from duti.workspace.backends.registry import get_backend
from duti.workspace.cache.entry import CacheHeader
from duti.workspace.cache.key import CacheKey
from duti.workspace.cache.storage import write_cache
from duti.workspace.directory import (
    CACHE_FILE,
    REPORT_FILE,
    ROW_ORDER_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    Workspace,
)
from duti.workspace.row_order import RowOrder
from duti.workspace.rules import build_rules_files
from duti.workspace.settings_json import encode_settings
from duti.workspace.summary_json import encode_summary

log = logging.getLogger(__name__)


def run_check(workspace: Workspace) -> CheckOutcome:
    """Fit the detector, apply the stored decisions, and write every output file."""
    validate_check(workspace)
    cache_key = CacheKey.from_settings(workspace.settings)
    with get_backend(workspace).run_detector() as outcome:
        write_outputs(workspace, outcome, cache_key)
    return outcome


def validate_check(workspace: Workspace) -> None:
    """Raise `DutiError` unless the settings are supported, and the check may write its files."""
    workspace.check_capabilities()
    workspace.validate_directory()


def rewrite_outputs(workspace: Workspace, outcome: CheckOutcome) -> None:
    """Update the findings, the summary and the report with the result of a review."""
    workspace.validate_directory()
    write_outputs(workspace, outcome)


def save_cache(workspace: Workspace, cache_key: CacheKey, outcome: CheckOutcome) -> None:
    """Write shown.npz with the findings that a review is about to show."""
    workspace.require_writable(CACHE_FILE)
    with workspace.open_transaction() as staging:
        draft = staging.stage(workspace.directory / CACHE_FILE, workspace.settings.input_paths)
        _write_cache(draft, workspace, cache_key, outcome)


def _write_cache(draft: Path, workspace: Workspace, cache_key: CacheKey, outcome: CheckOutcome) -> None:
    shortlist, body = outcome.build_cache_entry()
    used_decisions = workspace.store.list_signatures(outcome.used_decision_ids)
    write_cache(draft, CacheHeader(cache_key, used_decisions, shortlist), body)


def write_outputs(workspace: Workspace, outcome: CheckOutcome, cache_key: CacheKey | None = None) -> None:
    """Write the outputs in one transaction.

    Only a check passes `cache_key`. It also writes settings.json, row-order.npz and shown.npz.
    """
    log.info("Writing the report")
    directory, settings = workspace.directory, workspace.settings
    findings_name = get_backend(workspace).findings_name
    extra_frames = {extra.file_name: extra.frame for extra in outcome.extra_tables}
    pages = {f"{Path(extra.file_name).stem}.html": extra.page for extra in outcome.extra_tables if extra.page}
    workspace.require_writable(*extra_frames, *pages)
    texts = {SETTINGS_FILE: encode_settings(settings, directory)} if cache_key else {}
    texts |= _render_texts(workspace, outcome) | pages
    with workspace.open_transaction(results=[findings_name, *pages, *extra_frames]) as staging:
        for name, text in texts.items():
            staging.stage(directory / name).write_text(text, encoding="utf-8")
        outcome.write_findings(staging.stage(directory / findings_name))
        for name, frame in extra_frames.items():
            write_escaped_csv(frame, staging.stage(directory / name))
        if not cache_key:
            return
        if not outcome.is_sample and (row_order := RowOrder.from_table(outcome.unreviewed_table, settings)):
            row_order.save(staging.stage(directory / ROW_ORDER_FILE))
        _write_cache(staging.stage(directory / CACHE_FILE), workspace, cache_key, outcome)
        if outcome.is_sample:
            # The old cache is removed first and the new one is renamed last, so that `apply` never pairs a
            # cache with the stored findings of another check.
            workspace.require_writable(*workspace.check_files)
            staging.remove(directory / CACHE_FILE)


def _render_texts(workspace: Workspace, outcome: CheckOutcome) -> dict[str, str]:
    """Return the text of the summary, the report and the rules files, by file name."""
    table, summary, notes = outcome.table, outcome.summary, outcome.notes
    contents = replace(
        build_report_contents(table, outcome.findings, summary, notes),
        name=outcome.table_name,
        output_directory=workspace.root_directory,
        train_path=workspace.settings.corrected_path_template,
        extra_tables=outcome.extra_tables,
        team_notes=outcome.decision_counts.team_notes,
    )
    return {
        SUMMARY_FILE: encode_summary(
            outcome.table_name, table.dataset, summary, outcome.decision_counts, notes, outcome.extra_tables
        ),
        REPORT_FILE: render.render_report(contents),
        **build_rules_files(workspace, summary),
    }
