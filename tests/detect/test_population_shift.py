"""Outside trusted rows from another population: an unrecorded variable shifts their labels."""

import numpy as np
import pandas as pd
import pytest

import duti


def generate_workers(row_count, is_part_time, task, seed):
    """Return a clean table. Part-time workers are younger, and earn less at any age."""
    rng = np.random.default_rng(seed)
    age, education = rng.normal(size=(2, row_count)) - [[0.6 * is_part_time], [0]]
    log_wage = 6 + 0.4 * np.tanh(age) + 0.3 * education - 0.8 * is_part_time + rng.normal(0, 0.3, row_count)
    label = np.exp(log_wage).round(2) if task == "regression" else np.where(log_wage > 5.7, "high", "low")
    return pd.DataFrame(
        {"age": age, "education": education, "site": rng.choice(list("abcdef"), row_count), "label": label}
    )


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_shifted_outside_rows_flag_nothing_in_clean_table(task):
    result = duti.debug(generate_workers(800, False, task, 0), "label", generate_workers(100, True, task, 1))
    assert not result.patterns and result.flagged.mean() <= 0.01, result
    assert "another population" in result.findings.alarms[0]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_outside_rows_with_other_features_raise_no_alarm(task):
    outside = generate_workers(300, False, task, 1).query("age < -0.3")
    assert not duti.debug(generate_workers(800, False, task, 0), "label", outside).findings.alarms


def test_verified_rows_confirm_pattern_despite_shifted_outside_rows():
    clean = generate_workers(800, False, "regression", 0).assign(id=range(800))
    is_wrong = (clean["site"] == "a").to_numpy()
    train = clean.assign(label=clean["label"] * np.where(is_wrong, 100, 1))
    outside = generate_workers(100, True, "regression", 1).assign(id=range(1000, 1100))
    result = duti.debug(train, "label", pd.concat([clean[:40], outside]), id="id")
    assert [pattern.columns for pattern in result.patterns] == [("site",)]
    assert (result.flagged != is_wrong).sum() <= 4
