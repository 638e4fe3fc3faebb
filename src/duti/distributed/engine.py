"""Fits the detector on a sample, scores each partition on its worker, and sums the counts."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
from dask.dataframe.dispatch import make_meta
from dask.delayed import Delayed

from duti.data.embedding import add_text_embeddings
from duti.distributed.ranking import compute_rank_offsets
from duti.distributed.result import NO_LEAKAGE_SEARCH_NOTE, PartitionedResult
from duti.distributed.sampling import LoadArguments, TrustedWithVerdicts, draw_sample
from duti.distributed.scoring import (
    PartitionScorer,
    PartitionTotals,
    build_ranked_frame,
    correct_partition,
    score_partition,
)
from duti.distributed.sql_updates import attach_partitioned_updates
from duti.distributed.suspects import gather_suspects
from duti.findings.builder import build_findings
from duti.findings.corrections import Doubtful
from duti.findings.rules.binding import bind_rules
from duti.findings.rules.rule import Rule
from duti.findings.types import Findings
from duti.report.splits import sum_split_summaries
from duti.report.summary import PatternSummary

log = logging.getLogger(__name__)


def debug_partitions(
    frame: dd.DataFrame, arguments: LoadArguments, seed: int, embed: bool | str, rules: Sequence[Rule] = ()
) -> PartitionedResult:
    """Run the detector on `frame`, on the current Dask scheduler.

    Every task is idempotent, so losing a worker does not change the result.
    """
    if arguments.id is not None and arguments.id == frame.index.name and arguments.id not in frame.columns:
        frame = frame.reset_index()
    log.info("Drawing a sample")
    partitions = frame.to_delayed()
    verdicts = arguments.trusted
    if not isinstance(verdicts, TrustedWithVerdicts):
        verdicts = TrustedWithVerdicts(verdicts, pl.Series(dtype=pl.String), lambda table: table)
    drawn = draw_sample(frame, partitions, replace(arguments, trusted=verdicts.trusted), seed, verdicts.ids)
    table, bound_rules = bind_rules(verdicts.replay(drawn.table), rules, arguments.options)
    starts = drawn.partition_starts
    table = replace(table, dataset=add_text_embeddings(table.dataset, embed))
    sample = replace(table.dataset, positions=drawn.positions)
    scorer = PartitionScorer.from_sample(sample, seed, bound_rules)
    sample_findings = build_findings(sample, scorer.model.predict(sample), scorer.model_summary, ())

    log.info("Scoring every partition")
    nonempty = np.flatnonzero(np.diff(starts))
    partitions = [partitions[index] for index in nonempty]
    schema, delayed_scorer = (dask.delayed(shared, traverse=False) for shared in (table.schema, scorer))
    scored_partitions = dask.persist(
        *(
            dask.delayed(score_partition)(partition, int(start), schema, delayed_scorer, embed)
            for partition, start in zip(partitions, starts[nonempty], strict=True)
        )
    )
    partition_totals: Sequence[PartitionTotals] = dask.compute(
        *(scored.totals for scored in scored_partitions)
    )

    offsets = compute_rank_offsets([totals.histogram for totals in partition_totals])
    frames = [
        dask.delayed(build_ranked_frame)(scored.dataset, scored.findings, rank_offsets)
        for scored, rank_offsets in zip(scored_partitions, offsets, strict=True)
    ]
    meta = make_meta(build_ranked_frame(sample, sample_findings, offsets[0]))
    remaining = scorer.model_summary.estimate_error_count(
        reduce(add, (totals.unverified_totals for totals in partition_totals))
    )
    verified_wrong = sum(totals.verified_wrong_count for totals in partition_totals)
    row_count = int(starts[-1])
    sample_note = (
        f"Fitted on a sample of {sample.row_count:,} of the {row_count:,} rows. "
        "Counts in these notes refer to the sample."
    )
    notes = (*sample.notes, *sample_findings.notes)
    if sample.splits:
        notes += (NO_LEAKAGE_SEARCH_NOTE,)
    patterns = _count_pattern_rows(sample_findings, partition_totals)
    attach_partitioned_updates(patterns, table, partitions, scored_partitions)
    return PartitionedResult(
        row_count=row_count,
        labeled_count=sum(totals.labeled_count for totals in partition_totals),
        flagged=sum(totals.flagged_count for totals in partition_totals),
        wrong=scorer.model_summary.add_known_errors(remaining, verified_wrong),
        remaining=remaining,
        patterns=patterns,
        splits=sum_split_summaries(totals.splits for totals in partition_totals),
        notes=(sample_note, *notes) if sample.row_count < row_count else notes,
        sample=table,
        sample_findings=sample_findings,
        sample_positions=drawn.positions,
        gather_suspects=partial(
            gather_suspects,
            list(zip(partitions, scored_partitions, offsets, starts[nonempty], strict=True)),
            table,
            sample_findings,
        ),
        _findings_frame=dd.from_delayed(frames, meta=meta),
        _build_corrected=lambda *options: _build_corrected_frame(
            frame, partitions, scored_partitions, schema, *options
        ),
    )


def _count_pattern_rows(
    sample_findings: Findings, partition_totals: Sequence[PartitionTotals]
) -> tuple[PatternSummary, ...]:
    """Return the sample's patterns with their row counts over the whole table."""
    pattern_counts = np.sum([totals.pattern_counts for totals in partition_totals], axis=0).tolist()
    return tuple(
        PatternSummary.from_pattern(pattern, *counts)
        for pattern, counts in zip(sample_findings.patterns, pattern_counts, strict=True)
    )


def _build_corrected_frame(
    frame: dd.DataFrame,
    partitions: Sequence[Delayed],
    scored_partitions: Sequence[Delayed],
    schema: Delayed,
    accept_flagged: bool,
    doubtful: Doubtful | None,
) -> dd.DataFrame:
    """Return a lazy Dask data frame of `frame` with corrected labels."""
    corrected_partitions = [
        dask.delayed(correct_partition)(partition, scored, schema, accept_flagged, doubtful)
        for partition, scored in zip(partitions, scored_partitions, strict=True)
    ]
    return dd.from_delayed(corrected_partitions, meta=make_meta(frame), verify_meta=False)
