"""Measure how much of the test accuracy lost to planted bugs is recovered by wrapping boosted trees in duti.

python benchmarks/recovery.py [--rows N] [--seeds N]

Accuracy is R^2 for regression. The test rows have their true labels. The last column, the harm, is the
relative change in test loss (log loss or squared error) from wrapping on clean labels with no trusted rows.
"""

import argparse

import numpy as np
from planted import LABEL, TASKS, generate_planted_table, generate_with_trusted
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error

import duti

TEST_ROWS, TEST_SEED = 20_000, 10**6
MODELS = {
    "classification": (HistGradientBoostingClassifier, duti.DebuggedClassifier),
    "regression": (HistGradientBoostingRegressor, duti.DebuggedRegressor),
}


def compute_scores(task: str, row_count: int, seed: int) -> list[float]:
    """Return the test accuracy of trees fitted on the true, given and debugged labels; then the harm."""
    (train, trusted), test = (
        generate_with_trusted(row_count, task, seed=seed),
        generate_planted_table(TEST_ROWS, task, TEST_SEED),
    )
    X, X_trusted, X_test = (table.drop(columns=LABEL) for table in (train.table, trusted, test.table))
    model_class, wrapper_class = MODELS[task]
    models = [
        model_class(random_state=0).fit(X, train.true_labels),
        model_class(random_state=0).fit(X, train.table[LABEL]),
        wrapper_class(model_class(random_state=0)).fit(X, train.table[LABEL], X_trusted, trusted[LABEL]),
    ]
    unwrapped_loss, wrapped_loss = (
        log_loss(test.true_labels, model.predict_proba(X_test))
        if task == "classification"
        else mean_squared_error(test.true_labels, model.predict(X_test))
        for model in (models[0], wrapper_class(model_class(random_state=0)).fit(X, train.true_labels))
    )
    return [*(model.score(X_test, test.true_labels) for model in models), wrapped_loss / unwrapped_loss - 1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print(
        "| Task | True labels | Given labels | Debugged | Won back | In the worst draw | Harm |\n"
        + "|---" * 7
        + "|"
    )
    for task in TASKS:
        scores = np.array([compute_scores(task, options.rows, seed) for seed in range(options.seeds)])
        (clean, corrupted, debugged, harm), gains = scores.mean(axis=0), scores - scores[:, 1:2]
        print(
            f"| {task} | {clean:.3f} | {corrupted:.3f} | {debugged:.3f} | "
            f"{(debugged - corrupted) / (clean - corrupted):.0%} | {(gains[:, 2] / gains[:, 0]).min():.0%} | "
            f"{harm:+.1%} |"
        )
