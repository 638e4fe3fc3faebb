"""Selection of the training table's feature columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from duti.data.columns import column_types, screening
from duti.data.columns.column_types import ColumnType
from duti.data.dataset import Column, Task
from duti.data.features.vocabulary import has_shared_term
from duti.errors import DutiError
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats
from duti.utils.text import format_column_names


@dataclass(frozen=True, eq=False)
class FeatureColumn:
    """A feature's inferred type and its values in the training rows."""

    type: ColumnType
    values: Any

    @cached_property
    def column(self) -> Column:
        return self.type.build_column(self.values)


def infer_features(
    raw_table: RawTable, names: Sequence[str], options: ReadOptions, notes: list[str], required: bool = True
) -> list[FeatureColumn]:
    """Type the columns `names`, and return those that are supported and not constant or identifiers.

    Raise DutiError if none remains and features are `required`. Votes do not require any.
    """
    features, nested_names, constant_names = [], [], []
    for name in names:
        if not (inferred := column_types.infer_column(raw_table, name, options, notes)):
            nested_names.append(name)
        elif screening.is_constant((feature := FeatureColumn(*inferred)).column):
            constant_names.append(name)
        else:
            features.append(feature)
    _add_exclusion_note(nested_names, "nested or binary values, or lists of unequal length", notes)
    _add_exclusion_note(constant_names, "the same in every row, or empty", notes)
    identifier_names = [feature.type.name for feature in features if screening.is_identifier(feature.column)]
    if len(identifier_names) == len(features):  # with no other feature, try them as text
        features = [FeatureColumn(*column_types.read_as_text(raw_table, name)) for name in identifier_names]
    else:
        features = [feature for feature in features if feature.type.name not in identifier_names]
        _add_exclusion_note(identifier_names, "a different code in every row", notes)
    # These columns are kept, since a sentence model or the user's pipeline may still read them.
    termless_names = [
        feature.type.name
        for feature in features
        if feature.type.kind == "text" and not has_shared_term(feature.values)
    ]
    if termless_names:
        notes.append(
            f"Got no word features from {format_column_names(termless_names)}: no word occurs in two rows."
        )
    if required and not features:
        raise DutiError(
            f"No column of {raw_table.name} can serve as a feature: each is the label, the id, ignored, "
            "constant or unreadable. Add a column that describes the rows; "
            f"for images, pass {format_option('embed', True)}, without Dask."
        )
    return features


def screen_features(
    features: list[FeatureColumn],
    given: Floats,
    task: Task,
    outside_values: Mapping[str, Any],
    notes: list[str],
) -> list[FeatureColumn]:
    """Return `features` without copies of the label, and with row numbers marked as not predictive.

    If that would leave no predictive feature, the row numbers (or else the copies) are kept. `outside_values`
    has each column's values in the outside trusted rows.
    """
    row_number_names, label_copy_names = [], []
    for feature in features:
        name = feature.type.name
        if screening.is_row_number(feature.column, given, task, outside_values[name]):
            row_number_names.append(name)
        elif screening.is_label_copy(feature.column, given, task):
            label_copy_names.append(name)
    if features and len(row_number_names) + len(label_copy_names) == len(features):
        retained_names = row_number_names or label_copy_names
        notes.append(
            f"Kept {format_column_names(retained_names)} because there is no other feature, though it may "
            f"only {'number the rows' if row_number_names else 'repeat the label'}."
        )
        retained_names.clear()
    _add_exclusion_note(label_copy_names, "a copy of the label in another form", notes)
    if row_number_names:
        notes.append(
            f"Used {format_column_names(row_number_names)} only to find patterns: it seems to number the "
            "rows."
        )
    return [
        FeatureColumn(replace(feature.type, predictive=False), feature.values)
        if feature.type.name in row_number_names
        else feature
        for feature in features
        if feature.type.name not in label_copy_names
    ]


def _add_exclusion_note(names: list[str], reason: str, notes: list[str]) -> None:
    if names:
        notes.append(f"Left out {format_column_names(names)}: {reason}.")
