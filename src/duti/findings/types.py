"""The result types of a detector. Labels are encoded as in `Dataset.given`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.rules.rule import Rule, create_empty_rule
from duti.findings.rules.script import SqlScriptMixin
from duti.utils.arrays import Floats, Ints, Mask

RuleReason = Literal[
    "no_region",  # `where` is null
    "no_rows",  # `where` selects no labeled row
    "no_change",  # `set` leaves every selected label unchanged
    "rejected",  # a reviewer rejected the pattern
    "other_change",  # another constant or kind of change fits the rows better
    "trusted_rows",  # trusted rows in the region contradict the rule
    "given_labels",  # the labels fit the other rows better as given
    "insufficient_evidence",
]


@dataclass(frozen=True)
class Estimate:
    """An estimated count with a 90% interval.

    Attributes
    ----------
    expected : float
        The expected count.
    low, high : int
        The limits of the interval.
    """

    expected: float
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Pattern(SqlScriptMixin):
    """A systematic label error: a region of the table, and the change that its labels underwent.

    Attributes
    ----------
    description : str
        One sentence that states the region and the change, in the table's column names and units.
    fix : str
        One sentence on how to undo the change.
    probability : float
        The probability that the pattern is a real error.
    rows : ndarray of int
        The positions of the training rows that it probably changed, most suspect first.
    columns : tuple of str
        The columns that bound the region, or that show it best. May be empty.
    lossy : bool
        Whether the change cannot be inverted, so that the suggestions are estimates.
    rule : dict
        The region and the correction as SQL expressions, under the keys `where` and `set`.
    tag : str or None
        For tags, the one tag that the pattern changes.

    Examples
    --------
    >>> import duti, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> size, shop = rng.uniform(1, 9, 300), rng.choice(["a", "b", "c"], 300)
    >>> price = (20 + 3 * size + rng.normal(size=300)).round(2)
    >>> sales = {"id": range(300), "size": size, "shop": shop, "price": np.where(shop == "b", 100, 1) * price}
    >>> (pattern,) = duti.debug(sales, "price", {"id": range(40), "price": price[:40]}, id="id").patterns
    >>> pattern.columns, pattern.lossy, set(shop[pattern.rows].tolist())
    (('shop',), False, {'b'})
    """

    description: str
    fix: str
    probability: float
    rows: Ints
    region: Ints  # indices into `Dataset.columns` of every row in the region, outside trusted rows included
    columns: tuple[str, ...]
    supporting: Ints  # indices into `Dataset.trusted` of the evidence for the pattern
    opposing: Ints  # indices into `Dataset.trusted` of the evidence against it
    lossy: bool = False
    rule: Rule = field(default_factory=create_empty_rule)
    tag: str | None = None
    is_scattered: bool = False  # it affects so little of a wide region that it counts as random label noise

    def __repr__(self) -> str:
        return f"Pattern({self.description!r}, rows={len(self.rows):,}, probability={self.probability:.3f})"


@dataclass(frozen=True)
class TestedRule:
    """The outcome of testing a user's rule on a table.

    Attributes
    ----------
    rule : dict
        The rule that was tested.
    status : {"present", "gone", "undecided"}
        Whether the table has the rule's error.
    probability : float or None
        The probability that it does; None if the rule cannot be tested on this table.
    pattern : int or None
        If present, the number of its pattern, counted from 1.
    rows : int
        The number of rows in that pattern.
    reason : str or None
        Unless present, a key that says why, such as `"no_rows"` or `"other_change"`.
    explanation : str
        `reason` as a sentence.
    alternative : dict or None
        The rule that fits better, if `reason` is `"other_change"`.
    """

    rule: Rule
    status: Literal["present", "gone", "undecided"]
    probability: float | None
    pattern: int | None
    rows: int = 0
    reason: RuleReason | None = None
    explanation: str = ""
    alternative: Rule | None = None


@dataclass(frozen=True, eq=False)
class Ruling:
    """A reviewer's acceptance or rejection of a pattern.

    It stores the rows and their labels, so that it keeps its meaning when a refit changes the pattern.
    """

    description: str
    accepted: bool
    rows: Ints
    labels: Floats  # the suggestions for `rows` at the time of the ruling
    is_estimate: bool = False  # the pattern is lossy, so `labels` are estimates
    tag: str | None = None  # the pattern's tag; the ruling does not cover the other tags in `labels`
    rule: Rule | None = None

    def is_about(self, pattern: Pattern) -> bool:
        """Return whether `pattern` has this ruling's tag and shares most of the smaller set of rows."""
        shared_count = np.isin(pattern.rows, self.rows).sum()
        return self.tag in (None, pattern.tag) and 2 * shared_count > min(len(pattern.rows), len(self.rows))


@dataclass(frozen=True, eq=False)
class Findings:
    """A detector's complete output. Each array but `verify_next` has one element per training row."""

    probability: Floats  # that the given label is wrong
    suggested: Floats
    flagged: Mask
    rank: Ints  # 1 is the most suspect row
    settled: Mask  # verified, or in an accepted pattern, so it needs no review
    predicted: Floats  # the label predicted from the features alone
    pattern_index: Ints  # into `patterns`, or -1
    reason_index: Ints  # into `reasons`
    reasons: tuple[str, ...]
    patterns: tuple[Pattern, ...]
    wrong: Estimate  # the number of wrong labels in the whole table
    remaining: Estimate  # the number of wrong labels among the unsettled rows
    verify_next: Ints  # the unsettled rows whose verdicts are most informative, best first
    has_few_trusted: bool  # too few to rule out a pattern, so `verify_next` matters more than `rank`
    undetectable_fraction: float  # a pattern that affects less of the table could have been missed
    notes: tuple[str, ...]
    suspected: tuple[Pattern, ...] = ()  # patterns too uncertain to report, most probable first
    alarms: tuple[str, ...] = ()  # warnings that the findings themselves may be unreliable
    tested_rules: tuple[TestedRule, ...] = ()  # in the order that the rules were given


class Detector(Protocol):
    """A model fitted to one table. `Result` queries it again after each verdict or ruling."""

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        """Return the findings for `dataset`: the fitted table, possibly with more trusted rows."""

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return the positions of the `count` training rows whose features are closest to those of `row`."""
