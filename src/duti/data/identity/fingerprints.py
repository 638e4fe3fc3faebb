"""Content hashes of rows, and a sketch by which a table is recognized after edits.

These values are a stored format: saved verdicts depend on every detail. The module therefore uses only BLAKE2
and integer arithmetic, never a library's hash function.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from duti.data.columns.vectors import parse_list_column, to_vector_matrix
from duti.io.raw_table import RawTable, normalize_column_name
from duti.utils.arrays import Ints, Mask, Matrix
from duti.utils.text import factorize, to_stripped_text

Hashes = NDArray[np.uint64]
HASH_CHUNK_VALUES = 1 << 20  # values of a matrix hashed at once
HASH_CHUNK_CELLS = 500  # cells that may hold images, whose text is several times their size
SKETCH_SIZE = 64  # hashes, which estimate the overlap of two tables to about 6%
# Two independent samples from one population share at most 1/e of their groups of duplicates.
MIN_SAME_TABLE_OVERLAP = 0.6
# So few duplicates are explained by repeated records, rather than by features with few distinct values.
NEGLIGIBLE_DUPLICATE_FRACTION = 0.02


@dataclass(frozen=True)
class TableSketch:
    """A fixed-size summary of a table's rows, independent of their labels."""

    row_count: int
    order_hash: int  # an order-dependent hash of all rows
    duplicate_fraction: (
        float  # the fraction of rows with a duplicate, which estimates the rate of coincidental matches
    )
    smallest_hashes: tuple[int, ...]  # bottom-k sketch: the smallest hashes of (distinct row, its count)


@dataclass(frozen=True, eq=False)
class RowFingerprints:
    """The hashes of a table's rows, with lookup by key.

    Duplicates are rows with equal `cell_hashes`. Only their labels and order distinguish them.
    """

    cell_hashes: Hashes
    label_hashes: Hashes

    @cached_property
    def has_duplicate(self) -> Mask:
        return pl.Series(self.cell_hashes).is_duplicated().to_numpy()

    @cached_property
    def keys(self) -> Hashes:
        """The key of each row. For a row without duplicates, it is the cell hash.

        A duplicate's key also depends on its label, its occurrence number among the duplicates with that
        label, and all labels in its group. Duplicates therefore keep their keys when the table is sorted, and
        all lose them when one is relabeled, added or removed.
        """
        keys, has_duplicate = self.cell_hashes.copy(), self.has_duplicate
        labeled_hashes = self._labeled_hashes[has_duplicate]
        distinct_hashes, group_index = np.unique(self.cell_hashes[has_duplicate], return_inverse=True)
        group_sums = np.zeros_like(distinct_hashes)
        np.add.at(group_sums, group_index, labeled_hashes)
        keys[has_duplicate] = labeled_hashes + mix_bits(
            _count_earlier_occurrences(labeled_hashes) + group_sums[group_index]
        )
        return keys

    def find_rows(self, keys: Hashes, stored_sketch: TableSketch) -> Ints:
        """Return the row of each key, or -1.

        If this table overlaps little with `stored_sketch`, matches that may be coincidental are discarded.
        """
        rows, overlap = self._index.find_rows(keys), self._estimate_overlap(stored_sketch)
        if overlap < MIN_SAME_TABLE_OVERLAP:
            coincidence_rate = (
                max(stored_sketch.duplicate_fraction, self.sketch.duplicate_fraction)
                - NEGLIGIBLE_DUPLICATE_FRACTION
            )
            rows[self.has_duplicate[rows] | (overlap < 2 * coincidence_rate)] = -1
        return rows

    def find_format_1_rows(self, keys: Hashes) -> Ints:
        """Return the row of each format 1 key, or -1.

        Such a key hashes the cells, the occurrence number and, if duplicates disagree, the label.
        """
        return self._format_1_index.find_rows(keys)

    def has_prefix(self, stored_sketch: TableSketch) -> bool:
        """Return whether this table starts with the rows of `stored_sketch`, in the same order."""
        return stored_sketch.row_count <= len(self.cell_hashes) and stored_sketch.order_hash == int(
            self._prefix_hashes[stored_sketch.row_count - 1]
        )

    def resolve_positions(self, matched_rows: Ints, stored_positions: Ints) -> Ints:
        """Choose between stored positions and key matches, in a table for which `has_prefix` holds.

        If the two select different multisets of labeled rows, duplicates were reordered, so the matches are
        used. Otherwise the rows have at most exchanged labels, as after two opposite verdicts, so the
        positions are used.
        """
        is_matched = matched_rows >= 0
        at_positions, at_matches = (
            np.sort(self._labeled_hashes[rows[is_matched]]) for rows in (stored_positions, matched_rows)
        )
        return (
            stored_positions
            if np.array_equal(at_positions, at_matches)
            else np.where(is_matched, matched_rows, stored_positions)
        )

    @cached_property
    def sketch(self) -> TableSketch:
        smallest_hashes = tuple(self._group_hashes[:SKETCH_SIZE].tolist())
        return TableSketch(
            len(self.cell_hashes),
            int(self._prefix_hashes[-1]),
            float(self.has_duplicate.mean()),
            smallest_hashes,
        )

    def _estimate_overlap(self, stored_sketch: TableSketch) -> float:
        """Estimate the fraction of the smaller table's (distinct row, count) pairs that the other has."""
        current_hashes = self._group_hashes
        if len(stored_sketch.smallest_hashes) == SKETCH_SIZE:
            current_hashes = current_hashes[
                : np.searchsorted(current_hashes, np.uint64(stored_sketch.smallest_hashes[-1]), "right")
            ]
        shared_count = np.isin(np.array(stored_sketch.smallest_hashes, np.uint64), current_hashes).sum()
        return float(shared_count / max(min(len(stored_sketch.smallest_hashes), len(current_hashes)), 1))

    @cached_property
    def _group_hashes(self) -> Hashes:
        """The sorted 40-bit hashes of each (distinct row, count) pair."""
        distinct_hashes, counts = np.unique(self.cell_hashes, return_counts=True)
        return np.sort(mix_bits(distinct_hashes + counts.astype(np.uint64)) >> 24)

    @cached_property
    def _prefix_hashes(self) -> Hashes:
        """Element i is an order-dependent hash of rows 0 to i."""
        return mix_bits(
            self.cell_hashes + mix_bits(np.arange(len(self.cell_hashes), dtype=np.uint64))
        ).cumsum()

    @cached_property
    def _labeled_hashes(self) -> Hashes:
        return mix_bits(self.cell_hashes + self.label_hashes + np.uint64(1))

    @cached_property
    def _index(self) -> "_KeyIndex":
        return _KeyIndex(self.keys, np.arange(len(self.cell_hashes)))

    @cached_property
    def _format_1_index(self) -> "_KeyIndex":
        labeled_hashes, rows = self._labeled_hashes, np.arange(len(self.cell_hashes))
        frame = pl.DataFrame({"cells": self.cell_hashes, "labeled": labeled_hashes})
        has_one_label = frame.select(pl.col("labeled").n_unique().over("cells") == 1).to_series().to_numpy()
        with_label, without_label = (
            hashes + mix_bits(_count_earlier_occurrences(hashes))
            for hashes in (labeled_hashes, self.cell_hashes)
        )
        return _KeyIndex(np.r_[with_label, without_label[has_one_label]], np.r_[rows, rows[has_one_label]])


