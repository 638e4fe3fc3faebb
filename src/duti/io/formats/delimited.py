"""CSV and TSV files: dialect inference, parsing, and copies in which only the updated cells differ."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from duti.errors import DutiError
from duti.io import limits
from duti.io.formats.layout import MAX_HEADER_SEARCH_ROWS, TableLayout, contains_column_name, infer_layout
from duti.io.formats.text_files import (
    BUFFER_BYTES,
    get_codec_name,
    open_bytes,
    open_text,
    read_text,
    write_text,
)
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.utils.arrays import Ints
from duti.utils.text import format_count, to_stripped_text, to_text

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 2_000_000  # enough for the widest header allowed, and a few rows below it
BLOCK_BYTES = 1 << 24  # Arrow's block size: a row must fit, and wide tables parse slowly in small blocks
# UTF-16 and binary files start with far more NUL characters than this.
MAX_NUL_COUNT = 2
NUL_SEARCH_CHARACTERS = 100
# The last columns of a Mechanical Turk batch, whose rows omit the empty cells after their last answer.
MTURK_DECISION_COLUMNS = ["Approve", "Reject"]
_QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_SINGLE_LINE_QUOTED_CELL = r'"(?:[^"\n]++|"")*+"'

# A record's new cells as (column index in the file, text), sorted by column; None drops the record.
RecordEdit = list[tuple[int, str]] | None


@dataclass(frozen=True)
class Dialect:
    """The syntax of a delimited file."""

    separator: str
    quoting: bool = True  # if False, a quote is an ordinary character
    multiline: bool = True  # if False, every record is one line that ends in a line feed

    @cached_property
    def cell_terminators(self) -> str:
        """The characters that end a cell, escaped for a regex character class."""
        return re.escape(self.separator) + r"\r\n"

    @property
    def padding(self) -> str:
        """A regex for the spaces that may surround a quoted cell."""
        return "" if self.separator == " " else " *+"

    def create_reader(self, lines: Iterable[str], skip_padding: bool = True) -> "Reader":
        """Return a `csv.reader`. With `skip_padding`, it drops leading spaces, so a quote may follow them."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        skip_padding &= bool(self.padding)
        return csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=skip_padding)

    def parse_head(self, text: str) -> list[list[str]]:
        """Return the first `MAX_HEADER_SEARCH_ROWS` rows of `text`."""
        return list(islice(self.create_reader(io.StringIO(text, newline="")), MAX_HEADER_SEARCH_ROWS))

    def compile_cell_regex(self, column_index: int) -> re.Pattern[str]:
        """Return a regex for the start of a record. Group 1 is the raw cell at `column_index`."""
        quoted_part = f"(?:{self.padding}{_QUOTED_CELL})?+" * self.quoting
        cell = f"{quoted_part}[^{self.cell_terminators}]*+"
        return re.compile(f"(?:{cell}{re.escape(self.separator)}){{{column_index}}}({cell})")

    def format_cell(self, old_cell: str, value: str) -> str:
        """Return `value` as a raw cell, padded and quoted like `old_cell`, and also quoted if it must be."""
        old_content, terminators = old_cell.strip(" "), self.cell_terminators
        needs_quotes = re.search(f'[{terminators}"]' if self.quoting else f"[{terminators}]", value)
        if needs_quotes and not self.quoting:
            raise DutiError(f"The label {value!r} needs quotes, which this file does not use. Rename it.")
        if needs_quotes or (self.quoting and old_content.startswith('"')):
            value = '"' + value.replace('"', '""') + '"'
        left_padding, _, right_padding = (
            old_cell.partition(old_content) if old_content else (old_cell, "", "")
        )
        return left_padding + value + right_padding


def read_delimited(path: Path, label_names: Sequence[str], options: ReadOptions) -> RawTable:
    """Read a delimited file, with every cell as a string."""
    dialect, width, unpadded_content, notes = _inspect_file(path, label_names, options)
    # The file is read a second time, so that its whole text and its cells are never in memory together.
    with io.BytesIO(unpadded_content) if unpadded_content else open_bytes(path) as stream:
        codec = get_codec_name(None if unpadded_content else options.encoding)
        grid, row_lengths = _parse_grid(stream, codec, dialect, width, path.name)
    layout = infer_layout(grid, label_names, options.header_row, path.name)
    if _has_row_names(grid, row_lengths, layout):
        layout = _infer_layout_with_row_names(grid, layout.header_index, label_names, path.name)
    else:
        _check_row_lengths(grid, row_lengths, layout, path.name)
    return RawTable(
        path.name,
        layout.frame,
        write_updated_copy=partial(
            _write_updated_copy, path, options.encoding, dialect, layout.row_indices, layout.column_indices
        ),
        row_numbers=layout.row_indices + 1,
        is_semicolon_separated=dialect.separator == ";",
        notes=(*notes, *layout.notes),
        header=layout.header_cells,
    )


