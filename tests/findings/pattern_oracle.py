"""Check that a result's patterns agree with their own sentences.

It reads the sentence as a user would, and imports nothing from duti.
"""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

NUMBER = r"(?:about )?(-?[\d,.]+(?:e[-+]?\d+)?)"
NAME = r"'([^']*)'"
MAX_SENTENCE_LENGTH = 400
# For each wording of an exact numeric change: the true label, from the given one and the stated constant.
INVERSES = {
    rf"is {NUMBER} times too high|was multiplied by {NUMBER}": lambda given, size: given / size,
    rf"is {NUMBER} times too low|was divided by {NUMBER}": lambda given, size: given * size,
    rf"is {NUMBER} too high": lambda given, size: given - size,
    rf"is {NUMBER} too low": lambda given, size: given + size,
}
# For each wording of a lossy one: whether a true label can have been written as the given one.
LOSSY_CHANGES = {
    rf"was filled in as {NUMBER}": lambda given, true, value: given == value,
    rf"above {NUMBER} was written as": lambda given, true, bound: (given == bound) & (true > bound),
    rf"below {NUMBER} was written as": lambda given, true, bound: (given == bound) & (true < bound),
    rf"rounded to the nearest {NUMBER}": lambda given, true, step: abs(given - true) <= step * 0.501,
}


def parse_number(match):
    return float(next(filter(None, match.groups())).replace(",", "").rstrip("."))


def parse_class_pairs(change):
    """Return the stated pairs of a true class and a given one, or None if `change` lists none."""
    change = re.sub(rf"\b(?:is|or|nor|not) {NAME}", "", change)  # the region's last value is no class
    if swap := re.search(rf"{NAME} and {NAME} were swapped", change):
        return {swap.groups(), swap.groups()[::-1]}
    legs = re.findall(rf"((?:'[^']*'(?:, | and )?)+) (?:was|were) written as {NAME}", change)
    return {(true, given) for sources, given in legs for true in re.findall(NAME, sources)} or None


def match_change(change, rows, true, labels, is_estimate):
    """Return where `change` turns `true` into the given labels of `rows`; None if it states no constraint.

    With `is_estimate`, undoing a numeric change need only bring a label nearer to `true`.
    """
    given = labels[rows]
    if tag := re.search(rf"{NAME} was (left out|added where)", change):
        before, after = (np.array([tag[1] in text.split("|") for text in texts]) for texts in (true, given))
        return (before != after) & (before == (tag[2] == "left out"))
    if pairs := parse_class_pairs(change):
        return np.array([(str(one), str(other)) in pairs for one, other in zip(true, given, strict=True)])
    if default := re.search(rf"every class was written as {NAME}", change):
        return given.astype(str) == default[1]
    if shift := re.search(r"written as the one (\d+) (after|before) it", change):
        classes, distance = np.unique(labels), int(shift[1]) * (1 if shift[2] == "after" else -1)
        return classes[(np.searchsorted(classes, true) + distance) % len(classes)] == given
    if slide := re.search(r"slid (down|up) by (\d+)", change):
        source = rows + int(slide[2]) * (1 if slide[1] == "down" else -1)
        return (source < 0) | (source >= len(labels)) | (labels.take(source, mode="clip") == true)
    for wording, invert in INVERSES.items():
        if match := re.search(wording, change):
            expected = invert(given, parse_number(match))
            if is_estimate:
                return abs(expected - true) < abs(given - true)
            # Both labels may be rounded to the table's smallest step.
            step = np.diff(np.unique(labels.round(9))).min()
            slack = abs(invert(given + step, parse_number(match)) - expected) + 1e-5 * abs(expected)
            decimals = max(len(f"{value:.10g}".partition(".")[2]) for value in true)
            return abs(expected - true) <= slack + 10.0**-decimals / 2
    for wording, can_produce in LOSSY_CHANGES.items():
        if match := re.search(wording, change):
            return can_produce(given, true, parse_number(match))
    return None


def select_region(pattern, train):
    """Return the rows that the rule's `where` selects in SQLite, or else that the stated values select."""
    if where := pattern.rule["where"]:
        with closing(sqlite3.connect(":memory:")) as connection:
            train.to_sql("train", connection, index=False)
            return np.array(
                [row for (row,) in connection.execute(f"SELECT rowid - 1 FROM train WHERE {where}")]
            )
    inside = np.ones(len(train), bool)
    for column, value in re.findall(
        rf"(?:Where|and) (\w+) is {NAME}(?=, [^']| and|, '[^']*' w)", pattern.description
    ):
        inside &= (train[column].astype(str) == value).to_numpy()
    return np.flatnonzero(inside)


def find_violations(result, train: pd.DataFrame, *, is_consensus=False):
    """Return a message for each way in which a pattern's rows, suggestions or evidence contradict it."""
    frame = result.to_polars().to_pandas()
    frame = frame.iloc[np.asarray(result.rank) - 1]
    dataset, violations = result.table.dataset, []
    labels, suggested = dataset.decode_labels(dataset.given), np.asarray(result.suggested)
    for pattern in result.patterns:
        rows, sentence = pattern.rows, pattern.description
        evidence = dataset.trusted.rows[pattern.supporting]
        evidence = evidence[evidence < len(train)]
        cited = np.flatnonzero(frame["reason"].to_numpy() == sentence)
        region = np.intersect1d(pattern.region, select_region(pattern, train))
        failures = {
            "rows outside the region": ~np.isin(rows, region),
            "reasons outside the region": ~np.isin(cited, region),
            "supporting rows that are not among its rows": ~np.isin(evidence, rows),
            "rows whose suggestion is the given label": suggested[rows] == labels[rows],
            "overlong sentence": np.array([len(sentence) > MAX_SENTENCE_LENGTH]),
        }
        for name, checked in ("rows", rows), ("reasons", cited[np.asarray(result.probability)[cited] >= 0.2]):
            if len(checked):
                matches = match_change(sentence, checked, suggested[checked], labels, is_consensus)
                if matches is not None:
                    failures[f"{name} that show another change"] = ~matches
        if pairs := parse_class_pairs(sentence):
            shown = set(zip(map(str, suggested[rows]), map(str, labels[rows]), strict=True))
            failures["class pairs with no row"] = np.array([pair not in shown for pair in pairs])
        violations += [f"{each.sum()} {name}: {sentence}" for name, each in failures.items() if each.any()]
    return violations
