"""Recognition and reading of the columns that assign each row to the training or an evaluation split."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import polars as pl

from duti.data.dataset import Splits
from duti.errors import DutiError
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.io.split_names import SPLIT_WORDS, TRAINING_SPLIT, find_split_name, is_training_split, parse_words
from duti.utils.text import format_column_names, format_list, quote_value, split_camel_case, to_stripped_text

MAX_SPLIT_COUNT = 50
PRECHECK_ROWS = 200  # enough to reject most columns before the whole column is read
BLANK_SPLIT, OTHER_SPLIT = "(blank)", "other"

TRUE_VALUES = frozenset(["true", "t", "yes", "y", "1", "1.0"])
FALSE_VALUES = frozenset(["false", "f", "no", "n", "0", "0.0", BLANK_SPLIT])
# With one of these, a boolean column's name is unambiguous: `test` may be a diagnosis, but `is_test` is not.
FLAG_QUALIFIERS = frozenset(["is", "in", "set", "split", "row"])
AMBIGUOUS_FLAG_WORDS = frozenset(["valid", "dev", "development"])

SplitValues = dict[str, frozenset[str]]  # each candidate column's distinct values


def load_splits(
    raw_table: RawTable,
    names: Sequence[str],
    options: ReadOptions,
    notes: list[str],
    candidates: SplitValues | None = None,
) -> Splits | None:
    """Select and read the split columns, and note those that were inferred. See `select_split_columns`."""
    splits = read_splits(raw_table, select_split_columns(raw_table, names, options.split, candidates))
    if splits and options.split is None:
        notes.append(
            f"Took the splits from {format_column_names(list(splits.columns))}. If that is wrong, pass "
            f"{format_option('split', False)}."
        )
    elif splits and (len(splits.names) > MAX_SPLIT_COUNT or not any(map(find_split_name, splits.names))):
        raise DutiError(
            f"Column {quote_value(splits.columns[0])} of {raw_table.name} has the values "
            f"{format_list(map(quote_value, splits.names))}, which do not name splits. Write 'train' in the "
            "training rows and, for example, 'test' in the others."
        )
    return splits


def collect_split_values(raw_table: RawTable) -> SplitValues:
    """Return the distinct values of each column that could be part of a split column."""
    candidates = {}
    for cells in raw_table.frame:
        is_flag = _parse_flag_name(cells.name) and (cells.dtype.is_numeric() or cells.dtype == pl.Boolean)
        is_text = cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)
        if not (is_flag or is_text) or cells.head(PRECHECK_ROWS).n_unique() > MAX_SPLIT_COUNT:
            continue
        if len(distinct := cells.unique()) <= MAX_SPLIT_COUNT:
            candidates[cells.name] = frozenset(_to_split_names(distinct))
    return candidates


def merge_split_values(partitions: Iterable[SplitValues]) -> SplitValues:
    """Combine the results of `collect_split_values` on every partition of a table."""
    merged: SplitValues | None = None
    for values in partitions:
        earlier = values if merged is None else merged
        merged = {name: earlier[name] | values[name] for name in earlier if name in values}
    return merged or {}


def select_split_columns(
    raw_table: RawTable, names: Sequence[str], split: str | bool | None, candidates: SplitValues | None = None
) -> list[str]:
    """Return the column that `split` names or, if it is None, those of `names` that plainly hold splits.

    If `raw_table` is a part of a table, `candidates` are the values in the whole table.
    """
    if split is None:
        values = collect_split_values(raw_table) if candidates is None else candidates
        return [name for name in names if name in values and _is_split_column(name, values[name])]
    if split is False:
        return []
    name = raw_table.require_column(str(split), "to take the splits from")
    if name not in names:
        raise DutiError(
            f"Column {quote_value(name)} holds the labels or ids, not splits. Choose another split."
        )
    return [name]


def read_splits(raw_table: RawTable, columns: Sequence[str]) -> Splits | None:
    """Return each row's split: the first evaluation split that one of `columns` gives it, if any."""
    if not columns:
        return None
    splits = [_read_split_names(name, raw_table.get_column(name)) for name in columns]
    evaluation_splits = (cells.set(_mark_training_rows(cells), None) for cells in splits)
    cells = pl.select(pl.coalesce(*evaluation_splits, splits[0])).to_series()
    names = sorted(cells.unique(), key=lambda name: (not is_training_split(name), name))
    codes = cells.cast(pl.Enum(names)).to_physical().to_numpy()
    return Splits(tuple(columns), tuple(names), sum(map(is_training_split, names)), codes)


def _is_split_column(name: str, values: Collection[str]) -> bool:
    """Return whether a column with these distinct `values` plainly marks some rows for evaluation."""
    if flag_names := _map_flag_values(name, values):
        is_unambiguous = parse_words(name) & (FLAG_QUALIFIERS | {"holdout", "heldout"})
        has_evaluation_rows = not all(map(is_training_split, flag_names.values()))
        return bool(is_unambiguous) and has_evaluation_rows and not parse_words(name) & AMBIGUOUS_FLAG_WORDS
    split_count = sum(bool(find_split_name(value)) for value in values)
    training_count = sum(map(is_training_split, values))
    if "split" in parse_words(name):
        return split_count > 0 and training_count < len(values)
    return 0 < training_count < split_count and 2 * split_count > len(set(values) - {BLANK_SPLIT})


def _parse_flag_name(name: str) -> str | None:
    """Return the split that a boolean column called `name` marks, such as "test" for `is_test`."""
    words = parse_words(name) - FLAG_QUALIFIERS
    return words.pop() if len(words) == 1 and words <= SPLIT_WORDS else None


def _map_flag_values(name: str, values: Collection[str]) -> Mapping[str, str]:
    """Return the split for each of `values` if the column `name` is a boolean flag, and otherwise nothing."""
    marked = _parse_flag_name(name)
    if not marked or not all(value.lower() in TRUE_VALUES | FALSE_VALUES for value in values):
        return {}
    unmarked = OTHER_SPLIT if is_training_split(marked) else TRAINING_SPLIT
    return {value: marked if value.lower() in TRUE_VALUES else unmarked for value in values}


def _read_split_names(name: str, cells: pl.Series) -> pl.Series:
    """Return the name of each row's split. Spellings that differ only in case are one split."""
    texts = _to_split_names(cells)
    values = texts.unique().to_list()
    return texts.replace_strict(
        _map_flag_values(name, values) or {value: split_camel_case(value) for value in values},
        return_dtype=pl.String,
    )


def _mark_training_rows(split_names: pl.Series) -> pl.Series:
    return split_names.is_in(list(filter(is_training_split, split_names.unique())))


def _to_split_names(cells: pl.Series) -> pl.Series:
    return to_stripped_text(cells).fill_null(BLANK_SPLIT)
