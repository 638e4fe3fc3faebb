"""The sampling design of an audit: strata and their allocation, guided by the error probabilities."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.validation import parse_integer

MIN_AUDIT_ROWS = 10
BAND_EDGES = (0.05, 0.25, 0.75, 0.95)  # probabilities that separate uncertain rows from nearly certain ones
MIN_BAND_DRAWS = 5  # fewer give too poor an estimate for the band
TARGET_STRATUM_DRAWS = 25  # with many smaller strata, the sample understates the variance
MAX_STRATA = 12  # approximate; more bring almost no gain in precision
MIN_STRATUM_DRAWS = 2  # needed to estimate a variance
UNTARGETED_FRACTION = 0.2  # of the draws for a comparison, so that the audit still counts all wrong labels
VARIANCE_FLOOR = 2.0  # the sample can miss an error rate of about this over `n`, so no row counts as surer


@dataclass(frozen=True)
class SamplingDesign:
    """Everything but the verdicts that an audit's counts need, as JSON-compatible data.

    `rows`, `strata`, `given` and `corrected` have one entry for each drawn row, in review order. Labels are
    encoded as in `Dataset.given`. The inclusion probability in stratum `h` is
    `strata.count(h) / stratum_sizes[h]`.

    Attributes
    ----------
    rows : list of int
        The row indices.
    strata : list of int
        The stratum of each row.
    given : list of float
        The given labels.
    corrected : list of float
        The labels after the fixes, as of the draw.
    stratum_sizes : list of int
        The number of table rows in each stratum.
    labeled_count : int
        The number of labeled rows: those in the strata, plus the verified ones.
    verified_wrong_count : int
        The number of verified rows whose given label is wrong. Verified rows are never drawn.
    verified_guessed_count : int
        The number of those whose true label is unknown and that received a suggestion.
    details : dict
        What the label type's `Auditor` needs in addition. The keys are a stored format.

    Examples
    --------
    >>> design = SamplingDesign([7, 3], [0, 0], [1.0, 0.0], [1.0, 0.0], [100], 100, 0, 0)
    >>> design.strata.count(0) / design.stratum_sizes[0]
    0.02
    """

    rows: list[int]
    strata: list[int]
    given: list[float]
    corrected: list[float]
    stratum_sizes: list[int]
    labeled_count: int
    verified_wrong_count: int
    verified_guessed_count: int
    details: dict[str, Any] = field(default_factory=dict)


def draw_stratified_sample(
    probability: Floats, is_changed: Mask, n: int, seed: int, gaps: Floats | None = None
) -> tuple[Ints, Ints, list[Ints]]:
    """Draw `n` rows, or all if there are fewer; return them, their strata, and all rows of each stratum.

    Rows that the fixes change never share a stratum with unchanged rows, since their error rates after the
    fixes differ. The drawn rows are shuffled, so that their order does not reveal their strata.

    `gaps` says how much two models disagree on each row. Draws are then allocated in proportion to it.
    """
    n, seed = parse_integer("n", n, minimum=MIN_AUDIT_ROWS), parse_integer("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    row_count = len(probability)
    if n >= row_count:
        return rng.permutation(row_count), np.zeros(row_count, int), [np.arange(row_count)] * (row_count > 0)
    groups = _split_by_mask(np.arange(row_count), is_changed)
    weights = _compute_neyman_weights(probability, groups, n)
    if gaps is not None and gaps.any():
        ordered = np.sort(gaps)
        has_large_gap = gaps >= ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
        groups = [part for rows in groups for part in _split_by_mask(rows, has_large_gap)]
        weights = _weight_by_gaps(weights, gaps, groups)
    expected_draws = n * weights / weights.sum()
    draws_per_stratum = max(TARGET_STRATUM_DRAWS, n / MAX_STRATA)
    stratum_members = [
        stratum
        for group in groups
        for band in _split_into_bands(group, probability, expected_draws)
        for stratum in _split_by_expected_draws(band, expected_draws, draws_per_stratum)
    ]
    stratum_sizes = np.array([len(rows) for rows in stratum_members])
    stratum_weights = np.array([expected_draws[rows].sum() for rows in stratum_members])
    draw_counts = _allocate_draws(stratum_weights, stratum_sizes, n)
    drawn = np.concatenate(
        [
            rng.choice(rows, count, replace=False)
            for rows, count in zip(stratum_members, draw_counts, strict=True)
        ]
    )
    order = rng.permutation(n)
    return drawn[order], np.repeat(np.arange(len(stratum_members)), draw_counts)[order], stratum_members


def _split_by_mask(rows: Ints, mask: Mask) -> list[Ints]:
    return [part for part in (rows[~mask[rows]], rows[mask[rows]]) if len(part)]


def _weight_by_gaps(weights: Floats, gaps: Floats, groups: list[Ints]) -> Floats:
    """Return `weights` times the root mean square of each group's `gaps`, mixed with a part of `weights`."""
    scaled = weights.copy()
    for rows in groups:
        scaled[rows] *= np.sqrt(np.mean(gaps[rows] ** 2))
    return scaled / scaled.sum() * (1 - UNTARGETED_FRACTION) + weights / weights.sum() * UNTARGETED_FRACTION


