"""A sheet of suspects: the order of its rows, and its columns of findings."""

import numpy as np
import polars as pl

from duti.data.sheet import PROBABILITY, REASON, SUGGESTED, VERDICT, build_blind_sheet, decode_sheet_labels
from duti.data.table import Table
from duti.findings.types import Findings
from duti.utils.arrays import Ints

PROBABILITY_DECIMALS = 4
# The suspects for each row of `verify_next`. A sheet is not ranked again after each verdict, so it has both.
SUSPECTS_PER_INFORMATIVE_ROW = 4
GROUP_REASON = "The suggestion is the consensus, and the probability is that it is wrong."


def order_open_rows(findings: Findings) -> Ints:
    """Return the unsettled rows by rank, interleaved with `verify_next`: evenly if few rows are trusted."""
    rows = np.flatnonzero(~findings.settled)
    rows = rows[np.argsort(findings.rank[rows])]
    priority = np.zeros(len(findings.rank))
    priority[rows] = np.arange(len(rows))
    spacing = 1 if findings.has_few_trusted else SUSPECTS_PER_INFORMATIVE_ROW
    informative_rows = findings.verify_next
    informative_priority = spacing * np.arange(1, len(informative_rows) + 1) - 0.5
    priority[informative_rows] = np.minimum(priority[informative_rows], informative_priority)
    return rows[np.argsort(priority[rows], kind="stable")]


def build_suspect_sheet(table: Table, findings: Findings, rows: Ints) -> pl.DataFrame:
    """Return the blind sheet of `rows`, with each one's suggestion, error probability and reason."""
    pattern_columns = [name for pattern in findings.patterns for name in pattern.columns]
    sheet = build_blind_sheet(table, rows, pattern_columns)
    suggested = decode_sheet_labels(table, table.round_for_display(rows, findings.suggested[rows]))
    reasons = [
        GROUP_REASON if table.dataset.is_grouped else findings.reasons[index]
        for index in findings.reason_index[rows]
    ]
    return sheet.insert_column(sheet.get_column_index(VERDICT), suggested.alias(SUGGESTED)).with_columns(
        pl.Series(PROBABILITY, findings.probability[rows].round(PROBABILITY_DECIMALS)),
        pl.Series(REASON, reasons, pl.String),
    )
