"""The tag format with a single column, whose cells are delimited text or collections."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from duti.data.labels.codec import TAG_SEPARATORS
from duti.data.labels.marker import WRONG, is_wrong_marker
from duti.errors import DutiError
from duti.io.formats import label_studio
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.label_types.tags.cells import TagCollection, parse_collection
from duti.label_types.tags.codec import NO_TAGS, TagSetCodec, choose_separator, split_tags
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import (
    MISSING_PLACEHOLDERS,
    clean_text,
    factorize,
    format_count,
    format_list,
    normalize_text,
    quote_value,
    to_stripped_text,
)

LABEL_STUDIO_SYNTAX = TagCollection({"choices": []})  # of a flat Label Studio export


@dataclass(frozen=True, eq=False)
class DistinctCells:
    """The distinct cells of the column `name`, as stripped text, so that each is parsed once."""

    raw_table: RawTable
    name: str
    texts: list[str]
    index: Ints  # each row's index into `texts`; -1 for an empty cell
    collections: list[TagCollection | None]  # for each text; None if it is not a collection

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, name: str) -> "DistinctCells":
        texts, index = factorize(to_stripped_text(raw_table.get_column(name)))
        collections = []
        for text_index, text in enumerate(texts):
            try:
                collections.append(None if _is_reserved(text) else parse_collection(text))
            except ValueError as error:
                location = raw_table.format_location(int((index == text_index).argmax()))
                raise DutiError(
                    f"Cannot read tags from {quote_value(text)} in {location}. "
                    "Write them as a JSON list, or as 'a|b'."
                ) from error
        return cls(raw_table, name, texts, index, collections)

    @cached_property
    def row_counts(self) -> list[int]:
        """The number of rows with each text."""
        return list(np.bincount(self.index + 1, minlength=len(self.texts) + 1)[1:].tolist())

    def expand_to_rows(self, labels: Sequence[str | None], blank_means_no_tags: bool) -> pl.Series:
        """Return each row's label, given one for each text. An empty cell becomes NO_TAGS or null."""
        has_no_tags: Mask = (self.index < 0) & blank_means_no_tags
        if label_studio.is_flat_export(self.raw_table):  # an annotation without a choice has no tags
            has_no_tags = (self.index < 0) & label_studio.find_annotated_rows(self.raw_table)
        row_labels = pl.Series([*labels, None], dtype=pl.String).gather(self.index)
        return row_labels.set(pl.Series(has_no_tags), NO_TAGS)


