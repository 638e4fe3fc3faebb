"""A table of tagged sentences, which writes corrections in the form of the user's tag column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.dataset import Column, Dataset
from duti.data.ids import RowIds
from duti.data.inputs import TRAINING_TABLE_NAME, TRUSTED_TABLE_NAME
from duti.data.sheet import VERDICT, is_sheet, resolve_markers
from duti.data.table import load_table
from duti.data.trusted_tables import is_table_list
from duti.errors import DutiError
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.readers import read_table
from duti.label_types.converted_table import ConvertedTable
from duti.label_types.tokens.codec import TaggedSentence, TokenTagCodec, unescape_text
from duti.label_types.tokens.loading import TaggedColumns
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.sequences import split_sequence
from duti.utils.text import format_count, quote_value


@dataclass(frozen=True, eq=False)
class TokenTable(ConvertedTable):
    """A `Table` whose labels are the texts of `TaggedSentence`."""

    tagged_columns: TaggedColumns

    @property
    def codec(self) -> TokenTagCodec:
        assert isinstance(self.schema.label_codec, TokenTagCodec)
        return self.schema.label_codec

    def read_verdict_table(self, verdicts: Any) -> RawTable:
        table = super().read_verdict_table(verdicts)
        if not is_sheet(table, self.codec.name):
            return self.tagged_columns.convert_trusted_table(table, self.ids)
        labels = self.tagged_columns.convert_trusted_table(resolve_markers(table, self)[0], self.ids)
        name = table.require_column(VERDICT, "to take the verdicts from")
        # A marker that names no label, such as that of an exclusion, stays.
        verdict_cells = labels.get_column("label").fill_null(table.get_column(name).cast(pl.String))
        return table.replace_column(name, verdict_cells)

    def complete_verdict(self, row: int, text: str) -> str:
        columns = self.tagged_columns
        return columns.format_label(columns.sentences[row], split_sequence(text), "the verdict")

    def decode_tags(self, text: str) -> list[Any]:
        """Return the tags of the label `text` as the user's values, such as integers."""
        values = self.tagged_columns.tag_values
        is_integer = all(isinstance(value, int) for value in values.values())
        tags = TaggedSentence.from_text(text).tags
        return [
            values.get(tag, int(tag) if is_integer and tag.isdecimal() else unescape_text(tag))
            for tag in tags
        ]

    def _build_updates(self, rows: Ints, labels: Floats, dropped_rows: Ints) -> list[ColumnUpdate]:
        columns, cells = self.tagged_columns, []
        for row, text in zip(rows.tolist(), self.dataset.decode_labels(labels).tolist(), strict=True):
            if text and TaggedSentence.from_text(text).tokens != columns.sentences[row]:
                raise DutiError(
                    f"The verdict on {self.ids.describe_row(row)} is for other tokens: {quote_value(text)}. "
                    "Review that sentence again."
                )
            cells.append(text and columns.tag_column.format_cell(row, self.decode_tags(text)))
        return [ColumnUpdate(self.raw_table.column_names.index(columns.tag_name), rows, cells)]


def load_token_table(
    train: Any, token_name: str, tag_name: str, trusted: Any, *, options: ReadOptions, **table_keywords: Any
) -> TokenTable:
    """Read both tables. `table_keywords` go to `load_table`."""
    raw_table = read_table(train, [tag_name], options, TRAINING_TABLE_NAME)
    columns = TaggedColumns.from_raw_table(raw_table, token_name, tag_name)
    converted, scheme = columns.convert_training_table(), columns.scheme
    if trusted is not None:
        id_name = table_keywords["id"] or converted.default_id
        ids = RowIds.from_raw_table(
            converted, id_name and converted.require_column(str(id_name), "to take the ids from")
        )
        parts = (
            read_table(part, [columns.tag_name, "label"], options.to_trusted_options(), TRUSTED_TABLE_NAME)
            for part in (trusted if is_table_list(trusted) else [trusted])
        )
        trusted = [columns.convert_trusted_table(part, ids) for part in parts]
    codec = TokenTagCodec(columns.tag_name, "classification", scheme=scheme)
    table = load_table(converted, codec.name, trusted, options=options, label_codec=codec, **table_keywords)

    table = replace(
        table, dataset=_add_token_column(table.dataset, columns), label_type_name="tokens", unit="sentence"
    )
    return TokenTable(**vars(table), raw_table=raw_table, tagged_columns=columns)


def _add_token_column(dataset: Dataset, columns: TaggedColumns) -> Dataset:
    """Return `dataset` with the tokens as its first column, and a note on them.

    They are text, whatever type `load_table` inferred, so its notes on that column are removed.
    """
    trusted, scheme, name = dataset.trusted, columns.scheme, columns.token_name
    outside_labels = dataset.decode_labels(trusted.labels[trusted.rows >= dataset.row_count])
    sentences = [*columns.sentences, *(TaggedSentence.from_text(text).tokens for text in outside_labels)]
    token_column = Column(name, "text", np.array([" ".join(tokens) for tokens in sentences], object))
    scheme_text = (
        f"{scheme.name} tags of {format_count(len(scheme.types), 'span type')}"
        if scheme.has_spans
        else f"{len(scheme.tags):,} tags that mark no spans"
    )
    note = (
        f"Read {format_count(sum(map(len, columns.sentences)), 'token')}, with {scheme_text}. A row is a "
        "sentence, and its label is wrong if any of its tags is."
    )
    return replace(
        dataset,
        columns=(token_column, *(column for column in dataset.columns if column.name != name)),
        notes=(note, *(text for text in dataset.notes if f"column {quote_value(name)}" not in text)),
    )
