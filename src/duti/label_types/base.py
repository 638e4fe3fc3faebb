"""`LabelType`, the interface between a kind of label and the API, the commands and the review page."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from duti.label_types.methods import METHODS

if TYPE_CHECKING:
    import polars as pl

    from duti.audit.audit import Auditor
    from duti.data.labels.codec import LabelCodec
    from duti.data.labels.display import LabelFormatter
    from duti.data.table import Table
    from duti.findings.corrections import Doubtful
    from duti.findings.types import Findings, Ruling
    from duti.label_types.arguments import DebugArguments
    from duti.label_types.label_parser import LabelParser
    from duti.result import Result
    from duti.utils.arrays import Ints

log = logging.getLogger(__name__)

TableT = TypeVar("TableT", bound="Table")


@dataclass(frozen=True)
class ConsensusTable:
    """The output of `duti apply` with one row per group."""

    frame: pl.DataFrame
    doubtful_count: int  # groups whose label is more likely wrong than right


class LabelType(ABC):
    """A kind of label. The defaults are those of one label per row, so a subclass overrides what differs.

    An instance has no state. Its module imports models inside methods, since every command imports it.
    """

    name: ClassVar[str]  # its key in `LABEL_TYPES` and `UNSUPPORTED_OPTIONS`
    writes_copy: ClassVar[bool] = True  # if false, `duti apply` writes `build_consensus` instead
    can_skip_features: ClassVar[bool] = False  # whether `duti apply` may load only the ids and labels
    review_unit: ClassVar[str] = "row"  # the review page's noun for what a card shows
    # A package whose `templates` replace the review page's by name. Each can extend "default/<name>".
    template_package: ClassVar[str | None] = None

    @abstractmethod
    def matches_arguments(self, arguments: DebugArguments) -> bool:
        """Return whether `arguments` select this type. It must not read a file."""

    def create_codec(self, label_name: str) -> LabelCodec | None:
        """Return the codec that reads and writes the label column, or None to infer one from its cells."""
        return None

    def restore_codec(self, stored: LabelCodec, parameters: Mapping[str, Any]) -> LabelCodec:
        """Return the codec of a cached check, from its base class's fields and `LabelCodec.parameters`."""
        codec = self.create_codec(stored.name)
        return codec.encode(stored.classes.tolist())[0] if codec else stored

    def load_table(self, arguments: DebugArguments) -> Table:
        """Load the training and trusted tables, without fitting a model."""
        from duti.data.table import load_table

        train, label, trusted = arguments.train, arguments.label, arguments.trusted
        table = load_table(
            train, label, trusted, label_codec=self.create_codec(label), **arguments.table_keywords
        )
        return replace(table, label_type_name=self.name)

    def create_result(self, arguments: DebugArguments) -> Result:
        """Load the tables and fit the detector."""
        from duti.findings.rules.binding import bind_rules

        if arguments.model is not None:
            arguments = _adapt_to_model(arguments)
        log.info("Reading the table")
        table, rules = bind_rules(self.load_table(arguments), arguments.rules, arguments.options)
        if table.dataset.mismatched_features:
            from duti.label_types.cells.feature_errors import describe_feature_errors

            table = replace(table, alarms=(*table.alarms, *describe_feature_errors(table, arguments)))
        return METHODS[arguments.method](embed_text_columns(table, arguments), arguments, rules)

    def create_auditor(self) -> Auditor:
        """Return the auditor for a stored audit that `Result.audit` drew."""
        from duti.audit.audit import Auditor

        return Auditor()

    def select_card_columns(self, result: Result, table: Table) -> Table:
        """Return `table`, a version of `result.table`, with only the columns that a card shows."""
        return table

    def build_card_details(
        self, result: Result, table: Table, rows: Ints, is_blind: bool
    ) -> list[dict[str, Any]]:
        """Return `Card.details` for each of `rows`: JSON data for the templates, which is cached.

        With `is_blind`, as in an audit, the details must not reveal the findings.
        """
        return [{} for _ in rows]

    def create_label_parser(self, formatter: LabelFormatter) -> LabelParser:
        """Return the parser for the labels that a reviewer enters."""
        from duti.label_types.label_parser import LabelParser

        return LabelParser(formatter)

    def compose_rulings(
        self, table: Table, rulings: Sequence[Ruling], accepted_flags: Findings | None
    ) -> tuple[Table, tuple[Ruling, ...]]:
        """Return `table` and `rulings`, with the labels to write where several rulings change one row."""
        return table, tuple(rulings)

    def build_consensus(self, result: Result, doubtful: Doubtful | None, output_name: str) -> ConsensusTable:
        """Return the table for the file `output_name`. Only called if `writes_copy` is false."""
        raise NotImplementedError


def _adapt_to_model(arguments: DebugArguments) -> DebugArguments:
    """Return `arguments` with the task of `arguments.model` and, for a network, with tensors as matrices."""
    from duti.detect.adapters.estimator import resolve_task
    from duti.detect.adapters.network import UserNetwork
    from duti.learners.network import is_network

    model = arguments.model
    if is_network(model):
        model = UserNetwork.from_arguments(model, arguments.train, arguments.label, arguments.trusted)
    if not isinstance(model, UserNetwork):
        return replace(arguments, task=resolve_task(model, arguments.task))
    task = arguments.task or model.task
    return replace(
        arguments, train=model.train, label=model.label, trusted=model.trusted, task=task, model=model
    )


def embed_text_columns(table: TableT, arguments: DebugArguments) -> TableT:
    """Return `table` with the text embeddings that `arguments.embed` requests, if any."""
    from duti.data.embedding import add_text_embeddings

    has_text = any(column.kind == "text" for column in table.dataset.columns)
    if table.image_model and (arguments.embed == table.image_model or not has_text):
        return table
    dataset = add_text_embeddings(table.dataset, arguments.embed, arguments.embed_cache, table.file_stamps)
    return replace(table, dataset=dataset)
