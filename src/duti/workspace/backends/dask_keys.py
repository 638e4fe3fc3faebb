"""Row keys for a table that is never loaded whole."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity.keys import KeyBasis, RowKeys
from duti.data.ids import to_ids
from duti.data.table import Table
from duti.utils.arrays import Ints
from duti.workspace.decisions.store import Decision


@dataclass(frozen=True, eq=False)
class IdKeys(RowKeys):
    """Keys of the form "digest of the cells:id". Without an id column, the id is the row's position."""

    @cached_property
    def basis(self) -> KeyBasis:
        """The columns to hash. Keys are compared as text, so an object stays whole, as in stored keys."""
        raw_table, excluded = self.raw_table, {*self.ignored_columns, self.id_column, self.label_column}
        parents = {
            field: name
            for name in (raw_table.unflattened.column_names if raw_table.unflattened else ())
            if not raw_table.find_column(name) and excluded.isdisjoint(raw_table.find_fields(name))
            for field in raw_table.find_fields(name)
        }
        names = (parents.get(name, name) for name in self.columns if name not in excluded)
        return KeyBasis(tuple(dict.fromkeys(names)), self.id_column)

    def format_keys(self, rows: Ints) -> list[str]:
        return self._format_keys(rows, self.basis)

    def find_rows(self, keys: Iterable[Any], basis: KeyBasis) -> Ints:
        rows_by_key = {
            key: row for row, key in enumerate(self._format_keys(np.arange(self.raw_table.row_count), basis))
        }
        return np.array([rows_by_key.get(key, -1) for key in keys], int)

    def _format_keys(self, rows: Ints, basis: KeyBasis) -> list[str]:
        assert self.id_column is not None
        ids = to_ids(self.raw_table.get_column(self.id_column)).gather(rows)
        return [
            f"{digest}:{id}" for digest, id in zip(self.hash_columns(basis.columns)[rows], ids, strict=True)
        ]


def attach_id_keys(table: Table, table_digest: str = "") -> Table:
    """Return `table` with `IdKeys` as its row keys. An audit is valid only with its `table_digest`."""
    keys = table.row_keys
    return replace(
        table,
        row_keys=IdKeys(
            keys.raw_table,
            keys.label_column,
            keys.id_column,
            keys.columns,
            keys.ignored_columns,
            table_digest=table_digest,
        ),
    )


def get_key_id(key: str) -> str:
    return key.partition(":")[2]


def get_decided_ids(decisions: Iterable[Decision]) -> pl.Series:
    """Return the ids of the rows of `decisions`, parsed from their keys."""
    return pl.Series([get_key_id(key) for decision in decisions for key in decision.keys], dtype=pl.String)
