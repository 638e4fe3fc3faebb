"""Validation of trusted labels, shared by the trusted table, `update` and audits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import polars as pl

from duti.data.dataset import Column, TrustedRows
from duti.data.labels.codec import NO_LABEL, LabelCodec
from duti.data.labels.feature_statistics import has_different_distribution
from duti.data.labels.marker import WRONG, is_wrong_marker
from duti.data.labels.matching import ClassMatcher
from duti.data.labels.plausibility import find_implausible_numbers
from duti.data.trusted import TrustedEntries
from duti.errors import DutiError
from duti.io.options import ANY_LABEL, ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import (
    MAX_LISTED_ITEMS,
    NUMERIC_MISSING_TOKENS,
    clean_text,
    factorize,
    format_list,
    normalize_text,
    quote_value,
    to_text,
)

MIN_CLASS_ROWS = 3  # an unknown label on so many trusted rows is not an isolated typing error
MIN_AGREEMENT = 0.25  # fraction of verified rows that confirm their label, if both tables name classes alike
MIN_EXPECTED_ROWS = 5  # a class that is expected so often among the outside rows is not absent by accident
NEAREST_LABEL_COUNT = 3
MIN_MISSING_CLASS_FRACTION = 0.1  # of the entries; typing errors are rarer
MIN_RENAMED_FRACTION = 0.75  # of a class's verified rows: a name that replaces so many is a synonym for it
MAX_MERGE_P_VALUE = 0.01
ABSTENTIONS = NUMERIC_MISSING_TOKENS | {
    "unsure",
    "not sure",
    "unclear",
    "uncertain",
    "ambiguous",
    "skip",
    "skipped",
    "tbd",
}


@dataclass(frozen=True, eq=False)
class ValidatedLabels:
    """The result of validation, with one array element per entry. `codes` is NaN unless it is usable."""

    label_codec: LabelCodec  # with the new classes appended
    codes: Floats
    is_wrong: Mask  # marked as wrong, with no true label
    is_rejected: Mask  # not used; `alarms` gives the reasons
    alarms: tuple[str, ...]

    @property
    def is_blank(self) -> Mask:
        """Where the entry has no verdict."""
        return np.isnan(self.codes) & ~self.is_wrong & ~self.is_rejected


@dataclass(frozen=True, eq=False)
class LabelValidator:
    """Validates the labels of `entries` against the training table."""

    entries: TrustedEntries
    given: Floats
    options: ReadOptions  # with the decimal mark of the entries' table
    # The features of the training rows, then of the outside entries. Few inputs need them.
    get_columns: Callable[[], Sequence[Column]]
    previous_trusted: TrustedRows  # rows that were validated before
    is_grouped: bool = False  # an entry then labels a group, so it cannot be compared with one row

    def validate(self, codec: LabelCodec, column: str, notes: list[str]) -> ValidatedLabels:
        """Encode the entries' labels in `column`, and reject unknown classes and implausible numbers.

        Raise DutiError if the entries appear to use different names for all classes.
        """
        raw_table, rows = self.entries.raw_table, self.entries.rows
        values, value_index = factorize(raw_table.get_column(column))
        is_wrong = np.array([*map(is_wrong_marker, values), False])[value_index]
        is_rejected, alarms = np.zeros(raw_table.row_count, bool), list[str]()
        if codec.task == "classification":
            codec, is_rejected = self._check_names(codec, values, value_index, notes, alarms)
        raw_table = _clear_cells(raw_table, column, is_wrong | is_rejected)
        given = np.where(rows < 0, np.nan, self.given[rows])
        codec, codes = codec.read_trusted_column(raw_table, column, self.options.decimal, given, notes)
        if codec.task == "regression":
            is_rejected = self._check_numbers(codec, codes, notes, alarms)
        elif is_rejected.any() and self._has_renamed_classes(codes, is_rejected, _count_names(values)):
            raise DutiError(
                f"{' '.join(alarms)} The other labels of {raw_table.name} do not agree with the table "
                "either, so it may name every class differently."
            )
        codes = np.where(is_rejected, np.nan, codes)
        return ValidatedLabels(codec, codes, is_wrong & (rows >= 0), is_rejected, tuple(alarms))

    def _check_names(
        self,
        codec: LabelCodec,
        values: list[Any],
        value_index: Ints,
        notes: list[str],
        alarms: list[str],
    ) -> tuple[LabelCodec, Mask]:
        """Return `codec` with the accepted new names, and a mask of the entries with a rejected name.

        An unknown name is accepted if it is declared in `new_labels`. It is accepted as undeclared if it
        appears to be a class that the table lacks.
        """
        vocabulary, pending = codec.vocabulary, codec.undeclared_classes
        declared, distinct, rejected = [], [], []
        is_distinct, is_rejected = np.zeros((2, len(value_index)), bool)
        unknown = _find_unknown_names(codec, values)
        missing_classes = self._find_missing_classes(codec, unknown, value_index)
        for name, value_indices in unknown:
            uses_name = np.isin(value_index, value_indices)
            if (spelling := self._find_declared(name)) is not None:
                declared.append(spelling)
            elif name in missing_classes or self._is_distinct_class(codec, uses_name):
                distinct.append(to_text(name).strip())
                is_distinct |= uses_name
            else:
                rejected.append(to_text(name).strip())
                is_rejected |= uses_name
        if declared or distinct:
            codec = codec.extend_vocabulary([*declared, *distinct])
        undeclared = (*(name for name in pending if self._find_declared(name) is None), *distinct)
        if undeclared != pending:
            codec = replace(codec, undeclared_classes=undeclared)
        if declared:
            notes.append(
                f"Added {format_list(map(quote_value, declared))} to the labels, from "
                f"{self.entries.raw_table.name}."
            )
        if distinct:
            alarms.append(
                f"{self._describe_unknown(distinct, is_distinct, vocabulary)} These rows appear to form a "
                "separate class. It can be suggested, but is not written until you pass "
                f"{_format_option(distinct)}."
            )
        if rejected:
            alarms.append(
                f"{self._describe_unknown(rejected, is_rejected, vocabulary)} These rows are not used. "
                "Correct the label, leave it blank if the row is undecided, or declare it with "
                f"{_format_option(rejected)}."
            )
        return codec, is_rejected

    def _find_declared(self, name: Any) -> Any:
        """Return `name` as `new_labels` spells it, or None if it is not declared."""
        declared = self.options.new_labels
        index = ClassMatcher(declared, bool(self.options.match_case)).find_code(name, default=NO_LABEL)
        return declared[index] if index != NO_LABEL else name if ANY_LABEL in declared else None

    def _describe_unknown(self, names: list[Any], uses_names: Mask, vocabulary: list[Any]) -> str:
        """Return a sentence with the unknown `names`, their entries, and the most similar known labels."""
        label_by_key = {normalize_text(to_text(label)): label for label in vocabulary}
        nearest = get_close_matches(
            normalize_text(to_text(names[0])), label_by_key, NEAREST_LABEL_COUNT, cutoff=0
        )
        return (
            f"The training table has no label {format_list(map(quote_value, names))}, which "
            f"{self.entries.raw_table.name} gives for "
            f"{self.entries.describe_entries(np.flatnonzero(uses_names))}; the nearest labels are "
            f"{format_list(quote_value(label_by_key[text]) for text in nearest)}."
        )

    def _find_missing_classes(
        self, codec: LabelCodec, unknown: list[tuple[Any, list[int]]], value_index: Ints
    ) -> list[Any]:
        """Return the `unknown` names that the verified rows show to be classes missing from the table.

        Either such names are frequent together, as when a model that labeled the table never predicts some
        classes; or one name's rows share a given class with other rows too often for chance, as when two
        classes were merged. Abstentions and synonyms of the table's classes do not count.
        """
        if self.is_grouped or not codec.can_infer_new_classes:
            return []
        given = np.where(self.entries.rows < 0, np.nan, self.given[self.entries.rows])
        merged_names, other_names, row_count = [], [], 0
        for name, value_indices in unknown:
            if normalize_text(to_text(name)) in ABSTENTIONS:
                continue
            classes, counts = np.unique(given[np.isin(value_index, value_indices)], return_counts=True)
            class_count = (given == classes[counts.argmax()]).sum()
            is_part_of_one_class = len(classes) == 1 and MIN_CLASS_ROWS <= counts[0] < class_count
            if is_part_of_one_class and (class_count / len(given)) ** (counts[0] - 1) < MAX_MERGE_P_VALUE:
                merged_names.append(name)
            elif counts.max() <= MIN_RENAMED_FRACTION * class_count:
                other_names.append(name)
                row_count += counts.sum()
        is_frequent = row_count >= max(MIN_MISSING_CLASS_FRACTION * len(given), MIN_CLASS_ROWS)
        return merged_names + other_names if is_frequent else merged_names

    def _is_distinct_class(self, codec: LabelCodec, members: Mask) -> bool:
        """Return whether the features of the `members` entries differ from the table's and every class's.

        That indicates a class that a bug merged into another, rather than a synonym or a comment such as
        "unsure".
        """
        if self.is_grouped or not codec.can_infer_new_classes:
            return False
        if np.nanmin(self.given, initial=np.inf) == np.nanmax(self.given, initial=-np.inf):
            return True  # a table of one class has nothing else to be checked against
        if members.sum() < MIN_CLASS_ROWS:
            return False
        is_outside = self.entries.rows < 0
        rows = np.where(is_outside, len(self.given) + is_outside.cumsum() - 1, self.entries.rows)[members]
        classes = (self.given == code for code in np.unique(self.given[~np.isnan(self.given)]))
        columns = self.get_columns()
        groups = (np.setdiff1d(np.flatnonzero(mask), rows) for mask in (~np.isnan(self.given), *classes))
        return all(
            has_different_distribution(columns, rows, group)
            for group in groups
            if len(group) >= MIN_CLASS_ROWS
        )

    def _has_renamed_classes(self, codes: Floats, is_rejected: Mask, name_count: int) -> bool:
        """Return whether the matched labels are also suspect, as when 1-based codes meet 0-based ones."""
        classes, counts = np.unique(self.given[~np.isnan(self.given)], return_counts=True)
        if name_count > len(classes) + 1:  # too many for a renaming: the table has lost classes
            return False
        rows, matched = self.entries.rows, np.isin(codes, classes)
        comparable = matched & (rows >= 0) & ~np.isnan(self.given[rows])
        if comparable.any():
            return bool((codes == self.given[rows])[comparable].mean() < MIN_AGREEMENT)
        expected = classes[counts / counts.sum() * len(rows) >= MIN_EXPECTED_ROWS]
        lacks_classes = not (matched.any() and np.isin(expected, codes).all())
        return bool(is_rejected.sum() >= MIN_CLASS_ROWS and lacks_classes)

    def _check_numbers(self, codec: LabelCodec, numbers: Floats, notes: list[str], alarms: list[str]) -> Mask:
        """Return which entries are implausible, undeclared and not corroborated by other trusted rows."""
        if ANY_LABEL in self.options.new_labels:
            return np.zeros(len(numbers), bool)
        earlier_rows = np.where(self.previous_trusted.rows < len(self.given), self.previous_trusted.rows, -1)
        masks = find_implausible_numbers(
            np.r_[numbers, self.previous_trusted.labels],
            np.r_[self.entries.rows, earlier_rows],
            self.given,
            self.get_columns,
        )
        undeclared = ~np.isin(numbers, codec.encode(self.options.new_labels)[1])
        implausible, isolated = (mask[: len(numbers)] & undeclared for mask in masks)

        def describe_numbers(mask: Mask) -> str:
            return format_list(
                f"{to_text(numbers[entry].item())} for {self.entries.describe_entry(entry)}"
                for entry in mask.nonzero()[0].tolist()
            )

        prefix = f"A number in {self.entries.raw_table.name} is implausible given the training labels"
        if (corroborated := implausible & ~isolated).any():
            notes.append(
                f"{prefix}: {describe_numbers(corroborated)}. Used it, since other trusted rows deviate in "
                "the same way."
            )
        if isolated.any():
            alarms.append(
                f"{prefix}: {describe_numbers(isolated)}. These rows are not used. Correct the number, or if "
                "it is right, declare it with "
                f"{_format_option([to_text(number) for number in numbers[isolated].tolist()])}."
            )
        return isolated


def _format_option(names: list[str]) -> str:
    """Return the `new_labels` option that declares `names`, or all labels if they are too many to list."""
    return format_option("new_labels", names if len(names) <= MAX_LISTED_ITEMS else [ANY_LABEL])


def _count_names(values: list[Any]) -> int:
    """Return the number of distinct normalized labels in `values`, excluding blanks and `WRONG`."""
    return len({normalize_text(to_text(value)) for value in values} - {"", WRONG})


def _find_unknown_names(codec: LabelCodec, values: list[Any]) -> list[tuple[Any, list[int]]]:
    """Return each name that is not in the vocabulary, with the indices of the `values` that use it."""
    matcher = ClassMatcher(codec.vocabulary, codec.match_case)
    exact = {
        "",
        *codec.codes,
        *codec.missing_values,
        *(clean_text(to_text(name)) for name in codec.vocabulary),
    }
    unknown: dict[str, tuple[Any, list[int]]] = {}
    for index, value in enumerate(values):
        for name in () if is_wrong_marker(value) else codec.split_label(value):
            text = clean_text(to_text(name))
            if text not in exact and matcher.find_code(name, default=NO_LABEL) == NO_LABEL:
                key = text if codec.match_case else normalize_text(text)
                unknown.setdefault(key, (name, []))[1].append(index)
    return list(unknown.values())


def _clear_cells(raw_table: RawTable, column: str, mask: Mask) -> RawTable:
    """Return `raw_table` with null in `column` where `mask` is true."""
    if not mask.any():
        return raw_table
    cells = pl.when(pl.Series(~mask)).then(pl.lit(raw_table.frame.get_column(column))).alias(column)
    return replace(raw_table, frame=raw_table.frame.with_columns(cells))
