"""The difference between two models' scores on the true labels, estimated from an audit.

For predictions a and b, a row with label y has the difference `d(y) = score(a, y) - score(b, y)`. With z the
labels after the fixes, which are known for every row,

    sum d(true label) = sum d(z) + sum (d(true label) - d(z))

Only the last sum is estimated, with `estimate_total_limits`. Its terms are 0 unless z is wrong and the models
disagree. A term is at most twice the row's gap, which is |a - b| for numbers and [a != b] for classes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from duti.audit.design import SamplingDesign
from duti.audit.totals import estimate_total_limits
from duti.utils.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from duti.data.table import Table

COMPARISON_KEY = "comparison"  # in `SamplingDesign.details`


@dataclass(frozen=True)
class Comparison:
    """The score of model a minus that of model b, on the true labels of the audited split or table.

    Attributes
    ----------
    metric : {"accuracy", "mean absolute error"}
        The metric for classification or for regression.
    expected : float
        The estimated difference.
    low, high : float
        A paired 90% interval for it.
    better : {"a", "b"} or None
        The better model, if the interval excludes 0.

    Examples
    --------
    >>> Comparison("accuracy", 0.04, 0.01, 0.07).better, Comparison("mean absolute error", 2, 1, 3).better
    ('a', 'b')
    """

    # The field names are keys of summary.json.
    metric: str
    expected: float
    low: float
    high: float

    @property
    def better(self) -> str | None:
        """The better model, "a" or "b", or None if the interval includes 0."""
        if self.low <= 0 <= self.high:
            return None
        return "a" if (self.low > 0) == (self.metric == "accuracy") else "b"


class ComparisonDesign(TypedDict):
    """Everything but the verdicts that a comparison needs. The keys are a stored format."""

    predictions: list[list[Any]]  # of a and of b on the drawn rows, as the user's values
    known_total: float  # the sum of d(z)
    gap_total: float
    stratum_gaps: list[float]  # the typical gap of a row in each stratum, among those with any
    gaps_digest: str


def compute_gaps(predictions: Floats, is_regression: bool) -> Floats:
    """Return the largest |d| of each row, given encoded `predictions` of shape (2, rows); 0 where NaN."""
    gaps = np.nan_to_num(np.abs(predictions[0] - predictions[1]))
    return gaps if is_regression else np.sign(gaps)


def build_comparison_design(
    table: Table,
    predictions: Floats,
    corrected: Floats,
    design: SamplingDesign,
    members: list[Ints] | None = None,
) -> ComparisonDesign:
    """Return the design for `predictions`, which are NaN outside the audited rows.

    `members` has the rows of each stratum, which are known only at the draw. Without them, any stratum may
    hold any gap, unless `design` was drawn for the same gaps.
    """
    is_regression = table.dataset.task == "regression"
    gaps = compute_gaps(predictions, is_regression)
    digest, stored = sha256(gaps.tobytes()).hexdigest(), design.details.get(COMPARISON_KEY)
    if stored and stored["gaps_digest"] == digest:
        stratum_gaps = stored["stratum_gaps"]
    elif members is None:
        stratum_gaps = [_compute_typical_gap(gaps)] * len(design.stratum_sizes)
    else:
        stratum_gaps = [_compute_typical_gap(gaps[rows]) for rows in members]
    return ComparisonDesign(
        predictions=[table.dataset.decode_labels(labels[design.rows]).tolist() for labels in predictions],
        known_total=float(_compute_differences(predictions, corrected, is_regression).sum()),
        gap_total=float(gaps.sum()),
        stratum_gaps=stratum_gaps,
        gaps_digest=digest,
    )


def estimate_comparison(
    table: Table, design: SamplingDesign, comparison: ComparisonDesign, verdicts: Floats, is_excluded: Mask
) -> Comparison:
    """Estimate the difference from the encoded `verdicts`, in the order of `design.rows`.

    A row that is wrong but unknown counts for neither model, and for the less favorable one in each limit. An
    excluded row counts for neither.
    """
    is_regression = table.dataset.task == "regression"
    values = [value for labels in comparison["predictions"] for value in labels]
    predictions = (np.array(values, float) if is_regression else table.encode_labels(values)[1]).reshape(
        2, -1
    )
    residuals = _compute_differences(predictions, np.where(is_excluded, np.nan, verdicts), is_regression)
    residuals -= _compute_differences(predictions, np.array(design.corrected, float), is_regression)
    uncertainty = compute_gaps(predictions, is_regression) * (np.isnan(verdicts) & ~is_excluded)
    strata, stratum_sizes = np.array(design.strata, int), np.array(design.stratum_sizes, int)
    extremes = np.outer([-2, 2], comparison["stratum_gaps"])
    estimate = partial(estimate_total_limits, stratum_sizes, strata, extremes=extremes)
    totals = estimate(residuals)
    if uncertainty.any():
        totals = totals[0], estimate(residuals - uncertainty)[1], estimate(residuals + uncertainty)[2]
    bound = comparison["gap_total"]
    means = np.clip(comparison["known_total"] + np.array(totals), -bound, bound) / design.labeled_count
    return Comparison("mean absolute error" if is_regression else "accuracy", *means.tolist())


def _compute_differences(predictions: Floats, labels: Floats, is_regression: bool) -> Floats:
    """Return d(`labels`) for each row; 0 where a label or a prediction is NaN."""
    scores = np.abs(predictions - labels) if is_regression else (predictions == labels) * 1.0
    return np.nan_to_num(scores[0] - scores[1])


def _compute_typical_gap(gaps: Floats) -> float:
    """Return the mean of `gaps`, weighted by size so that neither zeros nor a long tail understate it."""
    return float(gaps @ gaps / gaps.sum()) if gaps.any() else 0.0
