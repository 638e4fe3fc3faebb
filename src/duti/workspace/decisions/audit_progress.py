"""The audits among the decisions, and the verdicts that answer them."""

from collections.abc import Sequence
from dataclasses import dataclass

from duti.utils.arrays import Ints
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.schema import AuditRecord
from duti.workspace.decisions.verdicts import combine_verdicts


@dataclass(frozen=True, eq=False)
class AuditProgress:
    """An audit, and the verdicts on its rows since it was drawn."""

    decision: ResolvedDecision
    design: AuditRecord
    rows: Ints  # the drawn rows, in review order
    answers: dict[int, ResolvedDecision]  # by row

    @property
    def open_row_count(self) -> int:
        return len(self.rows) - len(self.answers)

    @property
    def is_finished(self) -> bool:
        return not self.open_row_count


def list_audits(decisions: Sequence[ResolvedDecision]) -> list[AuditProgress]:
    """Return the audits that are valid for the current labels, oldest first."""
    audits = []
    for index, decision in enumerate(decisions):
        if decision.design:
            rows = decision.rows[: len(decision.design.strata)]
            answers = _collect_audit_answers(rows, decisions[index:])
            audits.append(AuditProgress(decision, decision.design, rows, answers))
    return audits


def _collect_audit_answers(rows: Ints, decisions: Sequence[ResolvedDecision]) -> dict[int, ResolvedDecision]:
    """Return people's undisputed verdicts on `rows`. A later dispute does not reopen a finished audit."""
    histories: dict[int, list[ResolvedDecision]] = {row: [] for row in rows.tolist()}
    answers = {}
    for decision in decisions:
        if (row := decision.decided_row) is not None and row in histories and not decision.is_model:
            histories[row].append(decision)
            if not (verdict := combine_verdicts(histories[row])).is_disputed:
                answers[row] = verdict
            elif len(answers) < len(rows):
                answers.pop(row, None)
    return answers


def find_open_audit(decisions: Sequence[ResolvedDecision]) -> AuditProgress | None:
    """Return the latest valid audit if it is unfinished, or else None."""
    return next((audit for audit in list_audits(decisions)[-1:] if not audit.is_finished), None)


def get_usable_decisions(decisions: Sequence[ResolvedDecision]) -> Sequence[ResolvedDecision]:
    """Return the decisions before any open audit, whose verdicts must not affect the fit until it ends."""
    audit = find_open_audit(decisions)
    return decisions[: decisions.index(audit.decision)] if audit else decisions
