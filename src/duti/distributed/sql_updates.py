"""Gathers a pattern's rows from the workers, for its SQL script."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from duti.data.corrected_output import round_suggestions
from duti.data.table import Table
from duti.distributed.scoring import ScoredPartition
from duti.findings.corrections import create_ruling
from duti.findings.rules.script import UpdateLoader, attach_loader
from duti.findings.rules.updates import RowUpdates, build_selection, build_updates
from duti.report.rules import find_accepted_labels
from duti.report.summary import PatternSummary
from duti.utils.arrays import Floats


def attach_partitioned_updates(
    patterns: Sequence[PatternSummary],
    sample: Table,
    partitions: Sequence[Delayed],
    scored_partitions: Sequence[Delayed],
) -> None:
    """Enable `to_sql` on each of `patterns`. No task runs until it is called."""
    pairs = list(zip(partitions, scored_partitions, strict=True))
    for index, pattern in enumerate(patterns):
        attach_loader(pattern, UpdateLoader(partial(_gather_updates, sample, pairs, index, pattern.lossy)))


def round_script_labels(patterns: Sequence[PatternSummary]) -> None:
    """Make the scripts of `patterns` round new labels, as `duti apply` does in files."""
    for pattern in patterns:
        if loader := pattern.update_loader:
            attach_loader(pattern, UpdateLoader(partial(loader.build, round_labels=True)))


def _gather_updates(
    sample: Table,
    pairs: Sequence[tuple[Delayed, Delayed]],
    index: int,
    is_lossy: bool,
    round_labels: bool = False,
) -> RowUpdates:
    """Collect the rows of pattern `index` from `pairs`, each a partition and its `ScoredPartition`."""
    results = dask.compute(*(dask.delayed(_take_pattern_rows)(*pair, index, round_labels) for pair in pairs))
    frames, labels = zip(*results, strict=True)
    if sample.schema.id_column is None:  # the ids are positions, which SQL cannot select by
        sample = replace(sample, ids=replace(sample.ids, name=None))
    table = sample.with_rows(pd.concat(frames, ignore_index=True))
    rows = np.arange(table.dataset.row_count)
    if is_lossy:
        return build_selection(table, rows, is_complete=False)
    return build_updates(table, rows, np.concatenate(labels), is_complete=False)


def _take_pattern_rows(
    partition: pd.DataFrame, scored: ScoredPartition, index: int, round_labels: bool
) -> tuple[pd.DataFrame, Floats]:
    """Return the rows of pattern `index` in `partition`, and their new labels (none if it is lossy)."""
    findings = scored.findings
    pattern = replace(findings.patterns[index], rows=np.flatnonzero(findings.pattern_index == index))
    if pattern.lossy:
        return partition.take(pattern.rows), np.zeros(0)
    rows, labels = find_accepted_labels(scored.dataset, create_ruling(pattern, findings, accepted=True))
    return partition.take(rows), round_suggestions(scored.dataset, rows, labels) if round_labels else labels
