"""The search for an annotator's systematic errors.

A pattern's region is one annotator's votes, possibly narrowed by conditions on other columns. Its change
affects a fraction `f` of them. Each vote `g` in the region adds to the pattern's log odds

    TEMPERING * log(1 - f + f p(g | change) / p(g | typical annotator))

where both likelihoods are conditional on the item's other votes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from duti.data.dataset import Dataset, TrustedRows
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect.pattern import FittedPattern
from duti.detect.priors import PRIORS
from duti.detect.regions.search import RegionSearch
from duti.detect.regions.values import IsInCondition
from duti.findings.assessment import MIN_REPORTED_PROBABILITY
from duti.label_types.votes.base import CrowdModel, Votes
from duti.label_types.votes.classification import ClassificationCrowdModel
from duti.utils.arrays import Floats, Ints, Mask

MAX_CANDIDATE_ANNOTATORS = 12
MIN_SURPRISAL_Z_SCORE = 2.0  # of a candidate annotator's mean surprisal
MAX_SAMPLE_VOTES = 2000  # per annotator
# The values of `f`, shape (fractions, 1). A rarer change only lowers the annotator's accuracy.
CHANGE_RATES = np.array(PRIORS.affected_fractions[:5])[:, None]
TEMPERING = 0.5  # annotators also differ from the typical one in benign ways


def find_annotator_patterns(
    dataset: Dataset, rows: Ints, votes: Votes, model: CrowdModel, annotator_column: str, seed: int
) -> list[tuple[FittedPattern, Ints]]:
    """Return at most one pattern per annotator, best first, each with the table rows in its region.

    `rows` gives the row of `dataset` for each of `votes`.
    """
    metadata_columns = tuple(
        replace(column, predictive=False)
        for column in dataset.columns
        if column.kind in ("category", "date") or not column.predictive
    )
    dataset = replace(dataset, columns=metadata_columns, trusted=TrustedRows())
    encoder = BatchEncoder(dataset, 2, seed)
    annotators = next(column for column in metadata_columns if column.name == annotator_column)
    has_other_votes = votes.item_vote_counts[votes.item] > 1
    matches = []
    for annotator in _select_candidate_annotators(votes, model, has_other_votes):
        vote_indices = np.flatnonzero((votes.annotator == annotator) & has_other_votes)
        vote_indices = vote_indices[:: len(vote_indices) // MAX_SAMPLE_VOTES + 1]
        sample = encoder.encode_sample(dataset, rows[vote_indices], 0)
        baseline = model.compute_baseline_likelihood(vote_indices)
        region_search = RegionSearch(sample, -np.log(baseline))
        log_ratios = {
            change: _compute_log_likelihood_ratios(likelihood, baseline)
            for change, likelihood in model.compute_change_likelihoods(vote_indices, sample).items()
        }
        screened = dict(
            zip(log_ratios, region_search.screen_regions([*log_ratios.values()], False), strict=True)
        )
        change = max(screened, key=lambda change: screened[change].score + change.log_prior)
        best = region_search.find_regions(log_ratios[change], [screened[change].region], False)[0]
        probability = float(expit(best.score + change.log_prior - np.log(votes.annotator_count)))
        if probability >= MIN_REPORTED_PROBABILITY:
            condition = IsInCondition(annotator_column, (annotator,), levels=annotators.levels)
            region = best.region.with_condition(condition)
            pattern = FittedPattern.from_scored_regions(change, [best._replace(region=region)])
            pattern = replace(pattern, probability=probability)
            if isinstance(model, ClassificationCrowdModel):
                pattern = pattern.restrict_to_evidence(sample, model.predict_votes(vote_indices))
            is_by_annotator = annotators.values[: dataset.row_count] == annotator
            annotator_rows = np.flatnonzero(is_by_annotator & ~np.isnan(dataset.given))
            region_rows = annotator_rows[region.compute_mask(encoder.encode_batch(dataset, annotator_rows))]
            matches.append((best.score, pattern, region_rows))
    matches.sort(key=lambda match: -match[0])
    return [(pattern, region_rows) for _, pattern, region_rows in matches]


def restrict_to_consensus(
    patterns: list[tuple[FittedPattern, Ints]], given: Floats, consensus: Floats, error_probability: Floats
) -> Iterator[tuple[FittedPattern, Ints]]:
    """Yield the `patterns` that explain a probably wrong vote, with each change restricted to such votes.

    `given`, `consensus` and `error_probability` have one entry per table row.
    """
    for pattern, region_rows in patterns:
        rows = region_rows[error_probability[region_rows] > 0.5]
        if pattern.change.is_consistent_with(consensus[rows], given[rows]).any():
            change = pattern.change.restrict_to_examples(consensus[rows], given[rows])
            yield replace(pattern, change=change), region_rows


def _compute_log_likelihood_ratios(likelihood: Floats, baseline: Floats) -> Floats:
    """Return each vote's term of the module's formula for each `f`, shape (fractions, votes)."""
    return (TEMPERING * np.log1p(CHANGE_RATES * (likelihood / baseline - 1))).astype(np.float32)


def _select_candidate_annotators(votes: Votes, model: CrowdModel, has_other_votes: Mask) -> list[int]:
    """Return the annotators whose mean surprisal is far above the crowd's, highest z-score first."""
    surprisal = model.surprisal
    standardized = has_other_votes * (surprisal - surprisal.mean()) / (surprisal.std() or 1)
    z_scores = votes.sum_by_annotator(standardized) / np.sqrt(
        votes.sum_by_annotator(has_other_votes * 1.0) + 1
    )
    top_annotators = np.argsort(-z_scores, kind="stable")[:MAX_CANDIDATE_ANNOTATORS]
    return [int(annotator) for annotator in top_annotators if z_scores[annotator] > MIN_SURPRISAL_Z_SCORE]
