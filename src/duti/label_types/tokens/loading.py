"""Conversion of training and trusted tables to one column of `TaggedSentence` texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from duti.data.ids import RowIds
from duti.data.labels.marker import WRONG, is_wrong_marker
from duti.data.labels.matching import ClassMatcher
from duti.data.trusted import find_id_column
from duti.errors import DutiError
from duti.io.class_labels import decode_class_labels
from duti.io.limits import Limit
from duti.io.raw_table import ROW_ID, RawTable
from duti.io.series import to_series
from duti.label_types.tokens.cells import SequenceColumn
from duti.label_types.tokens.codec import TaggedSentence, escape_tag, escape_token
from duti.label_types.tokens.scheme import OUTSIDE, TagScheme
from duti.utils.arrays import Ints
from duti.utils.text import quote_value

TAG_LIMIT = Limit(500, "distinct tags", "Check that this column holds the tags, and not the tokens.")


@dataclass(frozen=True, eq=False)
class TaggedColumns:
    """The token and tag columns of a training table."""

    raw_table: RawTable  # as it was read
    token_name: str
    tag_name: str
    sentences: list[list[str]]  # the escaped tokens of each row
    tag_column: SequenceColumn
    tag_values: dict[str, Any]  # the value in `tag_column` of each escaped tag
    scheme: TagScheme

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, token_name: str, tag_name: str) -> "TaggedColumns":
        token_name = raw_table.require_column(token_name, "to take the tokens from")
        tag_name = raw_table.require_column(tag_name, "to take the tags from")
        if token_name == tag_name:
            raise DutiError(f"Column {quote_value(tag_name)} cannot hold both the tokens and the tags.")
        sentences = read_sentences(raw_table, token_name)
        column = SequenceColumn.from_raw_table(raw_table, tag_name)
        for row, (tokens, values) in enumerate(zip(sentences, column.values, strict=True)):
            if values:
                _check_lengths(tokens, values, raw_table.format_location(row))
        sequences = [values for values in column.values if _has_tags(values)]
        distinct_values = {value for values in sequences for value in values}
        TAG_LIMIT.check(len(distinct_values), f"Column {quote_value(tag_name)} of {raw_table.name}")
        tags = {value: escape_tag(value) for value in sorted(distinct_values, key=str)}
        scheme = TagScheme.from_sequences([tags[value] for value in values] for values in sequences)
        tag_values = {tag: value for value, tag in tags.items()}
        return cls(raw_table, token_name, tag_name, sentences, column, tag_values, scheme)

    def convert_training_table(self) -> RawTable:
        """Return the table with plain text as the tokens, and the texts of `TaggedSentence` as the tags."""
        escape = cache(escape_tag)
        labels = [
            TaggedSentence(tokens, [*map(escape, values)]).to_text() if _has_tags(values) else None
            for tokens, values in zip(self.sentences, self.tag_column.values, strict=True)
        ]
        table = self.raw_table.replace_column(self.token_name, _join_tokens(self.sentences))
        return table.replace_column(self.tag_name, pl.Series(labels, dtype=pl.String))

    def convert_trusted_table(self, trusted: RawTable, ids: RowIds) -> RawTable:
        """Convert a table of trusted sentences or verdicts likewise. `ids` are the training table's.

        Without an id column, a sentence is the training sentence with the same tokens, if there is one.
        """
        if not trusted.row_count:
            return trusted
        tag_name = trusted.find_column(self.tag_name) or trusted.find_column("label") or self.tag_name
        tag_name = trusted.require_column(tag_name, "to take the tags from")
        if class_names := self.raw_table.class_names.get(self.tag_name):
            trusted = decode_class_labels(trusted, {tag_name: class_names})
        token_name = trusted.find_column(self.token_name)
        sentences = read_sentences(trusted, token_name) if token_name else [[]] * trusted.row_count
        id_column = find_id_column(trusted, self.raw_table, ids)
        if id_column := id_column or (None if token_name else trusted.find_column("id")):
            rows = ids.find_rows(trusted.get_column(id_column))
        else:
            rows = self._find_rows(sentences)
            row_ids = to_series(ids.values[rows]).scatter(np.flatnonzero(rows < 0), None)
            trusted = replace(trusted, frame=trusted.frame.with_columns(row_ids.alias(ROW_ID)))
        labels = []
        for index, values in enumerate(SequenceColumn.from_raw_table(trusted, tag_name).values):
            tokens, location = sentences[index], trusted.format_location(index)
            if (row := int(rows[index])) >= 0:
                if tokens and tokens != self.sentences[row]:
                    raise DutiError(
                        f"The tokens in {location} differ from those of {ids.describe_row(row)} in "
                        f"{self.raw_table.name}. Correct its id or its tokens."
                    )
                tokens = self.sentences[row]
            labels.append(self.format_label(tokens, values, location) if _has_tags(values) else None)
        trusted = trusted.replace_column(token_name, _join_tokens(sentences)) if token_name else trusted
        return trusted.replace_column(tag_name, pl.Series(labels, dtype=pl.String))

    def _find_rows(self, sentences: Sequence[list[str]]) -> Ints:
        """Return a different training row with the same tokens for each of `sentences`, or -1."""
        rows_by_text = defaultdict(list)
        for row in reversed(range(len(self.sentences))):
            rows_by_text[" ".join(self.sentences[row])].append(row)
        return np.array([(rows_by_text[" ".join(tokens)] or [-1]).pop() for tokens in sentences], int)

    def format_label(self, tokens: list[str], values: list[Any], location: str) -> str:
        """Return the valid label of `tokens`. `values` are their tags, or words such as Ada/B-PER.

        `location` names their cell in errors.
        """
        if len(values) == 1 and is_wrong_marker(values[0]):
            return WRONG
        if not tokens:
            raise DutiError(
                f"There are no tokens for the tags in {location}. Give the id of a sentence of "
                f"{self.raw_table.name}, or add the column {quote_value(self.token_name)}."
            )
        _check_lengths(tokens, values, location)
        scheme, words = self.scheme, [*map(escape_token, values)]
        has_token = [f"{word}/".startswith(f"{token}/") for token, word in zip(tokens, words, strict=True)]
        if 2 * sum(has_token) >= len(tokens) and not scheme.codes.keys() >= set(words):
            if not all(has_token):
                index = has_token.index(False)
                raise DutiError(
                    f"Expected the token {quote_value(tokens[index])} in {location}; got "
                    f"{quote_value(words[index])}. Change only the tags, as in Ada/B-PER."
                )
            values = [word[len(token) + 1 :] or OUTSIDE for token, word in zip(tokens, words, strict=True)]
        tags = [self._match_tag(escape_tag(value)) for value in values]
        # A tag without a prefix is left for the validator to name.
        is_convertible = all(tag == OUTSIDE or scheme.split_tag(tag)[0] for tag in tags)
        return TaggedSentence(tokens, scheme.normalize_tags(tags) if is_convertible else tags).to_text()

    def _match_tag(self, tag: str) -> str:
        """Return the table's spelling of `tag`, which is matched as leniently as a class name."""
        code = (
            self.scheme.codes[tag] if tag in self.scheme.codes else self._matcher.find_code(tag, default=-1)
        )
        return tag if code < 0 else self.scheme.tags[code]

    @cached_property
    def _matcher(self) -> ClassMatcher:
        return ClassMatcher(self.scheme.tags, False)


def _has_tags(values: list[Any] | None) -> TypeGuard[list[Any]]:
    """Return whether a cell tags all its tokens. Any other sentence is unlabeled."""
    return bool(values) and None not in (values or ())


def read_sentences(raw_table: RawTable, name: str) -> list[list[str]]:
    """Return the escaped tokens of each row of the column `name`."""
    escape = cache(escape_token)  # also makes equal tokens share their memory
    return [[*map(escape, values or ())] for values in SequenceColumn.from_raw_table(raw_table, name).values]


def _join_tokens(sentences: Sequence[list[str]]) -> pl.Series:
    return pl.Series([" ".join(tokens) for tokens in sentences], dtype=pl.String)


def _check_lengths(tokens: Sequence[str], tags: Sequence[Any], location: str) -> None:
    if len(tokens) != len(tags):
        raise DutiError(
            f"The sentence in {location} has {len(tokens):,} tokens and {len(tags):,} "
            f"tags: {quote_value(' '.join(tokens))}. Give one tag for each token."
        )
