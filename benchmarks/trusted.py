"""Measure how detection improves with the number of trusted rows, as a Markdown table.

python benchmarks/trusted.py [--rows N] [--seeds N]

Each cell has the mean average precision over the rows that were not verified, and the draws in which the
planted rule was found as a pattern.
"""

import argparse
from itertools import product

import numpy as np
from planted import LABEL, TASKS, generate_with_trusted
from sklearn.metrics import average_precision_score

import duti

TRUSTED_COUNTS = (0, 3, 10, 30, 100, 300)
TRUSTED_KINDS = ("outside", "verified")
COLUMN_COUNT = 10  # eight that determine the true label, and two that define the rule's region
MIN_OVERLAP = 0.5  # the Jaccard index of rows at which a pattern counts as the planted rule


def measure_detection(
    task: str, kind: str, trusted_count: int, row_count: int, seed: int
) -> tuple[float, bool]:
    """Return the average precision of one run, and whether it found the planted rule."""
    train, outside = generate_with_trusted(row_count, task, max(TRUSTED_COUNTS), seed, columns=COLUMN_COUNT)
    # The rows are drawn independently, so the first few are a random sample.
    trusted = (
        outside[:trusted_count] if kind == "outside" else train.trusted[[LABEL]][:trusted_count].reset_index()
    )
    result = duti.debug(
        train.table.reset_index(), LABEL, trusted if trusted_count else None, id="index", task=task
    )

    unverified = slice(trusted_count if kind == "verified" else 0, None)
    precision = average_precision_score(train.is_wrong[unverified], -result.rank[unverified])
    rule_rows = set(np.flatnonzero(train.is_in_pattern))
    row_sets = (set(pattern.rows) for pattern in result.patterns)
    return precision, any(
        len(rule_rows & pattern_rows) >= MIN_OVERLAP * len(rule_rows | pattern_rows)
        for pattern_rows in row_sets
    )


def format_cell(task: str, kind: str, trusted_count: int, row_count: int, seed_count: int) -> str:
    precisions, found = zip(
        *(measure_detection(task, kind, trusted_count, row_count, seed) for seed in range(seed_count)),
        strict=True,
    )
    return f"{np.mean(precisions):.2f}, {sum(found)} of {seed_count}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    cases = list(product(TASKS, TRUSTED_KINDS))
    print(f"Average precision, and draws in which the rule was found, on {options.rows:,} rows:\n")
    print("| Trusted rows |", *(f"{task.title()}, {kind} |" for task, kind in cases))
    print("|---" * (1 + len(cases)) + "|")
    for trusted_count in TRUSTED_COUNTS:
        cells = (format_cell(task, kind, trusted_count, options.rows, options.seeds) for task, kind in cases)
        print(f"| {trusted_count} |", *(f"{text} |" for text in cells), flush=True)
