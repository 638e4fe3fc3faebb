"""written.json: the record of the files that duti wrote, and may therefore replace or delete."""

import json
import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct, field

from duti.errors import DutiError
from duti.utils.files import (
    StagingArea,
    compute_digest,
    is_same_file,
    open_staging_area,
    try_compute_digest,
    write_atomically,
)
from duti.workspace.migration import find_released_outputs, list_released_results, read_json_object

MANIFEST_FILE = "written.json"
MANIFEST_VERSION = 2
EDITABLE_FILES = ("settings.json", "summary.json")  # replaced even if edited, while they keep their version

_commit_lock = threading.Lock()  # a review commits from several threads


class ManifestRecord(Struct, frozen=True):
    """The content of written.json. File names are relative to the output directory, so that it can move."""

    digests: dict[str, str] = field(name="duti_wrote", default_factory=dict)  # of each output
    pending: dict[str, str] = field(name="pending", default_factory=dict)  # of drafts being renamed
    # The outputs that depend on a check's label type or mode.
    results: list[str] = field(name="results", default_factory=list)
    version: int = field(name="version", default=MANIFEST_VERSION)


@dataclass(frozen=True)
class OutputManifest:
    """A write-ahead log of outputs.

    A draft's digest is recorded before its rename, and the replaced file's is dropped after it, so each
    output is recognised at whatever point the process is killed.
    """

    directory: Path

    def require_writable(self, paths: Iterable[Path], force: bool) -> None:
        """Raise `DutiError` unless each of `paths` is absent or owned. `force` allows any regular file."""
        record = self.read_record()
        for path in paths:
            require_file_or_absent(path)
            if not force:
                self._require_owned(path, record)

    def is_owned(self, path: Path) -> bool:
        """Return whether duti wrote the file or directory `path`, and it has not been edited since."""
        return self._is_owned(path, self.read_record())

    @contextmanager
    def open_transaction(
        self, force: bool = False, results: Collection[str] | None = None, inputs: Collection[Path] = ()
    ) -> Iterator[StagingArea]:
        """Yield a staging area, whose drafts replace their destinations if the block finishes.

        A destination that duti did not write is refused, unless it equals its draft or `force` is set.
        A check names its `results`: unedited earlier results are then deleted, except for `inputs`.
        """
        with open_staging_area() as staging:
            yield staging
            with _commit_lock:
                self._commit(staging, force, results, inputs)

    def _commit(
        self, staging: StagingArea, force: bool, results: Collection[str] | None, inputs: Collection[Path]
    ) -> None:
        """Record the drafts' digests, delete stale results, rename the drafts, and update the record."""
        record = self.read_record()
        pending = {
            self._get_relative_name(path): compute_digest(draft)
            for path, draft in staging.staged_paths.items()
        }
        for path in () if force else staging.staged_paths:
            if try_compute_digest(path) != pending[self._get_relative_name(path)]:
                self._require_owned(path, record)
        # Keep the digests of the renames that a killed process completed.
        digests = record.digests | {
            name: digest
            for name, digest in record.pending.items()
            if try_compute_digest(self.directory / name) == digest
        }
        earlier_results = [name for name in record.results if name not in pending]
        record = ManifestRecord(digests, pending, [*earlier_results, *(results or ())])
        self._write_record(record)
        if results is not None:
            for path in (self.directory / name for name in earlier_results):
                is_stale = path.parent == self.directory and not _contains_any(path, inputs)
                if is_stale and self._is_owned(path, record):
                    staging.remove(path)
            record = msgspec.structs.replace(record, results=list(results))
        staging.commit()
        self._write_record(ManifestRecord(digests | pending, {}, record.results))

    def read_record(self) -> ManifestRecord:
        """Read written.json, migrating a directory of a released format on first use."""
        stored = read_json_object(self.directory / MANIFEST_FILE)
        with suppress(msgspec.ValidationError):
            if stored.get("version") == MANIFEST_VERSION:
                return msgspec.convert(stored, ManifestRecord)
        listed_digests = stored["duti_wrote"] if isinstance(stored.get("duti_wrote"), dict) else {}
        unlisted = [path for path in find_released_outputs(self.directory) if path.name not in listed_digests]
        digests = {path.name: compute_digest(path) for path in unlisted} | listed_digests
        record = ManifestRecord(digests, {}, list_released_results(digests))
        if digests and (listed_digests or not os.path.lexists(self.directory / MANIFEST_FILE)):
            self._write_record(record, unlisted)
        return record

    def _write_record(self, record: ManifestRecord, sources: Iterable[Path] = ()) -> None:
        """Write written.json. Skip a read-only directory, since `apply` may still write elsewhere."""
        if os.access(self.directory, os.W_OK) or not self.directory.exists():
            with write_atomically(self.directory / MANIFEST_FILE, sources) as draft:
                draft.write_text(json.dumps(msgspec.to_builtins(record), indent=2) + "\n", encoding="utf-8")

    def _is_owned(self, path: Path, record: ManifestRecord) -> bool:
        name = self._get_relative_name(path)
        if name == MANIFEST_FILE:
            return "duti_wrote" in read_json_object(path)
        digests = [
            listed_digests[name]
            for listed_digests in (record.digests, record.pending)
            if name in listed_digests
        ]
        if digests and name in EDITABLE_FILES:
            return "version" in read_json_object(path)
        return bool(digests) and try_compute_digest(path) in digests

    def _require_owned(self, path: Path, record: ManifestRecord) -> None:
        if os.path.lexists(path) and not self._is_owned(path, record):
            is_listed = self._get_relative_name(path) in record.digests
            cause = "has changed since duti wrote it" if is_listed else "was not written by duti"
            raise DutiError(f"{path} {cause}. Move it, choose another path, or pass --force to replace it.")

    def _get_relative_name(self, path: Path) -> str:
        real_path = Path(os.path.realpath(path.parent), path.name)
        return Path(os.path.relpath(real_path, os.path.realpath(self.directory))).as_posix()


def require_file_or_absent(path: Path) -> None:
    """Raise `DutiError` if `path` is a directory or a special file, such as a pipe."""
    if os.path.exists(path) and not os.path.isfile(path):
        description = "a directory" if os.path.isdir(path) else "not a file"
        raise DutiError(f"{path} is {description}, so duti cannot write there. Choose another path.")


def _contains_any(path: Path, inputs: Iterable[Path]) -> bool:
    """Return whether `path` is one of `inputs`, or a directory that contains one."""
    return any(
        is_same_file(path, input_path) or input_path.resolve().is_relative_to(path.resolve())
        for input_path in inputs
    )
