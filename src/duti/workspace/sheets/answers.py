"""Reads the answers of a returned sheet, and lists each cell that cannot be used."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from duti.data.labels.codec import StoredLabel
from duti.data.labels.plausibility import find_implausible_numbers
from duti.data.sheet import CONFIDENCE, GIVEN, ID, REVIEWER, SUGGESTED, VERDICT, get_sheet_texts
from duti.data.table import Table
from duti.errors import DutiError
from duti.io.options import ReadOptions
from duti.io.raw_table import RawTable
from duti.label_types.label_parser import LabelParser
from duti.utils.text import quote_value
from duti.workspace.decisions.matching import to_stored_labels
from duti.workspace.decisions.reviewers import get_default_reviewer, normalize_reviewer
from duti.workspace.decisions.verdicts import is_same_label
from duti.workspace.sheets.cells import VerdictParser, find_numbers, is_retyped_number
from duti.workspace.sheets.matching import RowMatch

SPREADSHEET_PRECISION = 1e-14  # relative; a spreadsheet keeps 15 digits


@dataclass(frozen=True)
class Reviewer:
    """Who filled in a sheet. Without a name, the sheet's own applies, and then the login name."""

    name: str | None = None
    is_model: bool = False

    def __post_init__(self) -> None:
        if self.name is not None:
            normalize_reviewer(self.name)  # fails once, and not for each cell


@dataclass(frozen=True)
class SheetLine:
    """The cells of one row of a sheet, as text."""

    number: int  # of the row in its file, from 1
    id: str
    verdict: str
    given: str
    suggested: str
    reviewer: str
    confidence: str

    @property
    def location(self) -> str:
        return f"row {self.number}"


@dataclass(frozen=True)
class UnusedCell:
    line: SheetLine
    problem: str


@dataclass(frozen=True)
class Answer:
    """One usable verdict cell."""

    line: SheetLine
    match: RowMatch
    kind: Literal["verdict", "exclude"]
    given: StoredLabel  # in the table now
    label: StoredLabel  # None for wrong but unknown, and for an exclusion
    reviewer: str
    confidence: float | None
    is_named: bool  # if not, `reviewer` is only a default, and a copy of the sheet may be another person's


def read_lines(sheet: RawTable) -> list[SheetLine]:
    sheet.require_column(VERDICT, "to take the verdicts from")
    columns = (get_sheet_texts(sheet, name) for name in (ID, VERDICT, GIVEN, SUGGESTED, REVIEWER, CONFIDENCE))
    numbers = range(1, sheet.row_count + 1) if sheet.row_numbers is None else sheet.row_numbers.tolist()
    return list(map(SheetLine, numbers, *columns))


def read_answers(
    sheet: RawTable,
    matches: Sequence[RowMatch],
    table: Table,
    label_parser: LabelParser,
    reviewer: Reviewer,
    options: ReadOptions,
) -> tuple[list[Answer], list[UnusedCell]]:
    """Return at most one answer for each row and reviewer, and the other cells that are not blank."""
    lines = read_lines(sheet)
    parser = VerdictParser(sheet, label_parser, options, list(_list_returned_labels(lines, matches)))
    given_labels = to_stored_labels(table.dataset, table.dataset.given[[match.row for match in matches]])
    answers, unused = [], []
    for line, match, given in zip(lines, matches, given_labels, strict=True):
        try:
            if line.verdict:
                answers.append(_read_answer(line, match, given, table, parser, reviewer))
        except DutiError as error:
            unused.append(UnusedCell(line, str(error)))
    for find_problems in (_find_contradictions, _find_implausible_answers):
        problems = dict(find_problems(answers, table, parser))
        unused += [UnusedCell(answers[index].line, problem) for index, problem in problems.items()]
        answers = [answer for index, answer in enumerate(answers) if index not in problems]
    return list({(answer.match.row, answer.reviewer): answer for answer in answers}.values()), unused


def _list_returned_labels(
    lines: Sequence[SheetLine], matches: Sequence[RowMatch]
) -> Iterator[tuple[StoredLabel, str]]:
    for line, match in zip(lines, matches, strict=True):
        if match.exported:
            yield match.exported.suggested, line.suggested
            yield match.exported.given, line.given


