"""Construction of a `Dataset` from the raw training and trusted tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from duti.data import consistency
from duti.data.columns import selection, vectors
from duti.data.columns.column_types import ColumnType
from duti.data.columns.selection import FeatureColumn
from duti.data.dataset import Column, Dataset, Task, TrustedRows
from duti.data.failures import find_failure_rows
from duti.data.ids import RowIds
from duti.data.inputs import InputTables, choose_decimal_mark
from duti.data.labels.codec import LabelCodec
from duti.data.labels.inference import infer_labels
from duti.data.labels.validation import LabelValidator
from duti.data.schema import Schema
from duti.data.trusted import TrustedEntries, infer_id_column
from duti.errors import DutiError
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints, Matrix
from duti.utils.text import clean_text, format_count, quote_value, to_stripped_text


def build_dataset(
    inputs: InputTables,
    ids: RowIds,
    feature_names: Sequence[str],
    task: Task | None,
    options: ReadOptions,
    embeddings: Matrix | None,
    notes: list[str],
    known_codec: LabelCodec | None = None,
) -> tuple[Dataset, Schema, tuple[str, ...]]:
    """Type the features and labels, validate the trusted rows, and return (dataset, schema, alarms).

    `feature_names` are the training columns that may be features. `known_codec` replaces the inference of the
    labels. An alarm is a prominent message about a trusted label that was rejected or cannot be written.
    """
    train, trusted_table = inputs.train, inputs.trusted
    train_options = replace(options, decimal=options.decimal or train.decimal_mark)
    trusted_options = replace(options, decimal=choose_decimal_mark(trusted_table, train, options))
    entries = TrustedEntries.from_raw_table(
        trusted_table,
        train,
        ids if trusted_table.row_count else replace(ids, name=None),
        trusted_options.decimal,
        notes,
    )
    if embeddings is not None:
        train, trusted_table = _attach_embeddings(train, entries, embeddings)

    groups = ids.compute_groups()
    features = selection.infer_features(
        train, [*feature_names, *train.vectors], train_options, notes, required=groups is None
    )
    trusted_cells = to_stripped_text(trusted_table.get_column(inputs.trusted_label))
    trusted_spellings = set(map(clean_text, trusted_cells.drop_nulls().unique()))
    if known_codec:
        codec, given = known_codec.read_column(train, inputs.label, [])
    else:
        train_columns = [feature.column for feature in features]
        codec, given = infer_labels(
            train, inputs.label, task, train_columns, trusted_spellings, train_options, notes
        )
    # Notes are collected per column, so that those on a column that is screened out are not reported.
    column_notes: dict[str, list[str]] = {feature.type.name: [] for feature in features}
    trusted_values = {
        feature.type.name: read_trusted_values(
            feature.type, trusted_table, trusted_options, column_notes[feature.type.name]
        )
        for feature in features
    }

    @cache
    def get_columns() -> list[Column]:
        return [
            _append_rows(feature.column, trusted_values[feature.type.name][np.flatnonzero(entries.rows < 0)])
            for feature in features
        ]

    validator = LabelValidator(
        entries, given, trusted_options, get_columns, TrustedRows(), is_grouped=groups is not None
    )
    validated = validator.validate(codec, inputs.trusted_label, notes)
    codec, trusted_labels = validated.label_codec, validated.codes
    keep = entries.select_usable(trusted_labels, validated.is_wrong, validated.is_blank, notes)
    _check_labels(codec, given, trusted_labels[keep], train, notes, validated.alarms)

    outside = np.flatnonzero(keep & (entries.rows < 0))
    outside_values = {name: values[outside] for name, values in trusted_values.items()}
    features = selection.screen_features(features, given, codec.task, outside_values, notes)
    pairs = [
        (feature.column, feature.type.build_column(trusted_values[feature.type.name])) for feature in features
    ]
    notes += [note for feature in features for note in column_notes[feature.type.name]]

    verified = np.flatnonzero(keep & (entries.rows >= 0))
    mismatched_names = _check_verified_rows(entries, verified, pairs, trusted_table, notes)
    if len(outside):
        _check_vectors(features, trusted_table)
        entries.check_features(outside, pairs, train, notes)
        consistency.check_scale(_select_trusted_rows(pairs, outside), trusted_table.name)
        if not entries.id_column:
            _add_id_suggestion(pairs, train, trusted_table, notes)
        if codec.task == "classification":
            keep = entries.exclude_conflicting_duplicates(keep, trusted_labels, pairs, notes)
            outside = outside[keep[outside]]
    columns = tuple(
        _append_rows(training_column, trusted_column.values[outside])
        for training_column, trusted_column in pairs
    )
    trusted = entries.to_trusted_rows(keep, trusted_labels, train.row_count) if keep.any() else TrustedRows()
    dataset = Dataset(
        codec.task,
        codec.name,
        columns,
        given,
        codec.classes,
        ids.values,
        trusted,
        tuple(notes),
        groups=groups,
        mismatched_features=tuple(mismatched_names),
        failure_rows=find_failure_rows(entries, keep, train.row_count),
    )
    return dataset, Schema(codec, tuple(feature.type for feature in features), ids.name), validated.alarms


def add_pattern_columns(
    dataset: Dataset, schema: Schema, train: RawTable, names: Sequence[str], options: ReadOptions
) -> tuple[Dataset, Schema]:
    """Append the columns `names` as non-predictive: they may bound a pattern, but no learner sees them."""
    outside_count = int((dataset.trusted.rows >= dataset.row_count).sum())
    for feature in selection.infer_features(train, names, options, [], required=False):
        column_type = replace(feature.type, predictive=False)
        outside_values = column_type.build_column(column_type.build_missing_values(outside_count)).values
        column = _append_rows(column_type.build_column(feature.values), outside_values)
        dataset = replace(dataset, columns=(*dataset.columns, column))
        schema = replace(schema, columns=(*schema.columns, column_type))
    return dataset, schema


def _select_trusted_rows(
    pairs: Sequence[tuple[Column, Column]], entries: Ints
) -> list[tuple[Column, Column]]:
    """Return the (training, trusted) column `pairs` with each trusted column limited to `entries`."""
    return [(training, trusted.take(entries)) for training, trusted in pairs]


def _check_verified_rows(
    entries: TrustedEntries,
    verified: Ints,
    pairs: Sequence[tuple[Column, Column]],
    trusted_table: RawTable,
    notes: list[str],
) -> list[str]:
    """Return the features in which the `verified` entries differ from their training rows."""
    shared_pairs = [
        (training, trusted)
        for training, trusted in pairs
        if training.predictive and trusted_table.find_column(training.name) not in (None, entries.id_column)
    ]
    row_names = list(map(entries.describe_entry, verified.tolist()))
    return consistency.check_verified_features(
        _select_trusted_rows(shared_pairs, verified),
        entries.rows[verified],
        row_names,
        trusted_table.name,
        notes,
    )


def _attach_embeddings(
    train: RawTable, entries: TrustedEntries, embeddings: Matrix
) -> tuple[RawTable, RawTable]:
    """Return the training and trusted tables, each with its rows of `embeddings` as a vector column."""
    row_count, embedding_count = train.row_count, embeddings.shape[0]
    rows = entries.align_with_array(embedding_count, train, f"{embedding_count:,} embeddings")
    name = (
        f"{vectors.EMBEDDINGS_COLUMN} (given)"
        if train.find_column(vectors.EMBEDDINGS_COLUMN)
        else vectors.EMBEDDINGS_COLUMN
    )
    return (
        replace(train, vectors={**train.vectors, name: embeddings[:row_count]}),
        replace(entries.raw_table, vectors={**entries.raw_table.vectors, name: embeddings[rows]}),
    )


def read_trusted_values(
    column_type: ColumnType, trusted_table: RawTable, options: ReadOptions, notes: list[str]
) -> Any:
    """Return the values of a feature in `trusted_table`, all missing if it lacks the column."""
    if (
        name := column_type.name
        if column_type.name in trusted_table.vectors
        else trusted_table.find_column(column_type.name)
    ):
        return column_type.with_formats_from(trusted_table, name, options, notes).read_values(
            trusted_table, name, notes
        )
    return column_type.build_missing_values(trusted_table.row_count)


def _add_id_suggestion(
    pairs: Sequence[tuple[Column, Column]], train: RawTable, trusted_table: RawTable, notes: list[str]
) -> None:
    """Add a note if the outside rows appear to be training rows whose id column was not named.

    As outside rows they are less informative, and their training labels are not corrected.
    """
    if not (inferred := infer_id_column(trusted_table, train)):
        return
    name, rows = inferred
    matched_entries = np.flatnonzero(rows >= 0)
    if consistency.has_same_features(_select_trusted_rows(pairs, matched_entries), rows[matched_entries]):
        notes.append(
            f"Treated {format_count(len(matched_entries), 'trusted row')} as outside rows, though "
            f"{train.name} seems to contain them. To count them as verified, pass "
            f"{format_option('id', name)}."
        )


def _check_vectors(features: Sequence[FeatureColumn], trusted_table: RawTable) -> None:
    """Raise DutiError if `trusted_table` has no values for a vector feature."""
    for name in (feature.type.name for feature in features if feature.type.kind == "vector"):
        if name not in trusted_table.vectors and not (
            (column := trusted_table.find_column(name)) and trusted_table.get_column(column).count()
        ):
            raise DutiError(
                f"The outside rows of {trusted_table.name} lack the vectors {quote_value(name)}. Add them, "
                "or give each row the id of its training row."
            )


def _check_labels(
    codec: LabelCodec,
    given: Floats,
    trusted: Floats,
    train: RawTable,
    notes: list[str],
    alarms: Sequence[str],
) -> None:
    """Raise DutiError if all labels are missing or equal. Note missing labels and a scale mismatch."""
    labels = given[~np.isnan(given)]
    if not len(labels):
        raise DutiError(
            f"Column {quote_value(codec.name)} of {train.name} is empty. Name the column with the labels."
        )
    if (labels == labels[0]).all() and (trusted[~np.isnan(trusted)] == labels[0]).all():
        description = (
            f"one class, {quote_value(codec.classes[int(labels[0])])}" if len(codec.classes) else "one value"
        )
        raise DutiError(
            f"Column {quote_value(codec.name)} of {train.name} has only {description} in "
            f"{format_count(len(labels), 'sample')}, so there is nothing to compare it with. "
            f"{' '.join(alarms) or 'Add rows with other labels.'}"
        )
    if unlabeled_count := len(given) - len(labels):
        notes.append(
            f"Found no label in {format_count(unlabeled_count, 'row')}. Such rows get a suggested label but "
            "are never flagged."
        )
    if codec.task == "regression" and consistency.is_on_different_scale(labels, trusted):
        notes.append("The trusted labels are on a different scale from the given ones. Check their units.")


def _append_rows(column: Column, outside_values: Any) -> Column:
    return (
        replace(column, values=vectors.stack_rows(column.values, outside_values))
        if outside_values.shape[0]
        else column
    )
