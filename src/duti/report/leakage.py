"""The duplicates of a table, as a file, as counts and as pairs to show side by side."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from duti.data.dataset import Dataset, TrustedRows
from duti.data.duplicates import hash_features
from duti.data.leakage.matching import find_duplicate_pairs
from duti.data.leakage.selection import select_reported_pairs
from duti.data.table import Table
from duti.io.series import to_series
from duti.report.excerpts import DisplayCell, DisplayLimits, build_display_cells, select_display_columns
from duti.report.tables import ExtraTable, decode_labels
from duti.utils.arrays import Ints, Mask
from duti.utils.text import format_count, format_list

LEAKAGE_FILE = "leakage.csv"
MAX_EXAMPLES_PER_KIND = 6  # exact or near, across splits or within one
DISTANCE_DECIMALS = 3
EXAMPLE_LIMITS = DisplayLimits(
    max_columns=12, max_long_columns=2, max_short_length=40, max_text_length=280, max_image_pixels=96
)


@dataclass(frozen=True)
class DuplicateExcerpt:
    """One row of a pair, formatted for display."""

    id: str
    split: str
    label: str
    cells: list[DisplayCell]


@dataclass(frozen=True)
class DuplicateExample:
    """A pair of duplicates, formatted for display."""

    sides: tuple[DuplicateExcerpt, DuplicateExcerpt]
    is_exact: bool
    has_conflict: bool


@dataclass(frozen=True, eq=False)
class LeakageTable(ExtraTable):
    """The table of `Result.leakage`. The report shows `examples` in place of its first rows."""

    counts: dict[str, int]  # by their keys in summary.json
    examples: list[DuplicateExample]


@dataclass(frozen=True, eq=False)
class Items:
    """The units that may duplicate each other: a table's rows, or its groups."""

    dataset: Dataset  # with one row per unit
    rows: Ints  # each unit's row in the table
    compares_near_labels: bool = True  # false if a label is valid only for exactly its features


def search_duplicates(table: Table, items: Items) -> pl.DataFrame:
    """Return every pair of duplicate `items`."""
    return find_duplicate_pairs(items.dataset, _is_comparable(table, items))


def _is_comparable(table: Table, items: Items) -> Mask:
    """Return which `items` have features. An unreadable image has no label, and equals any other."""
    return ~(np.isnan(items.dataset.given) & bool(table.image_model))


def build_leakage_table(table: Table, items: Items, pairs: pl.DataFrame) -> LeakageTable:
    """Select the `pairs` of `search_duplicates` to report, under the current verdicts."""
    pairs = select_reported_pairs(items.dataset, pairs, items.compares_near_labels)
    counts = _count_pairs(pairs)
    examples = pairs.filter(pl.int_range(pl.len()).over("across_splits", "exact") < MAX_EXAMPLES_PER_KIND)
    return LeakageTable(
        LEAKAGE_FILE,
        "Leakage",
        _describe_counts(counts, items.dataset) + _describe_unlisted_matches(table, items, pairs),
        _build_frame(items.dataset, pairs),
        counts,
        _build_examples(table, items, examples),
    )


def build_unlabeled_leakage_table(table: Table) -> LeakageTable:
    """Return the leaked rows of `table`, whose label is a placeholder because every column is a feature."""
    row_count = table.dataset.row_count
    items = Items(
        replace(table.dataset, given=np.zeros(row_count), trusted=TrustedRows()), np.arange(row_count)
    )
    leakage = build_leakage_table(table, items, search_duplicates(table, items))
    examples = [
        replace(example, sides=(replace(example.sides[0], label=""), replace(example.sides[1], label="")))
        for example in leakage.examples
    ]
    frame = leakage.frame.drop("labels_conflict", "given_label", "duplicate_label")
    return replace(leakage, frame=frame, examples=examples)


def _count_pairs(pairs: pl.DataFrame) -> dict[str, int]:
    leaked = pairs.filter("across_splits")
    return {
        "leaked": len(leaked),
        "exact": int(leaked["exact"].sum()),
        "labels_conflict": int(leaked["labels_conflict"].sum()),
        "conflicts_within_split": len(pairs) - len(leaked),
    }


