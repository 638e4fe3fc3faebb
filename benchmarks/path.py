"""Measure `correction_path`: on the paper's toy problems, and against one scikit-learn fit of its learner.

python benchmarks/path.py [--rows N] [--columns D] [--classes K ...]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score

from duti import correction_path

DRAWS_PER_BATCH, BATCH_COUNT = 40, 5  # one batch's mean on Harry Potter has a standard error of .014
TRUSTED_ROW_COUNT, BUDGET_FRACTION, LAM = 100, 0.05, 1e-3
# The paper's binary form at lam = 1e-3 is the two-class softmax at twice that.
HARRY_OPTIONS = {"loss": "softmax", "sigma": 0.5, "lam": 2e-3}
SINE_OPTIONS = {"intercept": False, "sigma": 0.7, "lam": 3.8e-6}


def time_call(function: Callable[[], Any], repeat_count: int = 1) -> tuple[float, float, Any]:
    """Return the shortest wall time of `function`, that call's CPU time, and the result."""
    times = []
    for _ in range(repeat_count):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        result = function()
        times.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
    return *min(times), result


def generate_harry_potter(rng: np.random.Generator) -> tuple[tuple[Any, ...], np.ndarray]:
    """Return the path's arguments and the error mask. The educated are hired, except some of low heritage."""
    X = (np.indices((10, 10)).reshape(2, -1).T + 0.5) / 10 + rng.normal(0, 0.03, (100, 2))
    is_qualified = X[:, 1] > 0.5
    is_wrong = is_qualified & (X[:, 0] < 0.5 - np.sqrt(np.abs(X[:, 1] - 0.5)) / 2)
    return (X, is_qualified & ~is_wrong, [[0.3, 0.4], [0.2, 0.6]], [False, True]), is_wrong


def generate_sine(rng: np.random.Generator) -> tuple[tuple[Any, ...], np.ndarray]:
    """Return the path's arguments and the error mask for a noisy sine wave with its second peak negated."""
    x = np.linspace(0.02, 2, 100)
    y = np.sin(2 * np.pi * x) + rng.normal(0, 0.1, 100)
    is_wrong = (x > 1.01) & (x < 1.81) & (y > 0)
    x_trusted = rng.uniform(0, 0.05, 3) + np.linspace(0.9, 1.1, 3)
    return (x, np.where(is_wrong, -y, y), x_trusted, np.sin(2 * np.pi * x_trusted)), is_wrong


def measure_toy_problem(
    generate: Callable[[np.random.Generator], Any], options: dict[str, Any], batch_count: int
) -> None:
    """Print the mean average precision and time of the path over random draws of a toy problem."""
    rng, measurements = np.random.default_rng(2018), []
    for _ in range(batch_count * DRAWS_PER_BATCH):
        arguments, is_wrong = generate(rng)
        wall_seconds, cpu_seconds, path = time_call(partial(correction_path, *arguments, **options))
        precision = average_precision_score(is_wrong, -np.argsort(path.ranking))
        measurements.append((precision, wall_seconds, cpu_seconds, path.converged))
    means = np.reshape(measurements, (batch_count, DRAWS_PER_BATCH, -1)).mean(axis=1)
    precision, wall_seconds, cpu_seconds, converged = means.mean(axis=0)
    print(
        f"{generate.__name__.removeprefix('generate_')}, sigma={options['sigma']}, lam={options['lam']}: "
        f"mean average precision {precision:.3f} "
        f"(by batch of {DRAWS_PER_BATCH} draws: {means[:, 0].round(3)}), "
        f"{wall_seconds:.3f} s each ({cpu_seconds:.3f} s of processor time), {converged:.0%} converged"
    )


def generate_table(
    row_count: int, column_count: int, class_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return normal features, true labels from a noisy linear model, and labels with 5% systematic errors."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    scores = X @ rng.normal(size=(column_count, max(class_count, 1))) / np.sqrt(column_count)
    if class_count:
        truth = (4 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        in_region = X[:, 0] > np.quantile(X[:, 0], max(1 - BUDGET_FRACTION * class_count, 0))
        return X, truth, np.where(in_region & (truth == 0), 1, truth)
    truth = scores[:, 0] + rng.normal(0, 0.3, row_count)
    return X, truth, truth + 2 * (X[:, 0] > np.quantile(X[:, 0], 1 - BUDGET_FRACTION))


def measure_large_table(row_count: int, column_count: int, class_count: int) -> None:
    """Print the time of a linear path, in seconds and in scikit-learn fits, for fixed and selected `lam`."""
    X, truth, given = generate_table(row_count + TRUSTED_ROW_COUNT, column_count, class_count)
    train, trusted = (X[:row_count], given[:row_count]), (X[row_count:], truth[row_count:])
    # With two classes scikit-learn keeps one logit, which halves the penalty's weight.
    baseline = (
        LogisticRegression(C=(2 if class_count == 2 else 1) / (row_count * LAM))
        if class_count
        else Ridge(row_count * LAM)
    )
    fit_wall_seconds, fit_cpu_seconds, _ = time_call(partial(baseline.fit, *train), repeat_count=3)
    loss, name = ("softmax", f"softmax, {class_count} classes") if class_count else ("squared", "squared")
    run_path = partial(
        correction_path, *train, *trusted, loss=loss, kernel="linear", budget=int(BUDGET_FRACTION * row_count)
    )
    for lam in (LAM, None):
        wall_seconds, cpu_seconds, path = time_call(partial(run_path, lam=lam))
        print(
            f"{name}, {row_count:,} x {column_count}, lam={lam}: "
            f"{wall_seconds:.2f} s against {fit_wall_seconds:.2f} s, "
            f"{wall_seconds / fit_wall_seconds:.1f} fits "
            f"({cpu_seconds / fit_cpu_seconds:.1f} by processor time); "
            f"{len(path.gammas)} rounds, {path.flagged.sum():,} flagged, converged: {path.converged}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=300)
    parser.add_argument("--classes", type=int, nargs="*", default=[0, 2, 3, 10], help="0 is regression")
    arguments = parser.parse_args()
    for generate, options in ((generate_harry_potter, HARRY_OPTIONS), (generate_sine, SINE_OPTIONS)):
        measure_toy_problem(generate, options, BATCH_COUNT)
        measure_toy_problem(generate, options | {"sigma": None, "lam": None}, batch_count=1)
    for class_count in arguments.classes:
        measure_large_table(arguments.rows, arguments.columns, class_count)
