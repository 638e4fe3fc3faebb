"""Influence in a tree ensemble, whose prediction is roughly the mean label of the rows that share a leaf."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duti.attribution.influence.query import InfluenceQuery
from duti.utils.arrays import Floats


def compute_leaf_effects(query: InfluenceQuery, leaves_by_tree: Iterable[NDArray[Any]]) -> Floats:
    """Answer `query` with the kernel `mean over trees of [same leaf] / leaf size`.

    Each element of `leaves_by_tree` identifies the leaf of each of `query.rows` in one tree.
    """
    failure_count, candidate_count = len(query.failure_rows), len(query.candidate_rows)
    kernel, weights = np.zeros((failure_count, candidate_count), np.float32), query.training_weights
    tree_count = 0
    for leaves in leaves_by_tree:
        tree_count += 1
        failure_leaves, failure_indices = np.unique(leaves[:failure_count], return_inverse=True)
        indices = np.searchsorted(failure_leaves[:-1], leaves[failure_count:])
        is_shared = failure_leaves[indices] == leaves[failure_count:]
        sizes = np.bincount(indices, weights * is_shared, len(failure_leaves))
        shared = np.flatnonzero(is_shared[:candidate_count])
        kernel[:, shared] += (failure_indices[:, None] == indices[shared]) / sizes[indices[shared]]
    return query.apply_kernel(kernel / tree_count)


def find_leaves(estimator: Any, features: Any) -> Iterable[NDArray[Any]] | None:
    """Return the leaves of `features` in each tree of `estimator`, or None if it does not expose trees."""
    if hasattr(estimator, "apply"):  # scikit-learn's trees and forests, and XGBoost
        leaves = estimator.apply(features)
    elif hasattr(estimator, "booster_"):  # LightGBM
        leaves = estimator.predict(features, pred_leaf=True)
    elif hasattr(estimator, "n_trees_per_iteration_"):  # histogram boosting
        return _iter_leaf_values(estimator, features)
    else:
        return None
    return leaves.reshape(len(leaves), -1).T


def _iter_leaf_values(estimator: Any, features: Any) -> Iterator[Floats]:
    """Yield each tree's contribution to the prediction, whose value identifies the leaf."""
    previous = 0
    for stage in getattr(estimator, "staged_decision_function", estimator.staged_predict)(features):
        current = stage.reshape(len(stage), -1).copy()  # the estimator updates one array in place
        yield from (current - previous).T.astype(np.float32)  # float32 drops the subtraction's rounding error
        previous = current
