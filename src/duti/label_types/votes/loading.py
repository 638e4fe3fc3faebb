"""Loading of a table of votes, in long form (one row per vote) or wide form (one column per annotator)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.columns import column_types, screening
from duti.data.dataset import Column, Dataset, Splits, TrustedRows
from duti.data.ids import GroupIds, to_ids
from duti.data.inputs import TRAINING_TABLE_NAME, InputTables, read_inputs
from duti.data.labels.codec import mask_missing
from duti.data.labels.inference import reject_placeholders
from duti.data.table import Table, load_table
from duti.errors import DutiError
from duti.io import in_memory
from duti.io.formats import label_studio
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.label_types.votes.duplicates import select_counted_votes
from duti.label_types.votes.normalization import find_abstain_codes, unify_booleans
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import (
    factorize,
    format_column_names,
    format_count,
    quote_value,
    to_stripped_text,
    to_text,
)

# The default column names after a wide table is converted to long form.
ANNOTATOR_COLUMN, ID_COLUMN, LABEL_COLUMN = "annotator", "id", "label"
ID_ROLE = "to take the ids from"


@dataclass(frozen=True, eq=False)
class VoteIndex:
    """The mapping from the rows of a table of votes to items and annotators."""

    item: Ints  # shape (rows,)
    first_rows: Ints  # shape (items,): each item's first row
    annotator: Ints  # shape (rows,): an index into `annotator_names`; may be -1 in an unlabeled row
    annotator_column: str
    annotator_names: list[Any]
    features: tuple[Column, ...]  # with one value per item
    is_counted: Mask  # shape (rows,): false for unlabeled rows and an annotator's repeated votes on an item

    def get_gold_labels(self, trusted: TrustedRows) -> Floats:
        """Return each item's latest trusted label, or NaN."""
        gold, has_label = np.full(len(self.first_rows), np.nan), ~np.isnan(trusted.labels)
        gold[self.item[trusted.rows[has_label]]] = trusted.labels[has_label]
        return gold

    def get_item_splits(self, splits: Splits) -> Ints:
        """Return each item's split code. An item with any vote in an evaluation split is in that split."""
        codes = np.zeros(len(self.first_rows), splits.codes.dtype)
        np.maximum.at(codes, self.item, splits.codes)
        return codes

    def build_item_dataset(self, dataset: Dataset, labels: Floats) -> Dataset:
        """Return a dataset with one row per item, with `labels` as its given labels and no trusted rows."""
        ids, no_rows = dataset.ids[self.first_rows], np.zeros(0, int)
        return replace(
            dataset,
            columns=self.features,
            given=labels,
            ids=ids,
            trusted=TrustedRows(),
            excluded=no_rows,
            groups=None,
            splits=dataset.splits and replace(dataset.splits, codes=self.get_item_splits(dataset.splits)),
        )


