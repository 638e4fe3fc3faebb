import numpy as np
import pytest

from duti.label_types.votes.base import Votes
from duti.label_types.votes.classification import ClassificationCrowdModel
from duti.label_types.votes.dawid_skene import DawidSkeneLikelihood, DawidSkeneParameters


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    item, annotator = np.repeat(np.arange(100), 3), np.minimum(rng.geometric(0.3, 300), 9) - 1
    label = np.where(annotator == 1, 2, rng.integers(0, 3, 300))  # annotator 1 uses a single label
    votes = Votes(item, annotator, label * 1.0, np.r_[0, 1, np.full(98, np.nan)], 9)
    likelihood = DawidSkeneLikelihood(votes, rng.normal(size=(3, 100)))
    initial, _ = likelihood.initialize_parameters()
    params = DawidSkeneParameters(*(rng.normal(0, 0.5, array.shape) for array in initial))
    gradient = likelihood(params)[1]._asdict()
    for name, array in params._asdict().items():
        step = rng.normal(0, 0.01, array.shape)
        forward, backward = (
            likelihood(params._replace(**{name: array + sign * step}))[0] for sign in (1, -1)
        )
        assert (forward - backward) / 2 == pytest.approx(np.vdot(gradient[name], step), abs=1e-3), name


def compute_error_rates(item, annotator, label, truth):
    """Return the error rates of the model's consensus and of a majority vote, on the items with votes."""
    class_count = truth.max() + 1
    votes = Votes(item, annotator, label * 1.0, np.full(len(truth), np.nan), annotator.max() + 1)
    model = ClassificationCrowdModel(votes, np.zeros((class_count, len(truth)), np.float32))
    majority = votes.sum_by_item(np.arange(class_count)[:, None] == label).argmax(axis=0)
    has_votes = votes.item_vote_counts > 0
    return [(labels != truth)[has_votes].mean() for labels in (model.consensus.label, majority)]


def test_weighted_labeling_functions_beat_majority_vote():
    rng = np.random.default_rng(0)
    truth, function_labels = rng.integers(0, 3, 1500), np.arange(9) % 3
    false_positive_rates = np.where(np.arange(9) < 3, 0.25, 0.02)  # three functions fire nearly at random
    firing_rates = np.where(truth[:, None] == function_labels, 0.35, false_positive_rates)
    item, annotator = np.nonzero(rng.random((1500, 9)) < firing_rates)
    error_rate, majority_error_rate = compute_error_rates(item, annotator, function_labels[annotator], truth)
    assert error_rate < 0.9 * majority_error_rate


def test_constant_annotators_are_ignored():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 500)
    item, annotator = np.repeat(np.arange(500), 6), np.tile(np.arange(6), 500)
    label = np.where(annotator < 3, 0, truth[item] ^ (rng.random(3000) < 0.1))
    error_rate, majority_error_rate = compute_error_rates(item, annotator, label, truth)
    assert error_rate < 0.05 and majority_error_rate > 0.4
