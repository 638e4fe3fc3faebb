"""Measure how soon a simulated review finds a planted rule, and the interval's coverage when it stops.

python benchmarks/reviewer.py [--rules N] [--stops N] [--rows N] [--first-seed N]

The simulated reviewer starts with no trusted rows, always gives the true label, and accepts a pattern once
the page allows that and no verdict contradicts it. Each case is one table with 2% random label noise. Every
`--rules` case, and every second `--stops` case, also has a rule that corrupts 4% to 12% of the rows.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd
from planted import LABEL, NOISE_RATE, generate_planted_table
from sklearn import datasets

import duti
from duti.review.queue import choose_next_step, count_required_verdicts

MAX_DETECTION_VERDICTS = 40  # a rule counts as found if it is reported within this many verdicts
MAX_REVIEW_VERDICTS = 120  # a review that has not stopped by then is abandoned
RULE_FRACTION_RANGE = (0.04, 0.12)
MIN_OVERLAP_FRACTION = 0.5  # a pattern matches the rule if each contains this fraction of the other's rows
TABLE_FACTORIES = {
    "generated classes": lambda row_count, seed: generate_table(row_count, "classification", seed),
    "generated values": lambda row_count, seed: generate_table(row_count, "regression", seed),
    "breast cancer": lambda *_: load_sklearn_table("breast_cancer"),
    "wine": lambda *_: load_sklearn_table("wine"),
    "diabetes": lambda *_: load_sklearn_table("diabetes"),
}


def generate_table(row_count: int, task: str, seed: int) -> pd.DataFrame:
    """Return a synthetic table with its true labels."""
    return generate_planted_table(row_count, task, seed, columns=10).trusted


@cache
def load_sklearn_table(name: str) -> pd.DataFrame:
    return getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": LABEL})


@dataclass(frozen=True)
class Case:
    """A table with corrupted labels, and its ground truth."""

    name: str
    table: pd.DataFrame  # with the given labels
    true_labels: np.ndarray
    in_rule: np.ndarray

    @property
    def is_wrong(self) -> np.ndarray:
        return self.table[LABEL].to_numpy() != self.true_labels

    def matches_rule(self, rows: np.ndarray) -> bool:
        return self.in_rule[rows].sum() >= MIN_OVERLAP_FRACTION * max(len(rows), self.in_rule.sum(), 1)


def make_case(seed: int, generated_row_count: int, has_rule: bool) -> Case:
    """Corrupt the table that `seed` selects with random noise and, if `has_rule`, a random rule."""
    rng, name = np.random.default_rng(seed), list(TABLE_FACTORIES)[seed % len(TABLE_FACTORIES)]
    table = TABLE_FACTORIES[name](generated_row_count, seed)
    true_labels, row_count = table[LABEL].to_numpy(), len(table)
    if true_labels.dtype == float:
        is_eligible, std = np.ones(row_count, bool), true_labels.std()
        rule_labels = true_labels + rng.choice([-2, 2]) * std
        noisy_labels = true_labels + rng.choice([-1, 1], row_count) * rng.uniform(1.5, 3, row_count) * std
    else:
        class_count = true_labels.max() + 1
        source_class = rng.integers(class_count)
        is_eligible = true_labels == source_class
        rule_labels = (source_class + rng.integers(1, class_count)) % class_count
        noisy_labels = (true_labels + rng.integers(1, class_count, row_count)) % class_count
    in_rule = draw_rule_mask(table.drop(columns=LABEL), is_eligible, rng) & has_rule
    is_noise = rng.random(row_count) < NOISE_RATE
    given = np.where(in_rule, rule_labels, np.where(is_noise, noisy_labels, true_labels))
    return Case(name, table.assign(id=np.arange(row_count), **{LABEL: given}), true_labels, in_rule)


def draw_rule_mask(features: pd.DataFrame, is_eligible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of the eligible rows that satisfy one or two random threshold conditions."""
    numeric_features = features.select_dtypes("number").to_numpy()
    while True:
        mask = is_eligible.copy()
        for column in rng.choice(numeric_features.shape[1], rng.integers(1, 3), replace=False):
            values = rng.choice([-1, 1]) * numeric_features[:, column]
            mask &= values > np.quantile(values, rng.uniform(0.4, 0.95))
        if RULE_FRACTION_RANGE[0] <= mask.mean() <= RULE_FRACTION_RANGE[1]:
            return mask


