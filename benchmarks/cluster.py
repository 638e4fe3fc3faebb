"""`duti check` on a table larger than all its workers' memory together.

python benchmarks/cluster.py [--rows N] [--workers N] [--memory GB] [--task TASK] [--kill]

The table, 3.2 GB at 20 million rows, is written to a temporary directory. Dask restarts any worker that
passes 95% of its limit, so the run reports restarts.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from planted import LABEL, TASKS, generate_planted_table
from sklearn.metrics import average_precision_score

from duti.cli.main import main

FILE_ROWS = 100_000
TRUSTED_SEED = 10**6
POLL_INTERVAL_SECONDS = 0.1


def write_part(directory: Path, task: str, number: int) -> tuple[np.ndarray, int]:
    """Write one Parquet file, and return its mask of wrong labels and its size in memory in bytes."""
    part = generate_planted_table(FILE_ROWS, task, number)
    part.table.to_parquet(directory / f"{number:05}.parquet")
    return part.is_wrong, part.table.memory_usage(deep=True).sum()


def monitor_memory(cluster: LocalCluster, peaks: Counter[int], done: threading.Event) -> None:
    """Record in `peaks` the peak resident memory of this process and of each worker, by process id."""
    while not done.wait(POLL_INTERVAL_SECONDS):
        for pid in filter(None, [os.getpid(), *(nanny.pid for nanny in cluster.workers.values())]):
            try:
                peaks[pid] = max(peaks[pid], psutil.Process(pid).memory_info().rss)
            except psutil.NoSuchProcess:
                continue


def kill_midway(client: Client, cluster: LocalCluster, file_count: int, done: threading.Event) -> None:
    """Kill one worker once half of the partitions are scored."""
    while not done.wait(1):
        stored_keys = (key for keys in client.has_what().values() for key in keys)
        if sum(str(key).startswith("score_partition") for key in stored_keys) >= file_count / 2:
            psutil.Process(cluster.workers[0].pid).kill()
            return


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    train, trusted, out = directory / "train", directory / "trusted.parquet", directory / "out"
    train.mkdir()
    file_count = options.rows // FILE_ROWS
    is_wrong, sizes = zip(
        *(write_part(train, options.task, number) for number in range(file_count)), strict=True
    )
    generate_planted_table(100, options.task, TRUSTED_SEED).trusted.to_parquet(trusted)

    peaks, done = Counter[int](), threading.Event()
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=f"{options.memory}GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        threading.Thread(target=monitor_memory, args=[cluster, peaks, done], daemon=True).start()
        if options.kill:
            threading.Thread(
                target=kill_midway, args=[client, cluster, file_count, done], daemon=True
            ).start()
        start = time.perf_counter()
        arguments = [train, "--trusted", trusted, "--out", out, "--scheduler", cluster.scheduler_address]
        status = main(["check", *map(str, arguments), "--label", LABEL])
        seconds = time.perf_counter() - start
        done.set()
    if status:
        raise SystemExit(status)

    findings = pd.read_parquet(out / "findings", columns=["id", "rank"])
    is_wrong, client_peak = np.concatenate(is_wrong)[findings["id"]], peaks.pop(os.getpid())
    expected = json.loads((out / "summary.json").read_text())["wrong"]["expected"]
    print(
        f"\n{len(findings):,} rows, {sum(sizes) / 1e9:.2f} GB in memory, in {seconds:.0f} s\n"
        f"{options.workers} workers limited to {options.memory} GB each: "
        f"peak {max(peaks.values()) / 1e9:.2f} GB, "
        f"{len(peaks) - options.workers} restarts; client and scheduler: peak {client_peak / 1e9:.2f} GB\n"
        f"Average precision {average_precision_score(is_wrong, -findings['rank']):.4f}; "
        f"{expected:,.0f} wrong labels expected, {is_wrong.sum():,} planted"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=float, default=1.2, help="GB for each worker")
    parser.add_argument("--task", choices=TASKS, default=TASKS[0])
    parser.add_argument("--kill", action="store_true", help="kill a worker when half the table is scored")
    with tempfile.TemporaryDirectory() as name:
        run_benchmark(parser.parse_args(), Path(name))
