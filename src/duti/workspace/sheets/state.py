"""Restores the checked table for the commands on sheets, with no fit where the stored findings suffice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from duti.audit.audit import Audit
from duti.data.dataset import Dataset
from duti.errors import DutiError
from duti.findings.types import Findings, Ruling
from duti.result import Result
from duti.utils.arrays import Ints
from duti.workspace.cache.restore import RestoredState, restore_findings
from duti.workspace.decisions.replay import apply_decisions
from duti.workspace.directory import Workspace
from duti.workspace.sheets.partitioned_audit import draw_partitioned_audit
from duti.workspace.sheets.shortlist_table import restore_shortlist


@dataclass(frozen=True)
class _StoredDetector:
    """A `Detector` that returns findings from the cache."""

    findings: Findings

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        return self.findings

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        raise NotImplementedError("the cache has no features")


def restore_state(workspace: Workspace, with_findings: bool) -> RestoredState:
    """Return the table with its decisions. On Dask, it has only the stored suspects."""
    if workspace.settings.source.is_partitioned:
        return restore_shortlist(workspace)
    return restore_findings(workspace, with_findings)


def restore_review_state(workspace: Workspace) -> RestoredState:
    """Return the state with the findings that order a review. Those of groups are not cached, so refit."""
    state = restore_state(workspace, with_findings=True)
    if not state.table.dataset.is_grouped:
        return state
    result = apply_decisions(workspace.run_debug(), state.decisions)
    return replace(state, table=result.table, findings=result.review_findings, notes=())


def draw_audit(workspace: Workspace, state: RestoredState, row_count: int, seed: int, **scope: Any) -> Audit:
    """Draw from the findings of `state`, or refit if it has none. `scope` goes to `Result.audit`."""
    if workspace.settings.source.is_partitioned:
        if scope:
            raise DutiError("An audit on Dask takes no --split or --compare. Check that split as one table.")
        return draw_partitioned_audit(workspace, state.unreviewed_table, row_count, seed)
    if state.findings is None:
        return apply_decisions(workspace.run_debug(), state.decisions).audit(row_count, seed, **scope)
    # A pattern's SQL needs the features, and a draw needs no pattern.
    detector = _StoredDetector(replace(state.findings, patterns=(), suspected=()))
    return Result(state.table, detector, state.rulings).audit(row_count, seed, **scope)
