"""Statistical tests on the features of groups of rows, used to resolve ambiguous labels."""

from collections.abc import Sequence

import numpy as np

from duti.data.dataset import Column
from duti.utils.arrays import Floats, Ints, Mask, to_dense

MAX_FEATURES = 50  # enough to detect a difference in means, and bounds the cost on wide tables
MIN_Z_SCORE = 5  # the significance that a difference needs before it changes how labels are read
MAX_FEATURE_Z_SCORE = 4  # features are clipped, so that one outlier does not separate two groups
# The variance between adjacent codes relative to that between all codes. It is 1 for unordered codes.
MAX_ADJACENT_VARIANCE_RATIO = 0.35
MIN_EXPLAINED_VARIANCE = 0.1  # the fraction of feature variance that codes must explain to count as unordered
MIN_LARGE_EFFECT_SIZE = 1.5  # standard deviations between the means of clearly different groups
SIGNIFICANCE_LEVEL = 0.01  # of `has_different_distribution`, over all features
MAX_COMPARED_ROWS = 1000  # per group; enough to estimate its distribution


def is_ordinal(columns: Sequence[Column], codes: Ints) -> bool | None:
    """Return whether rows with adjacent `codes` have similar features, or None if that is inconclusive.

    The test compares the one-way ANOVA statistic `F - 1` over all codes with the same statistic for adjacent
    codes only. `codes` counts from 0 without gaps, and is -1 for a row to exclude.
    """
    rows = np.flatnonzero(codes >= 0)
    features, codes = standardize_features(columns, rows), codes[rows]
    counts = np.bincount(codes)
    if not len(features) or len(counts) == len(rows):
        return None
    means = np.array([np.bincount(codes, feature) / counts for feature in features])
    between_sum_of_squares = (means**2 @ counts).sum()
    within_variance = max(features.size - between_sum_of_squares, 1e-9) / (len(rows) - len(counts))
    overall_excess = between_sum_of_squares / (len(counts) - 1) / within_variance - 1
    if overall_excess < MIN_Z_SCORE * np.sqrt(2 / (len(features) * (len(counts) - 1))):
        return None
    adjacent_excess = (np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1])).sum(
        0
    ).mean() / within_variance - 1
    if adjacent_excess < MAX_ADJACENT_VARIANCE_RATIO * overall_excess:
        return True
    return False if between_sum_of_squares > MIN_EXPLAINED_VARIANCE * features.size else None


def has_different_means(
    columns: Sequence[Column], is_first: Mask, is_second: Mask, require_large_effect: bool
) -> bool | None:
    """Return whether some feature's mean differs between two groups, or None if there are no features.

    The difference must be significant and, with `require_large_effect`, exceed `MIN_LARGE_EFFECT_SIZE`.
    """
    rows = np.flatnonzero(is_first | is_second)
    features, in_first = standardize_features(columns, rows), is_first[rows]
    if not len(features):
        return None
    first_features, second_features = features[:, in_first], features[:, ~in_first]
    pooled_variance = (
        first_features.var(1) * first_features.shape[1] + second_features.var(1) * second_features.shape[1]
    ) / len(rows)
    effect_sizes = np.abs(first_features.mean(1) - second_features.mean(1)) / np.sqrt(pooled_variance + 1e-9)
    significance_threshold = MIN_Z_SCORE * np.sqrt(1 / first_features.shape[1] + 1 / second_features.shape[1])
    return bool(
        effect_sizes.max() > max(significance_threshold, MIN_LARGE_EFFECT_SIZE if require_large_effect else 0)
    )


def has_different_distribution(columns: Sequence[Column], first_rows: Ints, second_rows: Ints) -> bool:
    """Return whether some feature is distributed differently in `first_rows` and `second_rows`.

    Each feature gets a Kolmogorov-Smirnov test, with a Bonferroni correction.
    """
    first_rows, second_rows = (
        rows[:: len(rows) // MAX_COMPARED_ROWS + 1] for rows in (first_rows, second_rows)
    )
    rows = np.r_[first_rows, second_rows]
    features = [*standardize_features(columns, rows), *_build_mode_indicators(columns, first_rows, rows)]
    p_values = (
        compute_ks_p_value(feature[: len(first_rows)], feature[len(first_rows) :]) for feature in features
    )
    return any(p_value * len(features) < SIGNIFICANCE_LEVEL for p_value in p_values)


def compute_ks_p_value(first: Floats, second: Floats) -> float:
    """Return the p-value of the two-sample Kolmogorov-Smirnov test, or 1 if a sample is empty."""
    from scipy.stats import ks_2samp

    first, second = (values[:: len(values) // MAX_COMPARED_ROWS + 1] for values in (first, second))
    return float(ks_2samp(first, second).pvalue) if len(first) and len(second) else 1.0


def _build_mode_indicators(columns: Sequence[Column], reference_rows: Ints, rows: Ints) -> list[Floats]:
    """Return, for each categorical column, which `rows` have its most frequent level in `reference_rows`."""
    categories = [column.values for column in columns if column.kind == "category"][:MAX_FEATURES]
    return [
        1.0 * (codes[rows] + 1 == np.bincount(codes[reference_rows] + 1).argmax()) for codes in categories
    ]


def standardize_features(columns: Sequence[Column], rows: Ints) -> Floats:
    """Return the z-scores of the numeric and vector features at `rows`, with shape (features, rows).

    Constant features are dropped, missing values become 0, and wide tables are limited to `MAX_FEATURES`.
    """
    feature_values = []
    for column in columns:
        if column.kind == "number" and column.predictive:
            feature_values.append(column.values[rows])
        elif column.kind == "vector":
            largest_dimensions = np.argsort(-np.ravel(abs(column.values[rows[:1000]]).sum(0)))[:MAX_FEATURES]
            feature_values.extend(to_dense(column.values[:, largest_dimensions][rows]).T)
    features = np.array(feature_values[:: len(feature_values) // MAX_FEATURES + 1], float).reshape(
        -1, len(rows)
    )
    features = features[np.isfinite(features).any(1)]
    with np.errstate(all="ignore"):
        for _ in range(2):  # the second pass restores unit variance after clipping
            centered = np.nan_to_num(features - np.nanmean(features, 1, keepdims=True))
            std = centered.std(1)
            is_usable = np.isfinite(std) & (std > 0)
            standardized = centered[is_usable] / std[is_usable, None]
            features = standardized.clip(-MAX_FEATURE_Z_SCORE, MAX_FEATURE_Z_SCORE)
    return standardized
