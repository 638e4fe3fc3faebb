"""Matching of the trusted table's rows to training rows, and selection of the usable ones.

An *entry* is a row of the trusted table. In a `pairs` argument, each pair is a training column and the same
column of the trusted table.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from duti.data.columns.screening import has_value
from duti.data.dataset import Column, TrustedRows
from duti.data.ids import RowIds, to_ids
from duti.errors import DutiError
from duti.io.options import format_option
from duti.io.raw_table import ROW_ID, RawTable
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import NumberFormat
from duti.utils.text import format_column_names, format_count, format_list, quote_value, to_stripped_text

CONFIDENCE_COLUMN = "confidence"
MAX_METADATA_VALUES = 30  # a numeric column with so few distinct values may be a batch or annotator code
# If this fraction of the training rows is unique, rows with equal features are taken to be the same item.
MIN_UNIQUE_ROW_FRACTION = 0.9
UNIQUENESS_SAMPLE_ROWS = 2000  # training rows on which uniqueness is estimated
NON_ID_PATTERN = r"^\s*-?\d*[.,]\d+\s*$|\w \w+ \w"  # decimals and sentences: often unique, but not ids


@dataclass(frozen=True, eq=False)
class TrustedEntries:
    """The rows of the trusted table. `rows`, `ids` and `confidence` have one element per entry."""

    raw_table: RawTable
    rows: Ints  # the index of the matching training row, or -1 for an outside row
    ids: list[Hashable]  # None for an entry without an id
    confidence: Floats
    id_column: str | None

    @classmethod
    def from_raw_table(
        cls, trusted_table: RawTable, train: RawTable, ids: RowIds, decimal: str | None, notes: list[str]
    ) -> "TrustedEntries":
        """Match the rows of `trusted_table` to the training `ids`, and read their confidence."""
        column = find_id_column(trusted_table, train, ids)
        if column is None and ids.name:
            notes.append(
                f"Treated every row of {trusted_table.name} as an outside row: it has no column "
                f"{quote_value(ids.name)}."
            )
        cells = (
            to_ids(trusted_table.get_column(column))
            if column
            else pl.Series([None] * trusted_table.row_count, dtype=pl.Int64)
        )
        rows = ids.find_rows(cells) if column else np.full(trusted_table.row_count, -1)
        if column:
            ids.reject_ambiguous(cells.filter(rows < 0), trusted_table.name)
        return cls(
            trusted_table,
            rows,
            cells.to_list(),
            read_confidence(trusted_table, train, decimal, notes),
            column,
        )

    def describe_entry(self, entry: int) -> str:
        """Return the name of `entry` in messages: its id, or else its location in the table."""
        if self.ids[entry] is not None:
            return f"id {self.ids[entry]}"
        raw_table = self.raw_table  # each of several parts has a first row
        return raw_table.format_location(entry) if raw_table.part_starts else raw_table.format_row(entry)

    def describe_entries(self, entries: Iterable[int]) -> str:
        """Return the names of `entries` as a list in prose, without repeats."""
        return format_list(dict.fromkeys(map(self.describe_entry, entries)))

    def align_with_array(
        self, array_length: int, train: RawTable, description: str, advice: str = ""
    ) -> Ints:
        """Return each entry's index in an array of embeddings or predictions.

        The array covers the training rows, and then either the outside entries or all entries. For any other
        `array_length`, raise DutiError with the array's `description` and `advice`.
        """
        is_outside = self.rows < 0
        if array_length - train.row_count not in (is_outside.sum(), len(is_outside)):
            outside_advice = f", then one for each of {format_count(is_outside.sum(), 'outside trusted row')}"
            raise DutiError(
                f"There are {description}. Give one for each of the {train.row_count:,} rows of "
                f"{train.name}, in order{outside_advice if is_outside.any() else ''}.{advice}"
            )
        offsets = (
            np.arange(len(is_outside))
            if array_length - train.row_count == len(is_outside)
            else is_outside.cumsum() - 1
        )
        return np.where(is_outside, train.row_count + offsets, self.rows)

    def select_usable(self, labels: Floats, is_wrong: Mask, is_blank: Mask, notes: list[str]) -> Mask:
        """Return a mask of the entries that have a verdict and a positive confidence, at most one per id.

        Among entries with one id, the most confident is kept. If several tie and disagree, none is.
        """
        labels = np.where(is_wrong, np.inf, labels)  # unlike NaN, infinity compares equal to itself
        keep = (self.confidence > 0) & ~np.isnan(labels)
        for is_dropped, reason in ((self.confidence == 0, "confidence 0"), (is_blank, "no label")):
            if is_dropped.any():
                count_text = format_count(is_dropped.sum(), "trusted row")
                notes.append(
                    f"Left out {count_text} with {reason}: "
                    f"{self.describe_entries(np.flatnonzero(is_dropped))}."
                )
        keys = [id_ if row < 0 else (row,) for row, id_ in zip(self.rows.tolist(), self.ids, strict=True)]
        repeated_groups = _group_duplicates(keys, keep)
        for entries in repeated_groups:
            keep[entries] = False
            most_confident = entries[self.confidence[entries] == self.confidence[entries].max()]
            keep[most_confident[0]] = len(set(labels[most_confident])) == 1
        if agreeing := [entries[0] for entries in repeated_groups if len(set(labels[entries])) == 1]:
            notes.append(f"Counted repeated trusted rows once: {self.describe_entries(agreeing)}.")
        if conflicting := [entries[0] for entries in repeated_groups if len(set(labels[entries])) > 1]:
            notes.append(
                f"The trusted rows contradict each other on {self.describe_entries(conflicting)}. "
                "Kept the label with the highest confidence, unless there was a tie, and left out the rest."
            )
        return keep

    def exclude_conflicting_duplicates(
        self, keep: Mask, labels: Floats, pairs: Sequence[tuple[Column, Column]], notes: list[str]
    ) -> Mask:
        """Return `keep` without the outside entries that have equal features but different classes.

        Nothing is removed if duplicates are common in the training table, since they may be distinct items.
        """
        pairs = [pair for pair in pairs if pair[0].predictive and pair[0].kind != "vector"]
        groups = _group_duplicates(
            _compute_feature_keys([trusted for _, trusted in pairs], slice(None)), keep & (self.rows < 0)
        )
        conflicting = [entry for entries in groups if len(set(labels[entries])) > 1 for entry in entries]
        if not conflicting:
            return keep
        training_keys = _compute_feature_keys(
            [training for training, _ in pairs], slice(UNIQUENESS_SAMPLE_ROWS)
        )
        if len(set(training_keys)) < MIN_UNIQUE_ROW_FRACTION * len(training_keys):
            return keep
        notes.append(
            f"Left out {format_count(len(conflicting), 'trusted row')} that contradict each other, with the "
            f"same features and different labels: {self.describe_entries(conflicting)}."
        )
        return keep & ~np.isin(np.arange(len(keep)), conflicting)

    def check_features(
        self, outside: Ints, pairs: Sequence[tuple[Column, Column]], train: RawTable, notes: list[str]
    ) -> None:
        """Raise DutiError if the `outside` entries lack features.

        They may lack a metadata column, such as the annotator, which only adds a note.
        """
        pairs = [pair for pair in pairs if pair[0].predictive]
        is_present = np.array([has_value(trusted)[outside] for _, trusted in pairs]).reshape(
            len(pairs), len(outside)
        )
        empty_columns = [
            training
            for (training, _), has_values in zip(pairs, is_present, strict=True)
            if not has_values.any()
        ]
        if (empty_entries := outside[~is_present.any(0)]).size and self.ids[empty_entries[0]] is not None:
            raise DutiError(
                f"The id {quote_value(self.ids[empty_entries[0]])} in "
                f"{self.raw_table.format_location(empty_entries[0])} is not in {train.name}, and the row has "
                f"no features ({format_count(len(empty_entries), 'such row')}). Correct the id, or add the "
                "features."
            )
        empty_content_names = [training.name for training in empty_columns if _is_content_column(training)]
        if len(empty_columns) == len(pairs) or (
            empty_content_names
            and 2 * len(empty_content_names) >= sum(_is_content_column(training) for training, _ in pairs)
        ):
            name, _ = infer_id_column(self.raw_table, train) or ("id", None)
            raise DutiError(
                f"There are no usable values in {self.raw_table.name} for "
                f"{format_column_names([column.name for column in empty_columns])}. "
                "A trusted row needs the features, or else the id of its training row: "
                f"name that column with {format_option('id', name)}."
            )
        if empty_entries.size:
            raise DutiError(
                f"There are no features in {self.raw_table.format_location(empty_entries[0])}. Add them, or "
                "remove the row."
            )
        if empty_columns:
            notes.append(
                "The outside trusted rows have no values for "
                f"{format_column_names([column.name for column in empty_columns])}."
            )

    def to_trusted_rows(self, keep: Mask, labels: Floats, train_row_count: int) -> TrustedRows:
        """Return the entries in `keep`, with the outside ones numbered after the training rows."""
        rows = self.rows[keep]
        rows[rows < 0] = train_row_count + np.arange((rows < 0).sum())
        names = tuple(map(self.describe_entry, np.flatnonzero(keep).tolist()))
        return TrustedRows(rows, labels[keep], self.confidence[keep], names)


def find_id_column(trusted_table: RawTable, train: RawTable, ids: RowIds) -> str | None:
    """Return the column of `trusted_table` that identifies training rows, or None."""
    column = trusted_table.find_column(ids.name) if ids.name else None
    return column or (
        None
        if train.find_column(ROW_ID) and len(trusted_table.column_names) > 2
        else trusted_table.find_column(ROW_ID)
    )


def infer_id_column(trusted_table: RawTable, train: RawTable) -> tuple[str, Ints] | None:
    """Return a shared column that could serve as the id and each entry's training row by it, or None."""
    for name in train.column_names:
        if not (trusted_name := trusted_table.find_column(name)):
            continue
        training_cells, requested = train.get_column(name), trusted_table.get_column(trusted_name)
        if not all(
            cells.dtype.is_integer() or cells.dtype == pl.String for cells in (training_cells, requested)
        ):
            continue
        if (
            requested.cast(pl.String).str.contains(NON_ID_PATTERN).any()
            or training_cells.head(UNIQUENESS_SAMPLE_ROWS).is_duplicated().any()
        ):
            continue
        rows = RowIds(to_ids(training_cells), name).find_rows(requested)
        if (rows >= 0).mean() > 0.5 and training_cells.n_unique() == len(training_cells):
            return name, rows
    return None


