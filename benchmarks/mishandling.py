"""Simulated label errors for any table with true labels: changes, and the regions that they are applied to.

Each `select_*` function takes the table and a random generator, and returns a row mask.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

CLERKS = ["ana", "bo", "cy", "dee", "eli", "fay"]
MIN_ERROR_FRACTION = 0.03
MAX_ERROR_FRACTION = 0.3  # unless the change is applied to the whole table


def select_clerk(table, rng):
    return (table["clerk"] == rng.choice(CLERKS)).to_numpy()


def select_date_range(table, rng):
    start = table["entered"].quantile(rng.uniform(0, 0.75))
    return table["entered"].between(start, start + pd.Timedelta(days=int(rng.integers(30, 90)))).to_numpy()


def select_numeric_range(table, rng):
    column, low = table[rng.choice(table.select_dtypes("number").columns)], rng.uniform(0, 0.8)
    return column.between(*column.quantile([low, min(low + rng.uniform(0.1, 0.3), 1)])).to_numpy()


def select_quadrant(table, rng):
    first, second = (table[name] * rng.choice([-1, 1]) for name in _choose_numeric_columns(table, rng))
    return ((first > first.quantile(0.55)) & (second > second.quantile(0.55))).to_numpy()


def select_half_space(table, rng):
    total = sum(
        table[name].rank(pct=True) * rng.choice([-1, 1]) for name in _choose_numeric_columns(table, rng)
    )
    return (total > total.quantile(rng.uniform(0.8, 0.9))).to_numpy()


def select_part_of_two_clerks(table, rng):
    return table["clerk"].isin(rng.choice(CLERKS, 2, replace=False)).to_numpy() & (
        rng.random(len(table)) < 0.6
    )


def select_row_interval(table, rng):
    start = rng.uniform(0, 0.8) * len(table)
    return np.abs(np.arange(len(table)) - start - 0.1 * len(table)) < rng.uniform(0.04, 0.1) * len(table)


def select_all_rows(table, rng):
    return np.ones(len(table), bool)


def select_random_rows(table, rng):
    return rng.random(len(table)) < rng.uniform(0.04, 0.12)


def _choose_numeric_columns(table, rng):
    return rng.choice(table.select_dtypes("number").columns, 2, replace=False)


def _remap_classes(true_labels, rng, remap):
    """Apply `remap(codes, class_count, a, b)`, where a and b are two random class indices."""
    classes, codes = np.unique(true_labels, return_inverse=True)
    return classes[remap(codes, len(classes), *rng.choice(len(classes), 2, replace=False))]


def _round_like(values, true_labels):
    """Round `values` to as many decimals as `true_labels` have."""
    return np.round(
        values, next((d for d in range(5) if np.allclose(true_labels.round(d), true_labels, 0, 1e-5)), 6)
    )


LOCAL_REGIONS = (
    select_clerk,
    select_date_range,
    select_numeric_range,
    select_quadrant,
    select_half_space,
    select_part_of_two_clerks,
    select_row_interval,
)
# Each entry is (change, region selectors, whether it is reversible). A change takes the table x, the true
# labels t and a random generator, and returns a new label for every row.
CLASS_CHANGES = {
    "cyclic class shift": (
        lambda x, t, rng: _remap_classes(t, rng, lambda c, k, a, b: (c + 1) % k),
        LOCAL_REGIONS,
        True,
    ),
    "row shift": (
        lambda x, t, rng: np.roll(t, rng.choice([-3, -1, 2])),
        (select_row_interval, select_all_rows),
        True,
    ),
    "merged classes": (
        lambda x, t, rng: _remap_classes(t, rng, lambda c, k, a, b: np.where(c == a, b, c)),
        LOCAL_REGIONS,
        False,
    ),
    "one class lower": (
        lambda x, t, rng: _remap_classes(t, rng, lambda c, k, a, b: np.maximum(c - 1, 0)),
        LOCAL_REGIONS,
        False,
    ),
    "uniform class": (
        lambda x, t, rng: rng.choice(np.unique(t), len(t)),
        (*LOCAL_REGIONS, select_random_rows),
        False,
    ),
    "forward fill": (
        lambda x, t, rng: t[np.arange(len(t)) // 8 * 8],
        (select_row_interval, select_clerk),
        False,
    ),
}
REGRESSION_CHANGES = {
    "factor": (
        lambda x, t, rng: _round_like(t * rng.choice([0.87, 12, 1 / 3.6, 150]), t),
        LOCAL_REGIONS,
        True,
    ),
    "factor and offset": (
        lambda x, t, rng: 1.075 * t + float(f"{t.std() / 2:.2g}"),
        (*LOCAL_REGIONS, select_all_rows),
        True,
    ),
    "reflected": (lambda x, t, rng: float(f"{t.max():.2g}") - t, LOCAL_REGIONS, True),
    "nonlinear function": (
        lambda x, t, rng: rng.choice([np.log1p, np.sqrt])(np.abs(t)) * np.sign(t),
        LOCAL_REGIONS,
        True,
    ),
    "row shift": (
        lambda x, t, rng: np.roll(t, rng.choice([-3, -1, 2])),
        (select_row_interval, select_all_rows),
        True,
    ),
    "overwritten": (
        lambda x, t, rng: x[_choose_numeric_columns(x, rng)[0]].fillna(0).to_numpy(),
        LOCAL_REGIONS,
        False,
    ),
    "lower clipping": (
        lambda x, t, rng: np.maximum(t, np.quantile(t, 0.6, method="lower")),
        LOCAL_REGIONS,
        False,
    ),
    "rounding": (lambda x, t, rng: np.round(t, -int(np.floor(np.log10(t.std())))), LOCAL_REGIONS, False),
    "additive noise": (
        lambda x, t, rng: _round_like(t + rng.normal(0, t.std(), len(t)), t),
        (*LOCAL_REGIONS, select_random_rows),
        False,
    ),
    "forward fill": (
        lambda x, t, rng: t[np.arange(len(t)) // 8 * 8],
        (select_row_interval, select_clerk),
        False,
    ),
}


@dataclass(frozen=True)
class CorruptedTable:
    kind: str
    region: str
    is_reversible: bool
    table: pd.DataFrame  # the features, with a clerk and a date added
    given: np.ndarray


def generate_corrupted_tables(
    features: pd.DataFrame, true_labels: np.ndarray, rng: np.random.Generator
) -> Iterator[CorruptedTable]:
    """Yield the clean table, then one corrupted table for each kind of change that can be applied to it."""
    days = pd.to_timedelta(rng.integers(365, size=len(true_labels)), "D")
    table = features.assign(
        clerk=rng.choice(CLERKS, len(true_labels)), entered=pd.Timestamp("2025-01-01") + days
    )
    yield CorruptedTable("none", "none", False, table, true_labels)
    for kind, (corrupt, selectors, is_reversible) in (
        REGRESSION_CHANGES if true_labels.dtype == float else CLASS_CHANGES
    ).items():
        for _ in range(20):
            select_rows = selectors[rng.integers(len(selectors))]
            rows = select_rows(table, rng)
            given = np.where(rows, corrupt(table, true_labels, rng), true_labels)
            if (
                MIN_ERROR_FRACTION
                <= np.mean(given != true_labels)
                <= (1 if rows.all() else MAX_ERROR_FRACTION)
            ):
                yield CorruptedTable(kind, select_rows.__name__, is_reversible, table, given)
                break
