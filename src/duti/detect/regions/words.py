"""The condition that a text column contains a word."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.data.features.vocabulary import WORD_CHARACTER
from duti.detect.regions.base import Condition, Scanner, build_fixed_scanner, compute_column_log_prior
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Mask
from duti.utils.text import quote_value

MAX_SEPARATORS = 30  # distinct characters next to the word; in SQL, each needs a nested replace()


@dataclass(frozen=True)
class HasWordCondition(Condition):
    """The text in `column` contains `word` as a whole word, in any case."""

    column: str
    word: str
    feature_index: int  # the word's column in `FeatureMatrices.sparse_inputs`
    log_prior: float = field(compare=False)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.column,)

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        return batch.features.sparse_inputs[:, [self.feature_index]].toarray()[:, 0] != 0

    def describe(self) -> str:
        return f"{self.column} has the word {quote_value(self.word)}"

    def to_sql(self, dataset: Dataset) -> str | None:
        """Return a LIKE predicate, since SQLite has no regular expressions.

        Each character that is next to the word anywhere in `dataset` is first replaced by a space.
        """
        if not (self.word.isascii() and self.word.isalnum()):  # SQLite's lower() handles only ASCII
            return None
        texts = pl.Series(sql.get_column(dataset, self.column).values.tolist(), dtype=pl.String)
        texts = texts.str.to_lowercase()
        padded = " " + texts.filter(texts.str.contains(self.word, literal=True)) + " "
        # A token is a whole word or one other character.
        tokens = padded.str.extract_all(rf"(?s){WORD_CHARACTER}+|.").explode().drop_nulls()
        is_word = tokens == self.word
        separators = set(tokens.filter(is_word.shift(1) | is_word.shift(-1)).unique()) - {" "}
        if len(separators) > MAX_SEPARATORS:
            return None
        expression = f"lower({sql.quote_column(dataset, self.column)})"
        for separator in sorted(separators):
            expression = f"replace({expression}, {sql.format_literal(separator)}, ' ')"
        return f"(' ' || {expression} || ' ') LIKE '% {self.word} %'"


def build_scanner(sample: TrainingSample, surprise: Floats) -> Scanner:
    """Return a scanner with one candidate for each word in the encoder's vocabulary."""
    word_indices = sample.encoder.word_indices
    conditions: list[Condition] = []
    for (name, word), index in word_indices.items():
        log_prior = compute_column_log_prior(sample, sample.columns[name]) - np.log(len(word_indices))
        conditions.append(HasWordCondition(name, word, index, log_prior))
    has_word = sample.features.sparse_inputs[:, list(word_indices.values())] != 0
    return build_fixed_scanner(conditions, has_word.T.astype(np.float32))
