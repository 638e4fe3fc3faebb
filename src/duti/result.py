"""The object that `duti.debug` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.data.verdicts import add_verdicts
from duti.errors import DutiError
from duti.findings.corrections import (
    Doubtful,
    compute_corrections,
    create_ruling,
    protect_evaluation_rows,
    settle_excluded_rows,
)
from duti.findings.rules.rule import Rule, merge_rules
from duti.findings.sheet import build_suspect_sheet, order_open_rows
from duti.findings.types import Estimate, Findings, Pattern, Ruling, TestedRule
from duti.report.leakage import Items, LeakageTable, build_leakage_table, search_duplicates
from duti.report.rules import attach_updates
from duti.report.splits import SplitSummary
from duti.report.summary import Summary
from duti.report.tables import ExtraTable, build_findings_frame
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_count
from duti.utils.validation import check_type, parse_bool, parse_integer

if TYPE_CHECKING:
    from duti.audit.audit import Audit
    from duti.data.table import Table
    from duti.findings.types import Detector


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The findings on one training set, as returned by `duti.debug`.

    A result is immutable: `update`, `accept`, `reject` and `exclude` return a new one. A position counts the
    training rows from 0, whatever their ids.

    Attributes
    ----------
    rank, probability, suggested, flagged : ndarray of shape (n_rows,)
        The findings for each row, in training-row order.
    patterns : tuple of Pattern
        The systematic errors.
    rules : list of dict
        The rules to test on the next batch.
    tested : tuple of TestedRule
        The outcome of each rule that was given.
    wrong : Estimate
        The number of wrong labels, with a 90% interval.
    splits : tuple of SplitSummary
        The counts of each split.
    leakage : data frame
        The duplicates across splits, and those within a split whose labels conflict.
    verify_next : ndarray of int
        The positions of the rows to verify next.
    summary : Summary
        The conclusion that `print(result)` shows.
    notes : tuple of str
        What was assumed about the input, or left out of it.

    Examples
    --------
    >>> import duti, numpy as np
    >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
    >>> y = np.repeat(["cat", "dog"], 50)
    >>> y[7] = "dog"
    >>> result = duti.debug(X, y)
    >>> int(result.rank[7]), str(result.suggested[7]), bool(result.probability[7] > 0.5)
    (1, 'cat', True)
    >>> np.flatnonzero(result.flagged).tolist(), round(result.wrong.expected), result.patterns
    ([7], 1, ())
    """

    table: Table
    detector: Detector
    rulings: tuple[Ruling, ...] = ()
    findings: Findings = field(init=False)
    # Holds the pairs of duplicates once they are found. No verdict changes them, so later results share it.
    _duplicate_cache: list[pl.DataFrame] = field(default_factory=list, kw_only=True)

    def __post_init__(self) -> None:
        rulings = protect_evaluation_rows(self.table.dataset, self.rulings)[0]
        findings = self.detector.compute_findings(self.table.dataset, rulings)
        object.__setattr__(self, "findings", settle_excluded_rows(findings, self.table.dataset))
        attach_updates(self.table, self.findings)

    @property
    def rank(self) -> Ints:
        """Each row's rank by error probability; 1 is the most suspect."""
        return self.findings.rank

    @property
    def probability(self) -> Floats:
        """The probability that each given label is wrong."""
        return self.findings.probability

    @property
    def suggested(self) -> NDArray[Any]:
        """The most probable true label of each row, in the table's own spelling."""
        return self.table.dataset.decode_labels(self.findings.suggested)

    @property
    def flagged(self) -> Mask:
        """Whether replacing each given label by `suggested` is expected to reduce the error."""
        return self.findings.flagged

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        """The systematic errors, each with a `description`, its `rows` and a `probability`."""
        return self.findings.patterns

    @property
    def rules(self) -> list[Rule]:
        """The rules to pass as `rules` with the next batch: the patterns', and those given or accepted."""
        accepted = [ruling.rule for ruling in self.rulings if ruling.accepted and ruling.rule]
        return merge_rules(self.summary.rules, accepted)

    @property
    def tested(self) -> tuple[TestedRule, ...]:
        """For each rule that was given, whether its error is present, gone or undecided."""
        return self.summary.tested_rules

    @property
    def wrong(self) -> Estimate:
        """The number of wrong labels: `expected`, and a 90% interval from `low` to `high`."""
        return self.findings.wrong

    @property
    def splits(self) -> tuple[SplitSummary, ...]:
        """The counts of each split: `name`, `evaluation`, `rows`, `verified`, `flagged` and `wrong`."""
        return self.summary.splits

    @property
    def verify_next(self) -> Ints:
        """The positions of the rows whose verdicts would be most informative, best first."""
        return self.findings.verify_next

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was assumed about the input, or left out of it."""
        dataset = self.table.dataset
        estimates = []
        for ruling in protect_evaluation_rows(dataset, self.rulings)[0]:
            if ruling.is_estimate:
                row_count = len(np.setdiff1d(ruling.rows, dataset.trusted.rows))
                estimates.append(
                    f"Accepting this pattern puts an estimate in {format_count(row_count, 'row')}, where "
                    f"that is likely better than the given label: {ruling.description}"
                )
        return (*dataset.notes, *self.findings.notes, *estimates)

    @cached_property
    def summary(self) -> Summary:
        """The conclusion that `print(result)` shows: `status`, `headline`, `suspected` and `alarms`."""
        summary = Summary.from_findings(self.table.dataset, self.findings)
        return replace(summary, alarms=(*self.table.alarms, *summary.alarms))

    @property
    def leakage(self) -> Any:
        """The evaluation rows with a duplicate in another split, and duplicates whose labels conflict.

        A data frame with the columns of leakage.csv, such as `id`, `duplicate_of` and `labels_conflict`.
        """
        return self.table.to_input_format(self._leakage_table.frame)

    @cached_property
    def _leakage_table(self) -> LeakageTable:
        items = self._get_items()
        if not self._duplicate_cache:
            self._duplicate_cache.append(search_duplicates(self.table, items))
        return build_leakage_table(self.table, items, self._duplicate_cache[0])

    def _get_items(self) -> Items:
        return Items(self.table.dataset, np.arange(self.table.dataset.row_count))

    @property
    def extra_tables(self) -> tuple[ExtraTable, ...]:
        """Further tables for the report and the output directory: the leakage, if there are splits."""
        return (self._leakage_table,) if self._reports_leakage else ()

    @property
    def _reports_leakage(self) -> bool:
        return self.table.dataset.splits is not None

    def exclude(self, rows: Any) -> Result:
        """Refit without rows that do not belong in the table. `corrected` drops them.

        Parameters
        ----------
        rows : array-like of int or bool
            The rows' positions, or a mask with one element per training row.

        Returns
        -------
        Result

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> result.exclude([7]).flagged.any()
        np.False_
        """
        return replace(self, table=self.table.exclude_rows(self.table.parse_rows(rows)))

    def update(self, verdicts: Any, new_labels: Sequence[Any] = (), model: str | None = None) -> Result:
        """Add verdicts as trusted rows, and rank again.

        Parameters
        ----------
        verdicts : data frame, dict or path
            A table with the columns `id` and `label`, or a filled one from `to_sheet`. A blank label means
            not reviewed, and `duti.WRONG` means wrong but unknown.
        new_labels : sequence, optional
            Labels in `verdicts` that the training table lacks. Any other such label is never written.
        model : str, optional
            The name of the model that gave the verdicts, if no person did. They are weighted by a
            `confidence` column, from 0 to 1, never override a person's, change no evaluation label, and
            count in no audit.

        Returns
        -------
        Result

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> float(result.update({"id": [7], "label": ["dog"]}).probability[7])
        0.0
        """
        check_type("model", model, str | None, "the name of a model")
        return replace(self, table=add_verdicts(self.table, verdicts, new_labels, model))

    def to_sheet(self, n: int = 50) -> Any:
        """Return the rows most worth a verdict, `verify_next` and the top suspects, as a table to hand over.

        Parameters
        ----------
        n : int, default=50
            The most rows.

        Returns
        -------
        data frame
            The `id`, labels, contents and findings of each row, and an empty `verdict` column. Once that is
            filled in, `update` takes the table.

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> duti.debug(X, y).to_sheet(10).row(0)[:4]
        (7, 'dog', 'cat', None)
        """
        findings = self.review_findings
        rows = order_open_rows(findings)[: parse_integer("n", n, minimum=1)]
        return self.table.to_input_format(build_suspect_sheet(self.table, findings, rows))

    @cached_property
    def review_findings(self) -> Findings:
        """The findings that order a review. Of a group that takes one verdict, only one row is unsettled."""
        return self.findings

    def accept(self, pattern: Pattern) -> Result:
        """Accept the suggestions for a pattern's rows, except for rows that have a verdict.

        Of a lossy pattern only the flagged rows change, and `notes` says how many are estimates.

        Parameters
        ----------
        pattern : Pattern
            One of `patterns`.

        Returns
        -------
        Result

        Examples
        --------
        >>> import duti, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> size, shop = rng.uniform(1, 9, 300), rng.choice(["a", "b", "c"], 300)
        >>> price = 20 + 3 * size + rng.normal(size=300)
        >>> sales = {"size": size, "shop": shop, "price": np.where(shop == "b", 100, 1) * price}
        >>> result = duti.debug(sales, "price", rules=[{"where": "shop = 'b'", "set": "price / 100"}])
        >>> np.allclose(result.accept(result.patterns[0]).corrected()["price"], price)
        True
        """
        return self._with_ruling(pattern, accepted=True)

    def reject(self, pattern: Pattern) -> Result:
        """Declare that a pattern is not an error, and rank again without it.

        Parameters
        ----------
        pattern : Pattern
            One of `patterns`.

        Returns
        -------
        Result

        Examples
        --------
        >>> import duti, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> size, shop = rng.uniform(1, 9, 300), rng.choice(["a", "b", "c"], 300)
        >>> price = 20 + 3 * size + rng.normal(size=300)
        >>> sales = {"size": size, "shop": shop, "price": np.where(shop == "b", 100, 1) * price}
        >>> result = duti.debug(sales, "price", rules=[{"where": "shop = 'b'", "set": "price / 100"}])
        >>> result.reject(result.patterns[0]).flagged[shop == "b"].any()
        np.False_
        """
        return self._with_ruling(pattern, accepted=False)

    def create_ruling(self, pattern: Pattern, accepted: bool) -> Ruling:
        """Return a ruling on one of `patterns`, which records its current rows and suggestions."""
        check_type("pattern", pattern, Pattern, "one of this result's `patterns`")
        accepted = parse_bool("accepted", accepted)
        if pattern not in self.patterns:
            raise DutiError("That pattern belongs to another result. Pass one of this result's `patterns`.")
        return create_ruling(pattern, self.findings, accepted)

    def _with_ruling(self, pattern: Pattern, accepted: bool) -> Result:
        ruling = self.create_ruling(pattern, accepted)
        others = (earlier for earlier in self.rulings if not earlier.is_about(pattern))
        return replace(self, rulings=(*others, ruling))

    def _get_rulings_to_apply(self, accept_flagged: bool) -> tuple[Ruling, ...]:
        """Return `rulings` with the labels that the corrected table gets."""
        return self.rulings

    def corrected(self, accept_flagged: bool = False, doubtful: Doubtful | None = None) -> Any:
        """Return the training table with the verdicts and accepted patterns applied.

        A verified row's trusted label counts as a verdict. A label that is wrong but unknown is emptied.
        In an evaluation split, only a person's verdicts and accepted reversible patterns change a label.

        Parameters
        ----------
        accept_flagged : bool, default=False
            Whether to also apply the flagged suggestions that nobody has reviewed.
        doubtful : {"blank", "drop"}, optional
            Write no estimates. A label that is probably wrong, and that neither a verdict nor a reversible
            pattern corrects, is emptied or has its row dropped.

        Returns
        -------
        data frame or ndarray
            The kind of table that went in; polars for a file, and the labels alone for a matrix.

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> str(result.corrected()[7]), str(result.corrected(accept_flagged=True)[7])
        ('dog', 'cat')
        """
        table, accept_flagged = self.table, parse_bool("accept_flagged", accept_flagged)
        corrections = compute_corrections(
            table.dataset,
            self._get_rulings_to_apply(accept_flagged),
            self.findings,
            doubtful,
            accept_flagged,
            table.requires_fixed_positions,
        )
        return table.build_corrected(corrections.rows, corrections.labels, corrections.dropped_rows)

    def audit(self, n: int = 200, seed: int = 0, *, split: str | None = None, compare: Any = None) -> Audit:
        """Draw a random sample whose verdicts estimate the error count, independently of the model.

        Parameters
        ----------
        n : int, default=200
            The number of rows to draw.
        seed : int, default=0
            The seed of the draw.
        split : str, optional
            The one split to draw from and to count, such as "test".
        compare : pair of array-like, optional
            Two models' predictions, as `Measurement.compare` takes them. Most draws then go to the rows on
            which they disagree.

        Returns
        -------
        Audit
            Its `rows` are the positions to check, and its `estimate` takes their verdicts.

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> len(result.audit(30).rows)
        30
        """
        from duti.audit.audit import draw_row_audit

        return draw_row_audit(
            self.table, self.probability, self.compute_corrected_labels(), n, seed, split, compare
        )

    def compute_corrected_labels(self) -> Floats:
        """Return the labels of `corrected(accept_flagged=True)`, encoded as in `Dataset.given`."""
        corrections = compute_corrections(
            self.table.dataset, self._get_rulings_to_apply(accept_flagged=True), self.findings
        )
        labels = self.table.dataset.given.copy()
        labels[corrections.rows] = self.table.round_for_output(corrections.rows, corrections.labels)
        return labels

    def to_frame(self) -> Any:
        """Return every row by rank, with the columns of findings.csv.

        Returns
        -------
        data frame
            pandas or Arrow if the training table was, and otherwise polars.

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> result.to_frame().select("id", "given_label", "suggested_label").row(0)
        (7, 'dog', 'cat')
        """
        return self.table.to_input_format(self.to_polars())

    def to_polars(self) -> pl.DataFrame:
        """Return the table of `to_frame`, always in polars.

        Returns
        -------
        polars.DataFrame

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> result.to_polars().height
        100
        """
        return build_findings_frame(self.table.dataset, self.findings).sort("rank")

    def to_html(self, path: str | Path | None = None) -> str:
        """Render the report, as one page that needs no network.

        Parameters
        ----------
        path : str or Path, optional
            A file to write the page to.

        Returns
        -------
        str
            The page's HTML.

        Examples
        --------
        >>> import duti, numpy as np
        >>> X = np.r_[np.linspace(0, 1, 50), np.linspace(5, 6, 50)][:, None]
        >>> y = np.repeat(["cat", "dog"], 50)
        >>> y[7] = "dog"
        >>> result = duti.debug(X, y)
        >>> "<html" in result.to_html()
        True
        """
        from duti.report import contents, render

        report_contents = contents.build_report_contents(self.table, self.findings, self.summary, self.notes)
        page = render.render_report(replace(report_contents, extra_tables=self.extra_tables))
        render.write_page(page, path, self.table.file_stamps)
        return page

    def _repr_html_(self) -> str:
        from duti.report import render

        return render.wrap_in_iframe(self.to_html())

    def __repr__(self) -> str:
        leakage = f"\n  {self._leakage_table.description}" if self._reports_leakage else ""
        return f"duti.Result: {self.summary}{leakage}"
