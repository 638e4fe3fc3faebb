"""Systematic errors in how values are written, such as a stray suffix, learned from the verified rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Postfix, Prefix

from duti.data.dataset import Dataset
from duti.detect.values.evidence import CellEvidence
from duti.utils.text import quote_value, to_text

MIN_SUPPORT = 2  # distinct verified values that a rewrite must correct
MIN_PRECISION = 0.8  # the fraction of the verified values that it changes, which it must get right
MAX_PROPOSING_PAIRS = 100
NUMBER_PATTERN = r"^[^\d.-]*(-?\d+(?:\.\d*[1-9])?)(?:\.?0*)(?![\d.,:/-])\D*$"


@dataclass(frozen=True)
class Rewrite:
    """A substitution that corrects a value."""

    pattern: str
    replacement: str
    problem: str  # continues "Some values of 'weight' ..."
    fix: str

    def apply(self, text: str) -> str:
        return re.sub(self.pattern, self.replacement, text)


def fit_rewrites(pairs: Sequence[tuple[str, str]]) -> dict[Rewrite, float]:
    """Return the rewrites that explain the verified (given, true) `pairs`, each with its precision.

    >>> [each.apply("Reno NV") for each in fit_rewrites([("Bend OR", "Bend"), ("Waco TX", "Waco")])]
    ['Reno']
    """
    distinct = list(dict.fromkeys(pairs))
    unexplained = [pair for pair in distinct if pair[0] != pair[1]]
    proposals = (
        rewrite for pair in unexplained[:MAX_PROPOSING_PAIRS] for rewrite in _propose_rewrites(*pair)
    )
    corrected, precision = {}, {}
    for rewrite in dict.fromkeys(proposals):
        changed = [(given, true) for given, true in distinct if rewrite.apply(given) != given]
        correct = {(given, true) for given, true in changed if rewrite.apply(given) == true}
        if len(correct) >= max(MIN_SUPPORT, MIN_PRECISION * len(changed)):
            corrected[rewrite], precision[rewrite] = correct, (len(correct) + 0.5) / (len(changed) + 1)
    selected, explained = {}, set[tuple[str, str]]()
    for rewrite in sorted(corrected, key=lambda rewrite: -len(corrected[rewrite])):
        if len(corrected[rewrite] - explained) >= MIN_SUPPORT:
            selected[rewrite] = precision[rewrite]
            explained |= corrected[rewrite]
    return selected


def _propose_rewrites(given: str, true: str) -> Iterator[Rewrite]:
    """Yield substitutions that may turn `given` into `true`. Of those that fit equally, the first is used."""
    start = Prefix.similarity(given, true)
    end = Postfix.similarity(given[start:], true[start:])
    old, new = given[start : len(given) - end], true[start : len(true) - end]
    before, after = "" if start else "^", "" if end else "$"
    replacement = new.replace("\\", r"\\")
    if not old and (before or after):
        yield Rewrite(before + after, replacement, f"lack {quote_value(new)}", f"Add {quote_value(new)}.")
    # Replacing a letter or a digit everywhere would damage the valid values that have it.
    elif old and start + end and (not old.isalnum() or len(old) > 1):
        fix = f"Replace it with {quote_value(new)}." if new else "Remove it."
        yield Rewrite(before + re.escape(old) + after, replacement, f"have a stray {quote_value(old)}", fix)
        if not new and (before or after):
            shape = re.sub("[A-Z]", "[A-Z]", re.sub(r"\d", r"\\d", re.escape(old)))
            yield Rewrite(before + shape + after, "", f"have a stray part like {quote_value(old)}", fix)
    yield Rewrite(NUMBER_PATTERN, r"\1", "have other characters around a number", "Keep only the number.")
    yield Rewrite(r"([^\w\s])\1", r"\1", "have doubled punctuation", "Keep one of the two characters.")
    yield from _propose_reordering(given, true)


def _propose_reordering(given: str, true: str) -> Iterator[Rewrite]:
    """Yield the rewrite that puts the fields of `given` in the order of `true`, if only that differs."""
    given_fields, true_fields = re.findall(r"\w+", given), re.findall(r"\w+", true)
    if 2 <= len(set(given_fields)) == len(given_fields) <= 3 and sorted(given_fields) == sorted(true_fields):
        pattern = r"(\w+)".join(map(re.escape, re.split(r"\w+", given)))
        replacement = re.sub(
            r"\w+", lambda match: rf"\g<{given_fields.index(match[0]) + 1}>", true.replace("\\", r"\\")
        )
        yield Rewrite(f"^{pattern}$", replacement, "have their parts in another order", "Reorder the parts.")


def find_rewrite_evidence(dataset: Dataset) -> list[CellEvidence]:
    """Return the evidence of each rewrite that the verified rows of a classification `dataset` show."""
    rows, labels = dataset.verified
    is_known = ~np.isnan(labels + dataset.given[rows])
    texts = [to_text(name) for name in dataset.classes.tolist()]
    pairs = zip(dataset.given[rows[is_known]].astype(int), labels[is_known].astype(int), strict=True)
    code_by_text, evidence = {text: code for code, text in enumerate(texts)}, []
    for rewrite, precision in fit_rewrites([(texts[given], texts[true]) for given, true in pairs]).items():
        new_codes = np.array(
            [*(code_by_text.get(rewrite.apply(text), np.nan) for text in texts), np.nan], float
        )
        suggested = new_codes[np.nan_to_num(dataset.given, nan=-1).astype(int)]
        rows = np.flatnonzero(dataset.is_label_changed(suggested))
        description = f"Some values of {quote_value(dataset.label_name)} {rewrite.problem}."
        probability, confidence = np.full(len(rows), precision), np.ones(len(rows))
        evidence.append(
            CellEvidence(
                description, rewrite.fix, rows, probability, suggested[rows], confidence, is_lossy=False
            )
        )
    return evidence
