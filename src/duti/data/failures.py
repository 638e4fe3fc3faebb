"""A model's failures: trusted rows that were selected because the model gets them wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.utils.arrays import Ints, Mask

if TYPE_CHECKING:
    from duti.data.trusted import TrustedEntries

FAILURES_TABLE_NAME = "the table of failures"
# In the trusted table, each failure's position in its own table. No header has a NUL.
POSITION_COLUMN = "\0failure"


@dataclass(frozen=True, eq=False)
class TrustedWithFailures:
    """A value for the `trusted` argument that adds `failures`. Both have any form that `trusted` accepts."""

    trusted: Any
    failures: Any


def mark_failures(raw_table: RawTable) -> RawTable:
    """Return `raw_table` with `POSITION_COLUMN`, which identifies its rows among other trusted rows."""
    if not raw_table.row_count:
        raise DutiError(f"There are no rows in {raw_table.name}. Give the rows that the model gets wrong.")
    positions = pl.Series(POSITION_COLUMN, np.arange(raw_table.row_count))
    return replace(raw_table, frame=raw_table.frame.hstack([positions]))


def find_failure_rows(entries: TrustedEntries, keep: Mask, train_row_count: int) -> Ints:
    """Return `Dataset.failure_rows`, given the trusted `entries` and the mask of those that are used."""
    if POSITION_COLUMN not in entries.raw_table.column_names:
        return np.zeros(0, int)
    positions = entries.raw_table.get_column(POSITION_COLUMN).fill_null(-1).to_numpy()
    rows = entries.rows.copy()
    rows[keep] = entries.to_trusted_rows(keep, np.zeros(len(keep)), train_row_count).rows
    failure_rows = np.full(positions.max() + 1, -1)
    failure_rows[positions[positions >= 0]] = rows[positions >= 0]
    return failure_rows
