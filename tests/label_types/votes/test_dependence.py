import numpy as np
import polars as pl
import pytest
from sklearn.metrics import cohen_kappa_score

import duti
from duti.label_types.votes.base import Votes
from duti.label_types.votes.classification import ClassificationCrowdModel
from duti.label_types.votes.dependence import discount_dependent_votes
from duti.label_types.votes.regression import RegressionCrowdModel
from duti.label_types.votes.similarity import VoteVectors, compute_annotator_distances

ITEM_COUNT = 1000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_annotators(rng, source, accuracy, annotator_count, class_count):
    """Return independent noisy copies of the labels `source`, shape (annotators, items)."""
    shape = annotator_count, len(source)
    return (source + (rng.random(shape) > accuracy) * rng.integers(1, class_count, shape)) % class_count


def draw_group(rng, truth, accuracy, fidelity, size, class_count):
    """Return `size` annotators who each repeat one hidden annotator with probability `fidelity`."""
    (source,) = draw_annotators(rng, truth, accuracy, 1, class_count)
    return draw_annotators(rng, source, fidelity, size, class_count)


def build_votes(labels, truth, gold_count):
    """Return the votes in `labels`, of shape (annotators, items), where NaN is an abstention."""
    item, annotator = np.nonzero(~np.isnan(labels.T))
    gold = np.where(np.arange(len(truth)) < gold_count, truth, np.nan)
    return Votes(item, annotator, labels[annotator, item] * 1.0, gold, len(labels))


def fit_consensus(labels, truth, gold_count):
    """Return the error rate of the consensus, and the dependent groups."""
    no_features = np.zeros((truth.max() + 1, len(truth)), np.float32)
    consensus = ClassificationCrowdModel(build_votes(labels, truth, gold_count), no_features).consensus
    return (consensus.label != truth).mean(), [group.tolist() for group in consensus.dependent_groups]


@pytest.mark.parametrize("gold_count", [0, 50])
@pytest.mark.parametrize(("class_count", "coverage", "max_error_rate"), [(2, 1, 0.05), (6, 0.6, 0.15)])
def test_groups_of_copies_do_not_outvote_good_annotators(
    rng, gold_count, class_count, coverage, max_error_rate
):
    truth = rng.integers(0, class_count, ITEM_COUNT)
    groups = [draw_group(rng, truth, 0.65, 0.98, size, class_count) for size in (5, 4)]
    labels = np.vstack([*groups, draw_annotators(rng, truth, 0.88, 4, class_count)])
    labels = np.where(rng.random(labels.shape) < coverage, labels, np.nan)
    error_rate, found = fit_consensus(labels, truth, gold_count)
    assert found == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]
    assert error_rate < max_error_rate


@pytest.mark.parametrize("gold_count", [0, 50])
@pytest.mark.parametrize("hard_fraction", [0, 0.08])
def test_experts_who_agree_are_not_discounted(rng, gold_count, hard_fraction):
    truth = rng.integers(0, 3, ITEM_COUNT)
    crowd = draw_group(rng, truth, 1 - hard_fraction, 0.75, 5, 3)
    labels = np.vstack([draw_annotators(rng, truth, 0.96, 3, 3), crowd])
    error_rate, found = fit_consensus(labels, truth, gold_count)
    assert found == [] and error_rate < 0.02


def test_gold_items_decide_between_two_groups(rng):
    truth = rng.integers(0, 2, ITEM_COUNT)
    labels = np.vstack([draw_annotators(rng, truth, 0.98, 3, 2), draw_group(rng, truth, 0.65, 0.92, 5, 2)])
    error_rate, found = fit_consensus(labels, truth, 60)
    assert found == [[3, 4, 5, 6, 7]] and error_rate < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_colluding_workers_are_found_in_a_sparse_crowd(seed):
    rng = np.random.default_rng(seed)
    truth, labels = rng.integers(0, 3, 3000), np.full((65, 3000), np.nan)
    for items in np.split(np.arange(3000), 100):
        labels[rng.choice(60, 4, replace=False)[:, None], items] = draw_annotators(
            rng, truth[items], 0.9, 4, 3
        )
    labels[60:, :900] = draw_group(rng, truth[:900], 0.6, 0.97, 5, 3)
    assert fit_consensus(labels, truth, 60)[1] == [[60, 61, 62, 63, 64]]


def test_copies_of_a_labeling_function_count_once(rng):
    truth, function_labels = rng.integers(0, 3, 2000), np.r_[np.arange(9) % 3, 0, 0, 0, 0][:, None]
    is_firing = rng.random((13, 2000)) < np.where(truth == function_labels, 0.4, 0.03)
    is_firing[9:] = (rng.random(2000) < np.where(truth == 0, 0.4, 0.25)) ^ (rng.random((4, 2000)) < 0.01)
    labels = np.where(is_firing, function_labels, np.nan)
    error_rate, found = fit_consensus(labels, truth, 0)
    assert found == [[9, 10, 11, 12]]
    assert error_rate == pytest.approx(fit_consensus(labels[:10], truth, 0)[0], abs=0.02)


def test_numeric_weights_match_the_error_correlation(rng):
    truth = rng.normal(size=ITEM_COUNT)
    labels = truth + rng.normal(0, 0.5, (7, ITEM_COUNT))
    labels[3:] += rng.normal(size=ITEM_COUNT)  # the errors' correlation is 1 / (1 + 0.5 ** 2)
    votes = build_votes(labels, truth, 0)
    weights = discount_dependent_votes(votes, None)[0].weights
    assert weights == pytest.approx(np.where(votes.annotator < 3, 1, 1 / (1 + 3 * 0.8)), abs=0.02)
    assert np.std(RegressionCrowdModel(votes, None).consensus.label - truth) < 0.32


def test_distance_is_one_minus_kappa(rng):
    truth = rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    labels = draw_annotators(rng, truth, 0.9, 2, 3)
    distances = compute_annotator_distances(VoteVectors.from_votes(build_votes(labels, truth, 0), 3))
    assert distances[0, 1] == pytest.approx(1 - cohen_kappa_score(*labels))


def test_annotator_accuracy_follows_the_gold_items(rng):
    truth = rng.integers(0, 2, ITEM_COUNT)
    labels = np.vstack([draw_group(rng, truth, 0.6, 0.99, 5, 2), draw_annotators(rng, truth, 0.9, 2, 2)])
    columns = {f"a{index}": column for index, column in enumerate(labels)}
    trusted = pl.DataFrame({"item": range(40), "label": truth[:40]})
    table = pl.DataFrame({"item": range(ITEM_COUNT), **columns})
    result = duti.debug(table, id="item", annotator=list(columns), trusted=trusted)
    accuracy = result.annotators.sort("annotator")["accuracy"].to_numpy()
    assert accuracy == pytest.approx((labels == truth).mean(axis=1), abs=0.05)
    assert any("'a0', 'a1', 'a2'" in note and "dependent" in note for note in result.notes)
