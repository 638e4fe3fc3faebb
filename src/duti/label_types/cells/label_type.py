"""The label type of one column of a scan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from duti.label_types.arguments import DebugArguments
from duti.label_types.base import LabelType

if TYPE_CHECKING:
    from duti.data.labels.codec import LabelCodec
    from duti.data.labels.display import LabelFormatter
    from duti.data.table import Table
    from duti.label_types.label_parser import LabelParser
    from duti.result import Result


class CellLabels(LabelType):
    """One class, number or date per row, whose findings depend on those of the other columns."""

    name = "cells"
    review_unit = "cell"
    template_package = "duti.label_types.cells"

    def matches_arguments(self, arguments: DebugArguments) -> bool:
        return arguments.all_columns

    def restore_codec(self, stored: LabelCodec, parameters: Mapping[str, Any]) -> LabelCodec:
        from duti.label_types.cells.codecs import DateCodec, DateNumberFormat, ValueCodec

        values = {field.name: getattr(stored, field.name) for field in fields(stored)}
        if not parameters:
            return ValueCodec(**values) if stored.task == "classification" else stored
        date_format = DateNumberFormat(
            formats=tuple(parameters["formats"]), unit_seconds=parameters["unit_seconds"]
        )
        return replace(DateCodec(**values), number_format=date_format)

    def load_table(self, arguments: DebugArguments) -> Table:
        from duti.label_types.cells.loading import load_scan_table

        return load_scan_table(arguments).build_table(arguments.label)[0]

    def create_result(self, arguments: DebugArguments) -> Result:
        from duti.label_types.cells.loading import load_scan_table
        from duti.label_types.cells.scanner import Scanner

        return Scanner(load_scan_table(arguments), arguments.seed, arguments.rules).compute_results()[
            arguments.label
        ]

    def create_label_parser(self, formatter: LabelFormatter) -> LabelParser:
        from duti.label_types.cells.codecs import DateCodec
        from duti.label_types.cells.label_parser import DateParser

        is_date = isinstance(formatter.codec, DateCodec)
        return DateParser(formatter) if is_date else super().create_label_parser(formatter)