def _describe_counts(counts: dict[str, int], dataset: Dataset) -> str:
    evaluation_count = int(dataset.is_evaluation.sum())
    leaked, exact, conflicts = counts["leaked"], counts["exact"], counts["conflicts_within_split"]
    text = "Found no clear duplicate across splits."
    if leaked:
        text = (
            f"Found a duplicate in another split for {leaked:,} of "
            f"{format_count(evaluation_count, 'evaluation row')}: {exact:,} exact and "
            f"{leaked - exact:,} near."
        )
    if counts["labels_conflict"]:
        text += f" The labels differ for {counts['labels_conflict']:,} of them."
    if conflicts:
        text += f" Within a split, a duplicate has a different label for {format_count(conflicts, 'row')}."
    return text


def _describe_unlisted_matches(table: Table, items: Items, pairs: pl.DataFrame) -> str:
    """Return a sentence on the evaluation rows that equal a training row but are not in `pairs`, if any."""
    dataset, is_comparable = items.dataset, _is_comparable(table, items)
    columns = [column for column in dataset.columns if column.predictive]
    if not (columns and dataset.splits):
        return ""
    hashes = hash_features(columns)[: dataset.row_count]
    is_match = dataset.is_evaluation & np.isin(hashes, hashes[is_comparable & ~dataset.is_evaluation])
    is_match[pairs["row"].to_numpy()] = False
    rows = np.flatnonzero(is_match)
    return (
        f" Did not list {format_count(len(rows), 'evaluation row')} with the same features as a training "
        f"row, which may be a coincidence: {format_list(map(str, dataset.ids[rows]))}."
    ) * bool(len(rows))


def _build_frame(dataset: Dataset, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of leakage.csv, with the first text column of both rows if there is one."""
    rows, others = pairs["row"].to_numpy(), pairs["other"].to_numpy()
    columns = {
        "id": to_series(dataset.ids[rows]),
        "duplicate_of": to_series(dataset.ids[others]),
        "labels_conflict": pairs["labels_conflict"],
        "across_splits": pairs["across_splits"],
        "exact": pairs["exact"],
        "distance": pairs["distance"].round(DISTANCE_DECIMALS),
        "split": _get_split_names(dataset, rows),
        "duplicate_split": _get_split_names(dataset, others),
        "given_label": decode_labels(dataset, dataset.given[rows]),
        "duplicate_label": decode_labels(dataset, dataset.given[others]),
    }
    if texts := next((column for column in dataset.columns if column.kind == "text"), None):
        for name, indices in (("text", rows), ("duplicate_text", others)):
            columns[name] = pl.Series(texts.values[indices].tolist(), dtype=pl.String)
    return pl.DataFrame(columns)


def _get_split_names(dataset: Dataset, rows: Ints) -> pl.Series:
    if not dataset.splits:
        return pl.Series([None] * len(rows), dtype=pl.String)
    return pl.Series(dataset.splits.names).gather(dataset.splits.codes[rows])


def _build_examples(table: Table, items: Items, pairs: pl.DataFrame) -> list[DuplicateExample]:
    dataset, indices = items.dataset, pairs.select("row", "other").to_numpy().ravel()
    features = tuple(column for column in table.dataset.columns if column.predictive)
    feature_table = replace(table, dataset=replace(table.dataset, columns=features))
    columns = select_display_columns(feature_table, (), EXAMPLE_LIMITS)
    excerpts = list(
        map(
            DuplicateExcerpt,
            map(str, dataset.ids[indices]),
            _get_split_names(dataset, indices).fill_null(""),
            table.label_formatter.format_labels(dataset.given[indices]),
            build_display_cells(table, items.rows[indices], columns, EXAMPLE_LIMITS, [None] * len(indices)),
        )
    )
    sides = zip(excerpts[::2], excerpts[1::2], strict=True)
    return list(map(DuplicateExample, sides, pairs["exact"], pairs["labels_conflict"]))
