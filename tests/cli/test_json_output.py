import json
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from duti.cli.app import COMMANDS
from duti.cli.main import main
from duti.workspace.settings import Settings

MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")


@pytest.fixture
def run_json(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([*arguments, "--json"])
        document = json.loads(capsys.readouterr().out)
        assert [key for key in document if f"`{key}`" not in MANUAL] == []
        return status, document

    return run


def test_each_command_prints_one_documented_object(loans, run_json, monkeypatch):
    status, summary = run_json(*loans.build_check_arguments(Path()), "--fail-above", "0.01")
    assert status == summary.pop("error")["status"] == 1
    assert summary == json.loads(Path("out/summary.json").read_text())

    _, applied = run_json("apply", "out", "--accept-flagged", "--out", "fixed.csv")
    assert applied["changed"] == summary["flagged"] and Path(applied["change_log"]).exists()
    _, exported = run_json("export", "out", "--to", "label-studio", "--rows", "5")
    assert exported["rows"] == len(json.loads(Path(exported["out"]).read_text())) == 5

    monkeypatch.setattr("duti.review.server.run_server", Mock(side_effect=KeyboardInterrupt))
    status, review = run_json("review", "out", "--no-browser", "--audit", "0")  # fits in this thread
    assert status == 130 and re.match(r"http://127\.0\.0\.1:\d+", review["url"])


@pytest.mark.parametrize("command", [*COMMANDS, "chek"])
def test_usage_error_is_an_object(run_json, command):
    status, document = run_json(command, "--colour")
    assert status == document["error"]["status"] == 2 and "--help" in document["error"]["message"]


def test_crash_is_an_object_and_a_stray_print_goes_to_stderr(loans, run_json, monkeypatch):
    monkeypatch.setattr(Settings, "run_debug", lambda *_: print("from a library") or 1 / 0)
    status, document = run_json(*loans.build_check_arguments(Path()))
    assert status == 3 and "ZeroDivisionError" in document["error"]["message"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_flag(command, capsys):
    assert main([command, "--help"]) == 0
    assert "--json" in capsys.readouterr().out
