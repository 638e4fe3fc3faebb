"""Penalties: the term `Omega(theta)` of a regularized learner."""

from typing import Protocol, runtime_checkable

from duti.utils.arrays import Floats


@runtime_checkable
class Penalty(Protocol):
    """A smooth, strictly convex function of the coefficients, defined by its derivatives.

    Any object with these two methods is a valid `penalty` for `duti.correction_path`. The coefficients
    `theta` have shape (features,) or (features, classes), and exclude the intercept.

    Examples
    --------
    >>> import numpy as np
    >>> isinstance(RidgePenalty(), Penalty)
    True
    >>> RidgePenalty().gradient(np.array([1.0, -2.0]))
    array([ 1., -2.])
    """

    def gradient(self, theta: Floats) -> Floats:
        """Return the gradient at `theta`, shaped like `theta`."""

    def curvature(self, theta: Floats, direction: Floats) -> Floats:
        """Return the Hessian at `theta` times `direction`, shaped like `theta`."""


class RidgePenalty:
    """The penalty `|theta|^2 / 2`."""

    def gradient(self, theta: Floats) -> Floats:
        return theta

    def curvature(self, theta: Floats, direction: Floats) -> Floats:
        return direction


RIDGE_PENALTY = RidgePenalty()
