"""A training set and its trusted rows as typed arrays: the detector's only view of a table."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from duti.utils.arrays import Floats, Ints, Mask

SECONDS_PER_DAY = 86_400  # dates are stored in seconds

Task = Literal["classification", "regression"]
ColumnKind = Literal["number", "date", "category", "text", "vector"]


@dataclass(frozen=True)
class Column:
    """A typed feature column, covering the training rows and then the outside trusted rows.

    The form of `values` depends on `kind`:

    - number: float64, NaN where missing.
    - date: float64 seconds since 1970, NaN where missing.
    - category: int32 indices into `levels`, -1 where missing.
    - text: an object array of str, "" where missing.
    - vector: a finite 2-D float32 array or a CSR array.

    A column that is not `predictive`, such as a row number, may appear in a pattern's conditions but is
    hidden from the learners.
    """

    name: str
    kind: ColumnKind
    values: Any
    levels: tuple[str, ...] = ()
    predictive: bool = True
    spellings: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # see `find_spellings`
    is_image: bool = False  # whether the vectors are those of a vision model

    def take(self, rows: Ints | slice) -> "Column":
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class TrustedRows:
    """The trusted rows in input order, one element each. A training row appears at most once."""

    # Indices into the columns. Those below `Dataset.row_count` are verified rows; the rest are outside rows.
    rows: Ints = field(default_factory=lambda: np.zeros(0, int))
    # Encoded like `Dataset.given`. NaN means that the given label is wrong and the true one is unknown.
    labels: Floats = field(default_factory=lambda: np.zeros(0))
    confidence: Floats = field(default_factory=lambda: np.zeros(0))  # relative weights, all positive
    names: tuple[str, ...] = ()  # for messages: "id 17", "row 3"

    def filter(self, mask: Mask) -> "TrustedRows":
        """Return the trusted rows where `mask` is true."""
        names = tuple(compress(self.names, mask))
        return TrustedRows(self.rows[mask], self.labels[mask], self.confidence[mask], names)


@dataclass(frozen=True)
class StorageDetails:
    """Details of the source that typing normalizes away, which SQL for a copy of the source needs."""

    padded_names: dict[str, str] = field(default_factory=dict)  # column name -> its header, if they differ
    date_layouts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # see `find_iso_layouts`
    integer_columns: frozenset[str] = frozenset()
    non_finite_columns: frozenset[str] = frozenset()  # that store NaN or infinity, which count as missing
    class_spellings: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # by class index


@dataclass(frozen=True, eq=False)
class Splits:
    """The split of each row. Any split that is not for training is an evaluation split."""

    columns: tuple[str, ...]  # that they were read from
    names: tuple[str, ...]  # training splits first
    training_count: int  # the number of training splits
    codes: Ints  # for each row, an index into `names`

    @property
    def is_evaluation(self) -> Mask:
        return self.codes >= self.training_count


@dataclass(frozen=True)
class Dataset:
    """Typed feature columns, given labels and trusted rows.

    Every label is a float64: a regression target or an index into `classes`, and NaN where missing.
    """

    task: Task
    label_name: str
    columns: tuple[Column, ...]
    given: Floats
    classes: NDArray[Any]  # as the user wrote them, in a fixed order; empty for regression
    ids: NDArray[Any]  # as the user wrote them; positions when there is no id column
    trusted: TrustedRows
    notes: tuple[str, ...] = ()
    excluded: Ints = field(default_factory=lambda: np.zeros(0, int))  # rows to drop; their `given` is NaN
    model_rows: Ints = field(default_factory=lambda: np.zeros(0, int))  # verified by a model, not a person
    positions: Ints | None = None  # the rows' positions in the full table, if this is a subset of it
    storage: StorageDetails = field(default_factory=StorageDetails)
    # Each training row's group index, such as a vote's item; None if the rows are independent. The rows of a
    # group share an id and a fold, and are reviewed, audited and excluded together.
    groups: Ints | None = None
    checks_blanks: bool = False  # whether a missing label can be an error, as in a scan
    # The features in which verified rows differ from the table, most often first.
    mismatched_features: tuple[str, ...] = ()
    # For each failure of the user's model, in input order: its row among `trusted.rows`, or -1 if unusable.
    failure_rows: Ints = field(default_factory=lambda: np.zeros(0, int))
    splits: Splits | None = None

    @property
    def row_count(self) -> int:
        """The number of training rows."""
        return len(self.given)

    @property
    def verified(self) -> tuple[Ints, Floats]:
        """The indices of the trusted rows that are training rows, and their trusted labels."""
        is_verified = self.trusted.rows < self.row_count
        return self.trusted.rows[is_verified], self.trusted.labels[is_verified]

    @property
    def human_trusted(self) -> TrustedRows:
        """`trusted` without `model_rows`."""
        return self.trusted.filter(~np.isin(self.trusted.rows, self.model_rows))

    @property
    def human_verified(self) -> tuple[Ints, Floats]:
        """`verified` without `model_rows`: the only verdicts that an audit takes to be right."""
        return replace(self, trusted=self.human_trusted).verified

    @property
    def is_evaluation(self) -> Mask:
        """Whether each row is in an evaluation split, whose labels no estimate may replace."""
        return self.splits.is_evaluation if self.splits else np.zeros(self.row_count, bool)

    @property
    def is_checked(self) -> Mask:
        """Which training rows have a label that can be wrong."""
        is_checked = ~np.isnan(self.given) | self.checks_blanks
        is_checked[self.excluded] = False
        return is_checked

    @property
    def is_grouped(self) -> bool:
        return self.groups is not None

    def expand_to_groups(self, rows: Ints) -> Ints:
        """Return `rows` and all other rows of their groups."""
        return rows if self.groups is None else np.flatnonzero(np.isin(self.groups, self.groups[rows]))

    def has_same_classes_and_exclusions(self, other: "Dataset") -> bool:
        """Return whether `other`, a version of the same table, has equal `classes` and `excluded`."""
        return np.array_equal(self.classes, other.classes) and np.array_equal(self.excluded, other.excluded)

    def is_label_changed(self, labels: Floats, rows: Ints | slice = slice(None)) -> Mask:
        """Return where `labels` differ from the given labels of `rows`. Two missing labels are equal."""
        given = self.given[rows]
        return (labels != given) & ~(np.isnan(labels) & np.isnan(given))

    def decode_labels(self, labels: Floats) -> NDArray[Any]:
        """Convert encoded `labels` to the user's values. A missing class becomes None."""
        if self.task == "regression":
            return labels
        is_missing = np.isnan(labels)
        names = self.classes[np.where(is_missing, 0, labels).astype(int)]
        return np.where(is_missing, np.array(None), names.astype(object)) if is_missing.any() else names
