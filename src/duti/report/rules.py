"""The outcomes of tested rules as sentences, and the SQL scripts of patterns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from duti.data.dataset import Dataset
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import compute_corrections, create_ruling
from duti.findings.rules.script import UpdateLoader, attach_loader
from duti.findings.rules.updates import RowUpdates, build_selection, build_updates
from duti.findings.types import Findings, Ruling, TestedRule
from duti.report.formatting import format_probability, truncate_text
from duti.utils.arrays import Floats, Ints
from duti.utils.text import format_count

if TYPE_CHECKING:
    from duti.report.summary import PatternSummary

MAX_RULE_LENGTH = 200  # characters of a condition or an expression that a sentence quotes
MAX_SCRIPT_ROWS, MAX_SCRIPT_LENGTH = 10_000, 150_000  # keep the report small
SCRIPT_TOO_LONG_COMMENT = (
    "-- The script is too long for this page. In Python, call pattern.to_sql('your_table')."
)


def describe_rules(tested_rules: Sequence[TestedRule], new_pattern_numbers: Sequence[int]) -> list[str]:
    """Return a sentence for each tested rule and each new pattern, or none if no rule was given."""
    sentences = [
        f"Rule {number} {_describe_rule(tested)}"
        + (f". {tested.explanation}" if tested.explanation and tested.rule["where"] else "")
        for number, tested in enumerate(tested_rules, 1)
    ]
    return sentences and [*sentences, *(f"Pattern {number} is new." for number in new_pattern_numbers)]


def _describe_rule(tested: TestedRule) -> str:
    rule = tested.rule
    if not rule["where"]:
        return "was not tested: its region cannot be expressed in SQL."
    sentence = f"{describe_rule_status(tested)}: where {truncate_text(rule['where'], MAX_RULE_LENGTH)}"
    change = f"set {rule['set']}" if rule.get("set") else rule.get("bug")
    return f"{sentence}, {truncate_text(change, MAX_RULE_LENGTH)}" if change else sentence


def describe_rule_status(tested: TestedRule) -> str:
    """Return the rule's status as the predicate of a sentence, such as "is gone"."""
    if tested.status == "present":
        return f"is present in {format_count(tested.rows, 'row')}, as pattern {tested.pattern}"
    if tested.status == "gone":
        return "is gone"
    if tested.probability is None:
        return "is undecided"
    return f"is undecided, {format_probability(tested.probability)} likely"


def format_script(pattern: PatternSummary) -> str:
    """Return the pattern's SQL script for the report, or a comment that says why there is none."""
    if pattern.update_loader is None:
        return ""
    if pattern.rows > MAX_SCRIPT_ROWS:
        return SCRIPT_TOO_LONG_COMMENT
    try:
        script = pattern.to_sql("your_table")
    except DutiError as error:
        return "-- " + " ".join(str(error).split())
    return script if len(script) <= MAX_SCRIPT_LENGTH else SCRIPT_TOO_LONG_COMMENT


def attach_updates(table: Table, findings: Findings) -> None:
    """Enable `to_sql` on each pattern of `findings`. The rows are read when it is first called."""
    for pattern in findings.patterns:
        if pattern.lossy:
            build = partial(build_selection, table, pattern.rows)
        else:
            build = partial(_build_accepted_updates, table, create_ruling(pattern, findings, accepted=True))
        attach_loader(pattern, UpdateLoader(build))


def find_accepted_labels(dataset: Dataset, ruling: Ruling) -> tuple[Ints, Floats]:
    """Return the rows of `ruling` that `corrected()` changes, and their labels. Verdicts take precedence."""
    corrections = compute_corrections(dataset, [ruling])
    is_covered = np.isin(corrections.rows, ruling.rows)
    return corrections.rows[is_covered], corrections.labels[is_covered]


def _build_accepted_updates(table: Table, ruling: Ruling) -> RowUpdates:
    return build_updates(table, *find_accepted_labels(table.dataset, ruling))
