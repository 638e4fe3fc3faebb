"""row-order.npz: detects that rows have moved while an input that refers to them by position has not."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl

from duti.data.identity.fingerprints import Hashes, hash_cells, mix_bits
from duti.data.table import Table
from duti.errors import DutiError
from duti.io.options import ReadOptions
from duti.io.readers import read_table
from duti.utils.arrays import Ints, Mask
from duti.utils.files import compute_digest
from duti.workspace.settings import Settings

MIN_RETAINED_FRACTION = 0.9  # a trusted file that keeps this fraction of its rows was extended, not replaced


@dataclass(frozen=True, eq=False)
class RowOrder:
    """Row hashes from the last check, to detect that the table was reordered under a positional input.

    Embeddings, and predictions without ids, are positional. So are trusted rows, if the table's ids are
    absent or sequential.
    """

    file_digests: list[str]  # of the positional embeddings and predictions
    id_column: str | None
    column_sets: list[list[str]]  # a move is detected in any of these; the id column, if any, is the first
    row_hashes: Hashes  # shape (column sets, training rows)
    outside_hashes: Hashes  # of the trusted rows that are not in the training table
    verified_hashes: Hashes  # of the position, id and trusted label of each verified row

    @classmethod
    def from_table(cls, table: Table, settings: Settings) -> "RowOrder | None":
        """Return the current order of `table`, or None if no input is positional."""
        keys, is_sequential = table.row_keys, _has_sequential_ids(table)
        file_digests = [compute_digest(path) for path in _list_positional_inputs(settings, keys.id_column)]
        verified_hashes = _hash_verified_rows(table)[1] if is_sequential else np.zeros(0, np.uint64)
        if not file_digests and not len(verified_hashes):
            return None
        id_columns = (keys.id_column,) if keys.id_column else ()
        all_columns = tuple(name for name in keys.columns if name != keys.id_column and is_sequential)
        used_columns = tuple(name for name in all_columns if name not in keys.ignored_columns)
        column_sets = [
            list(names) for names in dict.fromkeys([id_columns, used_columns, all_columns]) if names
        ]
        row_hashes, outside_hashes = _hash_rows(table, column_sets), _hash_outside_rows(table)
        return cls(file_digests, keys.id_column, column_sets, row_hashes, outside_hashes, verified_hashes)

    def save(self, path: Path) -> None:
        metadata = json.dumps({"files": self.file_digests, "id": self.id_column, "views": self.column_sets})
        with path.open("wb") as file:
            np.savez(
                file,
                duti=metadata,
                rows=self.row_hashes,
                outside=self.outside_hashes,
                entries=self.verified_hashes,
            )

    @classmethod
    def load(cls, path: Path) -> "RowOrder":
        try:
            with np.load(path) as archive:
                metadata = json.loads(str(archive["duti"]))
                return cls(
                    file_digests=metadata["files"],
                    id_column=metadata["id"],
                    column_sets=metadata["views"],
                    row_hashes=archive["rows"],
                    outside_hashes=archive["outside"],
                    verified_hashes=archive["entries"],
                )
        except (OSError, EOFError, KeyError, TypeError, ValueError, BadZipFile) as error:
            raise DutiError(f"{path} is damaged. Delete it.") from error

    def find_misaligned_inputs(
        self, table: Table, settings: Settings, include_vectors: bool
    ) -> Iterator[Path]:
        """Yield each positional input that is unchanged, although its rows in `table` have moved."""
        current_hashes = _hash_rows(table, self.column_sets)
        if include_vectors and self.file_digests:
            all_rows = np.arange(table.dataset.row_count)
            if (
                self._has_reordered_rows(current_hashes, all_rows)
                or _find_moved_rows(self.outside_hashes, _hash_outside_rows(table)).any()
            ):
                yield from (
                    path
                    for path in _list_positional_inputs(settings, settings.id)
                    if compute_digest(path) in self.file_digests
                )
        rows, verified_hashes = _hash_verified_rows(table)
        retained_rows = rows[np.isin(verified_hashes, self.verified_hashes)]
        is_same_trusted_file = len(retained_rows) >= max(MIN_RETAINED_FRACTION * len(self.verified_hashes), 1)
        if is_same_trusted_file and self._has_reordered_rows(current_hashes, retained_rows):
            yield from (source.path or Path(source.name) for source in settings.trusted_sources)

    def _has_reordered_rows(self, current_hashes: Hashes, rows: Ints) -> bool:
        """Return whether one of the positions `rows` holds another row, or most no longer match."""
        rows = rows[rows < self.row_hashes.shape[1]]
        is_equal = self.row_hashes[:, rows] == current_hashes[:, rows]
        if not len(is_equal):  # no column to compare: the embeddings are the only features
            return False
        if self.id_column and not is_equal[0].all():
            return True
        has_moved = any(
            _find_moved_rows(*pair)[rows].any() for pair in zip(self.row_hashes, current_hashes, strict=True)
        )
        return has_moved or is_equal.mean(1).max() < 0.5


def check_row_order(path: Path, table: Table, settings: Settings, include_vectors: bool = True) -> None:
    """Raise `DutiError` if an input no longer matches the row order that is stored at `path`.

    Without `include_vectors`, only the trusted rows are checked.
    """
    if path.exists() and (
        misaligned_path := next(
            RowOrder.load(path).find_misaligned_inputs(table, settings, include_vectors), None
        )
    ):
        raise DutiError(
            f"{misaligned_path.name} identifies rows by their position, and rows have moved "
            f"since it was last checked with {table.name}. "
            f"Restore the order, or regenerate {misaligned_path.name}. "
            f"If it does match the rows, delete {path}."
        )


def _find_moved_rows(old_hashes: Hashes, new_hashes: Hashes) -> Mask:
    """Return the mask of positions whose hash came from, or went to, another position. An edit is neither."""
    common_count = min(len(old_hashes), len(new_hashes))
    changed = old_hashes[:common_count] != new_hashes[:common_count]
    removed, added = (
        np.r_[hashes[:common_count][changed], hashes[common_count:]] for hashes in (old_hashes, new_hashes)
    )
    changed[changed] = np.isin(new_hashes[:common_count][changed], removed) | np.isin(
        old_hashes[:common_count][changed], added
    )
    return changed


def _list_positional_inputs(settings: Settings, id_column: str | None) -> list[Path]:
    """Return the embeddings file, and the predictions file unless it has `id_column`."""
    predictions = settings.predictions
    if predictions and id_column and predictions.suffix.lower() != ".npy":
        predictions = (
            None if read_table(predictions, [], ReadOptions(), "").find_column(id_column) else predictions
        )
    return [path for path in (settings.embeddings, predictions) if path]


def _has_sequential_ids(table: Table) -> bool:
    numbers = table.ids.cells.cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and bool((numbers.diff() == 1).all())


def _hash_rows(table: Table, column_sets: list[list[str]]) -> Hashes:
    hashes = [table.row_keys.hash_columns(columns) for columns in column_sets]
    return np.array(hashes, np.uint64).reshape(len(column_sets), table.dataset.row_count)


def _hash_verified_rows(table: Table) -> tuple[Ints, Hashes]:
    """Return the positions of the verified rows, and a hash of each one's position, id and trusted label."""
    dataset = table.dataset
    verified = dataset.trusted.rows < dataset.row_count
    rows, labels = dataset.trusted.rows[verified], dataset.decode_labels(dataset.trusted.labels[verified])
    ids, texts = table.ids.cells.gather(rows), pl.Series(list(map(str, labels)), dtype=pl.String)
    return rows, mix_bits(rows.astype(np.uint64) + hash_cells(ids, "id") + hash_cells(texts))


def _hash_outside_rows(table: Table) -> Hashes:
    """Return a hash of the id and the features of each trusted row that is not in the training table."""
    dataset = table.dataset
    entries = zip(dataset.trusted.names, dataset.trusted.rows, strict=True)
    names = pl.Series([name for name, row in entries if row >= dataset.row_count], dtype=pl.String)
    hashes = hash_cells(names) * names.str.starts_with("id ").to_numpy()
    for column in dataset.columns:
        if column.kind != "vector" and len(names):
            hashes += hash_cells(pl.Series(column.values[dataset.row_count :].tolist()), column.name)
    return hashes
