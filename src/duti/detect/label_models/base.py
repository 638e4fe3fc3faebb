"""The interface between the detector and a label model, for classification and regression alike.

`p(t | x)` is a mixture of a few *shapes*: versions of the prediction that range from sharp to diffuse. Their
weights are fitted together with the noise rates, which calibrates the model's tails.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeAlias

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.likelihood import Likelihood
from duti.learners.linear_model import Target
from duti.utils.arrays import Floats, Ints

Predictor: TypeAlias = Callable[[FeatureBatch], Floats]  # returns out-of-fold outputs, shape (outputs, rows)


@dataclass(frozen=True, eq=False)
class MixtureComponents:
    """The channels that may have produced each given label. Arrays have shape (components, rows)."""

    likelihoods: Sequence[Likelihood]  # c_k(g | t)
    marginal_likelihoods: Floats  # sum_t p(t | x) c_k(g | t)
    responsibilities: Floats  # P(k | x, g)
    systematic_priors: Floats  # of the first components, no change and the patterns; each row's sum to 1
    noise_rates: Floats  # of the remaining components, with shape (noise changes,)


@dataclass(frozen=True, eq=False)
class Suggestion:
    """A replacement for each given label."""

    label: Floats  # the best label, assuming that the given one is wrong
    gain: Floats  # the expected fraction of the error that the replacement removes; negative if it adds error


class LabelDistribution(Protocol):
    """`p(t | x)` for each row of a batch."""

    @property
    def point_estimate(self) -> Floats:
        """The best label from the features alone: the most probable class, or the median."""

    @property
    def rounding_step(self) -> float:
        """The step that true labels are rounded to; 0 if they are not rounded."""

    def with_model(self, model: Any) -> Self:
        """Return the distribution under `model`, which may differ only in its shape weights."""

    def integrate_by_shape(self, likelihood: Any) -> Floats:
        """Return `sum_t p(t | x) c(g | t)` under each shape, as an array of shape (shapes, rows)."""

    def integrate(self, likelihood: Any) -> Floats:
        """Return `sum_t p(t | x) c(g | t)` for each row."""

    def compute_marginal(self, labels: Floats) -> Floats:
        """Return `p(t)` at `labels`: their probability on a random row."""

    def compute_error_cell_width(self, labels: Floats) -> Floats:
        """Return the factor that turns a density into the probability of each of `labels`, if it is wrong."""

    def compute_cell_width(self, labels: Floats) -> Floats:
        """Return the factor that turns a density into the probability of each of `labels`, if it is true."""

    def suggest_labels(self, components: MixtureComponents, given: Floats) -> Suggestion:
        """Return the best replacement for each of `given` under the posterior `components`."""

    def invert_change(self, likelihood: Any, given: Floats, rows: Ints) -> Floats:
        """Return the true labels of `rows` if this change altered them; NaN where it cannot have."""

    def compute_soft_targets(self, components: MixtureComponents, sample: TrainingSample) -> Target:
        """Return training targets: the trusted label where there is one, else what `components` imply."""


class LabelModel(Protocol):
    """An immutable model of `p(t | x)`. Its *learner scale* is logits, or transformed values."""

    default_shape_weights: ClassVar[Floats]

    @property
    def shape_weights(self) -> Floats:
        """The mixture weights of the shapes."""

    @property
    def ambiguity(self) -> float:
        """The fraction of other classes that are plausible for a row, or of rows with a large residual."""

    @property
    def scales(self) -> tuple[float, float] | None:
        """The typical residual and the spread of the labels; None for classification."""

    def __call__(self, batch: FeatureBatch) -> LabelDistribution:
        """Return `p(t | x)` for `batch`."""

    def get_predictability(self, labels: Floats) -> Floats | float:
        """Return 1, or down to about 0 for a class so unpredictable that all its rows look like noise."""

    def fit_label_shift(self, sample: TrainingSample) -> Self:
        """Return the model adjusted for outside rows that were selected by their labels, if they were."""

    def with_shape_weights(self, shape_weights: Floats) -> Self:
        """Return the model with other mixture weights."""

    def transform_targets(self, targets: Any) -> Target:
        """Return the soft `targets` on the learner scale."""

    def transform_predictions(self, predictions: Floats) -> Floats:
        """Return class probabilities or values, with shape (outputs, rows), on the learner scale."""

    def inverse_transform_outputs(self, outputs: Floats) -> Floats:
        """Return learner `outputs` as class probabilities or values."""

    def refit_transform(self, sample: TrainingSample, targets: Any) -> Self:
        """Return the model with a learner scale chosen for `targets`. `fit_ensemble` must follow."""

    def fit_ensemble(self, sample: TrainingSample, targets: Any, predictors: Sequence[Predictor]) -> Self:
        """Return the model that stacks `predictors`, weighted by how well they predict `targets`."""
