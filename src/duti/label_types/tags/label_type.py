"""The `LabelType` of tags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from duti.label_types.base import LabelType, embed_text_columns

if TYPE_CHECKING:
    from duti.audit.audit import Auditor
    from duti.data.labels.codec import LabelCodec
    from duti.data.labels.display import LabelFormatter
    from duti.data.table import Table
    from duti.findings.types import Findings, Ruling
    from duti.label_types.arguments import DebugArguments
    from duti.label_types.label_parser import LabelParser
    from duti.label_types.tags.result import TagResult
    from duti.label_types.tags.table import TagTable
    from duti.result import Result
    from duti.utils.arrays import Ints


class TagLabels(LabelType):
    """A set of tags per row, selected by a list of column names as `label`."""

    name = "tags"
    template_package = "duti.label_types.tags"

    def matches_arguments(self, arguments: DebugArguments) -> bool:
        """Return whether `label` lists columns. A list may also hold the labels of a table of features."""
        train, label = arguments.train, arguments.label
        if not (isinstance(label, list | tuple) and label and all(isinstance(name, str) for name in label)):
            return False

        import narwhals as nw

        from duti.io.in_memory import is_hugging_face_dataset
        from duti.io.paths import IMAGE_NAME_PATTERN, is_path, is_path_list

        if is_path(train) or is_hugging_face_dataset(train) or arguments.is_partitioned:
            return True
        if is_path_list(train):  # shards, or else images with their labels
            return not IMAGE_NAME_PATTERN.search(str(train[0]))
        frame = nw.from_native(train, pass_through=True)
        is_frame = isinstance(frame, nw.DataFrame | nw.LazyFrame)
        names = frame.collect_schema().names() if is_frame else train if isinstance(train, dict) else ()
        return len(set(label)) == len(label) and any(
            name in names or name.partition(".")[0] in names for name in label
        )

    def restore_codec(self, stored: LabelCodec, parameters: Mapping[str, Any]) -> LabelCodec:
        from duti.label_types.tags.codec import TagSetCodec

        return TagSetCodec.from_parameters(stored, parameters)

    def load_table(self, arguments: DebugArguments) -> TagTable:
        from duti.label_types.tags.table import load_tags

        return load_tags(arguments.train, arguments.label, arguments.trusted, **arguments.table_keywords)

    def create_result(self, arguments: DebugArguments) -> TagResult:
        from duti.label_types.tags.detector import TagDetector
        from duti.label_types.tags.result import TagResult

        table = embed_text_columns(self.load_table(arguments), arguments)
        return TagResult(table, TagDetector(table.dataset, table.codec, arguments.seed))

    def create_auditor(self) -> Auditor:
        from duti.label_types.tags.audit import TagAuditor

        return TagAuditor()

    def build_card_details(
        self, result: Result, table: Table, rows: Ints, is_blind: bool
    ) -> list[dict[str, Any]]:
        probabilities = cast("TagResult", result).tag_probability[rows].round(4).tolist()
        return [{} if is_blind else {"tag_probability": probability} for probability in probabilities]

    def create_label_parser(self, formatter: LabelFormatter) -> LabelParser:
        from duti.label_types.tags.label_parser import TagParser

        return TagParser(formatter)

    def compose_rulings(
        self, table: Table, rulings: Sequence[Ruling], accepted_flags: Findings | None
    ) -> tuple[Table, tuple[Ruling, ...]]:
        from duti.label_types.tags.rulings import compose_rulings

        codec, rulings = compose_rulings(
            cast("TagTable", table).codec, table.dataset, rulings, accepted_flags
        )
        return table.with_codec(codec), rulings
