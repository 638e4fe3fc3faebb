"""settings.json: the stored form of `Settings`.

Each `name=` is part of the stored format, so an attribute can be renamed freely but a key cannot.
A new key needs a default, which must describe what the releases without that key did.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct, field

from duti.data.dataset import Task
from duti.errors import DutiError
from duti.io.options import ANY_LABEL, ReadOptions
from duti.io.paths import is_url
from duti.io.sources.base import Source
from duti.workspace.settings import ExplainSettings, Settings

FORMAT_VERSION = 1


class _ReadOptionsRecord(Struct, forbid_unknown_fields=True):
    encoding: str | None = field(name="encoding", default=None)
    sheet: str | None = field(name="sheet", default=None)
    trusted_sheet: str | None = field(name="trusted_sheet", default=None)
    separator: str | None = field(name="separator", default=None)
    header_row: int | None = field(name="header_row", default=None)
    decimal: str | None = field(name="decimal", default=None)
    day_first: bool | None = field(name="day_first", default=None)
    missing: tuple[str, ...] | None = field(name="missing", default=None)
    match_case: bool | None = field(name="match_case", default=None)
    # The releases without this key accepted every trusted label.
    new_labels: tuple[str, ...] = field(name="new_labels", default=(ANY_LABEL,))
    split: str | bool | None = field(name="split", default=None)
    table: str | None = field(name="table", default=None)
    trusted_table: str | None = field(name="trusted_table", default=None)

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self:
        return cls(
            options.encoding,
            options.sheet,
            options.trusted_sheet,
            options.separator,
            options.header_row,
            options.decimal,
            options.day_first,
            options.missing,
            options.match_case,
            options.new_labels,
            options.split,
            options.table,
            options.trusted_table,
        )

    def to_options(self) -> ReadOptions:
        return ReadOptions(
            encoding=self.encoding,
            sheet=self.sheet,
            trusted_sheet=self.trusted_sheet,
            separator=self.separator,
            header_row=self.header_row,
            decimal=self.decimal,
            day_first=self.day_first,
            missing=self.missing,
            match_case=self.match_case,
            new_labels=self.new_labels,
            split=False if isinstance(self.split, bool) else self.split,
            table=self.table,
            trusted_table=self.trusted_table,
        )


class _ExplainRecord(Struct, forbid_unknown_fields=True):
    failures: str = field(name="failures")
    max_rows: int = field(name="max_rows")
    tolerance: float | None = field(name="tolerance")

    @classmethod
    def from_settings(cls, settings: ExplainSettings, encode_path: Callable[[Path], str]) -> Self:
        return cls(encode_path(settings.failures), settings.max_rows, settings.tolerance)

    def to_settings(self, decode_path: Callable[[str], Path]) -> ExplainSettings:
        return ExplainSettings(decode_path(self.failures), self.max_rows, self.tolerance)


class SettingsRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    """`Settings` with its paths as strings. It is stored in settings.json and in the cache key."""

    train: str | tuple[str, ...] = field(name="train")
    label: str = field(name="label")
    trusted: str | tuple[str, ...] | None = field(name="trusted", default=None)
    id: str | None = field(name="id", default=None)
    ignore: tuple[str, ...] = field(name="ignore", default=())
    task: Task | None = field(name="task", default=None)
    method: Literal["auto", "paper"] = field(name="method", default="auto")
    seed: int = field(name="seed", default=0)
    predictions: str | None = field(name="predictions", default=None)
    embeddings: str | None = field(name="embeddings", default=None)
    embed: bool | str = field(name="embed", default=False)
    options: _ReadOptionsRecord = field(name="options")
    images: str | None = field(name="images", default=None)
    annotator: tuple[str, ...] = field(name="annotator", default=())
    rules: str | None = field(name="rules", default=None)
    tags: tuple[str, ...] = field(name="tags", default=())
    tokens: str | None = field(name="tokens", default=None)
    all_columns: bool = field(name="all_columns", default=False)
    explain: _ExplainRecord | None = field(name="explain", default=None)
    partitioned: bool = field(name="partitioned", default=False)

    @classmethod
    def from_settings(cls, settings: Settings, encode_path: Callable[[Path], str]) -> Self:
        def encode_optional(path: Path | None) -> str | None:
            return encode_path(path) if path else None

        def encode_location(source: Source) -> Any:
            if isinstance(location := source.to_config(), tuple):
                return tuple(map(encode_path, location))
            return encode_path(location) if isinstance(location, Path) else location

        trusted = tuple(map(encode_location, settings.trusted_sources))
        return cls(
            train=encode_location(settings.source),
            label=settings.label,
            trusted=trusted if len(trusted) > 1 else next(iter(trusted), None),
            id=settings.id,
            ignore=settings.ignore,
            task=settings.task,
            method=settings.method,
            seed=settings.seed,
            predictions=encode_optional(settings.predictions),
            embeddings=encode_optional(settings.embeddings),
            embed=settings.embed,
            options=_ReadOptionsRecord.from_options(settings.options),
            images=encode_optional(settings.images),
            annotator=settings.annotator,
            rules=encode_optional(settings.rules),
            tags=settings.tags,
            tokens=settings.tokens,
            all_columns=settings.all_columns,
            explain=_ExplainRecord.from_settings(settings.explain, encode_path) if settings.explain else None,
            partitioned=settings.partitioned,
        )

    def to_settings(self, decode_path: Callable[[str], Path]) -> Settings:
        def decode_optional(text: str | None) -> Path | None:
            return decode_path(text) if text else None

        def decode_location(stored: str | tuple[str, ...]) -> Any:
            if isinstance(stored, tuple):
                return tuple(map(decode_location, stored))
            return stored if is_url(stored) else decode_path(stored)

        return Settings(
            train=decode_location(self.train),
            label=self.label,
            trusted=decode_location(self.trusted) if self.trusted else None,
            id=self.id,
            ignore=self.ignore,
            task=self.task,
            method=self.method,
            seed=self.seed,
            predictions=decode_optional(self.predictions),
            embeddings=decode_optional(self.embeddings),
            embed=self.embed,
            options=self.options.to_options(),
            images=decode_optional(self.images),
            annotator=self.annotator,
            rules=decode_optional(self.rules),
            tags=self.tags,
            tokens=self.tokens,
            all_columns=self.all_columns,
            explain=self.explain.to_settings(decode_path) if self.explain else None,
            partitioned=self.partitioned,
        )


def encode_settings(settings: Settings, output_directory: Path) -> str:
    """Return the text of settings.json, with absolute paths.

    The path of `output_directory` is stored too, so that `read_settings` can tell when it has moved.
    """
    record = SettingsRecord.from_settings(settings, encode_path=lambda path: str(path.absolute()))
    document = {
        "version": FORMAT_VERSION,
        **msgspec.to_builtins(record),
        "folder": str(output_directory.resolve()),
    }
    return json.dumps(document, indent=2) + "\n"


def read_settings(path: Path) -> Settings:
    """Read the settings.json at `path`, following any inputs that were moved with its directory."""
    try:
        document = json.loads(path.read_bytes())
        if document.pop("version") > FORMAT_VERSION:
            raise ValueError("it is from a later release of duti")
        directory = path.parent.resolve()
        original_directory = Path(document.pop("folder", None) or directory)
        record = msgspec.convert(document, SettingsRecord)
        return record.to_settings(lambda text: _relocate_path(Path(text), original_directory, directory))
    except (FileNotFoundError, NotADirectoryError):
        raise DutiError(
            f"{path.parent} holds no results. Give the output directory of a check (its --out)."
        ) from None
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise DutiError(f"Cannot use {path}: {error}. Check the table again; verdicts are kept.") from error


def _relocate_path(path: Path, original_directory: Path, directory: Path) -> Path:
    """Return the file that is to `directory` as `path` was to `original_directory`, or else `path`."""
    if original_directory == directory:
        return path
    relative_parent = os.path.relpath(path.parent.resolve(), original_directory)
    relocated = Path(os.path.normpath(directory / relative_parent), path.name)
    return relocated if relocated.exists() or any(relocated.parent.glob(path.name or "*")) else path
