"""Detecting label shift: outside trusted rows that were selected by class, as a balanced test set is.

Under selection weights `w`, their classes follow `w_t p(t | x)`, normalized. Label errors in the table would
also make the class frequencies differ. But selection tends to balance the classes, and only selection shifts
the features too, by the likelihood ratio `sum_t w_t p(t | x)`.
"""

import numpy as np
from scipy.special import gammaln

from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Ints

# The strength of two Dirichlet priors: a selected set is balanced, and an unselected one matches the table.
DIRICHLET_ROWS_PER_CLASS = 20.0
# In nats. The true classes may be balanced, and a poor labeler may have skewed the table's.
MAX_CLASS_COUNT_EVIDENCE = 7.0


def estimate_label_shift(
    labels: Ints, probabilities: Floats, mean_probabilities: Floats, class_frequencies: Floats
) -> Floats | None:
    """Return the selection weights `w` of the outside rows; None if selection is less likely than not.

    `labels` are their classes, and `probabilities` (classes, rows) their `p(t | x)`. `mean_probabilities` and
    `class_frequencies` are the table's.
    """
    class_count = len(mean_probabilities)
    counts = np.bincount(labels, minlength=class_count)
    weights = (counts / class_frequencies + class_count) / (len(labels) + class_count)
    priors = (
        np.full(class_count, DIRICHLET_ROWS_PER_CLASS),
        np.ones(class_count),
        DIRICHLET_ROWS_PER_CLASS * class_count * class_frequencies + 0.3,
    )
    balanced, arbitrary, unselected = (
        compute_dirichlet_multinomial_log_likelihood(counts, prior) for prior in priors
    )
    count_evidence = min(np.logaddexp(balanced, arbitrary) - unselected, MAX_CLASS_COUNT_EVIDENCE)
    # The weights were fitted to the same rows, so each free one costs a nat.
    feature_evidence = np.log(weights @ probabilities / (weights @ mean_probabilities)).sum() - (
        class_count - 1
    )
    log_odds = PRIORS.label_shift_log_odds + count_evidence + feature_evidence
    return weights.astype(np.float32) if log_odds > 0 else None


def compute_dirichlet_multinomial_log_likelihood(counts: Ints, concentration: Floats) -> float:
    """Return the log probability of `counts`, without the multinomial coefficient."""
    normalizer = gammaln(concentration.sum()) - gammaln(concentration.sum() + counts.sum())
    return float(normalizer + (gammaln(concentration + counts) - gammaln(concentration)).sum())
