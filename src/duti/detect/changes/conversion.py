"""A regression target was converted, such as to another unit or to its logarithm.

`conversion_fitting` estimates the constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isclose
from typing import NamedTuple

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import Change
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.findings.rules import sql
from duti.io.formats.sql_text import format_float
from duti.utils.arrays import Floats, Mask
from duti.utils.rounding import (
    RELATIVE_TOLERANCE,
    count_significant_digits,
    format_number,
    is_multiple_of,
    round_significant,
)


class InvertibleFunction(NamedTuple):
    apply: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]
    inverse_description: str
    inverse_sql: str  # a format string; {0} is the argument


# Keyed by the name that a pattern's sentence uses.
FUNCTIONS = {
    "value": InvertibleFunction(lambda t: t, lambda u: u, "", "{0}"),
    "natural logarithm": InvertibleFunction(np.log, np.exp, "raise e to that power", "exp({0})"),
    "logarithm to base 10": InvertibleFunction(
        np.log10, lambda u: 10**u, "raise 10 to that power", "power(10e0, {0})"
    ),
    "logarithm to base 2": InvertibleFunction(np.log2, np.exp2, "raise 2 to that power", "power(2e0, {0})"),
    "log(1 + value)": InvertibleFunction(
        np.log1p, np.expm1, "raise e to that power and subtract 1", "exp({0}) - 1"
    ),
    "square root": InvertibleFunction(np.sqrt, lambda u: u * np.abs(u), "square it", "({0}) * abs({0})"),
    "square": InvertibleFunction(
        lambda t: t * np.abs(t),
        lambda u: np.sign(u) * np.sqrt(np.abs(u)),
        "take the square root",
        "sign({0}) * sqrt(abs({0}))",
    ),
    "reciprocal": InvertibleFunction(np.reciprocal, np.reciprocal, "take the reciprocal", "1 / ({0})"),
    "exponential": InvertibleFunction(np.exp, np.log, "take the natural logarithm", "ln({0})"),
}
# (factor, offset): (given unit, true unit). Data is unlikely to match these constants by coincidence.
UNIT_CONVERSIONS = {
    (2.20462, 0): ("pounds", "kilograms"),
    (3.28084, 0): ("feet", "metres"),
    (2.54, 0): ("centimetres", "inches"),
    (25.4, 0): ("millimetres", "inches"),
    (1.609344, 0): ("kilometres", "miles"),
    (3.78541, 0): ("litres", "US gallons"),
    (10.7639, 0): ("square feet", "square metres"),
    (28.3495, 0): ("grams", "ounces"),
    (4.184, 0): ("kilojoules", "kilocalories"),
    (1.8, 32): ("Fahrenheit", "Celsius"),
    (1, 273.15): ("kelvins", "Celsius"),
}
# The same, in both directions.
NAMED_CONVERSIONS = {
    **UNIT_CONVERSIONS,
    **{(1 / factor, -offset / factor): units[::-1] for (factor, offset), units in UNIT_CONVERSIONS.items()},
}
ROUND_FACTORS = [
    -1.0,
    *(base**exponent for base in (2.0, 10.0, 12.0, 60.0, 100.0, 1e3, 1e4, 1e6) for exponent in (1, -1)),
]


@dataclass(frozen=True)
class Conversion(Change):
    """`g = factor * f(t) + offset`, rounded to `rounding_step`, where `f` is `FUNCTIONS[function_name]`.

    With `h = rounding_step / 2`, `c(g | t) = h / (h + tolerance)` where
    `|factor * f(t) + offset - g| <= h + tolerance`, and 0 elsewhere. For an unrounded `g`, `h` is its
    floating-point tolerance.
    """

    factor: float
    offset: float = 0.0
    function_name: str = "value"
    rounding_step: float = 0.0  # of the given label; 0 if it was not rounded
    tolerance: float = 0.0  # the further error allowed in `g`, as when the true label is itself rounded
    is_verified: bool = False  # the constants were fitted to verified rows, so they are exact

    def invert(self, given: Floats) -> Floats:
        """Return the true labels that convert to `given`; NaN or infinite where there is none."""
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.function_name].invert((given - self.offset) / self.factor)

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return self._compute_interval(batch.label)

    def _compute_interval(self, given: Floats) -> IntervalLikelihood:
        max_rounding_error = self.rounding_step / 2 + RELATIVE_TOLERANCE * np.abs(given) + 1e-300
        # Half the width of the interval of numbers that are written as `given`.
        half_width = np.maximum(self.rounding_step / 2, max_rounding_error - self.rounding_step / 2)
        # The shift prevents both ends of the interval from being multiples of the true labels' step.
        center = given + self.tolerance / 20
        start = self.invert(center - max_rounding_error - self.tolerance)
        end = self.invert(center + max_rounding_error + self.tolerance)
        is_possible = np.maximum(np.abs(start), np.abs(end)) < 1e300
        if self.rounding_step:
            is_possible &= is_multiple_of(given, self.rounding_step)
        return IntervalLikelihood(
            np.where(is_possible, np.minimum(start, end), 0),
            np.where(is_possible, np.maximum(start, end), 0),
            (is_possible * half_width / (max_rounding_error + self.tolerance)).astype(np.float32),
        )

    def is_consistent_with(self, estimated_true: Floats, given: Floats) -> Mask:
        return np.abs(self.invert(given) - estimated_true) < np.abs(given - estimated_true)

    @property
    def is_lossy(self) -> bool:
        return False

    @property
    def _unit_names(self) -> tuple[str, str] | None:
        """The given and the true unit, if this is one of `NAMED_CONVERSIONS`."""
        matches = (
            units
            for (factor, offset), units in NAMED_CONVERSIONS.items()
            if isclose(factor, self.factor, rel_tol=3e-5) and isclose(offset, self.offset, rel_tol=3e-5)
        )
        return next(matches, None) if self.function_name == "value" else None

    @property
    def log_prior(self) -> float:
        """A description-length prior, in digits. An estimated constant costs at most 2.5 of them."""
        digit_counts = [
            _count_factor_digits(self.factor),
            self.offset and 1 + count_offset_digits(self.offset, self.factor),
        ]
        if self._unit_names:
            constant_digits = 1.5
        else:
            constant_digits = sum(count if self.is_verified else min(count, 2.5) for count in digit_counts)
        total_digits = constant_digits + (self.function_name != "value") + 0.5 * (self.tolerance > 0)
        return PRIORS.change_log_prior + PRIORS.digit_log_prior * total_digits

    @property
    def benign_log_odds(self) -> float:
        """Real differences between regions are seldom exactly a power of ten or a change of sign."""
        exponent = np.log10(abs(self.factor))
        is_power_of_ten = exponent % 1 == 0 and exponent != 0
        is_round = (self.factor == -1 or is_power_of_ten) and not self.offset
        return PRIORS.benign_round_constant_log_odds if is_round else 0

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        label, factor, offset = dataset.label_name, self.factor, self.offset
        is_exact = self.is_verified or _count_factor_digits(factor) + bool(offset) <= 0.5
        about = "" if is_exact else "about "
        fix = self._describe_inverse()
        if self.function_name != "value" or (offset and factor != 1) or (factor < 0 and factor != -1):
            times = f"{format_number(round_significant(factor, 7))} times " if factor != 1 else ""
            sign = "plus" if offset > 0 else "minus"
            plus = f", {sign} {format_number(round_significant(abs(offset), 7))}" if offset else ""
            clause = f"was written as {about}{times}its {self.function_name}{plus}"
        elif offset:
            clause = f"is {about}{format_number(abs(offset))} too {'high' if offset > 0 else 'low'}"
        elif factor == -1:
            clause, fix = "has the wrong sign", "flip the sign"
        elif self._is_inverted_by_division != (factor > 1):
            verb, operand = (
                ("multiplied", factor) if self._is_inverted_by_division else ("divided", 1 / factor)
            )
            clause = f"was {verb} by {about}{format_number(operand)}"
        else:
            ratio = format_number(max(factor, 1 / factor))
            clause = f"is {about}{ratio} times too {'high' if factor > 1 else 'low'}"
        return f"{label} {clause}{self._describe_units(label)}", f"{fix[0].upper()}{fix[1:]} in these rows."

    @property
    def _is_inverted_by_division(self) -> bool:
        """Whether "divide by factor" is simpler than "multiply by 1 / factor". Below 1 costs a digit."""
        divisor_digits = count_significant_digits(self.factor) + (abs(self.factor) < 1)
        multiplier_digits = count_significant_digits(1 / self.factor) + (abs(self.factor) > 1)
        return divisor_digits <= multiplier_digits

    def _describe_inverse(self) -> str:
        """Return the steps that recover the true label, in the order that gives the shorter constants."""
        factor, offset = self.factor, self.offset
        if factor == 1:
            scaling = ""
        elif self._is_inverted_by_division:
            scaling = f"divide by {format_number(factor)}"
        else:
            scaling = f"multiply by {format_number(1 / factor)}"
        if count_significant_digits(offset) <= count_significant_digits(offset / factor):
            steps = [_describe_subtraction(offset), scaling]
        else:
            steps = [scaling, _describe_subtraction(offset / factor)]
        return ", then ".join(filter(None, [*steps, FUNCTIONS[self.function_name].inverse_description]))

    def _describe_units(self, label_name: str) -> str:
        """Name the two units if verified rows confirm them, or `label_name` mentions the true one."""
        if not self._unit_names:
            return ""
        given_unit, true_unit = self._unit_names
        is_in_name = true_unit.split()[-1][:5].lower() in label_name.lower()
        return f" (as if in {given_unit} instead of {true_unit})" if self.is_verified or is_in_name else ""

    def to_sql(self, dataset: Dataset) -> str:
        factor, offset = self.factor, round_significant(self.offset, 14)
        expression = sql.format_numeric_label(dataset)
        if offset:
            expression = f"{expression} {'-' if offset > 0 else '+'} {sql.format_literal(abs(offset))}"
        if factor != 1:
            is_shorter = count_significant_digits(factor) <= count_significant_digits(1 / factor)
            operator, operand = ("/", factor) if is_shorter and factor != -1 else ("*", 1 / factor)
            left = f"({expression})" if offset else expression
            expression = f"{left} {operator} {format_float(round_significant(operand, 14))}"
        return FUNCTIONS[self.function_name].inverse_sql.format(expression)


def _describe_subtraction(offset: float) -> str:
    return f"{'subtract' if offset > 0 else 'add'} {format_number(abs(offset))}" if offset else ""


def _count_factor_digits(factor: float) -> float:
    """Return the description length of `factor`, in digits: 0 for 1, and 0.5 for one of `ROUND_FACTORS`."""
    if factor == 1 or factor in ROUND_FACTORS:
        return 0.5 * (factor != 1)
    return 0.5 + min(count_significant_digits(factor), count_significant_digits(1 / factor))


def count_offset_digits(offset: float, factor: float) -> int:
    """Return the significant digits of the offset, added before or after `factor`, whichever has fewer."""
    return min(count_significant_digits(offset), count_significant_digits(offset / factor))