def load_votes(
    train: Any,
    label: Any,
    trusted: Any,
    annotator: str | Sequence[str],
    *,
    id: str | None,
    options: ReadOptions,
    **table_kwargs: Any,
) -> tuple[Table, VoteIndex]:
    """Return the table with one row per vote, and its index. `table_kwargs` go to `load_table`.

    `annotator` is the name of the annotator column in long form, or a list of vote columns in wide form.
    """
    item_order = None
    if not isinstance(annotator, str):
        label = label or LABEL_COLUMN
        wide = read_table(train, list(annotator), options, TRAINING_TABLE_NAME)
        train, id, item_order = _unpivot_votes(wide, annotator, id or wide.default_id, label)
        annotator = ANNOTATOR_COLUMN
    elif annotator == label_studio.ANNOTATOR_COLUMN:
        train = read_table(train, [label, annotator], options, TRAINING_TABLE_NAME)
        id = id or label_studio.TASK_ID_COLUMN
    if id is None:
        raise DutiError(
            f"Votes need a column of item ids, but got none. Name it with {format_option('id', 'item')}."
        )
    inputs = read_inputs(train, label, trusted, options)
    annotator_column = inputs.train.require_column(annotator, "to take the annotators from")
    id = inputs.train.require_column(id, ID_ROLE)
    quoted_column = quote_value(annotator_column)
    if annotator_column in (id, inputs.label):
        raise DutiError(
            f"Column {quoted_column} is the id or label column, so it cannot hold the annotators too. "
            "Choose another annotator column."
        )
    cells = inputs.train.get_column(annotator_column)
    names, annotator_index = factorize(to_stripped_text(cells) if cells.dtype == pl.String else cells)
    item = _index_items(GroupIds.from_raw_table(inputs.train, id).cells, item_order)
    first_rows = np.unique(item, return_index=True)[1]

    raw_table, abstain_codes = _normalize_labels(inputs, item, annotator_index, options)
    load_options = options
    if abstain_codes:
        load_options = replace(options, missing=(*(options.missing or ()), *abstain_codes))
    table = load_table(
        raw_table, inputs.label, trusted, id=id, options=load_options, is_grouped=True, **table_kwargs
    )
    dataset, has_vote = table.dataset, ~np.isnan(table.dataset.given)
    if abstain_codes and options.missing is None and dataset.task == "classification":
        reject_placeholders(raw_table, inputs.label, _get_trusted_labels(inputs))
    if len(anonymous_rows := np.flatnonzero((annotator_index < 0) & has_vote)):
        location = raw_table.format_location(anonymous_rows[0])
        raise DutiError(f"There is no annotator in {location}. Fill in column {quoted_column}.")
    if len(unmatched := np.flatnonzero(dataset.trusted.rows >= dataset.row_count)):
        raise DutiError(
            f"The trusted {dataset.trusted.names[unmatched[0]]} matches no item with votes. Give each "
            f"trusted row the {quote_value(id)} of an item in {raw_table.name}, or remove it."
        )
    if len(names) == 1 and len(first_rows) == len(item):
        raise DutiError(
            f"Column {quoted_column} has only one annotator, so there are no votes to compare. Omit the "
            "annotator option to check these as ordinary labels."
        )

    # With a single annotator, such as a sampled model, all repeated votes count: there are no others.
    order = label_studio.argsort_by_creation(raw_table)
    is_counted = has_vote
    if len(names) != 1:
        is_counted = select_counted_votes(item, annotator_index, dataset.given, order)

    # The annotator, and any column that varies within an item, may bound a pattern but is not a feature.
    other_columns = [column for column in dataset.columns if column.name != annotator_column]
    varying = [column.name for column in other_columns if _varies_within_item(column, first_rows[item])]
    columns = (
        Column(annotator_column, "category", annotator_index, tuple(map(to_text, names)), predictive=False),
        *(replace(c, predictive=False) if c.name in varying else c for c in other_columns),
    )
    notes = [note for note in dataset.notes if quoted_column not in note]
    if varying:
        notes.append(
            f"Used {format_column_names(varying)} only to find patterns: the values differ between the votes "
            "on one item."
        )
    if repeat_count := (has_vote & ~is_counted).sum():
        notes.append(
            f"Left {format_count(repeat_count, 'repeated vote')} out of the consensus. An annotator counts "
            "once per item, with their most frequent label, or their latest in a tie."
        )
    item_columns = (_build_item_column(c, table, first_rows, options) for c in columns if c.predictive)
    features = tuple(filter(None, item_columns))
    vote_index = VoteIndex(
        item, first_rows, annotator_index.astype(np.intp), annotator_column, names, features, is_counted
    )
    dataset = replace(dataset, columns=columns, notes=tuple(notes), groups=item)
    # In wide form, the votes on an item share one row of the user's table.
    ids = replace(table.ids, identifies_source_rows=item_order is not None)
    table = replace(table, dataset=dataset, ids=ids, label_type_name="votes")
    return replace(table, unit="item", leading_columns=(annotator_column,)), vote_index


def _index_items(ids: pl.Series, item_order: pl.Series | None) -> Ints:
    """Return each row's item index, by first appearance in `item_order`, or else in `ids`."""
    all_ids = ids if item_order is None else pl.concat([to_ids(item_order).drop_nulls(), ids])
    return factorize(all_ids)[1][-len(ids) :].astype(np.intp)


def _get_trusted_labels(inputs: InputTables) -> list[str]:
    return to_stripped_text(inputs.trusted.get_column(inputs.trusted_label)).drop_nulls().unique().to_list()


