import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def true_sizes():
    """Two classes that are far apart. The ids are in no order."""
    rng, is_large = np.random.default_rng(0), np.arange(120) % 2 == 1
    size = (10 * is_large + rng.random(120)).round(3)
    return pl.DataFrame(
        {"id": rng.permutation(120) + 1, "size": size, "y": np.where(is_large, "large", "small")}
    )


@pytest.fixture(scope="session")
def given_sizes(true_sizes):
    """`true_sizes` with wrong labels in rows 7 and 50."""
    return true_sizes.with_columns(true_sizes["y"].clone().scatter([7, 50], ["small", "large"]))


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp", "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, **options) as cluster:
        yield cluster.scheduler_address
