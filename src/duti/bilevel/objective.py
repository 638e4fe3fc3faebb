"""The bilevel objective `O` and its implicit gradient, for any loss and penalty.

    O(delta) = (1/m) sum_j c_j loss(f~_j, y~_j) + (1/n) sum_i loss(f_i, z_i) + (gamma/n) |delta|

`z` holds the labels after the change `delta`. `f` and `f~` are the predictions of the learner fitted to `z`,
for the `n` training rows and the `m` trusted rows. The terms are called the trusted, self-consistency and
sparsity terms, and `O_0` is the sum of the first two.
"""

from dataclasses import dataclass
from functools import cached_property

from duti.bilevel.deltas import DeltaSpace
from duti.learners.losses import HuberLoss
from duti.learners.regularized.learner import NewtonFit, RegularizedLearner
from duti.utils.arrays import Floats, Matrix


def compute_implicit_gradient(
    learner: RegularizedLearner, phi: Matrix, f: Floats, z: Floats, adjoint: Floats
) -> Floats:
    """Return `n dg / dz` for the training rows `phi`, where `adjoint` is `H^-1 dg / d theta`.

    The learner's gradient stays 0 as `z` changes, so `d theta / d z_i = -H^-1 phi_i coupling_i / n`.
    """
    return -learner.loss.coupling(f, z) * learner.predict(phi, adjoint)


@dataclass(frozen=True)
class TrustedTerm:
    """The data of the trusted term."""

    phi: Matrix  # (m, features)
    labels: Floats  # (m,), or one-hot of shape (m, classes)
    confidence: Floats  # (m,)

    @cached_property
    def weights(self) -> Floats:
        """The weight `c_j / m` of each trusted row."""
        return self.confidence / max(len(self.confidence), 1)


@dataclass(frozen=True)
class BilevelObjective:
    """The objective as a function of `delta`."""

    learner: RegularizedLearner
    delta_space: DeltaSpace
    trusted: TrustedTerm

    @property
    def scale(self) -> float:
        """The factor on the loss in `O`: the paper uses `e^2` for regression, and the learner `e^2 / 2`."""
        return 2.0 if isinstance(self.learner.loss, HuberLoss) else 1.0

    def evaluate(self, delta: Floats, warm_start: "Iterate | None" = None) -> "Iterate":
        """Refit the learner to the labels changed by `delta`, starting from the fit of `warm_start`."""
        z = self.delta_space.apply_delta(delta)
        return Iterate(self, delta, z, self.learner.fit(z, warm_start.fit if warm_start else None))


@dataclass(frozen=True)
class Iterate:
    """One `delta` with its labels `z` and fitted learner. Values and gradients are computed on first use."""

    objective: BilevelObjective
    delta: Floats
    z: Floats
    fit: NewtonFit

    @cached_property
    def trusted_predictions(self) -> Floats:
        return self.objective.learner.predict(self.objective.trusted.phi, self.fit.theta)

    @cached_property
    def smooth_value(self) -> float:
        """The value of `O_0`."""
        loss, trusted = self.objective.learner.loss, self.objective.trusted
        trusted_loss = trusted.weights @ loss.value(self.trusted_predictions, trusted.labels)
        return self.objective.scale * float(trusted_loss + loss.value(self.fit.predictions, self.z).mean())

    def compute_value(self, gamma: float) -> float:
        """Return the value of `O` at `gamma`."""
        return self.smooth_value + gamma * float(self.objective.delta_space.compute_sizes(self.delta).mean())

    @cached_property
    def trusted_gradient(self) -> Floats:
        """The gradient of the trusted term in `theta`, without the factor `scale`."""
        learner, trusted = self.objective.learner, self.objective.trusted
        slopes = learner.loss.slope(self.trusted_predictions, trusted.labels)
        return learner.backpropagate(trusted.phi, (slopes.T * trusted.weights).T)

    @cached_property
    def _adjoint(self) -> tuple[Floats, bool]:
        """`H^-1 dO_0 / d theta`, without the factor `scale`, and whether the solve converged."""
        learner = self.objective.learner
        # At the learner's optimum, the gradient of the self-consistency term is minus that of the penalty.
        theta_gradient = self.trusted_gradient - learner.compute_penalty_gradient(self.fit.theta)
        return learner.solve_hessian(self.fit, self.z, theta_gradient, learner.tolerance)

    @cached_property
    def gradient(self) -> Floats:
        """The total derivative `dO_0 / d delta`, including the effect of refitting."""
        learner, f, z = self.objective.learner, self.fit.predictions, self.z
        implicit_term = compute_implicit_gradient(learner, learner.phi, f, z, self._adjoint[0])
        return self.objective.scale / learner.row_count * (learner.loss.label_slope(f, z) + implicit_term)

    @property
    def violations(self) -> Floats:
        """Each unchanged row's KKT violation at `gamma = 0`: the `gamma` below which it would change."""
        return self.objective.learner.row_count * self.objective.delta_space.compute_violations(self.gradient)

    @property
    def converged(self) -> bool:
        """Whether both the fit and the adjoint solve converged."""
        return self.fit.converged and self._adjoint[1]
