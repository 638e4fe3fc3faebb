"""The features of tokens: indicators of their spelling and context, and whitened contextual vectors."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from duti.label_types.tokens.model.corpus import Corpus
from duti.utils.arrays import Floats, Ints, Matrix

MAX_DIMENSIONS = 384  # principal components of the vectors; more add little accuracy
MAX_COVARIANCE_TOKENS = 20_000
BATCH_TOKENS = 100_000  # bounds the memory of temporary arrays


@dataclass(frozen=True, eq=False)
class IndicatorFeatures:
    """One-hot features: each token has exactly one column in each group."""

    columns: Ints  # shape (tokens, groups)
    column_count: int

    @classmethod
    def from_groups(cls, groups: Iterator[Ints] | Sequence[Ints]) -> "IndicatorFeatures":
        """Encode each token's nonnegative code in each of `groups`. Codes that occur once share a column."""
        columns, column_count = [], 0
        for codes in groups:
            is_repeated = np.bincount(codes) > 1
            columns.append((column_count + is_repeated.cumsum() * is_repeated).astype(np.int32)[codes])
            column_count += int(is_repeated.sum()) + 1
        return cls(np.column_stack(columns), column_count)

    def build_matrix(self, tokens: Ints) -> Matrix:
        """Return the sparse features of `tokens`, shape (tokens, columns)."""
        columns = self.columns[tokens]
        row_starts = np.arange(len(tokens) + 1) * columns.shape[1]
        values = np.ones(columns.size, np.float32)
        return sparse.csr_array((values, columns.ravel(), row_starts), (len(tokens), self.column_count))


def describe_shape(word: str) -> str:
    """Return the classes of the characters of `word`, without repetitions.

    >>> describe_shape("McCoy-22")
    'XxXx-9'
    """
    classes = ("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word)
    return re.sub(r"(.)\1+", r"\1", "".join(classes))


def combine_codes(first: Ints, second: Ints) -> Ints:
    """Return a dense code for each distinct pair of nonnegative codes."""
    return np.unique(first.astype(np.int64) * (second.max() + 1) + second, return_inverse=True)[1]


def list_lexical_groups(corpus: Corpus) -> Iterator[Ints]:
    """Yield codes for the word, its affixes and its shape, and for the words and shapes around it."""
    lowercase = [word.lower() for word in corpus.words]
    words, shapes = corpus.encode_words(lowercase), corpus.encode_words([*map(describe_shape, corpus.words)])

    def shift_codes(codes: Ints, offset: int) -> Ints:
        return corpus.index.shift(codes + 1, offset, 0)

    yield corpus.word_indices
    yield from (shift_codes(words, offset) for offset in (-2, -1, 0, 1, 2))
    yield from (shift_codes(shapes, offset) for offset in (-2, -1, 0, 1, 2))
    yield from (corpus.encode_words([word[-length:] for word in lowercase]) for length in (2, 3, 4))
    yield from (corpus.encode_words([word[:length] for word in lowercase]) for length in (3, 5))
    for offset in (-1, 1):
        yield combine_codes(shapes, shift_codes(shapes, offset))
        yield combine_codes(shapes, shift_codes(words, offset))
        yield shift_codes(corpus.encode_words([word[-3:] for word in lowercase]), offset)
    # A capitalized word that is written in lower case elsewhere is rarely a name.
    is_lowercase = np.array([word.islower() for word in corpus.words])[corpus.word_indices]
    has_lowercase_form = np.bincount(words, is_lowercase)[words] > 0
    yield combine_codes(shapes, 2 * has_lowercase_form + (corpus.index.positions == 0))


def whiten_vectors(vectors: Floats) -> Floats:
    """Return the leading principal components of `vectors`, shape (tokens, dimensions), in half precision.

    The columns are standardized first, since a few dimensions of a transformer dominate its variance.
    """
    sample = vectors[:: len(vectors) // MAX_COVARIANCE_TOKENS + 1].astype(np.float32)
    mean, deviation = sample.mean(axis=0), sample.std(axis=0) + 1e-6
    sample = (sample - mean) / deviation
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances, axes = variances[-MAX_DIMENSIONS:].clip(1e-6), axes[:, -MAX_DIMENSIONS:]
    # Halfway between no scaling and unit variances, so that a ridge penalty favors the leading components.
    scales = variances**-0.25 / np.sqrt(np.sqrt(variances).sum())
    projection = axes * scales / deviation[:, None]
    batches = np.split(vectors, range(BATCH_TOKENS, len(vectors), BATCH_TOKENS))
    return np.concatenate([((batch - mean) @ projection).astype(np.float16) for batch in batches])


def list_given_tag_groups(corpus: Corpus, given: Ints, outside_code: int) -> Iterator[Ints]:
    """Yield codes for the given tags of the token and of its neighbors, and for the tag with the word."""
    index, codes, is_tagged = corpus.index, given + 1, (given != outside_code).astype(int)
    previous, following = (index.shift(codes + 1, offset, 0) for offset in (-1, 1))
    shapes, words = (
        corpus.encode_words([*map(convert, corpus.words)]) for convert in (describe_shape, str.lower)
    )
    yield from (codes, previous, following)
    yield from (index.shift(is_tagged, offset, 2) for offset in (-2, -1, 1, 2))
    yield from (combine_codes(codes, other) for other in (previous, following, shapes, words))
    # An annotator may have skipped the whole sentence.
    yield (index.sum_by_sentence(is_tagged) == 0).astype(int)[index.sentence_indices]
