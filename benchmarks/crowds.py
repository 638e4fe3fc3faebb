"""Benchmarks of votes and tags on generated tables: speed, and coverage of the audit. Prints Markdown.

python benchmarks/crowds.py [SECTION ...] [--votes N ...] [--rows N ...] [--threads N]

The section `votes` needs crowd-kit. Each time is measured in a fresh process, after a small warm-up run that
excludes import time. The command's time includes reading a CSV file and writing the output directory.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from speed import THREAD_VARIABLES, print_table, run_in_subprocess, time_call, time_command

import duti
from duti.findings.types import Estimate

VOTE_COLUMNS = {"label": "label", "id": "task", "annotator": "worker"}  # as crowd-kit names them
VOTES_PER_ITEM, CLASS_COUNT = 5, 5
TAG_COUNT, FEATURE_COUNT = 50, 20
WARM_UP_ROWS = 1000
GOLD_STEP = 20  # one item in this many is gold


def make_votes(
    vote_count: int, is_regression: bool = False, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return votes and true labels. A few annotators cast most votes, and an item's errors correlate."""
    rng = np.random.default_rng(seed)
    item_count, annotator_count = vote_count // VOTES_PER_ITEM, max(vote_count // 200, 20)
    activity = rng.lognormal(0, 1.5, annotator_count)
    task = np.repeat(np.arange(item_count), VOTES_PER_ITEM)
    worker = rng.choice(annotator_count, vote_count, p=activity / activity.sum())
    skill, truth = rng.gamma(4, 0.6, annotator_count)[worker], rng.integers(0, CLASS_COUNT, item_count)
    if is_regression:
        truth = truth + rng.random(item_count).round(2)
        label = ((truth + rng.normal(0, 0.3, item_count))[task] + rng.normal(0, 1.2 / skill)).round(2)
    else:
        evidence = (np.eye(CLASS_COUNT)[truth] + rng.normal(0, 0.25, (item_count, CLASS_COUNT)))[task]
        label_bias = rng.normal(0, 0.5, (annotator_count, CLASS_COUNT))[worker]
        label = (skill[:, None] * evidence + label_bias + rng.gumbel(size=evidence.shape)).argmax(axis=1)
    table = pd.DataFrame({"task": task, "worker": worker, "label": label}).drop_duplicates(["task", "worker"])
    return table.reset_index(drop=True), pd.DataFrame({"task": range(item_count), "label": truth})