def _inspect_file(
    path: Path, label_names: Sequence[str], options: ReadOptions
) -> tuple[Dialect, int, bytes, list[str]]:
    """Validate the text of a file, and return (dialect, modal row width, unpadded content, notes).

    Arrow does not recognize a quote after spaces. If the file has such padding, the unpadded content is its
    text without it, in UTF-8; otherwise it is empty.
    """
    remedy = f", or name its encoding, such as {format_option('encoding', 'cp1252')} or 'utf-16'"
    with open_text(path, options.encoding, remedy) as stream:
        head = stream.read(HEAD_CHARACTERS).removeprefix("\ufeff")
        chunks = chain([head], iter(partial(stream.read, BUFFER_BYTES), ""))
        # Not `any`: every chunk must be decoded, to validate the encoding and to see all line endings.
        quoted_chunk_count = sum('"' in chunk for chunk in chunks)
        multiline = "\r" in (stream.newlines if isinstance(stream.newlines, tuple) else [stream.newlines])
    if not head or head.isspace():
        raise DutiError(f"{path.name} is empty. Export the table again.")
    if head.count("\0", 0, NUL_SEARCH_CHARACTERS) > MAX_NUL_COUNT:
        raise DutiError(f"{path.name} is not plain text. Save it as CSV in UTF-8{remedy}.")
    # The csv module's default limit is too small for long texts. The limit is process-wide.
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    dialect, width = _infer_dialect(head, label_names, options.separator)
    limits.COLUMN_LIMIT.check(width, f"The width of {path.name}")
    if not quoted_chunk_count:
        return replace(dialect, multiline=multiline), width, b"", []
    text = read_text(path, options.encoding).removeprefix("\ufeff")
    padded_length = len(text)
    if ' "' in text:
        text = re.sub(rf"(?<![^{dialect.cell_terminators}]){dialect.padding}({_QUOTED_CELL})", r"\1", text)
    line_number = None
    if _find_malformed_quote(text, dialect, _SINGLE_LINE_QUOTED_CELL):
        multiline, line_number = True, _find_malformed_quote(text, dialect, _QUOTED_CELL)
    if not line_number:
        unpadded_content = text.encode() if len(text) < padded_length else b""
        return replace(dialect, multiline=multiline), width, unpadded_content, []
    if dialect.separator != "\t":
        raise DutiError(
            f"A quote on line {line_number} of {path.name} is not closed at the end of its cell. "
            'Put the whole cell in quotes, and write each quote inside it twice ("").'
        )
    dialect = Dialect("\t", quoting=False)
    note = (
        f"Read the quotes in {path.name} as part of its text, since line {line_number} has an unmatched one."
    )
    return dialect, _find_modal_width(dialect.parse_head(head))[0], b"", [note]


def _find_modal_width(rows: list[list[str]]) -> tuple[int, float]:
    """Return the most common number of cells above 1, and the fraction of `rows` that have it."""
    row_counts = Counter(len(row) for row in rows if len(row) > 1)
    modal_width = max(row_counts, key=lambda width: (row_counts[width], width), default=1)
    return modal_width, row_counts[modal_width] / len(rows)


