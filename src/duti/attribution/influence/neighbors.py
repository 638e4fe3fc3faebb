"""Influence in a nearest-neighbors model, whose prediction is a weighted mean of its neighbors' labels."""

from typing import Any

import numpy as np

from duti.attribution.influence.query import InfluenceQuery
from duti.utils.arrays import Floats, Ints

MIN_DISTANCE = 1e-12  # under inverse-distance weights, a duplicate row then takes nearly all the weight


def compute_neighbor_effects(
    query: InfluenceQuery, estimator: Any, failure_features: Any, training_rows: Ints
) -> Floats:
    """Answer `query` for a `KNeighbors` estimator that was fitted on `training_rows`."""
    distances, indices = estimator.kneighbors(failure_features)
    weights = np.ones_like(distances)
    if callable(estimator.weights):
        weights = estimator.weights(distances)
    elif estimator.weights == "distance":
        weights = 1 / np.maximum(distances, MIN_DISTANCE)
    kernel = np.zeros((len(indices), len(query.candidate_rows)))
    for index, (neighbors, row_weights) in enumerate(zip(training_rows[indices], weights, strict=True)):
        _, candidates, matches = np.intersect1d(query.candidate_rows, neighbors, return_indices=True)
        kernel[index, candidates] = row_weights[matches] / row_weights.sum()
    return query.apply_kernel(kernel)
