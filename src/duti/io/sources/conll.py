"""A CoNLL file of tagged tokens."""

import zlib
from pathlib import Path
from typing import Any

from duti.errors import DutiError
from duti.io.formats import conll
from duti.io.formats.text_files import open_bytes
from duti.io.paths import get_extension, is_path
from duti.io.raw_table import RawTable
from duti.io.sources.base import ReadRequest, Source

EXTENSIONS = (".conll", ".conllu", ".conllx", ".conllup", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
# Corpora are also published under these names, which other tables have too, so the content decides.
AMBIGUOUS_EXTENSIONS = (".txt", ".tsv", ".train", ".dev", ".test", ".testa", ".testb")
SNIFFED_BYTES = 1 << 16
_READ_ERRORS = (OSError, EOFError, zlib.error)


class ConllSource(Source):
    """A file with one token on each line. See `duti.io.formats.conll`."""

    default_label, default_tokens = conll.TAGS_COLUMN, conll.TOKENS_COLUMN

    @classmethod
    def can_open(cls, location: Any) -> bool:
        if not is_path(location):
            return False
        path = Path(location).expanduser()
        if get_extension(path) not in AMBIGUOUS_EXTENSIONS or not path.is_file():
            return get_extension(path) in EXTENSIONS
        try:
            with open_bytes(path) as stream:
                return conll.has_span_tags(stream.read(SNIFFED_BYTES).decode("utf-8-sig", "replace"))
        except _READ_ERRORS:  # the source of other files reports it
            return False

    def read_table(self, request: ReadRequest) -> RawTable:
        path = Path(self.location).expanduser().absolute()
        try:
            return conll.read_conll(path, request.label_names, request.options.encoding)
        except _READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or error
            raise DutiError(f"Cannot read {path}: {cause}. Give the path of a CoNLL file.") from error

    def validate_destination(self, output_path: Path) -> None:
        extension = get_extension(Path(self.location))
        if get_extension(output_path) not in (extension, *EXTENSIONS):
            raise DutiError(
                f"The corrected file keeps the format of {self.name}, so it cannot be named "
                f"{output_path.name}. End its name in {extension}."
            )
