"""A regression target was combined with another column, as when a total is written for a unit price."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.conversion import Conversion
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.findings.rules import sql
from duti.utils.arrays import Floats
from duti.utils.rounding import RELATIVE_TOLERANCE, infer_rounding_step

MIN_DISTINCT_VALUES = 3  # of the column in the corrected rows; with fewer, a constant fits as well
MAX_COLUMNS = 200  # a wider table holds measurements or pixels, which nobody computes a label from


class ArithmeticOperation(NamedTuple):
    get_coefficients: Callable[[Floats], tuple[Any, Any]]  # (factor, offset), from the column's values
    description: str
    fix: str


# Keyed by the SQL operator that inverts the operation.
OPERATORS = {
    "/": ArithmeticOperation(lambda values: (values, 0), "was multiplied by {}", "Divide by {}"),
    "*": ArithmeticOperation(lambda values: (1 / values, 0), "was divided by {}", "Multiply by {}"),
    "-": ArithmeticOperation(lambda values: (1, values), "had {} added to it", "Subtract {}"),
    "+": ArithmeticOperation(lambda values: (1, -values), "had {} taken from it", "Add {}"),
}


@dataclass(frozen=True)
class ColumnArithmetic(Change):
    """`t = g <operator> column`. The likelihood is that of a `Conversion` whose constant varies by row."""

    column: str
    operator: str
    rounding_step: float  # of the given label; 0 if it was not rounded
    candidate_column_count: int  # the prior is uniform over this many columns

    def to_conversion(self, batch: FeatureBatch) -> Conversion:
        """Return a conversion whose factor or offset is an array, with one value for each row of `batch`."""
        with np.errstate(all="ignore"):
            factor, offset = OPERATORS[self.operator].get_coefficients(batch.columns[self.column].values)
        return Conversion(factor, offset, rounding_step=self.rounding_step)

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return self.to_conversion(batch).compute_likelihood(batch, prediction)

    @property
    def is_lossy(self) -> bool:
        return False

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior - np.log(len(OPERATORS) * self.candidate_column_count)

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        operation = OPERATORS[self.operator]
        return (
            f"{dataset.label_name} {operation.description.format(self.column)}",
            f"{operation.fix.format(self.column)} in these rows.",
        )

    def to_sql(self, dataset: Dataset) -> str:
        return f"{sql.format_numeric_label(dataset)} {self.operator} {sql.quote_column(dataset, self.column)}"


def propose_changes(context: ProposalContext) -> Iterator[ColumnArithmetic]:
    """Yield each column and operator that fits at least a third of the corrected rows, up to rounding."""
    sample, true, given = context.sample, context.corrected_true_labels, context.corrected_given_labels
    if sample.classes or len(true) < MIN_DISTINCT_VALUES or len(sample.columns) > MAX_COLUMNS:
        return
    corrected = sample.take(context.corrected_rows)
    given_step = infer_rounding_step(given, context.prediction.rounding_step or 1)
    for name, column in corrected.columns.items():
        for operator in OPERATORS if column.kind == "number" and name != POSITION_COLUMN else ():
            conversion = ColumnArithmetic(name, operator, 0, 1).to_conversion(corrected)
            with np.errstate(all="ignore"):
                residuals = conversion.factor * true + conversion.offset - given
                errors = np.abs(residuals) - RELATIVE_TOLERANCE * np.abs(given)
            for step in (0.0, given_step):
                is_match = errors <= step / 2
                if (
                    is_match.mean() >= 1 / 3
                    and len(np.unique(column.values[is_match])) >= MIN_DISTINCT_VALUES
                ):
                    yield ColumnArithmetic(name, operator, step, len(sample.columns))
                    break
