"""The tag format with one boolean indicator column per tag."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from duti.data.labels.marker import WRONG, is_wrong_marker
from duti.errors import DutiError
from duti.io.raw_table import RawTable, make_unique_names
from duti.label_types.tags.codec import TagSetCodec, choose_separator
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import factorize, format_column_names, normalize_text, quote_value, to_text

BOOLEAN_SPELLINGS = [("1", "0"), ("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("x", "")]
NO, YES, BLANK, MARKER = range(4)  # the states of a cell; MARKER is `duti.WRONG`
_STATE_BY_SPELLING = (
    {yes: YES for yes, _ in BOOLEAN_SPELLINGS} | {no: NO for _, no in BOOLEAN_SPELLINGS} | {"": BLANK}
)


@dataclass(frozen=True, eq=False)
class IndicatorColumns:
    """The parsed indicator columns of a training table.

    An empty cell means absent. But if any cell is an explicit NO, an all-empty row is unlabeled.
    """

    raw_table: RawTable
    columns: tuple[str, ...]
    states: Ints  # shape (columns, rows)

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, columns: tuple[str, ...]) -> "IndicatorColumns":
        return cls(raw_table, columns, np.array([_read_states(raw_table, name) for name in columns]))

    @property
    def blank_means_no_tags(self) -> bool:
        """Whether an all-empty row has the empty tag set, as opposed to no label."""
        return not (self.states == NO).any()

    @property
    def _is_unlabeled(self) -> Mask:
        is_missing = (self.states == BLANK).all(axis=0) & (not self.blank_means_no_tags)
        return np.asarray(is_missing | (self.states == MARKER).any(axis=0))

    def build_codec(self, notes: list[str]) -> TagSetCodec:
        """Return a codec with one tag per column and no classes yet, and append any remark to `notes`."""
        has_blank = ((self.states == BLANK) & ~self._is_unlabeled).any(axis=1)
        if blank_columns := [name for name, has in zip(self.columns, has_blank, strict=True) if has]:
            notes.append(
                f"Took an empty cell to mean that the tag is absent, in {format_column_names(blank_columns)}."
            )
        name = make_unique_names([*self.raw_table.column_names, "tags"], self.raw_table.name)[-1]
        separator = choose_separator(self.columns)
        return TagSetCodec(name, "classification", tags=self.columns, separator=separator, extensible=False)

    def read_training_labels(self, codec: TagSetCodec) -> pl.Series:
        """Return each row's tag set as text, or null if the row is unlabeled."""
        return _format_tag_sets(self.states, codec).set(pl.Series(self._is_unlabeled), None)

    def read_trusted_labels(self, trusted: RawTable, columns: list[str], codec: TagSetCodec) -> pl.Series:
        """Return each trusted row's tag set as text, or null if the row is not reviewed.

        A row is not reviewed if all its cells are empty, or if one is empty where an explicit NO is expected:
        the training table has some in that column, and `trusted` has some in any column.
        """
        states = np.array([_read_states(trusted, name) for name in columns])
        expects_explicit_no = (self.states == NO).any(axis=1, keepdims=True) & (states == NO).any()
        is_blank = states == BLANK
        is_unreviewed = is_blank.all(axis=0) | (is_blank & expects_explicit_no).any(axis=0)
        labels = _format_tag_sets(states, codec).set(pl.Series(is_unreviewed), None)
        return labels.set(pl.Series((states == MARKER).any(axis=0)), WRONG)

    def format_changes(
        self, codec: TagSetCodec, rows: Ints, labels: Floats, dropped_rows: Ints
    ) -> Iterator[tuple[str, Ints, list[Any]]]:
        """Yield (column name, changed rows, new cells) so that `rows` get `labels`. NaN removes a label."""
        is_cleared, was_unlabeled = np.isnan(labels), self._is_unlabeled[rows]
        # An empty row reads back as unlabeled only while some other row has an explicit NO.
        untouched_states = np.delete(self.states, np.r_[rows, dropped_rows], axis=1)
        cleared_cell = None if (untouched_states == NO).any() else WRONG
        indicators = codec.to_indicator_matrix(labels)
        for name, states, has_tag in zip(self.columns, self.states, indicators, strict=True):
            is_changed = ((states[rows] == YES) != has_tag) | is_cleared | was_unlabeled
            if is_changed.any():
                spellings = [*_find_spellings(self.raw_table.get_column(name), states), cleared_cell]
                spelling_indices = np.where(is_cleared, -1, has_tag)[is_changed]
                yield name, rows[is_changed], [spellings[index] for index in spelling_indices]


def _read_states(raw_table: RawTable, name: str) -> Ints:
    """Return the state of each cell in the column `name`. Raise `DutiError` for a non-boolean cell."""
    values, value_index = factorize(raw_table.get_column(name))
    states = [
        MARKER if is_wrong_marker(value) else _STATE_BY_SPELLING.get(normalize_text(to_text(value)))
        for value in values
    ]
    if None in states:
        invalid = states.index(None)
        location = raw_table.format_location(int((value_index == invalid).argmax()))
        raise DutiError(
            f"The tag column {quote_value(name)} must be boolean; got {quote_value(values[invalid])} in "
            f"{location}. Write 0 or 1."
        )
    return np.array([*states, BLANK], np.int8)[value_index]  # a null has the index -1


def _format_tag_sets(states: Ints, codec: TagSetCodec) -> pl.Series:
    """Return each row's tag set as text. Each distinct set is formatted once."""
    indicators = (states == YES).T
    _, first_rows, set_index = np.unique(
        np.packbits(indicators, axis=1), return_index=True, return_inverse=True, axis=0
    )
    texts = [*map(codec.format_tags, indicators[first_rows].tolist())]
    return pl.Series(texts, dtype=pl.String).gather(set_index)


def _find_spellings(cells: pl.Series, states: Ints) -> list[Any]:
    """Return the column's values for [NO, YES]. One that never occurs is the counterpart of the other."""
    examples = {
        state: cells[int(np.argmax(states == state))] for state in (NO, YES, BLANK) if state in states
    }
    if cells.dtype == pl.String:
        spelling = normalize_text(to_text(examples.get(YES, examples.get(NO, "1"))))
        yes, no = next(pair for pair in BOOLEAN_SPELLINGS if spelling in pair)
        defaults: list[Any] = [no, yes]
    else:
        defaults = [False, True] if cells.dtype == pl.Boolean else [0, 1]
    return [examples.get(NO, examples.get(BLANK, defaults[0])), examples.get(YES, defaults[1])]
