import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from duti.cli.main import main
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.verdicts import get_latest_verdicts
from duti.workspace.directory import Workspace

ROW_COUNT = 120


def build_table(name):
    """Return a table whose first six labels are wrong, its true labels, and the flags that check it."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, ROW_COUNT).round(2) + 5 * (np.arange(ROW_COUNT) % 2)
    is_high, is_wrong = x > 4, np.arange(ROW_COUNT) < 6
    columns = {"id": [f"{number:04}" for number in range(ROW_COUNT)], "x": x}
    flags = ["--label", "y", "--id", "id"]
    if name == "numbers":
        truth = (1000 + 100 * x).round(1)
        return pl.DataFrame(columns | {"y": np.where(is_wrong, truth + 200.5, truth)}), truth, flags
    classes = {"booleans": ["TRUE", "FALSE"], "versions": ["1.10", "1.1"], "tags": ["a|b", "c"]}
    classes = classes.get(name, ["dog", "=cat"])
    truth, given = (np.where(mask, *classes) for mask in (is_high, is_high ^ is_wrong))
    table = pl.DataFrame(columns | {"y": given})
    if name == "classes":
        table = table.with_columns(verdict=pl.lit("=1+1"), secret=pl.format("secret {}", "id"))
        flags += ["--ignore", "secret"]
    elif name == "long ids":
        table = table.with_columns(id=pl.int_range(ROW_COUNT, dtype=pl.Int64) + 123456789012345000)
    elif name == "positions":
        table, flags = table.drop("id"), flags[:2]
    elif name == "scan":
        days = np.datetime64("2024-01-01") + (20 * x).astype(int) + 300 * (np.arange(ROW_COUNT) == 9)
        table = table.with_columns(z=(2 * x).round(1), day=days.astype(str))
        flags = ["--all-columns", "--id", "id"]
    elif name == "tags":
        flags[0] = "--tags"
    elif name == "votes":
        votes = {"ana": truth, "ben": given, "cy": given}
        table = pl.concat(table.with_columns(y=labels, who=pl.lit(who)) for who, labels in votes.items())
        flags += ["--annotator", "who"]
    return table, truth, flags


class Project:
    """A checked table in the working directory, with helpers that run commands on it."""

    def __init__(self, name, capsys):
        self.table, self.truth, self.flags = build_table(name)
        self._capsys = capsys

    def run(self, command, *arguments, status=0):
        target = ["table.csv", *self.flags] if command == "check" else ["duti-out"]
        self._capsys.readouterr()
        actual_status = main([command, *target, *map(str, arguments), "--json"])
        document = json.loads(self._capsys.readouterr().out)
        assert actual_status == status, document
        return document

    def export(self, *arguments, path="sheet.csv", rows=10):
        self.run("export", "--to", "csv", "--out", path, "--rows", rows, *arguments)
        return pl.read_csv(path, infer_schema=False)

    def fill(self, sheet, verdicts=None):
        """Return `sheet` with `verdicts` in its first rows, or with the true labels in all."""
        if verdicts is None:
            verdicts = self.truth[sheet["id"].cast(pl.Int64) % 1000].astype(str).tolist()
        return sheet.with_columns(verdict=pl.Series([*verdicts, *[None] * (len(sheet) - len(verdicts))]))

    def submit(self, sheet, *arguments, path="sheet.csv", separator=",", status=0):
        sheet.write_csv(path, separator=separator)
        return self.run("import", path, *arguments, status=status)

    def read_verdicts(self):
        """Return the verdict in effect on each row."""
        workspace = Workspace.open(Path("duti-out"))
        return get_latest_verdicts(load_decisions(workspace.load_table(), workspace.store))

    def read_labels(self):
        return {row: verdict.labels[0] for row, verdict in self.read_verdicts().items()}


@pytest.fixture
def open_project(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """A function that returns a `Project` on a copy of a table, which is checked once for all the tests."""

    def open_copy(name):
        project, original = Project(name, capsys), tmp_path_factory.getbasetemp() / f"sheets {name}"
        if not original.exists():
            original.mkdir()
            monkeypatch.chdir(original)
            project.table.write_csv("table.csv")
            project.run("check")
        monkeypatch.chdir(shutil.copytree(original, tmp_path / name))
        return project

    return open_copy


@pytest.fixture
def project(open_project):
    return open_project("classes")
