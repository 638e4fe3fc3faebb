"""Tables of unusual shapes, each of which stresses the run time of a different component."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from planted import LABEL, generate_planted_table
from scipy import sparse

TRUSTED_COUNT = 100
Arguments = tuple[Any, Any, Any]  # the first three of `duti.debug`


def _split_trusted(
    table: pd.DataFrame, true_labels: np.ndarray, trusted_count: int = TRUSTED_COUNT
) -> Arguments:
    return table[trusted_count:], LABEL, table[:trusted_count].assign(**{LABEL: true_labels[:trusted_count]})


def _generate_numeric(
    row_count: int, trusted_count: int = TRUSTED_COUNT, task: str = "classification", **shape: int
) -> Arguments:
    data = generate_planted_table(row_count + trusted_count, task, 0, **shape)
    return _split_trusted(data.table, data.true_labels, trusted_count)


def _generate_many_levels(row_count: int) -> Arguments:
    data = generate_planted_table(row_count + TRUSTED_COUNT, "classification", 0)
    shops = np.random.default_rng(0).permutation(row_count + TRUSTED_COUNT) % (row_count // 3)
    return _split_trusted(data.table.assign(shop=[f"shop{number}" for number in shops]), data.true_labels)


def _sample_word_ids(true_labels: np.ndarray, length: int, vocabulary_size: int) -> np.ndarray:
    """Return Zipf-distributed word ids of shape (rows, `length`), a third of which depend on the class."""
    rng = np.random.default_rng(0)
    words = rng.zipf(1.2, (len(true_labels), length)) % (vocabulary_size // 4)
    return 4 * words + np.where(rng.random(words.shape) < 1 / 3, 1 + true_labels[:, None], 0)


def _generate_texts(row_count: int) -> Arguments:
    data = generate_planted_table(row_count + TRUSTED_COUNT, "classification", 0)
    texts = [
        " ".join(f"w{word}" for word in row)
        for row in _sample_word_ids(data.true_labels, 30, 40_000).tolist()
    ]
    return _split_trusted(data.table[["source", LABEL]].assign(text=texts), data.true_labels)


def _generate_embeddings(row_count: int) -> Arguments:
    data, rng = (
        generate_planted_table(row_count + TRUSTED_COUNT, "classification", 0),
        np.random.default_rng(0),
    )
    vectors = data.table.filter(like="x").to_numpy(np.float32) @ rng.standard_normal((19, 768), np.float32)
    vectors += rng.standard_normal(vectors.shape, np.float32)
    return _split_trusted(data.table[["source", LABEL]].assign(vector=list(vectors)), data.true_labels)


def _generate_sparse(row_count: int) -> Arguments:
    data, width = generate_planted_table(row_count + TRUSTED_COUNT, "classification", 0), 100_000
    words = _sample_word_ids(data.true_labels, 50, width)
    entries = np.ones(words.size), (np.arange(words.size) // 50, words.ravel())
    matrix = sparse.csr_array(entries, shape=(len(words), width))
    return (
        matrix[TRUSTED_COUNT:],
        data.table[LABEL][TRUSTED_COUNT:],
        (matrix[:TRUSTED_COUNT], data.true_labels[:TRUSTED_COUNT]),
    )


# Each shape's full row count, and a function that generates it with any row count.
SHAPES: dict[str, tuple[int, Callable[[int], Arguments]]] = {
    "50 rows": (50, lambda _: _generate_numeric(50, trusted_count=10)),
    "20 columns, classes": (100_000, _generate_numeric),
    "20 columns, numbers": (100_000, lambda row_count: _generate_numeric(row_count, task="regression")),
    "5,000 columns": (4000, lambda row_count: _generate_numeric(row_count, columns=5000)),
    "100 classes": (100_000, lambda row_count: _generate_numeric(row_count, classes=100)),
    "a category with 100,000 values": (300_000, _generate_many_levels),
    "100,000 texts": (100_000, _generate_texts),
    "768-wide embeddings": (100_000, _generate_embeddings),
    "a sparse matrix, 100,000 wide": (100_000, _generate_sparse),
    "10,000 trusted rows": (
        100_000,
        lambda row_count: _generate_numeric(row_count, trusted_count=row_count // 10),
    ),
}