def _compute_neyman_weights(probability: Floats, groups: list[Ints], n: int) -> Floats:
    """Return each row's weight for Neyman allocation: `sqrt(p (1 - p) + VARIANCE_FLOOR / (n s^2))`.

    If all `m` draws from a group agree, about `len(group) / m` of its rows remain uncertain. The total is
    smallest when the group's fraction `s` of the draws is proportional to `sqrt(len(group))`. The second term
    produces that allocation.
    """
    variance = probability * (1 - probability)
    sqrt_sizes = np.sqrt([len(rows) for rows in groups])
    for rows, fraction in zip(groups, sqrt_sizes / sqrt_sizes.sum(), strict=True):
        variance[rows] += VARIANCE_FLOOR / (n * fraction**2)
    return np.sqrt(variance)


def _split_into_bands(rows: Ints, probability: Floats, expected_draws: Floats) -> list[Ints]:
    """Sort `rows` by probability, and split at each band edge that leaves `MIN_BAND_DRAWS` on both sides."""
    rows = rows[np.argsort(probability[rows], kind="stable")]
    cumulative, splits = np.r_[0, expected_draws[rows].cumsum()], [0]
    for split in np.searchsorted(probability[rows], BAND_EDGES).tolist():
        draws_below = cumulative[split] - cumulative[splits[-1]]
        draws_above = cumulative[-1] - cumulative[split]
        if min(draws_below, draws_above) >= MIN_BAND_DRAWS:
            splits.append(split)
    return np.split(rows, splits[1:])


def _split_by_expected_draws(rows: Ints, expected_draws: Floats, draws_per_stratum: float) -> list[Ints]:
    """Split `rows` into consecutive strata that each expect about `draws_per_stratum` draws."""
    cumulative = expected_draws[rows].cumsum()
    stratum_count = max(1, round(cumulative[-1] / draws_per_stratum))
    splits = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, stratum_count) / stratum_count)
    return [stratum for stratum in np.split(rows, splits) if len(stratum)]


def _allocate_draws(weights: Floats, stratum_sizes: Ints, n: int) -> Ints:
    """Divide `n` draws among the strata by `weights`, within their sizes, by Wright's optimal allocation."""
    min_draws = np.minimum(stratum_sizes, MIN_STRATUM_DRAWS)
    # For each stratum, the draw counts m that can be raised to m + 1.
    counts = [np.arange(start, min(size, n)) for start, size in zip(min_draws, stratum_sizes, strict=True)]
    priorities = np.concatenate(
        [weight / np.sqrt(m * (m + 1)) for weight, m in zip(weights, counts, strict=True)]
    )
    strata = np.repeat(np.arange(len(stratum_sizes)), [len(m) for m in counts])
    selected = np.argsort(-priorities)[: n - min_draws.sum()]
    return min_draws + np.bincount(strata[selected], minlength=len(stratum_sizes))
