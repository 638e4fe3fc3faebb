"""The report's table of annotators: who is surely poor, and what their wrong votes look like."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from duti.label_types.votes.base import Consensus, Votes
from duti.report.formatting import format_percent, truncate_text
from duti.report.intervals import IntervalRow, IntervalTable
from duti.utils.arrays import Floats
from duti.utils.text import format_count, format_list, quote_value, to_text

ANNOTATORS_FILE = "annotators.csv"
MAX_LISTED_ANNOTATORS = 20
MIN_LISTED_ANNOTATORS = 8  # the list is longer only for the poor ones
MAX_NAME_LENGTH = 60
MIN_VOTES = 5  # with fewer, the interval mostly reflects the prior
# A poor annotator's odds of an error exceed the typical annotator's by this factor over the whole interval.
MIN_ERROR_ODDS_RATIO = 2.0
MAX_GUESSING_Z_SCORE = 3.0  # an accuracy within this many standard errors of chance is explained by guessing
DOMINANT_FRACTION = 0.7  # of the votes or errors, for one label, confusion or direction to describe them


@dataclass(frozen=True)
class AnnotatorErrors:
    """Describes one annotator's votes against the consensus."""

    votes: Votes
    consensus: Consensus
    is_regression: bool
    format_label: Callable[[float], str]

    def describe(self, annotator: int) -> str:
        """Return a sentence on the errors of `annotator`."""
        votes = self.votes.take(self.votes.annotator == annotator)
        labels, truth = votes.label, self.consensus.label[votes.item]
        distinct, counts = np.unique(labels, return_counts=True)
        top_label, top_fraction = distinct[counts.argmax()], counts.max() / len(labels)
        true_fraction = np.mean(truth == top_label)
        if top_fraction - true_fraction >= DOMINANT_FRACTION * (1 - true_fraction) > 0:
            return (
                f"Votes {self._quote(top_label)} on {format_percent(top_fraction)} of their items; "
                f"the consensus has it on {format_percent(true_fraction)}."
            )
        if self.is_regression:
            return self._describe_residuals(labels - truth)
        return self._describe_confusions(labels, truth)

    def _describe_residuals(self, residuals: Floats) -> str:
        bias, error = residuals.mean(), np.abs(residuals).mean()
        if abs(bias) > DOMINANT_FRACTION * error:
            return f"Votes too {'high' if bias > 0 else 'low'}, by {self.format_label(abs(bias))} on average."
        return f"Misses the consensus by {self.format_label(error)} on average, in both directions."

    def _describe_confusions(self, labels: Floats, truth: Floats) -> str:
        is_wrong = labels != truth
        pairs, counts = np.unique(np.c_[labels, truth][is_wrong], axis=0, return_counts=True)
        if len(pairs) and counts.max() >= DOMINANT_FRACTION * counts.sum():
            vote, true_label = map(self._quote, pairs[counts.argmax()])
            return f"Votes {vote} for {true_label}: {counts.max():,} of their {counts.sum():,} disagreements."
        # The agreement of independent draws from the two distributions.
        baseline = sum(np.mean(labels == label) * np.mean(truth == label) for label in np.unique(labels))
        accuracy, standard_error = 1 - is_wrong.mean(), np.sqrt(baseline * (1 - baseline) / len(labels))
        if accuracy < baseline - MAX_GUESSING_Z_SCORE * standard_error:
            return f"Worse than guessing, which would be right on {format_percent(baseline)}."
        if accuracy < baseline + MAX_GUESSING_Z_SCORE * standard_error:
            return f"No better than guessing, which would be right on {format_percent(baseline)}."
        return f"Disagrees with the consensus on {is_wrong.sum():,} of {format_count(len(labels), 'item')}."

    def _quote(self, label: float) -> str:
        return quote_value(self.format_label(label))


def build_annotator_table(
    metrics: pl.DataFrame, errors: AnnotatorErrors, agreement_text: str
) -> IntervalTable:
    """Return the table for `metrics`, the columns of `VoteResult.annotators` in the annotators' own order.

    The report ranks by the interval's upper end, so that a few unlucky votes put nobody among the worst.
    """
    typical = float(np.median(np.repeat(metrics["accuracy"].to_numpy(), metrics["votes"].to_numpy())))
    max_poor_accuracy = typical / (typical + MIN_ERROR_ODDS_RATIO * (1 - typical))
    has_enough_votes = pl.col("votes") >= MIN_VOTES
    ranked = (
        metrics.with_row_index("index")
        .with_columns(is_poor=has_enough_votes & (pl.col("high") < max_poor_accuracy))
        .sort(~has_enough_votes, "high", maintain_order=True)
    )
    poor_names = [quote_value(name) for name in ranked.filter("is_poor")["annotator"]]
    listed = ranked.head(int(np.clip(len(poor_names), MIN_LISTED_ANNOTATORS, MAX_LISTED_ANNOTATORS)))
    intervals = [
        IntervalRow(
            truncate_text(to_text(row["annotator"]), MAX_NAME_LENGTH),
            count=row["votes"],
            value=row["accuracy"],
            low=row["low"],
            high=row["high"],
            is_alarming=row["is_poor"],
            remark=_build_remark(row, errors),
        )
        for row in listed.iter_rows(named=True)
    ]
    verdict = f"Surely poor: {format_list(poor_names)}." if poor_names else "None is surely poor."
    legend = (
        "Bars are 90% intervals, lowest upper end first. The line is the typical annotator, at "
        f"{format_percent(typical)}. "
        f"Surely poor means an interval wholly below {format_percent(max_poor_accuracy)}."
    )
    if unlisted_count := len(ranked) - len(listed):
        legend += f" Not shown: {format_count(unlisted_count, 'annotator')}."
    return IntervalTable(
        ANNOTATORS_FILE,
        "Annotators",
        f"{format_count(len(metrics), 'annotator')}.{agreement_text} {verdict}",
        metrics.sort("accuracy", maintain_order=True),
        ("Annotator", "Votes", "Accuracy"),
        intervals,
        typical,
        legend,
    )


def _build_remark(row: dict[str, Any], errors: AnnotatorErrors) -> str:
    sentences = ["Too few votes to judge."] if row["votes"] < MIN_VOTES else []
    if row["is_poor"]:
        sentences.append(errors.describe(row["index"]))
    if row["gold_votes"]:
        sentences.append(
            f"Right on {row['gold_right']:,} of {format_count(row['gold_votes'], 'trusted item')}."
        )
    return " ".join(sentences)
