"""Gathers the top-ranked rows, with their findings, from the workers for review."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from duti.data.table import Table
from duti.distributed.ranking import compute_ranks
from duti.distributed.sampling import add_position_column
from duti.distributed.scoring import ScoredPartition
from duti.findings.corrections import EXCLUDED_ROW_SENTENCE
from duti.findings.types import Findings
from duti.utils.arrays import Ints

PER_ROW_FIELDS = ("probability", "suggested", "flagged", "settled", "pattern_index", "reason_index")


@dataclass(frozen=True, eq=False)
class GatheredSuspects:
    """Rows gathered from the workers, in the order of the whole table."""

    table: Table
    findings: Findings  # with the ranks in the whole table
    positions: Ints


def gather_suspects(
    partitions: Sequence[tuple[Delayed, Delayed, Ints, int]],
    sample: Table,
    findings: Findings,
    max_rank: int,
    extra_positions: Ints,
) -> GatheredSuspects:
    """Gather the rows ranked up to `max_rank`, and those at `extra_positions`.

    `partitions` has the first four arguments of `_select_suspects` for each. `findings` are the sample's.
    """
    tasks = (
        dask.delayed(_select_suspects)(*arguments, max_rank, extra_positions) for arguments in partitions
    )
    frames, partition_arrays = zip(*dask.compute(*tasks), strict=True)
    arrays: dict[str, Any] = {
        name: np.concatenate([fields[name] for fields in partition_arrays]) for name in partition_arrays[0]
    }
    positions = arrays.pop("position")
    frame = pd.concat(frames, ignore_index=True)
    table = sample.with_rows(frame if sample.schema.id_column else add_position_column(frame, positions))
    reasons = (*findings.reasons, EXCLUDED_ROW_SENTENCE)  # a partition with an excluded row appends it
    findings = replace(findings, reasons=reasons, verify_next=np.zeros(0, int), **arrays)
    return GatheredSuspects(table, findings, positions)


def _select_suspects(
    partition: pd.DataFrame,
    scored: ScoredPartition,
    rank_offsets: Ints,
    start: int,
    max_rank: int,
    extra_positions: Ints,
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the requested rows of one partition, and their per-row findings by field name."""
    rank = compute_ranks(scored.findings.probability, rank_offsets)
    rows = np.flatnonzero((rank <= max_rank) | np.isin(start + np.arange(len(partition)), extra_positions))
    arrays = {name: getattr(scored.findings, name)[rows] for name in PER_ROW_FIELDS}
    return partition.take(rows), arrays | {"rank": rank[rows], "position": start + rows}