def add_verified_rows(
    trusted: TrustedRows, rows: Ints, labels: Floats, confidence: Floats, ids: RowIds
) -> TrustedRows:
    """Return `trusted` with `rows` added. A row's latest label replaces others."""
    last_occurrences = np.sort(len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1])
    rows, labels = rows[last_occurrences], labels[last_occurrences]
    kept = trusted.filter(~np.isin(trusted.rows, rows))
    return TrustedRows(
        np.r_[kept.rows, rows],
        np.r_[kept.labels, labels],
        np.r_[kept.confidence, confidence[last_occurrences]],
        (*kept.names, *map(ids.describe_row, rows.tolist())),
    )


def read_confidence(
    trusted_table: RawTable, train: RawTable | None, decimal: str | None, notes: list[str]
) -> Floats:
    """Return each entry's weight: 1 if there is no confidence column, and the median for a blank cell.

    A column that `train` has too is a feature.
    """
    if not (name := trusted_table.find_column(CONFIDENCE_COLUMN)):
        return np.ones(trusted_table.row_count)
    if train and train.find_column(CONFIDENCE_COLUMN):
        notes.append(
            f"Column {quote_value(name)} is in both tables, so it is not read as the trusted rows' weights."
        )
        return np.ones(trusted_table.row_count)
    cells = trusted_table.get_column(name)
    cells = cells if cells.dtype.is_numeric() else to_stripped_text(cells)
    inferred = trusted_table.infer_number_format(cells, decimal)
    weights, unparsed_rows = (inferred[0] if inferred else NumberFormat()).parse(cells)
    if len(invalid_rows := np.union1d(unparsed_rows, np.flatnonzero((weights < 0) | np.isinf(weights)))):
        raise DutiError(
            f"The confidence {quote_value(cells[int(invalid_rows[0])])} in "
            f"{trusted_table.format_location(invalid_rows[0])} is not a weight. Give a finite number that is "
            "0 or more."
        )
    if (is_blank := np.isnan(weights)).any():
        median_weight = np.median(weights[weights > 0]) if (weights > 0).any() else 1.0
        notes.append(
            f"Gave the median confidence, {median_weight:g}, to "
            f"{format_count(is_blank.sum(), 'trusted row')} with none."
        )
        return np.where(is_blank, median_weight, weights)
    return weights


def _group_duplicates(keys: Sequence[Hashable], mask: Mask) -> list[Ints]:
    """Return the groups of two or more entries in `mask` that share a key other than None."""
    groups = defaultdict(list)
    for entry, key in enumerate(keys):
        if key is not None and mask[entry]:
            groups[key].append(entry)
    return [np.array(entries) for entries in groups.values() if len(entries) > 1]


def _compute_feature_keys(columns: Sequence[Column], rows: slice) -> list[Hashable]:
    """Return a key for each of `rows`, equal for rows with equal values in `columns`."""
    parts = [column.values[rows] for column in columns]
    if not parts:
        return []
    numbers = np.array([[*map(hash, part)] if part.dtype == object else part for part in parts], float)
    return [row.tobytes() for row in numbers.T]


def _is_content_column(column: Column) -> bool:
    """Return whether `column` describes the item itself, rather than who labeled it, where or when."""
    if column.kind == "number":
        distinct_count = len(np.unique(column.values[:UNIQUENESS_SAMPLE_ROWS]))
        return distinct_count > min(MAX_METADATA_VALUES, len(column.values) / 5)
    return column.kind in ("text", "vector")
