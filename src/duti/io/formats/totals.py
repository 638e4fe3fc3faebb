"""Detection of total and subtotal rows."""

import re

import numpy as np
import polars as pl

from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import infer_number_format
from duti.utils.text import to_stripped_text

SUM_TOLERANCE = 1e-3  # relative; a total is often computed before its terms are rounded
MAX_TITLE_SEARCH_ROWS = 5_000  # a column's first subtotal title must be this early; a full search is slow
# Bounds both the fraction of a row's numbers that are sums (others may be averages or a year), and the
# fraction of the titled rows that are subtotals.
MIN_MATCHING_FRACTION = 0.5
_TOTAL_WORD = (
    "((grand|sub|zwischen)[ -]?)?(totals?|sum|average|mean|summe|gesamt|totale|totaal|[合小][计計]|итого)"
)
TOTAL_TITLE = re.compile(f"{_TOTAL_WORD}:?", re.IGNORECASE)
# A subtotal's title may name its group: "North Total", "Total for North".
_SUBTOTAL_TITLE = rf"(?i)^\s*((\S+ ){{0,3}}{_TOTAL_WORD}:?|{_TOTAL_WORD}:?( \S+){{1,4}})\s*$"


def is_last_cell_sum(cells: pl.Series) -> bool:
    """Return whether the last cell is the sum of the others. Under 4 nonzero terms could be a coincidence."""
    values = _parse_numbers(cells)
    if values is None:
        return False
    terms = values[:-1][np.isfinite(values[:-1]) & (values[:-1] != 0)]
    with np.errstate(over="ignore", invalid="ignore"):
        return len(terms) > 3 and bool(_is_close(terms.sum(), values[-1]))


def find_subtotal_rows(body: pl.DataFrame) -> tuple[Ints, Ints]:
    """Return the confirmed and the unconfirmed subtotals among the rows with a title such as "Total".

    A confirmed row's numbers are sums of the rows above. An unconfirmed row's are not, but like a subtotal
    it is empty in a column that every untitled row fills.
    """
    has_title = np.zeros(body.height, bool)
    for cells in body:
        if cells[:MAX_TITLE_SEARCH_ROWS].str.contains(_SUBTOTAL_TITLE).any():
            has_title |= cells.str.contains(_SUBTOTAL_TITLE).fill_null(False).to_numpy()
    rows = np.flatnonzero(has_title)
    if not len(rows) or has_title.all():
        return rows[:0], rows[:0]

    number_counts, sum_counts = np.zeros(len(rows)), np.zeros(len(rows))
    has_empty_cell = np.zeros(len(rows), bool)
    for cells in body:
        is_empty = to_stripped_text(cells).is_null().to_numpy()
        has_empty_cell |= is_empty[rows] & ~is_empty[~has_title].any()
        if (values := _parse_numbers(cells)) is not None:
            number_counts += np.isfinite(values[rows]) & (values[rows] != 0)
            sum_counts += _is_sum_of_preceding_rows(values, has_title)
    is_confirmed = (sum_counts > 0) & (sum_counts >= MIN_MATCHING_FRACTION * number_counts)
    # Where "total" is an ordinary value, an occasional full row matches a sum by coincidence.
    is_confirmed &= (is_confirmed.mean() > MIN_MATCHING_FRACTION) & (
        has_empty_cell | (is_confirmed.sum() > 1)
    )
    return rows[is_confirmed], rows[has_empty_cell & ~is_confirmed]


def _is_sum_of_preceding_rows(values: Floats, has_title: Mask) -> Mask:
    """Return whether each titled row is the sum of the untitled rows since the previous title, or of all."""
    with np.errstate(over="ignore", invalid="ignore"):
        running_sums = np.where(has_title | ~np.isfinite(values), 0, values).cumsum()[has_title]
        totals = values[has_title]
        return _is_close(np.diff(running_sums, prepend=0), totals) | _is_close(running_sums, totals)


def _is_close(sums: Floats, totals: Floats) -> Mask:
    return np.abs(sums - totals) < SUM_TOLERANCE * np.abs(totals)


def _parse_numbers(cells: pl.Series) -> Floats | None:
    """Return the values of a numeric column, or None for any other column."""
    if (inferred := infer_number_format(cells, None)) is None:
        return None
    number_format, _ = inferred
    return number_format.parse(cells)[0]