@dataclass(frozen=True, eq=False)
class TagColumn:
    """The parsed tag column of a training table, with the syntax in which to write corrections."""

    cells: DistinctCells
    syntax: TagCollection | None  # an example of the most common syntax; None for delimited text
    separator: str
    tags: list[list[str] | None]  # for each of `cells.texts`; None if the text means unlabeled
    members: Mapping[str, Any]  # the value that represents each tag in a collection
    match_case: bool
    notes: tuple[str, ...]

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, name: str, options: ReadOptions) -> "TagColumn":
        """Infer the syntax of the column `name`, parse its cells, and merge the spellings of each tag."""
        cells, notes = DistinctCells.from_raw_table(raw_table, name), list[str]()
        syntax = _find_syntax(cells)
        # Among Label Studio's objects, bare text is a single choice, so it is not split.
        separator = "" if syntax and isinstance(syntax.value, dict) else _find_separator(cells)
        # In delimited text, unquoted text in brackets, such as "(other)", may be the name of a tag.
        collections = [
            collection if collection and (syntax or collection.quote or not collection.members) else None
            for collection in cells.collections
        ]
        raw_tags = _split_cells(cells, collections, separator)
        missing_texts = _find_missing_texts(raw_tags, options, notes)
        tag_lists = [
            None
            if text in missing_texts or any(map(is_wrong_marker, tags))
            else [tag for tag in tags if normalize_text(tag) != NO_TAGS]
            for text, tags in zip(cells.texts, raw_tags, strict=True)
        ]
        canonical = _merge_spellings(tag_lists, cells.row_counts, options.match_case, notes)
        tag_lists = [
            None if tags is None else [*dict.fromkeys(canonical[tag] for tag in tags)] for tags in tag_lists
        ]
        members = {tag: member for c in collections if c for tag, member in c.members.items()}
        return cls(
            cells, syntax, separator or "|", tag_lists, members, bool(options.match_case), tuple(notes)
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.cells.name,)

    @property
    def blank_means_no_tags(self) -> bool:
        """True for delimited text. Collections can write the empty set, so there a blank means unlabeled."""
        return self.syntax is None

    def build_codec(self, notes: list[str]) -> TagSetCodec:
        """Return a codec with the column's tags and no classes yet, and append any remarks to `notes`."""
        name, tags = self.cells.name, sorted({tag for tag_list in self.tags for tag in tag_list or ()})
        quoted_tags = format_list(map(quote_value, tags))
        notes += [
            f"Read {format_count(len(tags), 'tag')} from {quote_value(name)}: {quoted_tags}.",
            *self.notes,
        ]
        is_separator_in_tag = any(self.separator.strip() in tag for tag in tags)
        return TagSetCodec(
            name,
            "classification",
            match_case=self.match_case,
            tags=tuple(tags),
            separator=choose_separator(tags) if is_separator_in_tag else self.separator,
            extensible=not self._has_fixed_keys,
        )

    def read_training_labels(self, codec: TagSetCodec) -> pl.Series:
        """Return each row's tag set as text, or null if the row is unlabeled."""
        labels = [None if tags is None else codec.separator.join(tags) or NO_TAGS for tags in self.tags]
        return self.cells.expand_to_rows(labels, self.blank_means_no_tags)

    def format_changes(
        self, codec: TagSetCodec, rows: Ints, labels: Floats, dropped_rows: Ints
    ) -> Iterator[tuple[str, Ints, list[Any]]]:
        """Yield (column name, changed rows, new cells) so that `rows` get `labels`. NaN removes a label.

        Retained tags keep their order, and new ones follow.
        """
        null_is_unlabeled = self.syntax is not None and not label_studio.is_flat_export(self.cells.raw_table)
        values = []
        for text_index, label in zip(self.cells.index[rows].tolist(), labels.tolist(), strict=True):
            if np.isnan(label):
                values.append(None if null_is_unlabeled else self._format_cell([WRONG], text_index))
                continue
            old_tags = (self.tags[text_index] or []) if text_index >= 0 else []
            new_tags = codec.parse_tags(codec.classes[int(label)])
            retained_tags = [tag for tag in old_tags if tag in new_tags]
            values.append(self._format_cell([*dict.fromkeys([*retained_tags, *new_tags])], text_index))
        yield self.cells.name, rows, values

    def _format_cell(self, tags: list[str], text_index: int) -> Any:
        """Return a cell with `tags` to replace `cells.texts[text_index]`. An object keeps its other keys."""
        old = self.cells.collections[text_index] if text_index >= 0 else None
        syntax = old if old and isinstance(old.value, dict) and old.value else self.syntax
        if syntax is None:
            return self.separator.join(tags)
        members = [self.members.get(tag, tag) for tag in tags]
        if self._has_nested_dtype:
            return syntax.rebuild(members)
        is_single_choice = len(tags) == 1 and "choices" in syntax.value and self._has_bare_choices
        return tags[0] if is_single_choice else syntax.format(members)

    @property
    def _has_nested_dtype(self) -> bool:
        return self.cells.raw_table.frame.schema[self.cells.name].is_nested()

    @property
    def _has_fixed_keys(self) -> bool:
        """Whether the column is a struct with a field for each tag."""
        return self._has_nested_dtype and self.syntax is not None and self.syntax.has_scores

    @cached_property
    def _has_bare_choices(self) -> bool:
        """Whether the column mixes objects with bare text, which is how Label Studio writes one choice."""
        return (
            self.syntax is not None and isinstance(self.syntax.value, dict) and None in self.cells.collections
        )


def read_trusted_column(
    trusted: RawTable, name: str, codec: TagSetCodec, new_labels: Sequence[str]
) -> pl.Series:
    """Return the tag sets in the column `name`, in any syntax, as text. An empty cell is null: unreviewed."""
    cells, new_tags = DistinctCells.from_raw_table(trusted, name), set(map(normalize_text, new_labels))

    def is_known(tag: str) -> bool:
        return codec.find_tag(tag) is not None or normalize_text(tag) in new_tags

    def canonicalize(tag: str) -> str:
        """Return the training table's spelling of `tag`. An unknown taxonomy path is matched by its leaf."""
        leaf = tag.rpartition(label_studio.PATH_SEPARATOR)[2]
        index = codec.find_tag(tag if is_known(tag) else leaf)
        return tag if index is None else codec.tags[index]

    labels = []
    for text, collection in zip(cells.texts, cells.collections, strict=True):
        if collection and not is_known(text):
            tags = [*collection.members]
        else:
            tags = [text] if is_known(text) else split_tags(text, codec.separator)
            tags = _resplit_tags(tags, None, is_known, any)
        canonical_tags = (canonicalize(tag) for tag in tags if normalize_text(tag) != NO_TAGS)
        label = codec.separator.join(canonical_tags) or NO_TAGS
        is_blank = text in codec.missing_values or not (tags or collection)
        labels.append(WRONG if any(map(is_wrong_marker, tags)) else None if is_blank else label)
    return cells.expand_to_rows(labels, blank_means_no_tags=False)


def _is_reserved(text: str) -> bool:
    return normalize_text(text) == NO_TAGS or is_wrong_marker(text)


