"""The `LabelType` of token tags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from duti.errors import DutiError
from duti.label_types.base import LabelType

if TYPE_CHECKING:
    from duti.data.labels.codec import LabelCodec
    from duti.data.labels.display import LabelFormatter
    from duti.data.table import Table
    from duti.findings.types import Findings, Ruling
    from duti.label_types.arguments import DebugArguments
    from duti.label_types.label_parser import LabelParser
    from duti.label_types.tokens.result import TokenResult
    from duti.label_types.tokens.table import TokenTable
    from duti.result import Result
    from duti.utils.arrays import Ints


class TokenLabels(LabelType):
    """A tag for each token of a sentence, selected by `tokens`."""

    name = "tokens"
    review_unit = "sentence"
    template_package = "duti.label_types.tokens"

    def matches_arguments(self, arguments: DebugArguments) -> bool:
        return arguments.tokens is not None

    def restore_codec(self, stored: LabelCodec, parameters: Mapping[str, Any]) -> LabelCodec:
        from duti.label_types.tokens.codec import TokenTagCodec

        return TokenTagCodec.from_parameters(stored, parameters)

    def load_table(self, arguments: DebugArguments) -> TokenTable:
        from duti.label_types.tokens.table import load_token_table

        if not isinstance(arguments.label, str):
            raise DutiError(
                f"With tokens, label must name the column of tags; got {type(arguments.label).__name__}."
            )
        return load_token_table(
            arguments.train,
            str(arguments.tokens),
            arguments.label,
            arguments.trusted,
            **arguments.table_keywords,
        )

    def create_result(self, arguments: DebugArguments) -> TokenResult:
        from duti.label_types.tokens.detector import TokenDetector
        from duti.label_types.tokens.result import TokenResult
        from duti.label_types.tokens.vectors import embed_tokens

        table, vectors = self.load_table(arguments), None
        sentences = [text.split() for text in table.dataset.columns[0].values]
        if arguments.embed:
            vectors, note = embed_tokens(sentences, arguments.embed, arguments.embed_cache, table.file_stamps)
            table = replace(table, dataset=replace(table.dataset, notes=(*table.dataset.notes, note)))
        return TokenResult(table, TokenDetector(table.codec, sentences, vectors, arguments.seed))

    def select_card_columns(self, result: Result, table: Table) -> Table:
        """Return `table` without the tokens, which the span editor shows."""
        return replace(table, dataset=replace(table.dataset, columns=table.dataset.columns[1:]))

    def build_card_details(
        self, result: Result, table: Table, rows: Ints, is_blind: bool
    ) -> list[dict[str, Any]]:
        result = cast("TokenResult", result)
        sentences, probability = result.table.tagged_columns.sentences, result.token_probability
        return [
            {"tokens": sentences[row]}
            | ({} if is_blind else {"token_probability": probability[row].round(3).tolist()})
            for row in rows.tolist()
        ]

    def create_label_parser(self, formatter: LabelFormatter) -> LabelParser:
        from duti.label_types.tokens.label_parser import TokenTagParser

        return TokenTagParser(formatter)

    def compose_rulings(
        self, table: Table, rulings: Sequence[Ruling], accepted_flags: Findings | None
    ) -> tuple[Table, tuple[Ruling, ...]]:
        from duti.label_types.tokens.rulings import compose_rulings

        codec, rulings = compose_rulings(
            cast("TokenTable", table).codec, table.dataset, rulings, accepted_flags
        )
        return table.with_codec(codec), rulings
