"""The detector of one scanned column: the evidence of repeated values and, where it is needed, the search."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duti.data.dataset import Dataset
from duti.detect.detector import AutoDetector
from duti.detect.values.blanks import estimate_blank_error_rate, find_blank_evidence
from duti.detect.values.dependency import (
    Dependency,
    build_key_evidence,
    clear_supported_rows,
    find_supported_rows,
    fit_dependencies,
)
from duti.detect.values.evidence import CellEvidence, add_evidence, find_verified_changes
from duti.detect.values.keys import Grouping
from duti.detect.values.rewrites import find_rewrite_evidence
from duti.detect.values.spelling import SpellingModel, count_typo_characters
from duti.findings.assessment import (
    MIN_FLAG_MARGIN,
    MIN_SUSPECT_PROBABILITY,
    Assessment,
    ModelSummary,
    is_reported,
)
from duti.findings.builder import build_findings
from duti.findings.error_count import compute_effective_trusted_count
from duti.findings.membership import find_causes
from duti.findings.rules.binding import BoundRule
from duti.findings.rules.rule import NO_SET_NOTE
from duti.findings.types import Findings, Pattern, Ruling
from duti.label_types.cells.screening import JointModel
from duti.utils.arrays import Floats, Ints

MAX_SEARCHED_CLASSES = 60  # a column with more names entities, which only a key predicts
BLAMED_ELSEWHERE_ODDS = 0.01  # the factor on the odds of a cell whose row another cell explains
NOT_SEARCHED_NOTE = (
    "The screen found no reason to search this column for patterns. To search it anyway, check it alone."
)


@dataclass(frozen=True, eq=False)
class ColumnContext:
    """What the detector of one column is told about the others."""

    column_count: int
    seed: int
    groupings: Sequence[Grouping]  # of the other columns
    typo_characters: Counter[str]  # in the other columns
    confirmed_blank_rows: Ints
    key_reliability: dict[str, Floats]  # by key: for each row, that a conflict is not the key's own error
    joint_model: JointModel
    date_unit: str | None = None  # if the labels are dates


class ColumnDetector:
    """Searches for patterns if `is_selected`, if there are `rules`, or once a verified error needs a search.

    `dependencies` are those of `dataset`, which the scan has already fitted.
    """

    def __init__(
        self,
        dataset: Dataset,
        context: ColumnContext,
        dependencies: Sequence[Dependency],
        is_selected: bool = False,
        rules: Sequence[BoundRule] = (),
    ) -> None:
        self._dataset, self._context, self._dependencies = dataset, context, dependencies
        self._is_selected, self._rules = is_selected or bool(rules), rules

    @cached_property
    def _search(self) -> AutoDetector:
        return AutoDetector(self._dataset, self._context.seed, rules=self._rules)

    @cached_property
    def _spelling_model(self) -> SpellingModel:
        return SpellingModel(self._dataset)

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        context, dependencies = self._context, self._dependencies
        if dataset.trusted is not self._dataset.trusted or dataset.given is not self._dataset.given:
            dependencies = fit_dependencies(dataset, context.groupings)
        evidence = self._find_evidence(dataset, dependencies)
        blank_rate = estimate_blank_error_rate(dataset, context.confirmed_blank_rows)
        needs_estimates = blank_rate > 0.5 and not dependencies
        is_searchable = dataset.task == "regression" or 1 < len(dataset.classes) <= MAX_SEARCHED_CLASSES

        def adjust(assessment: Assessment, summary: ModelSummary) -> tuple[Assessment, ModelSummary]:
            assessment = clear_supported_rows(dataset, assessment, summary, dependencies)
            blank_evidence = find_blank_evidence(dataset, blank_rate, dependencies, assessment.suggested)
            assessment, summary = add_evidence(dataset, assessment, summary, [*evidence, *blank_evidence])
            return assessment, replace(summary, patterns=tuple(map(self._add_column_name, summary.patterns)))

        if self._is_selected or (
            is_searchable and (needs_estimates or _has_unexplained_error(dataset, evidence))
        ):
            return self._search.compute_findings(
                dataset, rulings, lambda *output: adjust(*self._apply_discounts(dataset, *output))
            )
        return build_findings(dataset, *adjust(*_build_empty_assessment(dataset)), rulings)

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return other rows with the key of `row` or, without a key, the rows that share the most values."""
        groupings = [each.key for each in self._dependencies[:1]]
        if not groupings and "_search" in vars(self):
            return self._search.find_nearest_neighbors(row, count)
        shared_count = np.zeros(self._dataset.row_count)
        for codes in (each.codes for each in groupings or self._context.groupings):
            shared_count += (codes == codes[row]) & (codes >= 0)
        shared_count[row] = 0
        rows = np.flatnonzero(shared_count)
        return rows[np.argsort(-shared_count[rows], kind="stable")[:count]]

    def _find_evidence(self, dataset: Dataset, dependencies: Sequence[Dependency]) -> list[CellEvidence]:
        reliability = self._context.key_reliability
        weighted = [
            replace(each, probability=each.probability * reliability.get(each.key.name, 1))
            for each in dependencies
        ]
        key_evidence = build_key_evidence(dataset, weighted)
        if dataset.task == "regression":
            return key_evidence
        typo_characters = self._context.typo_characters + count_typo_characters([dataset])
        is_exempt = find_supported_rows(dependencies, dataset.row_count)
        spelling_evidence = self._spelling_model.find_evidence(dataset, typo_characters, is_exempt)
        return [*find_rewrite_evidence(dataset), *key_evidence, *spelling_evidence]

    def _apply_discounts(
        self, dataset: Dataset, assessment: Assessment, summary: ModelSummary
    ) -> tuple[Assessment, ModelSummary]:
        """Allow for the number of columns that are tested, and for the rows that another cell explains.

        Unless a trusted row or a rule supports a finding, its odds are divided by the number of columns. The
        divisor shrinks with each flagged cell that the screen finds significant among all cells of the table.
        """
        column_count, probability = self._context.column_count, assessment.probability
        rules = [rule.rule["where"] for rule in self._rules]
        patterns = tuple(
            pattern
            if len(pattern.supporting) or pattern.rule["where"] in rules
            else replace(pattern, probability=float(_scale_odds(pattern.probability, 1 / column_count)))
            for pattern in summary.patterns
        )
        cause, model = find_causes(assessment, summary.patterns)[0], self._context.joint_model
        is_in_pattern = np.isin(
            cause, [index for index, pattern in enumerate(patterns) if is_reported(pattern)]
        )
        suspects = np.flatnonzero(~is_in_pattern & (probability >= MIN_SUSPECT_PROBABILITY))
        is_significant, is_blamed_elsewhere = model.attribute_rows(dataset.label_name, suspects)
        is_discounted = np.isin(
            cause, [index for index, each in enumerate(patterns) if each not in summary.patterns]
        )
        factor = np.where(is_discounted & ~is_in_pattern, 1 / column_count, 1.0)
        if not len(find_verified_changes(dataset)[0]):
            significant_count = (is_significant & assessment.flagged[suspects]).sum()
            factor[cause < 0] = np.clip(significant_count, 1, column_count) / column_count
        factor[suspects[is_blamed_elsewhere]] *= BLAMED_ELSEWHERE_ODDS
        probability = _scale_odds(probability, factor)
        flagged = assessment.flagged & ((factor == 1) | (2 * probability - 1 > MIN_FLAG_MARGIN))
        return replace(assessment, probability=probability, flagged=flagged), replace(
            summary, patterns=patterns
        )

    def _add_column_name(self, pattern: Pattern) -> Pattern:
        """Return `pattern` with the column in its rule. SQL has no portable arithmetic on dates."""
        rule = pattern.rule.copy()
        rule["column"] = self._dataset.label_name
        if not (self._context.date_unit and rule["where"]):
            return replace(pattern, rule=rule)
        rule["set"], rule["note"] = None, NO_SET_NOTE
        return replace(
            pattern,
            rule=rule,
            description=f"{pattern.description} Dates count in {self._context.date_unit} since 1970.",
        )


