"""The result of an audit: the estimated numbers of wrong labels before and after the fixes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from duti.audit.comparison import Comparison
from duti.audit.counts import estimate_count
from duti.audit.design import SamplingDesign
from duti.audit.formatting import format_comparison, format_model_scores, format_wrong_counts
from duti.audit.scores import ModelScores
from duti.audit.totals import add_known_count
from duti.data.labels.plausibility import LABEL_RELATIVE_TOLERANCE
from duti.findings.types import Estimate
from duti.utils.arrays import Floats, Mask

FLOAT32_TOLERANCE = 1e-7  # bounds the relative error of rounding a number to float32


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """Estimated error counts for the whole table, as returned by `Audit.estimate`.

    Each `Estimate` has the value `expected`, and a 90% interval from `low` to `high`.

    Attributes
    ----------
    before : Estimate
        The number of wrong labels as given.
    after : Estimate
        The number of wrong labels in `corrected(accept_flagged=True)`, as of the draw.
    labeled_count : int
        The number of labels in the table.
    audited_count : int
        The number of rows or items drawn.
    consensus : Estimate or None
        For votes, the number of items whose consensus is wrong.
    items : int
        For votes, the number of items.
    missing, spurious : Estimate or None
        For tags, the numbers of tags that rows wrongly lack and wrongly have.
    split : str or None
        The audited split, to which every figure then refers.
    comparison : Comparison or None
        The result of `compare` for the predictions that the audit was drawn with.
    scores : ModelScores or None
        The scores of models trained on the given and on the corrected labels.

    Examples
    --------
    >>> Measurement(Estimate(120, 110, 130), Estimate(9, 2, 19), labeled_count=1000, audited_count=200)
    12% were wrong (11 to 13); after the fixes, 1% (0 to 2).
    """

    unit: ClassVar[str] = "row"  # the sampling unit

    before: Estimate
    after: Estimate
    labeled_count: int
    audited_count: int
    consensus: Estimate | None = None
    items: int = 0
    missing: Estimate | None = None
    spurious: Estimate | None = None
    split: str | None = None
    comparison: Comparison | None = None
    _comparer: Callable[[Any, Any], Comparison] | None = field(default=None, kw_only=True)
    _scorer: Callable[[], ModelScores | None] | None = field(default=None, kw_only=True)

    @cached_property
    def scores(self) -> ModelScores | None:
        """The scores of two models, fitted on first access. None for votes, tags or too few rows."""
        return self._scorer() if self._scorer else None

    def compare(self, predictions_a: Any, predictions_b: Any) -> Comparison:
        """Estimate the score of model a minus that of model b, on the true labels.

        Neither model may have been trained or chosen on the audit's verdicts.

        Parameters
        ----------
        predictions_a, predictions_b : array-like, data frame or path
            One predicted label for each row of the table, or of the audited split. A table may instead have
            the id column and a `prediction` column, in any order.

        Returns
        -------
        Comparison
            The difference in accuracy or mean absolute error, with a paired 90% interval.

        Examples
        --------
        >>> import duti
        >>> truth = np.repeat(["a", "b"], 20)
        >>> audit = duti.debug({"x": range(40), "y": truth}, "y").audit(40)
        >>> audit.estimate({"id": audit.rows, "label": truth[audit.rows]}).compare(truth, ["a"] * 40)
        Comparison(metric='accuracy', expected=0.5, low=0.5, high=0.5)
        """
        assert self._comparer
        return self._comparer(predictions_a, predictions_b)

    def sentences(self) -> list[str]:
        """Describe the measurement in words.

        Returns
        -------
        list of str
            The counts, followed by the comparison and the model scores if there are any.

        Examples
        --------
        >>> Measurement(Estimate(120, 110, 130), Estimate(9, 2, 19), 1000, 200).sentences()
        ['12% were wrong (11 to 13); after the fixes, 1% (0 to 2).']
        """
        scores = [format_model_scores(self.scores)] if self.scores else []
        return [repr(self), *([format_comparison(self.comparison)] if self.comparison else []), *scores]

    def __repr__(self) -> str:
        return format_wrong_counts(self.before, self.after, self.labeled_count)


def estimate_wrong_counts(
    design: SamplingDesign, verdicts: Floats, is_regression: bool
) -> tuple[Estimate, Estimate]:
    """Estimate the wrong labels before and after the fixes, from `verdicts` in the order of `design.rows`.

    A NaN verdict is wrong but unknown, so a fix to that row cannot be judged. The fix counts as wrong, except
    in the lower limit.
    """
    given, corrected = np.array(design.given), np.array(design.corrected)
    is_changed, is_wrong_before = corrected != given, is_contradicted(given, verdicts)
    is_fixed = corrected == verdicts
    if is_regression:
        is_closer = np.abs(corrected - verdicts) < np.abs(given - verdicts)
        is_fixed |= is_closer & np.isclose(corrected, verdicts, LABEL_RELATIVE_TOLERANCE, 0)
    is_wrong_after = np.where(is_changed, ~is_fixed, is_wrong_before)
    is_unjudged = is_changed & np.isnan(verdicts)
    pessimistic = _estimate_table_count(design, is_wrong_after, design.verified_guessed_count)
    optimistic = _estimate_table_count(design, is_wrong_after & ~is_unjudged, 0)
    before = _estimate_table_count(design, is_wrong_before, design.verified_wrong_count)
    return before, Estimate(pessimistic.expected, optimistic.low, pessimistic.high)


def is_contradicted(given: Floats, verdicts: Floats) -> Mask:
    """Return where the verdict is NaN or differs from the given label by more than float32 rounding."""
    return ~np.isclose(given, verdicts, FLOAT32_TOLERANCE, 0)


def _estimate_table_count(design: SamplingDesign, is_wrong: Mask, verified_wrong_count: int) -> Estimate:
    """Extrapolate `is_wrong` from the drawn rows to their strata, and add the verified rows' exact count."""
    strata, stratum_sizes = np.array(design.strata, int), np.array(design.stratum_sizes, int)
    wrong_counts = np.bincount(strata[is_wrong], minlength=len(stratum_sizes))
    estimate = estimate_count(stratum_sizes, np.bincount(strata), wrong_counts)
    return add_known_count(estimate, verified_wrong_count)
