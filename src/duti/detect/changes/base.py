"""The base class of changes, and the data that they are proposed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import Likelihood
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Ints, Mask

RELABEL_ADVICE = "The true labels are lost. Label these rows again; the suggestions are only estimates."


class Change:
    """A mechanism that turns a true label `t` into the given label `g` with probability `c(g | t)`.

    Subclasses are frozen dataclasses, so that equal changes are scored once.
    """

    is_contiguous: ClassVar[bool] = False  # it affects every row of an interval of row positions
    is_locator_only: ClassVar[bool] = False  # it helps to find a region, but is never a pattern's change

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> Likelihood:
        """Return `c(g | t)` as a function of `t`, for the given label `g` of each row of `batch`."""
        raise NotImplementedError

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        """Return a clause that says what happened, and a sentence that says how to fix it."""
        raise NotImplementedError

    def to_sql(self, dataset: Dataset) -> str | None:
        """Return a SQL expression for the true label; None if it is lost, or SQL cannot express it."""
        return None

    def is_consistent_with(self, estimated_true: Floats, given: Floats) -> Mask:
        """Return where this change accounts for `given`, if the true labels are about `estimated_true`."""
        return np.ones(len(given), bool)

    def restrict_to_evidence(self, context: "ProposalContext", affected_fraction: float) -> "Change":
        """Drop the parts of this change that the region's rows do not support.

        `affected_fraction` is the fraction of those rows that the change was applied to.
        """
        return self

    def restrict_to_examples(self, true: Floats, given: Floats) -> "Change":
        """Drop the parts of this change that no pair of `true` and `given` labels is an example of."""
        return self

    @property
    def is_lossy(self) -> bool:
        """Whether the true labels cannot be recovered from the table."""
        return True

    @property
    def is_exact(self) -> bool:
        """Whether a verified row's true label follows exactly from the table's given labels."""
        return not self.is_lossy

    @property
    def log_prior(self) -> float:
        """The log prior of this kind of change and of its constants, in nats."""
        return PRIORS.change_log_prior

    @property
    def benign_log_odds(self) -> float:
        """This change's term in the log odds that a region which appears to have it is labeled correctly."""
        return 0.0


@dataclass(frozen=True, eq=False)
class ProposalContext:
    """A region where a change is suspected, with the label model's predictions for the sample."""

    sample: TrainingSample
    prediction: LabelDistribution
    in_region: Mask
    # The region's verified wrong rows that no pattern explains yet. Each gives a pair (true, given).
    corrected_rows: Ints

    @cached_property
    def region_rows(self) -> Ints:
        """The sample indices of the region's labeled rows."""
        return np.flatnonzero(self.in_region & self.sample.is_labeled)

    @property
    def given_labels(self) -> Floats:
        """The given label of each of `region_rows`."""
        return self.sample.label[self.region_rows]

    @cached_property
    def predicted_labels(self) -> Floats:
        """The label model's point estimate for each of `region_rows`."""
        return self.prediction.point_estimate[self.region_rows]

    @property
    def corrected_true_labels(self) -> Floats:
        return self.sample.true_label[self.corrected_rows]

    @property
    def corrected_given_labels(self) -> Floats:
        return self.sample.label[self.corrected_rows]
