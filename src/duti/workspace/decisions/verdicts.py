"""Combines the verdicts of several reviewers on one row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from duti.workspace.decisions.resolved import ResolvedDecision

LABEL_RELATIVE_TOLERANCE = 1e-6  # the precision of a verdict that was written to a float32 column
UNNAMED_REVIEWER = "(unnamed)"  # stands for the reviewer of a verdict from format 1 or 2


def group_verdicts(decisions: Sequence[ResolvedDecision]) -> dict[int, list[ResolvedDecision]]:
    """Return the verdicts and exclusions on each row, oldest first."""
    histories = defaultdict(list)
    for decision in decisions:
        if (row := decision.decided_row) is not None:
            histories[row].append(decision)
    return dict(histories)


def combine_verdicts(history: Sequence[ResolvedDecision]) -> ResolvedDecision:
    """Return the verdict in effect, given all verdicts on one row, oldest first.

    A verdict replaces its own reviewer's earlier one, and an override replaces everyone's. Models count only
    if no person has given a verdict. If several verdicts remain, they are the result's `opinions`.
    """
    if len(history) == 1:
        return history[0]
    by_reviewer: dict[str | None, ResolvedDecision] = {}
    for verdict in [verdict for verdict in history if not verdict.is_model] or history:
        if verdict.is_override:
            by_reviewer.clear()
        by_reviewer.pop(verdict.reviewer, None)
        by_reviewer[verdict.reviewer] = verdict
    opinions = tuple(by_reviewer.values())
    if len(opinions) == 1:
        return opinions[0]
    if not all(are_compatible(*pair) for pair in combinations(opinions, 2)):
        return replace(opinions[-1], opinions=opinions, is_disputed=True)
    labeled = [verdict for verdict in opinions if verdict.labels != [None]]
    return replace((labeled or opinions)[-1], opinions=opinions)


def describe_opinions(verdict: ResolvedDecision) -> str:
    """Return text such as "ana on id 7: kept cat; ben on id 7: changed to dog"."""
    return "; ".join(
        f"{opinion.reviewer or UNNAMED_REVIEWER} on {opinion.description}"
        for opinion in verdict.standing_verdicts
    )


def are_compatible(first: ResolvedDecision, second: ResolvedDecision) -> bool:
    """Return whether two verdicts agree. "Wrong but unknown" agrees with any change of the label."""
    if "exclude" in (first.kind, second.kind):
        return first.kind == second.kind
    if [None] in (first.labels, second.labels):
        return not (first.keeps_label or second.keeps_label)
    return is_same_label(first.labels[0], second.labels[0])


def is_same_label(first: object, second: object) -> bool:
    """Return whether two stored labels are equal. Only numbers with a fraction have a tolerance.

    >>> is_same_label(0.1, 0.10000000149), is_same_label(2_000_000.0, 2_000_001.0)
    (True, False)
    """
    if isinstance(first, float) and isinstance(second, float) and (first % 1 or second % 1):
        return math.isclose(first, second, rel_tol=LABEL_RELATIVE_TOLERANCE)
    return first == second


def get_latest_verdicts(decisions: Sequence[ResolvedDecision]) -> dict[int, ResolvedDecision]:
    """Return the verdict or exclusion in effect on each row, by row. A disputed one must not be used."""
    return {row: combine_verdicts(history) for row, history in group_verdicts(decisions).items()}


def get_human_verdicts(decisions: Sequence[ResolvedDecision]) -> dict[int, ResolvedDecision]:
    """Return `get_latest_verdicts` of the decisions that no model made."""
    return get_latest_verdicts([decision for decision in decisions if not decision.is_model])
