import errno
import os
from pathlib import Path

import pytest

from duti.errors import DutiError
from duti.utils.files import write_atomically


@pytest.mark.parametrize(
    ("error_code", "remedy"),
    [(errno.ENOSPC, "Free some space"), (errno.EACCES, "Close it"), (errno.EROFS, "Choose")],
)
def test_failed_write_names_remedy_and_keeps_file(tmp_path, monkeypatch, error_code, remedy):
    def raise_os_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    path = tmp_path / "findings.csv"
    path.write_text("old")
    monkeypatch.setattr(Path, "replace", raise_os_error)
    with (
        pytest.raises(DutiError, match=f"{os.strerror(error_code)}. {remedy}"),
        write_atomically(path) as staged_path,
    ):
        staged_path.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
