"""Recognition of token tags, which must not be read as a class or as a set of tags."""

import re
from typing import Any

import polars as pl

from duti.errors import DutiError
from duti.io.options import format_option
from duti.io.raw_table import RawTable
from duti.utils.parsing.sequences import split_sequence
from duti.utils.text import INFERENCE_SAMPLE_SIZE, quote_value, to_stripped_text

SPAN_TAG_REGEX = re.compile(r"O|[BIESLUM][-_]\S+")


def reject_token_tags(raw_table: RawTable, name: str) -> None:
    """Raise `DutiError` if the column `name` plainly has a tag for each token of a sentence.

    That is, many cells repeat a member, and either all members are like O and B-PER or another column has
    sequences of the same lengths.
    """
    tags = _sample_sequences(raw_table, name)
    lengths = [*map(len, tags)]
    if 4 * sum(len(set(members)) < len(members) for members in tags) <= len(tags):
        return
    token_names = [
        other
        for other in raw_table.column_names
        if other != name and len(set(lengths)) > 1
        if all(
            n in (0, len(tokens))
            for n, tokens in zip(lengths, _sample_sequences(raw_table, other), strict=True)
        )
    ]
    if token_names or all(SPAN_TAG_REGEX.fullmatch(str(tag)) for members in tags for tag in members):
        raise DutiError(
            f"Column {quote_value(name)} of {raw_table.name} has a tag for each token of a sentence. Give it "
            "as the label, and name the column of tokens with "
            f"{format_option('tokens', next(iter(token_names), 'tokens'))}."
        )


def _sample_sequences(raw_table: RawTable, name: str) -> list[list[Any]]:
    cells = raw_table.get_column(name).gather_every(raw_table.row_count // INFERENCE_SAMPLE_SIZE + 1)
    if not isinstance(cells.dtype, pl.String | pl.List | pl.Array):
        return [[]] * len(cells)
    return [split_sequence(text or "") for text in to_stripped_text(cells)]
