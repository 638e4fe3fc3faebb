"""The two parts of the cache, in memory: a small header, and a body that grows with the table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from duti.data.dataset import TrustedRows
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.types import Findings
from duti.utils.arrays import Ints
from duti.workspace.cache.key import CacheKey
from duti.workspace.cache.shortlist import Shortlist
from duti.workspace.directory import Workspace


class StaleCacheError(DutiError):
    """The output directory has no cached findings that are valid for the current inputs."""

    def __init__(self, cause: str, workspace: Workspace | None = None) -> None:
        remedy = f"Check again with: {workspace.check_command}" if workspace else "Check the table again."
        super().__init__(f"{cause}. Verdicts are kept. {remedy}")
        self.cause = cause


@dataclass(frozen=True, eq=False)
class CacheHeader:
    """What a review needs in order to start. Its size does not depend on the row count."""

    key: CacheKey
    used_decisions: Sequence[str]  # `DecisionStore.list_signatures` of those that the fit included
    shortlist: Shortlist


@dataclass(frozen=True, eq=False)
class CacheBody:
    """The per-row findings and the trusted rows.

    After a check on Dask, `findings` covers only the top suspects, and `trusted.rows` are positions in the
    whole table.
    """

    findings: Findings  # with labels encoded by `Shortlist.label_codec`
    trusted: TrustedRows  # from the trusted file, without verdicts
    trusted_notes: Sequence[str]
    labels_digest: str  # of the given labels, in row order
    positions: Ints = field(default_factory=lambda: np.zeros(0, int))  # Dask only: of the shortlist's rows
    unit_error: str = ""  # Dask only: the message of `check_trusted_unit`, if it rejects the trusted labels

    @classmethod
    def from_findings(cls, unreviewed_table: Table, findings: Findings) -> Self:
        """Build a body with narrow integer types, and without the arrays that only the report plots."""
        no_rows = np.zeros(0, int)
        compact_findings = replace(
            findings,
            rank=findings.rank.astype(np.min_scalar_type(-int(findings.rank.max()) - 1)),
            pattern_index=findings.pattern_index.astype(np.int16),
            reason_index=findings.reason_index.astype(np.int32),
            predicted=np.zeros(0),
            patterns=tuple(replace(pattern, region=no_rows) for pattern in findings.patterns),
            suspected=(),
        )
        return cls(
            compact_findings,
            unreviewed_table.dataset.trusted,
            unreviewed_table.trusted_notes,
            _compute_labels_digest(unreviewed_table),
        )

    def verify_labels(self, unreviewed_table: Table) -> None:
        """Raise `StaleCacheError` if the labels differ, as when another release parses the same file."""
        if _compute_labels_digest(unreviewed_table) != self.labels_digest:
            raise StaleCacheError(f"{unreviewed_table.name} is no longer read as it was in the check")


def _compute_labels_digest(table: Table) -> str:
    return hashlib.sha256(np.nan_to_num(table.dataset.given, nan=np.inf).astype("<f8").tobytes()).hexdigest()
