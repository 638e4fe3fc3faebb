"""Models that are linear in fixed features: a network's last layer, and duti's own kernel learner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duti.attribution.failures import to_targets
from duti.attribution.influence.implicit import compute_linear_effects
from duti.attribution.influence.query import InfluenceQuery
from duti.data.dataset import Dataset
from duti.learners.kernels import center_and_add_intercept
from duti.learners.losses import SQUARED_LOSS, SoftmaxLoss, softmax
from duti.learners.network import LinearizedRows
from duti.learners.regularized.learner import NewtonFit
from duti.learners.regularized.selection import SELECTION_TOLERANCE, LearnerConfig, cross_validate
from duti.utils.arrays import Floats, Ints

MIN_PROBABILITY = 1e-3  # forests predict zeros, which no change of the logits could undo
MIN_PENALTY = 1e-6


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A `RefittableModel` that adds `phi theta` to `outputs`, its logits or values on the given labels.

    For new targets `z`, `theta` minimizes the ridge-penalized loss on `softmax(outputs) + z - given`. So
    `theta` is 0 for the given labels, even if training stopped early; where `outputs` are the optimum of that
    loss, this is exactly the fit to `z`.
    """

    config: LearnerConfig
    phi: Floats  # for all of the dataset's rows, as are `outputs`
    outputs: Floats
    given: Floats
    refitted_part: str | None

    def fit(self, rows: Ints, labels: Floats) -> "LinearFit":
        learner, output_count = self.config.create_learner(self.phi[rows]), self.outputs.shape[1]
        change = to_targets(labels, output_count) - to_targets(self.given[rows], output_count)
        if not change.any():
            return LinearFit(self, lambda phi: 0)
        f = self.outputs[rows]
        f, z = (f, softmax(f) + change) if output_count > 1 else (f[:, 0], (f + change)[:, 0])
        theta = learner.fit(
            z, NewtonFit(np.zeros((self.phi.shape[1], max(output_count - 1, 1))), f, True)
        ).theta
        return LinearFit(self, lambda phi: learner.predict(phi, theta).reshape(len(phi), output_count))

    def predict_original(self, rows: Ints) -> None:
        """Return None, since the fit to the given labels is the original."""


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A `Fit` of a `LinearModel`."""

    model: LinearModel
    compute_change: Callable[[Floats], Floats | int]  # of the outputs, from `phi`

    def _compute_outputs(self, rows: Ints) -> Floats:
        return self.model.outputs[rows] + self.compute_change(self.model.phi[rows])

    def predict(self, rows: Ints) -> Floats:
        outputs = self._compute_outputs(rows)
        return softmax(outputs) if outputs.shape[1] > 1 else outputs

    def compute_effects(self, query: InfluenceQuery) -> Floats:
        assert self.model.config.lam is not None
        phi, outputs = self.model.phi[query.rows], self._compute_outputs(query.rows)
        return compute_linear_effects(query, phi, outputs, self.model.config.lam)


def create_kernel_model(
    dataset: Dataset, points: Floats, training_rows: Ints, predictions: Floats | None, seed: int
) -> LinearModel:
    """Return the paper's RBF learner on `points`. It stands in for the model of any `predictions`."""
    z = to_targets(dataset.given[training_rows], max(len(dataset.classes), 1))
    z = z if len(dataset.classes) else z[:, 0]
    config = cross_validate(points[training_rows], z, _create_config(dataset, rbf=True), seed).config
    training_phi, phi = config.build_reduced_features([points[training_rows], points], seed)
    if predictions is not None:
        outputs = np.log(predictions + MIN_PROBABILITY) if len(dataset.classes) else predictions
        return LinearModel(config, phi, outputs, dataset.given, None)
    learner = config.create_learner(training_phi)
    outputs = learner.predict(phi, learner.fit(z).theta).reshape(len(phi), -1)
    return LinearModel(config, phi, outputs, dataset.given, "duti's kernel learner")


def create_last_layer_model(dataset: Dataset, network: LinearizedRows, training_rows: Ints) -> LinearModel:
    """Return a network's last layer. The variance of its weights is also the prior of their change."""
    outputs, noise_variance = network.compute_outputs(dataset.classes).astype(float), 1.0
    if dataset.task == "regression":
        noise_variance = float(np.square(outputs[training_rows, 0] - dataset.given[training_rows]).mean())
    lam = max(noise_variance / (network.weight_variance + MIN_PENALTY), MIN_PENALTY) / len(training_rows)
    (phi,) = center_and_add_intercept([network.features], np.float32)
    config = _create_config(dataset, rbf=False, lam=lam)
    return LinearModel(config, phi, outputs, dataset.given, "your network's last layer")


def _create_config(dataset: Dataset, rbf: bool, lam: float | None = None) -> LearnerConfig:
    loss = SoftmaxLoss() if len(dataset.classes) else SQUARED_LOSS
    return LearnerConfig(loss, rbf, lam=lam, class_count=len(dataset.classes), tolerance=SELECTION_TOLERANCE)
