"""Input size limits: far above realistic use, and below what would exhaust a laptop's memory."""

from typing import NamedTuple

from duti.errors import DutiError


class Limit(NamedTuple):
    """An upper bound, with the unit and the remedy that its error message names."""

    maximum: int
    unit: str
    remedy: str

    def check(self, count: int, subject: str) -> None:
        """Raise `DutiError` if `count` exceeds the maximum. `subject` starts the message."""
        if count > self.maximum:
            raise DutiError(f"{subject} exceeds the limit of {self.maximum:,} {self.unit}. {self.remedy}")


COLUMN_LIMIT = Limit(50_000, "columns", "Give wide features as a matrix, or as one column of vectors.")
CLASS_LIMIT = Limit(
    10_000, "classes", "Check that this is the label; for a numeric target, set the task to regression."
)
CELL_BYTES_LIMIT = Limit(
    1_000_000, "bytes in a cell", "Shorten the text, or look for a quote that is never closed."
)
# Cells that a file omits, but that a rectangular table has to allocate.
SKIPPED_CELLS_LIMIT = Limit(50_000_000, "skipped cells", "Remove the cells that lie far outside the table.")
UNCOMPRESSED_BYTES_LIMIT = Limit(
    2_000_000_000, "bytes uncompressed", "Split the table into a directory of Parquet files."
)
