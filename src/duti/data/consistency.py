"""Checks that the features of trusted rows are consistent with the training table.

In every `pairs` argument, a pair is a training column and the same column of the trusted table.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from duti.data.columns.screening import has_value
from duti.data.dataset import Column
from duti.errors import DutiError
from duti.io.options import format_option
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_column_names, format_count, normalize_text, quote_value

# Relative to a column's interdecile range: two exports of one value may be rounded differently.
ROUNDING_TOLERANCE = 0.02
# A verified row is mismatched if it differs in this fraction of the columns in which an unrelated row does.
MIN_MISMATCH_RATIO = 0.5
MIN_MISMATCHED_ROW_FRACTION = 0.3  # so many mismatched rows show that the tables were numbered separately
MIN_MISMATCHED_COLUMNS = 3  # fewer differences in one row may be cells that were corrected with the label
MIN_AVOIDED_DIFFERENCES = 8  # that chance would produce in a column that has none

MAGNITUDE_SAMPLE_ROWS = 1000  # enough to estimate a column's median magnitude
MIN_TRUSTED_ROWS = 5  # fewer are too few to estimate a scale
MIN_TRAINING_ROWS = 30  # fewer are too few to estimate a range
# The allowed distance from the training range to the median trusted value, in widths of that range.
RANGE_MARGIN = 0.5
SMALL_SAMPLE_RANGE_MARGIN = 5
# Relative to the largest training magnitude. A smaller distance suggests a later year, not another unit.
MIN_RELATIVE_GAP = 0.2
MIN_NEGATIVE_FRACTION = 0.3  # of distinct negative values: too many to be sentinel values or outliers
MIN_SHRINK_FACTOR = 10  # by which all trusted values are below the median magnitude, if they are rescaled
# The ratio of median magnitudes that shows rescaling in a vector, or in nearly all columns at once.
# A subpopulation of the training rows does not differ so much.
MIN_SCALE_RATIO = 8
MIN_SINGLE_COLUMN_SCALE_RATIO = 100  # the corresponding ratio for one column that contains both signs


def check_verified_features(
    pairs: Sequence[tuple[Column, Column]],
    rows: Ints,
    row_names: Sequence[str],
    table_name: str,
    notes: list[str],
) -> list[str]:
    """Return the columns in which verified rows differ from their training `rows`, most often first.

    Raise DutiError if they differ so much that the two tables must have been numbered separately.
    `row_names` identifies each verified row in messages.
    """
    if not pairs or not len(rows):
        return []
    differing = np.array([find_differing_rows(trusted, training, rows) for training, trusted in pairs])
    if not differing.any():
        return []
    row_count = pairs[0][0].values.shape[0]
    # Cyclic shifts pair each trusted row with unrelated training rows, which gives a baseline.
    unrelated_rows = [(rows + row_count * k // 5 + 1) % row_count for k in range(1, 4)]
    unrelated_differences = np.mean(
        [
            [find_differing_rows(trusted, training, shifted) for training, trusted in pairs]
            for shifted in unrelated_rows
        ],
        0,
    )
    difference_counts = differing.sum(0)
    is_mismatched = (difference_counts > 0) & (
        difference_counts >= MIN_MISMATCH_RATIO * unrelated_differences.sum(0)
    )
    column_names = [
        training.name for (training, _), differs in zip(pairs, differing, strict=True) if differs.any()
    ]
    # A column that agrees in every row, where unrelated rows would not, shows that the ids do match.
    has_matching_column = (unrelated_differences.sum(1)[~differing.any(1)] >= MIN_AVOIDED_DIFFERENCES).any()
    if (is_mismatched.mean() >= MIN_MISMATCHED_ROW_FRACTION and not has_matching_column) or (
        is_mismatched & (difference_counts >= MIN_MISMATCHED_COLUMNS)
    ).any():
        raise DutiError(
            f"The row with {row_names[int(is_mismatched.argmax())]} in {table_name} has different features "
            f"from the training row with that id ({format_count(is_mismatched.sum(), 'such row')}, differing "
            f"in {format_column_names(column_names)}). If the two tables were numbered separately, remove "
            "the id column from the trusted table, or give it new ids."
        )
    notes.append(
        "Used the training table's features for "
        f"{format_count((difference_counts > 0).sum(), 'verified row')} whose values in {table_name} differ "
        f"in {format_column_names(column_names)}, such as {row_names[int(difference_counts.argmax())]}."
    )
    order = np.argsort(-differing.sum(1), kind="stable")[: len(column_names)]
    return [pairs[index][0].name for index in order]


def has_same_features(pairs: Sequence[tuple[Column, Column]], rows: Ints) -> bool:
    """Return whether the trusted rows equal the training `rows` in every column of `pairs`."""
    return not any(find_differing_rows(trusted, training, rows).any() for training, trusted in pairs)


def find_differing_rows(trusted: Column, training: Column, rows: Ints) -> Mask:
    """Return where `trusted` differs from `training` at `rows`, apart from rounding and missing values."""
    trusted_values, training_values = trusted.values, training.values[rows]
    if training.kind == "vector":
        return np.ravel(
            abs(trusted_values - training_values).sum(1) > ROUNDING_TOLERANCE * abs(training_values).sum(1)
        )
    differing = has_value(trusted) & has_value(training.take(rows)) & (trusted_values != training_values)
    if training.kind == "text":
        differing[differing] = [
            normalize_text(first) != normalize_text(second)
            for first, second in zip(trusted_values[differing], training_values[differing], strict=True)
        ]
    elif training.kind != "category" and differing.any():
        with np.errstate(over="ignore", invalid="ignore"):
            interdecile_range = np.ptp(np.nanquantile(training.values, [0.1, 0.9]))
            differing &= np.abs(trusted_values - training_values) > ROUNDING_TOLERANCE * interdecile_range
    return differing


def check_scale(pairs: Sequence[tuple[Column, Column]], table_name: str) -> None:
    """Raise DutiError if the outside trusted rows are on a different scale from the training rows."""
    rescaled_names, ratios = [], {}
    for training, trusted in pairs:
        if training.kind not in ("number", "vector") or not training.predictive:
            continue
        training_magnitudes = _sample_magnitudes(training.values)
        trusted_magnitudes = _sample_magnitudes(trusted.values)
        ratio = (
            _compute_upper_median(trusted_magnitudes) / _compute_upper_median(training_magnitudes)
            if len(training_magnitudes) and len(trusted_magnitudes) >= MIN_TRUSTED_ROWS
            else 1
        )
        if ratio != 1:
            ratios[training.name] = ratio
        if training.kind == "vector":
            if not 1 / MIN_SCALE_RATIO < ratio < MIN_SCALE_RATIO:
                rescaled_names.append(training.name)
        elif is_on_different_scale(training.values, trusted.values):
            rescaled_names.append(training.name)
    for extreme_names in (
        [name for name, value in ratios.items() if value >= MIN_SCALE_RATIO],
        [name for name, value in ratios.items() if value <= 1 / MIN_SCALE_RATIO],
    ):
        if len(extreme_names) >= max(MIN_MISMATCHED_COLUMNS, 0.8 * len(ratios)):
            rescaled_names = rescaled_names or extreme_names
    if rescaled_names:
        training, trusted = next(pair for pair in pairs if pair[0].name == rescaled_names[0])
        raise DutiError(
            f"The values in {table_name} are on a different scale from the training rows in "
            f"{format_column_names(rescaled_names)}: {quote_value(rescaled_names[0])} ranges "
            f"{_format_range(trusted.values)} there, and {_format_range(training.values)} in training. Use "
            "the same units and preprocessing in both, or pass "
            f"{format_option('ignore', rescaled_names[:1])}."
        )


def is_on_different_scale(training: Floats, trusted: Floats) -> bool:
    """Return whether the `trusted` values cannot come from any subpopulation of the `training` values.

    That is so if they lie far outside the training range, appear standardized, or are far smaller in
    magnitude.
    """
    trusted = trusted[~np.isnan(trusted)]
    low, high = float(np.fmin.reduce(training)), float(np.fmax.reduce(training))
    if not len(trusted) or not low < high:
        return False
    with np.errstate(over="ignore"):
        median_distance = _compute_upper_median(np.maximum(low - trusted, trusted - high))
    margin = (
        RANGE_MARGIN
        if len(trusted) >= MIN_TRUSTED_ROWS and len(training) >= MIN_TRAINING_ROWS
        else SMALL_SAMPLE_RANGE_MARGIN
    )
    if median_distance > max(margin * (high - low), MIN_RELATIVE_GAP * max(abs(low), abs(high))):
        # An increasing counter continues past its range, and a new batch or annotator has a new code.
        return not (training[1:] >= training[:-1]).all() and not _is_new_code(training, trusted)
    if low >= 0 and len(training) >= MIN_TRAINING_ROWS and _is_centered(trusted):
        return True
    max_trusted_magnitude, magnitudes = float(np.abs(trusted).max()), _sample_magnitudes(training)
    if (
        not len(magnitudes)
        or max_trusted_magnitude * MIN_SHRINK_FACTOR > _compute_upper_median(magnitudes)
        or len(np.unique(trusted)) < MIN_TRUSTED_ROWS
    ):
        return False
    nearby_count = int(np.count_nonzero((training != 0) & (np.abs(training) <= 2 * max_trusted_magnitude)))
    return nearby_count < len(trusted) / 4 or (
        low < 0 < high
        and max_trusted_magnitude * MIN_SINGLE_COLUMN_SCALE_RATIO < _compute_upper_median(magnitudes)
    )


def _is_centered(trusted: Floats) -> bool:
    """Return whether so many values are negative that they appear to be standardized."""
    negative_count = len(np.unique(trusted[trusted < 0]))
    return negative_count >= max(MIN_TRUSTED_ROWS, MIN_NEGATIVE_FRACTION * len(trusted))


def _is_new_code(training: Floats, trusted: Floats) -> bool:
    """Return whether `trusted` is constant and `training` has few distinct values, like a batch number."""
    return trusted.min() == trusted.max() and len(np.unique(training)) <= len(training) / 10


def _sample_magnitudes(values: Floats) -> Floats:
    """Return the nonzero absolute values in a sample of the rows of `values`."""
    sample = values[:: values.shape[0] // MAGNITUDE_SAMPLE_ROWS + 1]
    magnitudes = np.abs(sample.data if scipy.sparse.issparse(sample) else sample).ravel()
    return magnitudes[magnitudes > 0]


def _compute_upper_median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _format_range(values: Floats) -> str:
    flat = values.data if scipy.sparse.issparse(values) else values
    return f"from {np.nanmin(flat):.4g} to {np.nanmax(flat):.4g}"
