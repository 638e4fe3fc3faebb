"""The likelihood `c(g | t)` of each row's given label `g`, as a function of its true label `t`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from duti.utils.arrays import Floats, Ints
from duti.utils.rounding import RELATIVE_TOLERANCE


class Likelihood(Protocol):
    """`c(g | t)` for a batch of rows, with each row's `g` fixed."""

    def evaluate(self, true_labels: Floats) -> Floats:
        """Return `c(g | t)` at `true_labels`: shape (rows,), or (values, 1) to try each on every row."""

    def take(self, rows: Ints) -> "Likelihood":
        """Return the likelihood of `rows` only."""


@dataclass(frozen=True, eq=False)
class IntervalLikelihood:
    """`c(g | t) = height` where `low <= t <= high`, else 0. Every change of a numeric label has this form."""

    low: Floats
    high: Floats
    height: Floats

    @classmethod
    def from_point(cls, true_labels: Floats) -> "IntervalLikelihood":
        """Return the likelihood of given labels that determine `true_labels`, up to floating-point error."""
        tolerance = RELATIVE_TOLERANCE * np.abs(true_labels)
        return cls(true_labels - tolerance, true_labels + tolerance, np.ones(len(true_labels), np.float32))

    @classmethod
    def from_constant(cls, height: Floats) -> "IntervalLikelihood":
        """Return the likelihood of given labels that are independent of the true labels."""
        return cls(np.full(len(height), -np.inf), np.full(len(height), np.inf), height.astype(np.float32))

    def evaluate(self, true_labels: Floats) -> Floats:
        return self.height * ((self.low <= true_labels) & (true_labels <= self.high))

    def take(self, rows: Ints) -> "IntervalLikelihood":
        return IntervalLikelihood(self.low[rows], self.high[rows], self.height[rows])


@dataclass(frozen=True, eq=False)
class ExactLikelihood(IntervalLikelihood):
    """An `IntervalLikelihood` whose finite intervals surround `true_labels`, which must not be rounded."""

    true_labels: Floats

    def take(self, rows: Ints) -> "ExactLikelihood":
        return ExactLikelihood(self.low[rows], self.high[rows], self.height[rows], self.true_labels[rows])


class OffGridLikelihood(IntervalLikelihood):
    """An `IntervalLikelihood` whose true labels are not rounded like the rest of the column."""


@dataclass(frozen=True, eq=False)
class MappingLikelihood:
    """`c(g | t) = 1` where `g == class_map[t]`, else 0."""

    class_map: Ints
    given: Floats

    def evaluate(self, true_labels: Floats) -> Floats:
        return (self.class_map[true_labels.astype(np.intp)] == self.given).astype(np.float32)

    def take(self, rows: Ints) -> "MappingLikelihood":
        return MappingLikelihood(self.class_map, self.given[rows])


@dataclass(frozen=True, eq=False)
class MatrixLikelihood:
    """`c(g | t) = matrix[t, g]`, a transition matrix between classes."""

    matrix: Floats
    given: Ints

    def evaluate(self, true_labels: Floats) -> Floats:
        return self.matrix[true_labels.astype(np.intp), self.given]

    def take(self, rows: Ints) -> "MatrixLikelihood":
        return MatrixLikelihood(self.matrix, self.given[rows])
