"""Time the search for duplicates on generated tables of growing size, and score it on planted leaks.

python benchmarks/leakage.py [--rows 10000 100000 1000000] [--kinds table text vectors]
"""

import argparse
import time

import numpy as np
import polars as pl

from duti.data.leakage.matching import find_duplicate_pairs
from duti.data.leakage.selection import select_reported_pairs
from duti.data.table import load_table

LEAK_COUNT = 200  # the first half are exact copies, and the second half are edited
EDITED_ROWS = slice(-LEAK_COUNT // 2, None)
LATENT_DIMENSIONS, COLUMN_COUNT, VECTOR_DIMENSIONS = 6, 16, 128
VOCABULARY_SIZE, WORDS_PER_TEXT = 50_000, 20


def append_copies(values):
    return np.r_[values, values[:LEAK_COUNT]]


def make_table(row_count, rng):
    """Correlated numbers and a category. An edited copy has one other cell."""
    latent = rng.normal(size=(row_count, LATENT_DIMENSIONS))
    values = latent @ rng.normal(size=(LATENT_DIMENSIONS, COLUMN_COUNT))
    values = append_copies((values + rng.normal(size=values.shape)).round(2))
    values[EDITED_ROWS, 0] += 10
    shops = append_copies(rng.choice(list("abcdefgh"), row_count))
    return pl.DataFrame(values).with_columns(shop=shops), None


def make_texts(row_count, rng):
    """Words with Zipf's frequencies. An edited copy has two other words."""
    words = append_copies((VOCABULARY_SIZE ** rng.random((row_count, WORDS_PER_TEXT))).astype(int))
    words[EDITED_ROWS, :2] += 1
    return pl.DataFrame(words).select(text=pl.format("w{}", pl.concat_str(pl.all(), separator=" w"))), None


def make_vectors(row_count, rng):
    """Vectors around 100 centers. An edited copy has noise added."""
    centers = rng.standard_normal((100, VECTOR_DIMENSIONS), np.float32)
    offsets = rng.standard_normal((row_count, VECTOR_DIMENSIONS), np.float32)
    vectors = append_copies(centers[rng.integers(100, size=row_count)] + offsets)
    vectors[EDITED_ROWS] += 0.2 * offsets[EDITED_ROWS]
    return pl.DataFrame({"kind": ["vector"] * len(vectors)}), vectors


GENERATORS = {"table": make_table, "text": make_texts, "vectors": make_vectors}


def measure_search(kind, row_count):
    """Return one line of the results."""
    rng = np.random.default_rng(0)
    features, vectors = GENERATORS[kind](row_count, rng)
    splits = np.where(np.arange(len(features)) < 0.8 * row_count, "train", "test")
    table = features.with_columns(split=splits, y=rng.choice(["a", "b"], len(features)))
    dataset = load_table(table, "y", embeddings=vectors).dataset
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    pairs = select_reported_pairs(dataset, find_duplicate_pairs(dataset, np.ones(len(table), bool)))
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    planted = pairs.filter(pl.col("row") - pl.col("other") == row_count)
    exact_count = planted["exact"].sum()
    return (
        f"| {kind} | {row_count:,} | {wall_seconds:.1f} | {cpu_seconds:.1f} "
        f"| {2 * exact_count / LEAK_COUNT:.2f} "
        f"| {2 * (len(planted) - exact_count) / LEAK_COUNT:.2f} | {len(pairs) - len(planted)} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--kinds", nargs="+", choices=list(GENERATORS), default=list(GENERATORS))
    arguments = parser.parse_args()
    print("| Data | Rows | Seconds | CPU seconds | Recall, exact | Recall, near | Other pairs |")
    print("|---|---|---|---|---|---|---|")
    for kind in arguments.kinds:
        for row_count in arguments.rows:
            print(measure_search(kind, row_count), flush=True)


if __name__ == "__main__":
    main()