def _scale_odds(probability: Floats | float, factor: Floats | float) -> Floats:
    return np.asarray(probability * factor / (probability * factor + 1 - probability))


def _has_unexplained_error(dataset: Dataset, evidence: Sequence[CellEvidence]) -> bool:
    """Return whether a verified row has a wrong number, or a wrong class that `evidence` does not flag."""
    rows, labels = dataset.verified
    is_wrong = (labels != dataset.given[rows]) & ~np.isnan(dataset.given[rows])
    if dataset.task == "classification":
        for each in evidence:
            is_wrong &= ~np.isin(rows, each.rows[each.flagged])
    return bool(is_wrong.any())


def _build_empty_assessment(dataset: Dataset) -> tuple[Assessment, ModelSummary]:
    """Return the assessment that every label is right."""
    row_count = dataset.row_count
    no_rows, no_patterns = np.zeros(row_count, bool), np.zeros((0, row_count))
    assessment = Assessment(
        probability=np.zeros(row_count),
        suggested=np.nan_to_num(dataset.given) if len(dataset.classes) == 1 else dataset.given,
        flagged=no_rows,
        predicted=np.full(row_count, np.nan),
        is_from_correction=no_rows,
        duplicate_key=np.arange(row_count),
        change_probability=no_patterns,
        in_region=no_patterns > 0,
        restored=no_patterns,
    )
    return assessment, ModelSummary((NOT_SEARCHED_NOTE,), compute_effective_trusted_count(dataset))
