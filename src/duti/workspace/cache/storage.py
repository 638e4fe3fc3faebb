"""Reading and writing shown.npz: the findings as `duti check` or a review last showed them.

The archive has three JSON members: "shown" (the format version), "head" and "body". In the JSON, a numeric
array is the name of another member, and an object array is a list, so nothing is pickled. The text is
written by `json`, which unlike msgspec keeps NaN and the surrogates of undecodable file names.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import msgspec
import numpy as np

from duti.errors import DutiError
from duti.workspace.cache.entry import CacheBody, CacheHeader, StaleCacheError
from duti.workspace.cache.schema import BodyRecord, HeaderRecord
from duti.workspace.directory import CACHE_FILE, Workspace
from duti.workspace.migration import migrate_cache_members

FORMAT_VERSION = 2  # incremented, with a migration, when a key is removed or changes its meaning
READ_ERRORS = (OSError, EOFError, BadZipFile, AttributeError, KeyError, TypeError, ValueError, RecursionError)

Record = TypeVar("Record", HeaderRecord, BodyRecord)


def write_cache(path: Path, header: CacheHeader, body: CacheBody) -> None:
    """Write the archive to `path`, which is a staged draft."""
    members: dict[str, Any] = {}

    def encode_numpy(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic) or value.dtype == object:
            return value.tolist()
        name = f"array {len(members)}"
        members[name] = value
        return name

    documents = {
        "shown": FORMAT_VERSION,
        "head": HeaderRecord.from_header(header),
        "body": BodyRecord.from_body(body),
    }
    for name, document in msgspec.to_builtins(documents, enc_hook=encode_numpy).items():
        members[name] = np.bytes_(json.dumps(document))
    _write_members(path, members)


def read_cache_header(workspace: Workspace) -> CacheHeader:
    """Return the header, or raise `StaleCacheError`.

    An input with unchanged size and modification time is not hashed. That is safe for a review, whose
    verdicts identify their rows by fingerprint.
    """
    with _open_members(workspace) as members:
        header = _decode_document(members, "head", HeaderRecord).to_header()
        _require_same_inputs(header, workspace, trust_stamps=True)
        return header


def read_cache(workspace: Workspace) -> tuple[CacheHeader, CacheBody]:
    """Return the header and the body, or raise `StaleCacheError`. Every input is hashed."""
    with _open_members(workspace) as members:
        header = _decode_document(members, "head", HeaderRecord).to_header()
        _require_same_inputs(header, workspace, trust_stamps=False)
        return header, _decode_document(members, "body", BodyRecord).to_body()


@contextmanager
def _open_members(workspace: Workspace) -> Iterator[Mapping[str, Any]]:
    """Yield the archive's members in the current format. Read errors become `StaleCacheError`."""
    path = workspace.directory / CACHE_FILE
    if not path.exists():
        raise StaleCacheError(f"{workspace.directory} holds no stored findings", workspace)
    try:
        with np.load(path, allow_pickle=False) as archive:
            version = json.loads(archive["shown"].item())
            if version == FORMAT_VERSION:
                yield archive
                return
            if version != 1:
                raise StaleCacheError(f"{path} is from another release of duti", workspace)
            members = migrate_cache_members(archive)
        yield members
        # Saved only once it has been decoded. A read-only directory is migrated in memory on each read.
        with suppress(DutiError), workspace.open_transaction() as staging:
            _write_members(staging.stage(path, workspace.settings.input_paths), members)
    except StaleCacheError:
        raise
    except READ_ERRORS as error:
        raise StaleCacheError(f"{path} cannot be read", workspace) from error


def _write_members(path: Path, members: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        np.savez(file, **members)


def _decode_document(members: Mapping[str, Any], name: str, record_type: type[Record]) -> Record:
    def decode_array(_: type, value: Any) -> Any:
        return members[value] if isinstance(value, str) else np.array(value, object)

    return msgspec.convert(json.loads(members[name].item()), record_type, dec_hook=decode_array)


def _require_same_inputs(header: CacheHeader, workspace: Workspace, trust_stamps: bool) -> None:
    if change := header.key.describe_change(workspace.settings, trust_stamps):
        raise StaleCacheError(change, workspace)
