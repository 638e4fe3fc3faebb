"""A command that is killed at any rename can be run again."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from duti import DutiError
from duti.utils.files import STAGING_PREFIX, write_atomically
from duti.workspace.check import rewrite_outputs, run_check
from duti.workspace.directory import Workspace
from duti.workspace.manifest import OutputManifest

KILLED_TRANSACTION = """
import itertools, os, signal, sys
from pathlib import Path
from duti.workspace.manifest import OutputManifest

counter = itertools.count()
def kill_at_rename(event, _):
    if event == "os.rename" and next(counter) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_rename)
with OutputManifest(Path("out")).open_transaction(results=["a.csv", "parts"]) as staging:
    staging.stage(Path("out/a.csv")).write_text(sys.argv[2])
    (parts := staging.stage(Path("out/parts"))).mkdir()
    (parts / "0").write_text(sys.argv[2])
"""


def write_results(*names):
    with OutputManifest(Path("out")).open_transaction(results=names) as staging:
        for name in names:
            staging.stage(Path("out", name)).write_text("earlier")


def run_transaction(rename_index, text):
    return subprocess.run([sys.executable, "-c", KILLED_TRANSACTION, str(rename_index), text]).returncode


def test_a_transaction_survives_sigkill_at_each_rename(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rename_index in itertools.count():
        write_results("a.csv", "stale.csv")
        if (status := run_transaction(rename_index, "first")) == 0:
            break
        assert status == run_transaction(1, "second") == -signal.SIGKILL
        content = Path("out/a.csv").read_text()
        Path("out/a.csv").write_text("edited")
        with pytest.raises(DutiError, match="has changed since"):
            write_results("a.csv")
        Path("out/a.csv").write_text(content)
        write_results("a.csv")
        assert sorted(os.listdir("out")) == ["a.csv", "written.json"]
    assert rename_index == 5


def test_the_drafts_of_a_running_writer_are_kept(tmp_path):
    with write_atomically(tmp_path / "slow") as draft:
        draft.write_text("kept")
        with write_atomically(tmp_path / "quick"):
            assert len(list(tmp_path.glob(f"{STAGING_PREFIX}*"))) == 2
    assert (tmp_path / "slow").read_text() == "kept"


@pytest.mark.parametrize("command", ["check", "rewrite", "apply"])
def test_commands_accept_the_files_that_exist_at_each_rename(
    run_duti, small_table, tmp_path, monkeypatch, command
):
    run_duti("check t.csv --label y --id id --out run/out"), run_duti("apply run/out --out run/f.csv")
    small_table[10:].write_csv("t.csv")
    workspace, snapshots, replace = Workspace.open(Path("run/out")), [], Path.replace
    if command == "rewrite":
        shutil.copytree("run", "before")
        check_result = run_check(workspace)
        shutil.copytree("before", "run", dirs_exist_ok=True)

    def copy_then_replace(draft, destination):
        snapshots.append(shutil.copytree("run", tmp_path / f"snapshot{len(snapshots)}"))
        return replace(draft, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_replace)
        if command == "apply":
            run_duti("apply run/out --out run/f.csv")
        else:
            run_check(workspace) if command == "check" else rewrite_outputs(workspace, check_result)
    assert len(snapshots) > 3
    for snapshot in snapshots:
        interrupted = Workspace.open(snapshot / "out")
        interrupted.validate_directory()
        interrupted.require_writable_outputs([snapshot / "f.csv", snapshot / "f.changes.csv"])
