"""Sentences as flat arrays with one element per token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from duti.utils.arrays import Ints

UNKNOWN = -1  # the tag code of a token that has no given, or no verified, tag


@dataclass(frozen=True, eq=False)
class SentenceIndex:
    """The sentence boundaries in arrays that have one element per token."""

    lengths: Ints

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def sentence_indices(self) -> Ints:
        """The sentence of each token."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def positions(self) -> Ints:
        """The index of each token in its sentence."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    def select(self, sentences: Ints) -> tuple["SentenceIndex", Ints]:
        """Return the index of only `sentences`, and the indices of their tokens."""
        selected = SentenceIndex(self.lengths[sentences])
        return selected, np.repeat(self.starts[sentences], selected.lengths) + selected.positions

    def shift(self, values: Ints, offset: int, fill_value: int) -> Ints:
        """Return the value of the token `offset` positions later, or `fill_value` outside the sentence."""
        positions = self.positions + offset
        is_inside = (positions >= 0) & (positions < np.repeat(self.lengths, self.lengths))
        return np.where(is_inside, np.roll(values, -offset), fill_value)

    def sum_by_sentence(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.sentence_indices, values, len(self.lengths))

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the part of `values` that belongs to each sentence."""
        return np.split(values, self.starts[1:])

    def split_batches(self, token_count: int) -> list[Ints]:
        """Return consecutive sentences in batches of about `token_count` tokens."""
        return np.split(np.arange(len(self.lengths)), np.flatnonzero(np.diff(self.starts // token_count)) + 1)


@dataclass(frozen=True, eq=False)
class Corpus:
    """The tokens of all sentences."""

    index: SentenceIndex
    words: list[str]  # the distinct tokens
    word_indices: Ints  # into `words`, for each token

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sequence[str]]) -> "Corpus":
        codes: dict[str, int] = {}
        indices = (codes.setdefault(token, len(codes)) for tokens in sentences for token in tokens)
        word_indices = np.fromiter(indices, np.int32)
        return cls(SentenceIndex(np.array([len(tokens) for tokens in sentences])), list(codes), word_indices)

    @cached_property
    def duplicate_groups(self) -> Ints:
        """For each sentence, an index that is equal for sentences with the same tokens."""
        keys = [indices.tobytes() for indices in self.index.split(self.word_indices)]
        return pl.Series(keys).rank("dense").to_numpy().astype(int) - 1

    def encode_words(self, values: Sequence[str]) -> Ints:
        """Return a code for each token, equal where `values`, one for each of `words`, are equal."""
        return (pl.Series(values, dtype=pl.String).rank("dense").to_numpy() - 1).astype(np.int32)[
            self.word_indices
        ]
