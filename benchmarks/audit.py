"""Measure the coverage of an audit's 90% interval, and its width relative to a simple random sample's.

python benchmarks/audit.py [--rows N] [--tables N] [--draws N] [--size N]

Each table is audited with the real detector's output and with two degraded versions of it. The simple random
sample's width is that of the normal interval at the true rate, with the finite-population correction.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from planted import LABEL, TASKS, generate_with_trusted
from scipy import stats

import duti
from duti.audit.audit import Audit, draw_row_sample
from duti.data.labels.plausibility import LABEL_RELATIVE_TOLERANCE


def iter_detector_outputs(
    result: duti.Result, wrong: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each detector's name, error probabilities and corrected labels."""
    rng = np.random.default_rng(0)
    given, corrected = result.table.dataset.given, result.compute_corrected_labels()
    yield "duti", result.probability, corrected
    yield "random", rng.permutation(result.probability), given
    is_hidden = wrong & (rng.random(len(wrong)) < 0.5)
    yield "blind to half the errors", result.probability * ~is_hidden, np.where(is_hidden, given, corrected)


def iter_audit_results(
    task: str, seed: int, options: argparse.Namespace
) -> Iterator[tuple[str, list[float]]]:
    """Yield each audit's detector name, coverage before and after the fixes, and relative width."""
    train, trusted = generate_with_trusted(options.rows, task, seed=seed)
    result = duti.debug(train.table, LABEL, trusted, task=task)
    table, truth = result.table.encode_labels(train.true_labels)
    wrong_count, sample_size = train.is_wrong.sum(), options.size
    sample_std = stats.hypergeom.std(options.rows, wrong_count, sample_size)
    simple_width = 2 * stats.norm.ppf(0.95) * sample_std * options.rows / sample_size
    for name, probability, corrected in iter_detector_outputs(result, train.is_wrong):
        tolerance = LABEL_RELATIVE_TOLERANCE * (corrected != table.dataset.given) * (task == "regression")
        remaining_count = (np.abs(corrected - truth) > tolerance * np.abs(truth)).sum()
        for draw_index in range(options.draws):
            design = draw_row_sample(
                table.dataset, probability, corrected, sample_size, seed * options.draws + draw_index
            )
            measurement = Audit(table, corrected, design).measure(truth[design.rows])
            before, after = measurement.before, measurement.after
            width = (before.high - before.low) / simple_width
            yield (
                name,
                [before.low <= wrong_count <= before.high, after.low <= remaining_count <= after.high, width],
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--rows": 4000, "--tables": 4, "--draws": 100, "--size": 200}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    print("| Task | Detector | Covered, before | Covered, after | Median width |\n" + "|---" * 5 + "|")
    for task in TASKS:
        results = defaultdict(list)
        for seed in range(options.tables):
            for name, row in iter_audit_results(task, seed, options):
                results[name].append(row)
        for name, rows in results.items():
            before, after, widths = np.transpose(rows)
            print(f"| {task} | {name} | {before.mean():.0%} | {after.mean():.0%} | {np.median(widths):.2f} |")
