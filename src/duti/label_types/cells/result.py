"""The object that `duti.scan` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.data.corrected_output import build_column_update
from duti.data.labels.plausibility import check_trusted_unit
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import Doubtful, compute_corrections
from duti.findings.rules.rule import Rule
from duti.io.updates import build_updated_table
from duti.report.contents import MIN_LISTED_PROBABILITY
from duti.report.leakage import LeakageTable, build_unlabeled_leakage_table
from duti.report.render import wrap_in_iframe, write_page
from duti.report.scan import ScanSummary, render_scan_report
from duti.result import Result
from duti.utils.text import to_stripped_text
from duti.utils.validation import check_type, parse_bool


class ColumnResult(Result):
    """The `Result` of one scanned column."""

    @property
    def _reports_leakage(self) -> bool:
        return False  # a scan searches once, for all columns


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """The findings on every column of a table, as returned by `duti.scan`. It is immutable.

    Attributes
    ----------
    results : mapping of str to Result
        The result of each numeric, categorical and date column, with that column as the label.
    notes : tuple of str
        What was assumed about the table, or left out of it. Each result has the notes on its own column.
    rules : list of dict
        The rules to test on the next batch. Each names its `column`.

    Examples
    --------
    >>> import duti
    >>> table = {"size": list(range(1, 9)) * 30, "city": ["Boston", "Denver", "Austin"] * 80}
    >>> table["city"][3] = "Bostn"
    >>> scan = duti.scan(table)
    >>> scan.to_frame().select("id", "column", "given", "suggested").row(0)
    (3, 'city', 'Bostn', 'Boston')
    >>> scan.corrected(accept_flagged=True)["city"][3]
    'Boston'
    """

    results: Mapping[str, Result]
    notes: tuple[str, ...] = ()
    _base_table: Table | None = field(default=None, kw_only=True)  # with every column as a feature

    @property
    def _table(self) -> Table:
        """The table of any column, for what they all share."""
        return next(iter(self.results.values())).table

    @property
    def rules(self) -> list[Rule]:
        """The rules to pass as `rules` with the next batch. Each names its `column`."""
        return [rule for result in self.results.values() for rule in result.rules if rule["where"]]

    @cached_property
    def summary(self) -> ScanSummary:
        """The conclusion that `print(scan)` shows."""
        return ScanSummary.from_summaries({name: result.summary for name, result in self.results.items()})

    @property
    def leakage(self) -> Any:
        """The evaluation rows with a duplicate in another split, like `Result.leakage` without labels."""
        if not self._leakage_table:
            raise DutiError("The table has no splits, so no row can leak. Name their column with `split`.")
        return self._table.to_input_format(self._leakage_table.frame)

    @cached_property
    def _leakage_table(self) -> LeakageTable | None:
        table = self._base_table
        return build_unlabeled_leakage_table(table) if table and table.dataset.splits else None

    def with_result(self, result: Result) -> Scan:
        """Replace the result of one column.

        Parameters
        ----------
        result : Result
            What `update`, `accept`, `reject` or `exclude` returned for one of `results`.

        Returns
        -------
        Scan
        """
        check_type("result", result, Result, "a result that comes from one of `results`")
        name = result.table.dataset.label_name
        if name not in self.results or result.detector is not self.results[name].detector:
            raise DutiError("That result belongs to another table. Pass one that comes from `results`.")
        return replace(self, results={**self.results, name: result})

    def to_frame(self) -> Any:
        """Return one row per suspect cell, most suspect first.

        Returns
        -------
        data frame
            pandas or Arrow if the table was, and otherwise polars. The columns are `id`, `column`, `given`,
            `suggested`, `probability`, `flagged` and `reason`. `given` and `suggested` are text, since the
            table's columns differ in type.
        """
        return self._table.to_input_format(self.to_polars())

    def to_polars(self) -> pl.DataFrame:
        """Return the table of `to_frame`, always in polars.

        Returns
        -------
        polars.DataFrame
        """
        frames = (_list_suspect_cells(result) for result in self.results.values())
        return pl.concat(frames).sort("probability", descending=True, maintain_order=True)

    def corrected(self, accept_flagged: bool = False, doubtful: Doubtful | None = None) -> Any:
        """Return the table with the corrections of every column.

        Parameters
        ----------
        accept_flagged : bool, default=False
            Whether to also apply the flagged suggestions that nobody has reviewed.
        doubtful : {"blank", "drop"}, optional
            Write no estimates: empty each doubtful cell, or drop its row. See `Result.corrected`.

        Returns
        -------
        data frame
            The kind of table that went in; polars for a file.
        """
        accept_flagged, raw_table = parse_bool("accept_flagged", accept_flagged), self._table.inputs.train
        corrections = [
            compute_corrections(
                result.table.dataset,
                result.rulings,
                result.findings,
                doubtful,
                accept_flagged,
                result.table.requires_fixed_positions,
            )
            for result in self.results.values()
        ]
        dropped, updates = np.unique(np.concatenate([each.dropped_rows for each in corrections])), []
        for table, changes in zip(
            (result.table for result in self.results.values()), corrections, strict=True
        ):
            check_trusted_unit(table.dataset, changes.rows)
            labels = table.round_for_output(changes.rows, changes.labels)
            codec = table.schema.label_codec
            updates.append(
                build_column_update(raw_table, codec, table.dataset, changes.rows, labels, dropped)
            )
        return build_updated_table(raw_table, [update for update in updates if len(update.rows)], dropped)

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
        """
        page = render_scan_report(
            self._table.name, self.summary, self.to_polars(), self.notes, self._leakage_table
        )
        write_page(page, path, self._table.file_stamps)
        return page

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())

    def __repr__(self) -> str:
        return f"duti.Scan: {self.summary}"


def _list_suspect_cells(result: Result) -> pl.DataFrame:
    table, findings, name = result.table, result.findings, result.table.dataset.label_name
    rows = np.flatnonzero(findings.flagged | (findings.probability >= MIN_LISTED_PROBABILITY))
    suggested = table.round_for_display(rows, findings.suggested[rows])
    texts = pl.Series(table.label_formatter.format_labels(suggested), dtype=pl.String)
    return pl.DataFrame(
        {
            "id": table.ids.cells.gather(rows),
            "column": pl.Series([name] * len(rows), dtype=pl.String),
            "given": to_stripped_text(table.inputs.train.get_column(name).gather(rows)),
            "suggested": texts.set(pl.Series(np.isnan(suggested)), None),
            "probability": findings.probability[rows].astype(float),
            "flagged": findings.flagged[rows],
            "reason": pl.Series(findings.reasons, dtype=pl.String).gather(findings.reason_index[rows]),
        }
    )
