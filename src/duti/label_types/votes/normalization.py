"""Normalization of raw votes: abstain codes such as -1, and each annotator's spelling of booleans."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from duti.data.labels.matching import parse_boolean, parse_plain_number
from duti.io.options import format_option
from duti.label_types.votes.base import Votes
from duti.label_types.votes.metrics import compute_krippendorff_alpha
from duti.utils.arrays import Ints, Mask
from duti.utils.text import (
    factorize,
    format_count,
    format_list,
    normalize_text,
    quote_value,
    to_stripped_text,
)

# Candidates only: each may also be a real label.
ABSTAIN_CODE_REGEX = re.compile(
    r"-1|-9+|99+|abstain(ed)?|abstention|skip(ped)?|unsure|not sure|unknown|no (answer|vote)"
    r"|(i )?(don't know|can(no|')t tell)"
)
MIN_VOTES = 10  # with the code, or by one annotator, for a test to be meaningful
MAX_RELATIVE_AGREEMENT = 0.5  # on an abstain code, as a fraction of the agreement on the other labels
AGREEMENT_MARGIN_STANDARD_ERRORS = 2.0
MIN_SCALE_VALUES = 10  # with fewer distinct numbers, exact agreement is frequent enough to be the test
LOW_QUANTILE = 0.25  # the upper bound of a numeric scale's low end

MAX_OTHER_CLASSES = 2  # non-boolean classes such as "maybe"; among more, "1" and "n" are a digit and a letter
MAX_SPELLINGS = 100  # a column with more distinct values holds numbers or many classes


def find_abstain_codes(
    cells: pl.Series, item: Ints, annotator: Ints, trusted_labels: Collection[str], notes: list[str]
) -> list[str]:
    """Return the spellings in `cells` that mean an abstention, and append each decision to `notes`.

    A code that is among `trusted_labels` is a label.
    """
    spellings, spelling_index = factorize(to_stripped_text(cells))
    names, name_index = factorize(pl.Series([*map(normalize_text, spellings)], dtype=pl.String))
    has_vote = (spelling_index >= 0) & (annotator >= 0)
    labels = name_index[spelling_index[has_vote]].astype(float)
    no_gold = np.full(item.max() + 1, np.nan)
    votes = Votes(item[has_vote], annotator[has_vote], labels, no_gold, annotator.max() + 1)
    numbers = np.array([*map(parse_plain_number, names)], float)
    trusted_names = set(map(normalize_text, trusted_labels))

    # Labeling functions for the classes -1 and +1 conventionally abstain with 0.
    is_ternary = sorted(numbers.tolist()) == [-1, 0, 1]
    zero_abstains = is_ternary and _is_labeling_function_abstention(votes, numbers[labels.astype(int)] == 0)
    candidate_regex = re.compile("0") if zero_abstains else ABSTAIN_CODE_REGEX

    abstain_codes = []
    for index, name in enumerate(names):
        if not candidate_regex.fullmatch(name) or name in trusted_names:
            continue
        code, other_values = numbers[index], np.sort(np.delete(numbers, index))
        if len(other_values) < 2 or (code < 0 and other_values[0] < 0):
            continue  # it is one of two classes, or one of several negative numbers
        is_numeric = not np.isnan(other_values).any()
        gap = max(other_values[0] - code, code - other_values[-1])
        is_off_scale = not is_numeric or gap > np.diff(other_values).max()
        if code > 0 and not is_off_scale:
            continue
        code_spellings = [spelling for spelling in spellings if normalize_text(spelling) == name]
        has_code = labels == index
        other_votes = votes.take(~has_code)
        if is_numeric:
            other_votes = replace(other_votes, label=numbers[other_votes.label.astype(int)])
        subject = f"{quote_value(code_spellings[0])} ({format_count(has_code.sum(), 'vote')})"
        if (
            (code < 0 and is_off_scale)
            or (code < 0 and is_numeric and _is_far_from_other_votes(votes.item[has_code], other_votes))
            or _is_labeling_function_abstention(votes, has_code)
            or _lacks_agreement(votes, has_code, other_votes, is_numeric)
        ):
            abstain_codes += code_spellings
            option = format_option("missing", [])
            notes.append(f"Took {subject} to mean no vote. If it is a label, pass {option}.")
        else:
            option = format_option("missing", code_spellings)
            notes.append(f"Took {subject} as a label. If it means no vote, pass {option}.")
    return abstain_codes


def _is_far_from_other_votes(items: Ints, other_votes: Votes) -> bool:
    """Return whether the scale has many values, and the `other_votes` on `items` lie above its low end."""
    labels = other_votes.label[np.isin(other_votes.item, items)]
    if not len(labels) or len(np.unique(other_votes.label)) < MIN_SCALE_VALUES:
        return False
    return bool(np.median(labels) > np.quantile(other_votes.label, LOW_QUANTILE))


def _is_labeling_function_abstention(votes: Votes, has_code: Mask) -> bool:
    """Return whether most votes come from annotators that each give only the code and one fixed label."""
    functions = (
        pl.DataFrame({"annotator": votes.annotator, "label": votes.label, "has_code": has_code})
        .group_by("annotator")
        .agg(pl.len(), pl.col("has_code").any(), pl.col("label").filter(~pl.col("has_code")).unique())
        .filter("has_code", pl.col("label").list.len() == 1, pl.col("len") >= MIN_VOTES)
    )
    return functions["len"].sum() > len(votes.label) / 2 and functions["label"].list.first().n_unique() > 1


def _lacks_agreement(votes: Votes, has_code: Mask, other_votes: Votes, is_numeric: bool) -> bool:
    """Return whether annotators agree far less on which items get the code than they do in `other_votes`.

    Noise lowers the agreement on a rare class too, so a rare code must show no agreement at all.
    """
    vote_counts = votes.item_vote_counts
    if (has_code & (vote_counts[votes.item] > 1)).sum() < MIN_VOTES:
        return False
    code_alpha = compute_krippendorff_alpha(replace(votes, label=has_code.astype(float)), is_regression=False)
    other_alpha = compute_krippendorff_alpha(other_votes, is_numeric)
    pair_count = (vote_counts * (vote_counts - 1) / 2).sum()
    margin = AGREEMENT_MARGIN_STANDARD_ERRORS / np.sqrt(pair_count)
    is_frequent = has_code.mean() * (len(np.unique(other_votes.label)) + 1) >= 1
    is_far_lower = code_alpha + margin < MAX_RELATIVE_AGREEMENT * other_alpha
    return bool(is_far_lower and (is_frequent or code_alpha < margin))


def unify_booleans(cells: pl.Series, annotator: Ints, notes: list[str]) -> pl.Series:
    """Return `cells` with true and false each in the spelling of the first annotator who uses that value.

    If nothing changes, the result is `cells` itself. Otherwise the replacements are appended to `notes`.

    >>> unify_booleans(pl.Series(["yes", "no", "TRUE", "0"]), np.array([0, 0, 1, 2]), []).to_list()
    ['yes', 'no', 'yes', 'no']
    """
    if cells.dtype != pl.String:
        return cells
    spellings, spelling_index = factorize(to_stripped_text(cells))
    if len(spellings) > MAX_SPELLINGS:
        return cells
    booleans = [*map(parse_boolean, spellings)]
    other_classes = {
        normalize_text(text) for text, value in zip(spellings, booleans, strict=True) if value is None
    }
    if len(other_classes) > MAX_OTHER_CLASSES:
        return cells
    annotators_by_spelling = {
        text: np.unique(annotator[spelling_index == index])
        for index, text in enumerate(spellings)
        if booleans[index] is not None
    }
    canonical_spellings: dict[bool | None, str] = {}
    replacements = {}
    for text in sorted(annotators_by_spelling, key=lambda text: annotators_by_spelling[text][0]):
        canonical = canonical_spellings.setdefault(parse_boolean(text), text)
        # Two spellings from one annotator may be two classes: "F" and "N" can mean false and neutral.
        is_ambiguous = bool(other_classes) or len(text) == len(canonical) == 1
        shares_annotator = np.isin(annotators_by_spelling[text], annotators_by_spelling[canonical]).any()
        if normalize_text(text) != normalize_text(canonical) and not (is_ambiguous and shares_annotator):
            replacements[text] = canonical
    if not replacements:
        return cells
    descriptions = (f"{quote_value(old)} as {quote_value(new)}" for old, new in replacements.items())
    notes.append(f"Read the vote {format_list(descriptions)}.")
    return to_stripped_text(cells).replace(replacements)
