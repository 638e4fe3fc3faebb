"""Reading of a table of verdicts, as `Result.update` and `Audit.estimate` take it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity import label_studio
from duti.data.ids import to_ids
from duti.data.inputs import choose_decimal_mark
from duti.data.labels.marker import WRONG
from duti.data.labels.validation import LabelValidator, ValidatedLabels
from duti.data.sheet import is_sheet, resolve_markers
from duti.data.table import Table
from duti.data.trusted import TrustedEntries, find_id_column, read_confidence
from duti.errors import DutiError
from duti.io.formats.label_studio import normalize_export
from duti.io.raw_table import RawTable
from duti.utils.arrays import NO_ROWS, Ints, Mask
from duti.utils.text import format_count, format_list, quote_value
from duti.utils.validation import parse_strings


@dataclass(frozen=True, eq=False)
class Verdicts:
    """A validated table of verdicts. The arrays have one element for each of its rows."""

    raw_table: RawTable
    rows: Ints
    labels: ValidatedLabels
    is_excluded: Mask  # its label is then blank
    notes: list[str]


def add_verdicts(table: Table, verdicts: Any, new_labels: Any = (), model_name: str | None = None) -> Table:
    """Return `table` with `verdicts` (ids and labels) as verified rows. Blank labels are skipped.

    With `model_name`, they are that model's, and are weighted by their `confidence` column.
    """
    table, parsed = read_verdicts(table, verdicts, new_labels)
    rows, validated, notes = parsed.rows, parsed.labels, parsed.notes
    if len(blank_rows := rows[validated.is_blank & ~parsed.is_excluded].tolist()):
        notes.append(
            f"Skipped {format_count(len(blank_rows), 'blank verdict')} as not reviewed: "
            f"{format_list(map(table.ids.describe_row, blank_rows))}. For a label that is wrong but "
            f"unknown, write {WRONG!r}."
        )
    is_usable = ~validated.is_blank & ~validated.is_rejected
    if model_name:
        confidence = read_confidence(parsed.raw_table, None, None, notes)
        for is_invalid, problem in (
            (parsed.is_excluded, "only a person can exclude a row"),
            (confidence > 1, "a confidence is above 1"),
        ):
            if is_invalid.any():
                raise DutiError(f"Cannot use the verdicts of model={model_name!r}: {problem}.")
        is_usable &= confidence > 0
        table = table.with_model_labels(rows[is_usable], validated.codes[is_usable], confidence[is_usable])
        notes.append(f"Used verdicts of the model {quote_value(model_name)}, which no audit counts.")
    elif is_usable.any():
        table = table.with_verified_labels(rows[is_usable], validated.codes[is_usable])
    table = table.exclude_rows(table.dataset.expand_to_groups(rows[parsed.is_excluded]))
    dataset = replace(table.dataset, notes=tuple(dict.fromkeys([*table.dataset.notes, *notes])))
    return replace(table, dataset=dataset, alarms=tuple(dict.fromkeys(table.alarms + validated.alarms)))


def read_verdicts(table: Table, verdicts: Any, new_labels: Any = ()) -> tuple[Table, Verdicts]:
    """Return `table` with any new classes appended, and the verdicts."""
    codec, train = table.schema.label_codec, table.inputs.train
    new_labels = (*table.options.new_labels, *parse_strings("new_labels", new_labels))
    verdict_table = table.read_verdict_table(verdicts)
    if not verdict_table.row_count:
        no_labels = ValidatedLabels(codec, np.zeros(0), NO_ROWS > 0, NO_ROWS > 0, ())
        return table, Verdicts(verdict_table, NO_ROWS, no_labels, NO_ROWS > 0, [])
    is_excluded = np.zeros(verdict_table.row_count, bool)
    if is_sheet(verdict_table, codec.name):
        verdict_table, is_excluded = resolve_markers(verdict_table, table)
    normalized = normalize_export(verdict_table, train, codec.name)
    verdict_table = label_studio.resolve_answers(normalized, table.row_keys, table.ids).raw_table
    if verdict_table.row_count < normalized.row_count:
        raise DutiError(
            f"{normalized.name} has answers for rows that were changed or deleted. Pass it as `trusted` "
            "instead."
        )
    id_column = find_id_column(verdict_table, train, table.ids) or verdict_table.find_column("id")
    requested_ids = verdict_table.get_column(
        id_column or verdict_table.require_column(table.ids.name or "id", "to tell which rows are meant")
    )
    rows = _find_rows(table, verdict_table, requested_ids)
    label_column = (
        verdict_table.find_column(codec.name)
        or verdict_table.find_column("label")
        or verdict_table.require_column(codec.name, "to take the labels from")
    )
    decimal = choose_decimal_mark(verdict_table, train, table.options)
    options = replace(table.options, decimal=decimal, new_labels=new_labels)
    entries = TrustedEntries(
        verdict_table, rows, to_ids(requested_ids).to_list(), np.ones(len(rows)), id_column
    )
    dataset, notes = table.dataset, list(verdict_table.notes)
    validator = LabelValidator(
        entries, dataset.given, options, lambda: dataset.columns, dataset.trusted, dataset.is_grouped
    )
    validated = validator.validate(codec, label_column, notes)
    is_excluded = np.resize(is_excluded, len(rows))  # a Label Studio export has changed its length
    parsed = Verdicts(verdict_table, rows, validated, is_excluded, notes)
    return table.with_codec(validated.label_codec), parsed


def _find_rows(table: Table, verdict_table: RawTable, requested_ids: pl.Series) -> Ints:
    """Return the row of each of `requested_ids`. Raise DutiError if `table` lacks one."""
    rows = table.ids.find_rows(requested_ids)
    if (rows < 0).any():
        index, name = int((rows < 0).argmax()), table.ids.name
        id_description = f"from column {quote_value(name)}" if name else "as positions, counted from 0"
        raise DutiError(
            f"The id {quote_value(requested_ids[index])} in {verdict_table.format_location(index)} is not "
            f"in {table.name}. Give ids {id_description}."
        )
    return rows
