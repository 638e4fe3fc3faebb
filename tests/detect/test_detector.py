"""Reproducibility, the paper's method, and many classes."""

import os
import subprocess
import sys

import numpy as np
import pytest

import duti

DIGEST_SCRIPT = """
import hashlib, sys, duti
for directory in sys.argv[1:]:
    result = duti.debug(f"{directory}/train.csv", "y", f"{directory}/trusted.csv", id="id", seed=3)
    print(result, hashlib.sha256(result.to_polars().write_csv().encode()).hexdigest())
"""


def test_result_is_independent_of_hash_seed(make_orders, tmp_path, monkeypatch, capsys):
    rng, directories = np.random.default_rng(0), [tmp_path / "grade", tmp_path / "weight"]
    notes = [
        " ".join(rng.choice(["by", "air", "sea", "road", "rail", "fast", "slow"], 7)) for _ in range(300)
    ]
    for directory, corrupted in zip(directories, ["gold", 50.0], strict=True):
        directory.mkdir()
        table = (
            make_orders(directory.name, 300).table.rename(columns={directory.name: "y"}).assign(note=notes)
        )
        table[["id", "y"]][:40].to_csv(directory / "trusted.csv", index=False)
        table.loc[table["x"] + table["z"] > 1, "y"] = corrupted
        table.to_csv(directory / "train.csv", index=False)
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    subprocess_output = subprocess.check_output(
        [sys.executable, "-c", DIGEST_SCRIPT, *directories],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        text=True,
    )
    monkeypatch.setattr(sys, "argv", ["-c", *directories])
    exec(DIGEST_SCRIPT, {})
    assert capsys.readouterr().out == subprocess_output and subprocess_output.count("duti.Result") == 2


@pytest.mark.parametrize(("label", "corrupted"), [("grade", "gold"), ("weight", 120.0)])
def test_paper_method_ranks_errors_first_without_patterns(make_orders, label, corrupted):
    orders = make_orders(label, 200)
    outcome = orders.run_debug(
        np.arange(200) % 16 == 0, corrupted, orders.generate_outside(20), method="paper"
    )
    assert not outcome.result.patterns
    assert outcome.result.rank[outcome.is_wrong].max() <= outcome.is_wrong.sum() + 3


def generate_clusters(class_count, rows_per_class):
    rng = np.random.default_rng(0)
    true_labels = rng.permutation(np.repeat(np.arange(class_count), rows_per_class))
    return 4 * rng.normal(size=(class_count, 10))[true_labels] + rng.normal(
        size=(len(true_labels), 10)
    ), true_labels


@pytest.mark.parametrize("class_count", [60, 300])
def test_noise_is_corrected_with_many_classes(class_count):
    points, true_labels = generate_clusters(class_count, 12)
    is_wrong = np.arange(len(true_labels)) % 40 == 0
    given = np.where(is_wrong, np.random.default_rng(1).permutation(true_labels), true_labels)
    result, is_wrong = duti.debug(points, given, task="classification"), given != true_labels
    is_corrected = result.flagged & (result.suggested == true_labels)
    assert is_corrected[is_wrong].mean() >= 0.9 and is_wrong[result.flagged].mean() >= 0.9, result


def test_class_remap_is_corrected_with_many_classes():
    points, true_labels = generate_clusters(60, 25)
    is_wrong = (true_labels == 7) & (np.arange(1500) % 5 > 0)
    rows = np.r_[np.flatnonzero(true_labels == 7)[:5], np.flatnonzero(true_labels != 7)[:60]]
    given = np.where(is_wrong, 31, true_labels)
    result = duti.debug(points, given, (points[rows] + 0.1, true_labels[rows]), task="classification")
    assert (result.flagged & (result.suggested == 7))[is_wrong].mean() >= 0.9, result
    assert result.flagged[~is_wrong].sum() <= 3, result


def test_missed_rows_of_rare_class_rank_first():
    rng = np.random.default_rng(5)
    true_labels = rng.random(4000) < 0.02
    given = true_labels & (rng.random(4000) > 0.3)
    result = duti.debug(rng.normal(size=(4000, 4)) + 1.8 * true_labels[:, None], given)
    assert (given != true_labels)[result.rank <= 10].mean() >= 0.6
