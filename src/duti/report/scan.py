"""The summary and the report of a scan of every column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from duti.report.leakage import LeakageTable
from duti.report.splits import PROTECTION_SENTENCE, sum_split_summaries
from duti.report.summary import PatternSummary, Summary, SummaryStatus
from duti.utils.text import format_count, quote_value

MAX_LISTED_CELLS = 300
STATUS_ORDER: tuple[SummaryStatus, ...] = ("found", "suspected", "unknown", "nothing found")


@dataclass(frozen=True)
class ScanSummary:
    """The summary of each column, those with the most flagged cells first."""

    columns: Mapping[str, Summary]

    @classmethod
    def from_summaries(cls, summaries: Mapping[str, Summary]) -> Self:
        def get_sort_key(name: str) -> tuple[int, int]:
            return -summaries[name].flagged_count, STATUS_ORDER.index(summaries[name].status)

        return cls({name: summaries[name] for name in sorted(summaries, key=get_sort_key)})

    @property
    def status(self) -> SummaryStatus:
        """The most serious status of any column."""
        return min((summary.status for summary in self.columns.values()), key=STATUS_ORDER.index)

    @property
    def flagged_count(self) -> int:
        return sum(summary.flagged_count for summary in self.columns.values())

    @property
    def has_corrections(self) -> bool:
        return any(summary.has_corrections for summary in self.columns.values())

    @property
    def alarms(self) -> list[str]:
        return [
            f"Column {quote_value(name)}: {alarm}"
            for name, each in self.columns.items()
            for alarm in each.alarms
        ]

    @property
    def patterns(self) -> list[tuple[str, PatternSummary]]:
        """Each pattern with its column, in the order in which they are numbered."""
        return [(name, pattern) for name, summary in self.columns.items() for pattern in summary.patterns]

    @property
    def suspected_sentences(self) -> list[str]:
        return [sentence for summary in self.columns.values() for sentence in summary.suspected_sentences]

    @property
    def rule_sentences(self) -> list[str]:
        return [
            f"{quote_value(name)}: {text}"
            for name, each in self.columns.items()
            for text in each.rule_sentences
        ]

    @property
    def split_sentences(self) -> list[str]:
        """The counts of each split, over all columns. A table without splits has none."""
        sentences = [
            f"Split {split.display_name}: {format_count(split.rows, 'cell')}, {split.verified:,} verified, "
            f"{split.flagged:,} flagged."
            for split in sum_split_summaries(summary.splits for summary in self.columns.values())
        ]
        return [*sentences, PROTECTION_SENTENCE] if sentences else []

    @property
    def headline(self) -> str:
        cells, columns = format_count(self.flagged_count, "cell"), format_count(len(self.columns), "column")
        count = sum(summary.status == self.status for summary in self.columns.values())
        flagged_column_count = sum(summary.flagged_count > 0 for summary in self.columns.values())
        return {
            "found": f"{cells} flagged in {flagged_column_count:,} of {columns}",
            "suspected": f"Patterns suspected in {count:,} of {columns}, none confirmed",
            "unknown": f"No cell flagged in {columns}; too few rows are trusted to clear {count:,}",
            "nothing found": f"Nothing found in {columns}",
        }[self.status]

    def describe_threshold_failure(self, max_wrong_fraction: float) -> str | None:
        """Return why the first column that fails `--fail-above max_wrong_fraction` does, or None."""
        failures = (
            (name, each.describe_threshold_failure(max_wrong_fraction)) for name, each in self.columns.items()
        )
        return next((f"Column {quote_value(name)}: {failure}" for name, failure in failures if failure), None)

    def __str__(self) -> str:
        lines = [self.headline, *(f"Alarm: {alarm}" for alarm in self.alarms)]
        for name, summary in self.columns.items():
            if summary.status in ("found", "suspected"):
                lines.append(f"{name}: {summary.headline}")
                lines += (f"  {pattern.description} {pattern.extent_text}" for pattern in summary.patterns)
                lines += (f"  {sentence}" for sentence in summary.suspected_sentences)
        return "\n  ".join([*lines, *self.rule_sentences])


def render_scan_report(
    table_name: str,
    summary: ScanSummary,
    cells: pl.DataFrame,
    notes: Sequence[str],
    leakage: LeakageTable | None,
    report_links: Mapping[str, str] | None = None,
    output_directory: Path | None = None,
    train_path: Path | None = None,
) -> str:
    """Return the report. `cells` is `Scan.to_polars()`, and `report_links` has the columns' own reports.

    The listed cells are taken from the columns in turn, so that one column does not fill the list.
    """
    from duti.report.render import create_environment

    turn = pl.int_range(pl.len()).over("column")
    listed = cells.sort(~pl.col("flagged"), turn, maintain_order=True).head(MAX_LISTED_CELLS)
    return (
        create_environment()
        .get_template("scan.html")
        .render(
            name=table_name,
            summary=summary,
            cells=listed.to_dicts(),
            notes=notes,
            leakage=leakage,
            report_links=report_links or {},
            output_directory=output_directory,
            train_path=train_path,
        )
    )
