"""The output directory: its file names, its overwrite protection and its permissions."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.rules.rule import Rule
from duti.io.raw_table import normalize_column_name
from duti.label_types.capabilities import Operation, check_capabilities
from duti.report.formatting import format_apply_command, format_review_command
from duti.result import Result
from duti.utils.files import StagingArea, apply_umask, check_no_overwrite, compute_umask, is_same_file
from duti.workspace.decisions.store import DecisionStore
from duti.workspace.manifest import MANIFEST_FILE, OutputManifest, require_file_or_absent
from duti.workspace.migration import migrate_settings
from duti.workspace.row_order import check_row_order
from duti.workspace.settings import Settings, format_check_command
from duti.workspace.settings_json import read_settings

FINDINGS_FILE = "findings.csv"
FINDINGS_DIRECTORY = "findings"  # Parquet files, written by a check on Dask
COLUMNS_DIRECTORY = "columns"  # of a scan, with an output directory for each column
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
RULES_FILE = "rules.json"
ACCEPTED_RULES_FILE = "rules.accepted.json"
SETTINGS_FILE = "settings.json"
ROW_ORDER_FILE = "row-order.npz"
CACHE_FILE = "shown.npz"
VERDICTS_FILE = "verdicts.sqlite"
EMBEDDING_CACHE_FILE = "sentence-vectors.npz"
LABEL_STUDIO_TASKS_FILE = "label-studio-tasks.json"
LABEL_STUDIO_CONFIG_FILE = "label-studio-config.xml"
CHECK_FILES = (
    FINDINGS_FILE,
    SUMMARY_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    ROW_ORDER_FILE,
    CACHE_FILE,
    RULES_FILE,
    MANIFEST_FILE,
)
RESERVED_FILES = (
    *CHECK_FILES,
    ACCEPTED_RULES_FILE,
    VERDICTS_FILE,
    EMBEDDING_CACHE_FILE,
    LABEL_STUDIO_TASKS_FILE,
    LABEL_STUDIO_CONFIG_FILE,
)


@dataclass(frozen=True)
class Workspace:
    """An output directory, with the settings of the check that writes or wrote it."""

    directory: Path
    settings: Settings
    force: bool = False  # replace files that duti did not write; never an input

    @classmethod
    def open(cls, directory: Path, force: bool = False) -> "Workspace":
        """Open a `directory` that `duti check` has written, migrating it if it has a released format."""
        settings = read_settings(directory / SETTINGS_FILE)
        if missing_paths := [path for path in settings.input_paths if not os.path.exists(path)]:
            raise DutiError(
                f"{missing_paths[0]} is no longer there. Put it back, or check it where it is now, "
                f"with --out {shlex.quote(str(directory.absolute()))}; verdicts are kept."
            )
        workspace = cls(directory, settings, force)
        workspace.manifest.read_record()  # migrates written.json
        if migrated_text := migrate_settings(directory / SETTINGS_FILE):
            with suppress(DutiError), workspace.open_transaction() as staging:  # it may be read-only
                draft = staging.stage(directory / SETTINGS_FILE, settings.input_paths)
                draft.write_text(migrated_text, encoding="utf-8")
        return workspace

    def load_table(self) -> Table:
        """Load the table, without stored decisions and without fitting a model."""
        self.store.verify()
        table = self.settings.load_table()
        check_row_order(self.directory / ROW_ORDER_FILE, table, self.settings, include_vectors=False)
        return table

    def run_debug(self, rules: Sequence[Rule] | None = None) -> Result:
        """Return the result without stored decisions. `rules`, if given, replace the rules file."""
        self.store.verify()
        result = self.settings.run_debug(self.directory / EMBEDDING_CACHE_FILE, rules)
        check_row_order(self.directory / ROW_ORDER_FILE, result.table, self.settings)
        if self.settings.explain:
            from duti.workspace.explain import attach_explanation

            return attach_explanation(result, self.settings, self.store)
        return result

    def check_capabilities(self, *operations: Operation) -> None:
        """Raise `DutiError` if the label type or the source does not support the settings or `operations`."""
        check_capabilities(self.settings.arguments, *operations, review_command=self.review_command)

    def validate_directory(self) -> None:
        """Raise `DutiError` unless a check may write all of its files."""
        if self.directory.is_file():
            raise DutiError(f"{self.directory} is a file. Give --out the name of a directory.")
        check_no_overwrite(
            [self.directory / VERDICTS_FILE, self.directory / EMBEDDING_CACHE_FILE], self.settings.input_paths
        )
        self.require_writable(*self.check_files)

    def require_outside_inputs(self, paths: Sequence[Path]) -> None:
        """Raise `DutiError` if one of `paths` would be read as a part of an input, such as a shard."""
        for source, path in product(self.settings.input_sources, paths):
            if source.contains(path):
                raise DutiError(f"Writing {path} would mix with the table. Choose another path.")

    @property
    def check_files(self) -> list[str]:
        """The files that a check writes. This excludes rules.json if it was passed as --rules."""
        is_rules_input = self.settings.rules and is_same_file(
            self.settings.rules, self.directory / RULES_FILE
        )
        return [name for name in CHECK_FILES if not (is_rules_input and name == RULES_FILE)]

    def require_writable(self, *names: str) -> None:
        """Raise `DutiError` unless the files `names` in the output directory may be written."""
        paths = [self.directory / name for name in names]
        check_no_overwrite(paths, self.settings.input_paths)
        self.require_outside_inputs(paths)
        self.manifest.require_writable(paths, self.force)

    def require_writable_outputs(self, paths: Sequence[Path]) -> None:
        """Raise `DutiError` unless `paths`, which the user chose, may be written."""
        self.validate_output_paths(paths)
        self.manifest.require_writable(paths, self.force)

    def validate_output_paths(self, paths: Sequence[Path]) -> None:
        """Reject user-chosen `paths` that even --force may not write. The transaction checks the rest."""
        check_no_overwrite(paths, self.settings.input_paths)
        self.require_outside_inputs(paths)
        check_no_overwrite(
            paths, [self.directory / name for name in RESERVED_FILES], "one of duti's own files"
        )
        self.require_writable(MANIFEST_FILE)
        for path in paths:
            require_file_or_absent(path)

    def open_transaction(self, results: Collection[str] | None = None) -> AbstractContextManager[StagingArea]:
        """Return the context in which outputs are written. See `OutputManifest.open_transaction`."""
        return self.manifest.open_transaction(self.force, results, self.settings.input_paths)

    @contextmanager
    def restrict_permissions(self, other_directory: Path | None = None) -> Iterator["Workspace"]:
        """Set the process's umask so that no new file is more readable than the inputs.

        `other_directory` is a second directory that the command writes to.
        """
        input_paths = self.settings.input_paths
        source_paths = [
            *input_paths,
            *(entry for path in input_paths if path.is_dir() for entry in path.rglob("*")),
        ]
        umask = compute_umask(source_paths, self.directory) | compute_umask(
            source_paths, other_directory or self.directory
        )
        for name in (VERDICTS_FILE, EMBEDDING_CACHE_FILE):  # updated in place, so the umask misses them
            with suppress(OSError):
                apply_umask(self.directory / name, umask)
        previous_umask = os.umask(0o077)
        os.umask(previous_umask | umask)
        try:
            yield self
        finally:
            os.umask(previous_umask)

    @property
    def root_directory(self) -> Path:
        """The directory that the check was given: for a column of a scan, the scan's."""
        is_column = self.settings.all_columns and not self.settings.is_scan
        return Path(os.path.normpath(self.directory / ".." / "..")) if is_column else self.directory

    @property
    def store(self) -> DecisionStore:
        return DecisionStore(self.root_directory / VERDICTS_FILE, normalize_column_name(self.settings.label))

    @property
    def apply_command(self) -> str:
        return format_apply_command(self.root_directory, self.settings.corrected_path_template)

    @property
    def review_command(self) -> str:
        return format_review_command(self.root_directory)

    @property
    def check_command(self) -> str:
        return format_check_command(self.settings, self.root_directory)

    @property
    def manifest(self) -> OutputManifest:
        return OutputManifest(self.directory)
