"""The preference for a simple region over one that excludes a few of its rows.

A label model's errors are correlated between similar rows. So weak evidence from many of them, summed as if
independent, can pay for a condition that only excludes the rows where that model is biased.
"""

from collections.abc import Iterable

import numpy as np

from duti.data.features.batch import POSITION_COLUMN, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.search import ScoredRegion
from duti.detect.row_scores import RowScores

MAX_EXCLUDED_FRACTION = 0.15  # of the simpler region's rows; a condition that excludes more is kept
MAX_MODEL_BIAS = 3.0  # nats per given label, before tempering, that a biased label model can account for


def simplify_regions(
    regions: list[ScoredRegion], seeds: Iterable[Region], scores: RowScores, sample: TrainingSample
) -> list[ScoredRegion]:
    """Return `regions`, which are sorted best first, or else one simpler region that contains the best.

    The candidates are `seeds`, and the best region without each of its conditions. A candidate's extra rows
    count against it only through trusted labels, and through given labels beyond `MAX_MODEL_BIAS`.
    """
    _, best, fraction_index = regions[0]
    in_best = best.compute_mask(sample) & sample.is_labeled
    if not in_best[sample.corrected_indices].any():
        return regions
    given = scores.given[fraction_index]
    allowance = np.clip(-given, 0, MAX_MODEL_BIAS * PRIORS.compute_tempering(sample))
    row_scores = scores.edge_scores[fraction_index] + allowance
    gains: dict[Region, float] = {}
    for region in [*seeds, *map(best.drop_condition, best.sorted_conditions)]:
        in_region = region.compute_mask(sample) & sample.is_labeled
        is_extra = in_region & ~in_best
        is_close = in_region[in_best].all() and is_extra.sum() <= MAX_EXCLUDED_FRACTION * in_region.sum()
        adds_position = POSITION_COLUMN in set(region.columns) - set(best.columns)
        if is_close and region.log_prior > best.log_prior and not adds_position:
            gains[region] = float(row_scores[is_extra].sum()) + region.log_prior - best.log_prior
    simplest = max(gains, key=gains.__getitem__, default=None)
    if simplest is None or gains[simplest] <= 0:
        return regions
    return [ScoredRegion(regions[0].score + gains[simplest], simplest, fraction_index)]
