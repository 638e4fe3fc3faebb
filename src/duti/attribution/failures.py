"""The failures' true labels, and the margin by which a prediction gets each of them right."""

from dataclasses import dataclass, replace

import numpy as np

from duti.data.dataset import Dataset
from duti.utils.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Failures:
    """The usable failures. In the methods, `outputs` are probabilities or values: (failures, outputs)."""

    positions: Ints  # in the user's table of failures
    rows: Ints  # indices into the dataset's columns
    labels: Floats
    tolerances: Floats  # the largest absolute error that is right; 0 for classes

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> tuple["Failures", "Failures"]:
        """Return the failures that have a true label, and in the same form the other trusted rows."""
        trusted = dataset.trusted.filter(~np.isnan(dataset.trusted.labels))
        label_by_row = dict(zip(trusted.rows.tolist(), trusted.labels, strict=True))
        positions = np.flatnonzero(np.isin(dataset.failure_rows, trusted.rows))
        rows = dataset.failure_rows[positions]
        others = trusted.filter(~np.isin(trusted.rows, dataset.failure_rows))
        labels, other_count = np.array([label_by_row[row] for row in rows.tolist()]), len(others.rows)
        return (
            cls(positions, rows, labels, np.zeros(len(rows))),
            cls(np.arange(other_count), others.rows, others.labels, np.zeros(other_count)),
        )

    def with_tolerances(self, tolerances: Floats | float) -> "Failures":
        return replace(self, tolerances=np.broadcast_to(tolerances, self.labels.shape))

    def is_right(self, outputs: Floats) -> Mask:
        return np.abs(to_labels(outputs) - self.labels) <= self.tolerances

    def compute_directions(self, outputs: Floats) -> Floats:
        """Return the gradient of each margin in `outputs`."""
        if outputs.shape[1] == 1:
            return np.sign(self.labels[:, None] - outputs)
        targets = to_targets(self.labels, outputs.shape[1])
        return targets - to_targets((outputs - 2 * targets).argmax(axis=1), outputs.shape[1])

    def compute_margins(self, outputs: Floats) -> Floats:
        """Return `p(label) - max p(other class)`, or `tolerance - |error|`."""
        if outputs.shape[1] == 1:
            return self.tolerances - np.abs(self.labels - outputs[:, 0])
        return (self.compute_directions(outputs) * outputs).sum(axis=1)


def to_labels(outputs: Floats) -> Floats:
    """Return the most probable class, or the value, of each row of `outputs`."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(axis=1).astype(float)


def to_targets(labels: Floats, output_count: int) -> Floats:
    """Return `labels` one-hot or, for regression, as one column."""
    return labels[:, None] if output_count == 1 else 1.0 * (labels[:, None] == np.arange(output_count))