def _infer_dialect(head: str, label_names: Sequence[str], separator: str | None) -> tuple[Dialect, int]:
    """Return the dialect of the text `head`, and its modal row width.

    The best separator makes a label name a whole cell. Ties go to the one with the most uniform row widths.
    """

    def score_separator(candidate: str) -> tuple[bool, float, int, str]:
        rows = Dialect(candidate).parse_head(head)
        width, modal_fraction = _find_modal_width(rows)
        first_rows = rows[: MAX_HEADER_SEARCH_ROWS // 4]
        has_label_name = any(len(row) > 1 and contains_column_name(row, label_names) for row in first_rows)
        return has_label_name, modal_fraction, width, candidate

    candidates = [candidate for candidate in SEPARATORS if candidate in head]
    if re.match(f'{_QUOTED_CELL} "', head):  # the output of R's write.table
        candidates.append(" ")
    *_, width, separator = max(map(score_separator, separator or candidates or ","))
    return Dialect(separator), width


def _find_malformed_quote(text: str, dialect: Dialect, quoted_cell: str) -> int | None:
    """Return the line number of the first cell that opens a quote but does not match `quoted_cell`, or None.

    A parser would read the following rows as part of such a cell.
    """
    terminators = dialect.cell_terminators
    valid_prefix = re.match(
        rf'(?:[^"]++|(?<=[^{terminators}])"|{quoted_cell}(?={dialect.padding}(?:[{terminators}]|\Z)))*+', text
    )
    if not valid_prefix or valid_prefix.end() == len(text):
        return None
    return text.count("\n", 0, valid_prefix.end()) + 1


def _parse_grid(
    stream: Any, codec: str, dialect: Dialect, width: int, name: str
) -> tuple[pl.DataFrame, Ints]:
    """Return every row of the file as strings, padded with nulls, and the number of cells in each row."""
    # Arrow parses only the rows that have `width` cells. The csv module parses the others.
    ragged_rows: dict[int, list[str]] = {}

    def collect_ragged_row(row: Any) -> str:
        ragged_rows[row.number - 1] = next(dialect.create_reader([row.text], skip_padding=False))
        return "skip"

    column_names = [str(j) for j in range(width)]
    read_options = arrow_csv.ReadOptions(
        column_names=column_names, use_threads=False, block_size=BLOCK_BYTES, encoding=codec
    )
    parse_options = arrow_csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char='"' if dialect.quoting else False,
        newlines_in_values=dialect.multiline,
        ignore_empty_lines=False,
        invalid_row_handler=collect_ragged_row,
    )
    convert_options = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(column_names, pa.string()),
        strings_can_be_null=True,
        null_values=[""],
        check_utf8=False,
    )
    try:
        with (
            arrow_csv.open_csv(stream, read_options, parse_options, convert_options) as batches,
            ThreadPoolExecutor(1) as pool,
        ):
            grid = pl.concat(pool.map(pl.DataFrame, batches), rechunk=False)
    except pa.ArrowInvalid as error:
        raise DutiError(
            f"Cannot parse {name} ({error}). It may exceed the limit of {limits.CELL_BYTES_LIMIT.maximum:,} "
            f"bytes in a cell. {limits.CELL_BYTES_LIMIT.remedy}"
        ) from error
    row_lengths = np.full(grid.height + len(ragged_rows), width)
    if not ragged_rows:
        return grid, row_lengths
    row_lengths[list(ragged_rows)] = [len(row) for row in ragged_rows.values()]
    max_length = int(row_lengths.max())
    limits.COLUMN_LIMIT.check(max_length, f"The width of {name}")
    skipped_count = int((max_length - row_lengths).sum())
    limits.SKIPPED_CELLS_LIMIT.check(skipped_count, f"The widest row of {name}, {row_lengths.argmax() + 1},")
    ragged_columns = {
        str(j): pl.Series(
            [(row[j] or None) if j < len(row) else None for row in ragged_rows.values()], dtype=pl.String
        )
        for j in range(max_length)
    }
    file_order = np.argsort(row_lengths != width, kind="stable").argsort()
    return pl.concat([grid, pl.DataFrame(ragged_columns)], how="diagonal")[file_order], row_lengths


