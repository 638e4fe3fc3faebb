"""Fixtures that reach duti only through its command, as the manual describes it."""

import tarfile
from importlib.metadata import entry_points

import pytest
from distributed import LocalCluster

from .record_release import CHECK_ARGUMENTS, RELEASED_DIRECTORY


@pytest.fixture
def run_duti(capsys):
    """A function that runs the command's entry point, asserts exit status 0 and returns its output."""
    (entry_point,) = entry_points(group="console_scripts", name="duti")

    def run(arguments):
        exit_status = entry_point.load()(arguments.split())
        captured = capsys.readouterr()
        assert exit_status == 0, captured.err
        return " ".join(captured.out.split())

    return run


@pytest.fixture
def unpack_release(tmp_path, monkeypatch):
    """A function that unpacks an archive of `record_release.py`, and changes to its `project/` directory."""

    def unpack(commit, case):
        with tarfile.open(RELEASED_DIRECTORY / commit / f"{case}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path / "project")

    return unpack


@pytest.fixture(scope="module")
def scheduler_address():
    """A cluster in this process, which costs less than the worker processes that `duti check` would start."""
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def run_check(run_duti, request):
    """A function that runs `duti check` on the input tables of a case, in the current directory."""

    def check(case, flags=""):
        if case == "dask":
            flags += f" --scheduler {request.getfixturevalue('scheduler_address')}"
        return run_duti(f"check {CHECK_ARGUMENTS[case]} --trusted trusted.csv {flags}")

    return check
