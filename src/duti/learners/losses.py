"""Loss functions. Each compares predictions `f` with labels `z` row by row, independently of the features."""

from dataclasses import dataclass
from numbers import Real
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from duti.errors import DutiError
from duti.utils.arrays import Floats


@runtime_checkable
class Loss(Protocol):
    """A loss that is convex in the prediction, with the derivatives that the implicit gradient needs.

    Any object with these five methods is a valid `loss` for `duti.correction_path`. Each method takes
    predictions `f` and labels `z`, both of shape (n,), and returns shape (n,).

    Attributes
    ----------
    label_range : tuple of (float, float), optional
        The lowest and highest label for which the loss is defined. Unbounded if absent.

    Examples
    --------
    >>> loss = HuberLoss(threshold=1.0)
    >>> isinstance(loss, Loss)
    True
    >>> loss.slope(np.array([0.5, 3.0]), np.zeros(2))
    array([0.5, 1. ])
    """

    def value(self, f: Floats, z: Floats) -> Floats:
        """Return the loss of each row."""

    def slope(self, f: Floats, z: Floats) -> Floats:
        """Return `d loss / df`."""

    def curvature(self, f: Floats, z: Floats) -> Floats:
        """Return `d^2 loss / df^2`."""

    def label_slope(self, f: Floats, z: Floats) -> Floats:
        """Return `d loss / dz`."""

    def coupling(self, f: Floats, z: Floats) -> Floats:
        """Return `d^2 loss / (df dz)`."""


@dataclass(frozen=True)
class HuberLoss:
    """Huber loss of `e = f - z`: `e^2 / 2` if `|e| <= threshold`, else `threshold (|e| - threshold / 2)`."""

    threshold: float

    def value(self, f: Floats, z: Floats) -> Floats:
        slope = self.slope(f, z)
        return slope * (f - z - slope / 2)

    def slope(self, f: Floats, z: Floats) -> Floats:
        return (f - z).clip(-self.threshold, self.threshold)

    def curvature(self, f: Floats, z: Floats) -> Floats:
        return (np.abs(f - z) <= self.threshold).astype(float)

    def label_slope(self, f: Floats, z: Floats) -> Floats:
        return -self.slope(f, z)

    def coupling(self, f: Floats, z: Floats) -> Floats:
        return -self.curvature(f, z)


SQUARED_LOSS = HuberLoss(np.inf)


@dataclass(frozen=True)
class SoftmaxLoss:
    """Cross-entropy `-sum_k z_k log softmax(f)_k` of logits `f` and soft labels `z`, both (n, classes)."""

    def value(self, f: Floats, z: Floats) -> Floats:
        return np.einsum("ij,ij->i", z, self.label_slope(f, z))

    def slope(self, f: Floats, z: Floats) -> Floats:
        return softmax(f) - z

    def curvature(self, f: Floats, z: Floats) -> Floats:
        """Return the probabilities `p`; `apply_curvature` expands them to the Hessian `diag(p) - p p'`."""
        return softmax(f)

    def label_slope(self, f: Floats, z: Floats) -> Floats:
        shifted = f - f.max(axis=1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted

    def coupling(self, f: Floats, z: Floats) -> Floats:
        return np.full((len(f), 1), -1.0)


def softmax(logits: Floats, axis: int = 1) -> Floats:
    """Return the softmax of `logits` along `axis`.

    SciPy's version spends longer on dispatch than on a hundred rows, and is slow on subnormal float32.
    """
    probabilities = logits - logits.max(axis=axis, keepdims=True)
    np.exp(probabilities.clip(-40, 0, out=probabilities), out=probabilities)
    probabilities /= probabilities.sum(axis=axis, keepdims=True)
    return probabilities


def logistic(logits: Floats) -> Floats:
    """Return `1 / (1 + exp(-logits))`. SciPy's `expit` is several times slower in float32."""
    return 1 / (1 + np.exp(-logits.clip(-40, 40)))


def apply_curvature(curvature: Floats, direction: Floats) -> Floats:
    """Multiply each row's loss Hessian, as returned by `Loss.curvature`, by its row of `direction`."""
    product = curvature * direction
    return product if curvature.ndim == 1 else product - curvature * product.sum(axis=1, keepdims=True)


def huber_loss(predictions: ArrayLike, targets: ArrayLike, delta: float = 1.0) -> float:
    """Compute the mean Huber loss.

    The loss of an error `e` is `e^2 / 2` if `|e| <= delta`, and `delta |e| - delta^2 / 2` otherwise.

    Parameters
    ----------
    predictions : array-like of any shape
        The predicted values.
    targets : array-like of the same shape
        The true values.
    delta : float, default=1.0
        The absolute error at which the loss changes from quadratic to linear.

    Returns
    -------
    float
        The mean over all elements, or 0 for empty arrays.

    Raises
    ------
    DutiError
        If `delta` is not a positive number, or the arrays are not numeric or differ in shape.

    Examples
    --------
    >>> huber_loss([0.5, 3.0], [0.0, 0.0])
    1.3125
    """
    if not isinstance(delta, Real) or not float(delta) > 0:
        raise DutiError(
            f"delta is {delta!r}. Give a positive number: the error at which the loss becomes linear."
        )
    try:
        f, z = np.asarray(predictions, dtype=float), np.asarray(targets, dtype=float)
    except (TypeError, ValueError) as error:
        raise DutiError(
            f"Cannot convert predictions and targets to float ({error}). Give arrays of numbers."
        ) from error
    if f.shape != z.shape:
        raise DutiError(
            f"predictions has shape {f.shape} and targets has shape {z.shape}. Give both the same shape."
        )
    return float(HuberLoss(float(delta)).value(f, z).mean()) if f.size else 0.0
