"""The `LabelType` of votes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from duti.errors import DutiError
from duti.label_types.base import ConsensusTable, LabelType

if TYPE_CHECKING:
    from duti.audit.audit import Auditor
    from duti.data.labels.display import LabelFormatter
    from duti.data.table import Table
    from duti.findings.corrections import Doubtful
    from duti.label_types.arguments import DebugArguments
    from duti.label_types.label_parser import LabelParser
    from duti.label_types.votes.loading import VoteIndex
    from duti.label_types.votes.result import VoteResult
    from duti.result import Result
    from duti.utils.arrays import Ints


class VoteLabels(LabelType):
    """Votes on items, selected by `annotator`. A vote is a row, and its item is the row's group."""

    name = "votes"
    writes_copy = False
    review_unit = "item"
    template_package = "duti.label_types.votes"

    def matches_arguments(self, arguments: DebugArguments) -> bool:
        return arguments.annotator is not None

    def load_table(self, arguments: DebugArguments) -> Table:
        return _load_votes(arguments)[0]

    def create_result(self, arguments: DebugArguments) -> VoteResult:
        from duti.label_types.votes.detector import VoteDetector
        from duti.label_types.votes.result import VoteResult

        table, vote_index = _load_votes(arguments)
        if arguments.embed and not table.image_model:
            raise DutiError("With votes, embed encodes only images, and none were found. Leave that out.")
        return VoteResult(table, VoteDetector(table.dataset, vote_index, arguments.seed))

    def create_auditor(self) -> Auditor:
        from duti.label_types.votes.audit import VoteAuditor

        return VoteAuditor()

    def select_card_columns(self, result: Result, table: Table) -> Table:
        from duti.label_types.votes.cards import build_item_table

        return build_item_table(table, cast("VoteResult", result))

    def build_card_details(
        self, result: Result, table: Table, rows: Ints, is_blind: bool
    ) -> list[dict[str, Any]]:
        from duti.label_types.votes.cards import list_item_votes

        item_votes = list_item_votes(cast("VoteResult", result), table, rows, is_blind)
        return [{"votes": votes} for votes in item_votes]

    def create_label_parser(self, formatter: LabelFormatter) -> LabelParser:
        from duti.label_types.votes.label_parser import ItemLabelParser

        return ItemLabelParser(formatter)

    def build_consensus(self, result: Result, doubtful: Doubtful | None, output_name: str) -> ConsensusTable:
        from duti.label_types.votes.output import build_consensus_table

        return build_consensus_table(cast("VoteResult", result), doubtful, output_name)


def _load_votes(arguments: DebugArguments) -> tuple[Table, VoteIndex]:
    from duti.label_types.votes.loading import load_votes

    assert arguments.annotator is not None
    return load_votes(
        arguments.train, arguments.label, arguments.trusted, arguments.annotator, **arguments.table_keywords
    )
