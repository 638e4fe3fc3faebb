"""The public `Audit`: a probability sample of rows whose verdicts estimate the errors in the whole table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from duti.audit.comparison import (
    COMPARISON_KEY,
    Comparison,
    build_comparison_design,
    compute_gaps,
    estimate_comparison,
)
from duti.audit.design import SamplingDesign, draw_stratified_sample
from duti.audit.measurement import Measurement, estimate_wrong_counts, is_contradicted
from duti.audit.scope import SPLIT_KEY, read_model_predictions, restrict_to_split
from duti.audit.scores import compute_model_scores
from duti.data.dataset import Dataset
from duti.data.labels.marker import WRONG
from duti.data.sheet import build_blind_sheet
from duti.data.verdicts import read_verdicts
from duti.errors import DutiError
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_count, format_list

if TYPE_CHECKING:
    from duti.data.table import Table


class Auditor:
    """Estimates a table's errors from an audit's verdicts. A label type subclasses it to count more."""

    def count_units(self, design: SamplingDesign) -> int:
        """Return the number of labeled rows or groups that the sample represents."""
        return design.labeled_count

    def estimate_errors(self, audit: Audit, verdicts: Floats, is_excluded: Mask) -> Measurement:
        """Return the measurement. See `Audit.measure` for the arguments."""
        dataset, design = audit.table.dataset, audit.design
        # An excluded row adds no error to the counts, and has no label to score the models against.
        design = replace(
            design,
            corrected=np.where(is_excluded, design.given, design.corrected).tolist(),
            labeled_count=design.labeled_count - int(is_excluded.sum()),
        )
        before, after = estimate_wrong_counts(
            design, np.where(is_excluded, design.given, verdicts), is_regression=dataset.task == "regression"
        )
        scorer = partial(
            compute_model_scores, dataset, audit.corrected, design, np.where(is_excluded, np.nan, verdicts)
        )
        measurement = Measurement(before, after, design.labeled_count, len(design.rows))
        # No classifier can predict a label that is particular to its row, such as a tagged sentence.
        is_predictable = audit.table.schema.label_codec.has_shared_classes
        return replace(measurement, _scorer=scorer) if is_predictable else measurement


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """A stratified random sample of rows to verify, as returned by `Result.audit`.

    Attributes
    ----------
    rows : ndarray of int
        The indices of the rows to verify, in random order.
    ids : ndarray
        The ids of those rows.
    design : SamplingDesign
        The strata, their sizes, and each drawn row's label before and after the fixes, as plain data.
    table : Table
        The audited table.
    corrected : ndarray of shape (row_count,)
        The encoded label of every training row after the fixes.
    auditor : Auditor
        The estimator for this table's label type.

    Examples
    --------
    >>> import polars as pl
    >>> import duti
    >>> table = pl.DataFrame({"x": range(40), "y": ["a"] * 20 + ["b"] * 20})
    >>> duti.debug(table, "y").audit(10)
    duti.Audit: 10 rows to check, of 40
    """

    table: Table
    corrected: Floats
    design: SamplingDesign
    auditor: Auditor = field(default_factory=Auditor)

    @property
    def rows(self) -> Ints:
        """The indices of the rows to verify, in random order. Of a group, only the first row."""
        return np.array(self.design.rows, int)

    @property
    def ids(self) -> NDArray[Any]:
        """The ids of `rows`."""
        return self.table.dataset.ids[self.rows]

    def to_sheet(self) -> Any:
        """Return the drawn rows as a table to hand over, with nothing of the findings.

        Returns
        -------
        data frame
            The `id`, `given_label` and contents of each row, and an empty `verdict` column. Once that is
            filled in, `estimate` takes the table.

        Examples
        --------
        >>> import polars as pl
        >>> import duti
        >>> table = pl.DataFrame({"x": range(40), "y": ["a"] * 20 + ["b"] * 20})
        >>> duti.debug(table, "y").audit(10).to_sheet().columns
        ['id', 'given_label', 'verdict', 'x']
        """
        return self.table.to_input_format(build_blind_sheet(self.table, self.rows))

    def estimate(self, verdicts: Any, new_labels: Sequence[Any] = ()) -> Measurement:
        """Estimate the number of wrong labels in the table from the verdicts on `rows`.

        Parameters
        ----------
        verdicts : data frame or path
            The id and true label of exactly the rows in `rows`, in any order and in any form that
            `Result.update` takes. `duti.WRONG` marks a label that is wrong, where the true one is unknown.
        new_labels : sequence, optional
            Classes that `verdicts` may use although the table does not have them.

        Returns
        -------
        Measurement
            The counts before and after the fixes, with 90% intervals.

        Raises
        ------
        DutiError
            If a drawn row has no verdict or conflicting ones, if a verdict is for a row that was not drawn,
            or if the labels fail validation.

        Examples
        --------
        >>> import polars as pl
        >>> import duti
        >>> truth = np.repeat(["a", "b"], 20)
        >>> audit = duti.debug(pl.DataFrame({"x": range(40), "y": ["b", *truth[1:]]}), "y").audit(40)
        >>> audit.estimate(pl.DataFrame({"id": audit.rows, "label": truth[audit.rows]})).before
        Estimate(expected=1.0, low=1, high=1)
        """
        table, parsed = read_verdicts(self.table, verdicts, new_labels)
        validated, excluded_rows = parsed.labels, parsed.rows[parsed.is_excluded]
        if validated.alarms:
            raise DutiError(" ".join(validated.alarms))
        has_verdict = ~validated.is_blank | parsed.is_excluded
        rows, labels = parsed.rows[has_verdict], validated.codes[has_verdict]
        label_by_row = np.full(table.dataset.row_count, np.nan)
        label_by_row[rows] = labels
        last_labels = label_by_row[rows]
        conflicting_rows = rows[(last_labels != labels) & ~(np.isnan(last_labels) & np.isnan(labels))]
        for invalid_rows, problem, remedy in (
            (np.setdiff1d(rows, self.rows), "that the audit did not draw", "Give those to `update` instead"),
            (
                np.setdiff1d(self.rows, rows),
                "of the audit with no verdict",
                f"Check every row in `audit.rows`, and write {WRONG!r} for a label that is wrong but unknown",
            ),
            (np.unique(conflicting_rows), "with verdicts that disagree", "Give one verdict for each row"),
        ):
            if len(invalid_rows):
                names = format_list(map(table.ids.describe_row, invalid_rows.tolist()))
                raise DutiError(
                    f"Found {format_count(len(invalid_rows), 'row')} {problem}: {names}. {remedy}."
                )
        return replace(self, table=table).measure(label_by_row[self.rows], np.isin(self.rows, excluded_rows))

    def measure(self, verdicts: Floats, excluded: Mask | None = None) -> Measurement:
        """Return the measurement for encoded `verdicts` in the order of `rows`; NaN is wrong but unknown.

        `excluded` marks drawn rows that do not belong in the table. They count as neither right nor wrong.
        """
        is_excluded = np.zeros(len(verdicts), bool) if excluded is None else excluded
        stored = self.design.details.get(COMPARISON_KEY)
        return replace(
            self.auditor.estimate_errors(self, verdicts, is_excluded),
            split=self.design.details.get(SPLIT_KEY),
            comparison=stored and estimate_comparison(self.table, self.design, stored, verdicts, is_excluded),
            _comparer=partial(self.compare_models, verdicts, is_excluded),
        )

    def compare_models(self, verdicts: Floats, is_excluded: Mask, *models: Any) -> Comparison:
        """Return `Measurement.compare` of `models`, given the arguments of `measure`."""
        table, predictions = read_model_predictions(self.table, models, self.design.details.get(SPLIT_KEY))
        comparison = build_comparison_design(table, predictions, self.corrected, self.design)
        return estimate_comparison(table, self.design, comparison, verdicts, is_excluded)

    def __repr__(self) -> str:
        unit = "item" if self.table.dataset.is_grouped else "row"
        total = self.auditor.count_units(self.design)
        return f"duti.Audit: {format_count(len(self.design.rows), unit)} to check, of {total:,}"


def draw_row_audit(
    table: Table, probability: Floats, corrected: Floats, n: int, seed: int, split: str | None, compare: Any
) -> Audit:
    """Return the audit of `Result.audit`. See `draw_row_sample` for `probability` and `corrected`."""
    dataset, details = (
        restrict_to_split(table.dataset, split),
        dict[str, Any]({SPLIT_KEY: split} if split else {}),
    )
    if compare is None:
        design = draw_row_sample(dataset, probability, corrected, n, seed)
    else:
        predicted_table, predictions = read_model_predictions(table, compare, split)
        gaps = compute_gaps(predictions, dataset.task == "regression")
        design, members = _draw_rows(dataset, probability, corrected, n, seed, gaps)
        details[COMPARISON_KEY] = build_comparison_design(
            predicted_table, predictions, corrected, design, members
        )
    return Audit(table, corrected, replace(design, details=details))


def draw_row_sample(
    dataset: Dataset, probability: Floats, corrected: Floats, n: int, seed: int
) -> SamplingDesign:
    """Draw `n` of the labeled, unverified rows. The rows that a person verified are counted exactly instead.

    `probability` is each row's error probability, and `corrected` its encoded label after the fixes.
    """
    return _draw_rows(dataset, probability, corrected, n, seed)[0]


def _draw_rows(
    dataset: Dataset, probability: Floats, corrected: Floats, n: int, seed: int, gaps: Floats | None = None
) -> tuple[SamplingDesign, list[Ints]]:
    """Return the design of `draw_row_sample`, and all rows of each stratum."""
    given, trusted = dataset.given, dataset.human_trusted
    labeled_rows = np.flatnonzero(~np.isnan(given))
    is_labeled = np.isin(trusted.rows, labeled_rows)
    verified_rows, verdicts = trusted.rows[is_labeled], trusted.labels[is_labeled]
    unverified_rows = np.setdiff1d(labeled_rows, verified_rows, assume_unique=True)
    drawn, strata, stratum_members = draw_stratified_sample(
        probability[unverified_rows],
        (corrected != given)[unverified_rows],
        n,
        seed,
        None if gaps is None else gaps[unverified_rows],
    )
    rows = unverified_rows[drawn]
    design = SamplingDesign(
        rows=rows.tolist(),
        strata=strata.tolist(),
        given=given[rows].tolist(),
        corrected=corrected[rows].tolist(),
        stratum_sizes=[*map(len, stratum_members)],
        labeled_count=len(labeled_rows),
        verified_wrong_count=int(is_contradicted(given[verified_rows], verdicts).sum()),
        verified_guessed_count=int((np.isnan(verdicts) & ~np.isnan(corrected[verified_rows])).sum()),
    )
    return design, [unverified_rows[members] for members in stratum_members]
