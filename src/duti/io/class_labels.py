"""Hugging Face `ClassLabel` columns, which store integer codes and keep the class names in the metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from duti.errors import DutiError
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.updates import translate_updates
from duti.utils.parsing.numbers import parse_plain_number
from duti.utils.text import format_list, quote_value, to_text

METADATA_KEY = b"huggingface"
UNLABELED_CODE = -1

ClassNames = Mapping[str, tuple[str, ...]]  # by dotted column name


def read_class_names(schema: pa.Schema) -> ClassNames:
    """Return the names of each `ClassLabel` in the metadata of `schema`. Damaged metadata declares none."""
    try:
        features = json.loads((schema.metadata or {})[METADATA_KEY])["info"]["features"]
        return {
            column: names
            for name, feature in features.items()
            for column, names in _iter_class_labels(name.strip(), feature)
        }
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}


def _iter_class_labels(name: str, feature: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield (dotted name, class names) for each `ClassLabel` in a serialized feature, also within lists."""
    if isinstance(feature, list):
        yield from _iter_class_labels(name, feature[0])
    elif not isinstance(feature.get("_type"), str):
        for key, field in feature.items():
            yield from _iter_class_labels(f"{name}.{key}", field)
    elif "feature" in feature:
        yield from _iter_class_labels(name, feature["feature"])
    elif feature["_type"] == "ClassLabel":
        names = tuple(map(str, feature["names"]))
        # With names such as "1" to "5", a trusted label could be a name or a code, so the codes are kept.
        is_ambiguous = any(
            (number := parse_plain_number(text)) in range(len(names)) and number != code
            for code, text in enumerate(names)
        )
        yield name, tuple(map(str, range(len(names)))) if is_ambiguous else names


def decode_class_labels(raw_table: RawTable, class_names: ClassNames) -> RawTable:
    """Replace the codes in the columns of `class_names` with names, and negative codes with null.

    The returned table's writers take names. A column that holds no such codes is unchanged.
    """
    decoded, declared, codes_by_column = raw_table, {}, {}
    for requested_name, names in class_names.items():
        if not (name := raw_table.find_column(requested_name)):
            continue
        cells = raw_table.get_column(name)
        is_list = isinstance(cells.dtype, pl.List | pl.Array)
        codes = cells.explode().drop_nulls() if is_list else cells.drop_nulls()
        if codes.dtype == pl.String and codes.is_in(names).all():  # already decoded
            declared[name] = names
        if not codes.dtype.is_integer() or (codes >= len(names)).any():
            continue
        lookup = (pl.element() if is_list else pl.first()).replace_strict(
            dict(enumerate(names)), default=None, return_dtype=pl.String
        )
        if is_list:
            labels = cells.cast(pl.List(pl.Int64)).list.eval(lookup)
        else:
            labels = cells.cast(pl.Int64).to_frame().select(lookup).to_series()
        decoded, declared[name] = decoded.replace_column(name, labels), names
        # Token tags often mark a skipped token with -100.
        missing_code = codes.min() if is_list and (codes < 0).any() else UNLABELED_CODE
        codes_by_column[name] = {text: code for code, text in enumerate(names)} | {"": missing_code}
    if codes_by_column:
        encode = partial(_encode_update, raw_table.frame.schema, codes_by_column)
        decoded = replace(
            translate_updates(raw_table, encode), frame=decoded.frame, key_overrides=decoded.key_overrides
        )
    return replace(decoded, class_names=declared) if class_names else raw_table


def restore_class_codes(raw_table: RawTable, name: str) -> RawTable:
    """Return `raw_table` with the codes in the column `name`, if that is a `ClassLabel`."""
    if not (names := raw_table.class_names.get(name)) or raw_table.frame.schema[name] != pl.String:
        return raw_table
    codes = raw_table.get_column(name).replace_strict(names, range(len(names)), return_dtype=pl.Int64)
    return replace(raw_table.replace_column(name, codes), class_names={})


def _encode_update(
    schema: pl.Schema, codes_by_column: Mapping[str, Mapping[str, Any]], update: ColumnUpdate
) -> ColumnUpdate:
    """Return `update` with codes in place of class names. Raise `DutiError` for an undeclared name."""
    name, dtype = list(schema.items())[update.column_index]
    if not (codes := codes_by_column.get(name)):
        return update

    def encode(label: Any) -> Any:
        if isinstance(label, Sequence) and not isinstance(label, str):
            return [*map(encode, label)]
        if to_text(label) not in codes:
            number = parse_plain_number(to_text(label))
            if not isinstance(number, str) and 0 <= number <= len(codes) - 2:  # one is for no label
                return number
            raise DutiError(
                f"The label {quote_value(label)} is not among the ClassLabel names of {quote_value(name)}: "
                f"{format_list(map(quote_value, filter(None, codes)))}. Add it to the dataset's features, "
                "or undo that verdict."
            )
        return codes[to_text(label)]

    values = [None if label is None and dtype.is_nested() else encode(label) for label in update.values]
    return replace(update, values=values)
