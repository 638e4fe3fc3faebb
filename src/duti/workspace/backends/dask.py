"""The backend for a `PartitionedSource`: the detector is fitted on a sample, and Dask scores every row."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from duti.data.labels.plausibility import check_trusted_unit
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import compute_corrections
from duti.findings.types import Findings
from duti.io.sources.base import PartitionedSource, ReadRequest
from duti.report.summary import Summary
from duti.report.tables import ExtraTable
from duti.utils.arrays import Ints
from duti.workspace.backends.base import ApplyOptions, RestoredTable
from duti.workspace.backends.dask_keys import attach_id_keys, get_decided_ids
from duti.workspace.backends.dask_restore import restore_partitions
from duti.workspace.cache.cards import build_cards
from duti.workspace.cache.entry import CacheBody
from duti.workspace.cache.shortlist import LIMITS_WITHOUT_IMAGES, Shortlist, select_review_rows
from duti.workspace.decisions.audit_progress import get_usable_decisions
from duti.workspace.decisions.audits import measure_latest_audit
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import resolve_decisions
from duti.workspace.decisions.replay import replay_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision
from duti.workspace.decisions.verdicts import get_latest_verdicts
from duti.workspace.directory import FINDINGS_DIRECTORY, SETTINGS_FILE, Workspace
from duti.workspace.settings_json import read_settings

if TYPE_CHECKING:
    from duti.distributed.result import PartitionedResult

CONNECT_TIMEOUT_SECONDS = 15
MAX_STORED_SUSPECTS = 1000  # about two hours of reviewing
MAX_INFORMATIVE_ROWS = 20  # reviewed before the suspects when few rows are trusted
PART_FILE_TEMPLATE = "part.{:06}.parquet"  # zero-padded, since most readers sort the names as text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DaskBackend:
    """Workers write every row's findings as Parquet files, and the cache holds only the top suspects."""

    findings_name: ClassVar[str] = FINDINGS_DIRECTORY

    workspace: Workspace

    @property
    def source(self) -> PartitionedSource:
        return cast(PartitionedSource, self.workspace.settings.source)

    @contextmanager
    def run_detector(self) -> Iterator[DaskCheckResult]:
        settings, store = self.workspace.settings, self.workspace.store
        findings_directory = self.workspace.directory.resolve() / FINDINGS_DIRECTORY
        self._validate_findings_directory(findings_directory)
        store.verify()
        replayer = _VerdictReplayer(store.read(store.list_active_ids()), self.source)
        skipped_notes = self.source.describe_skipped_entries("check")
        with _connect_client(settings.scheduler):
            from duti.distributed.sampling import TrustedWithVerdicts
            from duti.distributed.sql_updates import round_script_labels

            decided_ids = get_decided_ids(replayer.decisions)
            trusted: Any = TrustedWithVerdicts(settings.trusted, decided_ids, replayer.replay)
            result: Any = replace(
                settings,
                train=self.source.read_dask_frame(
                    ReadRequest([settings.label], settings.options, self.source.name)
                ),
                trusted=trusted,
                images=settings.image_directory,
            ).run_debug()
            round_script_labels(result.patterns)
            yield DaskCheckResult(
                result,
                self.source.name,
                replayer.unreviewed_table,
                replayer.resolved,
                skipped_notes,
                findings_directory,
            )

    def restore_table(self, options: ApplyOptions) -> RestoredTable:
        return restore_partitions(self.workspace, self.source, options)

    def _validate_findings_directory(self, findings_directory: Path) -> None:
        """Raise `DutiError` if the findings would replace the table, other results or other files."""
        workspace, directory, table_path = self.workspace, findings_directory.parent, self.source.path
        if table_path and table_path.resolve().is_relative_to(findings_directory):
            problem = f"The findings in {directory} would mix with the table"
        elif (directory / SETTINGS_FILE).exists() and not (
            read_settings(directory / SETTINGS_FILE).source.is_partitioned
        ):
            problem = f"{directory} holds the results for a single file"
        elif any(not path.match("part.*.parquet") for path in findings_directory.glob("*")):
            problem = f"{findings_directory} holds other files besides findings"
        else:
            problem = None
        if problem:
            raise DutiError(f"{problem}. Choose another directory with --out.")
        if findings_directory.exists() and not (
            workspace.force or workspace.manifest.is_owned(findings_directory)
        ):
            raise DutiError(
                f"{findings_directory} was not written by duti, or has changed since. "
                "Move it, or pass --force to replace it."
            )


