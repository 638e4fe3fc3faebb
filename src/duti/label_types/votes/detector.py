"""The `Detector` for votes: it fits a crowd model, searches for patterns, and scores each row as one vote."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duti.data.dataset import Dataset
from duti.detect.explanation import build_pattern_summary
from duti.detect.pattern import FittedPattern
from duti.findings import builder
from duti.findings.assessment import MIN_FLAG_MARGIN, Assessment, ModelSummary
from duti.findings.types import Findings, Pattern, Ruling
from duti.findings.verify_next import VERIFY_NEXT_COUNT
from duti.io.limits import Limit
from duti.label_types.votes.base import Consensus, CrowdModel, Votes
from duti.label_types.votes.classification import ClassificationCrowdModel
from duti.label_types.votes.duplicates import compute_error_probability
from duti.label_types.votes.feature_model import predict_class_log_ratios, predict_targets
from duti.label_types.votes.loading import VoteIndex
from duti.label_types.votes.regression import RegressionCrowdModel
from duti.label_types.votes.search import find_annotator_patterns, restrict_to_consensus
from duti.utils.arrays import Floats, Ints
from duti.utils.rounding import format_number
from duti.utils.text import format_count, format_list, quote_value

log = logging.getLogger("duti")

MIN_FEATURE_MODEL_ITEMS = 50  # with fewer items, the features are not used
MAX_GROUP_NOTES = 5  # groups of dependent annotators that are named
VOTE_CLASS_LIMIT = Limit(
    100_000_000, "votes times classes", "Check the votes in parts, or merge rare classes."
)
CONSENSUS_FIX = "Take the consensus for these votes, and tell the annotator."
VOTE_REASONS = {
    builder.AGREES: "Agrees with the consensus.",
    builder.DIFFERS: "The item's other votes point to another label.",
    builder.ABOVE: "Above the consensus.",
    builder.BELOW: "Below the consensus.",
    builder.UNLABELED: "No label; the suggestion is the consensus.",
}


@dataclass(frozen=True, eq=False)
class ScoredVotes:
    """The output of the crowd model and the pattern search for one dataset."""

    rows: Ints  # the table row of each entry of `votes`, which excludes unlabeled rows and repeated votes
    votes: Votes
    consensus: Consensus
    patterns: list[tuple[FittedPattern, Ints]]  # each with the table rows in its region
    error_probability: Floats  # for each table row


class VoteDetector:
    """Finds wrong votes. A trusted label on any vote is the true label of that vote's item."""

    def __init__(self, dataset: Dataset, vote_index: VoteIndex, seed: int) -> None:
        VOTE_CLASS_LIMIT.check(dataset.row_count * len(dataset.classes), "The table")
        self.vote_index, self._seed = vote_index, seed
        self._cached_scores: tuple[Dataset, ScoredVotes] | None = None
        self._cached_predictions: tuple[Dataset, Floats] | None = None

    def score_votes(self, dataset: Dataset) -> ScoredVotes:
        """Return the scores for `dataset`. Those of the most recent dataset are cached."""
        if self._cached_scores is None or self._cached_scores[0] is not dataset:
            self._cached_scores = dataset, self._compute_scores(dataset)
        return self._cached_scores[1]

    def _compute_scores(self, dataset: Dataset) -> ScoredVotes:
        log.info("Modeling the annotators")
        index = self.vote_index
        rows = np.flatnonzero(index.is_counted & ~np.isnan(dataset.given))
        gold, annotator_count = index.get_gold_labels(dataset.trusted), len(index.annotator_names)
        votes = Votes(index.item[rows], index.annotator[rows], dataset.given[rows], gold, annotator_count)
        predictions = self._predict_from_features(dataset, votes)
        model = _fit_crowd_model(dataset, votes, predictions)

        log.info("Looking for patterns")
        patterns = find_annotator_patterns(dataset, rows, votes, model, index.annotator_column, self._seed)
        # Where a pattern covers only some of an annotator's votes, refit with those as a separate annotator.
        partial_regions = [region for pattern, region in patterns if len(pattern.region.conditions) > 1]
        if partial_regions:
            annotator = index.annotator.copy()
            for offset, region_rows in enumerate(partial_regions):
                annotator[region_rows] = annotator_count + offset
            annotator_count += len(partial_regions)
            split_votes = replace(votes, annotator=annotator[rows], annotator_count=annotator_count)
            model = _fit_crowd_model(dataset, split_votes, predictions)

        consensus = model.consensus
        error_probability = compute_error_probability(index.item, dataset.given, rows, consensus)
        patterns = [
            *restrict_to_consensus(patterns, dataset.given, consensus.label[index.item], error_probability)
        ]
        return ScoredVotes(rows, votes, consensus, patterns, error_probability)

    def _predict_from_features(self, dataset: Dataset, votes: Votes) -> Floats | None:
        """Return the items' class log ratios or regression targets, or None if the features are not used.

        The predictions are cached, since a few more verdicts would hardly change them.
        """
        if not self.vote_index.features or len(votes.gold) < MIN_FEATURE_MODEL_ITEMS:
            return None
        cached = self._cached_predictions
        if cached is not None and dataset.has_same_classes_and_exclusions(cached[0]):
            return cached[1]
        log.info("Learning from the items' features")
        model = _fit_crowd_model(dataset, votes, None)
        labels = np.where(votes.item_vote_counts, model.consensus.label, np.nan)
        items = self.vote_index.build_item_dataset(dataset, labels)
        if isinstance(model, ClassificationCrowdModel):
            predictions = predict_class_log_ratios(items, model.likelihood, self._seed)
        else:
            predictions = predict_targets(items, self._seed)
        self._cached_predictions = dataset, predictions
        return predictions

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        """Return the findings for each vote. The suggested label is always the item's consensus."""
        scores = self.score_votes(dataset)
        assessment = self._build_assessment(dataset, scores)

        # A numeric vote within the tolerance of its gold label is confirmed, not corrected.
        trusted = dataset.trusted
        given = dataset.given[trusted.rows]
        is_confirmed = (scores.error_probability[trusted.rows] < 0.5) & ~np.isnan(given + trusted.labels)
        trusted = replace(trusted, labels=np.where(is_confirmed, given, trusted.labels))
        dataset = replace(dataset, trusted=trusted)

        patterns = tuple(
            _build_pattern(pattern, dataset, probability)
            for (pattern, _), probability in zip(scores.patterns, assessment.change_probability, strict=True)
        )
        summary = ModelSummary(
            tuple(_build_notes(scores, self.vote_index.annotator_names)),
            len(scores.votes.gold_items),
            patterns=patterns,
            noise_rate_factors=np.ones(1),
        )
        findings = builder.build_findings(dataset, assessment, summary, rulings)
        reasons = tuple(VOTE_REASONS.get(code, reason) for code, reason in enumerate(findings.reasons))
        return replace(findings, reasons=reasons, verify_next=self._select_rows_to_verify(scores, findings))

    def _build_assessment(self, dataset: Dataset, scores: ScoredVotes) -> Assessment:
        item, given, error_probability = self.vote_index.item, dataset.given, scores.error_probability
        suggested = scores.consensus.label[item]
        margin = scores.consensus.probability[item] - (1 - error_probability)
        flagged = (margin > MIN_FLAG_MARGIN) & (error_probability > 0.5) & (suggested != given)
        in_region = np.zeros((len(scores.patterns), dataset.row_count), bool)
        restored = np.full(in_region.shape, np.nan)
        for index, (pattern, region_rows) in enumerate(scores.patterns):
            in_region[index, region_rows] = True
            rows = region_rows[pattern.change.is_consistent_with(suggested[region_rows], given[region_rows])]
            restored[index, rows] = np.where(suggested[rows] != given[rows], suggested[rows], np.nan)
        return Assessment(
            probability=error_probability,
            suggested=suggested,
            flagged=flagged,
            predicted=suggested,
            is_from_correction=np.zeros_like(flagged),
            duplicate_key=np.arange(dataset.row_count),  # votes are never treated as duplicate rows
            change_probability=(error_probability * ~np.isnan(restored)).astype(np.float32),
            in_region=in_region,
            restored=restored,
        )

    def _select_rows_to_verify(self, scores: ScoredVotes, findings: Findings) -> Ints:
        """Return one unsettled row for each of the items with the lowest consensus probability."""
        rows = scores.rows[~findings.settled[scores.rows]]
        items, first_indices = np.unique(self.vote_index.item[rows], return_index=True)
        order = np.argsort(scores.consensus.probability[items], kind="stable")
        return rows[first_indices[order[:VERIFY_NEXT_COUNT]]]

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return up to `count` other rows of the same item as `row`."""
        rows = np.flatnonzero(self.vote_index.item == self.vote_index.item[row])
        return rows[rows != row][:count]


def _fit_crowd_model(dataset: Dataset, votes: Votes, predictions: Floats | None) -> CrowdModel:
    """Fit the model for `dataset.task`. `predictions` come from the items' features, if those are used."""
    if dataset.task == "regression":
        return RegressionCrowdModel(votes, predictions)
    if predictions is None:
        predictions = np.zeros((len(dataset.classes), len(votes.gold)), np.float32)
    return ClassificationCrowdModel(votes, predictions)