def _normalize_labels(
    inputs: InputTables, item: Ints, annotator: Ints, options: ReadOptions
) -> tuple[RawTable, list[str]]:
    """Return the training table with one spelling of each boolean label, and its abstain codes."""
    raw_table, notes = inputs.train, list(inputs.train.notes)
    given = raw_table.get_column(inputs.label)
    if given.dtype.is_nested():  # `load_table` rejects these
        return raw_table, []
    masked = mask_missing(given, frozenset(options.missing or ()))
    cells = unify_booleans(masked, annotator, notes)
    if cells is not masked:
        raw_table = raw_table.replace_column(inputs.label, cells.fill_null(given))
    abstain_codes = []
    if options.missing != ():  # an empty tuple declares that every value is a label
        abstain_codes = find_abstain_codes(cells, item, annotator, _get_trusted_labels(inputs), notes)
    return replace(raw_table, notes=tuple(notes)), abstain_codes


def _get_decoded_columns(wide: RawTable) -> dict[str, pl.Series]:
    """Return the nested and class columns as they are stored, which is how row keys hash them."""
    other_overrides = (wide.unflattened or wide).key_overrides.keys() - wide.class_names.keys()
    return {name: cells for name, cells in wide.key_overrides.items() if name not in other_overrides}


def _unpivot_votes(
    wide: RawTable, annotators: Sequence[str], id: str | None, label: str
) -> tuple[RawTable, str, pl.Series]:
    """Return one row for each vote in the columns `annotators`, the id column's name, and the ids in `wide`.

    An item without votes gets one row, with neither an annotator nor a label.
    """
    vote_columns = [
        wide.require_column(name, "to take an annotator's votes from") for name in dict.fromkeys(annotators)
    ]
    if len(vote_columns) < 2:
        raise DutiError(
            "annotator must be the name of the column that says who voted, or a list of two or more columns "
            f"of votes; got {vote_columns}."
        )
    id = id and wide.require_column(id, ID_ROLE)
    items = wide.frame.drop(vote_columns)
    new_columns = (ANNOTATOR_COLUMN, label, *[ID_COLUMN] * (id is None))
    if conflicts := [name for name in new_columns if name in items.columns]:
        remedy = "Rename it, or choose another label"
        if conflicts == [ID_COLUMN]:
            remedy = f"Pass {format_option('id', ID_COLUMN)}"
        raise DutiError(
            f"Converting to one row per vote adds {format_column_names(conflicts)}, which {wide.name} "
            f"already has. {remedy}."
        )
    if not id:
        id, items = ID_COLUMN, items.with_row_index(ID_COLUMN)

    frames, has_no_votes = [], pl.repeat(True, wide.row_count, eager=True)
    wide_rows = []  # of each vote
    for name in vote_columns:
        cells = wide.get_column(name)
        is_empty = to_stripped_text(cells).is_null()
        votes = items.with_columns(pl.lit(name).alias(ANNOTATOR_COLUMN), cells.alias(label))
        frames.append(votes.filter(~is_empty))
        wide_rows.append((~is_empty).arg_true())
        has_no_votes &= is_empty
    frame = pl.concat([votes for votes in frames if len(votes)] or frames, how="vertical_relaxed")
    has_no_votes &= to_stripped_text(items[id]).is_not_null()
    frame = pl.concat([frame, items.filter(has_no_votes)], how="diagonal")
    rows = pl.concat([*wide_rows, has_no_votes.arg_true()])
    long = replace(
        wide,
        frame=frame,
        original=in_memory.to_native_frame(wide.original, frame),
        key_overrides={name: cells.gather(rows) for name, cells in _get_decoded_columns(wide).items()},
        write_updated_copy=None,
        build_updated_copy=None,
        unflattened=None,
        part_starts={},
        row_numbers=None,
        row_noun="vote",
    )
    return long, id, items[id]


def _varies_within_item(column: Column, item_first_rows: Ints) -> bool:
    """Return whether any non-NaN value differs from that of its item's first row, given for each row."""
    if column.kind == "vector":
        return False
    values = column.values[: len(item_first_rows)]
    return bool(((values != values[item_first_rows]) & (values == values)).any())


def _build_item_column(column: Column, table: Table, first_rows: Ints, options: ReadOptions) -> Column | None:
    """Return `column` with one value per item, or None if it is not a usable feature.

    Free text that is repeated for each vote looks like a category, so a category's type is inferred again.
    """
    if column.kind != "category":
        return column.take(first_rows)
    items = replace(table.inputs.train, frame=table.inputs.train.frame[first_rows])
    inferred = column_types.infer_column(items, column.name, options, [])
    item_column = inferred[0].build_column(inferred[1]) if inferred else None
    return None if item_column is None or screening.is_identifier(item_column) else item_column
