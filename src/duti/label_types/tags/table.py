"""A table of tags, loaded with each row's tag set as its label and written in its original format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from duti.data.ids import RowIds
from duti.data.inputs import TRAINING_TABLE_NAME, TRUSTED_TABLE_NAME
from duti.data.sheet import VERDICT, is_sheet
from duti.data.table import Table, load_table
from duti.data.trusted_tables import is_table_list
from duti.io.class_labels import decode_class_labels
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.readers import read_table
from duti.label_types.converted_table import ConvertedTable
from duti.label_types.tags.codec import TagSetCodec
from duti.label_types.tags.formats import TagFormat, read_training_tags, read_trusted_tags
from duti.utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class TagTable(ConvertedTable):
    """A `Table` whose label column holds tag sets, and which writes corrections to the user's tag columns."""

    tag_format: TagFormat

    @property
    def tag_columns(self) -> tuple[str, ...]:
        return self.tag_format.columns

    @property
    def codec(self) -> TagSetCodec:
        assert isinstance(self.schema.label_codec, TagSetCodec)
        return self.schema.label_codec

    def encode_labels(self, labels: Sequence[Any]) -> tuple[Table, Floats]:
        return Table.encode_labels(self.with_codec(self.codec.add_tags(labels)), labels)

    def read_verdict_table(self, verdicts: Any) -> RawTable:
        options = self.options.to_trusted_options()
        table = read_table(
            verdicts, [*self.tag_columns, VERDICT], options, "the table of verdicts", tags=True
        )
        if not table.row_count or is_sheet(table, self.tag_columns[0]):
            return table
        table = decode_class_labels(table, self.raw_table.class_names)
        return read_trusted_tags(
            table, self.tag_format, self.codec, self._raw_table, self.ids, options.new_labels
        )

    def _build_updates(self, rows: Ints, labels: Floats, dropped_rows: Ints) -> list[ColumnUpdate]:
        """Return an update for each tag column that changes when `rows` get the tag sets `labels`."""
        changes = self.tag_format.format_changes(self.codec, rows, labels, dropped_rows)
        names = self.raw_table.column_names
        return [
            ColumnUpdate(names.index(name), changed_rows, values) for name, changed_rows, values in changes
        ]


def load_tags(
    train: Any, columns: Sequence[str], trusted: Any, *, options: ReadOptions, **table_kwargs: Any
) -> TagTable:
    """Return the table with each row's tag set as its label. `table_kwargs` go to `load_table`.

    `columns` names either several indicator columns, or one column of collections or delimited text.
    """
    raw_table, notes = read_table(train, columns, options, TRAINING_TABLE_NAME, tags=True), list[str]()
    columns = tuple(
        dict.fromkeys(raw_table.require_column(name, "to take the tags from") for name in columns)
    )
    tag_format, codec, converted = read_training_tags(raw_table, columns, options, notes)
    if trusted is not None:
        id_column = table_kwargs.get("id") or raw_table.default_id
        id_column = id_column and converted.require_column(str(id_column), "to take the ids from")
        ids = RowIds.from_raw_table(converted, id_column)
        parts = (
            read_table(part, [*columns, "label"], options.to_trusted_options(), TRUSTED_TABLE_NAME, tags=True)
            for part in (trusted if is_table_list(trusted) else [trusted])
        )
        trusted = [
            read_trusted_tags(
                decode_class_labels(part, raw_table.class_names),
                tag_format,
                codec,
                converted,
                ids,
                options.new_labels,
            )
            for part in parts
        ]
    table = load_table(converted, codec.name, trusted, options=options, label_codec=codec, **table_kwargs)
    table = replace(
        table, dataset=replace(table.dataset, notes=(*notes, *table.dataset.notes)), label_type_name="tags"
    )
    return TagTable(**vars(table), raw_table=raw_table, tag_format=tag_format)
