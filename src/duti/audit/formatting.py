"""Formatting of an audit's estimates as sentences."""

import math

from duti.audit.comparison import Comparison
from duti.audit.scores import ModelScores
from duti.findings.types import Estimate


def format_wrong_counts(before: Estimate, after: Estimate, labeled_count: int, qualifier: str = "") -> str:
    """Format both counts as percentages of `labeled_count`. `qualifier` follows the first percentage.

    >>> format_wrong_counts(Estimate(120, 110, 130), Estimate(9, 2, 19), 1000)
    '12% were wrong (11 to 13); after the fixes, 1% (0 to 2).'
    """
    decimals = _choose_decimals(before, labeled_count)
    before_text = _format_percentage(before, labeled_count, decimals, f"{qualifier} were wrong")
    after_text = _format_percentage(after, labeled_count, decimals, "")
    return f"{before_text}; after the fixes, {after_text}."


def format_consensus_errors(wrong: Estimate, item_count: int) -> str:
    """Format the number of items whose consensus is `wrong`, as a percentage of `item_count`.

    >>> format_consensus_errors(Estimate(40, 22, 65), 1000)
    'The consensus is wrong for 4% of the items (2 to 7).'
    """
    percentage = _format_percentage(wrong, item_count, _choose_decimals(wrong, item_count), " of the items")
    return f"The consensus is wrong for {percentage}."


def format_tag_errors(missing: Estimate, spurious: Estimate) -> str:
    """Format the numbers of `missing` and `spurious` tags. An exact count has no interval.

    >>> format_tag_errors(Estimate(1200.4, 1010, 1420), Estimate(3, 3, 3))
    'Missing tags: 1,200 (1,010 to 1,420); spurious tags: 3.'
    """
    counts = (
        f"{count.expected:,.0f}" + f" ({count.low:,} to {count.high:,})" * (count.low < count.high)
        for count in (missing, spurious)
    )
    return "Missing tags: {}; spurious tags: {}.".format(*counts)


def _choose_decimals(count: Estimate, total: int) -> int:
    """Return 1 if the interval is narrower than 2 percentage points, and otherwise 0."""
    return int(count.high - count.low < 0.02 * total)


def _format_percentage(count: Estimate, total: int, decimals: int, suffix: str) -> str:
    """Format `count / total`, then `suffix`, then the interval, rounded outward, unless it is a point."""
    scale = 100 * 10**decimals
    low, high = count.low * scale // total, -(-count.high * scale // total)
    interval = f" ({low / 10**decimals:.{decimals}f} to {high / 10**decimals:.{decimals}f})"
    return f"{count.expected / total:.{decimals}%}{suffix}{interval if count.low < count.high else ''}"


def format_comparison(comparison: Comparison) -> str:
    """Format the difference between two models, and which is better.

    >>> print(format_comparison(Comparison("accuracy", 0.04, 0.01, 0.07)))
    Model A is better: on the true labels, its accuracy minus B's is +4.0 points (+1.0 to +7.0).
    """
    is_accuracy = comparison.metric == "accuracy"
    expected, low, high = (
        f"{100 * value:+z.1f}" if is_accuracy else f"{value:+z,.3g}"
        for value in (comparison.expected, comparison.low, comparison.high)
    )
    outcome, subject = {
        "a": ("Model A is better", "its"),
        "b": ("Model B is better", "A's"),
        None: ("Neither model is clearly better", "A's"),
    }[comparison.better]
    difference = f"{expected}{' points' * is_accuracy} ({low} to {high})"
    return f"{outcome}: on the true labels, {subject} {comparison.metric} minus B's is {difference}."


def format_model_scores(scores: ModelScores) -> str:
    """Format both scores, and whether the interval for their difference excludes 0.

    >>> print(format_model_scores(ModelScores("accuracy", 0.8, 0.86, 0.03, 0.09)).replace(", and", ",\\nand"))
    Estimated from the audited rows, a model's accuracy is 80.0% when trained on the given labels,
    and 86.0% on the corrected ones: better (a change of +3.0 to +9.0 points).
    """
    is_accuracy = scores.metric == "accuracy"
    magnitude = max(scores.given, scores.corrected)
    decimals = 1 if is_accuracy or not magnitude else max(0, 2 - math.floor(math.log10(magnitude)))
    factor, unit, change_unit = (100, "%", " points") if is_accuracy else (1, "", "")
    given, corrected = (f"{factor * value:,.{decimals}f}{unit}" for value in (scores.given, scores.corrected))
    low, high = (f"{factor * value:+z,.{decimals}f}" for value in (scores.low, scores.high))
    comparison = "better" if (scores.low > 0) == is_accuracy else "worse"
    if scores.low <= 0 <= scores.high:
        comparison = "no clear difference"
    return (
        f"Estimated from the audited rows, a model's {scores.metric} is {given} when trained on the given "
        f"labels, and {corrected} on the corrected ones: {comparison} (a change of {low} to {high}"
        f"{change_unit})."
    )
