"""The result of `duti.debug` for a Dask data frame. Per-row findings stay on the workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, get_args

from duti.data.labels.plausibility import check_trusted_unit
from duti.data.table import Table
from duti.distributed.suspects import GatheredSuspects
from duti.errors import DutiError
from duti.findings.corrections import Doubtful, compute_corrections
from duti.findings.rules.rule import Rule
from duti.findings.types import Estimate, Findings, TestedRule
from duti.report.splits import SplitSummary
from duti.report.summary import PatternSummary, Summary
from duti.utils.arrays import Ints
from duti.utils.validation import check_choice, parse_bool

NO_LEAKAGE_SEARCH_NOTE = (
    "On Dask, duplicates across splits are not searched for. Check one file to list them."
)


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedResult:
    """The findings on a Dask data frame, as `duti.debug` returns them.

    Attributes
    ----------
    wrong : Estimate
        The expected number of wrong labels in the whole table, with a 90% interval.
    wrong_share : float
        `wrong.expected` as a fraction of the labeled rows.
    flagged : int
        The number of flagged rows.
    patterns : tuple of PatternSummary
        The systematic bugs. Each has a `description`, a `fix`, a `probability` and a count of `rows`.
    rules : list of dict
        The rules to pass to the next check.
    tested : tuple of TestedRule
        The outcome for each rule that was passed to `duti.debug`.
    splits : tuple of SplitSummary
        The counts of each split.
    notes : tuple of str
        What was assumed. Counts in the notes refer to the sample that the detector was fitted on.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import pandas as pd
    >>> import duti
    >>> table = pd.DataFrame({"x": [*range(50), *range(100, 150)], "y": ["low"] * 50 + ["high"] * 50})
    >>> table.loc[7, "y"] = "high"
    >>> result = duti.debug(dd.from_pandas(table, npartitions=2), "y")
    >>> result.to_frame().nsmallest(1, "rank").compute()["id"].tolist()
    [7]
    >>> result.corrected(accept_flagged=True)["y"].compute().iloc[7]
    'low'
    """

    row_count: int
    labeled_count: int
    flagged: int
    wrong: Estimate
    remaining: Estimate  # wrong labels among the rows that are not verified
    patterns: tuple[PatternSummary, ...]
    splits: tuple[SplitSummary, ...]
    notes: tuple[str, ...]
    sample: Table  # the rows that the detector was fitted on
    sample_findings: Findings
    sample_positions: Ints  # in the whole table
    gather_suspects: Callable[[int, Ints], GatheredSuspects]  # takes `max_rank` and `extra_positions`
    _findings_frame: Any
    _build_corrected: Callable[[bool, Doubtful | None], Any]

    @cached_property
    def summary(self) -> Summary:
        """The summary of the sample's findings, with the counts of the whole table."""
        summary = Summary.from_findings(self.sample.dataset, self.sample_findings)
        return replace(
            summary,
            alarms=(*self.sample.alarms, *summary.alarms),
            row_count=self.row_count,
            labeled_count=self.labeled_count,
            flagged_count=self.flagged,
            model_estimate=self.wrong,
            model_remaining=self.remaining,
            patterns=self.patterns,
            splits=self.splits,
        )

    @property
    def wrong_share(self) -> float:
        """The expected fraction of wrong labels among the labeled rows."""
        return self.summary.wrong_fraction

    @property
    def rules(self) -> list[Rule]:
        """The rules to pass to the next check, as in `Result.rules`."""
        return self.summary.rules

    @property
    def tested(self) -> tuple[TestedRule, ...]:
        """The outcome for each given rule, as in `Result.tested`, with rows counted over the whole table."""
        return self.summary.tested_rules

    @property
    def leakage(self) -> NoReturn:
        """Raises `DutiError`: the search for duplicates needs the features of every row in one process."""
        raise DutiError(NO_LEAKAGE_SEARCH_NOTE)

    def to_frame(self) -> Any:
        """Return the findings for every row. The class docstring has an example.

        Returns
        -------
        dask.dataframe.DataFrame
            The columns of findings.csv, in the table's row order.
        """
        return self._findings_frame

    def corrected(self, accept_flagged: bool = False, doubtful: Doubtful | None = None) -> Any:
        """Return the table with corrected labels. The class docstring has an example.

        Parameters
        ----------
        accept_flagged : bool, default=False
            Also take the suggested label of every flagged row. Otherwise only verified rows change.
        doubtful : {"blank", "drop"} or None, default=None
            Write no estimates: empty the labels that are probably wrong, or drop their rows.

        Returns
        -------
        dask.dataframe.DataFrame
            The input's columns, in the table's row order.

        Raises
        ------
        DutiError
            If an argument is invalid, the trusted labels seem to be in another unit, or a correction uses a
            class that only the trusted rows have.
        """
        sample, accept_flagged = self.sample.dataset, parse_bool("accept_flagged", accept_flagged)
        check_choice("doubtful", doubtful, (None, *get_args(Doubtful)))
        changes = compute_corrections(sample, (), self.sample_findings, doubtful, accept_flagged)
        check_trusted_unit(sample, changes.rows)
        self.sample.schema.label_codec.check_declared(changes.labels)
        return self._build_corrected(accept_flagged, doubtful)

    def __repr__(self) -> str:
        return f"duti.PartitionedResult: {self.summary}"
