"""The order of a scan: which columns are searched, and which cell is blamed for a conflict."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from duti.data.columns.categories import encode_levels
from duti.data.columns.vectors import stack_rows
from duti.data.dataset import Column, Dataset
from duti.data.table import Table
from duti.detect.values.dependency import Dependency, fit_dependencies
from duti.detect.values.keys import build_groupings
from duti.detect.values.spelling import count_typo_characters
from duti.errors import DutiError
from duti.findings.assessment import MIN_TRUSTED_ROWS
from duti.findings.rules.binding import BoundRule, bind_rules
from duti.findings.rules.rule import Rule
from duti.findings.rules.storage import find_storage
from duti.io.series import to_series
from duti.label_types.cells.codecs import DateCodec
from duti.label_types.cells.detector import MAX_SEARCHED_CLASSES, ColumnContext, ColumnDetector
from duti.label_types.cells.loading import ScanTable
from duti.label_types.cells.result import ColumnResult
from duti.label_types.cells.screening import MAX_LEVELS, JointModel
from duti.result import Result
from duti.utils.arrays import Floats
from duti.utils.text import format_column_names, quote_value
from duti.utils.threads import single_threaded_blas

log = logging.getLogger(__name__)

MAX_EMPTY_SEARCHES = 3  # the screen's ranking is followed until so many searches have found next to nothing
MIN_SCREEN_SCORE = 0.5  # a cell or two that are barely significant occur in any table
MIN_FLAGGED_FRACTION = 0.002  # of the rows, for a search without a pattern to count as a finding


class Scanner:
    """Computes the result of each of `names`, by default every scanned column of `table`."""

    def __init__(
        self, table: ScanTable, seed: int, rules: Sequence[Rule] = (), names: Sequence[str] = ()
    ) -> None:
        self._table, self._seed, self._rules = table, seed, _group_rules(table, rules)
        self._row_count = table.base.dataset.row_count
        self._storage = find_storage(table.base)
        self._features = {column.name: column for column in table.base.dataset.columns}
        loaded = {name: table.build_table(name) for name in names or table.column_names}
        self._tables = {name: column_table for name, (column_table, _) in loaded.items()}
        self._blank_rows = {name: labels.confirmed_blank_rows for name, (_, labels) in loaded.items()}
        groupings = build_groupings(table.base.dataset.columns, self._row_count)
        self._groupings = {name: [each for each in groupings if each.name != name] for name in loaded}
        datasets = {name: column_table.dataset for name, column_table in self._tables.items()}
        self._typo_characters = {name: count_typo_characters([dataset]) for name, dataset in datasets.items()}
        self._dependencies = {
            name: fit_dependencies(datasets[name], self._groupings[name]) for name in loaded
        }
        self._key_reliability = _compute_key_reliability(self._dependencies)

    def compute_results(self) -> dict[str, Result]:
        """Check the columns with verified errors, and then the others in the screen's order.

        Each column is corrected before it serves as a feature, so that its errors are not found again in the
        columns that are predicted from it.
        """
        results, model = dict[str, Result](), self._fit_joint_model()
        error_counts = {name: _count_verified_errors(table.dataset) for name, table in self._tables.items()}
        for name in sorted(filter(error_counts.get, error_counts), key=lambda name: -error_counts[name]):
            results[name] = self._check_column(name, model, is_selected=False)
        if results:
            model = self._fit_joint_model()
        screen_scores, empty_count = model.score_columns(), 0
        scores = {
            name: self._score_column(name, screen_scores) for name in self._tables if name not in results
        }
        for name in sorted(scores, key=lambda name: -scores[name]):
            is_selected = scores[name] > 0 and empty_count < MAX_EMPTY_SEARCHES
            results[name] = result = self._check_column(name, model, is_selected)
            is_empty = not result.patterns and result.flagged.mean() < MIN_FLAGGED_FRACTION
            empty_count += is_selected and is_empty
        return {name: results[name] for name in self._tables}

    @single_threaded_blas
    def _fit_joint_model(self) -> JointModel:
        return JointModel(list(self._features.values()), self._row_count)

    def _score_column(self, name: str, screen_scores: Mapping[str, float]) -> float:
        """Return the evidence for searching a column that has no verified error; 0 for none."""
        dataset = self._tables[name].dataset
        outside_labels = dataset.trusted.labels[dataset.trusted.rows >= self._row_count]
        score = screen_scores.get(name, 0.0)
        is_predictable = not self._dependencies[name] and len(dataset.classes) <= MAX_LEVELS
        score *= is_predictable and score >= MIN_SCREEN_SCORE
        if is_predictable and dataset.task == "regression" and len(dataset.verified[0]) < MIN_TRUSTED_ROWS:
            score += 1e-3  # a pattern need not produce outliers
        if len(outside_labels) and len(dataset.classes) <= MAX_SEARCHED_CLASSES:
            p_value = stats.ks_2samp(outside_labels, dataset.given, nan_policy="omit", method="asymp").pvalue
            score += max(-np.log(max(p_value, 1e-300) * len(self._tables)), 0)
        return score

    def _check_column(self, name: str, model: JointModel, is_selected: bool) -> Result:
        log.info("Checking column %s", quote_value(name))
        table = self._with_corrected_features(self._tables[name])
        table, rules = self._bind_rules(table)
        codec = table.schema.label_codec
        context = ColumnContext(
            len(self._tables),
            self._seed,
            self._groupings[name],
            sum((counts for other, counts in self._typo_characters.items() if other != name), Counter[str]()),
            self._blank_rows[name],
            self._key_reliability[name],
            model,
            codec.unit_name if isinstance(codec, DateCodec) else None,
        )
        result = ColumnResult(
            table, ColumnDetector(table.dataset, context, self._dependencies[name], is_selected, rules)
        )
        self._features[name] = _correct_feature(self._features[name], result)
        return result

    def _bind_rules(self, table: Table) -> tuple[Table, tuple[BoundRule, ...]]:
        """Call `bind_rules`. Without rules, only the label's storage is inspected, as the rest is shared."""
        dataset = table.dataset
        if rules := self._rules.get(dataset.label_name):
            return bind_rules(table, rules, self._table.reader.options)
        spellings = find_storage(replace(table, dataset=replace(dataset, columns=()))).class_spellings
        return replace(
            table, dataset=replace(dataset, storage=replace(self._storage, class_spellings=spellings))
        ), ()

    def _with_corrected_features(self, table: Table) -> Table:
        def correct(column: Column) -> Column:
            corrected = self._features[column.name]
            if corrected.values.shape == column.values.shape:
                return corrected
            outside_values = column.values[self._row_count :]  # fewer, if some have no label in this column
            return replace(column, values=stack_rows(corrected.values[: self._row_count], outside_values))

        columns = tuple(map(correct, table.dataset.columns))
        return replace(table, dataset=replace(table.dataset, columns=columns))


