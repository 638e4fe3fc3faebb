"""Misspellings: rare classes that are a few edits from a far more frequent one.

Valid classes can be close too, as "B1" and "B2" are. For a rare class at edit distance d,

    odds(misspelled) = t / ((1 - t) * s(d)) * product over its new characters c of p(c | typo) / p(c | valid)

`t` is the fraction of the rare classes that are misspelled, fitted by EM. `s(d)` is the fraction of the
frequent classes that have another within d. `p(c | typo)` comes from the verified misspellings.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from rapidfuzz.distance import OSA, Levenshtein
from rapidfuzz.process import cdist

from duti.data.dataset import Dataset
from duti.detect.values.evidence import CellEvidence, find_verified_changes
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import quote_value, to_text

MAX_DISTANCE = 0.5  # edits per character
MAX_COUNT_RATIO = 0.25  # of a misspelling's rows to those of its class
MAX_TARGETS, MAX_CLASSES = 500, 20_000  # bound the number of distances that are computed
EDIT_ODDS = 0.02  # by which one more edit makes a class less likely to be the intended one
# A priori, this fraction of valid classes has another within one edit in two characters, and it falls with
# the square of the distance.
PRIOR_NEIGHBOR_RATE, MIN_NEIGHBOR_RATE = 0.7, 0.02
PRIOR_CLASSES = 2.0  # the weight of the priors, in classes or in characters
PRIOR_TYPO_FRACTION = 0.2
ALPHABET_SIZE = 40
NEW_CHARACTER_ODDS = 0.2  # for each distinct new character after the first, which suggests another word
MIN_CONFIDENCE = 0.5  # a guess among equally close classes would only hide the error
NUMBER_PATTERN = r"-?\d[\d.,]*"
ITERATION_COUNT = 20


def list_new_characters(correct: str, misspelled: str) -> set[str]:
    """Return the characters that the edits insert or substitute, with "" for a deletion or a swap.

    >>> sorted(list_new_characters("Boston", "B0st0n")), list_new_characters("Boston", "Bostn")
    (['0'], {''})
    """
    if sorted(correct) == sorted(misspelled) and OSA.distance(correct, misspelled) == 1:
        return {""}
    edits = Levenshtein.editops(correct, misspelled)
    return {"" if edit.tag == "delete" else misspelled[edit.dest_pos] for edit in edits}


def count_typo_characters(datasets: Iterable[Dataset]) -> Counter[str]:
    """Count the new characters in the verified misspellings, whose given class no other row confirms."""
    counts = Counter[str]()
    for dataset in datasets:
        if dataset.task == "classification":
            rows, labels = find_verified_changes(dataset)
            for given, true in zip(*map(dataset.decode_labels, (dataset.given[rows], labels)), strict=True):
                correct, misspelled = to_text(true).casefold(), to_text(given).casefold()
                if OSA.normalized_distance(correct, misspelled) <= MAX_DISTANCE:
                    counts.update(list_new_characters(correct, misspelled))
    return counts


class SpellingModel:
    """The edit distances from each class of `dataset` to the frequent ones, which no verdict changes."""

    def __init__(self, dataset: Dataset) -> None:
        self._texts = [to_text(name).casefold() for name in dataset.classes.tolist()]
        codes = dataset.given[~np.isnan(dataset.given)].astype(int)
        self._counts = counts = np.bincount(codes, minlength=len(self._texts))
        targets = np.argsort(-counts, kind="stable")[:MAX_TARGETS]
        is_text = dataset.classes.dtype == object and len(counts) <= MAX_CLASSES
        self._targets = targets = targets[is_text & (MAX_COUNT_RATIO * counts[targets] >= 1)]
        lengths = np.array([len(text) for text in self._texts])
        target_texts = [self._texts[code] for code in targets]
        edits = cdist(self._texts, target_texts, scorer=OSA.distance).astype(float)
        self._distances = edits / np.maximum(lengths[:, None], lengths[targets])
        is_possible = (self._distances <= MAX_DISTANCE) & (
            counts[:, None] <= MAX_COUNT_RATIO * counts[targets]
        )
        # Two classes that differ only in their digits are two numbers, and neither misspells the other.
        masked_texts = np.array([re.sub(NUMBER_PATTERN, "0", text) for text in self._texts], object)
        templates = np.unique(masked_texts, return_inverse=True)[1]
        is_possible[np.isin(templates, templates[targets]) & (np.bincount(templates)[templates] > 1)] = False
        self._variants = np.flatnonzero(is_possible.any(axis=1) & (counts > 0))
        self._weights = (is_possible * counts[targets] * EDIT_ODDS ** np.minimum(edits, 20))[self._variants]

    def find_evidence(
        self, dataset: Dataset, typo_characters: Counter[str], is_exempt: Mask
    ) -> list[CellEvidence]:
        """Return the evidence on the rows of rare classes, unless a key shows a row to be right."""
        if not len(variants := self._variants):
            return []
        nearest = self._weights.argmax(axis=1)
        intended, class_count = self._targets[nearest], len(dataset.classes)
        ratios = [
            self._compute_character_ratio(self._texts[target], self._texts[variant], typo_characters)
            for target, variant in zip(intended, variants, strict=True)
        ]
        likelihood_ratio = np.array(ratios) / self._estimate_neighbor_rate(self._distances[variants, nearest])
        likelihood_ratio /= np.sqrt(self._counts[variants])  # an error is less likely to recur than a class

        rows, labels = dataset.verified
        is_valid = np.isin(variants, np.r_[labels, dataset.given[is_exempt]])
        is_misspelled = np.isin(variants, dataset.given[rows]) & ~is_valid
        rare_count = np.count_nonzero((self._counts > 0) & (self._counts <= self._counts[variants].max()))
        fraction = PRIOR_TYPO_FRACTION
        for _ in range(ITERATION_COUNT):
            odds = fraction / (1 - fraction) * likelihood_ratio
            posterior = np.where(is_valid | is_misspelled, is_misspelled, odds / (1 + odds))
            fraction = (posterior.sum() + PRIOR_CLASSES * PRIOR_TYPO_FRACTION) / (rare_count + PRIOR_CLASSES)

        by_class = np.zeros((3, class_count))
        by_class[:, variants] = posterior, intended, self._weights.max(axis=1) / self._weights.sum(axis=1)
        rows = np.flatnonzero(np.isin(dataset.given, variants))
        description = (
            f"These values of {quote_value(dataset.label_name)} are misspellings of more frequent ones."
        )
        fix = "Take the frequent value that is the fewest edits away."
        probability, suggested, confidence = by_class[:, dataset.given[rows].astype(int)]
        suggested[confidence < MIN_CONFIDENCE] = np.nan
        return [CellEvidence(description, fix, rows, probability, suggested, confidence)]

    @cached_property
    def _valid_targets(self) -> Ints:
        """The indices into `_targets` of the classes that cannot be misspellings."""
        return np.flatnonzero(~np.isin(self._targets, self._variants))

    @cached_property
    def _valid_characters(self) -> Counter[str]:
        return Counter("".join(self._texts[code] for code in self._targets[self._valid_targets]))

    def _estimate_neighbor_rate(self, distances: Floats) -> Floats:
        """Return `s(d)` for each of `distances`, plus its standard error, since EM amplifies a deficit."""
        between = self._distances[np.ix_(self._targets[self._valid_targets], self._valid_targets)]
        nearest = np.sort((between + np.eye(len(between))).min(axis=1))
        prior = np.maximum(PRIOR_NEIGHBOR_RATE * np.square(distances / MAX_DISTANCE), MIN_NEIGHBOR_RATE)
        neighbor_count = np.searchsorted(nearest, 1.25 * distances, "right")  # lengths differ slightly
        rate = (neighbor_count + PRIOR_CLASSES * prior) / (len(nearest) + PRIOR_CLASSES)
        return rate + rate * np.sqrt((1 - rate) / (neighbor_count + 1))

    def _compute_character_ratio(self, correct: str, variant: str, typo_characters: Counter[str]) -> float:
        """Return the product of `p(c | typo) / p(c | valid)`. A priori, a typo brings any character."""
        valid, characters = self._valid_characters, list_new_characters(correct, variant)
        ratio = NEW_CHARACTER_ODDS ** max(len(characters) - 1, 0)
        for character in characters:
            valid_rate = (valid[character] + 1) / (valid.total() + ALPHABET_SIZE) if character else 0.1
            typo_count = typo_characters[character] + PRIOR_CLASSES * min(
                valid_rate, 1 / ALPHABET_SIZE if character else 1
            )
            ratio *= typo_count / (typo_characters.total() + PRIOR_CLASSES) / valid_rate
        return ratio