def _build_pattern(pattern: FittedPattern, dataset: Dataset, change_probability: Floats) -> Pattern:
    """Return the public form of `pattern`. Its fix is the consensus, even if the change is invertible."""
    supporting = np.flatnonzero(change_probability[dataset.trusted.rows] > 0.5)
    contradicting = supporting[:0]
    return replace(build_pattern_summary(dataset, pattern, supporting, contradicting), fix=CONSENSUS_FIX)


def _build_notes(scores: ScoredVotes, annotator_names: Sequence[Any]) -> list[str]:
    notes = []
    for group in scores.consensus.dependent_groups[:MAX_GROUP_NOTES]:
        # A higher index is a part of an annotator's votes that a pattern split off.
        names = [quote_value(annotator_names[index]) for index in group if index < len(annotator_names)]
        if len(names) > 1:
            notes.append(
                f"Annotators {format_list(names)} make the same errors, so their votes are treated as "
                "dependent and count for less."
            )
    if (omitted_count := len(scores.consensus.dependent_groups) - MAX_GROUP_NOTES) > 0:
        notes.append(f"Dependent annotators also form {format_count(omitted_count, 'smaller group')}.")
    if tolerance := scores.consensus.tolerance:
        notes.append(f"A vote counts as correct within {format_number(tolerance)} of the item's true label.")
    if scores.votes.item_vote_counts.max() < 2:
        notes.append(
            "No item has more than one vote. Omit the annotator option to check these as ordinary labels, "
            "which finds more kinds of error."
        )
    if not len(scores.votes.gold_items):
        notes.append(
            "Without gold items, errors that most annotators share cannot be detected. Verify a few items."
        )
    return notes
