"""A trained `torch.nn.Module` as a source of features. Tensors and datasets become a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duti.data.dataset import Column, Dataset, Task
from duti.data.failures import TrustedWithFailures
from duti.detect.adapters.original_rows import OriginalRows
from duti.errors import DutiError
from duti.findings.types import Findings
from duti.io.in_memory import is_frame
from duti.io.paths import is_path
from duti.learners.network import LinearizedRows, get_input, is_torch_dataset, linearize_network, split_inputs
from duti.utils.arrays import Ints

FEATURES_COLUMN = "network features"
# A network that reproduces more of the labels that its inputs show to be wrong has memorized them.
MAX_MEMORIZED_FRACTION = 0.25
MIN_SUSPECT_COUNT = 5  # fewer cannot show that
FEATURES_NOTE = "Used the input of the network's last layer as features. The network was not refitted."
MEMORIZED_NOTE = (
    "Searched for wrong labels in the network's inputs, not its features: it has memorized many labels that "
    "look wrong, so its features would hide them."
)


@dataclass(frozen=True, eq=False)
class UserNetwork:
    """A network, with the `train`, `label` and `trusted` arguments in a form that can be loaded as a table.

    If they were a table already, `sources` and `parts` are empty, and its columns are the network's input.
    """

    network: Any
    train: Any
    label: Any
    trusted: Any
    sources: Sequence[Any] = ()  # the tensors or datasets of the training rows, trusted rows and failures
    parts: Sequence[LinearizedRows] = ()  # one for each source

    @classmethod
    def from_arguments(cls, network: Any, train: Any, label: Any, trusted: Any) -> "UserNetwork":
        if not is_torch_dataset(train) and (
            isinstance(label, str | int) or is_path(train) or is_frame(train)
        ):
            return cls(network, train, label, trusted)
        sources, parts = [], []

        def convert_rows(rows: Any) -> Any:
            if isinstance(rows, TrustedWithFailures):
                return TrustedWithFailures(convert_rows(rows.trusted), convert_rows(rows.failures))
            if rows is None:
                return None
            inputs, labels = split_inputs(rows)
            sources.append(inputs)
            parts.append(linearize_network(network, inputs, labels))
            return parts[-1].inputs, parts[-1].labels

        matrix, labels = convert_rows((train, label))
        return cls(network, matrix, labels, convert_rows(trusted), sources, parts)

    @property
    def task(self) -> Task | None:
        """The task, if the number of outputs shows it."""
        return "classification" if self.parts and self.parts[0].logits.shape[1] > 1 else None

    @property
    def has_reduced_inputs(self) -> bool:
        """Whether `train` is a lossy summary of the network's inputs, such as pooled images."""
        return bool(self.parts) and get_input(self.sources[0], 0).size != self.train.shape[1]

    def linearize(self, original_rows: OriginalRows) -> LinearizedRows:
        """Return the network's view of each of the dataset's rows."""
        if self.parts:
            return LinearizedRows.concatenate(self.parts, get_source_indices(original_rows))
        frame = original_rows.build_row_getter()(np.arange(len(get_source_indices(original_rows))))
        try:
            matrix = np.asarray(frame, np.float32)
        except (TypeError, ValueError) as error:
            raise DutiError(
                f"A network takes numeric columns ({error}). Ignore the others, or give tensors."
            ) from error
        return linearize_network(self.network, matrix)


def get_source_indices(original_rows: OriginalRows) -> Ints:
    """Return the index of each of the dataset's rows among the training rows and then all trusted entries."""
    row_count = original_rows.table.dataset.row_count
    return np.r_[np.arange(row_count), row_count + original_rows.outside_entry_indices]


def has_memorized_errors(dataset: Dataset, findings: Findings, network: LinearizedRows) -> bool:
    """Return whether `network` predicts many given labels that `findings`, made without it, flag."""
    rows = np.flatnonzero(findings.flagged)
    predicted = network.compute_outputs(dataset.classes)[rows]
    if len(rows) < MIN_SUSPECT_COUNT:
        return False
    if dataset.task == "classification":
        is_memorized = predicted.argmax(axis=1) == dataset.given[rows]
    else:
        errors = np.abs(predicted - np.column_stack([dataset.given[rows], findings.suggested[rows]]))
        is_memorized = errors[:, 0] < errors[:, 1]
    return bool(is_memorized.mean() > MAX_MEMORIZED_FRACTION)


def add_network_features(dataset: Dataset, network: LinearizedRows) -> Dataset:
    column = Column(FEATURES_COLUMN, "vector", network.features.astype(np.float32))
    return replace(dataset, columns=(*dataset.columns, column), notes=(*dataset.notes, FEATURES_NOTE))
