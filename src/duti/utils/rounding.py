"""Significant digits and rounding. People choose round numbers, which are also easier to read."""

import numpy as np

from duti.utils.arrays import Floats, Mask

RELATIVE_TOLERANCE = 1e-7  # numbers this close count as equal; it covers a round trip through float32


def round_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def count_significant_digits(value: float) -> int:
    """Return the number of significant digits in `value`, after rounding it to 12.

    >>> count_significant_digits(1500), count_significant_digits(0.1 + 0.2), count_significant_digits(2.54)
    (2, 1, 3)
    """
    mantissa = f"{abs(value):.11e}".partition("e")[0]
    return len(mantissa.replace(".", "").rstrip("0"))


def find_roundest_number(low: float, high: float) -> float:
    """Return the number in [`low`, `high`] that has the fewest significant digits.

    >>> find_roundest_number(21.87, 22.4), find_roundest_number(-0.3, 8), find_roundest_number(0.3461, 0.3478)
    (22.0, 0.0, 0.347)
    """
    midpoint = (low + high) / 2
    candidates = (0.0, *(round_significant(midpoint, digits) for digits in range(1, 16)))
    return next((candidate for candidate in candidates if low <= candidate <= high), midpoint)


def format_number(value: float) -> str:
    """Format `value` with at most 12 significant digits, and with thousands separators from 10,000 up.

    >>> format_number(1234567.8), format_number(0.1 + 0.2), format_number(-3.0)
    ('1,234,567.8', '0.3', '-3')
    """
    return f"{value:,.12g}" if abs(value) >= 10_000 else f"{value:.12g}"


def infer_rounding_step(values: Floats, max_step: float = np.inf) -> float:
    """Return the largest power of ten, at most `max_step`, of which all `values` are multiples.

    Steps are tried down to the 7th digit of the median magnitude. If none fits, the result is 0.

    >>> infer_rounding_step(np.array([31.5523, 34.0454, 1471.9965]))
    0.0001
    """
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)]).tolist() or [1.0]
    highest, median = np.floor(np.log10(np.quantile(magnitudes, [1, 0.5], method="higher")))
    steps = 10.0 ** np.arange(highest, median - 7, -1)
    steps = steps[steps <= max_step * 1.01]
    return float(np.append(steps[is_multiple_of(values, steps[:, None]).all(axis=1)], 0)[0])


def is_multiple_of(values: Floats, step: Floats | float) -> Mask:
    """Return whether each of `values` is a multiple of `step`, within `RELATIVE_TOLERANCE`."""
    return np.abs(np.round(values / step) * step - values) <= RELATIVE_TOLERANCE * np.abs(values)