def _has_row_names(grid: pl.DataFrame, row_lengths: Ints, layout: TableLayout) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as R writes row names."""
    rows, header_width = layout.row_indices, int(row_lengths[layout.header_index])
    if len(rows) < 2 or (row_lengths[rows] != header_width + 1).any():
        return False
    first, last = (to_stripped_text(grid.to_series(j).gather(rows)) for j in (0, header_width))
    return last.count() > 0 and not first.has_nulls() and first.n_unique() == len(first)


def _infer_layout_with_row_names(
    grid: pl.DataFrame, header_index: int, label_names: Sequence[str], name: str
) -> TableLayout:
    """Return the layout of `grid` with its header shifted one column to the right."""
    shifted_header = pl.DataFrame([(None, *grid.row(header_index)[:-1])], grid.schema, orient="row")
    shifted_grid = pl.concat([grid[:header_index], shifted_header, grid[header_index + 1 :]])
    layout = infer_layout(shifted_grid, label_names, header_index + 1, name)
    note = f"Took the first cell in each row of {name} as the row's name, since the header is one cell short."
    return replace(layout, notes=(note, *layout.notes))


def _check_row_lengths(grid: pl.DataFrame, row_lengths: Ints, layout: TableLayout, name: str) -> None:
    """Raise `DutiError` if a row lacks a named column or has extra values: its cells may be misaligned."""
    expected_length = row_lengths[layout.header_index]
    required = {j: column for j, column in enumerate(grid.row(layout.header_index)) if column}
    if [*required.values()][-2:] == MTURK_DECISION_COLUMNS:
        required = {
            j: column
            for j, column in required.items()
            if column not in MTURK_DECISION_COLUMNS and not column.startswith("Answer.")
        }
    last_required_index = max(required, default=0)
    for row in layout.row_indices[row_lengths[layout.row_indices] != expected_length]:
        length = row_lengths[row]
        if length <= last_required_index or (
            length > expected_length
            and any(cell and cell.strip() for cell in grid.row(row)[expected_length:])
        ):
            raise DutiError(
                f"Row {row + 1} of {name} has {format_count(length, 'cell')}, "
                f"and the header has {expected_length}. "
                "Complete the row, and quote any cell that contains the separator or a line break. "
                f"If the inferred separator is wrong, pass for example {format_option('separator', ';')}."
            )


def _write_updated_copy(
    path: Path,
    encoding: str | None,
    dialect: Dialect,
    record_indices: Ints,
    column_indices: list[int],
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Write an updated copy of `path`. `record_indices` and `column_indices` locate the table in the file."""
    new_cells: dict[int, list[tuple[int, str]]] = {}
    for update in sorted(updates, key=lambda update: update.column_index):
        column_index = column_indices[update.column_index]
        values = dict(zip(record_indices[update.rows].tolist(), update.values, strict=True))
        for record_index, value in values.items():
            new_cells.setdefault(record_index, []).append((column_index, to_text(value)))
    edits: dict[int, RecordEdit] = {**new_cells, **dict.fromkeys(record_indices[dropped_rows].tolist())}
    with open_text(path, encoding) as stream:
        if not dialect.multiline:
            stream.reconfigure(newline="\n")  # several times faster than universal newlines
        bom, lines = _split_bom(stream)
        records = _iter_raw_records(lines, dialect) if dialect.multiline else lines
        write_text(path, encoding, output_path, chain([bom], _apply_edits(records, dialect, edits)))


def _split_bom(stream: IO[str]) -> tuple[str, Iterator[str]]:
    """Return the byte-order mark, or "" if there is none, and the lines after it."""
    first_line = stream.readline()
    bom = "\ufeff" * first_line.startswith("\ufeff")
    return bom, chain([first_line.removeprefix(bom)], stream)


def _iter_raw_records(lines: Iterator[str], dialect: Dialect) -> Iterator[str]:
    """Yield the unparsed text of each record, which may span several lines."""
    parser_lines, raw_lines = tee(lines)
    reader, consumed_count = dialect.create_reader(parser_lines), 0
    for _ in reader:
        yield "".join(islice(raw_lines, reader.line_num - consumed_count))
        consumed_count = reader.line_num


def _apply_edits(records: Iterator[str], dialect: Dialect, edits: dict[int, RecordEdit]) -> Iterator[str]:
    """Yield the edited text in chunks, each new cell as its own chunk. `edits` is keyed by record index."""
    get_cell_regex, format_cell = cache(dialect.compile_cell_regex), cache(dialect.format_cell)
    next_index, unchanged = 0, ""
    for record_index in sorted(edits):
        unchanged += "".join(islice(records, record_index - next_index))
        record, next_index, offset = next(records), record_index + 1, 0
        if (new_cells := edits[record_index]) is None:
            yield unchanged
            unchanged = ""
            continue
        for column_index, value in new_cells:
            while not (match := get_cell_regex(column_index).match(record)):  # pads a row that is too short
                content = record.rstrip("\r\n")
                record = content + dialect.separator + record[len(content) :]
            start, end = match.span(1)
            yield from (unchanged + record[offset:start], format_cell(record[start:end], value))
            unchanged, offset = "", end
        unchanged = record[offset:]
    yield unchanged + "".join(records)
