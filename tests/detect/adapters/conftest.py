"""Small tables in which one source has wrong labels, with trusted rows outside the training table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

TRAIN_COUNT, TRUSTED_COUNT = 700, 90


@dataclass(frozen=True)
class CorruptedTable:
    train: pd.DataFrame
    trusted: pd.DataFrame
    is_wrong: np.ndarray

    @property
    def all_rows(self) -> pd.DataFrame:
        return pd.concat([self.train, self.trusted], ignore_index=True)

    def assert_pattern_found(self, result) -> None:
        assert "vendor_b" in result.patterns[0].description
        assert (result.flagged & self.is_wrong).sum() > 0.85 * (result.flagged | self.is_wrong).sum()
        assert result.patterns[0].description in result.to_polars()["reason"].to_list()


def _make_table(make_labels, corrupt) -> CorruptedTable:
    rng, row_count = np.random.default_rng(0), TRAIN_COUNT + TRUSTED_COUNT
    table = pd.DataFrame(
        {
            "income": 30 * rng.integers(1, 4, row_count) + rng.uniform(0, 10, row_count),
            "debt": np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(0, 30, row_count)),
            "source": rng.choice(["branch", "web", "phone", "vendor_b"], row_count),
            "country": "NZ",
        }
    )
    truth = make_labels(table["income"].to_numpy(), rng)
    given = np.where(table["source"] == "vendor_b", corrupt(truth), truth)
    return CorruptedTable(
        table.assign(y=given)[:TRAIN_COUNT],
        table.assign(y=truth)[TRAIN_COUNT:],
        (given != truth)[:TRAIN_COUNT],
    )


@pytest.fixture(scope="session")
def grades() -> CorruptedTable:
    return _make_table(
        lambda income, _: np.array(["low", "mid", "high"])[(income // 30).astype(int) - 1],
        lambda truth: np.where(truth == "high", "low", truth),
    )


@pytest.fixture(scope="session")
def prices() -> CorruptedTable:
    return _make_table(
        lambda income, rng: 2 * income + rng.normal(0, 2, len(income)), lambda truth: truth + 60
    )
