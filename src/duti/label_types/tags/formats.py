"""Conversion of training and trusted tables, in either tag format, to one column of tag sets."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from duti.data.ids import RowIds
from duti.data.labels.sequences import reject_token_tags
from duti.data.trusted import find_id_column
from duti.errors import DutiError
from duti.io.limits import Limit
from duti.io.options import ReadOptions
from duti.io.raw_table import RawTable
from duti.label_types.tags.codec import NO_TAGS, TagSetCodec
from duti.label_types.tags.column import TagColumn, read_trusted_column
from duti.label_types.tags.indicators import BOOLEAN_SPELLINGS, IndicatorColumns
from duti.utils.arrays import Ints
from duti.utils.text import normalize_text, quote_value

TAG_LIMIT = Limit(1000, "tags", "Leave out the rare ones.")

TagFormat = TagColumn | IndicatorColumns


def read_training_tags(
    raw_table: RawTable, columns: tuple[str, ...], options: ReadOptions, notes: list[str]
) -> tuple[TagFormat, TagSetCodec, RawTable]:
    """Return the format of `columns`, their codec, and `raw_table` with one column of tag sets instead."""
    tag_format: TagFormat
    if len(columns) > 1:
        tag_format = IndicatorColumns.from_raw_table(raw_table, columns)
    else:
        reject_token_tags(raw_table, columns[0])
        tag_format = TagColumn.from_raw_table(raw_table, columns[0], options)
    codec = replace(tag_format.build_codec(notes), missing_values=frozenset(options.missing or ()))
    tags = codec.tags
    TAG_LIMIT.check(len(tags), raw_table.name)
    # A single indicator column parses as two tags, such as "no" and "yes".
    if len(tags) < 2 or (
        len(columns) == 1 and tuple(map(normalize_text, reversed(tags))) in BOOLEAN_SPELLINGS
    ):
        raise DutiError(
            f"Column {quote_value(codec.name)} holds only one tag. Check it as an ordinary label."
        )
    labels = tag_format.read_training_labels(codec).alias(codec.name)
    # The stored keys of duplicate rows include the label, with a missing one as NO_TAGS.
    key_overrides = {**raw_table.key_overrides, codec.name: labels.fill_null(NO_TAGS)}
    fitted_codec = codec.encode(labels.unique(maintain_order=True).to_list())[0]
    assert isinstance(fitted_codec, TagSetCodec)
    converted = replace(_replace_columns(raw_table, columns, labels), key_overrides=key_overrides)
    return tag_format, fitted_codec, converted


def read_trusted_tags(
    trusted: RawTable,
    tag_format: TagFormat,
    codec: TagSetCodec,
    train: RawTable,
    ids: RowIds,
    new_labels: Sequence[str],
) -> RawTable:
    """Return `trusted`, a table of trusted rows or verdicts, with one column of tag sets; null is unreviewed.

    `train` is the converted training table, and `ids` are its row ids.
    """
    tag_set_column = trusted.find_column(codec.name) or trusted.find_column("label")
    has_first_tag_column = trusted.find_column(tag_format.columns[0])
    if isinstance(tag_format, IndicatorColumns) and (has_first_tag_column or not tag_set_column):
        columns = [trusted.require_column(name, "to take the tags from") for name in tag_format.columns]
        labels = tag_format.read_trusted_labels(trusted, columns, codec)
    else:
        columns = [trusted.require_column(tag_set_column or codec.name, "to take the tags from")]
        labels = read_trusted_column(trusted, columns[0], codec, new_labels)
    if tag_format.blank_means_no_tags and (id_column := find_id_column(trusted, train, ids)):
        training_rows = ids.find_rows(trusted.get_column(id_column))
        labels = _confirm_untagged_rows(labels, training_rows, train.get_column(codec.name))
    if labels.has_nulls():
        note = (
            f"An empty cell in {trusted.name} means not reviewed. For a row without tags, write {NO_TAGS!r}."
        )
        trusted = replace(trusted, notes=(*trusted.notes, note))
    return _replace_columns(trusted, columns, labels.alias(codec.name))


def _confirm_untagged_rows(labels: pl.Series, training_rows: Ints, given: pl.Series) -> pl.Series:
    """Return the trusted `labels`, with NO_TAGS for nulls that were evidently copied from untagged rows.

    In a partly filled sheet, nulls fall on untagged training rows at the table's overall rate. In a corrected
    copy of training rows, nearly all do. The threshold is halfway between. No tag is erased in either case.
    """
    is_untagged = (given == NO_TAGS).fill_null(False).to_numpy()
    is_blank = labels.is_null().to_numpy() & (training_rows >= 0)
    is_confirmed = is_blank & is_untagged[training_rows]
    is_copy = is_confirmed.sum() > is_blank.sum() * (1 + is_untagged.mean()) / 2
    return labels.set(pl.Series(is_confirmed), NO_TAGS) if is_copy else labels


def _replace_columns(raw_table: RawTable, columns: Sequence[str], labels: pl.Series) -> RawTable:
    """Return `raw_table` without `columns`, and with `labels` as its last column."""
    other_columns = [column for column in raw_table.frame if column.name not in (*columns, labels.name)]
    return replace(raw_table, frame=pl.DataFrame([*other_columns, labels]))
