"""Estimate the number of wrong labels, with a 90% interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.types import Estimate
from duti.utils.arrays import Floats, Mask

SIMULATION_COUNT = 4000
CALIBRATION_ERROR = 0.25  # relative error of the part of the count that comes from uncertain rows
PATTERN_SIZE_ERROR = 0.02  # relative error of a pattern's row count
LABEL_STRATUM_COUNT = 4  # quantile bins of a regression target
OUTSIDE_WEIGHT = 0.5  # an outside row reveals only the errors that a learner would fit


@dataclass(frozen=True, eq=False)
class ErrorTotals:
    """Sums over the unsettled rows. Totals of a table's partitions add up to the table's."""

    row_count: int
    expected: float  # sum of the error probabilities p
    variance: float  # sum of p (1 - p)
    pattern_sizes: Floats  # each pattern's expected number of rows, given that it is real

    @classmethod
    def from_probabilities(
        cls, probability: Floats, change_probability: Floats, is_open: Mask
    ) -> "ErrorTotals":
        """Sum the arrays of an `Assessment` over the rows in `is_open`."""
        probability = probability[is_open]
        variance = float(probability @ (1 - probability))
        pattern_sizes = change_probability.sum(1, float, where=is_open)
        return cls(len(probability), float(probability.sum()), variance, pattern_sizes)

    def __add__(self, other: "ErrorTotals") -> "ErrorTotals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ErrorTotals(*(left + right for left, right in pairs))


def estimate_error_count(
    totals: ErrorTotals,
    pattern_probabilities: Sequence[float],
    noise_rate_factors: Floats,
    effective_trusted_count: float,
) -> Estimate:
    """Return the expected count, and an interval from simulating its sources of uncertainty.

    Each draw is `sum_k real_k * size_k + noise_count * factor + row_noise`: pattern `k` is real or not as a
    whole, the rate of random label noise is off by one of `noise_rate_factors`, and rows are wrong
    independently. The upper limit adds errors that the model cannot see and that all the trusted rows
    missed, at a rate drawn from `Beta(1/2, effective_trusted_count)`.
    """
    rng, probabilities = np.random.default_rng(0), np.array(pattern_probabilities)
    shape = (SIMULATION_COUNT, len(probabilities))
    sizes = totals.pattern_sizes * rng.lognormal(0, PATTERN_SIZE_ERROR, shape)
    counts = ((rng.random(shape) < probabilities) * sizes).sum(axis=1)
    noise_count = max(totals.expected - probabilities @ totals.pattern_sizes, 0)
    counts += noise_count * rng.choice(noise_rate_factors, SIMULATION_COUNT)
    row_deviation = np.hypot(np.sqrt(totals.variance), CALIBRATION_ERROR * totals.variance)
    counts += rng.normal(0, row_deviation, SIMULATION_COUNT)
    missed_rate = rng.beta(0.5, effective_trusted_count, SIMULATION_COUNT) if effective_trusted_count else 1
    low = np.quantile(counts, 0.05)
    high = np.quantile(counts + missed_rate * (totals.row_count - counts), 0.95)
    return Estimate(
        totals.expected,
        int(np.clip(low, 0, totals.expected)),
        int(np.clip(np.ceil(high), np.ceil(totals.expected), totals.row_count)),
    )


def compute_effective_trusted_count(dataset: Dataset) -> float:
    """Return the size of a random sample that is as informative as the trusted rows.

    Rows are stratified by label, since trusted rows say nothing about a stratum that they miss. With
    stratum fractions `w` and trusted counts `n`, the size is `1 / sum(w^2 / (n + 1))`, at most `sum(n)`.
    """
    trusted, given = dataset.trusted, dataset.given[~np.isnan(dataset.given)]
    if not len(trusted.rows):
        return 0.0
    is_verified = trusted.rows < dataset.row_count
    labels = np.where(is_verified, dataset.given.take(trusted.rows, mode="clip"), trusted.labels)
    edges = (
        np.arange(1, len(dataset.classes))
        if len(dataset.classes)
        else np.quantile(given, np.arange(1, LABEL_STRATUM_COUNT) / LABEL_STRATUM_COUNT)
    )
    fractions = np.bincount(np.digitize(given, edges), minlength=len(edges) + 1) / len(given)
    counts = np.bincount(np.digitize(labels, edges), np.where(is_verified, 1, OUTSIDE_WEIGHT), len(fractions))
    return float(min(1 / (fractions**2 / (counts + 1)).sum(), counts.sum()))
