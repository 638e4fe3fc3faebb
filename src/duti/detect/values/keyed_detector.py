"""The default detector, with the evidence of a key column that determines the label."""

from collections.abc import Sequence
from functools import cached_property

from duti.data.dataset import Dataset
from duti.detect.detector import Adjustment, AutoDetector
from duti.detect.values.dependency import build_key_evidence, clear_supported_rows, fit_dependencies
from duti.detect.values.evidence import add_evidence
from duti.detect.values.keys import Grouping, build_groupings
from duti.findings.assessment import Assessment, ModelSummary
from duti.findings.types import Findings, Ruling

MIN_KEY_VALUES = 20  # the learners fit a column with fewer values as well as a consensus does


class KeyedDetector(AutoDetector):
    """An `AutoDetector` whose findings differ only if a key determines the label."""

    @cached_property
    def _groupings(self) -> list[Grouping]:
        return build_groupings(self._dataset.columns, self._dataset.row_count)

    def compute_findings(
        self, dataset: Dataset, rulings: Sequence[Ruling] = (), adjust: Adjustment = lambda *output: output
    ) -> Findings:
        return super().compute_findings(
            dataset, rulings, lambda *output: adjust(*self._add_key_evidence(dataset, *output))
        )

    def _add_key_evidence(
        self, dataset: Dataset, assessment: Assessment, summary: ModelSummary
    ) -> tuple[Assessment, ModelSummary]:
        dependencies = fit_dependencies(dataset, self._groupings, assessment.predicted == dataset.given)
        dependencies = [each for each in dependencies if each.key.group_count >= MIN_KEY_VALUES]
        if not dependencies:
            return assessment, summary
        assessment = clear_supported_rows(dataset, assessment, summary, dependencies)
        return add_evidence(dataset, assessment, summary, build_key_evidence(dataset, dependencies))
