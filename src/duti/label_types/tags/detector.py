"""Scoring of every cell, and the findings that follow for rows: a row is wrong if any of its cells is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import TrainingSample
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect import sampling
from duti.detect.explanation import build_pattern_summary
from duti.detect.pattern import FittedPattern
from duti.findings import builder
from duti.findings.assessment import (
    MIN_FLAG_MARGIN,
    MIN_SUSPECT_PROBABILITY,
    Assessment,
    ModelSummary,
    is_reported,
)
from duti.findings.corrections import protect_evaluation_rows
from duti.findings.types import Findings, Pattern, Ruling
from duti.label_types.tags.codec import TagSetCodec
from duti.label_types.tags.model import TagModel, fit_tag_model
from duti.label_types.tags.noise import TagFlip
from duti.label_types.tags.rulings import compose_rulings, encode_changes, find_ruled_cells
from duti.learners.crossfitted.neighbors import find_nearest_labeled_rows
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import quote_value

log = logging.getLogger("duti")

FOLD_COUNT = 5
# The training sample has MAX_SAMPLE_CELLS cells, within these bounds on its rows.
MAX_SAMPLE_CELLS = 400_000
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2000, 20_000


@dataclass(frozen=True, eq=False)
class ScoredTags:
    """The tag model's output for every training row."""

    codec: TagSetCodec
    given: Mask  # shape (tags, rows)
    error_probability: Floats  # shape (tags, rows)
    patterns: tuple[Pattern, ...]
    change_probability: Floats  # shape (patterns, rows), as in `Assessment`
    in_region: Mask  # shape (patterns, rows)

    @property
    def row_error_probability(self) -> Floats:
        """The probability that any cell of each row is wrong, taking the cells to be independent."""
        return 1 - np.prod(1 - self.error_probability, axis=0)

    @property
    def flagged(self) -> Mask:
        """The cells that are more likely wrong than correct, by over MIN_FLAG_MARGIN."""
        return 2 * self.error_probability - 1 > MIN_FLAG_MARGIN

    @property
    def suggested_changes(self) -> Mask:
        """The cells that the suggestions flip: those flagged, and each suspect row's most suspect one."""
        rows, cells = np.flatnonzero(self.row_error_probability >= MIN_SUSPECT_PROBABILITY), self.flagged
        cells[self.error_probability[:, rows].argmax(axis=0), rows] = True
        return cells


@dataclass(frozen=True, eq=False, kw_only=True)
class TagFindings(Findings):
    """Findings whose suggestions may be tag sets that the dataset lacks."""

    codec: TagSetCodec  # of `suggested`; its classes start with the dataset's
    tag_probability: Floats  # shape (rows, tags): that each cell is wrong


