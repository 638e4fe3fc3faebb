"""Row keys, by which a stored verdict finds its training row in an edited file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from duti.data.columns.vectors import EMBEDDINGS_COLUMN
from duti.data.identity.change_log import iter_reverted_columns
from duti.data.identity.fingerprints import Hashes, RowFingerprints, TableSketch, hash_cells, hash_rows
from duti.io.raw_table import RawTable
from duti.utils.arrays import Ints, Matrix


@dataclass(frozen=True)
class KeyView:
    """One selection of the data that is hashed into a key, with the table's sketch under that selection."""

    omitted_columns: tuple[str, ...]  # the columns of the basis that are not hashed
    has_embeddings: bool
    sketch: TableSketch


@dataclass(frozen=True)
class KeyBasis:
    """The inputs from which keys were computed.

    It is stored with the keys, so that they still match after columns are added to the table.
    """

    columns: tuple[str, ...]  # all but the label
    id_column: str | None
    views: tuple[KeyView, ...] = ()  # the most specific first; empty for format 1 keys


@dataclass(frozen=True, eq=False)
class RowKeys:
    """Computes and looks up the keys of a table's rows.

    A key is the row's position and its fingerprint in each view, joined by colons. One view has all columns
    but the label, and another omits the ignored columns too. Embeddings change when they are recomputed, so
    they have a separate view, which is used only if the cells alone leave duplicates.
    """

    raw_table: RawTable
    label_column: str
    id_column: str | None
    columns: tuple[str, ...]
    ignored_columns: tuple[str, ...] = ()
    embeddings: Matrix | None = None
    precomputed_basis: KeyBasis | None = None  # `basis`, if already computed for this unchanged table
    table_digest: str = field(default="", kw_only=True)  # of the whole table, if `raw_table` is a part of it
    _fingerprint_cache: dict[Any, RowFingerprints] = field(default_factory=dict)

    @cached_property
    def basis(self) -> KeyBasis:
        """The basis of this table's keys."""
        if self.precomputed_basis:
            return self.precomputed_basis
        base = KeyBasis(self.columns, self.id_column)
        view_options: list[tuple[tuple[str, ...], bool]] = []
        if self.embeddings is not None and self._get_fingerprints(base).has_duplicate.any():
            view_options.append(((), True))
        for omitted_columns in dict.fromkeys([(), self.ignored_columns]):
            if len(omitted_columns) < len(self.columns) or self.raw_table.vectors:
                view_options.append((omitted_columns, False))
        return replace(
            base,
            views=tuple(
                KeyView(*options, self._get_fingerprints(base, *options).sketch) for options in view_options
            ),
        )

    def exclude_ignored_columns(self) -> "RowKeys":
        """Return keys that are safe to share. A hash of an ignored cell could reveal its value."""
        return replace(
            self,
            columns=tuple(name for name in self.columns if name not in self.ignored_columns),
            ignored_columns=(),
        )

    def format_keys(self, rows: Ints) -> list[str]:
        """Return the key of each of `rows` as text."""
        keys = (
            self._get_fingerprints(self.basis, view.omitted_columns, view.has_embeddings).keys[rows]
            for view in self.basis.views
        )
        parts = pl.DataFrame({str(index): part for index, part in enumerate([rows, *keys])})
        return parts.select(pl.concat_str(pl.all(), separator=":")).to_series().to_list()

    def find_rows(self, keys: Iterable[Any], basis: KeyBasis) -> Ints:
        """Return the current row of each key, or -1. `basis` is the one that was stored with the keys.

        With an id column, a key also finds a row in which `duti apply` has corrected another column.
        """
        parts = pl.Series(list(map(str, keys)), dtype=pl.String).str.split(":")
        rows = self._match_keys(parts, basis)
        if (rows < 0).any() and basis.id_column:
            for earlier_keys in self._keys_before_correction:
                rows = np.where(rows < 0, earlier_keys._match_keys(parts, basis), rows)
        return rows

    @cached_property
    def _keys_before_correction(self) -> list["RowKeys"]:
        """The keys of this table with the changes in its change log reverted."""
        if not self.id_column:
            return []
        raw_table, names = self.raw_table, [name for name in self.columns if name != self.id_column]
        reverted_tables = (
            replace(raw_table, key_overrides={**raw_table.key_overrides, cells.name: cells})
            for cells in iter_reverted_columns(raw_table, self.id_column, names)
        )
        return [
            replace(self, raw_table=reverted, precomputed_basis=None, _fingerprint_cache={})
            for reverted in reverted_tables
        ]

    def _match_keys(self, parts: pl.Series, basis: KeyBasis) -> Ints:
        if not basis.views:
            return self._find_format_1_rows(parts, basis)
        positions = _parse_key_part(parts, 0)
        # An equal basis means unchanged positions, except that duplicates may have been reordered.
        if basis == self.precomputed_basis and not basis.views[0].sketch.duplicate_fraction:
            return np.where(positions < self.raw_table.row_count, positions.astype(int), -1)
        rows = np.full(len(parts), -1)
        for part_index, view in enumerate(basis.views, 1):
            fingerprints = self._get_fingerprints(basis, view.omitted_columns, view.has_embeddings)
            matched_rows = fingerprints.find_rows(_parse_key_part(parts, part_index), view.sketch)
            if part_index > 1:
                # Duplicates in this view may have differed in the data that it omits.
                matched_rows[fingerprints.has_duplicate[matched_rows]] = -1
            if fingerprints.has_prefix(view.sketch) and (positions < view.sketch.row_count).all():
                matched_rows = fingerprints.resolve_positions(matched_rows, positions.astype(int))
            rows = np.where(rows < 0, matched_rows, rows)
            if (rows >= 0).all():
                break
        return rows

    def hash_columns(self, columns: Iterable[str]) -> Hashes:
        """Return a hash of each row's cells in those of `columns` that the table has."""
        return self._get_fingerprints(KeyBasis(tuple(columns), None)).cell_hashes

    def _find_format_1_rows(self, parts: pl.Series, basis: KeyBasis) -> Ints:
        """Look up format 1 keys. A key's optional position suffix chooses among duplicates."""
        fingerprints = self._get_fingerprints(
            basis, include_embeddings=not basis.columns and not self.raw_table.vectors
        )
        rows = fingerprints.find_format_1_rows(_parse_key_part(parts, 0))
        positions = _parse_key_part(parts, 1)
        positions = np.where(positions < self.raw_table.row_count, positions.astype(int), rows)
        return np.where(
            (rows >= 0) & (fingerprints.cell_hashes[positions] == fingerprints.cell_hashes[rows]),
            positions,
            rows,
        )

    @cached_property
    def _keyed_table(self) -> RawTable:
        """The table with its `key_overrides`, which may add a column that flattening removed."""
        overrides = [cells.alias(name) for name, cells in self.raw_table.key_overrides.items()]
        return replace(self.raw_table, frame=self.raw_table.frame.with_columns(overrides))

    def _get_fingerprints(
        self, basis: KeyBasis, omitted_columns: tuple[str, ...] = (), include_embeddings: bool = False
    ) -> RowFingerprints:
        """Return the fingerprints of one view of `basis`, computing them on first use."""
        raw_table = self._keyed_table
        matched_names = (raw_table.find_column(name) for name in basis.columns if name not in omitted_columns)
        columns = tuple(dict.fromkeys(filter(None, matched_names)))
        id_column = basis.id_column and raw_table.find_column(basis.id_column)
        if (cache_key := (columns, id_column, include_embeddings)) not in self._fingerprint_cache:
            if include_embeddings and self.embeddings is not None:
                raw_table = replace(
                    raw_table, vectors={**raw_table.vectors, EMBEDDINGS_COLUMN: self.embeddings}
                )
            labels = hash_cells(raw_table.get_column(self.label_column), as_text=True)
            self._fingerprint_cache[cache_key] = RowFingerprints(
                hash_rows(raw_table, columns, id_column), labels
            )
        return self._fingerprint_cache[cache_key]


def _parse_key_part(parts: pl.Series, index: int) -> Hashes:
    """Return part `index` of each key as an integer, or the largest uint64 if it is absent or invalid."""
    numbers = parts.list.get(index, null_on_oob=True).cast(pl.UInt64, strict=False)
    return numbers.fill_null(np.iinfo(np.uint64).max).to_numpy()
