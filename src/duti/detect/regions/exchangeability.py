"""Finds the columns that behave like an annotator or a batch: their levels are exchangeable.

Rows are assigned to the levels of such a column regardless of their features, and most levels have the same
labels. A real cause seldom acts on one level alone and leaves no other trace, so a difference there is less
probably benign than elsewhere.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp

from duti.data.features.batch import TrainingSample
from duti.utils.arrays import Floats, Ints

MIN_LEVELS, MAX_LEVELS = 3, 200  # two levels cannot show which of them is the usual one
MAX_COMPARED_COLUMNS = 40  # of the standardized features, and of the classes
EFFECT_STD = 0.2  # of a level's mean in another column, in that column's standard deviations
DEVIANT_LEVEL_FRACTION = 0.25  # of the levels, whose labels may differ through a bug
EXCHANGEABLE_LOG_ODDS = -2.0  # the prior


def compute_exchangeability(sample: TrainingSample, name: str) -> float:
    """Return the degree, from 0 to 1, to which the column `name` is shown to have exchangeable levels."""
    degrees: dict[str, float] = sample.get_or_compute(compute_exchangeability, dict)
    if name not in degrees:
        degrees[name] = max(2 * float(expit(_compute_log_odds(sample, name))) - 1, 0)
    return degrees[name]


def _compute_log_odds(sample: TrainingSample, name: str) -> float:
    """Return the log odds that `name` is independent of the features and, in most levels, the labels."""
    column, rows = sample.columns[name], np.flatnonzero(sample.weight)
    levels, codes = np.unique(column.values[rows], return_inverse=True)
    if not MIN_LEVELS <= len(levels) <= MAX_LEVELS:
        return -np.inf
    other_columns = np.flatnonzero([other != name for other, _ in sample.encoder.standardized_names])
    features = sample.features.standardized[rows][:, other_columns[:MAX_COMPARED_COLUMNS]]
    # Indicators of the classes, or of the label's quartiles.
    labels = sample.label[rows]
    bins = labels if sample.classes else np.digitize(labels, np.quantile(labels, [0.25, 0.5, 0.75]))
    indicators = bins[:, None] == np.unique(bins)[:MAX_COMPARED_COLUMNS]

    deviations = _compute_level_log_factors(indicators, codes).sum(axis=1)
    deviant_levels = np.argsort(-deviations)[: int(np.ceil(DEVIANT_LEVEL_FRACTION * (len(levels) - 1)))]
    is_usual = ~np.isin(codes, deviant_levels)
    log_factors = np.r_[
        _compute_level_log_factors(features, codes).sum(axis=0),
        _compute_level_log_factors(indicators[is_usual], codes[is_usual]).sum(axis=0),
    ]
    # The mean of the columns' Bayes factors remains valid when the columns are correlated.
    return float(EXCHANGEABLE_LOG_ODDS - logsumexp(log_factors) + np.log(len(log_factors)))


def _compute_level_log_factors(values: Floats, codes: Ints) -> Floats:
    """Return the log Bayes factor that each level has a mean of its own, with shape (levels, columns).

    For `n` standardized values with sum `s`, and `v = EFFECT_STD^2`, it is

        (v s^2 / (1 + n v) - log(1 + n v)) / 2
    """
    standardized = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    sums = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ standardized
    variance_ratio = 1 + np.bincount(codes)[:, None] * EFFECT_STD**2
    return (EFFECT_STD**2 * sums**2 / variance_ratio - np.log(variance_ratio)) / 2
