"""The stored format of shown.npz."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from duti.errors import DutiError
from duti.workspace.cache.storage import FORMAT_VERSION, read_cache, read_cache_header
from duti.workspace.check import run_check
from duti.workspace.directory import Workspace
from duti.workspace.settings import Settings

RELEASED_DIRECTORY = Path(__file__).parents[2] / "end_to_end/released/03149fb"


def open_released_workspace(case, directory):
    with tarfile.open(RELEASED_DIRECTORY / f"{case}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return Workspace.open(directory / "project/duti-out")


def read_version(path):
    with np.load(path) as archive:
        return json.loads(archive["shown"].item())


@pytest.mark.parametrize("case", ["classes", "numbers", "tags", "votes", "dask"])
def test_format_1_is_migrated_once(tmp_path, case):
    workspace = open_released_workspace(case, tmp_path)
    path = workspace.directory / "shown.npz"
    assert read_version(path) == 1
    cards = read_cache_header(workspace).shortlist.cards
    assert read_version(path) == FORMAT_VERSION and workspace.manifest.is_owned(path)

    inode = path.stat().st_ino
    assert read_cache(workspace)[0].shortlist.cards == cards != []
    assert path.stat().st_ino == inode


def test_format_1_is_read_from_a_read_only_directory(tmp_path, monkeypatch):
    workspace = open_released_workspace("classes", tmp_path)

    def fail_to_write(*_):  # file permissions do not bind root
        raise DutiError("Cannot write")

    monkeypatch.setattr("duti.utils.files.StagingArea.stage", fail_to_write)
    assert read_cache(workspace)[1].findings.flagged.any()
    assert read_version(workspace.directory / "shown.npz") == 1


def test_findings_and_label_codec_round_trip(small_table, tmp_path):
    workspace = Workspace(tmp_path / "out", Settings(tmp_path / "t.csv", "y", id="id"))
    result = run_check(workspace).result
    header, body = read_cache(workspace)
    for name in ("probability", "suggested", "flagged", "rank", "settled", "reason_index", "verify_next"):
        np.testing.assert_array_equal(getattr(body.findings, name), getattr(result.findings, name))
    assert (body.findings.wrong, body.findings.reasons) == (result.findings.wrong, result.findings.reasons)
    np.testing.assert_equal(vars(header.shortlist.label_codec), vars(result.table.schema.label_codec))
    assert header.shortlist.key_basis == result.table.key_basis
