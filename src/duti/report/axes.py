"""Plot axes. Each maps data values to positions in [0, 1] and has labeled ticks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from duti.data.dataset import SECONDS_PER_DAY
from duti.utils.arrays import Floats, Ints

TARGET_TICK_COUNT = 5  # about as many tick labels as fit across a phone
MARGIN_FRACTION = 0.04  # keeps the outermost points off the frame
MAX_LINEAR_RATIO = 15  # above this max / median, a linear axis compresses half the points into a thin strip
CLIPPED_TAIL_FRACTION = 0.002  # a few extreme values are drawn at the edge, so they do not set the scale
MAX_OUTLIERS_PER_END = 2  # distinct values; a table may use both -999 and -9999 for "unknown"
MIN_OUTLIER_GAP_RATIO = 1.5  # gap / range of the other values, which would get only two fifths of the axis
OUTLIER_GUTTER_FRACTION = 0.16  # of the axis, reserved for the outliers at one end
BAND_FILL_FRACTION = 0.7  # of a category's band that jittered points cover, so that bands stay apart

Span = tuple[float, float]


@dataclass(frozen=True)
class Tick:
    """A tick label and its position in [0, 1]."""

    position: float
    text: str


@dataclass(frozen=True)
class Axis:
    """A continuous axis, or a categorical one that is divided into equal bands."""

    title: str
    ticks: list[Tick]
    transform: Callable[[Floats], Floats]  # maps values to positions; NaN stays NaN
    band_count: int = 0  # 0 for a continuous axis

    def transform_with_jitter(self, values: Floats, jitter: Floats) -> Floats:
        """Return the positions of `values`, spread within their bands by `jitter` in [-0.5, 0.5]."""
        offsets = jitter * BAND_FILL_FRACTION / self.band_count if self.band_count else 0
        return self.transform(values) + offsets

    def compute_spans(self, values: Floats) -> list[Span]:
        """Return the intervals of the axis that contain `values`, with adjacent bands merged."""
        positions = self.transform(values)
        positions = positions[~np.isnan(positions)]
        if not len(positions):
            return []
        if not self.band_count:
            return [(positions.min() - MARGIN_FRACTION / 4, positions.max() + MARGIN_FRACTION / 4)]
        is_used = np.isin(np.arange(self.band_count), (positions * self.band_count).astype(int))
        edges = np.flatnonzero(np.diff(is_used, prepend=False, append=False)) / self.band_count
        return list(zip(edges[::2], edges[1::2], strict=True))


def build_categorical_axis(title: str, codes: Ints, names: Sequence[str], has_other_band: bool) -> Axis:
    """Return an axis with one band for each of `codes`, and optionally a last band for all other values."""
    names = [*names, "other"] if has_other_band else names

    def transform(values: Floats) -> Floats:
        bands = np.full(len(values), len(codes))
        for index, code in enumerate(codes):
            bands[values == code] = index
        return np.where(np.isnan(values), np.nan, (bands + 0.5) / len(names))

    ticks = [Tick((band + 0.5) / len(names), name) for band, name in enumerate(names)]
    return Axis(title, ticks, transform, len(names))


def build_numeric_axis(title: str, values: Floats) -> Axis:
    """Return an axis for `values`. Outliers such as -999 are drawn at its ends and do not set the scale."""
    values = values[np.isfinite(values)]
    low_outliers, high_outliers = _find_outliers(values)
    inliers = values[~np.isin(values, [*low_outliers, *high_outliers])]
    inner_axis = _build_scaled_axis(title, inliers if len(inliers) else np.zeros(1))
    start = OUTLIER_GUTTER_FRACTION * bool(low_outliers)
    width = 1 - start - OUTLIER_GUTTER_FRACTION * bool(high_outliers)

    def transform(values: Floats) -> Floats:
        is_low = values <= max(low_outliers, default=-np.inf)
        is_high = values >= min(high_outliers, default=np.inf)
        inner_positions = start + width * inner_axis.transform(values)
        return np.select([is_low, is_high], [MARGIN_FRACTION, 1 - MARGIN_FRACTION], inner_positions)

    ticks = [Tick(start + width * tick.position, tick.text) for tick in inner_axis.ticks]
    if low_outliers:
        ticks.insert(0, Tick(MARGIN_FRACTION, "≤" * (len(low_outliers) > 1) + _format_tick(low_outliers[-1])))
    if high_outliers:
        ticks.append(
            Tick(1 - MARGIN_FRACTION, "≥" * (len(high_outliers) > 1) + _format_tick(high_outliers[0]))
        )
    suffix = " (outliers at the edge)" if low_outliers or high_outliers else ""
    return Axis(inner_axis.title + suffix, ticks, transform)


def _find_outliers(values: Floats) -> tuple[list[float], list[float]]:
    """Return the lowest and the highest distinct values that a wide gap separates from all the others.

    >>> _find_outliers(np.array([-9999, -999, -999, 20, 35, 50, 80]))
    ([-9999, -999], [])
    """
    distinct = np.unique(values)
    outlier_counts = sorted(product(range(MAX_OUTLIERS_PER_END + 1), repeat=2), key=sum, reverse=True)
    for low_count, high_count in outlier_counts:
        start, end = low_count, len(distinct) - high_count
        if end - start <= MAX_OUTLIERS_PER_END:
            continue
        inliers = values[(distinct[start] <= values) & (values <= distinct[end - 1])]
        low, median, high = np.quantile(inliers, [CLIPPED_TAIL_FRACTION, 0.5, 1 - CLIPPED_TAIL_FRACTION])
        min_gap = MIN_OUTLIER_GAP_RATIO * (high - low)
        # A negative sentinel value would also prevent the logarithmic scale that the other values need.
        prevents_log = low_count and distinct[start - 1] < 0 < low and high > MAX_LINEAR_RATIO * median
        has_low_gap = not low_count or prevents_log or distinct[start] - distinct[start - 1] > min_gap
        if has_low_gap and (not high_count or distinct[end] - distinct[end - 1] > min_gap):
            return distinct[:start].tolist(), distinct[end:].tolist()
    return [], []


def _build_scaled_axis(title: str, values: Floats) -> Axis:
    """Return a linear axis, or a logarithmic one if `values` are positive and span orders of magnitude."""
    low, median, high = np.nanquantile(values, [CLIPPED_TAIL_FRACTION, 0.5, 1 - CLIPPED_TAIL_FRACTION])
    if low > 0 and high > MAX_LINEAR_RATIO * median:
        scale = _build_linear_scale(math.log10(low), math.log10(high))
        exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
        multiples = [1, 3] if len(exponents) < TARGET_TICK_COUNT else [1]
        stride = math.ceil(len(exponents) / TARGET_TICK_COUNT)
        tick_values = np.outer(10.0 ** np.array(exponents[::stride]), multiples).ravel()
        tick_values = tick_values[(low <= tick_values) & (tick_values <= high)]
        return _build_axis(
            f"{title} (log scale)", lambda x: scale(np.log10(np.maximum(x, low))), tick_values, _format_tick
        )
    return _build_axis(title, _build_linear_scale(low, high), _compute_tick_values(low, high), _format_tick)


def build_date_axis(title: str, seconds: Floats) -> Axis:
    """Return a linear axis for Unix times, with ticks at whole years, months, days, hours or minutes."""
    low, high = float(np.nanmin(seconds)), float(np.nanmax(seconds))
    day = SECONDS_PER_DAY
    seconds_by_unit = {"Y": 365 * day, "M": 31 * day, "D": day, "h": day / 24}
    unit = next((unit for unit, duration in seconds_by_unit.items() if high - low >= 2 * duration), "m")
    first, last = (np.datetime64(int(end), "s").astype(f"datetime64[{unit}]") for end in (low, high))
    unit_count = int((last - first).astype(int))
    # Date labels are long, so one fewer fits.
    dates = np.arange(first + 1, last + 1, max(math.ceil(unit_count / (TARGET_TICK_COUNT - 1)), 1))
    tick_values = dates.astype("datetime64[s]").astype(float)
    texts = np.datetime_as_string(dates, unit="m" if unit == "h" else None)
    text_by_value = {value: text.rpartition("T")[2] for value, text in zip(tick_values, texts, strict=True)}
    return _build_axis(title, _build_linear_scale(low, high), tick_values, text_by_value.__getitem__)


def _build_axis(
    title: str,
    transform: Callable[[Floats], Floats],
    tick_values: Floats,
    format_tick: Callable[[float], str],
) -> Axis:
    pairs = zip(transform(tick_values), tick_values, strict=True)
    return Axis(title, [Tick(position, format_tick(value)) for position, value in pairs], transform)


def _build_linear_scale(low: float, high: float) -> Callable[[Floats], Floats]:
    """Return a function that maps [low, high] to [0, 1] less the margins, and clips other values."""
    if low == high:
        return lambda values: values * 0 + 0.5
    return lambda values: (
        MARGIN_FRACTION + (1 - 2 * MARGIN_FRACTION) * np.clip((values - low) / (high - low), 0, 1)
    )


def _compute_tick_values(low: float, high: float) -> Floats:
    """Return the multiples in [low, high] of a step that is 1, 2 or 5 times a power of ten.

    >>> _compute_tick_values(3, 97).tolist()
    [20.0, 40.0, 60.0, 80.0]
    """
    if low == high:
        return np.array([low])
    min_step = (high - low) / (TARGET_TICK_COUNT + 1)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(multiple * power for multiple in (1, 2, 5, 10) if multiple * power >= min_step)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step


def _format_tick(value: float) -> str:
    """Format `value` with up to six significant digits. Four-digit numbers, such as years, get no suffix.

    >>> [_format_tick(value) for value in (0.30000000000000004, 1965.0, 250000.0, 1.5e6)]
    ['0.3', '1965', '250k', '1.5M']
    """
    for divisor, suffix, threshold in ((1e9, "B", 1e9), (1e6, "M", 1e6), (1e3, "k", 1e4)):
        if threshold <= abs(value) < 1e12:
            return f"{value / divisor:.6g}{suffix}"
    return f"{value + 0.0:.6g}"