def make_tags(row_count: int, tag_count: int = TAG_COUNT, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table in which a tenth of the tags are omitted and a few added, and each row's true tags."""
    rng, names = np.random.default_rng(seed), [f"tag_{index}" for index in range(tag_count)]
    x = rng.normal(size=(row_count, FEATURE_COUNT))
    scores = x @ rng.normal(size=(FEATURE_COUNT, tag_count)) + rng.logistic(size=(row_count, tag_count))
    truth = scores > rng.uniform(4, 9, tag_count)
    given = rng.random(truth.shape) < np.where(truth, 0.9, 0.003)
    table = pd.DataFrame(x.round(3)).add_prefix("x").join(pd.DataFrame(given * 1, columns=names))
    ids = range(row_count)
    return table.assign(id=ids), pd.DataFrame(truth * 1, columns=names).assign(id=ids)


def time_check(table: pd.DataFrame, trusted: pd.DataFrame, *flags: str) -> float:
    """Return the seconds that `duti check` takes on these tables, saved as CSV."""
    with tempfile.TemporaryDirectory() as directory:
        train_path, trusted_path = Path(directory, "train.csv"), Path(directory, "trusted.csv")
        table.to_csv(train_path, index=False)
        trusted.to_csv(trusted_path, index=False)
        output_directory = Path(directory, "out")
        return time_command("check", train_path, "--trusted", trusted_path, "--out", output_directory, *flags)


def aggregate_with_duti(table: pd.DataFrame, gold: pd.DataFrame) -> pd.Series:
    return duti.debug(table, trusted=gold, **VOTE_COLUMNS).consensus.set_index("id")["label"]


def aggregate_with_dawid_skene(table: pd.DataFrame, gold: pd.DataFrame) -> pd.Series:
    from crowdkit.aggregation import DawidSkene

    return DawidSkene().fit_predict(table, gold.set_index("task")["label"])


def measure_aggregation(
    aggregate: Callable[..., pd.Series], vote_count: int, is_regression: bool
) -> tuple[float, float]:
    """Return the seconds, and the error rate or mean absolute error on the items that are not gold."""
    for size in (WARM_UP_ROWS, vote_count):
        table, truth = make_votes(size, is_regression)
        seconds, consensus = time_call(aggregate, table, truth[::GOLD_STEP])
    errors = (consensus - truth["label"]).drop(truth.index[::GOLD_STEP]).abs()
    return seconds, (errors if is_regression else errors > 0).mean()


def time_votes_command(vote_count: int, is_regression: bool) -> float:
    flags = [part for option, column in VOTE_COLUMNS.items() for part in (f"--{option}", column)]
    for size in (WARM_UP_ROWS, vote_count):
        table, truth = make_votes(size, is_regression)
        seconds = time_check(table, truth[::GOLD_STEP], *flags)
    return seconds


def benchmark_votes(options: argparse.Namespace) -> None:
    def measure_row(size: int, is_regression: bool) -> list[str]:
        (seconds, error), memory = run_in_subprocess(
            measure_aggregation, aggregate_with_duti, size, is_regression
        )
        command_seconds, _ = run_in_subprocess(time_votes_command, size, is_regression)
        cells = [f"{command_seconds:.2f} s", f"{seconds:.2f} s", f"{memory:.2f} GB", f"{error:.3f}"]
        if is_regression:
            return [f"{size:,} numbers", *cells, *["-"] * 3]
        (peer_seconds, peer_error), _ = run_in_subprocess(
            measure_aggregation, aggregate_with_dawid_skene, size, is_regression
        )
        peer_cells = [f"{peer_seconds:.2f} s", f"{peer_error:.3f}", f"{peer_seconds / seconds:.1f}x"]
        return [f"{size:,}", *cells, *peer_cells]

    header = "Votes | `duti check` | `debug` | Memory | Error | Dawid-Skene | Its error | Speed-up"
    rows = (measure_row(size, is_regression) for is_regression in (False, True) for size in options.votes)
    print_table(header, rows)


def time_tags(row_count: int) -> list[float]:
    """Return the seconds for all tags by the command and by `debug`, and for one tag as an ordinary label."""
    for size in (WARM_UP_ROWS // 4, row_count):
        table, truth = make_tags(size, TAG_COUNT if size == row_count else 2)
        names, trusted = list(truth.columns[:-1]), truth[:100]
        single_tag_inputs = table.drop(columns=names[1:]), names[0], trusted.drop(columns=names[1:])
        times = [
            time_check(table, trusted, "--id", "id", "--tags", *names),
            time_call(lambda inputs: duti.debug(*inputs, id="id"), (table, names, trusted))[0],
            time_call(lambda inputs: duti.debug(*inputs, id="id"), single_tag_inputs)[0],
        ]
    return times


def benchmark_tags(options: argparse.Namespace) -> None:
    def measure_row(row_count: int) -> list[str]:
        times, memory = run_in_subprocess(time_tags, row_count)
        time_cells = (f"{seconds:.2f} s" for seconds in times)
        return [f"{row_count:,}", *time_cells, f"{times[1] / times[2]:.1f}", f"{memory:.2f} GB"]

    header = f"Rows of {TAG_COUNT} tags | `duti check` | `debug` | One tag alone | In single runs | Memory"
    print_table(header, (measure_row(row_count) for row_count in options.rows))


def audit_votes(is_regression: bool, seed: int, draw_count: int) -> Iterator[tuple[str, Estimate, int]]:
    """Yield (quantity, estimate, true count) for `draw_count` audits of one table of votes."""
    table, truth = make_votes(15_000, is_regression, seed)
    result = duti.debug(table, trusted=truth[: 50 * (seed % 2)], **VOTE_COLUMNS)
    true_labels, tolerance = truth["label"].to_numpy(), result.tolerance + 1e-9
    given_errors, corrected_errors, consensus_errors = (
        (np.abs(frame["label"] - true_labels[frame.iloc[:, 0]]) > tolerance).sum()
        for frame in (table, result.corrected(accept_flagged=True), result.consensus)
    )
    task = "Numbers" if is_regression else "Classes"
    for audit_seed in range(draw_count):
        audit = result.audit(200, audit_seed)
        measurement = audit.estimate(truth.iloc[audit.ids])
        yield f"{task}: wrong votes", measurement.before, given_errors
        yield f"{task}: after the fixes", measurement.after, corrected_errors
        yield f"{task}: wrong consensus", measurement.consensus, consensus_errors


def audit_tags(seed: int, draw_count: int) -> Iterator[tuple[str, Estimate, int]]:
    """Yield (quantity, estimate, true count) for `draw_count` audits of one table of tags."""
    table, truth = make_tags(3000, 10, seed)
    names = list(truth.columns[:-1])
    result = duti.debug(table, names, truth[:100], id="id")
    given_errors = truth[names] - table[names]
    corrected_errors = truth[names] - result.corrected(accept_flagged=True)[names]
    for audit_seed in range(draw_count):
        audit = result.audit(200, audit_seed)
        measurement = audit.estimate(truth.iloc[audit.rows])
        yield "Tags: wrong rows", measurement.before, given_errors.any(axis=1).sum()
        yield "Tags: after the fixes", measurement.after, corrected_errors.any(axis=1).sum()
        yield "Tags: missing", measurement.missing, (given_errors > 0).sum().sum()
        yield "Tags: spurious", measurement.spurious, (given_errors < 0).sum().sum()


def benchmark_audit(options: argparse.Namespace) -> None:
    records = [
        (quantity, estimate.low <= true_count <= estimate.high, (estimate.high - estimate.low) / true_count)
        for seed in range(options.tables)
        for audits in (
            audit_votes(False, seed, options.draws),
            audit_votes(True, seed, options.draws),
            audit_tags(seed, options.draws),
        )
        for quantity, estimate, true_count in audits
    ]
    frame = pd.DataFrame(records, columns=["quantity", "is_covered", "width"])
    summary = frame.groupby("quantity", sort=False).agg({"is_covered": "mean", "width": "median"})
    rows = (
        [quantity, f"{coverage:.0%}", f"{width:.2f}"] for quantity, coverage, width in summary.itertuples()
    )
    print_table("Audits of 200 | Covered by the 90% interval | Median width, over the count", rows)


SECTIONS = {"votes": benchmark_votes, "tags": benchmark_tags, "audit": benchmark_audit}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; the first two by default")
    parser.add_argument("--votes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000], help="sizes of the tag tables")
    parser.add_argument("--tables", type=int, default=4, help="number of tables of each kind to audit")
    parser.add_argument("--draws", type=int, default=100, help="number of audits of each table")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"SECTION must be one of {', '.join(SECTIONS)}; got {unknown.pop()!r}")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(arguments.threads)))
    for section in arguments.sections or ("votes", "tags"):
        SECTIONS[section](arguments)