def _find_syntax(cells: DistinctCells) -> TagCollection | None:
    """Return an example of the most common syntax of `cells`, or None if that is delimited text."""
    row_counts: Counter[tuple[Any, ...]] = Counter()
    examples: dict[tuple[Any, ...], TagCollection] = {}
    delimited_count = 0
    for text, collection, count in zip(cells.texts, cells.collections, cells.row_counts, strict=True):
        if collection:
            # A cell with fewer than two tags does not show its delimiter, so larger cells take precedence.
            size = 2 if collection.has_scores else min(len(collection.members), 2)
            punctuation = collection.opening_bracket, collection.quote, collection.delimiter
            key = (size, type(collection.value), *punctuation)
            row_counts[key] += count
            examples.setdefault(key, collection)
        elif not _is_reserved(text):
            delimited_count += count
    example = examples[max(row_counts, key=lambda key: (key[0], row_counts[key]))] if row_counts else None
    if label_studio.is_flat_export(cells.raw_table):
        return example or LABEL_STUDIO_SYNTAX
    is_choices = example is not None and isinstance(example.value, dict) and "choices" in example.value
    return example if is_choices or row_counts.total() > delimited_count else None


def _find_separator(cells: DistinctCells) -> str:
    """Return the separator that leaves the fewest distinct tags, or in a tie the one in the most rows.

    It ends in a space if most of its rows have one after it.
    """
    row_counts = {
        text: count
        for text, count, collection in zip(cells.texts, cells.row_counts, cells.collections, strict=True)
        if not collection
    }

    def count_rows(separator: str) -> int:
        return sum(count for text, count in row_counts.items() if separator in text)

    def count_tags(separator: str) -> int:
        return len({tag.casefold() for text in row_counts for tag in split_tags(text, separator)})

    candidates = filter(count_rows, TAG_SEPARATORS)
    best = min(candidates, key=lambda separator: (count_tags(separator), -count_rows(separator)), default="|")
    return f"{best} " if 2 * count_rows(f"{best} ") > count_rows(best) else best


def _split_cells(
    cells: DistinctCells, collections: list[TagCollection | None], separator: str
) -> list[list[str]]:
    """Return the tags of each text: its members in `collections`, or else its parts between `separator`."""
    tag_lists = [
        [*collection.members] if collection else split_tags(text, separator) if separator else [text]
        for text, collection in zip(cells.texts, collections, strict=True)
    ]
    if not separator:
        return tag_lists
    unambiguous_tags = {
        normalize_text(tag) for tags in tag_lists for tag in tags if not re.search(f"[{TAG_SEPARATORS}]", tag)
    }

    def is_known(tag: str) -> bool:
        return normalize_text(tag) in unambiguous_tags

    return [
        tags if collection else _resplit_tags(tags, cells.collections[index], is_known, all)
        for index, (tags, collection) in enumerate(zip(tag_lists, collections, strict=True))
    ]


def _resplit_tags(
    tags: list[str],
    collection: TagCollection | None,
    is_known: Callable[[str], bool],
    quantifier: Callable[[Iterable[bool]], bool],
) -> list[str]:
    """Return the `tags` of one cell, parsed again in case its syntax differs from the column's.

    The cell's `collection` is used if all its members are known. Otherwise an unknown tag is split at every
    possible separator, if `quantifier` (`all` or `any`) holds for `is_known` over the pieces.
    """
    if collection and collection.members and all(map(is_known, collection.members)):
        return [*collection.members]
    result: list[str] = []
    for tag in tags:
        pieces = [piece for raw in re.split(f"[{TAG_SEPARATORS}]", tag) if (piece := raw.strip())]
        result += pieces if not is_known(tag) and quantifier(map(is_known, pieces)) else [tag]
    return result


def _find_missing_texts(tag_lists: list[list[str]], options: ReadOptions, notes: list[str]) -> set[str]:
    """Return the texts that mean unlabeled: `options.missing`, or placeholders that always occur alone."""
    if options.missing is not None:
        return set(options.missing)
    placeholders = {tags[0] for tags in tag_lists if len(tags) == 1} & MISSING_PLACEHOLDERS
    if missing := placeholders - {tag for tags in tag_lists if len(tags) > 1 for tag in tags}:
        notes.append(
            f"Took {format_list(map(quote_value, sorted(missing)))} to mean no label. If that is a tag, "
            f"pass {format_option('missing', [])}."
        )
    return missing


def _merge_spellings(
    tag_lists: list[list[str] | None], row_counts: list[int], match_case: bool | None, notes: list[str]
) -> dict[str, str]:
    """Return a mapping from each spelling of a tag to its most frequent one."""
    spelling_counts: Counter[str] = Counter()
    for tags, count in zip(tag_lists, row_counts, strict=True):
        spelling_counts.update(dict.fromkeys(tags or (), count))
    first_spelling_by_key: dict[str, str] = {}
    canonical = {}
    for tag, _ in spelling_counts.most_common():
        keeps_case = len(tag) == 1 if match_case is None else match_case  # "a" and "A" may be two tags
        key = clean_text(tag) if keeps_case else normalize_text(tag)
        canonical[tag] = first_spelling_by_key.setdefault(key, tag)
    if merged := [
        f"{quote_value(old)} as {quote_value(new)}" for old, new in canonical.items() if old != new
    ]:
        notes.append(
            f"Read the tag {format_list(merged)}. If tags are case-sensitive, pass "
            f"{format_option('match_case', True)}."
        )
    return canonical
