"""Tune one of the detector's priors on simulated bugs, and validate it on held-out tables.

python benchmarks/priors.py effective_rows 500 2000 8000 [--seeds N]

The metric is the log loss of the error probabilities on the unverified rows, with 100 rows verified.
"""

import argparse

import numpy as np
import pandas as pd
from mishandling import generate_corrupted_tables
from sklearn import datasets
from sklearn.metrics import log_loss

import duti
from duti.detect.priors import PRIORS

VERIFIED_COUNT = 100
TUNING_TABLES = {
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "Friedman 1": lambda: datasets.make_friedman1(2500, noise=2, random_state=0),
    "overlapping clusters": lambda: datasets.make_classification(
        2500, 12, n_informative=6, n_classes=3, flip_y=0, random_state=0
    ),
}
VALIDATION_TABLES = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "Friedman 2": lambda: datasets.make_friedman2(2500, noise=60, random_state=0),
    "nested spheres": lambda: datasets.make_gaussian_quantiles(n_samples=2500, n_features=4, random_state=0),
}


def compute_mean_loss(tables: dict, seed_count: int) -> float:
    """Return the mean log loss over `tables`, their simulated bugs and the seeds."""
    losses = []
    for seed in range(seed_count):
        for load in tables.values():
            (features, true_labels), rng = load(), np.random.default_rng(seed)
            task = "regression" if true_labels.dtype == float else "classification"
            true_labels = true_labels.round(2)
            for case in generate_corrupted_tables(pd.DataFrame(features).add_prefix("x"), true_labels, rng):
                table = case.table.assign(id=rng.permutation(len(true_labels)), label=case.given)
                is_verified = table["id"].to_numpy() < VERIFIED_COUNT
                trusted = table[["id"]].assign(label=true_labels)[is_verified]
                probability = duti.debug(table, "label", trusted, id="id", task=task).probability.clip(
                    1e-4, 1 - 1e-4
                )
                losses.append(
                    log_loss(
                        (case.given != true_labels)[~is_verified],
                        probability[~is_verified],
                        labels=[False, True],
                    )
                )
    return float(np.mean(losses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=[name for name, value in vars(PRIORS).items() if np.isscalar(value)])
    parser.add_argument("values", nargs="+", type=float)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    print(f"| {options.name} | Tuning tables | Validation tables |\n|---|---|---|")
    for value in options.values:
        vars(PRIORS)[options.name] = value
        tuning_loss, validation_loss = (
            compute_mean_loss(tables, options.seeds) for tables in (TUNING_TABLES, VALIDATION_TABLES)
        )
        print(f"| {value:g} | {tuning_loss:.4f} | {validation_loss:.4f} |", flush=True)
