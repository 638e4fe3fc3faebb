"""Matching of answers from Label Studio to the current rows of the training table."""

import json
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.identity.basis_json import decode_basis, encode_basis
from duti.data.identity.fingerprints import hash_cells
from duti.data.identity.keys import RowKeys
from duti.data.ids import RowIds
from duti.errors import DutiError
from duti.io.formats.label_studio import (
    COLUMNS_FIELD,
    IDENTITY_FIELDS,
    ROW_KEY,
    filter_rows,
    replace_invalid_xml_characters,
)
from duti.io.raw_table import ROW_ID, RawTable
from duti.utils.arrays import Ints, Mask
from duti.utils.text import format_count, format_list, to_stripped_text, to_text


@dataclass(frozen=True, eq=False)
class ResolvedAnswers:
    """Label Studio answers whose training rows have been found."""

    raw_table: RawTable  # the answers as an ordinary trusted table
    relabeled_rows: Ints  # training rows whose label has been edited since their task was exported

    def exclude_conflicts(self, dataset: Dataset) -> Dataset:
        """Return `dataset` without the answers that would undo a later edit of the label."""
        trusted = dataset.trusted
        is_stale = np.isin(trusted.rows, self.relabeled_rows)
        is_stale[is_stale] = dataset.is_label_changed(trusted.labels[is_stale], trusted.rows[is_stale])
        if not is_stale.any():
            return dataset
        note = (
            f"Conflict: left out {format_count(is_stale.sum(), 'answer')} of {self.raw_table.name}, since "
            "the label in the table was edited after the export: "
            f"{format_list(compress(trusted.names, is_stale))}."
        )
        return replace(dataset, trusted=trusted.filter(~is_stale), notes=(*dataset.notes, note))


def build_task_keys(keys: RowKeys, rows: Ints) -> list[str]:
    """Return the text by which each task finds its row: the row key, the label's hash and the basis."""
    keys = keys.exclude_ignored_columns()
    label_hashes, basis = (
        hash_cells(keys.raw_table.get_column(keys.label_column).gather(rows)),
        encode_basis(keys.basis),
    )
    return [
        f"{key} {label_hash} {basis}"
        for key, label_hash in zip(keys.format_keys(rows), label_hashes, strict=True)
    ]


def resolve_answers(answer_table: RawTable, keys: RowKeys, ids: RowIds) -> ResolvedAnswers:
    """Replace the row keys in `answer_table` with current ids, and drop answers whose row is not found.

    A table that does not consist of answers to duti's tasks is returned unchanged.
    """
    train, label_column = keys.raw_table, keys.label_column
    names = set(answer_table.column_names)
    if not (
        {ROW_ID, label_column} <= names <= {*IDENTITY_FIELDS, label_column}
        and names & {ROW_KEY, COLUMNS_FIELD}
    ):
        return ResolvedAnswers(answer_table, np.zeros(0, int))
    rows, is_relabeled = _find_answer_rows(answer_table, keys, ids)
    if not (is_found := rows >= 0).any():
        raise DutiError(
            f"No task of {answer_table.name} matches a row of {train.name}. Check the table that they were "
            "exported from, or export this one."
        )
    if not is_found.all():
        count_text = format_count((~is_found).sum(), "answer")
        note = f"Left out {count_text} of {answer_table.name} whose row was changed or deleted."
        answer_table = filter_rows(answer_table, is_found, note)
    labels = answer_table.get_column(label_column)
    if labels.dtype == pl.String == train.get_column(label_column).dtype:
        classes = to_stripped_text(train.get_column(label_column).unique()).drop_nulls()
        # The export replaces characters that XML forbids, so map those class names back.
        exported_names = {name: replace_invalid_xml_characters(name) for name in classes}
        labels = labels.replace(
            {exported: name for name, exported in exported_names.items() if exported != name}
        )
    frame = answer_table.frame.drop(ROW_ID, ROW_KEY, COLUMNS_FIELD, strict=False)
    frame = frame.with_columns(
        ids.cells.gather(rows[is_found]).alias(ids.name or ROW_ID), labels.alias(label_column)
    )
    return ResolvedAnswers(replace(answer_table, frame=frame), rows[is_found & is_relabeled])


def _find_answer_rows(answer_table: RawTable, keys: RowKeys, ids: RowIds) -> tuple[Ints, Mask]:
    """Return each answer's training row or -1, and whether its label has changed since the export."""
    task_keys = (
        answer_table.get_column(ROW_KEY)
        if ROW_KEY in answer_table.column_names
        else pl.Series().clear(answer_table.row_count)
    )
    row_keys, stored_hashes, bases = task_keys.cast(pl.String).str.splitn(" ", 3).struct.unnest()
    rows = ids.find_rows(answer_table.get_column(ROW_ID))
    try:
        if bases.has_nulls() and ids.name is None and COLUMNS_FIELD in answer_table.column_names:
            _check_positions(answer_table, keys.raw_table, np.where(bases.is_null(), rows, -1))
        for basis_json in bases.drop_nulls().unique():
            has_basis = (bases == basis_json).fill_null(False)
            rows[has_basis.to_numpy()] = keys.find_rows(row_keys.filter(has_basis), decode_basis(basis_json))
    except DutiError:
        raise
    except (ValueError, AttributeError) as error:
        raise DutiError(
            f"The tasks of {answer_table.name} have invalid row keys. Export them again."
        ) from error
    current_labels = keys.raw_table.get_column(keys.label_column).gather(rows.clip(0))
    current_hashes = pl.Series(hash_cells(current_labels)).cast(pl.String)
    return rows, (stored_hashes != current_hashes).fill_null(False).to_numpy()


def _check_positions(answer_table: RawTable, train: RawTable, rows: Ints) -> None:
    """Raise DutiError if a task without a key shows other cells than its position now has in `train`."""
    for entry, (text, row) in enumerate(
        zip(to_stripped_text(answer_table.get_column(COLUMNS_FIELD)), rows.tolist(), strict=True)
    ):
        if row < 0 or not text:
            continue
        current_cells = train.frame.row(row, named=True)
        if any(
            name in current_cells and to_text(current_cells[name]) != cell
            for name, cell in json.loads(text).items()
        ):
            raise DutiError(
                f"{train.name} has changed since {answer_table.format_location(entry)} was exported, and the "
                "task identifies its row only by position. Check the table as it was then, and apply the "
                "answers to that."
            )
