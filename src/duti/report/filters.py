"""The drop-down lists that filter the report's suspect rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.table import Table
from duti.findings.types import Findings
from duti.report.excerpts import MAX_NAME_LENGTH, RowExcerpt
from duti.report.formatting import truncate_text
from duti.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class RowFilter:
    id: str  # of its HTML element
    title: str
    row_values: Sequence[Sequence[str]]  # for each row, the options that select it

    @property
    def options(self) -> list[str]:
        return sorted(
            {value for values in self.row_values for value in values}, key=lambda name: (name.lower(), name)
        )


def build_filters(
    table: Table, findings: Findings, rows: Ints, excerpts: Sequence[RowExcerpt]
) -> list[RowFilter]:
    """Return filters on the labels and the leading columns of `rows`, whose excerpts are `excerpts`."""
    codec = table.schema.label_codec
    filters = [
        RowFilter(f"column-{index}", name, [[excerpt.cells[index].text] for excerpt in excerpts])
        for index, name in enumerate(table.leading_columns)
    ]
    if codec.task == "regression" or not codec.has_shared_classes:
        return filters
    if codec.empty_label is None:
        return [
            *filters,
            RowFilter("given", "given label", [[excerpt.given] for excerpt in excerpts]),
            RowFilter("suggested", "suggested label", [[excerpt.suggested] for excerpt in excerpts]),
        ]

    def split_tags(labels: Floats) -> list[set[str]]:
        tag_lists = (
            [] if np.isnan(label) else codec.split_label(codec.classes[int(label)]) for label in labels
        )
        return [{truncate_text(tag, MAX_NAME_LENGTH) for tag in tags} for tags in tag_lists]

    pairs = list(
        zip(split_tags(table.dataset.given[rows]), split_tags(findings.suggested[rows]), strict=True)
    )
    return [
        *filters,
        RowFilter(
            "changed", "tag to add or remove", [sorted(given ^ suggested) for given, suggested in pairs]
        ),
        RowFilter("given", "given tag", [sorted(given) for given, _ in pairs]),
        RowFilter("suggested", "suggested tag", [sorted(suggested) for _, suggested in pairs]),
    ]
