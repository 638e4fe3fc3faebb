"""Each command that duti prints runs as pasted, from any directory."""

import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from duti.cli.main import main
from duti.io.options import ReadOptions
from duti.workspace import check as check_module
from duti.workspace.settings import Settings, format_check_command


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (directory := tmp_path / 'Jo\'s  "new" $data').mkdir()
    monkeypatch.chdir(directory)
    return directory


def find_step(action, output):
    return re.search(f"{action}  (.*)", output)[1]


def test_commands_run_in_a_shell_from_another_directory(
    loans, working_directory, tmp_path, capsys, open_page, monkeypatch
):
    monkeypatch.setenv("PATH", os.defpath)  # the virtual environment is not activated
    assert main(loans.build_check_arguments(Path())) == 0
    output = capsys.readouterr().out
    commands = [find_step(action, output) for action in ("Review the rows", "Write the fixes")]
    page = open_page()
    page.goto((working_directory / "out/report.html").as_uri())
    assert page.locator("#next code").all_inner_texts() == commands

    subprocess.run(commands[1], shell=True, cwd=tmp_path, check=True)
    assert (working_directory / "out/loans-fixed.csv").exists()
    assert shlex.split(commands[0])[1:] == ["review", str(working_directory / "out")]


@pytest.mark.parametrize(
    "changes",
    [
        {"id": "-key", "ignore": ("a b", "--c"), "task": "regression", "seed": 3, "embed": "owner/model"},
        {
            "label": "a|b",
            "tags": ("a", "b"),
            "embed": True,
            "options": ReadOptions(missing=("",), separator="\t"),
        },
        {"annotator": ("who",), "options": ReadOptions(day_first=False, new_labels=("it's",), header_row=2)},
        {
            "method": "paper",
            **{name: Path("/data", name) for name in ("predictions", "embeddings", "images", "rules")},
            "options": ReadOptions("cp1252", "a", "b", decimal=",", match_case=True),
        },
        {"scheduler": "tcp://127.0.0.1:8786", "partitioned": True},
    ],
)
def test_check_command_reproduces_the_settings(changes, working_directory, monkeypatch):
    settings = replace(Settings(working_directory / "t.csv", "y", working_directory / "u.csv"), **changes)
    workspaces = []

    def record_workspace(workspace):
        workspaces.append(workspace)
        raise KeyboardInterrupt

    monkeypatch.setattr(check_module, "run_check", record_workspace)
    main(shlex.split(format_check_command(settings, Path("out")))[1:])
    assert [(workspace.settings, workspace.directory) for workspace in workspaces] == [
        (settings, working_directory / "out")
    ]


def test_clean_table_is_not_told_to_write_a_corrected_file(loans, working_directory, capsys):
    clean = replace(loans, train=loans.train.with_columns(decision=pl.Series(loans.truth)))
    assert main(clean.build_check_arguments(Path())) == 0
    for output in (capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")):
        assert "Nothing found" in output and "duti review" in output and "duti apply" not in output
