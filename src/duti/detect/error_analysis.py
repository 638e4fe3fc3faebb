"""Describing where classification errors concentrate, when they follow no pattern that could be undone."""

from collections.abc import Iterator

import numpy as np
from scipy.special import betaincinv

from duti.data.dataset import Dataset
from duti.data.features.batch import TrainingSample
from duti.detect.regions.search import RegionSearch
from duti.findings.assessment import Assessment
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import quote_value

RELIABLE_THRESHOLD = 0.1  # a label with a lower error probability is called reliable
SIGNIFICANCE_LEVEL = 0.03  # of the one-sided Fisher exact test on the verified rows


def describe_error_concentrations(
    dataset: Dataset, sample: TrainingSample, assessment: Assessment
) -> Iterator[str]:
    """Yield sentences on the class and the condition with most errors, and on the reliable labels.

    A class or a condition is named only if its verified rows have a significantly higher error rate.
    """
    from scipy.stats import hypergeom

    is_sampled, given = sample.is_labeled & sample.is_sampled, sample.label.astype(int)
    is_verified, is_wrong = (sample.confidence > 0) & sample.is_labeled, sample.is_wrong

    def is_significant(subset: Mask, population: Mask) -> bool:
        counts = (
            is_verified[population].sum(),
            is_wrong[population].sum(),
            is_verified[subset & population].sum(),
        )
        return bool(hypergeom.sf(is_wrong[subset & population].sum() - 1, *counts) < SIGNIFICANCE_LEVEL)

    def format_counts(subset: Mask) -> str:
        return f"{is_wrong[subset].sum():,} of {is_verified[subset].sum():,}"

    population, subject, worst_class = sample.is_labeled, "Labels fail", np.bincount(given, is_wrong).argmax()
    if is_significant(subset := given == worst_class, population):
        population, subject = subset & population, "It fails"
        true_labels = sample.true_label[is_wrong & population & sample.has_true_label]
        true_counts = np.bincount(true_labels.astype(int), minlength=1)
        most_common = (
            f", and {true_counts.max():,} should be {quote_value(dataset.classes[true_counts.argmax()])}"
        )
        yield (
            f"The label {quote_value(dataset.classes[worst_class])} fails most: "
            f"{format_counts(population)} verified were wrong"
            f"{most_common if true_counts.any() and len(dataset.classes) > 2 else ''}, "
            f"against {format_counts(~population)} with other labels."
        )

    excess = _center_by_class(assessment.probability, given, is_sampled & population)
    for condition in RegionSearch(sample, excess).find_conditions(excess):
        if condition.to_sql(dataset) and is_significant(subset := condition.compute_mask(sample), population):
            yield (
                f"{subject} most where {condition.describe()}: {format_counts(population & subset)} verified "
                f"were wrong, against {format_counts(population & ~subset)} elsewhere."
            )
            break

    if (is_reliable := is_sampled & (assessment.probability < RELIABLE_THRESHOLD)).any():
        low, high = _estimate_accuracy_interval(
            assessment.probability[is_reliable].mean(),
            is_wrong[is_verified & (assessment.probability < RELIABLE_THRESHOLD)],
        )
        yield (
            f"{is_reliable.sum() / is_sampled.sum():.0%} of the labels can be relied on: "
            f"each is under {RELIABLE_THRESHOLD:.0%} likely to be wrong, "
            f"and {np.floor(100 * low):.0f}% to {np.ceil(100 * high):.0f}% of them are right (90% interval)."
        )


def _estimate_accuracy_interval(error_rate: float, is_wrong: Mask) -> tuple[float, float]:
    """Return a 90% Clopper-Pearson interval for the accuracy of rows with the modeled `error_rate`.

    `is_wrong` has the verified ones among them. The correction was trained on these, and moved many that are
    wrong out of the set, so their errors are counted as no fewer than the model expects.
    """
    wrong_count = max(error_rate * len(is_wrong), is_wrong.sum())
    right_count = len(is_wrong) - wrong_count
    low = betaincinv(right_count, wrong_count + 1, 0.05) if right_count else 0.0
    return float(low), float(betaincinv(right_count + 1, wrong_count, 0.95) if wrong_count else 1.0)


def _center_by_class(probability: Floats, given: Ints, is_included: Mask) -> Floats:
    """Return `probability` minus its mean over the included rows of the same class; 0 for other rows."""
    class_means = np.bincount(given, probability * is_included) / np.maximum(
        np.bincount(given, is_included), 1
    )
    return (probability - class_means[given]) * is_included
