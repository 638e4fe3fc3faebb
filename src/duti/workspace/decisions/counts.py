"""The counts of the decisions that were used and left out, and the notes that state them."""

from collections.abc import Sequence
from dataclasses import dataclass

from duti.utils.text import format_count, format_list
from duti.workspace.decisions.agreement import Agreement, measure_agreement
from duti.workspace.decisions.audit_progress import find_open_audit, get_usable_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import (
    combine_verdicts,
    describe_opinions,
    get_latest_verdicts,
    group_verdicts,
)


@dataclass(frozen=True)
class DecisionCounts:
    """How many stored decisions were used, and how many were left out, by cause."""

    verdict_count: int
    ruling_count: int
    unmatched_verdict_count: int
    unmatched_pattern_row_count: int
    conflicts: tuple[str, ...] = ()
    excluded_count: int = 0
    remaining_audit_row_count: int = 0
    is_audit_outdated: bool = False
    disputes: tuple[str, ...] = ()  # the verdicts on each row on which reviewers disagree
    agreement: Agreement | None = None

    @classmethod
    def from_decisions(cls, decisions: Sequence[ResolvedDecision]) -> "DecisionCounts":
        verdicts = get_latest_verdicts(get_usable_decisions(decisions)).values()
        latest = [verdict for verdict in verdicts if not verdict.is_disputed]
        audit = find_open_audit(decisions)
        rulings = [decision for decision in decisions if decision.kind in ("accept", "reject")]
        histories = group_verdicts(decisions).values()
        disputed = [verdict for verdict in map(combine_verdicts, histories) if verdict.is_disputed]
        return cls(
            sum(decision.kind == "verdict" and not decision.conflict for decision in latest),
            sum(len(decision.rows) > 0 for decision in rulings),
            sum(decision.unmatched_count for decision in decisions if decision.kind == "verdict"),
            sum(decision.unmatched_count for decision in rulings),
            tuple(decision.conflict for decision in latest if decision.conflict),
            sum(decision.kind == "exclude" for decision in latest),
            audit.open_row_count if audit else 0,
            next(
                (not decision.design for decision in reversed(decisions) if decision.kind == "audit"), False
            ),
            disputes=tuple(map(describe_opinions, disputed)),
            agreement=measure_agreement(histories),
        )

    @property
    def team_notes(self) -> list[str]:
        notes = [self.agreement.sentence] if self.agreement else []
        if self.disputes:
            notes.append(
                f"Reviewers disagree on {format_count(len(self.disputes), 'row')}, whose verdicts are not "
                "used until someone decides in a review: "
                f"{format_list(f'({dispute})' for dispute in self.disputes)}."
            )
        return notes

    @property
    def notes(self) -> list[str]:
        notes = self.team_notes
        if self.conflicts:
            notes.append(
                f"Conflict: left out {format_count(len(self.conflicts), 'verdict')} "
                f"that a file now contradicts: {format_list(self.conflicts)}."
            )
        if self.verdict_count or self.ruling_count:
            rulings = (
                f" and {format_count(self.ruling_count, 'ruling')} on patterns" if self.ruling_count else ""
            )
            notes.append(f"Used {format_count(self.verdict_count, 'verdict')}{rulings} from review.")
        if self.excluded_count:
            notes.append(
                f"Left out {format_count(self.excluded_count, 'row')} judged not to belong in the table."
            )
        if self.remaining_audit_row_count:
            notes.append(
                f"An audit is under way, with {format_count(self.remaining_audit_row_count, 'row')} "
                "left to check. Its verdicts are used once it is finished, or cancelled with --audit 0."
            )
        if self.is_audit_outdated:
            notes.append(
                "Left out the audit's counts, since the table has changed. Its verdicts are still used."
            )
        if self.unmatched_verdict_count:
            notes.append(
                f"Left out {format_count(self.unmatched_verdict_count, 'verdict')} "
                "that no longer matched a row of the training file. Such verdicts stay stored."
            )
        if self.unmatched_pattern_row_count:
            notes.append(
                f"Left out {format_count(self.unmatched_pattern_row_count, 'row')} "
                "of accepted or rejected patterns, changed or removed since the ruling."
            )
        return notes