@dataclass(frozen=True, eq=False)
class DaskCheckResult:
    """A `CheckOutcome` whose table is the sample. Its methods need the cluster that computed `result`."""

    is_sample: ClassVar[bool] = True
    extra_tables: ClassVar[Sequence[ExtraTable]] = ()

    result: PartitionedResult
    table_name: str
    unreviewed_table: Table
    decisions: list[ResolvedDecision]  # with positions in the sample
    source_notes: list[str]
    findings_directory: Path

    @property
    def table(self) -> Table:
        return self.result.sample

    @property
    def findings(self) -> Findings:
        return self.result.sample_findings

    @cached_property
    def summary(self) -> Summary:
        audit = measure_latest_audit(self.unreviewed_table, self.decisions)
        # The models' scores need the corrected labels of the sample, which are not stored.
        return replace(self.result.summary, audit=audit and replace(audit, _scorer=None))

    @property
    def decision_counts(self) -> DecisionCounts:
        return DecisionCounts.from_decisions(self.decisions)

    @property
    def used_decision_ids(self) -> list[int]:
        return [decision.id for decision in get_usable_decisions(self.decisions)]

    @property
    def notes(self) -> list[str]:
        return [*self.source_notes, *self.decision_counts.notes, *self.result.notes]

    def write_findings(self, path: Path) -> None:
        log.info("Writing the findings")
        try:
            self.result.to_frame().to_parquet(  # resolved, since the workers have their own working directory
                path.resolve(), write_index=False, name_function=PART_FILE_TEMPLATE.format
            )
        except OSError as error:
            raise DutiError(
                f"Cannot write {self.findings_directory}: {error}. "
                "Choose a directory that every worker can write to."
            ) from error

    def build_cache_entry(self) -> tuple[Shortlist, CacheBody]:
        """Gather the top suspects, followed by the decided rows so that their verdicts can be changed."""
        from duti.distributed.scoring import globalize_trusted

        result = self.result
        sample_positions, sample_findings = result.sample_positions, result.sample_findings
        decided_positions = sample_positions[np.array([*get_latest_verdicts(self.decisions)], int)]
        informative_positions = sample_positions[
            sample_findings.verify_next[: MAX_INFORMATIVE_ROWS * sample_findings.has_few_trusted]
        ]
        suspects = result.gather_suspects(
            MAX_STORED_SUSPECTS + int(sample_findings.settled.sum()),
            np.r_[informative_positions, decided_positions],
        )

        def find_suspect_rows(positions: Ints) -> Ints:
            return np.searchsorted(suspects.positions, positions)

        findings = replace(suspects.findings, verify_next=find_suspect_rows(informative_positions))
        rows, informative_count = select_review_rows(findings, MAX_STORED_SUSPECTS)
        rows = np.r_[rows, np.setdiff1d(find_suspect_rows(decided_positions), rows)]
        table = attach_id_keys(suspects.table)
        shortlist = Shortlist.from_table(
            table,
            self.summary,
            self.decision_counts,
            build_cards(table, findings, rows, LIMITS_WITHOUT_IMAGES),
            informative_count,
        )
        body = CacheBody.from_findings(self.unreviewed_table, findings)
        trusted = globalize_trusted(body.trusted, sample_positions)
        return shortlist, replace(
            body,
            trusted=trusted,
            positions=suspects.positions[rows],
            unit_error=_get_unit_error(result.sample),
        )


class _VerdictReplayer:
    """Replays the stored decisions on the sample once it is drawn, and keeps what they resolved to."""

    unreviewed_table: Table
    resolved: list[ResolvedDecision]

    def __init__(self, decisions: list[Decision], source: PartitionedSource) -> None:
        self.decisions = [decision for decision in decisions if decision.kind != "skip"]
        has_audit = any(decision.kind == "audit" for decision in decisions)
        self._table_digest = source.compute_fingerprint() if has_audit else ""

    def replay(self, sample: Table) -> Table:
        self.unreviewed_table = sample
        self.resolved = resolve_decisions(attach_id_keys(sample, self._table_digest), self.decisions)
        return replay_decisions(sample, self.resolved)[0]


def _get_unit_error(sample: Table) -> str:
    """Return the message with which `check_trusted_unit` rejects the trusted labels, or ""."""
    try:
        check_trusted_unit(sample.dataset, compute_corrections(sample.dataset, ()).rows)
    except DutiError as error:
        return str(error)
    return ""


@contextmanager
def _connect_client(scheduler: str | None) -> Iterator[None]:
    """Connect to `scheduler`, or start a local cluster if it is None, for the duration of the block."""
    try:
        from distributed import Client
    except ImportError as error:
        raise DutiError(
            "A Parquet directory, large shards and --scheduler need Dask. "
            "In duti's clone, run: pip install '.[dask]'"
        ) from error
    if scheduler is None:
        log.info("Starting a local cluster")
        client = Client(
            host="127.0.0.1",
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        )
    else:
        try:
            client = Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise DutiError(
                f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check the address, or leave out "
                "--scheduler to use this machine."
            ) from error
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster")
        yield
