"""Safe file output: atomic writes, permissions inherited from the inputs, digests, and overwrite checks."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import socket
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from duti.errors import DutiError

REMEDY_BY_ERRNO: dict[int | None, str] = {
    errno.ENOSPC: "Free some space or choose another path.",
    # On Windows, Excel locks the files that it has open.
    errno.EACCES: "Close it if another program has it open, or choose another path.",
}
STAGING_PREFIX = ".duti-draft-"


class StagingArea:
    """Files and directories that are written in a hidden directory, then renamed to their destinations."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.staged_paths: dict[Path, Path] = {}  # by destination, in commit order
        self.current_path = Path()  # the destination that an `OSError` is reported for
        self._cleanup = cleanup
        self._directories: dict[Path, Path] = {}
        self._umasks: dict[Path, int] = {}

    def stage(self, path: Path, source_paths: Iterable[Path] = ()) -> Path:
        """Return the temporary path at which to write `path`. It has the same name, and does not exist yet.

        The new file will be no more readable than `source_paths`, or than the file that it replaces.
        """
        self.current_path, parent = path, path.parent
        if parent not in self._directories:
            self._directories[parent] = self._cleanup.enter_context(_create_staging_directory(parent))
        self._umasks[path] = compute_umask([*source_paths, path], parent)
        apply_umask(self._directories[parent], self._umasks[path])
        self.staged_paths[path] = self._directories[parent] / path.name
        return self.staged_paths[path]

    def commit(self) -> None:
        """Flush every staged file to disk, then rename each to its destination."""
        for path, staged_path in self.staged_paths.items():
            self.current_path = path
            apply_umask(staged_path, self._umasks[path])
            for file in filter(Path.is_file, [staged_path, *staged_path.rglob("*")]):
                _flush_to_disk(file)
        for path, staged_path in self.staged_paths.items():
            self.current_path = path
            if staged_path.is_dir():  # a rename cannot replace a directory
                self.remove(path)
            staged_path.replace(path)

    def remove(self, path: Path) -> None:
        """Delete a file or a directory, if it exists, with one rename."""
        if os.path.lexists(path):
            path.replace(self._cleanup.enter_context(_create_staging_directory(path.parent)) / path.name)


@contextmanager
def open_staging_area() -> Iterator[StagingArea]:
    """Yield a staging area, and on exit delete whatever was not committed. `OSError` becomes `DutiError`."""
    with ExitStack() as cleanup:
        staging = StagingArea(cleanup)
        try:
            yield staging
        except OSError as error:
            raise _make_write_error(staging.current_path, error) from error


@contextmanager
def write_atomically(path: Path, source_paths: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds. See `StagingArea.stage`."""
    with open_staging_area() as staging:
        (staged_path := staging.stage(path, source_paths)).touch()
        yield staged_path
        staging.commit()


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new, locked directory in `parent`, after deleting those that killed processes left there."""
    # A network file system may not share locks between hosts, so each host deletes only its own.
    prefix = f"{STAGING_PREFIX}{zlib.crc32(socket.gethostname().encode()):08x}-"
    for abandoned in parent.glob(f"{prefix}*"):
        with try_lock(abandoned, blocking=False) as is_locked:
            if is_locked:
                shutil.rmtree(abandoned, ignore_errors=True)
    while True:
        (directory := parent / f"{prefix}{secrets.token_hex(4)}").mkdir(parents=True)
        with try_lock(directory, blocking=True):
            if directory.exists():  # otherwise another process deleted it as abandoned before it was locked
                try:
                    yield directory
                finally:
                    shutil.rmtree(directory, ignore_errors=True)
                return


@contextmanager
def try_lock(path: Path, blocking: bool, is_shared: bool = False) -> Iterator[bool]:
    """Yield whether a lock on `path` was acquired. The system releases it if the process dies."""
    is_locked = False
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                cleanup.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                mode = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
                fcntl.flock(descriptor, mode | (0 if blocking else fcntl.LOCK_NB))
                is_locked = True
        yield is_locked


def apply_umask(path: Path, umask: int) -> None:
    """Clear the permission bits `umask` of `path`."""
    if (mode := stat.S_IMODE(path.stat().st_mode)) & umask:
        path.chmod(mode & ~umask)


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _make_write_error(path: Path, error: OSError) -> DutiError:
    """Return the error for a failed write, which names the destination and not the staging directory."""
    remedy = REMEDY_BY_ERRNO.get(error.errno, "Choose another path.")
    destination = Path(*(part for part in path.parts if not part.startswith(STAGING_PREFIX)))
    return DutiError(f"Cannot write {destination}: {error.strerror or error}. {remedy}")


def compute_umask(source_paths: Iterable[Path], output_directory: Path) -> int:
    """Return the umask that makes a new file in `output_directory` no more readable than `source_paths`."""
    umask = 0
    for status in (path.stat() for path in source_paths if os.path.exists(path)):
        is_public = status.st_mode & stat.S_IROTH
        if not is_public:
            umask |= stat.S_IRWXO
        if not status.st_mode & stat.S_IRGRP or not (
            is_public or status.st_gid == _get_new_file_gid(output_directory)
        ):
            umask |= stat.S_IRWXG
    return umask


def _get_new_file_gid(directory: Path) -> int:
    """Return the group that a new file in `directory` gets. `directory` need not exist yet."""
    status = next(filter(os.path.exists, [directory, *directory.absolute().parents])).stat()
    return status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of a file, or of the names and files in a directory."""
    if path.is_dir():
        entries = [(entry.name, try_compute_digest(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(entries).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def try_compute_digest(path: Path) -> str | None:
    """Return `compute_digest(path)`, or None if `path` is unreadable, special or a link to a directory."""
    with suppress(OSError):
        if path.is_file() or (path.is_dir() and not path.is_symlink()):
            return compute_digest(path)
    return None


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths, which need not exist, refer to one file."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def check_no_overwrite(
    output_paths: Iterable[Path], protected_paths: Iterable[Path], description: str = "an input"
) -> None:
    """Raise `DutiError` if an output is one of `protected_paths`, which `description` names."""
    protected_paths = list(protected_paths)
    for output_path in output_paths:
        if any(is_same_file(output_path, path) for path in protected_paths):
            raise DutiError(f"Writing {output_path} would overwrite {description}. Choose another path.")
