"""Global ranks across partitions, from histograms of the log odds instead of a distributed sort."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from duti.utils.arrays import Floats, Ints

MAX_ABS_LOG_ODDS = 16.0  # float32 cannot distinguish probabilities beyond this
BIN_COUNT = 8192  # the odds within one bin then differ by less than 0.4%


def assign_bins(probability: Floats) -> Ints:
    """Return the bin of each probability. Bin 0 has the highest probabilities."""
    log_odds = np.clip(logit(probability), -MAX_ABS_LOG_ODDS, MAX_ABS_LOG_ODDS)
    return np.round((MAX_ABS_LOG_ODDS - log_odds) / (2 * MAX_ABS_LOG_ODDS) * (BIN_COUNT - 1)).astype(np.intp)


def compute_histogram(probability: Floats) -> Ints:
    return np.bincount(assign_bins(probability), minlength=BIN_COUNT)


def compute_rank_offsets(histograms: Sequence[Ints]) -> Ints:
    """Return, with shape (partitions, bins), how many rows rank before each partition's rows in each bin.

    Those are all the rows of earlier bins, and the rows of earlier partitions in the same bin.
    """
    counts = np.array(histograms).T
    return (counts.cumsum().reshape(counts.shape) - counts).T


def compute_ranks(probability: Floats, offsets: Ints) -> Ints:
    """Return the global ranks, from 1, of one partition's rows, given its row of `compute_rank_offsets`.

    >>> partitions = [np.array([0.1, 0.9]), np.array([0.5, 0.1])]
    >>> offsets = compute_rank_offsets([compute_histogram(partition) for partition in partitions])
    >>> [compute_ranks(*pair) for pair in zip(partitions, offsets)]
    [array([3, 1]), array([2, 4])]
    """
    bins, counts = assign_bins(probability), compute_histogram(probability)
    local_ranks = np.argsort(np.argsort(-probability, kind="stable"))
    return 1 + offsets[bins] + local_ranks - (counts.cumsum() - counts)[bins]
