"""The `Source` protocol: a place that a table is read from, and that a corrected copy is modeled on."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from duti.io.options import DEFAULT_READ_OPTIONS, ReadOptions
from duti.io.paths import Location
from duti.io.raw_table import RawTable
from duti.utils.files import try_compute_digest


@dataclass(frozen=True)
class ReadRequest:
    """What the caller knows about the table that a source is to read."""

    label_names: Sequence[str]  # the candidate names of the label column, which help to locate the header
    options: ReadOptions
    name: str  # identifies an in-memory table in messages
    tags: bool = False  # whether an annotation in a Label Studio JSON export may have any number of answers


class Source(Protocol):
    """A table's location, with the code that reads it.

    A subclass defines `can_open` and `read_table`. The other defaults suit a local file or directory, so a
    source at a URL overrides `path`, `name`, `compute_fingerprint` and `to_config`.
    """

    is_partitioned: ClassVar[bool] = False  # True only for a `PartitionedSource`
    lists_images: ClassVar[bool] = False  # whether its rows are the image files under `path`
    default_label: ClassVar[str | None] = None  # the label column, if the layout implies one
    default_tokens: ClassVar[str | None] = None  # likewise the column of tokens, for token tags
    location: Any
    options: ReadOptions

    def __init__(self, location: Any, options: ReadOptions = DEFAULT_READ_OPTIONS) -> None:
        self.location, self.options = location, options

    @classmethod
    @abstractmethod
    def can_open(cls, location: Any) -> bool:
        """Return whether this class reads `location`, which is a path, a URL or any Python object."""

    @abstractmethod
    def read_table(self, request: ReadRequest) -> RawTable:
        """Read the whole table. Its `write_updated_copy` is what writes corrections."""

    @property
    def path(self) -> Path | None:
        """The local file or directory, or None if there is none."""
        return Path(self.location).expanduser()

    @property
    def paths(self) -> list[Path]:
        """The files and directories that hold the table, and are never overwritten."""
        return [self.path] if self.path else []

    @property
    def writes_directory(self) -> bool:
        """Whether a corrected copy is a directory."""
        return bool(self.path and self.path.is_dir())

    @property
    def output_name(self) -> str:
        """The file name, with its extension, from which the name of a corrected copy is suggested."""
        return self.name

    @property
    def requires_dask(self) -> bool:
        """Whether the table is checked on Dask even without a scheduler."""
        return self.is_partitioned

    def contains(self, path: Path) -> bool:
        """Return whether a file or directory written at `path` would mix with the table."""
        return bool(self.path and self.path.is_dir() and path.resolve().is_relative_to(self.path.resolve()))

    @property
    def name(self) -> str:
        """What messages call the table."""
        return Path(self.location).name

    def compute_fingerprint(self) -> str:
        """Return a digest that changes when the table does. It is part of the cache key."""
        return (self.path and try_compute_digest(self.path.resolve())) or ""

    def to_config(self) -> Location:
        """Return the location to store in settings.json and to print in commands, without credentials."""
        return Path(self.location).expanduser()

    def validate_destination(self, output_path: Path) -> None:
        """Raise `DutiError` if a corrected copy cannot have the file name of `output_path`."""
        return


class PartitionedSource(Source, Protocol):
    """A source that is never loaded whole: it is checked on Dask, and corrected one partition at a time."""

    is_partitioned: ClassVar[bool] = True

    @abstractmethod
    def read_dask_frame(self, request: ReadRequest) -> Any:
        """Return the table as a Dask data frame."""

    @abstractmethod
    def read_partitions(self, request: ReadRequest) -> Iterator[RawTable]:
        """Yield the partitions that have rows, in the row order of `read_dask_frame`.

        The `write_updated_copy` of each takes the destination of the whole table, and writes its own part.
        """

    @abstractmethod
    def copy_empty_partitions(self, destination: Path) -> None:
        """Write the parts of a corrected copy that `read_partitions` leaves out."""

    @abstractmethod
    def describe_skipped_entries(self, action: str) -> list[str]:
        """Return a note on the entries that are not part of the table, if any. `action` is its verb."""
