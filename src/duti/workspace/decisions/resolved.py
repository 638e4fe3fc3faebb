"""A stored decision, with the positions of its rows in the current table."""

from dataclasses import dataclass, field

from duti.data.labels.codec import StoredLabel
from duti.findings.types import Ruling
from duti.utils.arrays import Floats, Ints
from duti.workspace.decisions.schema import AuditRecord, RulingRecord
from duti.workspace.decisions.store import Decision, DecisionKind


@dataclass(frozen=True, eq=False)
class ResolvedDecision:
    """A stored decision with the positions of those of its rows that are still in the table."""

    kind: DecisionKind
    description: str
    rows: Ints
    labels: list[StoredLabel]
    unmatched_count: int  # of its rows that no longer match a row of the table
    conflict: str = ""  # both labels, if a file now contradicts this verdict; the verdict is then unused
    id: int = 0  # in the store
    design: AuditRecord | None = None  # an audit's; None once the labels have changed
    ruling: RulingRecord = field(default_factory=RulingRecord)
    tab_id: str | None = None
    reviewer: str | None = None
    is_model: bool = False
    confidence: float | None = None
    is_override: bool = False
    made_at: str = ""
    keeps_label: bool = False  # a verdict that the label was right as it was displayed
    # Set by `combine_verdicts`: the verdicts that stand on the row, if there are several.
    opinions: tuple["ResolvedDecision", ...] = ()
    is_disputed: bool = False  # `opinions` disagree, so none of them is used

    @classmethod
    def from_decision(cls, decision: Decision, rows: Ints, labels: list[StoredLabel]) -> "ResolvedDecision":
        """Return `decision` on `rows`, with no unmatched rows, no conflict and no audit design."""
        return cls(
            decision.kind,
            decision.description,
            rows,
            labels,
            unmatched_count=0,
            id=decision.id,
            ruling=decision.ruling,
            tab_id=decision.tab_id,
            reviewer=decision.reviewer,
            is_model=decision.is_model,
            confidence=decision.confidence,
            is_override=decision.is_override,
            made_at=decision.made_at,
            keeps_label=decision.kind == "verdict" and decision.labels == decision.given != [None],
        )

    def to_ruling(self, coded_labels: Floats) -> Ruling:
        """Return this acceptance or rejection, with `labels` coded as `coded_labels`."""
        return Ruling(
            self.description,
            self.kind == "accept",
            self.rows,
            coded_labels,
            is_estimate=self.ruling.is_estimate,
            tag=self.ruling.tag,
            rule=self.ruling.rule,
        )

    @property
    def standing_verdicts(self) -> tuple["ResolvedDecision", ...]:
        """The stored verdicts that this result of `combine_verdicts` stands for, oldest first."""
        return self.opinions or (self,)

    @property
    def accepts_second_verdict(self) -> bool:
        """Whether this result of `combine_verdicts` is one named reviewer's, made independently of others."""
        return self.reviewer is not None and not (self.opinions or self.is_override or self.conflict)

    @property
    def decided_row(self) -> int | None:
        """The row of a verdict or an exclusion; None for another kind, or if the row is unmatched."""
        return int(self.rows[0]) if self.kind in ("verdict", "exclude") and len(self.rows) else None
