"""What the reviewers' decisions add to the corrections: who made each, and which rows must wait."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.findings.corrections import (
    REASON_DOUBTFUL,
    REASON_DROPPED,
    REASON_ESTIMATE,
    REASON_FLAGGED,
    REASON_PATTERN,
    Corrections,
)
from duti.io.series import to_series
from duti.utils.arrays import Ints
from duti.workspace.decisions.audit_progress import get_usable_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import get_human_verdicts, get_latest_verdicts


def find_disputed_rows(dataset: Dataset, decisions: Sequence[ResolvedDecision]) -> Ints:
    """Return the rows that people dispute, unless a trusted table settles them."""
    disputed_rows = [row for row, verdict in get_human_verdicts(decisions).items() if verdict.is_disputed]
    return np.setdiff1d(dataset.expand_to_groups(np.array(disputed_rows, int)), dataset.trusted.rows)


def drop_disputed_rows(
    changes: Corrections, dataset: Dataset, decisions: Sequence[ResolvedDecision]
) -> Corrections:
    """Return `changes` without the rows that people dispute, so that no flag or ruling takes one side."""
    held_rows = find_disputed_rows(dataset, decisions)
    is_kept = ~np.isin(changes.rows, held_rows)
    return Corrections(
        changes.rows[is_kept],
        changes.labels[is_kept],
        list(compress(changes.reasons, is_kept)),
        np.setdiff1d(changes.dropped_rows, held_rows),
    )


def add_reviewer_columns(
    change_log: pl.DataFrame, dataset: Dataset, decisions: Sequence[ResolvedDecision]
) -> pl.DataFrame:
    """Append `reviewer` and `decided_at` to `change_log`. They are null where no decision made the change."""
    decisions = get_usable_decisions(decisions)
    acceptances = [decision for decision in decisions if decision.kind == "accept"]
    verdicts = [
        verdict
        for verdict in get_latest_verdicts(decisions).values()
        if not (verdict.conflict or verdict.is_disputed)
    ]
    reasons = change_log["why"].str.strip_prefix(f"{REASON_DROPPED}: ")
    is_from_ruling = reasons.str.starts_with(REASON_PATTERN) | reasons.str.starts_with(REASON_ESTIMATE)
    is_from_verdict = ~is_from_ruling & ~reasons.is_in([REASON_FLAGGED, REASON_DOUBTFUL])
    by_ruling, by_verdict = (
        _look_up_reviewers(change_log["id"], dataset, group) for group in (acceptances, verdicts)
    )
    return change_log.with_columns(
        pl.when(is_from_ruling).then(by_ruling[name]).when(is_from_verdict).then(by_verdict[name]).alias(name)
        for name in by_ruling.columns
    )


def _look_up_reviewers(
    ids: pl.Series, dataset: Dataset, decisions: Sequence[ResolvedDecision]
) -> pl.DataFrame:
    """Return the `reviewer` and `decided_at` of the last of `decisions` that covers each of `ids`."""
    rows = np.concatenate([np.zeros(0, int), *(decision.rows for decision in decisions)])
    indices = np.repeat(np.arange(len(decisions)), [len(decision.rows) for decision in decisions])
    columns = pl.DataFrame(
        {
            "reviewer": [_format_reviewers(decision) for decision in decisions],
            "decided_at": [decision.standing_verdicts[-1].made_at for decision in decisions],
        },
        schema={"reviewer": pl.String, "decided_at": pl.String},
    )
    by_id = (
        columns[indices]
        .with_columns(id=to_series(dataset.ids[rows]).cast(pl.String))
        .unique("id", keep="last")
    )
    return ids.cast(pl.String).to_frame("id").join(by_id, "id", "left", maintain_order="left").drop("id")


def _format_reviewers(decision: ResolvedDecision) -> str | None:
    names = [
        f"{verdict.reviewer} (model)" if verdict.is_model else verdict.reviewer
        for verdict in decision.standing_verdicts
        if verdict.reviewer
    ]
    return "; ".join(names) or None
