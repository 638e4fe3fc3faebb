"""Influence in a model of unknown structure, through a forest that imitates its predictions."""

from sklearn.ensemble import ExtraTreesRegressor

from duti.attribution.influence.leaves import compute_leaf_effects
from duti.attribution.influence.query import InfluenceQuery
from duti.utils.arrays import Floats

TREE_COUNT = 60
MIN_LEAF_ROWS = 10  # a smooth model averages over many rows, which single-row leaves would miss
MAX_TREE_ROWS = 2000  # bounds the time of the fit


def compute_surrogate_effects(query: InfluenceQuery, features: Floats, outputs: Floats, seed: int) -> Floats:
    """Answer `query` from the encoded `features` of `query.rows`, and the model's `outputs` on them."""
    forest = ExtraTreesRegressor(
        TREE_COUNT,
        min_samples_leaf=MIN_LEAF_ROWS,
        max_features="sqrt",
        bootstrap=True,
        max_samples=min(len(features), MAX_TREE_ROWS),
        random_state=seed,
    )
    forest.fit(features, outputs if outputs.shape[1] > 1 else outputs[:, 0])
    return compute_leaf_effects(query, forest.apply(features).T)
