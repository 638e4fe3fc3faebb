"""An extra table that the report draws as intervals, directly below its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

from duti.report.tables import ExtraTable


@dataclass(frozen=True)
class IntervalRow:
    """An estimated fraction, with its interval from `low` to `high`."""

    name: str
    count: int  # of the observations behind the estimate
    value: float
    low: float
    high: float
    is_alarming: bool
    remark: str


@dataclass(frozen=True, eq=False)
class IntervalTable(ExtraTable):
    """`intervals` are the rows of `frame` that the report shows, and `reference` is drawn across them."""

    headings: tuple[str, str, str]  # of an `IntervalRow`'s name, count and value
    intervals: Sequence[IntervalRow]
    reference: float
    legend: str
