"""TF-IDF features for free text, from words, word pairs and word stems."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from duti.utils.arrays import Floats, Matrix

# Scripts that put no space between words. Their characters are about a syllable each, or a letter each.
_SYLLABIC_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}"
_ALPHABETIC_SCRIPTS = (
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}\p{Javanese}\p{Balinese}"
)
_UNSPACED_SCRIPTS = _SYLLABIC_SCRIPTS + _ALPHABETIC_SCRIPTS
WORD_CHARACTER = rf"[\w&&[^{_UNSPACED_SCRIPTS}]]"  # `\w` includes combining marks
# A word; or, in a script without spaces, one character with its combining marks.
TOKEN_PATTERN = rf"[\w&&[{_UNSPACED_SCRIPTS}]]\p{{M}}*|{WORD_CHARACTER}+|[?!]"
# A run of the average word length in such a script. Tibetan ends each syllable with U+0F0B.
_UNSPACED_WORD = (
    rf"[{_SYLLABIC_SCRIPTS}]{{2}}|(?:[\p{{L}}&&[{_ALPHABETIC_SCRIPTS}]]\p{{M}}*){{3}}|\u0f0b\w+\u0f0b"
)
STEM_LENGTH = 4  # in letters; a prefix merges a word's inflections in any language
MAX_TERMS = 30_000  # rarer terms add fitting time and no accuracy
MAX_INDEXED_WORDS = 1500  # only the most frequent words can define a sizable pattern
TERM_SAMPLE_SIZES = (100, 20_000)  # the small sample is enough for ordinary text


@dataclass(frozen=True)
class Vocabulary:
    """TF-IDF over the terms that occur in at least two texts.

    A term that occurs c times in a text and in d of the n texts has the weight `(1 + log(c)) * (1 + log((1 +
    n) / (1 + d)))`, and each row is L2-normalized. This equals scikit-learn's
    `TfidfVectorizer(sublinear_tf=True)`, which counts in Python and takes several times as long.
    """

    terms: pl.Series  # one for each column of the matrix
    idf: Floats  # their inverse document frequencies
    word_indices: dict[str, int]  # common single words, and the matrix column of each

    @classmethod
    def from_texts(cls, texts: NDArray[np.object_]) -> "Vocabulary":
        """Fit the terms and their inverse document frequencies on `texts`."""
        terms = (
            _extract_terms(texts)
            .group_by("term")
            .agg(uses=pl.len(), texts=pl.col("row").n_unique())
            .filter(pl.col("texts") > 1)
            .sort("uses", "term", descending=[True, False])
            .head(MAX_TERMS)
            .sort("term")
            .with_row_index("column")
            .collect()
        )
        words = terms.filter(~pl.col("term").str.contains(" "))
        frequent_words = words.sort("texts", descending=True, maintain_order=True).head(MAX_INDEXED_WORDS)
        idf = 1 + np.log((1 + len(texts)) / (1 + terms["texts"].to_numpy()))
        return cls(
            terms["term"], idf.astype(np.float32), dict(frequent_words.select("term", "column").rows())
        )

    def __call__(self, texts: NDArray[np.object_]) -> Matrix:
        """Return a CSR array of shape (texts, terms). A text with no known term is a row of zeros."""
        term_columns = pl.LazyFrame({"term": self.terms}).with_row_index("column")
        rows, columns = (
            _extract_terms(texts).join(term_columns, on="term").select("row", "column").collect().to_numpy().T
        )
        entries = np.ones(len(rows), np.float32), (rows.astype(np.int32), columns.astype(np.int32))
        matrix = sparse.csr_array(entries, shape=(len(texts), len(self.terms)))
        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
        return matrix


def estimate_word_count(texts: Sequence[str]) -> int:
    """Return the approximate number of words in all `texts`, in scripts with or without spaces."""
    series = pl.Series(texts, dtype=pl.String).str
    return int((series.count_matches(r"\S+") + series.count_matches(_UNSPACED_WORD)).sum())


def has_shared_term(texts: NDArray[np.object_]) -> bool:
    """Return whether a term occurs in two of `texts`. Otherwise their `Vocabulary` is empty."""
    samples = (texts[:: len(texts) // size + 1] for size in TERM_SAMPLE_SIZES)
    return any(len(Vocabulary.from_texts(sample).terms) for sample in samples)


def _extract_terms(texts: NDArray[np.object_]) -> pl.LazyFrame:
    """Return the `row` and `term` of each occurrence of a word, word pair or stem.

    Pairs and stems contain a space, which distinguishes them from words. A text's first word is paired with
    the empty string.
    """
    row, word = pl.col("row"), pl.col("term")
    tokens = pl.Series(texts.tolist(), dtype=pl.String).str.to_lowercase().str.extract_all(TOKEN_PATTERN)
    words = pl.DataFrame({"term": tokens}).with_row_index("row").explode("term").drop_nulls().lazy()
    previous_word = pl.when(row == row.shift()).then(word.shift()).otherwise(pl.lit(""))
    stems = words.filter(word.str.len_chars() >= STEM_LENGTH).with_columns(
        word.str.slice(0, STEM_LENGTH) + " "
    )
    return pl.concat([words, words.with_columns(term=previous_word + " " + word), stems])
