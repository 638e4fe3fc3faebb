import numpy as np
import polars as pl
import pytest


@pytest.fixture
def small_table(tmp_path):
    """150 rows, saved as t.csv. The label is "yes" above an income of 50, and flipped in every 25th row."""
    rng, row_count = np.random.default_rng(0), 150
    income = rng.uniform(20, 80, row_count).round(2)
    table = pl.DataFrame(
        {
            "id": np.arange(row_count) + 1,
            "income": income,
            "debt": rng.integers(0, 30, row_count),
            "y": np.where((income > 50) ^ (np.arange(row_count) % 25 == 3), "yes", "no"),
        }
    )
    table.write_csv(tmp_path / "t.csv")
    return table
