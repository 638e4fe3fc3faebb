"""The tasks that a worker runs on one partition, and the fitted detector that they receive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from dask.sizeof import sizeof

from duti.data.corrected_output import build_corrected_table
from duti.data.dataset import Dataset, TrustedRows
from duti.data.embedding import add_text_embeddings
from duti.data.inputs import TRAINING_TABLE_NAME
from duti.data.schema import Schema
from duti.detect.detector import AutoDetector
from duti.detect.fitted_model import FittedModel
from duti.distributed.ranking import compute_histogram, compute_ranks
from duti.errors import DutiError
from duti.findings.assessment import ModelSummary
from duti.findings.builder import build_findings
from duti.findings.corrections import (
    EXCLUDED_ROW_SENTENCE,
    Doubtful,
    compute_corrections,
    settle_excluded_rows,
)
from duti.findings.error_count import ErrorTotals
from duti.findings.rules.binding import BoundRule
from duti.findings.types import Findings
from duti.io.options import ReadOptions
from duti.io.readers import read_table
from duti.report.splits import SplitSummary, summarize_splits
from duti.report.tables import build_findings_frame
from duti.utils.arrays import Ints


@dataclass(frozen=True, eq=False)
class PartitionScorer:
    """The detector fitted on the sample, in a form that can be sent to the workers."""

    model: FittedModel
    model_summary: ModelSummary
    trusted: TrustedRows  # with `rows` as positions in the whole table, or -1 for outside rows
    excluded: Ints  # positions in the whole table

    @classmethod
    def from_sample(cls, sample: Dataset, seed: int, rules: Sequence[BoundRule] = ()) -> PartitionScorer:
        """Fit the detector on `sample`, whose `positions` locate its rows in the whole table."""
        assert sample.positions is not None
        detector = AutoDetector(sample, seed, rules=rules)
        trusted = globalize_trusted(sample.trusted, sample.positions[: sample.row_count])
        return cls(detector.model, detector.explanation, trusted, sample.positions[sample.excluded])

    def localize_trusted(self, start: int, row_count: int) -> TrustedRows:
        """Return the trusted rows relative to the partition at `start`. Rows elsewhere become outside."""
        rows = self.trusted.rows - start
        return replace(self.trusted, rows=np.where((rows >= 0) & (rows < row_count), rows, row_count))


def globalize_trusted(trusted: TrustedRows, positions: Ints) -> TrustedRows:
    """Return a sample's trusted rows with their `positions` in the whole table, or -1 for outside rows."""
    rows = np.append(positions, -1)[np.minimum(trusted.rows, len(positions))]
    return TrustedRows(rows, trusted.labels, trusted.confidence)


@dataclass(frozen=True, eq=False)
class PartitionTotals:
    """The statistics that the client collects from every partition. Each field is additive."""

    labeled_count: int
    flagged_count: int
    verified_wrong_count: int
    unverified_totals: ErrorTotals
    pattern_counts: Ints  # shape (patterns, 2): each pattern's rows, and its flagged rows
    histogram: Ints
    splits: tuple[SplitSummary, ...]


@dataclass(frozen=True, eq=False)
class ScoredPartition:
    """A partition's findings, without its features."""

    dataset: Dataset
    findings: Findings
    totals: PartitionTotals

    def __sizeof__(self) -> int:
        """Return the bytes in the arrays. Dask uses this to decide when to spill to disk."""
        values = (*vars(self.dataset).values(), *vars(self.findings).values())
        return sum(sizeof(array) for array in values if isinstance(array, np.ndarray))


def score_partition(
    partition: pd.DataFrame, start: int, schema: Schema, scorer: PartitionScorer, embed: bool | str
) -> ScoredPartition:
    """Compute the findings of `partition`, whose first row has the position `start` in the whole table."""
    positions = start + np.arange(len(partition))
    try:
        dataset = schema.encode(partition)
    except DutiError as error:
        raise DutiError(f"In the partition that starts at position {start:,}: {error}") from None
    trusted = scorer.localize_trusted(start, len(partition))
    is_excluded = np.isin(positions, scorer.excluded)
    dataset = replace(
        add_text_embeddings(dataset, embed),
        ids=dataset.ids if schema.id_column else positions,
        given=np.where(is_excluded, np.nan, dataset.given),
        excluded=np.flatnonzero(is_excluded),
        trusted=trusted.filter(trusted.rows < len(partition)),
        positions=positions,
    )
    assessment = scorer.model.predict(dataset)
    # The model summary cites its evidence by index into all the trusted rows, so pass them all.
    findings = build_findings(replace(dataset, trusted=trusted), assessment, scorer.model_summary, ())
    findings = settle_excluded_rows(findings, dataset)
    is_labeled = ~np.isnan(dataset.given)
    is_unsettled = is_labeled & ~findings.settled
    totals = PartitionTotals(
        int(is_labeled.sum()),
        int(findings.flagged.sum()),
        int(findings.probability[findings.settled].sum()),
        ErrorTotals.from_probabilities(findings.probability, assessment.change_probability, is_unsettled),
        np.array(
            [(len(pattern.rows), findings.flagged[pattern.rows].sum()) for pattern in findings.patterns], int
        ),
        compute_histogram(findings.probability),
        summarize_splits(dataset, findings),
    )
    # The result stays in the worker's memory, so keep only narrow per-row arrays.
    empty = np.zeros(0, np.int8)
    compact_findings = replace(
        findings,
        pattern_index=findings.pattern_index.astype(np.int8),
        reason_index=findings.reason_index.astype(np.int8),
        rank=empty,
        predicted=np.zeros(0),
        patterns=tuple(
            replace(pattern, rows=empty, region=empty, supporting=empty, opposing=empty)
            for pattern in findings.patterns
        ),
        suspected=(),
    )
    return ScoredPartition(replace(dataset, columns=(), positions=None), compact_findings, totals)


def build_ranked_frame(dataset: Dataset, findings: Findings, rank_offsets: Ints) -> pd.DataFrame:
    """Return one partition's findings with global ranks, and with the same dtypes in every partition."""
    frame = build_findings_frame(
        dataset, replace(findings, rank=compute_ranks(findings.probability, rank_offsets))
    )
    reason_dtype = pd.CategoricalDtype(sorted({*findings.reasons, EXCLUDED_ROW_SENTENCE}))
    dtypes: dict[str, Any] = {"pattern": "Int64", "reason": reason_dtype}
    # With NumPy dtypes, integer classes would become floats in any partition that has a missing label.
    class_columns = ("given_label", "suggested_label") if dataset.task == "classification" else ()
    labels = {name: frame[name].to_pandas(use_pyarrow_extension_array=True) for name in class_columns}
    return frame.to_pandas().astype(dtypes).assign(**labels)


def correct_partition(
    partition: pd.DataFrame,
    scored: ScoredPartition,
    schema: Schema,
    accept_flagged: bool,
    doubtful: Doubtful | None,
) -> pd.DataFrame:
    """Return `partition` with corrected labels."""
    changes = compute_corrections(scored.dataset, (), scored.findings, doubtful, accept_flagged)
    raw_table = read_table(partition, [schema.label_codec.name], ReadOptions(), TRAINING_TABLE_NAME)
    return build_corrected_table(
        raw_table, schema.label_codec, scored.dataset, changes.rows, changes.labels, changes.dropped_rows
    )
