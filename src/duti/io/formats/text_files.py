"""Reading and writing text files, optionally gzipped, without altering encoding or line endings."""

import codecs
import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from duti.errors import DutiError
from duti.io import limits

GZIP_LEVEL = 6  # the gzip command's default; Python's 9 is several times slower and saves 1%
BUFFER_BYTES = 1 << 20

TextEdit = tuple[int, int, str]  # (start offset, end offset, replacement)


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def get_codec_name(encoding: str | None) -> str:
    """Return the codec for `encoding`. A UTF-8 byte-order mark stays a character, to be written back."""
    return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")


@contextmanager
def open_text(path: Path, encoding: str | None, remedy: str = "") -> Iterator[io.TextIOWrapper]:
    """Yield a text stream without newline translation. `remedy` is appended to a decoding error's message."""
    limit = limits.UNCOMPRESSED_BYTES_LIMIT
    with open_bytes(path) as stream:
        # Seeking decompresses and discards, so an oversized file is rejected before it fills the memory.
        byte_count = stream.seek(limit.maximum + 1) if is_gzipped(path) else path.stat().st_size
        limit.check(byte_count, path.name)
        stream.seek(0)
        try:
            text_stream = io.TextIOWrapper(stream, get_codec_name(encoding), newline="")
        except LookupError as error:
            raise DutiError(f"There is no encoding {encoding!r}. Give one such as 'cp1252'.") from error
        try:
            yield text_stream
        except UnicodeDecodeError as error:
            error_offset = stream.tell() - len(error.object) + error.start
            stream.seek(0)
            line_number = stream.read(error_offset).count(b"\n") + 1
            raise DutiError(
                f"Line {line_number} of {path.name} is not {encoding or 'UTF-8'} text. "
                f"Save the file as UTF-8{remedy}."
            ) from error


def read_text(path: Path, encoding: str | None) -> str:
    with open_text(path, encoding) as stream:
        return stream.read()


def write_text(source_path: Path, encoding: str | None, output_path: Path, chunks: Iterable[str]) -> None:
    """Write `chunks` to `output_path` in `encoding`, with the byte order of `source_path`.

    An encoding error quotes the failing chunk as the new label, so pass each new label as its own chunk.
    """
    codec, bom = get_codec_name(encoding), ""
    with open_bytes(source_path) as source:
        if codec == "utf-16" and source.read(2) == codecs.BOM_UTF16_BE:
            codec, bom = "utf-16-be", "\ufeff"
    encode = codecs.getincrementalencoder(codec)().encode
    with (
        output_path.open("wb", BUFFER_BYTES) as file,
        gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) if is_gzipped(output_path) else file as stream,
    ):
        for chunk in chain([bom], chunks):
            try:
                stream.write(encode(chunk))
            except UnicodeEncodeError as error:
                raise DutiError(
                    f"The new label {chunk!r} cannot be written in {codec}. Save {source_path.name} as UTF-8."
                ) from error
        stream.write(encode("", True))


def apply_text_edits(text: str, edits: Iterable[TextEdit]) -> Iterator[str]:
    """Yield the chunks of the edited `text`. `edits` must be sorted by offset and must not overlap."""
    offset = 0
    for start, end, replacement in edits:
        yield from (text[offset:start], replacement)
        offset = end
    yield text[offset:]
