"""Repeated votes of one annotator on one item, which count once."""

import numpy as np
import polars as pl

from duti.label_types.votes.base import Consensus
from duti.utils.arrays import Floats, Ints, Mask


def select_counted_votes(item: Ints, annotator: Ints, labels: Floats, order: Ints) -> Mask:
    """Return the mask of each annotator's one vote on each item: the most frequent label, then the latest.

    `order` lists the rows from the earliest to the latest. A row whose label is NaN is never selected.

    >>> zeros = np.zeros(4, int)
    >>> select_counted_votes(zeros, zeros, np.array([1, 1, 0, np.nan]), np.arange(4)).tolist()
    [False, True, False, False]
    """
    votes = pl.DataFrame({"item": item, "annotator": annotator, "label": labels}).with_row_index("row")
    selected = (
        votes[order]
        .filter(pl.col("label").is_not_nan())
        .sort(pl.len().over("item", "annotator", "label"), maintain_order=True)
        .unique(["item", "annotator"], keep="last")
    )
    mask = np.zeros(len(item), bool)
    mask[selected["row"].to_numpy()] = True
    return mask


def compute_error_probability(item: Ints, labels: Floats, counted_rows: Ints, consensus: Consensus) -> Floats:
    """Return the probability that each row's vote is wrong, and 0 for a row without a label.

    A vote outside `counted_rows` has the probability of a counted vote with its item and label. If there is
    none, it is compared with the consensus label.
    """
    probability = np.zeros(len(item))
    probability[counted_rows] = consensus.error_probability
    repeated = np.setdiff1d(np.flatnonzero(~np.isnan(labels)), counted_rows, assume_unique=True)
    if not len(repeated):
        return probability
    votes = pl.DataFrame({"item": item, "label": labels, "probability": probability})
    counted = votes[counted_rows].unique(["item", "label"])
    matched = (
        votes[repeated].drop("probability").join(counted, ["item", "label"], "left", maintain_order="left")
    )
    known, confidence = matched["probability"].to_numpy(), consensus.probability[item[repeated]]
    agrees = np.abs(labels[repeated] - consensus.label[item[repeated]]) <= consensus.tolerance
    probability[repeated] = np.where(np.isnan(known), np.where(agrees, 1 - confidence, confidence), known)
    return probability