def simulate_review(case: Case, accept_patterns: bool) -> Iterator[duti.Result]:
    """Yield the result before any verdict, then after each one, until the page would advise stopping."""
    task = "regression" if case.true_labels.dtype == float else "classification"
    result = duti.debug(case.table, LABEL, id="id", task=task)
    for verdict_count in range(len(case.true_labels)):
        yield result
        step = choose_next_step(result.findings, verdict_count)
        if step.should_stop:
            return
        result = result.update(pd.DataFrame({"id": [step.row], LABEL: [case.true_labels[step.row]]}))
        if accept_patterns:
            result = accept_confirmed_pattern(result)


def accept_confirmed_pattern(result: duti.Result) -> duti.Result:
    """Accept the first open pattern that has enough verdicts and no opposing one, if there is any."""
    trusted = result.table.dataset.trusted
    for pattern in result.patterns:
        is_open = not result.findings.settled[pattern.rows].all()
        if is_open and not count_required_verdicts(pattern, trusted) and not len(pattern.opposing):
            return result.accept(pattern)
    return result


def measure_rule_detection(case: Case) -> dict[str, object]:
    """Return the number of verdicts until the rule is reported, and whether a false pattern was reported."""
    detection_count, has_false_pattern = np.nan, False
    results = islice(simulate_review(case, accept_patterns=False), MAX_DETECTION_VERDICTS + 1)
    for verdict_count, result in enumerate(results):
        has_false_pattern |= any(
            case.is_wrong[pattern.rows].sum() < MIN_OVERLAP_FRACTION * len(pattern.rows)
            for pattern in result.patterns
        )
        if any(case.matches_rule(pattern.rows) for pattern in result.patterns):
            detection_count = verdict_count
            break
    return {
        "table": case.name,
        "reported": not np.isnan(detection_count),
        "verdicts": detection_count,
        "false pattern": has_false_pattern,
    }


def measure_interval_at_stop(case: Case) -> dict[str, object]:
    """Compare the number of wrong labels that remain when the review stops with its 90% interval."""
    *earlier_results, result = islice(simulate_review(case, accept_patterns=True), MAX_REVIEW_VERDICTS + 1)
    findings, verdict_count = result.findings, len(earlier_results)
    remaining_count = (case.is_wrong & ~findings.settled).sum()
    has_stopped = choose_next_step(findings, verdict_count).should_stop
    metrics = {
        "verdicts": verdict_count,
        "inside": float(findings.remaining.low <= remaining_count <= findings.remaining.high),
        "above": float(remaining_count > findings.remaining.high),
        "remaining": remaining_count,
        "expected": findings.remaining.expected,
    }
    return {"table": case.name, "stopped": has_stopped} | {
        name: value if has_stopped else np.nan for name, value in metrics.items()
    }


def print_means(title: str, records: list[dict[str, object]]) -> None:
    if records:
        frame = pd.DataFrame(records)
        groups = pd.concat([frame, frame.assign(table="all")]).groupby("table", sort=False)
        print(title, groups.mean().assign(cases=groups.size()).round(2).to_string(), "", sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rules", type=int, default=15, help="cases in which to look for a rule")
    parser.add_argument("--stops", type=int, default=10, help="cases to review until the page says stop")
    parser.add_argument("--rows", type=int, default=800, help="rows in a generated table")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    first_seed = options.first_seed
    print_means(
        f"A planted rule is reported within {MAX_DETECTION_VERDICTS} verdicts (means)",
        [
            measure_rule_detection(make_case(first_seed + index, options.rows, True))
            for index in range(options.rules)
        ],
    )
    print_means(
        "When the page says stop, the remaining wrong labels are inside the 90% interval (means)",
        [
            measure_interval_at_stop(make_case(first_seed + index, options.rows, index % 2 == 0))
            for index in range(options.stops)
        ],
    )
