"""The counts of each split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.types import Findings
from duti.report.formatting import truncate_text
from duti.utils.text import format_count, quote_value

MAX_NAME_LENGTH = 40
PROTECTION_SENTENCE = "Evaluation labels change only by a person's verdict or an accepted exact pattern."


@dataclass(frozen=True)
class SplitSummary:
    """The counts of one split. The field names are keys of summary.json.

    Attributes
    ----------
    name : str
        The split's value in the split column, in lower case.
    evaluation : bool
        Whether it is an evaluation split.
    rows, verified, flagged : int
        The number of its rows, and of those that a person has verified, and that are flagged.
    wrong : float
        The sum of its rows' error probabilities.

    Examples
    --------
    >>> SplitSummary("test", True, rows=200, verified=10, flagged=4, wrong=5.2).sentence
    "Split 'test' (evaluation): 200 rows, 10 verified, 4 flagged, about 5 wrong."
    """

    name: str
    evaluation: bool
    rows: int
    verified: int
    flagged: int
    wrong: float

    @property
    def display_name(self) -> str:
        """The quoted name, marked if the split is for evaluation."""
        return quote_value(truncate_text(self.name, MAX_NAME_LENGTH)) + " (evaluation)" * self.evaluation

    @property
    def sentence(self) -> str:
        """The counts as text."""
        return (
            f"Split {self.display_name}: {format_count(self.rows, 'row')}, {self.verified:,} verified, "
            f"{self.flagged:,} flagged, about {self.wrong:,.0f} wrong."
        )


def summarize_splits(dataset: Dataset, findings: Findings) -> tuple[SplitSummary, ...]:
    """Return the counts of each split, training splits first. A table without splits has none."""
    if not (splits := dataset.splits):
        return ()
    codes, split_count = splits.codes, len(splits.names)
    rows, verified, flagged = (
        np.bincount(selected, minlength=split_count).tolist()
        for selected in (codes, codes[dataset.human_verified[0]], codes[findings.flagged])
    )
    wrong = np.bincount(codes, findings.probability, split_count).tolist()
    return tuple(
        SplitSummary(
            name, code >= splits.training_count, rows[code], verified[code], flagged[code], wrong[code]
        )
        for code, name in enumerate(splits.names)
    )


def sum_split_summaries(partitions: Iterable[Sequence[SplitSummary]]) -> tuple[SplitSummary, ...]:
    """Add up the results of `summarize_splits` on every partition of a table."""
    parts_by_split = defaultdict(list)
    for summaries in partitions:
        for part in summaries:
            parts_by_split[part.evaluation, part.name].append(
                (part.rows, part.verified, part.flagged, part.wrong)
            )
    return tuple(
        SplitSummary(name, is_evaluation, *map(sum, zip(*parts, strict=True)))
        for (is_evaluation, name), parts in sorted(parts_by_split.items())
    )
