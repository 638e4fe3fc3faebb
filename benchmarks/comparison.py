"""Measure how often the interval of `Measurement.compare` covers the true difference, on generated tables.

python benchmarks/comparison.py [--audits 300]

Each audit has a new table of 5,000 rows, and draws 200. The detector's error probabilities are simulated.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from duti.audit.audit import draw_row_audit
from duti.audit.comparison import COMPARISON_KEY, estimate_comparison
from duti.data.table import load_table

ROW_COUNT, DRAW_COUNT = 5000, 200


@dataclass(frozen=True)
class Scenario:
    name: str
    class_count: int  # 0 for numbers
    error_rate: float  # of the given labels
    disagreement: float  # the fraction of rows on which model b departs from model a
    has_detector: bool = True  # if false, the error probabilities are random
    learned_errors: float = 0.0  # the fraction of the wrong labels that model b reproduces
    has_heavy_tails: bool = False


SCENARIOS = [
    Scenario("2 classes", 2, 0.1, 0.15),
    Scenario("2 classes, useless detector", 2, 0.1, 0.15, has_detector=False),
    Scenario("2 classes, 30% wrong", 2, 0.3, 0.3, has_detector=False),
    Scenario("2 classes, b learned half the errors", 2, 0.1, 0.05, learned_errors=0.5),
    Scenario("2 classes, rare disagreement", 2, 0.1, 0.005),
    Scenario("2 classes, rare disagreement on unseen errors", 2, 0.05, 0.002, False, 0.15),
    Scenario("10 classes", 10, 0.1, 0.15),
    Scenario("10 classes, b learned half the errors", 10, 0.1, 0.05, False, 0.5),
    Scenario("10 classes, rare disagreement on unseen errors", 10, 0.05, 0.002, False, 0.15),
    Scenario("numbers", 0, 0.1, 1.0),
    Scenario("numbers, heavy tails", 0, 0.2, 1.0, False, has_heavy_tails=True),
    Scenario("numbers, b learned half the errors", 0, 0.1, 1.0, False, 0.5),
    Scenario("numbers, rare disagreement on unseen errors", 0, 0.05, 0.002, False, 0.15),
]


def simulate_labels(scenario, rng):
    """Return the true and given labels, both models' predictions, and the detector's probabilities."""

    def perturb(labels, fraction, scale=1.0):
        is_changed = rng.random(ROW_COUNT) < fraction
        if scenario.class_count:
            return (
                labels + is_changed * rng.integers(1, scenario.class_count, ROW_COUNT)
            ) % scenario.class_count
        return labels + is_changed * scale * rng.standard_t(2 if scenario.has_heavy_tails else 30, ROW_COUNT)

    truth = perturb(np.zeros(ROW_COUNT), 0.6, 10)
    given, model_a = (
        perturb(truth, scenario.error_rate, 3),
        perturb(truth, 0.15 if scenario.class_count else 1),
    )
    is_wrong = given != truth
    is_learned = is_wrong & (rng.random(ROW_COUNT) < scenario.learned_errors)
    model_b = np.where(is_learned, given, perturb(model_a, scenario.disagreement))
    log_odds = rng.normal(-3, 1.5, ROW_COUNT) + 4 * is_wrong * scenario.has_detector
    return truth, given, (model_a, model_b), 1 / (1 + np.exp(-log_odds))


def measure_coverage(scenario, audit_count):
    """Return the coverage and the median width, with predictions given after the draw and before it."""
    rng, outcomes = np.random.default_rng(0), []
    labels = (
        np.arange(ROW_COUNT) % scenario.class_count if scenario.class_count else rng.normal(size=ROW_COUNT)
    )
    task = "classification" if scenario.class_count else "regression"
    template = load_table({"x": rng.normal(size=ROW_COUNT), "y": labels}, "y", task=task)
    for seed in range(audit_count):
        truth, given, models, probability = simulate_labels(scenario, rng)
        table = replace(template, dataset=replace(template.dataset, given=given))
        scores = [(model == truth) if scenario.class_count else np.abs(model - truth) for model in models]
        difference = scores[0].mean() - scores[1].mean()
        predictions = tuple(model.astype(int if scenario.class_count else float) for model in models)
        plain, targeted = (
            draw_row_audit(table, probability, given, DRAW_COUNT, seed, None, compare)
            for compare in (None, predictions)
        )
        is_excluded = np.zeros(DRAW_COUNT, bool)
        comparisons = (
            plain.compare_models(truth[plain.rows], is_excluded, *predictions),
            estimate_comparison(
                table,
                targeted.design,
                targeted.design.details[COMPARISON_KEY],
                truth[targeted.rows],
                is_excluded,
            ),
        )
        outcomes.append([(c.low - 1e-9 <= difference <= c.high + 1e-9, c.high - c.low) for c in comparisons])
    outcomes = np.array(outcomes)
    return outcomes[:, :, 0].mean(axis=0), np.median(outcomes[:, :, 1], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=300)
    audit_count = parser.parse_args().audits
    print("| Scenario | Covered | Width | Covered, targeted | Width, targeted |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        coverage, width = measure_coverage(scenario, audit_count)
        print(
            f"| {scenario.name} | {coverage[0]:.0%} | {width[0]:.4f} | {coverage[1]:.0%} | {width[1]:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