def _group_rules(table: ScanTable, rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    grouped: dict[str, list[Rule]] = {}
    for number, rule in enumerate(rules, 1):
        name = table.reader.train.find_column(rule.get("column") or "")
        if name is None or name not in table.column_names:
            raise DutiError(
                f"Rule {number} needs a 'column' that names one of the "
                f"{format_column_names(table.column_names)}; "
                f"got {rule.get('column')!r}."
            )
        grouped.setdefault(name, []).append(rule)
    return grouped


def _count_verified_errors(dataset: Dataset) -> int:
    rows, labels = dataset.verified
    return int(dataset.is_label_changed(labels, rows).sum())


def _correct_feature(column: Column, result: Result) -> Column:
    """Return `column`, the label of `result`, with the flagged suggestions."""
    rows, codec = np.flatnonzero(result.flagged), result.table.schema.label_codec
    if not len(rows):
        return column
    values = column.values.copy()
    if codec.task == "regression":
        values[rows] = result.suggested[rows] * (
            codec.number_format.unit_seconds if isinstance(codec, DateCodec) else 1
        )
    elif column.kind == "category":
        values[rows] = encode_levels(to_series(result.suggested[rows]), column.levels)[0]
    return replace(column, values=values)


def _compute_key_reliability(
    dependencies: Mapping[str, Sequence[Dependency]],
) -> dict[str, dict[str, Floats]]:
    """Return, by column and key, the probability for each row that a conflict is not the key's own error.

    Of two cells that are both suspect, the one in more conflicts is blamed. A tie blames each by half.
    """
    conflict_counts: dict[str, Floats] = {}
    is_suspect: dict[str, Floats] = {}
    for name, column_dependencies in dependencies.items():
        for dependency in column_dependencies:
            is_conflict = dependency.consensus.given_probability < 0.5
            is_suspect[name] = np.maximum(is_suspect.get(name, 0), dependency.probability > 0.5)
            for each in (name, dependency.key.name):
                conflict_counts[each] = conflict_counts.get(each, 0) + 1.0 * is_conflict
    return {
        name: {
            key: 1 - is_suspect[key] * (1 + np.sign(conflict_counts[key] - conflict_counts[name])) / 2
            for key in (dependency.key.name for dependency in column_dependencies)
            if key in is_suspect
        }
        for name, column_dependencies in dependencies.items()
    }
