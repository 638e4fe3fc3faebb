"""Time the installed `duti` command and its page, from the start of the process. Prints a Markdown table.

python benchmarks/commands.py [--rows N ...] [--task TASK]

The table is a CSV file of 20 columns. The browser, Chromium, is open before a review starts.
"""

import argparse
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from planted import LABEL, TASKS, generate_with_trusted
from playwright.sync_api import Page, sync_playwright
from speed import print_table, time_call

DUTI = Path(sysconfig.get_path("scripts")) / "duti"
CHECK = f"check train.csv --label {LABEL} --trusted trusted.csv"
AUDIT_ROW_COUNT = 200
TIMEOUT_MILLISECONDS = 120_000
HEADER = (
    "Table | `check` | `apply --accept-flagged` | `review`: first row | Until its models are fitted "
    "| `review --audit`: first row | `export --to xlsx` | `audit` | `check --rules`"
)


def run_duti(directory: Path, arguments: str) -> None:
    subprocess.run([DUTI, *arguments.split()], cwd=directory, check=True, capture_output=True)


def time_review(directory: Path, page: Page, *flags: str) -> tuple[float, float]:
    """Return the seconds until the first row is shown, and until the page has its ranking."""
    start, command = time.perf_counter(), [DUTI, "review", "duti-out", "--no-browser", *flags]
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            page.goto(next(line for line in server.stdout if "http://" in line).split()[-1])
            page.wait_for_selector("[data-row]", timeout=TIMEOUT_MILLISECONDS)
            first_row_seconds = time.perf_counter() - start
            page.wait_for_selector("#progress[aria-busy=false]", timeout=TIMEOUT_MILLISECONDS)
            return first_row_seconds, time.perf_counter() - start
        finally:
            server.kill()


def time_commands(directory: Path, page: Page) -> Iterator[float]:
    """Yield the seconds for each column of `HEADER`."""
    yield time_call(run_duti, directory, CHECK)[0]
    yield time_call(run_duti, directory, "apply duti-out --out fixed.csv --accept-flagged")[0]
    yield from time_review(directory, page)
    yield time_review(directory, page, "--audit", str(AUDIT_ROW_COUNT))[0]
    run_duti(directory, "audit duti-out --rows 0")
    yield time_call(run_duti, directory, "export duti-out --to xlsx")[0]
    yield time_call(run_duti, directory, f"audit duti-out --rows {AUDIT_ROW_COUNT}")[0]
    yield time_call(run_duti, directory, f"{CHECK} --rules duti-out/rules.json --out next")[0]


def measure_row(rows: int, task: str, page: Page) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        train, trusted = generate_with_trusted(rows, task)
        for table, file in ((train.table, "train.csv"), (trusted, "trusted.csv")):
            pl.from_pandas(table.round(4)).write_csv(Path(name, file))
        return [
            f"{rows:,} x 20, {task}",
            *(f"{seconds:.1f} s" for seconds in time_commands(Path(name), page)),
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 1_000_000])
    parser.add_argument("--task", choices=TASKS, default=TASKS[0])
    options = parser.parse_args()
    with sync_playwright() as playwright:
        browser_path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        print_table(HEADER, (measure_row(rows, options.task, page) for rows in options.rows))
