"""The fallback for a region whose verified rows are wrong, where no other change fits the given labels."""

from dataclasses import dataclass, field

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.noise_model import NoiseModel
from duti.detect.priors import PRIORS


@dataclass(frozen=True, eq=False)
class UnknownChange(Change):
    """`c(g | t)` is the probability of `g` under `null_model`, whatever `t` is."""

    null_model: NoiseModel = field(repr=False)  # the model without this pattern

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(
            batch.get_or_compute(self, lambda: self.null_model.compute_posterior(batch).total_likelihood)
        )

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + 2 * PRIORS.digit_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} is wrong in a way that no simple change explains", RELABEL_ADVICE
