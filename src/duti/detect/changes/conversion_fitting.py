"""Estimation of a `Conversion`'s constants, from corrected rows, point masses or predictions."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any

import numpy as np

from duti.data.labels.distribution import find_point_masses
from duti.detect.changes.base import ProposalContext
from duti.detect.changes.calibration import Miscalibration
from duti.detect.changes.conversion import (
    FUNCTIONS,
    NAMED_CONVERSIONS,
    ROUND_FACTORS,
    Conversion,
    count_offset_digits,
)
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Mask
from duti.utils.rounding import (
    RELATIVE_TOLERANCE,
    find_roundest_number,
    infer_rounding_step,
    round_significant,
)

MAX_SEED_PAIRS = 10  # (true, given) pairs that candidate lines are fitted through
MAX_ESTIMATE_ROWS = 200  # for an estimate from predictions
MAX_CONVERSIONS = 3  # fitted to one region's corrected rows
MIN_OFF_GRID_RATIO = 2.0  # of the cell width of `g`, converted, to that of `t`, for `t` to be off the grid
COMMON_CONVERSIONS = [
    *(Conversion(factor, offset) for factor, offset in NAMED_CONVERSIONS),
    *map(Conversion, ROUND_FACTORS),
    *(Conversion(1, 0, function_name) for function_name in FUNCTIONS),
]


def propose_changes(context: ProposalContext) -> Iterator[Conversion]:
    """Yield conversions that fit the corrected rows exactly.

    Estimates follow if those leave a corrected row unexplained, if there are none, or if the region is the
    whole table.
    """
    if context.sample.classes:
        return
    true_step = context.prediction.rounding_step
    cache = context.sample.get_or_compute(_fit_conversions, dict[object, Any])
    if (key := (context.corrected_rows.tobytes(), true_step)) not in cache:
        cache[key] = _fit_conversions(
            context.corrected_true_labels, context.corrected_given_labels, true_step
        )
    conversions, is_complete = cache[key]
    yield from conversions
    yield from _propose_miscalibrations(context, conversions)
    if not (conversions and is_complete) or context.in_region.all():
        yield from _propose_from_point_masses(context)
        yield from _propose_from_predictions(context.predicted_labels, context.given_labels, true_step)


def _propose_miscalibrations(context: ProposalContext, conversions: list[Conversion]) -> Iterator[Conversion]:
    """Yield the exact linear `conversions` with off-grid true labels, as miscalibrations."""
    true, given = context.corrected_true_labels, context.corrected_given_labels
    for conversion in conversions:
        if conversion.function_name == "value" and not conversion.rounding_step:
            tolerance = 1.1 * conversion.tolerance  # covers the shift of the likelihood's interval
            miscalibration = Miscalibration(**asdict(replace(conversion, tolerance=tolerance)))
            inliers = given[_find_inliers(conversion, true, given)]
            ratios = miscalibration.compute_cell_width_ratio(inliers, context.prediction)
            if len(ratios) and np.median(ratios) > MIN_OFF_GRID_RATIO:
                yield miscalibration


def _fit_conversions(true: Floats, given: Floats, true_step: float) -> tuple[list[Conversion], bool]:
    """Fit conversions greedily, each to the pairs that remain. Also return whether every pair is fitted."""
    conversions: list[Conversion] = []
    while len(true) and len(conversions) < MAX_CONVERSIONS:
        conversion = _fit_best_conversion(true, given, true_step)
        if conversion is None:
            break
        conversions.append(conversion)
        is_outlier = ~_find_inliers(conversion, true, given)
        true, given = true[is_outlier], given[is_outlier]
    return conversions, not len(true)


def _find_inliers(conversion: Conversion, true: Floats, given: Floats) -> Mask:
    """Return where `conversion` maps `true` to `given`, up to rounding."""
    with np.errstate(all="ignore"):
        transformed = FUNCTIONS[conversion.function_name].apply(true)
        residuals = np.nan_to_num(given - conversion.factor * transformed - conversion.offset, nan=np.inf)
    return np.abs(residuals) <= _compute_max_residual(conversion, given)


def _compute_max_residual(conversion: Conversion, given: Floats) -> Floats:
    return conversion.rounding_step / 2 + conversion.tolerance + RELATIVE_TOLERANCE * np.abs(given)


def _fit_best_conversion(true: Floats, given: Floats, true_step: float) -> Conversion | None:
    """Return the conversion with the best score on these pairs, or None if even that scores poorly.

    The score is the log prior plus, for each inlier, `log(|g - t| / max residual)`: how unlikely so close a
    fit is by coincidence.
    """

    def compute_score(conversion: Conversion) -> float:
        is_inlier = _find_inliers(conversion, true, given)
        max_gain = 12 if is_inlier.sum() > 1 else 8  # nats; with enough digits, a line fits any one pair
        gains = np.log(np.abs(given - true) / (_compute_max_residual(conversion, given) + 1e-300) + 1e-9)
        return conversion.log_prior + gains.clip(max=max_gain)[is_inlier].sum()

    given_step = infer_rounding_step(given, true_step or 1)
    roundings = dict.fromkeys([(0.0, 0.0), (given_step, 0.0), (given_step, true_step / 2)])
    if (corrected_step := infer_rounding_step(true)) < given_step:  # `t` was computed from `g`, then rounded
        roundings[0.0, corrected_step / 2] = None
    candidates: list[Conversion] = []
    for name, function in FUNCTIONS.items():
        is_linear = name == "value"
        with np.errstate(all="ignore"):
            transformed = function.apply(true)
        is_finite = np.abs(transformed) < 1e100
        for step, tolerance in roundings:
            if is_finite.any() and (is_linear or not tolerance):
                template = Conversion(1, 0, name, step, tolerance, is_verified=True)
                candidates += _fit_consensus_lines(transformed[is_finite], given[is_finite], template)
                # A free factor and offset need three pairs, but a known unit conversion does not.
                candidates += [
                    Conversion(factor, offset, name, step, tolerance * factor, is_verified=True)
                    for factor, offset in NAMED_CONVERSIONS
                    if offset and is_linear
                ]
        # Skip the nonlinear functions if a linear one fits a good part of many pairs.
        if (
            is_linear
            and len(true) > 6
            and any(_find_inliers(candidate, true, given).mean() > 0.3 for candidate in candidates)
        ):
            break
    best = max(candidates, key=compute_score, default=None)
    return best if best and compute_score(best) > PRIORS.change_log_prior - 2 else None


def _fit_consensus_lines(transformed: Floats, given: Floats, template: Conversion) -> Iterator[Conversion]:
    """Yield up to three lines through `(transformed, given)`: with a factor, an offset, and both.

    As in RANSAC, candidates pass through one or two seed points, and the one with the most inliers is
    refitted to them. `template` gives the function, the rounding step and the tolerance for a factor of 1.
    """
    seeds = np.linspace(0, len(given) - 1, MAX_SEED_PAIRS).astype(int)
    seeds = np.union1d(seeds, [np.abs(transformed).argmax()])  # rounding affects its factor the least
    first, second = np.array(list(combinations(seeds, 2)), int).reshape(-1, 2).T
    with np.errstate(all="ignore"):
        slopes = (given[first] - given[second]) / (transformed[first] - transformed[second])
        families = [
            (given[seeds] / transformed[seeds], 0 * seeds, True, False),
            (np.ones(len(seeds)), (given - transformed)[seeds], False, True),
            (slopes, given[first] - slopes * transformed[first], True, True),
        ]
        rounding_error = _compute_max_residual(replace(template, tolerance=0), given)
        for factors, offsets, fit_factor, fit_offset in families:
            # These have shape (candidates, points).
            max_residuals = rounding_error + template.tolerance * np.abs(factors)[:, None]
            residuals = np.abs(given - factors[:, None] * transformed - offsets[:, None])
            is_inlier = (residuals <= 3 * max_residuals) & (np.abs(factors) > 1e-12)[:, None]
            if not len(is_inlier):
                continue
            consensus = is_inlier[is_inlier.sum(axis=1).argmax()]
            if consensus.sum() >= (3 if fit_factor and fit_offset else 1):
                yield from _fit_simplest_line(
                    transformed[consensus], given[consensus], template, fit_factor, fit_offset
                )


def _fit_simplest_line(
    transformed: Floats, given: Floats, template: Conversion, fit_factor: bool, fit_offset: bool
) -> Iterator[Conversion]:
    """Yield the line with the fewest digits that fits every point up to rounding, if there is one."""
    centered = transformed - fit_offset * transformed.mean()
    slope = float(centered @ given / (centered @ centered)) if fit_factor else 1.0
    if not np.isfinite(slope) or slope == 0:
        return
    factors = [factor for factor, _ in NAMED_CONVERSIONS if abs(factor / slope - 1) < 0.02]
    for digit_count in range(1, 9):
        factors += [round_significant(slope, digit_count), 1 / round_significant(1 / slope, digit_count)]
    for factor in dict.fromkeys(factors):
        conversion = replace(template, factor=factor, tolerance=template.tolerance * abs(factor))
        residuals, max_residuals = given - factor * transformed, _compute_max_residual(conversion, given)
        # Any offset from `low` to `high` fits every point.
        low, high = float((residuals - max_residuals).max()), float((residuals + max_residuals).min())
        if low <= high and (fit_offset or low <= 0 <= high):
            offsets = (
                find_roundest_number(low, high),
                factor * find_roundest_number(*sorted([low / factor, high / factor])),
            )
            yield replace(
                conversion, offset=min(offsets, key=lambda offset: count_offset_digits(offset, factor))
            )
            return


def _propose_from_point_masses(context: ProposalContext) -> Iterator[Conversion]:
    """Yield each offset and factor that maps the largest point mass outside the region to one inside it.

    A value that many rows share, such as a zero or an upper limit, gives the exact constant.
    """
    sample = context.sample
    outside_labels = sample.label[~context.in_region & sample.is_labeled]
    if len(outside_labels):
        true = find_point_masses(outside_labels)[0][:1]
        for given in np.setdiff1d(find_point_masses(context.given_labels)[0], true)[: 2 * len(true)]:
            yield Conversion(1, round_significant(given - true[0], 12))
            if given and true[0]:
                yield Conversion(round_significant(given / true[0], 12))


def _propose_from_predictions(predicted: Floats, given: Floats, true_step: float) -> Iterator[Conversion]:
    """Yield estimates from all rows, then from the twelfths with the lowest and the highest residuals."""
    residuals = given - predicted
    order = np.argsort(residuals, kind="stable")
    tail_size = len(order) // 12 + 1
    residual_scale = _compute_median_distance(residuals, np.median(residuals, keepdims=True))
    for rows in (order, order[:tail_size], order[-tail_size:]):
        rows = rows[:: len(rows) // MAX_ESTIMATE_ROWS + 1]
        yield from _estimate_conversions(predicted[rows], given[rows], true_step, residual_scale)


def _estimate_conversions(
    predicted: Floats, given: Floats, true_step: float, residual_scale: Floats
) -> Iterator[Conversion]:
    """Yield the median offset, the median ratio, and the best fitting of `COMMON_CONVERSIONS`."""
    inverses = np.array([conversion.invert(given) for conversion in COMMON_CONVERSIONS])
    common = COMMON_CONVERSIONS[_compute_median_distance(inverses, predicted).argmin()]
    estimates = [Conversion(1, round_significant(float(np.median(given - predicted)), 3))]
    is_nonzero = predicted != 0
    if is_nonzero.any() and (ratio := float(np.median(given[is_nonzero] / predicted[is_nonzero]))):
        factor = round_significant(ratio, 3) if abs(ratio) > 1 else 1 / round_significant(1 / ratio, 3)
        estimates.append(Conversion(factor))
    for conversion in [*estimates, common]:
        restored = conversion.invert(given)
        if conversion is not common:
            # A common conversion that restores nearly the same labels is more likely than the estimate.
            distance_to_common = _compute_median_distance(restored, common.invert(given))
            if distance_to_common < 0.7 * _compute_median_distance(restored, predicted):
                continue
        if _compute_median_distance(restored, given) > residual_scale:  # a smaller change is prediction error
            tolerance = abs(conversion.factor) * true_step / 2 * (conversion.function_name == "value")
            step = infer_rounding_step(given, true_step or 1)
            yield replace(conversion, rounding_step=step, tolerance=tolerance)
            if conversion is common:
                yield conversion


def _compute_median_distance(first: Floats, second: Floats) -> Floats:
    """Return the median absolute difference along the last axis. NaN counts as a very large difference."""
    return np.median(np.fmin(np.abs(first - second), 1e300), axis=-1)
