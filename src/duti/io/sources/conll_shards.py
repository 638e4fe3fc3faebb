"""A corpus of several CoNLL files, such as one for each split."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duti.errors import DutiError
from duti.io.paths import is_path
from duti.io.sources import directories
from duti.io.sources.conll import ConllSource
from duti.io.sources.shards import ShardSource


class ConllShardSource(ShardSource):
    """A directory, a glob or a list of paths whose largest file is a CoNLL file."""

    default_label, default_tokens = ConllSource.default_label, ConllSource.default_tokens
    shard_source_type = ConllSource

    @classmethod
    def can_open(cls, location: Any) -> bool:
        try:
            if is_path(location) and os.path.isdir(directory := Path(location).expanduser()):
                files = list(_iter_visible_files(directory))
            else:
                files = cls(location).files if super().can_open(location) else []
            return bool(files) and ConllSource.can_open(max(files, key=os.path.getsize))
        except (DutiError, OSError):  # the source of other shards reports it
            return False

    def _list_directory(self) -> list[Path]:
        return list(filter(ConllSource.can_open, _iter_visible_files(self.directory)))


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    for path in directories.iter_entries(directory):
        if path.is_file() and not directories.is_hidden(path):
            yield path
