"""Cards for votes, which are reviewed by item. An item's first row represents it, also in the store."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from duti.data.table import Table
from duti.findings.types import Findings
from duti.label_types.votes.result import VoteResult
from duti.report.excerpts import MAX_NAME_LENGTH
from duti.report.formatting import truncate_text
from duti.utils.arrays import Ints
from duti.utils.text import to_text


class CardVote(TypedDict):
    """One annotator's vote on a card. The keys are a stored format."""

    annotator: str
    label: str
    accuracy: float | None  # the annotator's
    wrong: float | None  # the probability that the vote is wrong
    pattern: str  # the description of the pattern that the vote is in


def build_item_findings(result: VoteResult) -> Findings:
    """Return findings that put each item's consensus, and its error probability, on its first row.

    Every other row is marked as settled, so that a review skips it.
    """
    findings, first_rows = result.findings, result.detector.vote_index.first_rows
    consensus = result.build_consensus_frame()
    row_count = len(findings.rank)
    probability, suggested, settled = (
        np.zeros(row_count),
        np.full(row_count, np.nan),
        np.ones(row_count, bool),
    )
    probability[first_rows] = 1 - consensus["probability"].fill_null(1).to_numpy()
    distinct_labels, inverse = np.unique(consensus["label"].drop_nulls().to_numpy(), return_inverse=True)
    has_consensus = consensus["label"].is_not_null().to_numpy()
    suggested[first_rows[has_consensus]] = result.table.encode_labels(distinct_labels.tolist())[1][inverse]
    settled[first_rows] = findings.settled[first_rows]
    rank = np.empty(row_count, int)
    rank[np.argsort(-probability, kind="stable")] = np.arange(1, row_count + 1)
    return replace(
        findings,
        probability=probability,
        suggested=suggested,
        flagged=np.zeros(row_count, bool),
        rank=rank,
        settled=settled,
        pattern_index=np.full(row_count, -1),
        patterns=(),
        suspected=(),
        verify_next=np.zeros(0, int),
    )


def build_item_table(table: Table, result: VoteResult) -> Table:
    """Return `table` with only the columns that describe an item.

    A text column repeats on each of an item's votes and was typed as categorical, so its kind is restored.
    """
    text_columns = {column.name for column in result.detector.vote_index.features if column.kind == "text"}
    item_columns = (column for column in table.dataset.columns if column.predictive)
    columns = tuple(
        replace(column, kind="text") if column.name in text_columns else column for column in item_columns
    )
    return replace(table, dataset=replace(table.dataset, columns=columns))


def list_item_votes(result: VoteResult, table: Table, rows: Ints, is_blind: bool) -> list[list[CardVote]]:
    """Return the votes on the item of each of `rows`, by descending annotator accuracy.

    With `is_blind`, as in an audit, the votes have no accuracies or probabilities.
    """
    vote_index, findings, given = result.detector.vote_index, result.findings, table.dataset.given
    accuracy = dict(result.build_annotators_frame().select("annotator", "accuracy").iter_rows())
    vote_rows = table.dataset.expand_to_groups(rows)
    vote_rows = vote_rows[vote_index.is_counted[vote_rows] & ~np.isnan(given[vote_rows])]

    def build_vote(row: int, label_text: str) -> CardVote:
        annotator = vote_index.annotator_names[vote_index.annotator[row]]
        pattern_index = -1 if is_blind else findings.pattern_index[row]
        return CardVote(
            annotator=truncate_text(to_text(annotator), MAX_NAME_LENGTH),
            label=truncate_text(label_text, MAX_NAME_LENGTH),
            accuracy=None if is_blind else accuracy.get(annotator),
            wrong=None if is_blind else float(findings.probability[row]),
            pattern=findings.patterns[pattern_index].description if pattern_index >= 0 else "",
        )

    def build_item_votes(row: int) -> list[CardVote]:
        item_rows = vote_rows[vote_index.item[vote_rows] == vote_index.item[row]]
        votes = map(build_vote, item_rows, table.label_formatter.format_labels(given[item_rows]))
        return sorted(votes, key=lambda vote: -(vote["accuracy"] or 0))

    return [build_item_votes(row) for row in rows]
