"""Recovery of the cells that `duti apply` corrected, so that the keys from before it find their rows."""

from collections.abc import Iterator, Sequence

import polars as pl

from duti.data.corrected_output import get_change_log_path
from duti.data.ids import GroupIds, to_ids
from duti.io.raw_table import RawTable
from duti.io.spreadsheet import unescape_formulas
from duti.utils.text import to_stripped_text

LOG_COLUMNS = ("id", "given_label", "new_label")


def iter_reverted_columns(raw_table: RawTable, id_column: str, names: Sequence[str]) -> Iterator[pl.Series]:
    """Yield the column that the change log beside the file describes, with its cells as they were before.

    The log does not name its column, so each of `names` that has the most of its new values is yielded.
    A cell that differs from the log's new value was edited since, and is not reverted.
    """
    if raw_table.path is None:
        return
    try:
        log = pl.read_csv(get_change_log_path(raw_table.path), columns=list(LOG_COLUMNS), infer_schema=False)
    except (OSError, pl.exceptions.PolarsError):  # the file was not written by `duti apply`
        return
    ids, old_texts, new_texts = (unescape_formulas(log[name]) for name in LOG_COLUMNS)
    rows = pl.Series(GroupIds(to_ids(raw_table.get_column(id_column)), id_column).find_rows(ids))
    rows, old_texts, new_texts = (values.filter(rows >= 0) for values in (rows, old_texts, new_texts))

    columns = {
        name: cells if cells.dtype.is_numeric() else to_stripped_text(cells)
        for name in names
        if not (cells := raw_table.get_column(name)).dtype.is_nested()
    }
    matches = {name: _is_equal(cells.gather(rows), new_texts) for name, cells in columns.items()}
    max_count = max((is_match.sum() for is_match in matches.values()), default=0)
    for name, is_match in matches.items():
        if is_match.sum() == max_count > 0:
            old_values = _parse_like(old_texts.filter(is_match), columns[name])
            yield columns[name].clone().alias(name).scatter(rows.filter(is_match), old_values)


def _is_equal(cells: pl.Series, texts: pl.Series) -> pl.Series:
    return cells.eq_missing(_parse_like(texts, cells)) & (cells.is_null() == texts.is_null())


def _parse_like(texts: pl.Series, cells: pl.Series) -> pl.Series:
    return texts.cast(cells.dtype, strict=False)
