"""Small tables of orders with easily predictable true labels, and helpers to corrupt and debug them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

import duti

SHOPS = ["east", "hill", "lake", "mill", "north", "port", "west"]
GRADES = np.array(["bronze", "gold", "silver"], dtype=object)


@dataclass(frozen=True, eq=False)
class Orders:
    """A clean table. Its label, `grade` or `weight`, depends only on u and v; the rest define regions."""

    table: pd.DataFrame
    label: str

    @classmethod
    def generate(cls, label: str, row_count: int = 800, seed: int = 0) -> "Orders":
        rng = np.random.default_rng(seed)
        cluster = rng.integers(3, size=row_count)
        u, v = rng.normal(size=(2, row_count)) + np.array([[0, 7, 0], [0, 0, 7]])[:, cluster]
        columns = {
            "id": np.arange(row_count) + 100_000 * seed,
            "u": u,
            "v": v,
            "age": rng.integers(18, 80, row_count),
            "x": rng.normal(size=row_count),
            "z": rng.normal(size=row_count),
            "shop": rng.choice(SHOPS, row_count),
            label: GRADES[cluster] if label == "grade" else 60 + 3 * u - 2 * v + rng.normal(size=row_count),
        }
        return cls(pd.DataFrame(columns), label)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column].to_numpy()

    def with_columns(self, **columns) -> "Orders":
        return Orders(self.table.assign(**columns), self.label)

    @cached_property
    def true_labels(self) -> np.ndarray:
        return self[self.label]

    def select_verified(self, rows) -> pd.DataFrame:
        """Return the ids and true labels of `rows`, as a trusted table."""
        return self.table[["id", self.label]].iloc[rows]

    def sample_verified(self, count: int = 100) -> pd.DataFrame:
        return self.select_verified(np.random.default_rng(1).permutation(len(self.table))[:count])

    def generate_outside(self, count: int = 100) -> pd.DataFrame:
        """Return `count` new rows with their true labels, as a trusted table."""
        return Orders.generate(self.label, count, seed=9).table

    def run_debug(self, where=False, corrupted=None, trusted="sampled", **options) -> "DebugOutcome":
        """Call `duti.debug` with the labels `corrupted` on the rows of the mask `where`."""
        given = self.true_labels if corrupted is None else np.where(where, corrupted, self.true_labels)
        trusted = self.sample_verified() if isinstance(trusted, str) else trusted
        train = self.table.assign(**{self.label: given})
        return DebugOutcome(
            duti.debug(train, self.label, trusted, id="id", **options), given, self.true_labels
        )


@dataclass(frozen=True)
class DebugOutcome:
    """A result with the ground truth to check it against."""

    result: duti.Result
    given: np.ndarray
    true_labels: np.ndarray

    @property
    def is_wrong(self) -> np.ndarray:
        return self.given != self.true_labels

    def assert_corrected(self, min_fraction: float = 0.9, tolerance: float = 1.5) -> None:
        """Assert that `min_fraction` of the wrong rows are flagged and well corrected, and few other rows."""
        flagged, is_wrong = self.result.flagged, self.is_wrong
        assert flagged[is_wrong].mean() >= min_fraction, self.result
        assert flagged[~is_wrong].sum() <= 2 + (1 - min_fraction) * is_wrong.sum(), self.result
        suggested, expected = self.result.suggested[flagged & is_wrong], self.true_labels[flagged & is_wrong]
        if expected.dtype == float:
            assert np.abs(suggested - expected).mean() < tolerance
        else:
            assert (suggested == expected).mean() >= min_fraction

    def assert_single_pattern(self, min_fraction: float = 0.9, tolerance: float = 1.5):
        """Assert that exactly one pattern covers and corrects the wrong rows, and return it."""
        assert len(self.result.patterns) == 1, self.result
        self.assert_corrected(min_fraction, tolerance)
        pattern = self.result.patterns[0]
        min_count = min_fraction * max(self.is_wrong.sum(), len(pattern.rows))
        assert self.is_wrong[pattern.rows].sum() >= min_count, self.result
        return pattern


@pytest.fixture(scope="session")
def make_orders():
    return Orders.generate


@pytest.fixture(scope="session")
def grades():
    return Orders.generate("grade")


@pytest.fixture(scope="session")
def weights():
    return Orders.generate("weight")
