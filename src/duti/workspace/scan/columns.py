"""The ordinary workspace of each scanned column. All of them share the scan's verdicts.sqlite."""

from __future__ import annotations

import hashlib
import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duti.errors import DutiError
from duti.findings.rules.rule import Rule, read_rules, serialize_rules
from duti.io.raw_table import normalize_column_name
from duti.utils.text import format_column_names, quote_value
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.directory import COLUMNS_DIRECTORY, RULES_FILE, SUMMARY_FILE, Workspace
from duti.workspace.rules import read_summary
from duti.workspace.settings import Settings

if TYPE_CHECKING:
    from duti.data.table import Table
    from duti.label_types.cells.loading import ScanTable
    from duti.result import Result

MAX_DIRECTORY_NAME_LENGTH = 40


class ScanWorkspace:
    """The directory of a scan. It loads the table and fits the models at most once for all columns."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._fit_lock = threading.Lock()  # the reviews of several columns may ask at once
        self._results: dict[str, Result] = {}

    @cached_property
    def table(self) -> ScanTable:
        from duti.label_types.cells.loading import load_scan_table

        return load_scan_table(self.workspace.settings.arguments)

    def get_results(self) -> dict[str, Result]:
        """Return each column's result without the stored decisions."""
        from duti.label_types.cells.scanner import Scanner

        settings = self.workspace.settings
        with self._fit_lock:
            if not self._results:
                self._results = Scanner(
                    self.table, settings.seed, read_rules(settings.rules)
                ).compute_results()
        return self._results

    def get_column(self, name: str) -> Workspace:
        """Return the workspace of the column `name`. Its files exist only if `is_written`."""
        workspace = self.workspace
        values = {each.name: getattr(workspace.settings, each.name) for each in fields(Settings)}
        directory = workspace.directory / COLUMNS_DIRECTORY / format_directory_name(name)
        return Workspace(
            directory, replace(_ColumnSettings(**values, scan=self), label=name), workspace.force
        )

    def is_written(self, name: str) -> bool:
        """Return whether a check has written the files of column `name`. It skips one with no findings."""
        return (self.get_column(name).directory / SUMMARY_FILE).exists()

    def resolve_column_name(self, name: str) -> str:
        """Return the scanned column that `name` refers to, or raise `DutiError`."""
        names = list(self.read_summary()["columns"])
        matches = [each for each in names if normalize_column_name(each) == normalize_column_name(name)]
        if name not in names and len(matches) != 1:
            raise DutiError(
                f"The scan has no column {quote_value(name)}. Choose among its {format_column_names(names)}."
            )
        return name if name in names else matches[0]

    def open_column(self, name: str) -> Workspace:
        """Return the workspace of the column that `name` refers to, and write its files if need be."""
        column = self.get_column(self.resolve_column_name(name))
        if not self.is_written(column.settings.label):
            from duti.workspace.check import run_check

            run_check(column)
        return column

    def count_disputes(self, name: str) -> int:
        """Return the number of cells of column `name` on which reviewers disagree."""
        column = self.get_column(name)
        if not (self.is_written(name) and column.store.has_reviewers()):
            return 0
        decisions = load_decisions(column.settings.load_table(), column.store)
        return len(DecisionCounts.from_decisions(decisions).disputes)

    def read_summary(self) -> dict[str, Any]:
        """Return the contents of the scan's own summary.json."""
        return read_summary(self.workspace)

    def serialize_rules(self, names: Sequence[str]) -> str:
        """Return the text of the scan's rules.json: the rules in the files of the columns `names`."""
        paths = {name: self.get_column(name).directory / RULES_FILE for name in names}
        return serialize_rules(
            rule | {"column": name}
            for name, path in paths.items()
            if path.exists()
            for rule in json.loads(path.read_bytes())
            if rule["where"]
        )

    def update_rules(self) -> None:
        """Rewrite the scan's rules.json with the rulings of a review, unless it is an input or was edited."""
        workspace, path = self.workspace, self.workspace.directory / RULES_FILE
        if RULES_FILE in workspace.check_files and workspace.manifest.is_owned(path):
            text = self.serialize_rules(list(self.read_summary()["columns"]))
            with workspace.open_transaction() as staging:
                staging.stage(path).write_text(text, encoding="utf-8")


def select_column(workspace: Workspace, name: str | None) -> Workspace:
    """Return the workspace of a scan's column `name` or, for a check of one label, `workspace` itself."""
    if workspace.settings.is_scan != (name is not None):
        raise DutiError(
            f"{workspace.directory} holds a scan of every column. Choose one with --column."
            if name is None
            else f"{workspace.directory} holds a check of one label. Leave out --column."
        )
    return workspace if name is None else ScanWorkspace(workspace).open_column(name)


@dataclass(frozen=True)
class _ColumnSettings(Settings):
    """The settings of one column, which take the table and the results from `scan`."""

    scan: ScanWorkspace = field(kw_only=True, compare=False)

    def load_table(self) -> Table:
        return self.scan.table.build_table(self.label)[0]

    def run_debug(self, embed_cache: Path | None = None, rules: Sequence[Rule] | None = None) -> Result:
        if rules is not None or self.label not in self.scan.get_results():
            return super().run_debug(embed_cache, rules)
        return self.scan.get_results()[self.label]


def format_directory_name(column_name: str) -> str:
    """Return a name that is safe on any file system, and that differs for each `column_name`.

    >>> format_directory_name("weight_kg"), format_directory_name("../Weight (kg)")
    ('weight_kg', 'weight-kg-a19a6973')
    """
    name = re.sub(r"[^a-z0-9_]+", "-", column_name.lower()).strip("-")[:MAX_DIRECTORY_NAME_LENGTH]
    if name == column_name and "-" not in name:
        return name
    return f"{name or 'column'}-{hashlib.sha256(column_name.encode()).hexdigest()[:8]}"
