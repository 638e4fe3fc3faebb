"""The stored suspects of a check on Dask as a small table, from which sheets are made as from any other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity.keys import KeyBasis, RowKeys
from duti.data.labels.codec import StoredLabel
from duti.data.table import Table, load_table
from duti.findings.types import Findings
from duti.io.raw_table import RawTable
from duti.utils.arrays import Ints
from duti.workspace.backends.dask_keys import get_key_id
from duti.workspace.cache.restore import RestoredState, describe_unused_decisions
from duti.workspace.cache.shortlist import Card, Shortlist
from duti.workspace.cache.storage import read_cache
from duti.workspace.decisions.audit_progress import AuditProgress, find_open_audit
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.replay import replay_decisions
from duti.workspace.decisions.store import DecisionStore
from duti.workspace.directory import Workspace
from duti.workspace.sheets.records import SheetStore


@dataclass(frozen=True, eq=False)
class ListedKeys(RowKeys):
    """Keys that were computed earlier, one for each row."""

    keys: Sequence[str] = ()

    def format_keys(self, rows: Ints) -> list[str]:
        return [self.keys[row] for row in rows.tolist()]

    def find_rows(self, keys: Iterable[Any], basis: KeyBasis) -> Ints:
        row_by_key = {key: row for row, key in enumerate(self.keys)}
        return np.array([row_by_key.get(key, -1) for key in keys], int)


def restore_shortlist(workspace: Workspace) -> RestoredState:
    """Return the state of the stored suspects, followed by the other rows of sheets and audits."""
    workspace.store.verify()
    header, body = read_cache(workspace)
    shortlist = header.shortlist
    cards = {card.key: card for card in shortlist.cards}
    listed_ids = {get_key_id(key) for key in cards}
    for key, given in _list_other_rows(workspace.store):
        if get_key_id(key) not in listed_ids:
            cards[key] = Card(key, get_key_id(key), given, "", (), ())
            listed_ids.add(get_key_id(key))
    name, digest = workspace.settings.source.name, header.key.versions[0].digest
    unreviewed_table = _build_table(list(cards.values()), shortlist, name, digest)
    decisions = load_decisions(unreviewed_table, workspace.store)
    table = replay_decisions(unreviewed_table, decisions)[0]
    table, findings = _collect_findings(table, list(cards.values()), body.findings, shortlist)
    counts, notes = DecisionCounts.from_decisions(decisions), describe_unused_decisions(header, workspace)
    return RestoredState(table, (), findings, counts, notes, None, unreviewed_table, decisions)


def find_open_shortlist_audit(workspace: Workspace) -> AuditProgress | None:
    """Return the open audit of a check on Dask, if there is one."""
    has_audit = workspace.store.list_signatures(kind="audit")
    return find_open_audit(restore_shortlist(workspace).decisions) if has_audit else None


def _list_other_rows(store: DecisionStore) -> Iterator[tuple[str, StoredLabel]]:
    """Yield the key and the given label of each row of an audit or a sheet, newest first."""
    for decision in reversed(store.read(store.list_active_ids())):
        if decision.kind == "audit":
            yield from zip(decision.keys, decision.given, strict=True)
    for sheet in reversed(SheetStore(store).read_all()):
        yield from ((row.key, row.given) for row in sheet.rows)


def _build_table(cards: list[Card], shortlist: Shortlist, name: str, table_digest: str) -> Table:
    codec, basis = shortlist.label_codec, shortlist.key_basis
    assert basis.id_column
    rows = [
        {cell.column: cell.text for cell in card.cells}
        | {basis.id_column: get_key_id(card.key), codec.name: card.given}
        for card in cards
    ]
    raw_table = RawTable(f"the stored suspects of {name}", pl.DataFrame(rows, infer_schema_length=None))
    table = load_table(raw_table, codec.name, id=basis.id_column, label_codec=codec, read_features=False)
    keys = ListedKeys(
        raw_table,
        codec.name,
        basis.id_column,
        table.row_keys.columns,
        precomputed_basis=basis,
        table_digest=table_digest,
        keys=[card.key for card in cards],
    )
    return replace(table, row_keys=keys)


def _collect_findings(
    table: Table, cards: list[Card], stored: Findings, shortlist: Shortlist
) -> tuple[Table, Findings]:
    """Return `table` with any suggested class added, and the findings of `cards`, which are in rank order."""
    table, suggested = table.encode_labels([card.suggested for card in cards])
    excerpts, indices = [card.finding for card in cards], np.arange(len(cards))
    settled = np.array([excerpt is None or excerpt.is_verified for excerpt in excerpts])
    settled[table.dataset.trusted.rows] = True
    return table, replace(
        stored,
        probability=np.array([excerpt.probability if excerpt else 0.0 for excerpt in excerpts]),
        suggested=suggested,
        rank=indices + 1,
        settled=settled,
        reason_index=indices,
        reasons=tuple(excerpt.reason if excerpt else "" for excerpt in excerpts),
        verify_next=indices[: shortlist.informative_count],
    )
