"""Proximal descent on a local model of `O`, with the step length adapted as in a trust-region method."""

from collections.abc import Callable
from typing import TypeAlias

from duti.bilevel.objective import Iterate
from duti.utils.arrays import Floats

# Maps a step length to a new delta and the decrease in O that the model predicts for it.
LocalModel: TypeAlias = Callable[[float], tuple[Floats, float]]

MAX_STEPS = 500  # 5 to 50 are usual
MIN_RATIO_TO_GROW, MAX_RATIO_TO_SHRINK = 0.6, 0.2  # of the actual decrease in O to the predicted one
STEP_LENGTH_FACTOR = 4.0
MAX_RELATIVE_STEP_LENGTH = 1e6  # times the initial length; longer steps give the same result at more cost


def minimize_proximal(
    iterate: Iterate,
    gamma: float,
    build_model: Callable[[Iterate], LocalModel],
    evaluate: Callable[[Floats, Iterate], Iterate],
    step_length: float,
    tolerance: float,
) -> tuple[Iterate, bool]:
    """Minimize `O` from `iterate`; return the last accepted iterate and whether it converged.

    `evaluate(delta, warm_start)` refits the learner. Convergence means that the model predicts a decrease of
    at most the fraction `tolerance` of `O`. A negative prediction rejects the step and shortens the next.
    """
    model, max_step_length = build_model(iterate), MAX_RELATIVE_STEP_LENGTH * step_length
    for _ in range(MAX_STEPS):
        delta, predicted_decrease = model(step_length)
        value = iterate.compute_value(gamma)
        if 0 <= predicted_decrease <= tolerance * value:
            return iterate, True
        trial = evaluate(delta, iterate) if predicted_decrease > 0 else iterate
        decrease = value - trial.compute_value(gamma)
        if decrease > 0:
            iterate, model = trial, build_model(trial)
        if decrease <= max(MAX_RATIO_TO_SHRINK * predicted_decrease, 0):
            step_length /= STEP_LENGTH_FACTOR
        elif decrease > MIN_RATIO_TO_GROW * predicted_decrease:
            step_length = min(step_length * STEP_LENGTH_FACTOR, max_step_length)
    return iterate, False
