"""A table in memory: a pandas or polars frame, an Arrow stream or a dictionary of columns."""

from typing import Any

from duti.io.in_memory import from_frame
from duti.io.paths import is_path
from duti.io.raw_table import RawTable
from duti.io.sources.base import ReadRequest, Source


class FrameSource(Source):
    """Any object that is not a path. It has no writer: `Result.corrected` returns an updated copy."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        return not is_path(location)

    def read_table(self, request: ReadRequest) -> RawTable:
        return from_frame(self.location, request.name)

    @property
    def path(self) -> None:
        return None
