import numpy as np
import pytest

from duti.data.features.batch_encoder import BatchEncoder
from duti.data.table import load_table
from duti.detect.regions.exchangeability import compute_exchangeability
from duti.detect.sampling import draw_search_sample


def measure_shop(table):
    dataset = load_table(table, "weight", id="id").dataset
    return compute_exchangeability(draw_search_sample(BatchEncoder(dataset, 5, 0), dataset), "shop")


def test_random_assignment_is_exchangeable_despite_one_deviant_level(make_orders):
    table = make_orders("weight", 2000).table
    assert measure_shop(table.assign(weight=table["weight"] + 30 * (table["shop"] == "lake"))) > 0.8


@pytest.mark.parametrize("column", ["weight", "x"])
def test_levels_that_differ_in_labels_or_features_are_not_exchangeable(make_orders, column):
    table = make_orders("weight", 2000).table
    effects = np.unique(table["shop"], return_inverse=True)[1] * table[column].std() / 4
    assert measure_shop(table.assign(**{column: table[column] + effects})) == 0