class _KeyIndex:
    """A map from keys to rows, searched by bisection."""

    def __init__(self, keys: Hashes, rows: Ints) -> None:
        order = np.argsort(keys)
        self._keys, self._rows = keys[order], rows[order]

    def find_rows(self, keys: Hashes) -> Ints:
        indices = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[indices] == keys, self._rows[indices], -1)


def hash_rows(raw_table: RawTable, columns: Sequence[str], id_column: str | None) -> Hashes:
    """Return a hash of each row's vectors and its cells in `columns`, independent of column order."""
    hashes = hash_texts(["row"]).repeat(raw_table.row_count)  # nonzero, since `mix_bits` maps 0 to 0
    name_counts = Counter(map(normalize_column_name, columns))
    for name in columns:
        salt = normalize_column_name(name) if name_counts[normalize_column_name(name)] == 1 else name
        hashes += hash_cells(raw_table.get_column(name), salt, as_text=name == id_column)
    for name, matrix in raw_table.vectors.items():
        hashes += _hash_matrix(to_vector_matrix(matrix, raw_table.name), name)
    return hashes


def _count_earlier_occurrences(hashes: Hashes) -> Hashes:
    """Return, for each element of `hashes`, the number of equal elements before it."""
    occurrence_number = pl.int_range(pl.len(), dtype=pl.UInt64).over("hashes")
    return pl.DataFrame({"hashes": hashes}).select(occurrence_number).to_series().to_numpy()


def hash_cells(cells: pl.Series, name: str = "", as_text: bool = False) -> Hashes:
    """Return a hash of each cell, salted with `name`, and 0 for an empty cell.

    A number is hashed by value, so that "1.0" equals 1, unless `as_text` is true.
    """
    if cells.dtype.is_nested() and (matrix := parse_list_column(cells)) is not None:
        return _hash_matrix(matrix, name)
    if isinstance(cells.dtype, pl.Binary | pl.Struct) and len(cells) > HASH_CHUNK_CELLS:
        chunks = (cells.slice(start, HASH_CHUNK_CELLS) for start in range(0, len(cells), HASH_CHUNK_CELLS))
        return np.concatenate([hash_cells(chunk, name, as_text) for chunk in chunks])
    if as_text or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        cells = to_stripped_text(cells)
    numbers = np.full(len(cells), np.nan) if as_text else cells.cast(pl.Float64, strict=False).to_numpy()
    hashes, is_empty = _to_bits(numbers), np.isnan(numbers)
    if cells.dtype == pl.String and is_empty.any():
        rows = np.flatnonzero(is_empty)
        texts, index = factorize(to_stripped_text(cells.gather(rows)))
        hashes[rows], is_empty[rows] = hash_texts([*texts, ""])[index], index < 0
    return mix_bits(hashes ^ hash_texts([name])) * ~is_empty


def _hash_matrix(matrix: Matrix, name: str) -> Hashes:
    """Return a hash of each row of `matrix`: the sum of its elements' hashes, salted by column."""
    salts = mix_bits(np.arange(matrix.shape[1], dtype=np.uint64) + hash_texts([name]))
    if scipy.sparse.issparse(matrix):
        element_hashes = mix_bits(_to_bits(matrix.data) ^ salts[matrix.indices]) * (matrix.data != 0)
        return np.diff(np.r_[np.uint64(0), element_hashes.cumsum()][matrix.indptr])
    chunks = np.array_split(matrix, matrix.size // HASH_CHUNK_VALUES + 1)
    return np.concatenate([mix_bits(_to_bits(chunk) ^ salts).sum(1) for chunk in chunks])


def _to_bits(values: Any) -> Hashes:
    """Return the float64 bit patterns of `values`."""
    return (values.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0


def hash_texts(texts: list[str]) -> Hashes:
    """Return the 64-bit BLAKE2b digest of each text."""
    return np.frombuffer(b"".join([blake2b(text.encode(), digest_size=8).digest() for text in texts]), "<u8")


def mix_bits(x: NDArray[Any]) -> Hashes:
    """Apply the SplitMix64 finalizer, after which every output bit depends on every input bit."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)
