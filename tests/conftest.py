"""Fixtures that several test packages share: tables, findings and a browser."""

import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import duti
from duti.cli.main import main
from duti.findings.types import Estimate, Findings, Pattern
from duti.workspace.settings import Settings

pytest_plugins = ["database_fixtures"]

# The headless shell is first: it opens a context in a quarter of the full browser's CPU time.
BROWSER_PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file, unchanged, and returns its path."""

    def write(content, name="train.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def run_duti(tmp_path, monkeypatch, capsys):
    """A function that runs a command in `tmp_path`, asserts its status and returns its output as one line."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments, status=0):
        capsys.readouterr()
        actual_status = main(shlex.split(arguments))
        printed = " ".join("".join(capsys.readouterr()).split())
        assert actual_status == status, printed
        return printed

    return run_command


@pytest.fixture
def pets():
    rng, row_count = np.random.default_rng(0), 200
    dog = rng.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "id": [f"{number:04}" for number in rng.permutation(row_count) * 3],
            "weight": (4 + 20 * dog + rng.uniform(0, 3, row_count)).round(2),
            "price": rng.uniform(-500, 9000, row_count).round(2),
            "born": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "town": rng.choice(["Oslo", "São Paulo", "St. John's"], row_count),
            "label": np.where(dog, "dog", "cat"),
        }
    )


@pytest.fixture(scope="session")
def describe_table():
    """A function that converts a table's dataset to plain, comparable values."""

    def describe(table):
        dataset = table.dataset
        return {
            "ids": dataset.ids.tolist(),
            "labels": dataset.decode_labels(dataset.given).tolist(),
            "trusted": (
                dataset.trusted.rows.tolist(),
                dataset.decode_labels(dataset.trusted.labels).tolist(),
            ),
            "columns": {
                c.name.lower(): (c.kind, c.levels, list(map(str, c.values))) for c in dataset.columns
            },
        }

    return describe


@dataclass(frozen=True)
class Loans:
    """A separable table with one pattern, a vendor that denied every loan, and a few random flips."""

    train: pl.DataFrame
    trusted: pl.DataFrame
    truth: np.ndarray
    is_in_pattern: np.ndarray
    is_noise: np.ndarray

    def save(self, directory: Path) -> Settings:
        self.train.write_csv(
            directory / "loans.csv", separator=";", line_terminator="\r\n", float_precision=2
        )
        self.trusted.write_csv(directory / "trusted.csv")
        return Settings(directory / "loans.csv", "decision", directory / "trusted.csv", id="id")

    def build_check_arguments(self, directory: Path) -> list[str]:
        settings = self.save(directory)
        files = [settings.train, "--trusted", settings.trusted, "--out", directory / "out"]
        return ["check", *map(str, files), "--label", "decision", "--id", "id"]

    def get_true_label(self, id: str) -> str:
        return str(self.truth[self.train["id"].index_of(id)])


@pytest.fixture(scope="session")
def loans() -> Loans:
    rng, row_count = np.random.default_rng(0), 500
    approved = rng.random(row_count) < 0.5
    source = rng.choice(["branch", "web", "phone", "vendor_b"], row_count)
    truth = np.where(approved, "approved", "denied")
    is_in_pattern = approved & (source == "vendor_b")
    is_noise = np.zeros(row_count, bool)
    is_noise[rng.choice(np.flatnonzero(source[80:] != "vendor_b") + 80, 6, replace=False)] = True
    train = pl.DataFrame(
        {
            "id": [f"L{number:04}" for number in rng.permutation(row_count)],
            "income": (np.where(approved, 60, 20) + rng.uniform(0, 20, row_count)).round(2),
            "debt": rng.uniform(0, 30, row_count).round(2),
            "source": source,
            "decision": np.where(approved ^ is_in_pattern ^ is_noise, "approved", "denied"),
        }
    )
    return Loans(train, train.select("id", pl.Series("decision", truth))[:80], truth, is_in_pattern, is_noise)


@pytest.fixture(scope="session")
def loans_directory(loans, tmp_path_factory):
    """A directory with the files of `loans`, and the output of `duti check` in `out`. It is read-only."""
    directory = tmp_path_factory.mktemp("loans")
    assert main(loans.build_check_arguments(directory)) == 0
    return directory


@pytest.fixture
def checked_loans(loans, loans_directory, tmp_path):
    """`loans`, with a copy of `loans_directory` in `tmp_path`."""
    shutil.copytree(loans_directory, tmp_path, dirs_exist_ok=True)
    return loans


@pytest.fixture(scope="session")
def loans_result(loans):
    return duti.debug(loans.train, "decision", loans.trusted, id="id")


@pytest.fixture(scope="session")
def make_findings():
    """A function that builds `Findings` directly, to test their consumers without a detector."""

    def make(probability, suggested=None, patterns=(), **overrides):
        probability = np.asarray(probability, float)
        row_count, none = len(probability), np.zeros(0, int)
        suggested = np.zeros(row_count) if suggested is None else np.asarray(suggested, float)
        pattern = np.full(row_count, -1)
        for number, (rows, _) in enumerate(patterns):
            pattern[rows] = number
        wrong = Estimate(probability.sum(), 0, int(np.ceil(2 * probability.sum())))
        findings = Findings(
            probability=probability,
            suggested=suggested,
            flagged=probability > 0.5,
            rank=np.argsort(np.argsort(-probability, kind="stable")) + 1,
            settled=np.zeros(row_count, bool),
            predicted=suggested,
            pattern_index=pattern,
            reason_index=np.zeros(row_count, int),
            reasons=("Nearest neighbors disagree.",),
            patterns=tuple(
                Pattern(f"Bug in {' and '.join(columns)}.", "Undo it.", 0.9, rows, rows, columns, none, none)
                for rows, columns in patterns
            ),
            wrong=wrong,
            remaining=wrong,
            verify_next=none,
            has_few_trusted=False,
            undetectable_fraction=0.02,
            notes=(),
        )
        return replace(findings, **overrides)

    return make


# Playwright holds the thread's event loop while it runs, so it must stop before other tests need one.
@pytest.fixture(scope="module")
def chromium():
    path = next(filter(None, map(shutil.which, BROWSER_PROGRAMS)), None)
    with sync_playwright() as playwright:  # with no path, it takes the copy that `make browser` fetched
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)


@pytest.fixture
def open_page(chromium):
    """A function that opens a browser tab. The test fails if a script in any tab throws."""
    errors = []
    with chromium.new_context() as context:
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page
    assert not errors
