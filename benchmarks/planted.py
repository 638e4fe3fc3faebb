"""Synthetic tables with known errors: a systematic bug in about 6% of rows, and 2% random label noise."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

TASKS = ("classification", "regression")
SOURCES = ["branch", "phone", "vendor_b", "web"]
NOISE_RATE = 0.02
LABEL = "label"


@dataclass(frozen=True)
class PlantedTable:
    """A table with its ground truth."""

    table: pd.DataFrame  # with the given labels
    true_labels: np.ndarray
    is_in_pattern: np.ndarray  # the rows that the systematic bug corrupted

    @property
    def is_wrong(self) -> np.ndarray:
        return self.table[LABEL].to_numpy() != self.true_labels

    @property
    def trusted(self) -> pd.DataFrame:
        """The same rows with their true labels."""
        return self.table.assign(**{LABEL: self.true_labels})


def generate_planted_table(
    row_count: int, task: str, seed: int, columns: int = 20, classes: int = 3
) -> PlantedTable:
    """Generate a table of numeric columns and one categorical column.

    Every seed draws from the same distribution, with the same bug. The true label is linear in the first
    eight columns, plus a product and a sine term.
    """
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, columns - 1), np.float32)
    source = rng.integers(len(SOURCES), size=row_count)
    terms = np.column_stack([x[:, :8], x[:, 1] * x[:, 2], 1.4 * np.sin(2 * x[:, 3])])
    weights = np.random.default_rng(2018).normal(size=(terms.shape[1], classes))
    scores = terms @ (weights / np.linalg.norm(weights, axis=0))
    is_vendor, is_noise = source == SOURCES.index("vendor_b"), rng.random(row_count) < NOISE_RATE
    if task == "classification":
        truth = (scores + rng.normal(0, 0.1, scores.shape)).argmax(axis=1)
        by_rule = is_vendor & (x[:, -1] > -0.6) & (truth == 0)
        given = np.where(by_rule, 1, truth)
        given = np.where(is_noise, (given + rng.integers(1, classes, row_count)) % classes, given)
    else:
        truth = scores[:, 0] + rng.normal(0, 0.2, row_count)
        noise = rng.choice([-1, 1], row_count) * rng.uniform(1, 3, row_count)
        by_rule = is_vendor & (x[:, -1] > 0.7)
        given = truth + 1.5 * by_rule + is_noise * noise
    table = pd.DataFrame(x.astype(float), columns=[f"x{number}" for number in range(columns - 1)])
    table = table.assign(source=pd.Categorical.from_codes(source, SOURCES), **{LABEL: given})
    return PlantedTable(table, truth, by_rule)


def generate_with_trusted(
    row_count: int, task: str, trusted_count: int = 100, seed: int = 0, **shape: int
) -> tuple[PlantedTable, pd.DataFrame]:
    """Generate a training table, and a table of outside trusted rows."""
    generate = partial(generate_planted_table, task=task, **shape)
    return generate(row_count, seed=2 * seed), generate(trusted_count, seed=2 * seed + 1).trusted
