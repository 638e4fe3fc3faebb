"""Fixtures: golden files, small problems with known wrong labels, and a custom loss and penalty."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from duti.bilevel.deltas import AdditiveDeltaSpace, SimplexDeltaSpace
from duti.bilevel.objective import BilevelObjective, TrustedTerm
from duti.learners.losses import SoftmaxLoss
from duti.learners.regularized.selection import LearnerConfig


class PoissonLoss:
    label_range = (0, np.inf)

    def value(self, f, z):
        return np.exp(f) - z * f + (z + 0.5) * np.log(z + 0.5) - z

    def slope(self, f, z):
        return np.exp(f) - z

    def curvature(self, f, z):
        return np.exp(f)

    def label_slope(self, f, z):
        return np.log(z + 0.5) - f

    def coupling(self, f, z):
        return -np.ones_like(f)


class QuarticPenalty:
    """The penalty `|theta|^2 / 2 + weight sum theta^4 / 4`."""

    def __init__(self, weight):
        self.weight = weight

    def gradient(self, theta):
        return theta + self.weight * theta**3

    def curvature(self, theta, direction):
        return (1 + 3 * self.weight * theta**2) * direction


@dataclass(frozen=True)
class Problem:
    X: np.ndarray
    y: np.ndarray
    X_trusted: np.ndarray
    y_trusted: np.ndarray
    true_labels: np.ndarray

    @property
    def arrays(self):
        return self.X, self.y, self.X_trusted, self.y_trusted

    @property
    def wrong_rows(self):
        return np.flatnonzero(self.y != self.true_labels)


@pytest.fixture(scope="session")
def poisson_loss():
    return PoissonLoss()


@pytest.fixture(scope="session")
def make_quartic_penalty():
    return QuarticPenalty


@pytest.fixture(scope="session")
def load_golden():
    return lambda name: json.loads((Path(__file__).parent / "golden" / f"{name}.json").read_text())


@pytest.fixture(scope="session")
def make_problem():
    """A factory of linear problems with every twentieth label corrupted, and ten trusted rows."""

    def build(label_kind, row_count=80, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(row_count + 10, 3))
        linear_term = X @ [0.5, -0.3, 0.2]
        if label_kind == "classes":
            true_labels = rng.integers(3, size=len(X))
            X += 6 * np.eye(3)[true_labels]
            wrong_labels = (true_labels + 1) % 3
        elif label_kind == "counts":
            true_labels = rng.poisson(np.exp(3 + linear_term)).astype(float)
            wrong_labels = 5 * true_labels + 20
        else:
            true_labels = 1 + linear_term + rng.normal(0, 0.1, len(X))
            wrong_labels = true_labels + 3
        y = np.where(np.arange(len(X)) % 20 == 0, wrong_labels, true_labels)
        return Problem(
            X[:row_count], y[:row_count], X[row_count:], true_labels[row_count:], true_labels[:row_count]
        )

    return build


@pytest.fixture(scope="session")
def make_objective():
    """A factory of `BilevelObjective`; `options` are fields of `LearnerConfig`."""

    def build(X, y, X_trusted, y_trusted, confidence, **options):
        X, y, X_trusted, y_trusted = map(np.asarray, (X, y, X_trusted, y_trusted))
        class_count = int(y.max()) + 1 if isinstance(options["loss"], SoftmaxLoss) else 0
        config = LearnerConfig(rbf="sigma" in options, class_count=class_count, **options)
        phi, trusted_phi = config.build_features(X if config.rbf else None, [X, X_trusted])
        space = SimplexDeltaSpace(y, class_count) if class_count else AdditiveDeltaSpace(y)
        trusted = TrustedTerm(
            trusted_phi, space.encode_labels(y_trusted), np.broadcast_to(confidence, len(y_trusted))
        )
        return BilevelObjective(config.create_learner(phi), space, trusted)

    return build
