"""Compare the time of `duti.explain` with its budget: one `duti.debug`, and five fits of the user's model.

python benchmarks/explain_cost.py [--rows N] [--repeats N]

The table has 20 features, 5 classes and 5% random labels. Each model has 16 held-out failures.
"""

import argparse
from functools import partial
from timeit import repeat

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import duti

TEST_ROWS, FAILURE_COUNT, CLASS_COUNT, FLIP_RATE, BUDGET_FITS = 2000, 16, 5, 0.05, 5
MODELS = {
    "Logistic regression": LogisticRegression(max_iter=300),
    "Random forest": RandomForestClassifier(20, n_jobs=-1, random_state=0),
    "Boosted trees": HistGradientBoostingClassifier(max_iter=50, random_state=0),
    "Neural network": MLPClassifier((64,), early_stopping=True, tol=0.01, random_state=0),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    points, truth = make_classification(
        options.rows + TEST_ROWS,
        n_informative=10,
        n_classes=CLASS_COUNT,
        class_sep=2,
        flip_y=0,
        random_state=0,
    )
    (X, X_test), (y, y_test) = (np.split(each, [options.rows]) for each in (points, truth))
    rng = np.random.default_rng(0)
    y = np.where(rng.random(len(y)) < FLIP_RATE, rng.integers(CLASS_COUNT, size=len(y)), y)

    print("| Model | Fit | `debug` | `explain` | Fraction of the budget |\n|---|---|---|---|---|")
    for name, model in MODELS.items():
        fitted = clone(model).fit(X, y)
        rows = np.flatnonzero(fitted.predict(X_test) != y_test)[:FAILURE_COUNT]
        failures = X_test[rows], y_test[rows]
        calls = (
            partial(clone(model).fit, X, y),
            partial(duti.debug, X, y, failures),
            partial(duti.explain, X, y, failures, model=fitted),
        )
        fit, debug, explain = (min(repeat(call, number=1, repeat=options.repeats)) for call in calls)
        fraction = explain / (debug + BUDGET_FITS * fit)
        print(f"| {name} | {fit:.2f} s | {debug:.2f} s | {explain:.2f} s | {fraction:.2f} |", flush=True)
