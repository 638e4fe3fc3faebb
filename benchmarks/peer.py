"""The peer: cleanlab, on 5-fold predictions from the better of a linear model and boosted trees."""

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores as compute_class_quality
from cleanlab.regression.rank import get_label_quality_scores as compute_value_quality
from planted import LABEL
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.model_selection import KFold, cross_val_predict

TREE_PARAMETERS = {"early_stopping": True, "l2_regularization": 1, "random_state": 0}


def compute_suspicion_scores(train: pd.DataFrame, trusted: pd.DataFrame, task: str) -> np.ndarray:
    """Return a score for each training row, higher if more suspect. Trusted rows are training rows too."""
    pooled = pd.concat([train, trusted])
    y = pooled.pop(LABEL).to_numpy()
    X = pd.get_dummies(pooled).to_numpy(float)
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).clip(-5, 5) / np.sqrt(X.shape[1])
    if task == "classification":
        models = LogisticRegression(C=10, max_iter=300), HistGradientBoostingClassifier(**TREE_PARAMETERS)
        method, loss = "predict_proba", log_loss
    else:
        models = RidgeCV(np.logspace(-2, 3, 6)), HistGradientBoostingRegressor(**TREE_PARAMETERS)
        method, loss = "predict", mean_absolute_error
    folds = KFold(5, shuffle=True, random_state=0)
    candidates = [cross_val_predict(model, X, y, cv=folds, method=method) for model in models]
    best = candidates[np.argmin([loss(y, predictions) for predictions in candidates])]
    if task == "classification":
        return -compute_class_quality(y, best)[: len(train)]
    return -compute_value_quality(y / y.std(), best / y.std(), method="residual")[: len(train)]
