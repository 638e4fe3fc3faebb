"""Vote weights for labeling functions: annotators that give one fixed label or abstain, like a keyword rule.

Under a confusion matrix, a constant label carries no information. The information is in which items the
function labels, so its weight comes from how much more often than chance the other votes on those items have
its label. An annotator who gives the same label to every item gets no weight.

    weight = ATTENUATION_CORRECTION * max(0, log(agreement_ratio / disagreement_ratio))

Each ratio is an observed count of other votes over the count expected by chance, smoothed with a prior.
"""

import numpy as np

from duti.label_types.votes.base import Votes
from duti.utils.arrays import Floats, Ints, Mask

# The evidence needed against an annotator using a single label by chance. It is scaled by the fraction of the
# votes that come from annotators with several labels.
MIN_SINGLE_LABEL_NATS = 30.0
PRIOR_AGREEMENT_RATIO = 1.65
AGREEMENT_PRIOR_VOTES = 5.0  # the strength of that prior
ATTENUATION_CORRECTION = 2.0  # the other votes are noisy too, which about halves the observed log odds
VOTES_PER_GOLD_LABEL = 4.0


def find_single_label_annotators(label_counts: Ints) -> Mask:
    """Return which annotators use one label, beyond chance. `label_counts` has shape (labels, annotators)."""
    vote_counts, label_totals = label_counts.sum(axis=0), label_counts.sum(axis=1)
    is_single_label = label_counts.max(axis=0) == vote_counts
    min_nats = MIN_SINGLE_LABEL_NATS * np.average(~is_single_label, weights=vote_counts)
    top_label_totals = np.maximum(label_totals[label_counts.argmax(axis=0)], 1)
    return is_single_label & (vote_counts * np.log(label_totals.sum() / top_label_totals) > min_nats)


def compute_labeling_function_weights(votes: Votes, label_counts: Ints) -> Floats:
    """Return the log odds that each annotator's vote adds to its label; NaN for an ordinary annotator.

    `label_counts` has shape (labels, annotators).
    """
    is_single_label = find_single_label_annotators(label_counts)
    if not is_single_label.any():
        return np.full(votes.annotator_count, np.nan)

    # A group of dependent votes weighs about 1 in all, so subtracting 1 excludes a vote's whole group.
    vote_counts, top_label = label_counts.sum(axis=0), label_counts.argmax(axis=0)
    label_totals = np.bincount(votes.label.astype(np.intp), votes.weights, len(label_counts))
    total_count = label_totals.sum()
    _, code_index = np.unique(votes.item * len(label_counts) + votes.label, return_inverse=True)
    item_weights = votes.sum_by_item(votes.weights)[votes.item]
    label_weights = np.bincount(code_index, votes.weights)[code_index]
    other_votes, agreeing_votes = votes.sum_by_annotator(
        (np.array([item_weights, label_weights]) - 1).clip(0)
    )
    gold = votes.gold[votes.item]
    gold_votes, agreeing_gold_votes = VOTES_PER_GOLD_LABEL * votes.sum_by_annotator(
        np.array([~np.isnan(gold), gold == votes.label]) * 1.0
    )
    base_rate = (label_totals[top_label] - vote_counts).clip(0) / np.maximum(total_count - vote_counts, 1)
    compared, observed = other_votes + gold_votes, agreeing_votes + agreeing_gold_votes
    expected = other_votes * base_rate + gold_votes * label_totals[top_label] / total_count

    prior = AGREEMENT_PRIOR_VOTES
    agreement_ratio = (observed + prior * PRIOR_AGREEMENT_RATIO) / (expected + prior)
    disagreement_ratio = (compared - observed + prior / PRIOR_AGREEMENT_RATIO) / (compared - expected + prior)
    weights = ATTENUATION_CORRECTION * np.log(agreement_ratio / disagreement_ratio).clip(0)
    return np.where(is_single_label, weights, np.nan)
