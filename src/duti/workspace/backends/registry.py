"""The choice of a backend."""

from contextlib import suppress
from pathlib import Path

from duti.errors import DutiError
from duti.workspace.backends.base import Backend
from duti.workspace.backends.dask import DaskBackend
from duti.workspace.backends.in_memory import InMemoryBackend
from duti.workspace.directory import SETTINGS_FILE, Workspace
from duti.workspace.settings import Settings
from duti.workspace.settings_json import read_settings


def get_backend(workspace: Workspace) -> Backend:
    """Return the backend for the source of `workspace`."""
    return DaskBackend(workspace) if workspace.settings.source.is_partitioned else InMemoryBackend(workspace)


def requires_dask(settings: Settings, output_directory: Path) -> bool:
    """Return whether a check with `settings` runs on Dask.

    Shards stay there once they were checked there, since only that backend finds their verdicts' rows.
    """
    source = settings.source
    if settings.scheduler is not None or source.requires_dask:
        return True
    with suppress(DutiError):
        earlier = read_settings(output_directory / SETTINGS_FILE)
        is_same_check = earlier.label == settings.label and earlier.source.name == source.name
        return earlier.partitioned and source.writes_directory and is_same_check
    return False
