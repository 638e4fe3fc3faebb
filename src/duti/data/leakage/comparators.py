"""Comparison of pairs of rows, one column at a time.

Each comparator gives two figures for a pair. `distance` runs from 0 for equal values to 1 for unrelated ones.
`evidence` is -log of the probability that a random row is at least as similar, so it adds up over columns.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import polars as pl
from scipy import sparse

from duti.data.dataset import Column
from duti.utils.arrays import Floats, Ints, Mask

SEARCH_DIMENSIONS = 64
QUANTILE_KNOTS = 129  # between knots the quantile is linear, so a tiny difference stays tiny
UNRELATED_QUANTILE_GAP = 0.05  # numbers that are this fraction of the rows apart have distance 1
PROJECTION_FREQUENCIES = (5, 14)  # in radians over the range of a column's quantiles
MAX_DECIMALS = 12
SAMPLE_ROWS = 2000
TOKEN_BUCKETS = 2**18
TOKEN_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\w&&[^\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]+"
# Evidence is `-dimension * log(distance)`. The value only weighs a vector against other columns.
INTRINSIC_DIMENSION = 10
MIN_VECTOR_DISTANCE = 1e-6


class Comparator(Protocol):
    """Compares the values of one column."""

    weight: float  # roughly a value's information in nats; it weighs the column's distance

    def compare(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        """Return the distance and the evidence for each pair of rows."""

    def project(self, rng: np.random.Generator) -> Floats:
        """Return shape (rows, SEARCH_DIMENSIONS), where unrelated rows are about 1 apart."""


class ScalarComparator:
    """Numbers, dates and categories. Missing values are equal to each other."""

    weight = 3.0

    def __init__(self, column: Column, rows: Ints, is_training: Mask) -> None:
        distinct, codes = np.unique(column.values[: len(is_training)], return_inverse=True)
        self._codes = codes[rows]
        self._counts = np.bincount(self._codes, minlength=len(distinct))
        self._quantiles = None if column.kind == "category" else _compute_quantiles(column.values[rows])
        # Good and Turing's estimate of the further rows to expect with a value that was seen once.
        _, singletons, doubletons = np.bincount(np.bincount(codes[is_training]), minlength=3)[:3]
        prior_pairs = (
            1.0 if column.kind == "category" else min(1.0, len(rows) ** 2 * _get_resolution(distinct))
        )
        self._unseen_count = min(1.0, (2 * doubletons + prior_pairs) / max(singletons, 1))

    def compare(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        codes = self._codes[left]
        is_equal = codes == self._codes[right]
        gap = (
            np.ones(1) if self._quantiles is None else np.abs(self._quantiles[left] - self._quantiles[right])
        )
        gap = np.where(is_equal, 0, np.fmin(gap, 1))
        other_count = self._counts[codes] - 1 - (is_equal & (left != right))
        probability = 2 * gap + (other_count + self._unseen_count) / len(self._codes)
        return np.minimum(gap / UNRELATED_QUANTILE_GAP, 1), -np.log(np.minimum(probability, 1))

    def project(self, rng: np.random.Generator) -> Floats:
        if self._quantiles is None:
            return _draw_directions(rng, len(self._counts))[self._codes] * np.float32(0.5**0.5)
        # On circles, distances level off as `compare`'s do, so one edited cell does not hide a duplicate.
        angles = np.outer(self._quantiles, PROJECTION_FREQUENCIES).astype(np.float32)
        coordinates = np.nan_to_num(np.c_[np.cos(angles), np.sin(angles)]) / 2
        return coordinates @ _draw_directions(rng, coordinates.shape[1])


class TextComparator:
    """Texts as sets of words, each weighted by its inverse document frequency. The distance is Dice's."""

    def __init__(self, column: Column, rows: Ints) -> None:
        texts = pl.Series(column.values[rows].tolist(), dtype=pl.String)
        tokens = texts.str.normalize("NFKC").str.to_lowercase().str.extract_all(TOKEN_PATTERN)
        pointers = np.r_[0, tokens.list.len().to_numpy().cumsum(dtype=np.int64)]
        buckets = (
            (tokens.explode().drop_nulls().hash(0) % TOKEN_BUCKETS).cast(pl.Int32).to_numpy(writable=True)
        )
        self._words = sparse.csr_array(
            (np.ones(len(buckets), bool), buckets, pointers), (len(rows), TOKEN_BUCKETS)
        )
        self._words.sum_duplicates()
        document_counts = np.bincount(self._words.indices, minlength=TOKEN_BUCKETS)
        self._information = np.log(len(rows) / document_counts.clip(1)).astype(np.float32)
        self._totals = self._words @ self._information
        self.weight = float(self._totals.mean())

    def compare(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        shared = self._words[left].multiply(self._words[right]) @ self._information
        total = self._totals[left] + self._totals[right]
        return np.divide(total - 2 * shared, total, out=np.zeros_like(total), where=total > 0).clip(0), shared

    def project(self, rng: np.random.Generator) -> Floats:
        directions = _draw_directions(rng, TOKEN_BUCKETS) * np.sqrt(self._information)[:, None]
        return (self._words @ directions) / np.sqrt(2 * self._totals.clip(1e-6))[:, None]


class VectorComparator:
    """Embeddings, by their Euclidean distance relative to that of two random rows."""

    weight = 100.0  # like a paragraph of text, so that an image outweighs its metadata

    def __init__(self, column: Column, rows: Ints) -> None:
        self._values, self._rows = column.values, rows
        random_pairs = np.random.default_rng(0).integers(len(rows), size=(2, SAMPLE_ROWS))
        self._scale = float(self._compute_distances(*random_pairs).mean()) or 1.0

    def compare(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        distance = np.clip(self._compute_distances(left, right) / self._scale, MIN_VECTOR_DISTANCE, 1)
        return distance, -INTRINSIC_DIMENSION * np.log(distance)

    def project(self, rng: np.random.Generator) -> Floats:
        projected = (self._values @ _draw_directions(rng, self._values.shape[1]))[self._rows]
        return (projected - projected.mean(axis=0)) / np.float32(self._scale)

    def _compute_distances(self, left: Ints, right: Ints) -> Floats:
        differences = self._values[self._rows[left]] - self._values[self._rows[right]]
        return np.sqrt((differences * differences).sum(axis=1))


def create_comparators(columns: Sequence[Column], rows: Ints, is_training: Mask) -> list[Comparator]:
    """Return a comparator for each of `columns`. Their row indices count among `rows`, which are distinct."""
    comparators: list[Comparator] = []
    for column in columns:
        if column.kind == "text":
            comparators.append(TextComparator(column, rows))
        elif column.kind == "vector":
            comparators.append(VectorComparator(column, rows))
        else:
            comparators.append(ScalarComparator(column, rows, is_training))
    return comparators


def _compute_quantiles(values: Floats) -> Floats:
    """Return the mid-rank of each of `values` as a fraction, interpolated between knots; NaN if missing."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return np.full(len(values), np.nan)
    knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, QUANTILE_KNOTS).astype(int)])
    ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    return np.where(np.isnan(values), np.nan, np.interp(values, knots, ranks / (2 * len(ordered))))


def _get_resolution(distinct: Floats) -> float:
    """Return the last decimal place of the sorted `distinct` values, over their interquartile range."""
    values = distinct[np.isfinite(distinct)][:: len(distinct) // SAMPLE_ROWS + 1]
    if len(values) < 2:
        return 1.0
    decimals = next(
        (count for count in range(MAX_DECIMALS) if (values.round(count) == values).all()), MAX_DECIMALS
    )
    return 10.0**-decimals / float(np.subtract(*np.quantile(values, [0.75, 0.25])))


def _draw_directions(rng: np.random.Generator, count: int) -> Floats:
    """Return `count` random vectors of about unit length."""
    return rng.standard_normal((count, SEARCH_DIMENSIONS), np.float32) / np.float32(SEARCH_DIMENSIONS**0.5)
