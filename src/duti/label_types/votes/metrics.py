"""Annotator accuracy and inter-annotator agreement."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import betaincinv

from duti.label_types.votes.base import Consensus, Votes
from duti.utils.arrays import Floats, Ints, sum_by_group

ACCURACY_PRIOR_VOTES = 2.0  # the strength of the shrinkage toward the crowd's accuracy
# The consensus error rate is as uncertain as if estimated from CONSENSUS_ERROR_PSEUDOCOUNT errors, plus
# GOLD_ERROR_WEIGHT for each error expected among the gold items. Both are set so that the accuracy intervals
# have their nominal coverage on real and generated crowds.
CONSENSUS_ERROR_PSEUDOCOUNT = 3.0
GOLD_ERROR_WEIGHT = 0.3


def compute_annotator_metrics(
    votes: Votes, consensus: Consensus, is_regression: bool
) -> dict[str, pl.Series]:
    """Return the metric columns of `VoteResult.annotators`, each with one value per annotator.

    The 90% interval of the accuracy is that of a beta distribution. Its sample size is the annotator's vote
    count, reduced for the uncertainty of the true labels.
    """
    correct_probability = 1 - consensus.error_probability
    is_gold = ~np.isnan(votes.gold[votes.item])
    residuals = votes.label - consensus.label[votes.item]
    vote_statistics = [
        np.ones(len(correct_probability)),
        correct_probability,
        np.abs(residuals) <= consensus.tolerance,
        correct_probability * (1 - correct_probability),
        is_gold,
        is_gold * correct_probability,
    ]
    vote_count, correct_count, agreement_count, correct_variance, gold_count, gold_correct_count = (
        votes.sum_by_annotator(np.array(vote_statistics))
    )
    sample_size = vote_count + ACCURACY_PRIOR_VOTES
    prior_correct_count = ACCURACY_PRIOR_VOTES * correct_probability.mean()
    accuracy = ((correct_count + prior_correct_count) / sample_size).clip(1e-6, 1 - 1e-6)

    # The consensus error rate is itself uncertain, and that affects all of an annotator's votes together.
    expected_gold_errors = len(votes.gold_items) * (1 - consensus.probability).mean()
    effective_errors = CONSENSUS_ERROR_PSEUDOCOUNT + expected_gold_errors * GOLD_ERROR_WEIGHT
    extra_variance = correct_variance + (agreement_count - correct_count) ** 2 / effective_errors
    sample_size /= 1 + extra_variance / (sample_size * accuracy * (1 - accuracy))
    low, high = betaincinv(sample_size * accuracy, sample_size * (1 - accuracy), np.array([[0.05], [0.95]]))
    columns = {
        "votes": vote_count.astype(int),
        "accuracy": accuracy,
        "low": np.minimum(low, accuracy),
        "high": np.maximum(high, accuracy),
        "gold_votes": gold_count.astype(int),
        "gold_right": gold_correct_count.round().astype(int),
    }
    if is_regression:
        residual_sums = votes.sum_by_annotator(np.array([residuals, np.abs(residuals)]))
        bias, mean_absolute_error = residual_sums / np.where(vote_count, vote_count, np.nan)
        columns |= {"bias": bias, "error": mean_absolute_error}
    return {name: pl.Series(values, nan_to_null=True) for name, values in columns.items()}


def compute_krippendorff_alpha(votes: Votes, is_regression: bool) -> float:
    """Return `1 - (disagreement within items) / (disagreement among all votes)`, interval or nominal.

    Only items with two or more votes count. It is NaN if there are none, or their votes are all equal.
    """
    is_pairable = votes.item_vote_counts[votes.item] > 1
    item, labels = votes.item[is_pairable], votes.label[is_pairable]
    if not len(labels) or (labels == labels[0]).all():
        return np.nan

    def sum_disagreement(group: Ints) -> float:
        """Sum the distances of the ordered pairs of votes in each group, weighted by 1 / (group size - 1)."""
        sizes = np.bincount(group).astype(float)
        if is_regression:
            centered = labels - labels.mean()
            sums, sums_of_squares = sum_by_group(np.array([centered, centered**2]), group, len(sizes))
            distances: Floats = 2 * (sizes * sums_of_squares - sums**2)
        else:
            class_count = int(labels.max()) + 1
            codes, counts = np.unique(group * class_count + labels.astype(int), return_counts=True)
            distances = sizes**2 - sum_by_group(counts**2.0, codes // class_count, len(sizes))
        return float(distances @ (1 / np.maximum(sizes - 1, 1)))

    return 1 - sum_disagreement(item) / sum_disagreement(np.zeros_like(item))


def compute_ordinal_alpha(votes: Votes, class_values: Floats | None) -> float:
    """Return Krippendorff's alpha with the ordinal metric: the interval alpha of the votes' midranks.

    `class_values` has the number that each class stands for, and is None for regression. The result is NaN if
    any of them is NaN, since the classes then have no order.
    """
    if class_values is not None and np.isnan(class_values).any():
        return np.nan
    pairable = votes.take(votes.item_vote_counts[votes.item] > 1)
    values = pairable.label if class_values is None else class_values[pairable.label.astype(np.intp)]
    return compute_krippendorff_alpha(replace(pairable, label=stats.rankdata(values)), is_regression=True)


def compute_majority_labels(votes: Votes, tie_breakers: Floats, is_regression: bool) -> Floats:
    """Return each item's most frequent vote or, for regression, its median vote.

    `tie_breakers` has a label for each item, which wins a tie and stands in where there is no vote.
    """
    frame = pl.DataFrame({"item": votes.item, "label": votes.label, "preferred": tie_breakers[votes.item]})
    if is_regression:
        winners = frame.group_by("item").agg(pl.col("label").median())
    else:
        counts = frame.group_by(pl.all()).len()
        ranked = counts.sort("len", pl.col("label") == pl.col("preferred"), "label")
        winners = ranked.unique("item", keep="last")
    labels = tie_breakers.copy()
    labels[winners["item"].to_numpy()] = winners["label"].to_numpy()
    return labels
