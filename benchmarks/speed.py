"""Time duti, beside cleanlab where they do the same job. Prints Markdown tables.

python benchmarks/speed.py [SECTION ...] [--rows N ...] [--scale FRACTION] [--threads N]

Each figure comes from a fresh process with the same threads. Peak memory is that whole process's, the
table included.
"""

import argparse
import io
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from planted import LABEL, TASKS, generate_with_trusted
from shapes import SHAPES
from sklearn.metrics import average_precision_score

import duti
from duti.cli.main import main

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
WARM_UP_ROWS = 500  # a first small run keeps imports out of the time
REPEAT_COUNT = 5


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _call_with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of `function` in a new process, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_call_with_peak_memory, function, *arguments).result()


def print_table(header: str, rows: Iterable[list[str]]) -> None:
    print(f"\n| {header} |\n|{'---|' * len(header.split('|'))}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def time_command(*arguments: Any) -> float:
    """Return the seconds that a duti command takes."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        seconds, status = time_call(main, [str(argument) for argument in arguments])
    if status:
        raise RuntimeError(errors.getvalue())
    return seconds


def compute_duti_scores(train: pd.DataFrame, trusted: pd.DataFrame, task: str) -> np.ndarray:
    return -duti.debug(train, LABEL, trusted, task=task).rank


def time_ranking(use_duti: bool, rows: int, task: str) -> tuple[float, float]:
    if use_duti:
        compute_suspicion_scores = compute_duti_scores
    else:
        from peer import compute_suspicion_scores
    for size in (WARM_UP_ROWS, rows):
        train, trusted = generate_with_trusted(size, task)
        seconds, scores = time_call(compute_suspicion_scores, train.table, trusted, task)
    return seconds, average_precision_score(train.is_wrong, scores)


def compare_with_peer(options: argparse.Namespace) -> None:
    def measure_row(rows: int, task: str) -> list[str]:
        runs = [run_in_subprocess(time_ranking, use_duti, rows, task) for use_duti in (True, False)]
        (seconds, precision), memory = np.transpose([run[0] for run in runs]), [run[1] for run in runs]
        return [
            f"{rows:,} x 20, {task}",
            *(f"{each:.2f} s" for each in seconds),
            f"{seconds[1] / seconds[0]:.1f}x",
            *(f"{each:.2f} GB" for each in memory),
            *(f"{each:.3f}" for each in precision),
        ]

    header = "Table | duti | cleanlab | Speed-up | duti's memory | cleanlab's | duti's AP | cleanlab's"
    print_table(header, (measure_row(rows, task) for rows in options.rows for task in TASKS))


def time_reranking(result: duti.Result) -> list[float]:
    """Return the median seconds to rank again after a predicted verdict, and after an unexpected one."""
    times, least_suspect_row = [], int(result.rank.argmax())
    for _ in range(REPEAT_COUNT):
        row = int(np.where(result.findings.settled, np.inf, result.rank).argmin())
        seconds, result = time_call(
            result.update, pd.DataFrame({"id": [row], LABEL: [result.suggested[row]]})
        )
        times.append(seconds)
    return [
        float(np.median(times)),
        time_call(result.update, pd.DataFrame({"id": [least_suspect_row], LABEL: [duti.WRONG]}))[0],
    ]


def time_interfaces(shape: str, rows: int) -> list[float]:
    train, label, trusted = SHAPES[shape][1](rows)
    duti.debug(generate_with_trusted(WARM_UP_ROWS, TASKS[0])[0].table, LABEL).to_html()
    seconds, result = time_call(duti.debug, train, label, trusted)
    times = [seconds, time_call(result.to_html)[0], *time_reranking(result)]
    if not isinstance(train, pd.DataFrame):  # no file holds a sparse matrix
        return times
    del result
    with tempfile.TemporaryDirectory() as name:
        table, trusted_path, out = (Path(name) / file for file in ("train.parquet", "trusted.parquet", "out"))
        train.to_parquet(table, index=False)
        trusted.to_parquet(trusted_path, index=False)
        times.append(time_command("check", table, "--label", label, "--trusted", trusted_path, "--out", out))
        return [*times, time_command("apply", out, "--out", out / "fixed.parquet", "--accept-flagged")]


def time_shapes(options: argparse.Namespace) -> None:
    def measure_row(shape: str) -> list[str]:
        rows = max(int(SHAPES[shape][0] * options.scale), min(SHAPES[shape][0], WARM_UP_ROWS))
        times, memory = run_in_subprocess(time_interfaces, shape, rows)
        cells = [f"{seconds:.2f} s" for seconds in times]
        return [shape, f"{rows:,}", *cells, *["-"] * (6 - len(cells)), f"{memory:.2f} GB"]

    header = (
        "Shape | Rows | `debug` | Report | Re-rank | After a surprise | `duti check` | `duti apply` | Memory"
    )
    print_table(header, (measure_row(shape) for shape in SHAPES if options.shape in shape))


def time_startup(_: argparse.Namespace) -> None:
    def measure_row(name: str, code: str) -> list[str]:
        times = [
            time_call(subprocess.check_output, [sys.executable, "-c", code])[0] for _ in range(REPEAT_COUNT)
        ]
        return [name, f"{np.median(times):.2f} s"]

    codes = {
        "`import duti`": "import duti",
        "`duti --help`": "from duti.cli.main import main; main(['--help'])",
    }
    print_table(
        f"Start-up, Python's own included | Median of {REPEAT_COUNT}",
        (measure_row(*pair) for pair in codes.items()),
    )


SECTIONS = {"peer": compare_with_peer, "shapes": time_shapes, "import": time_startup}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all when left out")
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 100_000, 1_000_000], help="for peer")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of their rows for shapes")
    parser.add_argument("--shape", default="", help="only the shapes whose names hold this text")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(arguments.threads)))
    print(
        f"{arguments.threads} threads on {os.cpu_count()} {platform.machine()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}"
    )
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](arguments)