class TagDetector:
    """The `Detector` for tags. Each call fits the tag model to a sample, and scores all rows."""

    def __init__(self, dataset: Dataset, codec: TagSetCodec, seed: int) -> None:
        self._encoder, self._seed = BatchEncoder(dataset, FOLD_COUNT, seed), seed
        self._dataset, self._codec = dataset, codec

    def compute_findings(
        self, dataset: Dataset, rulings: Sequence[Ruling] = (), codec: TagSetCodec | None = None
    ) -> TagFindings:
        """Return the findings for `dataset`. Pass its `codec` if verdicts have declared new tags."""
        codec = codec or cast(TagSetCodec, self._codec.encode(dataset.classes.tolist())[0])
        scores = self._score_tags(dataset, codec, protect_evaluation_rows(dataset, rulings)[0])
        cells, suggested = scores.suggested_changes, np.nan_to_num(dataset.given)
        rows = np.flatnonzero(cells.any(axis=0))
        codec, suggested[rows] = encode_changes(codec, dataset.given[rows], cells[:, rows])
        codec, rulings = compose_rulings(codec, dataset, rulings)
        dataset = replace(dataset, classes=codec.classes)
        findings = _build_row_findings(dataset, replace(scores, codec=codec), suggested, rulings)
        return TagFindings(**vars(findings), codec=codec, tag_probability=scores.error_probability.T)

    def _score_tags(self, dataset: Dataset, codec: TagSetCodec, rulings: Sequence[Ruling]) -> ScoredTags:
        """Return the scores of `dataset`. Each of `rulings` overrides those of the cells that it decides."""
        log.info("Learning the tags")
        sample, given = self._draw_sample(dataset, len(codec.tags)), codec.to_indicator_matrix(dataset.given)
        ruled_cells = [(ruling, find_ruled_cells(ruling, codec, dataset.given)) for ruling in rulings]

        def is_rejected(flip: TagFlip, pattern: FittedPattern) -> bool:
            """Return whether most rows of a rejected ruling have `flip` and lie in the pattern's region."""
            for ruling, cells in ruled_cells:
                rows = ruling.rows[cells[flip.tag_index] & (given[flip.tag_index, ruling.rows] == flip.added)]
                if not ruling.accepted and 2 * len(rows) > len(ruling.rows):
                    batch = self._encoder.encode_batch(dataset, rows[:: len(rows) // MAX_SAMPLE_ROWS + 1])
                    if pattern.region.compute_mask(batch).mean() * len(rows) > len(ruling.rows) / 2:
                        return True
            return False

        model = fit_tag_model(sample, codec, FOLD_COUNT, self._seed, is_rejected)
        log.info("Scoring every row")
        error_probability, in_region = self._score_batches(dataset, codec, model, given)

        # The model assumes that each pattern is a bug, so its errors are discounted by its probability.
        change_probability = np.zeros(in_region.shape, np.float32)
        for index, (flip, pattern) in enumerate(model.noise.patterns):
            matches_flip = given[flip.tag_index] == flip.added
            change_probability[index] = error_probability[flip.tag_index] * in_region[index] * matches_flip
            error_probability[flip.tag_index] -= (1 - pattern.probability) * change_probability[index]
        for ruling, cells in sorted(ruled_cells, key=lambda pair: pair[0].accepted):  # an acceptance wins
            before = error_probability[:, ruling.rows]
            after = 1.0 if ruling.accepted else np.minimum(before, builder.MAX_REJECTED_PROBABILITY)
            error_probability[:, ruling.rows] = np.where(cells, after, before)
        patterns = tuple(_build_pattern(dataset, sample, codec, *pair) for pair in model.noise.patterns)
        return ScoredTags(codec, given, error_probability.clip(0, 1), patterns, change_probability, in_region)

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return up to `count` rows nearest to `row`, among a sample of the smallest size."""
        query = self._encoder.encode_batch(self._dataset, np.array([row]))
        return find_nearest_labeled_rows(query, self._draw_sample(self._dataset, MAX_SAMPLE_CELLS), count)

    def _draw_sample(self, dataset: Dataset, tag_count: int) -> TrainingSample:
        row_count = int(np.clip(MAX_SAMPLE_CELLS // tag_count, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
        rows = self._encoder.sample_rows(dataset, row_count)
        return self._encoder.encode_sample(dataset, rows, sampling.MAX_SAMPLE_TRUSTED_ROWS)

    def _score_batches(
        self, dataset: Dataset, codec: TagSetCodec, model: TagModel, given: Mask
    ) -> tuple[Floats, Mask]:
        """Return the error probability of each cell, and each pattern's region mask, over all rows."""
        probabilities, region_masks = [], []
        # The batch size depends on the number of outputs, which is the number of tags, not of tag sets.
        for rows in self._encoder.split_rows(replace(dataset, classes=np.array(codec.tags))):
            batch = self._encoder.encode_batch(dataset, rows)
            probabilities.append(
                model.compute_error_probability(batch, given[:, batch.rows]) * batch.is_labeled
            )
            masks = [pattern.region.compute_mask(batch) for _, pattern in model.noise.patterns]
            region_masks.append(np.array(masks, bool).reshape(-1, len(batch)))
        return np.hstack(probabilities).astype(float), np.hstack(region_masks)


def _build_row_findings(
    dataset: Dataset, scores: ScoredTags, suggested: Floats, rulings: Sequence[Ruling]
) -> Findings:
    """Return the findings for rows, with reasons that name each row's most suspect tag.

    `suggested` is encoded in `dataset.classes`, which must include every suggested tag set. `rulings` must
    come from `compose_rulings`.
    """
    flagged, all_rows = scores.flagged.max(axis=0), np.arange(dataset.row_count)
    assessment = Assessment(
        probability=scores.row_error_probability,
        suggested=suggested,
        flagged=flagged,
        predicted=suggested,
        is_from_correction=np.zeros_like(flagged),
        duplicate_key=all_rows,  # duplicate rows affect only the learners' weights
        change_probability=scores.change_probability,
        in_region=scores.in_region,
        restored=_restore_labels(scores, suggested),
    )
    summary = ModelSummary((), float(len(dataset.verified[0])), patterns=scores.patterns)
    findings = builder.build_findings(
        dataset, assessment, summary, _restrict_to_decided_rows(rulings, scores)
    )

    # Two reasons are appended for each tag, and they replace the generic one.
    tag_reasons = (
        f"{quote_value(tag)} {problem}."
        for tag in scores.codec.tags
        for problem in ("may be missing", "may not belong")
    )
    top_tag = scores.error_probability.argmax(axis=0)
    tag_reason_index = len(findings.reasons) + 2 * top_tag + scores.given[top_tag, all_rows]
    reason_index = np.where(findings.reason_index == builder.DIFFERS, tag_reason_index, findings.reason_index)
    return replace(findings, reason_index=reason_index, reasons=(*findings.reasons, *tag_reasons))


def _build_pattern(
    dataset: Dataset, sample: TrainingSample, codec: TagSetCodec, flip: TagFlip, pattern: FittedPattern
) -> Pattern:
    """Return the public form of `pattern`, with the verified rows that support and contradict it."""
    truth = codec.to_indicator_matrix(sample.true_label)[flip.tag_index]
    given = codec.to_indicator_matrix(sample.label)[flip.tag_index]
    is_verified = sample.has_true_label & sample.is_labeled
    at_risk = pattern.region.compute_mask(sample) & is_verified & (truth != flip.added)
    supporting = sample.trusted_index[at_risk & (given != truth)]
    contradicting = sample.trusted_index[at_risk & (given == truth)]
    return replace(build_pattern_summary(dataset, pattern, supporting, contradicting), tag=flip.tag)


def _restore_labels(scores: ScoredTags, suggested: Floats) -> Floats:
    """Return `Assessment.restored`: the suggestion, in the rows where it undoes the pattern's flip."""
    restored, cells = np.full(scores.change_probability.shape, np.nan), scores.suggested_changes
    has_no_suggestion = ~cells.any(axis=0)
    for index, pattern in enumerate(scores.patterns):
        is_undone = cells[scores.codec.tags.index(str(pattern.tag))]
        if not is_reported(pattern):
            is_undone = is_undone | has_no_suggestion
        np.copyto(restored[index], suggested, where=is_undone & (scores.change_probability[index] > 0))
    return restored


def _restrict_to_decided_rows(rulings: Sequence[Ruling], scores: ScoredTags) -> list[Ruling]:
    """Return `rulings` without the rows in which they leave a flagged cell unchanged."""
    restricted, flagged = [], scores.flagged
    for ruling in rulings:
        given = scores.given[:, ruling.rows]
        decided = scores.codec.to_indicator_matrix(ruling.labels) if ruling.accepted else given
        is_decided = ~(flagged[:, ruling.rows] & (decided == given)).any(axis=0)
        restricted.append(replace(ruling, rows=ruling.rows[is_decided], labels=ruling.labels[is_decided]))
    return restricted
