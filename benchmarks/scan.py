"""Compare the cost of a scan of 20 columns with that of one check. Prints a Markdown table.

python benchmarks/scan.py [--rows N ...]

One source has one column in another unit. The times are CPU seconds, over all threads.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from planted import LABEL, generate_planted_table
from speed import WARM_UP_ROWS, print_table

import duti

VERIFIED_COUNT = 60
HEADER = "Rows | Verified | One check | Scan | Ratio | Wrong cells flagged | Other cells flagged"


def measure_cpu_seconds(function: Callable[[], object]) -> tuple[float, object]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def compare_costs(row_count: int, verified_count: int) -> list[str]:
    true = generate_planted_table(row_count, "regression", seed=0, columns=19).trusted.assign(
        id=range(row_count)
    )
    true["x0"] += 10
    is_wrong = (true["source"] == "phone").to_numpy()
    table = true.assign(x0=true["x0"] * np.where(is_wrong, 100, 1))
    trusted = true[:verified_count] if verified_count else None
    label_rows = None if trusted is None else trusted[["id", LABEL]]
    check_seconds, _ = measure_cpu_seconds(partial(duti.debug, table, LABEL, label_rows, id="id"))
    scan_seconds, scan = measure_cpu_seconds(partial(duti.scan, table, trusted, id="id"))
    found_count = (scan.results["x0"].flagged & is_wrong).sum()
    return [
        f"{row_count:,}",
        str(verified_count),
        f"{check_seconds:.1f} s",
        f"{scan_seconds:.1f} s",
        f"{scan_seconds / check_seconds:.1f}",
        f"{found_count:,} of {is_wrong.sum():,}",
        f"{scan.summary.flagged_count - found_count:,}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 100_000, 1_000_000])
    row_counts = parser.parse_args().rows
    compare_costs(WARM_UP_ROWS, VERIFIED_COUNT)
    print_table(HEADER, (compare_costs(rows, count) for rows in row_counts for count in (VERIFIED_COUNT, 0)))
