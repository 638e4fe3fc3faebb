"""The table that `duti apply` writes for votes: one row per item, with its consensus label."""

import polars as pl

from duti.findings.corrections import Doubtful
from duti.io.raw_table import make_unique_names
from duti.label_types.base import ConsensusTable
from duti.label_types.votes.result import VoteResult


def build_consensus_table(result: VoteResult, doubtful: Doubtful | None, output_name: str) -> ConsensusTable:
    """Return each item's columns, consensus label and probability, for the file `output_name`.

    `doubtful` blanks or drops the items whose consensus has a probability below 0.5, except evaluation items.
    """
    consensus, item_columns = result.build_consensus_frame(), result.select_item_columns()
    is_doubtful = (consensus["probability"] < 0.5).fill_null(True)
    is_removed = is_doubtful & pl.Series(~result.is_evaluation_item)
    labels = consensus["label"].set(is_removed, None) if doubtful == "blank" else consensus["label"]
    column_names = make_unique_names(
        [*item_columns.columns, result.table.dataset.label_name, "probability"], output_name
    )
    frame = pl.DataFrame(
        dict(zip(column_names, [*item_columns, labels, consensus["probability"]], strict=True))
    )
    is_excluded = pl.Series(result.detector.vote_index.first_rows).is_in(result.table.dataset.excluded)
    return ConsensusTable(
        frame.filter(~(is_excluded | (is_removed & (doubtful == "drop")))),
        int((is_doubtful & ~is_excluded & consensus["label"].is_not_null()).sum()),
    )
