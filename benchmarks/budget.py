"""Measure how a fixed number of checks is best divided between a review and an audit.

python benchmarks/budget.py [--budget N] [--rows N] [--tables N] [--draws N]

A review starts with no trusted rows, and answers sheets of `SHEET_ROWS` rows correctly. An audit takes the
rest of the budget. Widths are those of the 90% intervals. All figures are means, as fractions of the table.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from planted import LABEL, generate_planted_table

import duti

SHEET_ROWS = 10
REVIEW_FRACTIONS = (0, 0.2, 1 / 3, 2 / 3, 0.8)


def iter_divisions(seed: int, options: argparse.Namespace) -> Iterator[tuple[int, list[float]]]:
    """Yield each review size with one audit's counts: labels left wrong, and both interval widths."""
    planted = generate_planted_table(options.rows, "classification", seed)
    truth, result, reviewed_count = planted.true_labels, duti.debug(planted.table, LABEL), 0
    for review_size in (round(fraction * options.budget) for fraction in REVIEW_FRACTIONS):
        while reviewed_count < review_size:
            rows = result.to_sheet(min(SHEET_ROWS, review_size - reviewed_count))["id"].to_numpy(int)
            result = result.update({"id": rows, LABEL: truth[rows]})
            reviewed_count += len(rows)
        remaining_count = (result.corrected(accept_flagged=True)[LABEL] != truth).sum()
        for draw_index in range(options.draws):
            audit = result.audit(options.budget - review_size, seed=draw_index)
            measurement = audit.estimate({"id": audit.rows, LABEL: truth[audit.rows]})
            widths = [count.high - count.low for count in (measurement.before, measurement.after)]
            yield review_size, [planted.is_wrong.sum(), remaining_count, *widths]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--budget": 150, "--rows": 2000, "--tables": 4, "--draws": 5}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    counts_by_size = defaultdict(list)
    for seed in range(options.tables):
        for review_size, counts in iter_divisions(seed, options):
            counts_by_size[review_size].append(counts)
    print(
        "| Review | Audit | Wrong, before | Wrong, after | Width, before | Width, after |\n"
        + "|---" * 6
        + "|"
    )
    for review_size, counts in counts_by_size.items():
        cells = " | ".join(f"{mean / options.rows:.1%}" for mean in np.mean(counts, axis=0))
        print(f"| {review_size} | {options.budget - review_size} | {cells} |")
