"""The registry of label types."""

from typing import TYPE_CHECKING

from duti.errors import DutiError
from duti.label_types.arguments import DebugArguments
from duti.label_types.base import LabelType
from duti.label_types.cells.label_type import CellLabels
from duti.label_types.single import SingleLabels
from duti.label_types.tags.label_type import TagLabels
from duti.label_types.tokens.label_type import TokenLabels
from duti.label_types.votes.label_type import VoteLabels

if TYPE_CHECKING:
    from duti.data.table import Table

LABEL_TYPES: dict[str, LabelType] = {
    "single": SingleLabels(),
    "votes": VoteLabels(),
    "tags": TagLabels(),
    "cells": CellLabels(),
    "tokens": TokenLabels(),
}


def get_label_type(table: "Table") -> LabelType:
    """Return the label type that loaded `table`."""
    return LABEL_TYPES[table.label_type_name]


def select_label_type(arguments: DebugArguments) -> LabelType:
    """Return the label type that `arguments` select, or single labels. Raise `DutiError` for several."""
    names = [name for name, label_type in LABEL_TYPES.items() if label_type.matches_arguments(arguments)]
    if len(names) > 1:
        raise DutiError(f"{names[0].capitalize()} take no {names[1]}. Leave out one of the two.")
    return LABEL_TYPES[names[0] if names else SingleLabels.name]
