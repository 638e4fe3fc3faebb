"""The `Backend` protocol: everything in which `check` and `apply` differ between memory and Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from duti.data.table import Table
    from duti.findings.corrections import Doubtful
    from duti.findings.types import Findings, Pattern, Ruling
    from duti.report.summary import Summary
    from duti.report.tables import ExtraTable
    from duti.utils.arrays import Ints
    from duti.workspace.cache.entry import CacheBody
    from duti.workspace.cache.shortlist import Shortlist
    from duti.workspace.decisions.counts import DecisionCounts
    from duti.workspace.decisions.resolved import ResolvedDecision


class CheckOutcome(Protocol):
    """The detector's result with the stored decisions applied, as the output files need it."""

    # Whether `table` and `findings` are a sample. The cache then relies on the stored findings.
    is_sample: ClassVar[bool]

    @property
    def table_name(self) -> str: ...
    @property
    def table(self) -> Table: ...
    @property
    def unreviewed_table(self) -> Table: ...
    @property
    def findings(self) -> Findings: ...
    @property
    def summary(self) -> Summary: ...
    @property
    def extra_tables(self) -> Sequence[ExtraTable]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def decision_counts(self) -> DecisionCounts: ...
    @property
    def used_decision_ids(self) -> list[int]: ...

    def write_findings(self, path: Path) -> None:
        """Write the findings of every row to `path`, which is a staged draft."""

    def build_cache_entry(self) -> tuple[Shortlist, CacheBody]:
        """Return what a review and `apply` need in order to start without a fit."""


@dataclass(frozen=True)
class ApplyOptions:
    """The flags of `duti apply` that add corrections to those of the stored decisions."""

    accept_flagged: bool = False
    doubtful: Doubtful | None = None
    pattern_numbers: Sequence[int] = ()  # accepted for this output only

    @property
    def needs_findings(self) -> bool:
        return bool(self.accept_flagged or self.doubtful or self.pattern_numbers)


@dataclass(frozen=True, eq=False)
class RestoredPartition:
    """One partition of the table, with the stored decisions applied. Row numbers are relative to it."""

    table: Table
    rulings: tuple[Ruling, ...]
    findings: Findings | None  # None unless `ApplyOptions.needs_findings`
    unreviewed_flags: Ints | None  # flagged rows that no decision covers; None if unknown
    decisions: Sequence[ResolvedDecision]


@dataclass(frozen=True, eq=False)
class RestoredTable:
    """The checked table as `apply` consumes it, one partition at a time."""

    partitions: Iterable[RestoredPartition]
    patterns: Sequence[Pattern]  # in the order of each partition's `findings.patterns`
    notes: Sequence[str]
    count_decisions: Callable[[], DecisionCounts]  # valid once `partitions` is exhausted
    copy_empty_partitions: Callable[[Path], None] = lambda destination: None


class Backend(Protocol):
    """Runs the detector for one workspace, and later restores what it found."""

    findings_name: ClassVar[str]  # the file or directory that `CheckOutcome.write_findings` becomes

    def run_detector(self) -> AbstractContextManager[CheckOutcome]:
        """Fit the detector with the stored decisions. The outcome can be written until the block exits."""

    def restore_table(self, options: ApplyOptions) -> RestoredTable:
        """Return the table with the stored decisions, and with its findings if `options` needs them."""
