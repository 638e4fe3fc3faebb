"""Reading of one column as the label: its codec, its given labels and its trusted ones."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from duti.data.columns.column_types import ColumnType
from duti.data.dataset import SECONDS_PER_DAY, Column, TrustedRows
from duti.data.labels.codec import LabelCodec, compute_median_magnitude, mask_missing
from duti.data.labels.marker import is_wrong_marker
from duti.data.labels.task import MAX_ORDINAL_CLASSES
from duti.data.labels.validation import ABSTENTIONS, LabelValidator, ValidatedLabels
from duti.data.loading import read_trusted_values
from duti.data.trusted import TrustedEntries
from duti.detect.values.rewrites import fit_rewrites
from duti.io.options import ReadOptions
from duti.io.raw_table import RawTable
from duti.label_types.cells.codecs import DateCodec, NumberCodec, ValueCodec
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import is_integral
from duti.utils.rounding import count_significant_digits, infer_rounding_step, round_significant
from duti.utils.text import clean_text, normalize_text, quote_value, to_stripped_text, to_text

MIN_MALFORMED_FRACTION = 0.01  # of a numeric column's cells, from which its spelling is checked instead
MIN_MINORITY_UNIT_FRACTION = 0.02  # of the cells; a column with a second unit this common is inconsistent
MIN_RECODED_ROWS = 3  # so many verified rows, all with unknown values, show another coding
MIN_ROUNDED_ROWS = 8  # fewer numbers may end in zeros, or have few digits, by coincidence
ROUNDING_SAMPLE_ROWS = 10_000
FLOAT32_TOLERANCE = 1e-6
NUMBER_CHARACTERS = r"[\d.,\s+-]"
MALFORMED_PATTERN = r"\d.*\p{L}|\p{L}.*\d"  # a word, or a bound such as "<5", is no typing error


@dataclass(frozen=True, eq=False)
class ColumnLabels:
    """One column, encoded as the label."""

    codec: LabelCodec
    given: Floats
    trusted: ValidatedLabels  # with one element per entry of the trusted table
    confirmed_blank_rows: Ints  # verified rows that are blank in both tables


@dataclass(frozen=True, eq=False)
class LabelReader:
    """Reads any column of `train` as the label. `options` has the decimal mark of the trusted table."""

    train: RawTable
    entries: TrustedEntries
    options: ReadOptions
    features: tuple[Column, ...]

    def read_labels(self, column_type: ColumnType, column: Column, notes: list[str]) -> ColumnLabels:
        """Encode `column`: as a regression target if it has dates or many numbers, or else as classes."""
        name, rows = column.name, self.entries.rows
        cells, values = self.train.get_column(name), column.values[: self.train.row_count]
        trusted_name = self.entries.raw_table.find_column(name)
        missing_values = frozenset(self.options.missing or ())
        codec: LabelCodec
        if column.kind == "date":
            codec, given = DateCodec.from_seconds(name, values, column_type.date_format)
        elif column.kind == "number" and self._is_quantity(column_type, values, trusted_name):
            given = np.where(mask_missing(cells, missing_values).is_null().to_numpy(), np.nan, values)
            magnitude = compute_median_magnitude(given)
            codec = NumberCodec(
                name, "regression", number_format=column_type.number_format, median_magnitude=magnitude
            )
        else:
            codec, given = ValueCodec.from_cells(name, cells, missing_values)
        if codec.task == "regression":
            unparsed = to_stripped_text(cells.filter(np.isnan(given))).drop_nulls().unique()
            codec = replace(codec, missing_values=missing_values | set(unparsed))

        no_entries = np.zeros(len(rows), bool)
        trusted = ValidatedLabels(codec, np.full(len(rows), np.nan), no_entries, no_entries, ())
        if not (trusted_name and len(rows)):
            return ColumnLabels(codec, given, trusted, np.zeros(0, int))
        if codec.task == "regression":
            unreadable = self._find_unreadable_texts(column_type, trusted_name, notes)
            codec = replace(codec, missing_values=codec.missing_values | unreadable)
            trusted = self._read_trusted_numbers(codec, given, trusted_name, notes)
        else:
            trusted = self._read_trusted_classes(codec, given, trusted_name, notes)
            if column.kind == "number":
                is_same = self._compare_numbers(column_type, values, trusted_name)[0]
                trusted = replace(trusted, codes=np.where(is_same, given[rows], trusted.codes))
            trusted = replace(trusted, label_codec=_add_rewritten_classes(trusted, given, rows))
        is_confirmed_blank = trusted.is_blank & (rows >= 0) & np.isnan(given[rows])
        return ColumnLabels(trusted.label_codec, given, trusted, rows[is_confirmed_blank])

    def _is_quantity(self, column_type: ColumnType, values: Floats, trusted_name: str | None) -> bool:
        """Return whether a numeric column's errors are more likely in its values than in their spelling."""
        cells = self.train.get_column(column_type.name)
        if len(np.unique(values[~np.isnan(values)])) <= MAX_ORDINAL_CLASSES:
            return False
        if cells.dtype != pl.String:
            return True
        if trusted_name:
            _, is_changed, is_respelled = self._compare_numbers(column_type, values, trusted_name)
            if is_changed.sum() > is_respelled.sum() or is_respelled.sum() > 1:
                return bool(is_changed.sum() > is_respelled.sum())
        malformed_count = cells.filter(np.isnan(values)).str.contains(MALFORMED_PATTERN).sum()
        return malformed_count < MIN_MALFORMED_FRACTION * len(cells)

    def _compare_numbers(
        self, column_type: ColumnType, values: Floats, trusted_name: str
    ) -> tuple[Mask, Mask, Mask]:
        """Return which entries confirm their number, which change it, and which only correct its unit symbol.

        A symbol can be wrong only if the training cells have several. Otherwise it is the table's format.
        """
        trusted_table, rows = self.entries.raw_table, self.entries.rows
        trusted_cells = trusted_table.get_column(trusted_name)
        numbers = read_trusted_values(column_type, trusted_table, self.options, [])
        given = np.where(rows >= 0, values[rows], np.nan)
        is_equal = is_equal_after_rounding(given, numbers, values)
        symbols, trusted_symbols = (
            to_stripped_text(cells).str.replace_all(NUMBER_CHARACTERS, "")
            for cells in (self.train.get_column(column_type.name), trusted_cells)
        )
        counts = symbols.filter(~np.isnan(values)).unique_counts()
        has_mixed_symbols = (counts >= MIN_MINORITY_UNIT_FRACTION * len(values)).sum() > 1
        is_respelled = (
            is_equal
            & has_mixed_symbols
            & symbols.gather(np.maximum(rows, 0)).ne_missing(trusted_symbols).to_numpy()
        )
        return is_equal & ~is_respelled, ~is_equal & ~np.isnan(given + numbers), is_respelled

    def _find_unreadable_texts(self, column_type: ColumnType, name: str, notes: list[str]) -> set[str]:
        """Return the trusted cells that are no number or date, and so count as not reviewed."""
        trusted_table, parsing_notes = self.entries.raw_table, list[str]()
        values = read_trusted_values(column_type, trusted_table, self.options, parsing_notes)
        texts = to_stripped_text(trusted_table.get_column(name).filter(np.isnan(values))).drop_nulls()
        unreadable = {text for text in texts if not is_wrong_marker(text)}
        notes += parsing_notes if unreadable else []
        return unreadable

    def _read_trusted_numbers(
        self, codec: LabelCodec, given: Floats, name: str, notes: list[str]
    ) -> ValidatedLabels:
        """Validate the trusted numbers. One that equals its given label after rounding confirms it."""
        rows = self.entries.rows
        validator = LabelValidator(
            self.entries, given, self.options, lambda: self._get_other_features(codec), TrustedRows()
        )
        trusted = validator.validate(codec, name, notes)
        labels, entry_given = trusted.codes, np.where(rows >= 0, given[rows], np.nan)
        if isinstance(codec, DateCodec):  # a date without its time, or a time without its seconds
            day = SECONDS_PER_DAY / codec.number_format.unit_seconds
            step = next(
                (step for step in (day, day / 1440) if is_integral(labels / step)), day / SECONDS_PER_DAY
            )
            is_same = np.abs(labels - entry_given) < (step if day > 1 else 1)
        else:
            is_same = is_equal_after_rounding(entry_given, labels, given)
        return replace(trusted, codes=np.where(is_same, entry_given, labels))

    def _get_other_features(self, codec: LabelCodec) -> list[Column]:
        return [column for column in self.features if column.name != codec.name]

    def _read_trusted_classes(
        self, codec: LabelCodec, given: Floats, name: str, notes: list[str]
    ) -> ValidatedLabels:
        """Encode the trusted values, of which any may be new. Ignore them if they use another coding."""
        trusted_table, rows = self.entries.raw_table, self.entries.rows
        cells = trusted_table.get_column(name)
        values = (cells if cells.dtype.is_numeric() else to_stripped_text(cells)).to_list()
        is_wrong = np.array([is_wrong_marker(value) for value in values], bool)
        is_abstention = [
            normalize_text(text) in ABSTENTIONS and clean_text(text) not in codec.codes
            for text in map(to_text, values)
        ]
        extended, codes = codec.encode(
            [None if skip else value for value, skip in zip(values, is_wrong | is_abstention, strict=True)]
        )

        entry_given = np.where(rows >= 0, given[rows], np.nan)
        counts = np.bincount(given[~np.isnan(given)].astype(int), minlength=len(extended.classes))
        compared = np.flatnonzero(~np.isnan(codes + entry_given))
        for entry in compared:
            true, old = int(codes[entry]), int(entry_given[entry])
            if (
                counts[true] < counts[old]
                and len({_strip_format(extended.classes[code]) for code in (true, old)}) == 1
            ):
                codes[entry] = old
        no_entries = np.zeros(len(rows), bool)
        if _is_recoded(entry_given[compared], codes[compared], len(codec.classes)):
            old, true = (extended.classes[int(each[compared[0]])] for each in (entry_given, codes))
            notes.append(
                f"Left out column {quote_value(name)} of {trusted_table.name}, which writes every value in "
                f"another way, such as {quote_value(true)} for {quote_value(old)}."
            )
            return ValidatedLabels(codec, np.full(len(rows), np.nan), no_entries, ~no_entries, ())
        return ValidatedLabels(extended, codes, is_wrong & (rows >= 0), no_entries, ())


