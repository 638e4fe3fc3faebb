"""Restores the result of a check on Dask for `apply`: one partition at a time, with no cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from duti.data.ids import RowIds
from duti.data.splits import collect_split_values, merge_split_values, read_splits, select_split_columns
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.types import Findings
from duti.io.raw_table import RawTable
from duti.io.sources.base import PartitionedSource, ReadRequest
from duti.utils.arrays import NO_ROWS
from duti.workspace.backends.base import ApplyOptions, RestoredPartition, RestoredTable
from duti.workspace.cache.entry import CacheBody, CacheHeader, StaleCacheError
from duti.workspace.cache.restore import describe_unused_decisions, require_no_undone_decisions
from duti.workspace.cache.storage import read_cache
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import resolve_on_rows
from duti.workspace.decisions.replay import replay_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision
from duti.workspace.directory import FINDINGS_DIRECTORY, Workspace
from duti.workspace.sheets.shortlist_table import find_open_shortlist_audit


def restore_partitions(
    workspace: Workspace, source: PartitionedSource, options: ApplyOptions
) -> RestoredTable:
    """Validate the cache, and return a table whose partitions are read as they are iterated."""
    store = workspace.store
    store.verify()
    header, body = read_cache(workspace)
    notes = [*source.describe_skipped_entries("copy"), *body.trusted_notes]
    if options.needs_findings:
        require_no_undone_decisions(header, workspace)
        notes += describe_unused_decisions(header, workspace)
    if body.unit_error and not (options.accept_flagged or options.pattern_numbers):
        raise DutiError(body.unit_error)
    positions = dict(zip((card.key for card in header.shortlist.cards), body.positions.tolist(), strict=True))
    ids = store.list_active_ids()
    if audit := find_open_shortlist_audit(workspace):
        ids = [id for id in ids if id < audit.decision.id]
        notes.append("An audit is under way. Its verdicts are used once it is finished or cancelled.")
    decisions = [
        (positions.get(decision.keys[0], -1), decision)
        for decision in store.read(ids)
        if decision.kind != "audit"
    ]
    unlisted_ids = [decision.id for position, decision in decisions if position < 0]
    if set(store.list_signatures(unlisted_ids)) - set(header.used_decisions):
        raise StaleCacheError("Some new verdicts are on rows outside the stored suspects", workspace)
    loader = _PartitionLoader(workspace, header, body, decisions, options)
    return RestoredTable(
        loader.load_partitions(source),
        body.findings.patterns,
        notes,
        loader.count_decisions,
        source.copy_empty_partitions,
    )


@dataclass(frozen=True, eq=False)
class _PartitionLoader:
    """Joins each partition with its share of the decisions and of the stored findings."""

    workspace: Workspace
    header: CacheHeader
    body: CacheBody
    decisions: Sequence[tuple[int, Decision]]  # each with its row's position, or -1 if it is unmatched
    options: ApplyOptions
    _resolved: list[ResolvedDecision] = field(default_factory=list)  # with positions in the whole table

    def load_partitions(self, source: PartitionedSource) -> Iterator[RestoredPartition]:
        label_name, options = self.header.shortlist.label_codec.name, self.options
        request = ReadRequest([label_name], self.workspace.settings.options, source.name)
        has_estimates = options.needs_findings or any(decision.is_model for _, decision in self.decisions)
        split_columns = self._find_split_columns(source, request) if has_estimates else []
        start = 0  # the position of the partition's first row in the whole table
        for raw_table in source.read_partitions(request):
            table = self._load_table(raw_table, start)
            splits = read_splits(raw_table, split_columns)
            table = replace(table, dataset=replace(table.dataset, splits=splits))
            pairs = [pair for pair in self.decisions if start <= pair[0] < start + raw_table.row_count]
            decisions = resolve_on_rows(
                table, [decision for _, decision in pairs], [np.array([row - start]) for row, _ in pairs]
            )
            self._resolved.extend(replace(decision, rows=decision.rows + start) for decision in decisions)
            findings = self._load_findings(table, start) if options.needs_findings else None
            table = replay_decisions(table, decisions)[0]
            verified_rows = table.dataset.verified[0]
            unreviewed_flags = (
                np.setdiff1d(np.flatnonzero(findings.flagged), verified_rows) if findings else None
            )
            yield RestoredPartition(table, (), findings, unreviewed_flags, decisions)
            start += raw_table.row_count

    def count_decisions(self) -> DecisionCounts:
        unmatched = [
            ResolvedDecision(decision.kind, "", NO_ROWS, [], 1)
            for position, decision in self.decisions
            if position < 0
        ]
        return DecisionCounts.from_decisions([*self._resolved, *unmatched])

    def _find_split_columns(self, source: PartitionedSource, request: ReadRequest) -> list[str]:
        """Select the split columns as the check does: by their values in every partition."""
        settings = self.workspace.settings
        partitions = source.read_partitions(request)
        first = next(partitions)
        candidates = merge_split_values(map(collect_split_values, chain([first], partitions)))
        names = [name for name in first.column_names if name not in (request.label_names[0], settings.id)]
        return select_split_columns(first, names, settings.options.split, candidates)

    def _load_table(self, raw_table: Any, start: int) -> Table:
        """Load the labels and verified rows of a partition. The default ids are global positions."""
        settings, trusted = self.workspace.settings, self.body.trusted
        label_codec, options = self.header.shortlist.label_codec, replace(settings.options, split=False)
        table = replace(settings, train=raw_table, ignore=(), images=None, options=options).load_labels(
            label_codec
        )
        if not settings.id:
            ids = RowIds(pl.Series(start + np.arange(table.dataset.row_count)), "position")
            table = replace(table, ids=ids, dataset=replace(table.dataset, ids=ids.values))
        is_in_file = (trusted.rows >= start) & (trusted.rows < start + table.dataset.row_count)
        return table.with_verified_labels(trusted.rows[is_in_file] - start, trusted.labels[is_in_file])

    def _load_findings(self, table: Table, start: int) -> Findings:
        """Read the rows of `table` from findings/, with only the fields that corrections need."""
        directory = self.workspace.directory / FINDINGS_DIRECTORY
        label_codec, dataset = table.schema.label_codec, table.dataset
        try:
            frame = (
                pl.scan_parquet(sorted(directory.iterdir()), glob=False)
                .slice(start, dataset.row_count)
                .collect()
            )
        except (OSError, pl.exceptions.PolarsError) as error:
            raise StaleCacheError(f"{directory} cannot be read") from error
        given, suggested = (
            label_codec.read_column(RawTable(directory.name, frame), name, [])[1]
            for name in ("given_label", "suggested_label")
        )
        if len(given) != dataset.row_count or (dataset.is_label_changed(given) & ~np.isnan(given)).any():
            raise StaleCacheError(f"The labels in {table.name} are not those that were checked")
        pattern_index = frame["pattern"].fill_null(0).to_numpy() - 1
        patterns = tuple(
            replace(pattern, rows=np.flatnonzero(pattern_index == index))
            for index, pattern in enumerate(self.body.findings.patterns)
        )
        return replace(
            self.body.findings,
            patterns=patterns,
            probability=frame["probability"].to_numpy(),
            suggested=suggested,
            flagged=frame["flagged"].to_numpy(),
            pattern_index=pattern_index,
        )
