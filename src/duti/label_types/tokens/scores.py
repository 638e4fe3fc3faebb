"""Each sentence's error probabilities and suggested tags, after verdicts and rulings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.assessment import MIN_FLAG_MARGIN, MIN_SUSPECT_PROBABILITY
from duti.findings.builder import MAX_REJECTED_PROBABILITY
from duti.findings.types import Ruling
from duti.label_types.tokens.codec import TokenTagCodec
from duti.label_types.tokens.edits import Edit, apply_edits, find_edits
from duti.label_types.tokens.model.corpus import UNKNOWN
from duti.label_types.tokens.model.posterior import TokenModel
from duti.label_types.tokens.rulings import collect_ruled_edits
from duti.utils.arrays import Floats, Ints, Mask

# A sentence that is not flagged gets a suggestion for the spans that are this likely to be wrong.
SUSPECT_MARGIN = 2 * MIN_SUSPECT_PROBABILITY - 1


@dataclass(frozen=True, eq=False)
class SentenceScores:
    """The model's output for every training sentence."""

    probability: Floats  # that any tag is wrong
    token_probability: list[Floats]
    given_tags: list[list[str]]  # empty for an unlabeled sentence
    edits: list[list[Edit]]  # those that are flagged, accepted or verified
    suggested_tags: list[list[str]]

    @property
    def flagged(self) -> Mask:
        return np.array([*map(bool, self.edits)])


def score_sentences(
    model: TokenModel, true_tags: Ints, dataset: Dataset, codec: TokenTagCodec, rulings: Sequence[Ruling]
) -> SentenceScores:
    """Score `dataset`, given each token's verified tag or `UNKNOWN`. `rulings` override their spans."""
    posterior, index, scheme = model.compute_posterior(true_tags), model.corpus.index, model.scheme
    is_labeled, is_verified = model.given != UNKNOWN, true_tags != UNKNOWN
    error_probability = 1 - posterior.marginals[np.arange(len(true_tags)), model.given].astype(float)
    error_probability = (
        np.where(is_verified, true_tags != model.given, error_probability.clip(0, 1)) * is_labeled
    )
    names = np.array(scheme.tags, object)

    def split_tags(codes: Ints) -> list[list[str]]:
        return [names[part[part != UNKNOWN]].tolist() for part in index.split(codes)[: dataset.row_count]]

    flagged_tags, suspect_tags = (
        split_tags(np.where(is_verified, true_tags, model.decode_tags(posterior.marginals, margin)))
        for margin in (MIN_FLAG_MARGIN, SUSPECT_MARGIN)
    )
    given_tags = split_tags(model.given)
    token_probability = index.split(error_probability)[: dataset.row_count]
    probability = posterior.sentence_probability[: dataset.row_count] * ~np.isnan(dataset.given)
    edits = [
        find_edits(scheme, given, tags) if given else []
        for given, tags in zip(given_tags, flagged_tags, strict=True)
    ]
    suggested_tags = [flagged_tags[row] if edits[row] else tags for row, tags in enumerate(suspect_tags)]

    accepted, rejected = (
        collect_ruled_edits(codec, dataset.given, rulings, is_accepted) for is_accepted in (True, False)
    )
    for row in {*accepted, *rejected} - {*dataset.trusted.rows.tolist(), *dataset.excluded.tolist()}:
        ruled_edits = [*accepted.get(row, ()), *rejected.get(row, ())]
        edits[row] = accepted.get(row, []) + [
            edit for edit in edits[row] if not any(map(edit.overlaps, ruled_edits))
        ]
        tags = suggested_tags[row] = apply_edits(scheme, given_tags[row], edits[row])
        for edit in rejected.get(row, ()):
            part = token_probability[row][edit.start : edit.end]
            part.clip(max=MAX_REJECTED_PROBABILITY, out=part)
        for edit in accepted.get(row, ()):
            token_probability[row][edit.start : edit.end] = np.not_equal(tags, given_tags[row])[
                edit.start : edit.end
            ]
        probability[row] = (
            1 if row in accepted else min(probability[row], 1 - np.prod(1 - token_probability[row]))
        )
    return SentenceScores(probability, token_probability, given_tags, edits, suggested_tags)
