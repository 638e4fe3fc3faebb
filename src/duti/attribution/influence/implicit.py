"""Influence in a linear model with a smooth convex loss, by the correction path's implicit gradient."""

import numpy as np

from duti.attribution.influence.query import InfluenceQuery
from duti.bilevel.objective import compute_implicit_gradient
from duti.learners.losses import SQUARED_LOSS, SoftmaxLoss
from duti.learners.regularized.learner import NewtonFit, RegularizedLearner
from duti.utils.arrays import Floats, Matrix

SOLVE_TOLERANCE = 1e-2  # the effects only order the rows


def compute_linear_effects(query: InfluenceQuery, phi: Matrix, outputs: Floats, lam: float) -> Floats:
    """Answer `query` for a model that is linear in `phi`, with the ridge penalty `lam`.

    `phi`, whose last column is ones, and the model's logits or values `outputs` cover `query.rows`.
    """
    failure_count, class_count = len(query.failure_rows), outputs.shape[1] * (outputs.shape[1] > 1)
    candidates = slice(failure_count, failure_count + len(query.candidate_rows))
    loss = SoftmaxLoss() if class_count else SQUARED_LOSS
    f, directions = (array if class_count else array[:, 0] for array in (outputs, query.directions))
    learner = RegularizedLearner(phi[failure_count:], loss, lam, True, class_count)
    # The Hessian of either loss depends on neither `theta` nor the labels, given the outputs.
    fit = NewtonFit(np.zeros((phi.shape[1], max(class_count - 1, 1))), f[failure_count:], True)
    effects, candidate_phi = np.empty((failure_count, len(query.candidate_rows))), phi[candidates]
    for index in range(failure_count):
        theta_gradient = learner.backpropagate(phi[[index]], directions[[index]])
        adjoint, _ = learner.solve_hessian(fit, fit.predictions, theta_gradient, SOLVE_TOLERANCE)
        gradient = compute_implicit_gradient(learner, candidate_phi, f[candidates], f[candidates], adjoint)
        effects[index] = (gradient.reshape(query.changes.shape) * query.changes).sum(axis=1)
    return effects / query.training_row_count
