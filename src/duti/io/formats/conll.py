"""CoNLL files: one token on each line, with a blank line after each sentence. A sentence becomes a row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io.formats.text_files import TextEdit, apply_text_edits, read_text, write_text
from duti.io.options import format_option
from duti.io.raw_table import ColumnUpdate, RawTable, make_unique_names
from duti.utils.arrays import Ints

TOKENS_COLUMN, TAGS_COLUMN = "tokens", "tags"
UNSPECIFIED = "_"  # a sentence whose tags are all this has none
DOCUMENT_START = "-DOCSTART-"
CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
LINE_REGEX = re.compile(r"([^\r\n\ufeff][^\r\n]*|)(\r\n|\r|\n|\Z)")
TAB_FIELD_REGEX, SPACE_FIELD_REGEX = re.compile(r"[^\t ](?:[^\t]*[^\t ])?| +(?=\t)"), re.compile(r"[^\t ]+")
METADATA_REGEX = re.compile(r"#\s*([\w. -]+?)\s*=\s*(.*?)\s*")
SPAN_TAG_REGEX = re.compile(r"O|[BIESLUM]-\S+")
# In CoNLL-U, the id of a multiword token or of an empty node. Neither is a word of the sentence.
NON_WORD_ID_REGEX = re.compile(r"\d+[-.]\d+")


@dataclass
class _Sentence:
    """A block of lines. The offsets `start` and `end` include its comments and the blank lines after it."""

    start: int
    end: int = 0
    line_number: int = 0
    lines: list[tuple[int, str]] = field(default_factory=list)  # the offset and text of each token's line
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Layout:
    """How the lines of a file are split into fields."""

    field_regex: re.Pattern[str]
    field_count: int
    is_numbered: bool  # whether the first field is the token's number in its sentence
    last_fields: frozenset[str]

    @classmethod
    def from_text(cls, text: str) -> "_Layout":
        lines = [
            m[1]
            for m in LINE_REGEX.finditer(text)
            if m[1].strip() and not m[1].startswith(("#", DOCUMENT_START))
        ]
        regex = (
            TAB_FIELD_REGEX
            if 2 * sum("\t" in line.strip() for line in lines) > len(lines)
            else SPACE_FIELD_REGEX
        )
        counts, last_fields, is_numbered = Counter[int](), set(), True
        for fields in map(regex.findall, lines):
            counts[len(fields)] += 1
            last_fields.add(fields[-1])
            is_numbered = is_numbered and fields[0][0].isdecimal()
        field_count = max(counts, key=counts.__getitem__, default=0)
        return cls(regex, field_count, is_numbered and field_count > 2, frozenset(last_fields))

    def is_comment(self, line: str, is_in_sentence: bool) -> bool:
        """Return whether `line` is a comment. A token such as a hashtag starts with "#" too."""
        if not line.startswith("#"):
            return False
        fields = self.field_regex.findall(line)
        is_token = is_in_sentence or not line.startswith("# ") or fields[-1] in self.last_fields
        return self.is_numbered or len(fields) != self.field_count or not is_token


def has_span_tags(text: str) -> bool:
    """Return whether `text`, the start of a file, has sentences whose lines end in tags like B-PER."""
    lines = [line.split() for line in text.splitlines()[:-1] if not line.startswith(("#", DOCUMENT_START))]
    token_lines = [fields for fields in lines if fields]
    is_tagged = all(len(fields) > 1 and SPAN_TAG_REGEX.fullmatch(fields[-1]) for fields in token_lines)
    return is_tagged and 0 < len(token_lines) < len(lines)


def read_conll(path: Path, label_names: Sequence[str], encoding: str | None) -> RawTable:
    """Read a file as columns of lists, with a column for each kind of `# key = value` comment.

    The tokens are named `tokens`. Unless `label_names` has the name of another field, the last field of
    span tags, or else `upos` or the last field, is named `tags`.
    """
    text = read_text(path, encoding)
    layout = _Layout.from_text(text)
    sentences = list(_iter_sentences(text, layout, path.name))
    if not sentences or layout.field_count < 2:
        raise DutiError(f"{path.name} has no tagged tokens. Write a token and its tag on each line.")
    rows = [
        [*zip(*(layout.field_regex.findall(line) for _, line in s.lines), strict=True)] for s in sentences
    ]
    fields = [
        pl.Series([list(row[index]) for row in rows], dtype=pl.List(pl.String))
        for index in range(layout.field_count)
    ]
    names = _name_fields(layout, sentences[0].metadata.pop("global.columns", ""))
    token_index = names.index("form") if "form" in names else int(layout.is_numbered)
    notes: tuple[str, ...] = ()
    tag_index = next((names.index(name) for name in map(str.lower, label_names) if name in names), None)
    if tag_index is None:
        tag_index = _find_tag_field(fields, names, token_index)
        if len(names) > 2:
            other = next(n for i, n in reversed([*enumerate(names)]) if i not in (tag_index, token_index))
            option = format_option("label", "xpos" if "xpos" in names else other)
            notes = (
                f"Took the tags from field {tag_index + 1} of the {len(names)} on each line. For "
                f"another, pass its name, such as {option}.",
            )
        names[tag_index] = TAGS_COLUMN
    tags = fields[tag_index]
    tags = pl.select(pl.when(tags.list.eval(pl.element() != UNSPECIFIED).list.any()).then(tags)).to_series()
    # `text` repeats the tokens, and only the first sentence of a document or a paragraph has the others.
    keys = dict.fromkeys(
        k for s in sentences for k in s.metadata if not k.startswith(("text", "newdoc", "newpar"))
    )
    columns = [
        fields[token_index],
        tags,
        *(pl.Series([s.metadata.get(key) for s in sentences], dtype=pl.String) for key in keys),
    ]
    column_names = make_unique_names([TOKENS_COLUMN, names[tag_index], *keys], path.name)
    return RawTable(
        path.name,
        pl.DataFrame(dict(zip(column_names, columns, strict=True))),
        write_updated_copy=partial(_write_updated_copy, path, encoding, layout, tag_index),
        row_numbers=np.array([sentence.line_number for sentence in sentences]),
        row_noun="line",
        notes=notes,
    )


def _name_fields(layout: _Layout, declared_names: str) -> list[str]:
    """Return the names that a CoNLL-U Plus file declares, those of CoNLL-U, or numbered names."""
    if len(names := declared_names.lower().split()) == layout.field_count:
        return names
    if layout.is_numbered and layout.field_count == len(CONLLU_FIELDS):
        return list(CONLLU_FIELDS)
    return [f"field_{number}" for number in range(1, layout.field_count + 1)]


def _find_tag_field(fields: Sequence[pl.Series], names: Sequence[str], token_index: int) -> int:
    for index in reversed(range(token_index + 1, len(fields))):
        values = set(fields[index].explode().unique()) - {UNSPECIFIED}
        if len(values) > 1 and all(map(SPAN_TAG_REGEX.fullmatch, values)):
            return index
    return names.index("upos") if "upos" in names else len(fields) - 1


def _iter_sentences(text: str, layout: _Layout, file_name: str) -> Iterator[_Sentence]:
    sentence, is_complete = _Sentence(int(text.startswith("\ufeff"))), False
    for line_number, match in enumerate(LINE_REGEX.finditer(text), 1):
        if not (line := match[1]).strip(" \t"):
            is_complete = bool(sentence.lines)
            if sentence.start == match.start() and not is_complete:  # as after a document's start
                sentence.start = match.end()
            continue
        if is_complete or (sentence.lines and line.startswith(DOCUMENT_START)):
            sentence.end = match.start()
            yield sentence
            sentence, is_complete = _Sentence(match.start()), False
        fields = layout.field_regex.findall(line)
        if line.startswith(DOCUMENT_START):
            sentence.start = match.end()
        elif layout.is_comment(line, bool(sentence.lines)):
            if metadata := METADATA_REGEX.fullmatch(line):
                sentence.metadata[metadata[1]] = metadata[2]
        elif len(fields) != layout.field_count:
            raise DutiError(
                f"Line {line_number} of {file_name} has {len(fields)} of the {layout.field_count} fields "
                "of most lines. Correct it; if tokens contain spaces, separate the fields with tabs."
            )
        elif not (layout.is_numbered and NON_WORD_ID_REGEX.fullmatch(fields[0])):
            sentence.line_number = sentence.line_number or line_number
            sentence.lines.append((match.start(), line))
    if sentence.lines:
        sentence.end = len(text)
        yield sentence


def _write_updated_copy(
    path: Path,
    encoding: str | None,
    layout: _Layout,
    tag_index: int,
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Write a copy of `path` in which only the updated tags and the dropped sentences differ."""
    text = read_text(path, encoding)
    sentences = list(_iter_sentences(text, layout, path.name))
    edits: list[TextEdit] = [(sentences[row].start, sentences[row].end, "") for row in dropped_rows.tolist()]
    for update in updates:
        for row, tags in zip(update.rows.tolist(), update.values, strict=True):
            lines = sentences[row].lines
            for (offset, line), tag in zip(lines, tags or [UNSPECIFIED] * len(lines), strict=True):
                start, end = [*layout.field_regex.finditer(line)][tag_index].span()
                edits.append((offset + start, offset + end, tag))
    write_text(path, encoding, output_path, apply_text_edits(text, sorted(edits)))