def is_equal_after_rounding(given: Floats, trusted: Floats, column: Floats) -> Mask:
    """Return where `trusted` is `given`, rounded as all of `trusted` are, or the reverse for all of `column`.

    >>> is_equal_after_rounding(np.array([1.26, 2.71, 3.0]), np.array([1.3, 2.6, 3.0]), np.array([1.26]))
    array([ True, False,  True])
    """
    numbers = trusted[np.isfinite(trusted)]
    has_many = len(np.unique(numbers)) >= MIN_ROUNDED_ROWS
    step = max(
        infer_rounding_step(numbers, np.inf if has_many else 1),
        infer_rounding_step(column[np.isfinite(column)][:: len(column) // ROUNDING_SAMPLE_ROWS + 1], 1),
    )
    is_equal = np.abs(given - trusted) <= step / 2 + FLOAT32_TOLERANCE * np.abs(given) * (
        not is_integral(given)
    )
    if has_many:
        digits = max(map(count_significant_digits, numbers.tolist()))
        is_equal |= np.array([round_significant(value, digits) for value in given.tolist()]) == trusted
    return is_equal


def _strip_format(value: object) -> str:
    """Return `value` in lower case, and without the punctuation and spaces that are not within a number."""
    return re.sub(r"(?<!\d)[\s_.,'-]+(?!\d)", "", normalize_text(to_text(value)))


def _is_recoded(given: Floats, trusted: Floats, class_count: int) -> bool:
    """Return whether `trusted` renames the `given` classes one to one, with names that the table lacks."""
    pair_count = len(np.unique(given + 1j * trusted))
    is_one_to_one = len(np.unique(trusted)) == pair_count
    return (
        len(given) >= MIN_RECODED_ROWS
        and is_one_to_one
        and (trusted != given).all()
        and (trusted >= class_count).mean() > 0.5
    )


def _add_rewritten_classes(trusted: ValidatedLabels, given: Floats, rows: Ints) -> LabelCodec:
    """Return the codec with the classes that the verified rows' rewrites would suggest."""
    codec = trusted.label_codec
    texts = [to_text(name) for name in codec.classes.tolist()]
    is_known = (rows >= 0) & ~np.isnan(trusted.codes + given[rows])
    pairs = zip(given[rows[is_known]].astype(int), trusted.codes[is_known].astype(int), strict=True)
    rewrites = fit_rewrites([(texts[old], texts[new]) for old, new in pairs])
    return codec.extend_vocabulary([rewrite.apply(text) for rewrite in rewrites for text in texts])
