"""Divides the rows among the browser tabs and sheets that are open at the same time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from duti.review.queue import ReviewStep
from duti.workspace.decisions.leases import TAB_LEASE_SECONDS, Lease, LeaseRequest, is_in_overlap
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import get_human_verdicts


@dataclass(frozen=True)
class Client:
    """The browser tab that sends a request."""

    tab_id: str | None = None
    reviewer: str | None = None
    overlap: float = 0.0  # the fraction of rows that go to two reviewers

    def can_undo(self, decision: ResolvedDecision) -> bool:
        """Return whether `decision` is this reviewer's, or no named person's."""
        return decision.is_model or decision.reviewer in (None, self.reviewer)


ANONYMOUS_CLIENT = Client()


@dataclass(frozen=True)
class RowAssignment:
    """The rows that one client must be shown first, or not at all."""

    client: Client
    verdicts: Mapping[int, ResolvedDecision]  # of people, by row
    skipped_rows: Sequence[int]  # by this reviewer, oldest first, once for each skip
    blind_rows: Collection[int]  # await this reviewer's second verdict, so the first one must stay hidden
    leased_rows: set[int]  # by other tabs and sheets

    @property
    def disputed_rows(self) -> list[int]:
        return [row for row, verdict in self.verdicts.items() if verdict.is_disputed]

    @property
    def unavailable_rows(self) -> set[int]:
        return self.leased_rows.union(self.skipped_rows)

    def prioritize(self, step: ReviewStep, has_card: Callable[[int], bool]) -> ReviewStep:
        """Return `step`, with its row replaced by any that is disputed or awaits a second verdict."""
        unavailable_rows = self.unavailable_rows
        priority_rows = filter(has_card, [*self.disputed_rows, *self.blind_rows])
        if (row := next((row for row in priority_rows if row not in unavailable_rows), None)) is not None:
            return replace(step, row=row, is_exploration=False, should_stop=False, is_team_row=True)
        if skipped_count := len(set(self.disputed_rows).intersection(self.skipped_rows)):
            return replace(
                step, should_stop=False, skipped_flagged_count=step.skipped_flagged_count + skipped_count
            )
        return step

    def build_lease_request(self, row: int) -> tuple[LeaseRequest, list[str | None]]:
        """Return the request for a lease on `row`, and the reviewers whose verdicts on it count."""
        client, is_blind = self.client, row in self.blind_rows
        # One person settles a dispute or a conflict, even on a row of the overlap.
        overlap = client.overlap if is_blind or row not in self.verdicts else 0
        request = LeaseRequest(client.tab_id or "", client.reviewer, TAB_LEASE_SECONDS, overlap)
        return request, [self.verdicts[row].reviewer] if is_blind else []


def assign_rows(
    client: Client,
    decisions: Sequence[ResolvedDecision],
    leases: Sequence[Lease],
    get_row_keys: Callable[[Sequence[int]], list[str]],
    find_rows: Callable[[Sequence[str]], list[int]],
) -> RowAssignment:
    """Return the assignment for `client`. `find_rows` gives -1 for a key that matches no row."""
    verdicts = get_human_verdicts(decisions)
    skipped_rows = [
        row
        for decision in decisions
        if decision.kind == "skip" and decision.reviewer == client.reviewer
        for row in decision.rows.tolist()
    ]
    candidates = [
        row
        for row, verdict in (verdicts if client.overlap else {}).items()
        if verdict.accepts_second_verdict and verdict.reviewer != client.reviewer
    ]
    keys = get_row_keys(candidates) if candidates else []
    blind_rows = {
        row: key for row, key in zip(candidates, keys, strict=True) if is_in_overlap(key, client.overlap)
    }
    assignment = RowAssignment(client, verdicts, skipped_rows, blind_rows, leased_rows=set())

    leases_by_key = defaultdict(list)
    for lease in leases:
        if lease.holder != client.tab_id:
            leases_by_key[lease.key].append(lease)
    rows = find_rows(list(leases_by_key)) if leases_by_key else []
    for row, (key, row_leases) in zip(rows, leases_by_key.items(), strict=True):
        request, reviewers = assignment.build_lease_request(row)
        verdict = verdicts.get(row)
        is_open = not verdict or row in blind_rows or verdict.is_disputed or verdict.conflict
        if row >= 0 and is_open and not request.is_available(key, row_leases, reviewers):
            assignment.leased_rows.add(row)
    return assignment
