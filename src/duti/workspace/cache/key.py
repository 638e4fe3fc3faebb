"""The cache key: the settings and the input digests that the cached findings were computed from."""

from dataclasses import dataclass, replace
from typing import Self

from duti.io.paths import get_file_stamp
from duti.io.sources.base import Source
from duti.workspace.settings import Settings
from duti.workspace.settings_json import SettingsRecord


@dataclass(frozen=True)
class InputVersion:
    """The state of one input."""

    stamp: tuple[int, int] | None  # size and modification time
    digest: str


@dataclass(frozen=True)
class CacheKey:
    """What the findings depend on. It holds no path, since the output directory may be moved."""

    options: SettingsRecord  # with "" for each path
    versions: tuple[InputVersion, ...]  # in the order of `Settings.input_sources`

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Compute the key. Call it before loading the inputs, so that an edit in between invalidates it."""
        versions = (
            InputVersion(get_file_stamp(source.path) if source.path else None, _compute_fingerprint(source))
            for source in settings.input_sources
        )
        return cls(_encode_options(settings), tuple(versions))

    @property
    def digests(self) -> list[str]:
        return [version.digest for version in self.versions]

    def with_settings(self, settings: Settings) -> Self:
        """Return the key of other `settings` with the same inputs, which are not hashed again."""
        return replace(self, options=_encode_options(settings))

    def describe_change(self, settings: Settings, trust_stamps: bool) -> str | None:
        """Return what has changed since the key was computed, or None if nothing has.

        With `trust_stamps`, a file with the same size and modification time is not hashed.
        """
        if self.options != _encode_options(settings):
            return "The settings have changed since the check"
        for source, version in zip(settings.input_sources, self.versions, strict=True):
            path = source.path
            is_unmodified = trust_stamps and path and path.is_file() and get_file_stamp(path) == version.stamp
            if not is_unmodified and _compute_fingerprint(source) != version.digest:
                return f"{source.name} has changed since the check"
        return None


def _encode_options(settings: Settings) -> SettingsRecord:
    return SettingsRecord.from_settings(settings, encode_path=lambda _: "")


def _compute_fingerprint(source: Source) -> str:
    """Return the fingerprint, or "" if `source` is unreadable: the loader then raises a better error."""
    try:
        return source.compute_fingerprint()
    except OSError:
        return ""
