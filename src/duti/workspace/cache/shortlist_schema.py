"""The stored form of a `Shortlist` in shown.npz.

Each `name=` is part of the stored format, so an attribute can be renamed freely but a key cannot.
A new key needs a default.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from msgspec import Struct, field

from duti.data.dataset import Task
from duti.data.identity.basis_json import KeyBasisRecord
from duti.data.labels.codec import LabelCodec, StoredLabel
from duti.report.excerpts import CellKind, DisplayCell, RowExcerpt
from duti.utils.parsing.numbers import NumberFormat
from duti.workspace.cache.shortlist import Card, Shortlist
from duti.workspace.decisions.schema import convert_with_details, flatten_details


class _NumberFormatRecord(Struct):
    decimal: str = field(name="decimal")
    prefix: str = field(name="prefix")
    suffix: str = field(name="suffix")


class _LabelCodecRecord(Struct):
    name: str = field(name="name")
    task: Task = field(name="task")
    missing_values: list[str] = field(name="missing")
    number_format: _NumberFormatRecord = field(name="numbers")
    classes: np.ndarray = field(name="classes")
    codes: dict[str, int] = field(name="codes")
    match_case: bool = field(name="match_case")
    median_magnitude: float = field(name="typical")
    undeclared_classes: tuple[str, ...] = field(name="undeclared", default=())
    parameters: dict[str, Any] | None = field(name="tag_set", default=None)  # of any subclass

    @classmethod
    def from_codec(cls, codec: LabelCodec, parameters: Mapping[str, Any]) -> Self:
        number_format = codec.number_format
        return cls(
            codec.name,
            codec.task,
            sorted(codec.missing_values),
            _NumberFormatRecord(number_format.decimal, number_format.prefix, number_format.suffix),
            codec.classes,
            dict(codec.codes),
            codec.match_case,
            codec.median_magnitude,
            codec.undeclared_classes,
            dict(parameters) or None,
        )

    def to_codec(self) -> LabelCodec:
        number_format = self.number_format
        return LabelCodec(
            name=self.name,
            task=self.task,
            missing_values=frozenset(self.missing_values),
            number_format=NumberFormat(number_format.decimal, number_format.prefix, number_format.suffix),
            classes=self.classes,
            codes=self.codes,
            match_case=self.match_case,
            median_magnitude=self.median_magnitude,
            undeclared_classes=self.undeclared_classes,
        )


class _CellRecord(Struct):
    column: str = field(name="column")
    kind: CellKind = field(name="form")
    text: str = field(name="text")
    image_uri: str | None = field(name="image")
    sort_value: float | None = field(name="value")
    highlight_span: tuple[int, int] | None = field(name="mark")

    @classmethod
    def from_cell(cls, cell: DisplayCell) -> Self:
        return cls(cell.column, cell.kind, cell.text, cell.image_uri, cell.sort_value, cell.highlight_span)

    def to_cell(self) -> DisplayCell:
        return DisplayCell(
            self.column, self.kind, self.text, self.image_uri, self.sort_value, self.highlight_span
        )


class _ExcerptRecord(Struct):
    id: str = field(name="id")
    rank: int = field(name="rank")
    given: str = field(name="given")
    suggested: str = field(name="suggested")
    numeric_labels: tuple[float | None, float | None] = field(name="amounts")
    probability: float = field(name="probability")
    is_flagged: bool = field(name="flagged")
    is_verified: bool = field(name="verified")
    pattern_number: int = field(name="pattern")
    reason: str = field(name="reason")
    cells: list[_CellRecord] = field(name="cells")

    @classmethod
    def from_excerpt(cls, excerpt: RowExcerpt) -> Self:
        return cls(
            excerpt.id,
            excerpt.rank,
            excerpt.given,
            excerpt.suggested,
            excerpt.numeric_labels,
            excerpt.probability,
            excerpt.is_flagged,
            excerpt.is_verified,
            excerpt.pattern_number,
            excerpt.reason,
            [_CellRecord.from_cell(cell) for cell in excerpt.cells],
        )

    def to_excerpt(self) -> RowExcerpt:
        return RowExcerpt(
            id=self.id,
            rank=self.rank,
            given=self.given,
            suggested=self.suggested,
            numeric_labels=self.numeric_labels,
            probability=self.probability,
            is_flagged=self.is_flagged,
            is_verified=self.is_verified,
            pattern_number=self.pattern_number,
            reason=self.reason,
            cells=[cell.to_cell() for cell in self.cells],
        )


class _CardRecord(Struct):
    key: str = field(name="key")
    id: str = field(name="id")
    given: StoredLabel = field(name="given")
    given_text: str = field(name="given_text")
    cells: list[_CellRecord] = field(name="cells")
    hidden_columns: tuple[str, ...] = field(name="hidden_columns")
    finding: _ExcerptRecord | None = field(name="finding")
    suggested: StoredLabel = field(name="suggested")
    pattern_columns: tuple[str, ...] = field(name="leading")
    details: dict[str, Any]  # stored beside the other keys

    @classmethod
    def from_card(cls, card: Card) -> Self:
        return cls(
            card.key,
            card.id,
            card.given,
            card.given_text,
            [_CellRecord.from_cell(cell) for cell in card.cells],
            tuple(card.hidden_columns),
            _ExcerptRecord.from_excerpt(card.finding) if card.finding else None,
            card.suggested,
            card.pattern_columns,
            dict(card.details),
        )

    def to_card(self) -> Card:
        return Card(
            key=self.key,
            id=self.id,
            given=self.given,
            given_text=self.given_text,
            cells=[cell.to_cell() for cell in self.cells],
            hidden_columns=self.hidden_columns,
            finding=self.finding.to_excerpt() if self.finding else None,
            suggested=self.suggested,
            pattern_columns=self.pattern_columns,
            details=self.details,
        )


class ShortlistRecord(Struct):
    """A `Shortlist`, with its label codec and its cards."""

    headline: str = field(name="headline")
    alarms: tuple[str, ...] = field(name="alarms")
    notes: tuple[str, ...] = field(name="notes")
    label_codec: _LabelCodecRecord = field(name="label")
    label_examples: tuple[str, ...] = field(name="examples")
    decimal_places: int | None = field(name="places")
    key_basis: KeyBasisRecord = field(name="basis")
    cards: list[dict[str, Any]] = field(name="cards")  # each a `_CardRecord`
    informative_count: int = field(name="teaching")

    @classmethod
    def from_shortlist(cls, shortlist: Shortlist) -> Self:
        return cls(
            shortlist.headline,
            shortlist.alarms,
            tuple(shortlist.notes),
            _LabelCodecRecord.from_codec(shortlist.label_codec, shortlist.codec_parameters),
            tuple(shortlist.label_examples),
            shortlist.decimal_places,
            KeyBasisRecord.from_basis(shortlist.key_basis),
            [flatten_details(_CardRecord.from_card(card)) for card in shortlist.cards],
            shortlist.informative_count,
        )

    def to_shortlist(self) -> Shortlist:
        return Shortlist(
            headline=self.headline,
            alarms=self.alarms,
            notes=self.notes,
            label_codec=self.label_codec.to_codec(),
            codec_parameters=self.label_codec.parameters or {},
            label_examples=self.label_examples,
            decimal_places=self.decimal_places,
            key_basis=self.key_basis.to_basis(),
            cards=[convert_with_details(card, _CardRecord).to_card() for card in self.cards],
            informative_count=self.informative_count,
        )
