"""Without trusted rows, the rate of random label noise is identified by the errors on confident rows."""

import numpy as np
import pytest
from scipy.special import softmax

import duti

ROW_COUNT = 1200


def generate_noisy_classes(class_count, flip_rate, logit_scale, seed=0):
    """Return features, the true class probabilities, the given labels and the mask of flipped rows."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(ROW_COUNT, class_count))
    logits = logit_scale * features
    true_labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    is_flipped = rng.random(ROW_COUNT) < flip_rate
    given = (true_labels + is_flipped * rng.integers(1, class_count, ROW_COUNT)) % class_count
    return features, softmax(logits, axis=1), given, is_flipped


def compute_f1(flagged, is_wrong):
    return 2 * (flagged & is_wrong).sum() / (flagged.sum() + is_wrong.sum())


@pytest.mark.parametrize(("class_count", "flip_rate"), [(2, 0.08), (2, 0.2), (5, 0.08), (5, 0.3)])
def test_flips_among_overlapping_classes_are_flagged_and_counted(class_count, flip_rate):
    features, _, given, is_flipped = generate_noisy_classes(class_count, flip_rate, logit_scale=4)
    result = duti.debug(features, given, task="classification")
    assert compute_f1(result.flagged, is_flipped) > 0.6
    assert result.wrong.expected == pytest.approx(is_flipped.sum(), rel=0.35)


@pytest.mark.parametrize("inverse_temperature", [0.2, 5])
def test_miscalibrated_predictions_are_recalibrated(inverse_temperature):
    features, probabilities, given, is_flipped = generate_noisy_classes(5, 0.08, logit_scale=4)
    predictions = softmax(inverse_temperature * np.log(probabilities), axis=1)
    uninformative = np.random.default_rng(1).normal(size=features.shape)
    result = duti.debug(uninformative, given, predictions=predictions, task="classification")
    assert compute_f1(result.flagged, is_flipped) > 0.6


@pytest.mark.parametrize("logit_scale", [0.35, 1, 4])
@pytest.mark.parametrize("class_count", [2, 5])
def test_class_overlap_is_not_flagged(class_count, logit_scale):
    features, _, given, _ = generate_noisy_classes(class_count, 0, logit_scale)
    assert duti.debug(features, given, task="classification").flagged.mean() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_flips_at_the_edge_of_separated_classes_are_flagged(seed):
    x = np.random.default_rng(seed).normal(size=500)
    is_flipped = np.arange(500) < 15
    result = duti.debug((x + 2.5 * np.sign(x))[:, None], (x > 0) ^ is_flipped)
    assert np.array_equal(result.flagged, is_flipped)


def test_scattered_negative_code_in_a_skewed_column_is_flagged():
    rng = np.random.default_rng(0)
    size, is_missing = rng.normal(size=800), rng.random(800) < 0.04
    income = np.exp(9 + size + rng.normal(0, 0.3, 800)).round()
    assert duti.debug(size[:, None], np.where(is_missing, -999, income)).flagged[is_missing].all()
