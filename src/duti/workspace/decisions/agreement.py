"""How often two reviewers who did not see each other's verdict on a row gave the same one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile

from duti.utils.text import format_count, format_list
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import UNNAMED_REVIEWER, are_compatible


@dataclass(frozen=True)
class PairAgreement:
    reviewers: tuple[str, str]
    row_count: int  # that both decided
    agreed_count: int


@dataclass(frozen=True)
class Agreement:
    row_count: int  # that two or more people decided
    agreed_count: int  # of those on which all of them agreed
    pairs: tuple[PairAgreement, ...]  # by descending `row_count`

    @property
    def sentence(self) -> str:
        fraction = f"{self.agreed_count:,} of the {format_count(self.row_count, 'row')}"
        percent = f"{100 * self.agreed_count // self.row_count}%"
        if len(self.pairs) == 1:
            return (
                f"{' and '.join(self.pairs[0].reviewers)} agreed on {fraction} that both decided ({percent})."
            )
        pairs = format_list(
            f"{' with '.join(pair.reviewers)} on {pair.agreed_count:,} of {pair.row_count:,}"
            for pair in self.pairs
        )
        return f"Reviewers agreed on {fraction} that several decided ({percent}): {pairs}."


def measure_agreement(histories: Iterable[Sequence[ResolvedDecision]]) -> Agreement | None:
    """Compare people's verdicts in each row's history. Return None if no row has two.

    Verdicts from the first override on are not independent, so settling a dispute does not raise the count.
    """
    row_outcomes, pair_outcomes = [], defaultdict(list)
    for history in histories:
        if len(history) < 2:
            continue
        independent = takewhile(lambda verdict: not verdict.is_override, history)
        verdicts = {
            verdict.reviewer or UNNAMED_REVIEWER: verdict for verdict in independent if not verdict.is_model
        }
        outcomes = {
            (first, second): are_compatible(verdicts[first], verdicts[second])
            for first, second in combinations(sorted(verdicts), 2)
        }
        if outcomes:
            row_outcomes.append(all(outcomes.values()))
        for reviewers, is_agreed in outcomes.items():
            pair_outcomes[reviewers].append(is_agreed)
    if not row_outcomes:
        return None
    pairs = [PairAgreement(names, len(agreed), sum(agreed)) for names, agreed in pair_outcomes.items()]
    pairs.sort(key=lambda pair: (-pair.row_count, pair.reviewers))
    return Agreement(len(row_outcomes), sum(row_outcomes), tuple(pairs))
