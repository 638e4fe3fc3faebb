"""The condition given by the `where` expression of a user's rule."""

from dataclasses import dataclass

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Condition
from duti.findings.rules.binding import BoundRule
from duti.utils.arrays import Mask


@dataclass(frozen=True)
class SqlCondition(Condition):
    """The rule's `where` selects the row, for some value of its label."""

    bound_rule: BoundRule
    benign_log_odds: float = PRIORS.benign_named_region_log_odds
    log_prior: float = 0.0  # the user gave the condition, so there is no search to pay for

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.bound_rule.columns

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        return batch.get_or_compute(
            self.bound_rule, lambda: self.bound_rule.compute_region_mask(batch.columns, len(batch))
        )

    def compute_benign_log_odds(self, sample: TrainingSample) -> float:
        return self.benign_log_odds

    def describe(self) -> str:
        return str(self.bound_rule.rule["where"])

    def to_sql(self, dataset: Dataset) -> str:
        return self.describe()