def _read_answer(
    line: SheetLine,
    match: RowMatch,
    given: StoredLabel,
    table: Table,
    parser: VerdictParser,
    reviewer: Reviewer,
) -> Answer:
    """Raise `DutiError` with the reason if the verdict of `line` cannot be used."""
    if match.problem:
        raise DutiError(match.problem)
    name = reviewer.name or line.reviewer or (match.record and match.record.reviewer)
    answer = Answer(
        line,
        match,
        "verdict",
        given,
        None,
        normalize_reviewer(name or get_default_reviewer()),
        _parse_confidence(line.confidence),
        bool(name),
    )
    shown_label, marker = match.exported.given if match.exported else given, parser.find_marker(line.verdict)
    if marker == "exclude":
        if reviewer.is_model:
            raise DutiError("Only a person can exclude a row.")
        return replace(answer, kind="exclude")
    if (marker in ("keep", "wrong") and table.dataset.is_grouped) or (
        marker == "wrong" and shown_label is None
    ):
        raise DutiError("The row has no one given label. Name the right label.")
    if marker == "accept":
        label = (
            match.exported.suggested
            if match.exported
            else line.suggested and parser.parse_label(line.suggested)
        )
        if label in (None, ""):
            raise DutiError("The row has no suggestion. Name the right label.")
    elif marker:
        label = shown_label if marker == "keep" else None
    else:
        label = parser.parse_label(table.complete_verdict(match.row, line.verdict))
        suggested = match.exported.suggested if match.exported else None
        for original, text in ((suggested, line.suggested), (shown_label, line.given)):
            if _is_copied_number(line.verdict, original, text):
                label = original
    if (
        isinstance(label, float)
        and isinstance(given, float)
        and math.isclose(label, given, rel_tol=SPREADSHEET_PRECISION)
    ):
        label = given
    if not (is_same_label(shown_label, given) or is_same_label(label, given)):
        raise DutiError(
            f"The label in {table.name} has been changed to {quote_value(given)} since the export."
        )
    return replace(answer, label=label)


def _is_copied_number(verdict: str, original: StoredLabel, returned: str) -> bool:
    """Return whether `verdict` is the number `original`, whose own cell a spreadsheet saved as `returned`."""
    return isinstance(original, float) and verdict == returned and is_retyped_number(original, returned)


def _parse_confidence(text: str) -> float | None:
    """Return the confidence in `text`, or None if it is blank.

    >>> _parse_confidence("0,75"), _parse_confidence("80%"), _parse_confidence("")
    (0.75, 0.8, None)
    """
    if not text:
        return None
    scale = 100 if text.endswith("%") else 1
    confidence = min(find_numbers(text, suffix="%").values(), default=0) / scale
    if not 0 < confidence <= 1:
        raise DutiError(f"Its confidence must be above 0 and at most 1; got {quote_value(text)}.")
    return confidence


def _find_contradictions(
    answers: Sequence[Answer], table: Table, parser: VerdictParser
) -> Iterator[tuple[int, str]]:
    indices_by_row = defaultdict(list)
    for index, answer in enumerate(answers):
        indices_by_row[answer.match.row, answer.reviewer].append(index)
    for indices in indices_by_row.values():
        if len({(answers[index].kind, answers[index].label) for index in indices}) > 1:
            yield from ((index, "The sheet has another verdict on the same row.") for index in indices)


def _find_implausible_answers(
    answers: Sequence[Answer], table: Table, parser: VerdictParser
) -> Iterator[tuple[int, str]]:
    dataset = table.dataset
    if dataset.task != "regression" or not answers:
        return
    labels = np.array([answer.label for answer in answers], float)
    rows = np.array([-1 if dataset.is_grouped else answer.match.row for answer in answers])
    for index in np.flatnonzero(
        find_implausible_numbers(labels, rows, dataset.given, lambda: dataset.columns)[1]
    ):
        text = answers[int(index)].line.verdict
        if not (parser.find_marker(text) or parser.is_declared(text)):
            yield int(index), "It looks like a typing error. If it is right, declare it with --new-label."
