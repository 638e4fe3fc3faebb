"""The components of the model, each compared with an independent reference."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from threadpoolctl import threadpool_limits

import duti
from duti.data.labels.distribution import RoundingModel
from duti.detect import background_noise
from duti.detect.changes.additive_noise import UniformNoise
from duti.detect.changes.clipping import Clipping
from duti.detect.changes.conversion import FUNCTIONS, Conversion
from duti.detect.changes.random_label import ResampledLabel, ShuffledLabel, UniformClass
from duti.detect.changes.remap import ClassRemap
from duti.detect.changes.rounding import Rounding
from duti.detect.label_models import residuals
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.search import RegionSearch


def predict_first_row(result, labels):
    """Return a batch that repeats the first row with each of `labels`, and its prediction."""
    fitted = result.detector.model
    batch = replace(
        fitted.batch_encoder.encode_batch(result.table.dataset, np.zeros(len(labels), int)), label=labels
    )
    return batch, fitted.model.label_model(batch)


@pytest.fixture(scope="module")
def integer_result(weights):
    return (
        weights.with_columns(
            weight=(weights.true_labels + np.random.default_rng(1).normal(0, 4, 800)).round()
        )
        .run_debug(task="regression")
        .result
    )


@pytest.fixture(scope="module")
def class_result(grades):
    return grades.run_debug().result


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (Conversion(1), 1),
        (Conversion(0.5), 0.5),
        (Conversion(1.8, 32, rounding_step=1), 1),
        (Conversion(1, 7.3, rounding_step=1, tolerance=0.5), 1),
        (Clipping(60, is_upper=True), 1),
        (Rounding(10, is_floor=True), 1),
        (ShuffledLabel(), 1),
        (ResampledLabel(), 1),
    ],
    ids=str,
)
def test_regression_change_likelihood_sums_to_one(integer_result, change, step):
    batch, prediction = predict_first_row(integer_result, np.arange(-100.0, 400, step))
    assert prediction.integrate(change.compute_likelihood(batch, prediction)).sum() == pytest.approx(
        1, abs=0.03
    )


def test_uniform_noise_mass_is_independent_of_width(integer_result):
    batch, prediction = predict_first_row(integer_result, np.arange(-100.0, 400))
    narrow, wide = (
        prediction.integrate(UniformNoise(12, max_error).compute_likelihood(batch, prediction)).sum()
        for max_error in (14, 52)
    )
    assert narrow == pytest.approx(wide, rel=0.01)


def test_uniform_noise_matches_convolution(integer_result):
    batch, prediction = predict_first_row(integer_result, np.arange(-100.0, 400))
    clean, noisy = (
        prediction.integrate(change.compute_likelihood(batch, prediction))
        for change in (Conversion(1), UniformNoise(10.5, 30.5))
    )
    np.testing.assert_allclose(
        noisy / noisy.sum(), np.convolve(clean, np.arange(31) > 10)[:500] / 20, atol=2e-3
    )


@pytest.mark.parametrize(
    "change",
    [ClassRemap(((0, 1),), 3), ClassRemap(((0, 2), (2, 0)), 3), UniformClass(3), ShuffledLabel()],
    ids=str,
)
def test_class_change_likelihood_sums_to_one(class_result, change):
    batch, prediction = predict_first_row(class_result, np.arange(3.0))
    np.testing.assert_allclose(
        prediction.tabulate(change.compute_likelihood(batch, prediction)).sum(axis=1), 1, atol=1e-5
    )


@pytest.mark.parametrize("function_name", FUNCTIONS)
def test_conversion_inverse_restores_true_labels(function_name):
    true_labels = np.linspace(0.5, 9, 20)
    np.testing.assert_allclose(
        Conversion(-2.5, 7, function_name).invert(7 - 2.5 * FUNCTIONS[function_name].apply(true_labels)),
        true_labels,
    )


def test_rounding_model_recovers_steps():
    rng = np.random.default_rng(0)
    values = rng.uniform(100, 900, 20_000)
    precision = RoundingModel.from_labels(
        np.where(rng.random(20_000) < 0.3, values.round(-1), values.round(1)), std=230
    )
    assert dict(zip(precision.steps, precision.weights.round(1), strict=False)) == {
        10: 0.3,
        1: 0,
        0.1: 0.7,
        0.01: 0,
    }
    assert precision.step == 0.1


def test_point_likelihood_tolerates_only_float32_error():
    point = IntervalLikelihood.from_point(np.array([56.02, 1e12, 0]))
    assert point.evaluate(np.array([56.02, 1e12, 0], np.float32).astype(float)).all()
    assert not point.evaluate(np.array([56.0201, 1.00001e12, 1e-9])).any()


def test_profile_likelihood_matches_scipy():
    rng, default_weights = np.random.default_rng(0), np.array([0.5, 0.5], np.float32)
    labels = np.r_[rng.normal(0, 1, 1500), rng.normal(0, 2, 300), rng.uniform(-12, 12, 200)]
    likelihoods = np.array(
        [*(np.exp(-0.5 * (labels / s) ** 2) / s / 2.5066 for s in (1, 2)), np.full(2000, 1 / 24)]
    )
    _, profile = background_noise._fit_profile_likelihood(
        likelihoods.astype(np.float32), np.ones(2000, np.float32), default_weights
    )
    rate = background_noise.APPARENT_RATE_GRID[profile.argmax()]
    best = optimize.minimize_scalar(
        lambda w: -np.log(np.array([(1 - rate) * w, (1 - rate) * (1 - w), rate]) @ likelihoods).sum(),
        bounds=(0, 1),
    )
    assert rate == pytest.approx(0.1, rel=0.2) and profile.max() == pytest.approx(-best.fun, abs=1.5)


def test_region_search_recovers_exact_region(grades, class_result):
    sample = class_result.detector._fitter.sample
    expected_mask = (grades["age"] >= 31) & (grades["age"] <= 58) & (grades["shop"] == "mill")
    scores = np.log1p(np.array(PRIORS.affected_fractions)[:, None] * np.expm1(np.where(expected_mask, 5, -5)))
    region = (
        RegionSearch(sample, np.zeros(len(sample)))
        .find_regions(scores, [Region()], is_contiguous=False)[0]
        .region
    )
    low, high = grades["age"][expected_mask].min(), grades["age"][expected_mask].max()
    assert np.array_equal(region.compute_mask(sample), expected_mask)
    assert str(region) == f"Where age is from {low} to {high} and shop is 'mill'"


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_pickled_model_scores_partition_like_full_table(make_orders, label):
    orders = make_orders(label)
    result = orders.run_debug(orders["shop"] == "hill", orders.true_labels[::-1]).result
    dataset, rows = result.table.dataset, np.arange(300, 420)
    columns = tuple(column.take(rows) for column in dataset.columns)
    partition = replace(dataset, columns=columns, given=dataset.given[rows], positions=rows)
    assessment = pickle.loads(pickle.dumps(result.detector.model)).predict(partition)
    unsettled = ~result.findings.settled[rows]
    np.testing.assert_allclose(
        assessment.probability[unsettled], result.probability[rows][unsettled], atol=1e-3
    )
    assert assessment.flagged.any()


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_result_is_independent_of_thread_count(make_orders, label):
    orders, results = make_orders(label, 2500), []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            results.append(orders.run_debug(orders["x"] > 1, orders.true_labels[::-1]).result.to_polars())
    assert results[0].equals(results[1])


@pytest.mark.parametrize("length", [1e-7, 0.1, 0.5, 4.0])
def test_logistic_mixture_table_matches_formula(length):
    start = np.linspace(-30, 30, 1001)
    expected = residuals.DEFAULT_SHAPE_WEIGHTS @ residuals.integrate_shapes(start, np.full(1001, length))
    mixture = residuals.LogisticMixture(residuals.DEFAULT_SHAPE_WEIGHTS)
    assert mixture(start, np.full(1001, length))[0] == pytest.approx(expected, rel=0.1)


def test_ambiguity_between_adjacent_classes_does_not_hide_noise():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(60, size=5000)
    points = 6 * rng.normal(size=(60, 4))[true_labels] + rng.normal(size=(5000, 4))
    is_wrong = rng.random(5000) < 0.05
    given = np.where(is_wrong, (true_labels + rng.integers(1, 60, 5000)) % 60, true_labels)
    flagged = duti.debug(points, given, task="classification").flagged
    assert flagged[is_wrong].mean() > 0.8 and is_wrong[flagged].mean() > 0.9
