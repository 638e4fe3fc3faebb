"""A cache of one model's vectors, keyed by the SHA-256 of each input."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from duti.errors import DutiError
from duti.utils.arrays import Floats

STORED_DTYPE = "<f2"  # unit vectors need no more precision
FLUSH_INTERVAL_SECONDS = 2.0  # at most this much work is lost if the process is killed
LOCK_TIMEOUT_SECONDS = 60.0


class VectorCache:
    """Several processes may use the same cache at once."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._flush_time = connection, time.monotonic()
        self._pending: list[tuple[bytes, bytes]] = []
        connection.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")

    def list_digests(self) -> set[bytes]:
        return {digest for (digest,) in self._connection.execute("SELECT digest FROM vectors")}

    def add_vectors(self, digests: Sequence[bytes], vectors: Floats) -> None:
        self._pending += zip(digests, map(bytes, vectors.astype(STORED_DTYPE)), strict=True)
        if time.monotonic() - self._flush_time > FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", self._pending)
        self._pending, self._flush_time = [], time.monotonic()

    def read_vectors(self, digests: Sequence[bytes]) -> Floats:
        """Return a float32 matrix with a row for each of `digests`, which is NaN if it has no vector."""
        self.flush()
        with self._connection:
            self._connection.execute("BEGIN")  # otherwise each query would lock the file
            first = self._connection.execute("SELECT vector FROM vectors LIMIT 1").fetchone()
            width = len(np.frombuffer(first[0], STORED_DTYPE)) if first else 1
            vectors = np.full((len(digests), width), np.nan, np.float32)
            for row, digest in enumerate(digests):
                for (vector,) in self._connection.execute(
                    "SELECT vector FROM vectors WHERE digest = ?", [digest]
                ):
                    vectors[row] = np.frombuffer(vector, STORED_DTYPE)
        return vectors


@contextmanager
def open_vector_cache(model_fingerprint: str) -> Iterator[VectorCache]:
    """Yield the model's cache, which is among the Hugging Face assets and readable only by its owner."""
    from huggingface_hub import constants

    path = Path(constants.HF_ASSETS_CACHE, "duti", "image-vectors", f"{model_fingerprint}.sqlite")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            cache = VectorCache(connection)
            try:
                yield cache
            finally:
                cache.flush()
    except (OSError, sqlite3.Error) as error:
        raise DutiError(
            f"Cannot cache the image vectors in {path}: {error}. Delete it if it is damaged, or set "
            "HF_ASSETS_CACHE to a writable directory."
        ) from error
