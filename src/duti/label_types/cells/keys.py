"""Row keys that survive corrections in other columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity.fingerprints import hash_cells
from duti.data.identity.keys import KeyBasis, RowKeys
from duti.utils.arrays import Ints

MAX_DIGEST_COLUMNS = 32
EDIT_RATE = 0.25  # the prior probability that a cell of the same row has been corrected
MIN_LOG_ODDS = 1.0  # for a row to count as the same, and not as another table's row with that id or position


@dataclass(frozen=True, eq=False)
class CellRowKeys(RowKeys):
    """Appends to each key the hash of the row's id, and one byte of hash for each other cell.

    A key that matches no row exactly finds the row with its id or, in a table of unchanged length, its
    position. That row is accepted if the cells that still agree are rare enough (the Fellegi-Sunter test).
    """

    def format_keys(self, rows: Ints) -> list[str]:
        digests, id_hashes = self._compute_digests(self.basis, rows), self._hash_ids(self.basis, rows)
        parts = zip(super().format_keys(rows), id_hashes.tolist(), digests, strict=True)
        return [f"{key}:{id_hash}:x{digest.tobytes().hex()}" for key, id_hash, digest in parts]

    def find_rows(self, keys: Iterable[Any], basis: KeyBasis) -> Ints:
        texts = list(map(str, keys))
        rows, row_count = super().find_rows(texts, basis), self.raw_table.row_count
        unmatched = [index for index in np.flatnonzero(rows < 0) if ":x" in texts[index]]
        if not (
            unmatched and basis.views and (basis.id_column or basis.views[0].sketch.row_count == row_count)
        ):
            return rows
        all_rows, parts = np.arange(row_count), [texts[index].split(":") for index in unmatched]
        row_by_id = dict(zip(map(str, self._hash_ids(basis, all_rows).tolist()), all_rows, strict=True))
        candidates = np.array([row_by_id.get(part[-2], -1) for part in parts])
        stored = np.array([list(bytes.fromhex(part[-1][1:])) for part in parts], int)
        log_odds = np.zeros(len(parts))
        for current, earlier in zip(self._compute_digests(basis, all_rows).T, stored.T, strict=False):
            frequency = (np.bincount(current, minlength=256)[earlier] + 0.5) / (row_count + 1)
            is_unchanged = current[candidates] == earlier
            log_odds += np.log(np.where(is_unchanged, EDIT_RATE + (1 - EDIT_RATE) / frequency, EDIT_RATE))
        rows[unmatched] = np.where(log_odds >= MIN_LOG_ODDS, candidates, -1)
        return rows

    def _hash_ids(self, basis: KeyBasis, rows: Ints) -> Ints:
        """Return the hash of the id of each of `rows`, or `rows` if there is no id column."""
        name = basis.id_column and self.raw_table.find_column(basis.id_column)
        return hash_cells(self.raw_table.get_column(name).gather(rows), as_text=True) if name else rows

    def _compute_digests(self, basis: KeyBasis, rows: Ints) -> Ints:
        """Return bytes of shape (rows, columns), for the columns of `basis` that are not id or ignored."""
        omitted = {basis.id_column, *(name for view in basis.views for name in view.omitted_columns)}
        names = [self.raw_table.find_column(name) for name in basis.columns if name not in omitted]
        hashes = [
            hash_cells(self.raw_table.get_column(name).gather(rows) if name else pl.Series([""] * len(rows)))
            for name in names[:MAX_DIGEST_COLUMNS]
        ]
        return np.array(hashes, np.uint64).reshape(len(hashes), len(rows)).T.astype(np.uint8)
