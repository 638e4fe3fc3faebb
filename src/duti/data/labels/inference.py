"""Inference of the task, and of the classes or the number format, from the training labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.data.columns.column_types import format_decimal_note
from duti.data.dataset import Column, Task
from duti.data.labels.codec import (
    NO_LABEL,
    TAG_SEPARATORS,
    LabelCodec,
    compute_median_magnitude,
    expand_codes,
    mask_missing,
    reject_ambiguous_decimal,
    to_class_array,
)
from duti.data.labels.feature_statistics import has_different_means
from duti.data.labels.matching import parse_plain_number, to_class_name
from duti.data.labels.sequences import reject_token_tags
from duti.data.labels.task import find_ambiguous_spellings, infer_task
from duti.errors import DutiError
from duti.io import limits
from duti.io.class_labels import UNLABELED_CODE, restore_class_codes
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.numbers import NumberFormat, has_leading_zeros, is_mostly_parsed
from duti.utils.text import (
    MAX_TYPO_RATIO,
    MISSING_PLACEHOLDERS,
    clean_text,
    factorize,
    format_count,
    format_list,
    is_nearly_unique,
    normalize_text,
    quote_value,
    to_stripped_text,
    to_text,
)


def infer_labels(
    raw_table: RawTable,
    name: str,
    task: Task | None,
    columns: Sequence[Column],
    trusted_spellings: set[str],
    options: ReadOptions,
    notes: list[str],
) -> tuple[LabelCodec, Floats]:
    """Return the codec for label column `name`, and the encoded labels.

    `task` is inferred if it is None. `columns` are the features, and `trusted_spellings` are the labels that
    occur in the trusted table. Both help to resolve ambiguous labels.
    """
    reject_token_tags(raw_table, name)
    if task == "regression":
        raw_table = restore_class_codes(raw_table, name)
    cells = raw_table.get_column(name)
    if cells.dtype.is_nested():
        raise DutiError(
            f"Column {quote_value(name)} of {raw_table.name} holds lists or records. Give one label a row, "
            f"or if they are tags, {_format_tags_advice(name)}."
        )
    missing_values = frozenset(options.missing or ())
    cells = mask_missing(cells, missing_values)
    if class_names := raw_table.class_names.get(name):
        codec = _build_declared_codec(
            name, class_names, {*cells.unique(), *trusted_spellings}, missing_values
        )
        return codec.read_column(raw_table, name, notes)
    inferred = raw_table.infer_number_format(cells, options.decimal)
    if task is None:
        task = _choose_task(raw_table, name, cells, inferred[0] if inferred else None, columns, notes)
    if task == "regression":
        reject_ambiguous_decimal(inferred[1] if inferred else None, name, raw_table)
        if (
            inferred
            and (inferred_without_hint := raw_table.infer_number_format(cells, None))
            and inferred_without_hint[1]
        ):
            notes.append(format_decimal_note(inferred_without_hint[1], inferred[0], name, raw_table))
        codec = LabelCodec(name, task, missing_values, inferred[0] if inferred else NumberFormat())
        numbers = codec.read_column(raw_table, name, notes)[1]
        return replace(codec, median_magnitude=compute_median_magnitude(numbers)), numbers
    distinct, index = factorize(cells)
    limits.CLASS_LIMIT.check(len(distinct), f"Column {quote_value(name)}")
    if is_nearly_unique(len(distinct), int((index >= 0).sum())):
        raise DutiError(
            f"Nearly every row of {raw_table.name} has its own {quote_value(name)}, such as "
            f"{quote_value(distinct[0])}, so these cannot be classes. Name the column with the labels; if "
            "they are regression targets, write them as plain numbers and pass "
            f"{format_option('task', 'regression')}."
        )
    if options.missing is None:
        reject_placeholders(raw_table, name, trusted_spellings)
    classes, codes = _infer_classes(distinct, index, columns, trusted_spellings, options.match_case, notes)
    if joined_tags := _find_joined_tags(classes):
        notes.append(
            f"Treated {quote_value(joined_tags)} as one class. If it is several tags, "
            f"{_format_tags_advice(name)}."
        )
    code_by_spelling = {
        clean_text(to_text(value)): code for value, code in zip(distinct, codes, strict=True) if code >= 0
    }
    codec = LabelCodec(
        name, task, missing_values, NumberFormat(), classes, code_by_spelling, bool(options.match_case)
    )
    return codec, expand_codes(codes, index)


def _build_declared_codec(
    name: str, class_names: Sequence[str], used_labels: set[str], missing_values: frozenset[str]
) -> LabelCodec:
    """Return the codec of a `ClassLabel` column: its classes in `used_labels`, in their declared order.

    A stored code, as a trusted table or a verdict may have it, is another spelling of its class.
    """
    spellings = {
        class_name: (clean_text(class_name), str(stored_code))
        for stored_code, class_name in enumerate(class_names)
        if used_labels & {class_name, clean_text(class_name), str(stored_code)}
        if class_name not in missing_values
    }
    codes = {text: code for code, texts in enumerate(spellings.values()) for text in texts}
    missing_values |= {str(UNLABELED_CODE)} - set(class_names)
    return LabelCodec(
        name, "classification", missing_values, NumberFormat(), to_class_array([*spellings]), codes
    )


def _format_tags_advice(name: str) -> str:
    return f"pass --tags {name!r} in place of --label (label={[name]!r} in Python)"


def _find_joined_tags(classes: NDArray[Any]) -> str | None:
    """Return a class that looks like a delimited list containing another class, or None."""
    names = {to_text(name): None for name in classes.tolist()}
    parts = {name: re.split(rf"\s*[{TAG_SEPARATORS}]\s*", name) for name in names}
    return next(
        (
            name
            for name, name_parts in parts.items()
            if len(name_parts) > 1 and any(part in names for part in name_parts)
        ),
        None,
    )


def _choose_task(
    raw_table: RawTable,
    name: str,
    cells: pl.Series,
    number_format: NumberFormat | None,
    columns: Sequence[Column],
    notes: list[str],
) -> Task:
    """Return the task. For numeric labels it is inferred, and a note gives the reason."""
    if number_format is None or has_leading_zeros(cells) or name in raw_table.categorical_columns:
        return "classification"
    values, unparsed_rows = number_format.parse(cells)
    if not (number_format.unit or is_mostly_parsed(cells, values, unparsed_rows)):
        return "classification"
    task, reason = infer_task(values, columns)
    if task == "regression" and (pair := find_ambiguous_spellings(cells, values)):
        raise DutiError(
            f"The labels {format_list(map(quote_value, pair))} in column {quote_value(name)} of "
            f"{raw_table.name} could be two classes or the same number. Pass "
            f"{format_option('task', 'classification')} or {format_option('task', task)}."
        )
    other_task = "regression" if task == "classification" else "classification"
    notes.append(
        f"Took the task to be {task}, since {quote_value(name)} {reason}. "
        f"If that is wrong, pass {format_option('task', other_task)}."
    )
    return task


def _infer_classes(
    distinct: list[Any],
    index: Ints,
    columns: Sequence[Column],
    trusted_spellings: set[str],
    match_case: bool | None,
    notes: list[str],
) -> tuple[NDArray[Any], list[int]]:
    """Return the sorted classes, each in its most frequent spelling, and the code of each `distinct` value.

    `index` maps rows to `distinct`. Spellings that are equal after `normalize_text` are merged, unless
    `match_case`, the trusted labels or the features show that they are separate classes.
    """
    counts = np.bincount(index[index >= 0], minlength=len(distinct))
    indices_by_text: defaultdict[str, list[int]] = defaultdict(list)
    for value_index in np.argsort(-counts, kind="stable").tolist():
        if text := clean_text(to_text(distinct[value_index])):
            indices_by_text[text].append(value_index)

    def is_separate_class(text: str, canonical: str) -> bool:
        if match_case is not None:
            return match_case
        is_variant = np.isin(index, indices_by_text[text])
        is_canonical = np.isin(index, indices_by_text[canonical])
        in_trusted = {text, canonical} <= trusted_spellings
        if not in_trusted and is_variant.sum() < MAX_TYPO_RATIO * (is_variant | is_canonical).sum():
            return False
        is_likely_separate = in_trusted or len(text) == 1
        has_different_features = has_different_means(
            columns, is_variant, is_canonical, require_large_effect=not is_likely_separate
        )
        return is_likely_separate if has_different_features is None else has_different_features

    canonical_by_key: dict[str, str] = {}
    groups: dict[str, list[int]] = {}
    separated = []
    for text, value_indices in indices_by_text.items():
        canonical = canonical_by_key.setdefault(normalize_text(text), text)
        if canonical != text and is_separate_class(text, canonical):
            separated.append(f"{quote_value(text)} separate from {quote_value(canonical)}")
            canonical = text
        groups.setdefault(canonical, []).extend(value_indices)

    names = {
        canonical: to_class_name(distinct[value_indices[0]]) for canonical, value_indices in groups.items()
    }
    order = sorted(groups, key=names.__getitem__)
    if None not in map(parse_plain_number, order):
        order.sort(key=float)  # 2 before 10, whether the labels are numbers or text
    codes, merged = [NO_LABEL] * len(distinct), []
    for code, canonical in enumerate(order):
        for value_index in groups[canonical]:
            codes[value_index] = code
            if len(groups[canonical]) > 1 and distinct[value_index] != names[canonical]:
                count_text = format_count(counts[value_index], "row")
                merged.append(
                    f"{quote_value(distinct[value_index])} as {quote_value(names[canonical])} ({count_text})"
                )
    if merged:
        advice = (
            f" If the classes are case-sensitive, pass {format_option('match_case', True)}."
            if len(groups) < len(indices_by_text)
            else ""
        )
        notes.append(f"Read the label {format_list(merged)}.{advice}")
    if separated and match_case is None:
        notes.append(
            f"Kept the class {format_list(separated)}. To merge them, pass "
            f"{format_option('match_case', False)}."
        )
    return to_class_array([names[canonical] for canonical in order]), codes


def reject_placeholders(raw_table: RawTable, name: str, classes: Iterable[Any]) -> None:
    """Raise DutiError if column `name` has a placeholder, such as NA, that is not among `classes`."""
    cells, known_classes = raw_table.get_column(name), {normalize_text(to_text(label)) for label in classes}
    texts = to_stripped_text(cells.unique(maintain_order=True))
    if placeholders := [
        text for text in texts if text in MISSING_PLACEHOLDERS and normalize_text(text) not in known_classes
    ]:
        row = (to_stripped_text(cells) == placeholders[0]).arg_true()[0]
        raise DutiError(
            f"The label {quote_value(placeholders[0])} in {raw_table.format_location(row)} could be a class, "
            f"or mean that the row has none. Pass {format_option('missing', sorted(set(placeholders)))} if "
            f"it means no label, or {format_option('missing', [])} if it is a class."
        )
