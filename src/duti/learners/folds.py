"""Fold weights, out-of-fold predictions and model selection by held-out loss."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from duti.utils.arrays import Floats, Ints

FitT = TypeVar("FitT")


def build_training_weights(fold_indices: Ints, fold_count: int) -> Floats:
    """Return weights of shape (folds, rows): 0 where the row is held out of that fold's fit, else 1."""
    return (fold_indices != np.arange(fold_count)[:, None]).astype(np.float32)


def select_out_of_fold(predictions: Floats, fold_indices: Ints) -> Floats:
    """Return each row's prediction by the fit that held it out: (folds, outputs, rows) to (outputs, rows)."""
    return np.take_along_axis(predictions, fold_indices[None, None].astype(np.intp), axis=0)[0]


def select_best_fit(
    fits: Iterable[FitT], get_loss: Callable[[FitT], float], min_improvement: float, stopping_margin: float
) -> FitT:
    """Return the best of `fits`, a lazy sequence ordered from least to most flexible, with early stopping.

    A fit replaces the best one if it lowers the held-out loss by more than the fraction `min_improvement`.
    The search stops at the first fit whose loss exceeds the best by more than the fraction `stopping_margin`.
    A negative margin therefore stops at the first fit that does not improve by that much.
    """
    fits = iter(fits)
    best = next(fits)
    for fit in fits:
        increase, loss_scale = get_loss(fit) - get_loss(best), abs(get_loss(best))
        if increase < -min_improvement * loss_scale:
            best = fit
        if increase > stopping_margin * loss_scale:
            break
    return best
