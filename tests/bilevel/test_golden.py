"""Reference values for the paper's two toy problems and a three-class problem.

The Harry Potter files use the binary form, which is the two-class softmax at twice `lam`.
"""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from duti import correction_path
from duti.learners.losses import SQUARED_LOSS, SoftmaxLoss

SEEDS = range(5)


def get_arrays(case):
    return [np.array(case[key]) for key in ("x", "y", "x_trusted", "y_trusted")]


def check_probe(iterate, probe, gradient):
    assert iterate.converged
    assert iterate.smooth_value == pytest.approx(probe["smooth"], rel=1e-6)
    assert iterate.compute_value(probe["gamma"]) == pytest.approx(probe["objective"], rel=1e-6)
    assert np.abs(gradient - probe["gradient"]).max() <= 1e-6 * np.abs(probe["gradient"]).max()


def check_gamma0(objective, expected):
    assert objective.evaluate(objective.delta_space.identity).violations.max() == pytest.approx(
        expected, rel=1e-6
    )


def compute_reference_path(case, **options):
    gammas = case["gamma0"] / 2.0 ** np.arange(1, case["path"]["rounds"] + 1)
    path = correction_path(*get_arrays(case), sigma=case["sigma"], gammas=gammas, **options)
    assert path.converged
    return path


def compute_average_precision(path, case):
    """Return the average precision of the ranking, with the rows that were never flagged tied for last."""
    scores = np.where(path.flagged, -np.argsort(path.ranking), -len(path.ranking))
    return average_precision_score(np.isin(np.arange(len(scores)), case["bugs"]), scores)


@pytest.fixture(params=SEEDS)
def sine_case(request, load_golden, make_objective):
    case = load_golden(f"sine_{request.param}")
    options = {"loss": SQUARED_LOSS, "sigma": case["sigma"], "lam": case["lam"], "intercept": False}
    return case, make_objective(*get_arrays(case), case["confidence"], **options)


def test_sine_objective_and_gradient_match_reference(sine_case):
    case, objective = sine_case
    check_gamma0(objective, case["gamma0"])
    for probe in case["probe"]:
        iterate = objective.evaluate(np.array(probe["delta"]))
        check_probe(iterate, probe, iterate.gradient)


def test_sine_minimizers_match_reference(sine_case):
    case, objective = sine_case
    path = correction_path(*get_arrays(case), sigma=case["sigma"], lam=case["lam"], intercept=False)
    for exact in case["exact"]:
        gamma, delta = path.gammas[exact["round"] - 1], path.deltas[exact["round"] - 1]
        assert gamma == pytest.approx(exact["gamma"], rel=1e-6)
        assert objective.evaluate(delta).compute_value(exact["gamma"]) == pytest.approx(
            exact["objective"], rel=1e-8
        )
        assert delta == pytest.approx(exact["delta"], abs=1e-5)
        assert np.array_equal(np.abs(delta) > 1e-5, np.abs(exact["delta"]) > 1e-5)


def test_sine_rankings_match_reference(load_golden):
    actual, authors = [], []
    for case in (load_golden(f"sine_{seed}") for seed in SEEDS):
        path = compute_reference_path(case, lam=case["lam"], intercept=False)
        actual.append(compute_average_precision(path, case))
        authors.append(case["authors"]["average_precision"])
        assert actual[-1] == pytest.approx(case["path"]["average_precision"], abs=0.01)
        assert set(path.ranking[:20]) == set(case["path"]["order"][:20])
    assert np.mean(actual) >= np.mean(authors)


@pytest.mark.parametrize("seed", SEEDS)
def test_harry_objective_and_gradient_match_reference(load_golden, make_objective, seed):
    case = load_golden(f"harry_{seed}")
    X, y, X_trusted, y_trusted = get_arrays(case)
    options = {"loss": SoftmaxLoss(), "sigma": case["sigma"], "lam": 2 * case["lam"]}
    objective = make_objective(
        X, (y + 1) // 2, X_trusted, (y_trusted + 1) // 2, case["confidence"], **options
    )
    check_gamma0(objective, case["gamma0"])
    flip = 1 - 2 * objective.delta_space.identity
    for probe in case["probe"]:
        iterate = objective.evaluate(
            objective.delta_space.identity + np.array(probe["delta"])[:, None] * flip
        )
        check_probe(iterate, probe, (iterate.gradient * flip).sum(axis=1))


def test_harry_rankings_match_reference(load_golden):
    actual, reference, authors = [], [], []
    for case in (load_golden(f"harry_{seed}") for seed in SEEDS):
        path = compute_reference_path(case, lam=2 * case["lam"], loss="softmax")
        actual.append(compute_average_precision(path, case))
        reference.append(case["path"]["average_precision"])
        authors.append(case["authors"]["average_precision"])
        assert len(set(path.ranking[:12]) & set(case["path"]["order"][:12])) >= 10
    assert actual == pytest.approx(reference, abs=0.06)
    assert np.mean(actual) == pytest.approx(np.mean(reference), abs=0.02)
    assert np.mean(actual) >= np.mean(authors) - 0.03


@pytest.mark.parametrize("form", ["intercept", "no_intercept"])
def test_three_class_objective_and_gradient_match_reference(load_golden, make_objective, form):
    case = load_golden("softmax_probe")
    options = {"sigma": case["sigma"], "lam": case["lam"], "intercept": form == "intercept"}
    objective = make_objective(*get_arrays(case), case["confidence"], loss=SoftmaxLoss(), **options)
    check_gamma0(objective, case[form]["gamma0"])
    for probe in case[form]["probe"]:
        iterate = objective.evaluate(np.array(probe["delta"]))
        at_given = (iterate.gradient * objective.delta_space.identity).sum(axis=1, keepdims=True)
        check_probe(iterate, probe, iterate.gradient - at_given)
