import json
import shutil

import numpy as np
import polars as pl
import pytest

from duti.cli.main import main

ROW_COUNT = 300
CHECK_ARGUMENTS = ["check", "table.csv", "--all-columns", "--trusted", "trusted.csv", "--id", "id"]


def build_true_table():
    rng = np.random.default_rng(0)
    weight, postcode = rng.uniform(1, 9, ROW_COUNT).round(2), rng.integers(20, size=ROW_COUNT)
    columns = {
        "id": range(ROW_COUNT),
        "supplier": rng.choice(list("abcd"), ROW_COUNT),
        "weight": weight,
        "price": (5 * weight + rng.normal(size=ROW_COUNT)).round(2),
        "postcode": [f"P{number:02}" for number in postcode],
        "City / Town": np.array(["Boston", "Denver", "Austin", "Seattle", "=Portland"])[postcode % 5],
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def scanned_directory(tmp_path_factory):
    """A scanned table: supplier b's weights are 10 times too high, and the last five cities are wrong."""
    directory, true = tmp_path_factory.mktemp("scan"), build_true_table()
    weight = (true["weight"] * np.where(true["supplier"] == "b", 10, 1)).round(2)
    cities = true["City / Town"].clone().scatter(range(295, 300), "Elsewhere")
    true.with_columns(weight, cities).write_csv(directory / "table.csv")
    true[:40].write_csv(directory / "trusted.csv")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        assert main(CHECK_ARGUMENTS) == 0
    return directory


@pytest.fixture
def true_table():
    return build_true_table()


@pytest.fixture
def run_command(scanned_directory, tmp_path, monkeypatch, capsys):
    """A function that runs a command in a copy of the scanned directory, and returns its JSON output."""
    shutil.copytree(scanned_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, status=0):
        target = CHECK_ARGUMENTS if command == "check" else [command, "duti-out"]
        capsys.readouterr()
        actual_status = main([*target, *map(str, arguments), "--json"])
        document = json.loads(capsys.readouterr().out)
        assert actual_status == status, document
        return document

    return run
