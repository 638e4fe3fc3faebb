"""The label change `delta`: its parameterization for regression and classification, and its storage."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints, Mask


class AdditiveDeltaSpace:
    """Regression: `delta` has shape (n,) and is added to the given labels `y`. `identity` changes nothing.

    The learner is fitted to the labels minus `origin`, so that a large common offset costs no precision.
    """

    def __init__(self, y: Floats, origin: float = 0.0) -> None:
        self.y, self._origin = y, origin
        self.identity = np.zeros_like(y)

    def apply_delta(self, delta: Floats) -> Floats:
        """Return the changed labels `z`, encoded for the loss."""
        return self.y - self._origin + delta

    def encode_labels(self, labels: Floats) -> Floats:
        """Return the `labels` of other rows, such as the trusted ones, encoded for the loss."""
        return labels - self._origin

    def decode_predictions(self, f: Floats) -> Floats:
        """Return the learner's outputs `f` on the scale of `y`."""
        return f + self._origin

    def compute_sizes(self, delta: Floats) -> Floats:
        """Return each row's contribution to the sparsity term, which `gamma` multiplies."""
        return np.abs(delta)

    def compute_violations(self, gradient: Floats) -> Floats:
        """Return the rate at which the objective decreases as each unchanged row starts to change."""
        return np.abs(gradient)

    def flag_rows(self, delta: Floats) -> Mask:
        """Return a mask of the rows whose label `delta` changes."""
        return delta != 0

    def compute_suggestions(self, delta: Floats) -> Floats:
        """Return each row's label under `delta`, on the scale of `y`."""
        return self.y + delta


class SimplexDeltaSpace:
    """Classification: `delta` has shape (n, classes), and each row is a distribution over the classes.

    `y` holds the given class indices. The methods correspond to those of `AdditiveDeltaSpace`.
    """

    def __init__(self, y: Ints, class_count: int) -> None:
        self.y = y
        self.identity = encode_one_hot(y, class_count)
        self._given_entries = np.arange(len(y)), y

    def apply_delta(self, delta: Floats) -> Floats:
        return delta

    def encode_labels(self, labels: Ints) -> Floats:
        return encode_one_hot(labels, self.identity.shape[1])

    def decode_predictions(self, f: Floats) -> Floats:
        return softmax(f)

    def compute_sizes(self, delta: Floats) -> Floats:
        return 1 - delta[self._given_entries]

    def compute_violations(self, gradient: Floats) -> Floats:
        return gradient[self._given_entries] - np.where(self.identity > 0, np.inf, gradient).min(axis=1)

    def flag_rows(self, delta: Floats) -> Mask:
        return delta.max(axis=1) > delta[self._given_entries]

    def compute_suggestions(self, delta: Floats) -> Ints:
        return np.where(self.flag_rows(delta), delta.argmax(axis=1), self.y)


DeltaSpace: TypeAlias = AdditiveDeltaSpace | SimplexDeltaSpace


def encode_one_hot(class_indices: Ints, class_count: int) -> Floats:
    """Return one-hot rows of shape (n, class_count), in column-major order."""
    return (np.arange(class_count)[:, None] == class_indices).astype(float).T


class Deltas(Sequence[Floats]):
    """The `delta` of each round of a correction path, as a sequence of dense arrays.

    Only the changed rows are stored, and each array is built on access. `numpy.asarray` stacks them.

    Parameters
    ----------
    identity : ndarray of shape (n,) or (n, classes)
        The `delta` that changes no label.

    Examples
    --------
    >>> deltas = Deltas(np.zeros(3))
    >>> deltas.append(np.array([0.0, 2.0, 0.0]))
    >>> deltas.shape, deltas[0]
    ((1, 3), array([0., 2., 0.]))
    """

    def __init__(self, identity: Floats) -> None:
        self._identity = identity
        self._changes: list[tuple[Ints, Floats]] = []

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the stacked array: (rounds, n) or (rounds, n, classes)."""
        return len(self), *self._identity.shape

    def append(self, delta: Floats) -> None:
        """Store `delta` as the next round."""
        rows = np.flatnonzero((delta != self._identity).reshape(len(delta), -1).any(axis=1))
        self._changes.append((rows, delta[rows]))

    def __len__(self) -> int:
        return len(self._changes)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            return np.asarray(self)[index]
        rows, values = self._changes[index]
        delta = self._identity.copy()
        delta[rows] = values
        return delta

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(list(self), dtype=dtype)

    def __repr__(self) -> str:
        return f"Deltas(shape={self.shape})"
