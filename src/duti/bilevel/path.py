"""The public function `correction_path` and its result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duti.bilevel import validation
from duti.bilevel.deltas import AdditiveDeltaSpace, Deltas, DeltaSpace, SimplexDeltaSpace
from duti.bilevel.objective import BilevelObjective, TrustedTerm
from duti.bilevel.rounds import FlagHistory, build_gamma_schedule, iter_solutions
from duti.bilevel.solvers.softmax import FIT_TOLERANCE
from duti.learners.kernels import select_landmarks
from duti.learners.losses import SQUARED_LOSS, HuberLoss, Loss, SoftmaxLoss
from duti.learners.network import is_network, linearize_network
from duti.learners.numerics import MAX_FACTORIZATION_SIZE
from duti.learners.regularized.penalties import RIDGE_PENALTY, Penalty
from duti.learners.regularized.selection import LearnerConfig, choose_huber_threshold, cross_validate
from duti.utils.arrays import Floats, Ints, Mask, Matrix
from duti.utils.validation import make_argument_error, parse_bool

MAX_FULL_PRECISION_ROWS = 300  # up to this size, a looser softmax fit would save no noticeable time


@dataclass(frozen=True, eq=False)
class CorrectionPath:
    """The result of `correction_path`: one solution for each round, and the ranking of the rows.

    Attributes
    ----------
    gammas : ndarray of shape (rounds,)
        The sparsity weight of each round.
    deltas : sequence of ndarray
        The solution of each round: shape (n,), to be added to `y`, or soft labels of shape (n, classes).
    solved : ndarray of bool, shape (rounds,)
        Whether each round converged.
    ranking : ndarray of int, shape (n,)
        All row indices, most suspect first.
    first_round : ndarray of int, shape (n,)
        The 1-based round with the largest `gamma` that flagged each row, or 0 if none did.
    suggested : ndarray of shape (n,)
        Each row's label at the smallest `gamma` that flagged it, or its given label if none did.
    predictions : ndarray of shape (n,) or (n, classes)
        The learner's predicted values or class probabilities after the last round.
    classes : ndarray of shape (classes,) or None
        The label of each column of a delta and of `predictions`. None for regression.
    lam : float
        The penalty weight that was used.
    sigma : float or None
        The RBF width that was used. None for the linear kernel.
    huber_delta : float or None
        The Huber threshold that was used. None for other losses.

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> path = correction_path(x, np.where(x == 7, 30, 2 * x), kernel="linear", lam=1e-6, budget=1)
    >>> path.converged, np.flatnonzero(path.flagged).tolist(), path.deltas.shape
    (True, [7], (1, 20))
    """

    gammas: Floats
    deltas: Deltas
    solved: Mask
    ranking: Ints
    first_round: Ints
    suggested: np.ndarray
    predictions: Floats
    classes: np.ndarray | None
    lam: float
    sigma: float | None
    huber_delta: float | None

    @property
    def converged(self) -> bool:
        """Whether every round converged."""
        return bool(self.solved.all())

    @property
    def flagged(self) -> Mask:
        """A boolean array of shape (n,): whether any round flagged each row."""
        return self.first_round > 0


def correction_path(
    X: Matrix,
    y: ArrayLike | None = None,
    X_trusted: Matrix | None = None,
    y_trusted: ArrayLike | None = None,
    loss: str | Loss = "squared",
    kernel: str = "rbf",
    sigma: float | None = None,
    lam: float | None = None,
    huber_delta: float | None = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    confidence: ArrayLike = 100.0,
    budget: int | None = None,
    gammas: ArrayLike | None = None,
    seed: int = 0,
    model: Any = None,
) -> CorrectionPath:
    """Find the smallest changes to `y` under which a refitted learner fits both them and the trusted rows.

    For each sparsity weight `gamma`, the change `delta` minimizes::

        (1/m) sum_j c_j loss(x~_j, y~_j, theta) + (1/n) sum_i loss(x_i, z_i, theta) + (gamma/n) |delta|

    where `z` is `y` changed by `delta`, `(x~, y~)` are the trusted rows, `c` is their confidence, and
    `theta = argmin (1/n) sum_i loss(x_i, z_i, theta) + lam Omega(theta)`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The training features, which are used unscaled. A 1-D array is one feature.
    y : array-like of shape (n,)
        The given labels: classes for the softmax loss, and otherwise numbers.
    X_trusted : array-like or sparse matrix of shape (m, d), optional
        The features of the trusted rows.
    y_trusted : array-like of shape (m,), optional
        The labels of the trusted rows.
    loss : {"squared", "huber", "softmax"} or Loss, default="squared"
        A built-in loss, or an object that implements `Loss`.
    kernel : {"rbf", "linear"}, default="rbf"
        The learner's kernel. "rbf" is `exp(-distance^2 / (2 sigma^2))`, exact up to 1,000 rows and on 500
        landmarks beyond.
    sigma : float, optional
        The width of the RBF kernel. By default it is cross-validated.
    lam : float, optional
        The weight of the penalty. By default it is cross-validated.
    huber_delta : float, optional
        The threshold of the Huber loss. By default, 1.345 robust standard deviations of held-out errors.
    intercept : bool, default=True
        Whether to fit an unpenalized intercept.
    penalty : Penalty, optional
        The penalty `Omega`. The default is `|theta|^2 / 2`.
    confidence : float or array-like of shape (m,), default=100.0
        The weight `c` of the trusted rows.
    budget : int, optional
        Stop once this many rows have been flagged.
    gammas : array-like, optional
        The values of `gamma` to solve for. By default, `gamma` is halved repeatedly from the smallest value
        that changes no label.
    seed : int, default=0
        The random seed for the folds, and for the kernel landmarks of a large table.
    model : torch.nn.Module, optional
        A trained network, whose last linear layer is then the learner: the kernel is linear in that layer's
        input and, with several outputs, the loss is "softmax". `X` and `X_trusted` are the network's inputs,
        as tensors, or as a `Dataset` that also has the labels. The network is not modified.

    Returns
    -------
    CorrectionPath
        The solution for each `gamma`, and the ranking of the rows.

    Raises
    ------
    DutiError
        If an argument has an invalid type, shape or value.

    References
    ----------
    Zhang, Zhu and Wright, "Training Set Debugging Using Trusted Items", AAAI 2018.

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> y = 2 * x
    >>> y[7] = 30
    >>> path = correction_path(x, y, kernel="linear", lam=1e-6, gammas=[0.01])
    >>> int(path.ranking[0]), round(path.suggested[7])
    (7, 14)
    """
    validation.check_seed(seed)
    if model is not None:
        if not is_network(model):
            raise make_argument_error("model", model, "a torch.nn.Module")
        rows, kernel = linearize_network(model, X, y), "linear"
        X, y, loss = rows.features, rows.labels, "softmax" if rows.logits.shape[1] > 1 else loss
        if X_trusted is not None:
            rows = linearize_network(model, X_trusted, y_trusted)
            X_trusted, y_trusted = rows.features, rows.labels
    points, trusted_points = validation.validate_features(X, X_trusted)
    row_count, trusted_count = points.shape[0], trusted_points.shape[0]
    labels = validation.validate_labels("y", y, row_count)
    trusted_labels = validation.validate_labels("y_trusted", y_trusted, trusted_count)
    trusted_confidence = validation.validate_confidence(confidence, trusted_count)
    requested_gammas = validation.validate_gammas(gammas)
    # Without a budget, every requested gamma is solved, even after all rows have been flagged.
    solve_all = requested_gammas is not None and budget is None
    max_flagged = row_count + 1 if solve_all else validation.validate_budget(budget, row_count)
    resolved_loss, rbf = validation.resolve_loss(loss, huber_delta), validation.is_rbf(kernel)
    config = LearnerConfig(
        loss=resolved_loss or SQUARED_LOSS,
        rbf=rbf,
        sigma=validation.validate_positive("sigma", sigma) if rbf else None,
        lam=validation.validate_positive("lam", lam),
        intercept=parse_bool("intercept", intercept),
        penalty=validation.resolve_penalty(penalty),
    )
    space, trusted_targets, classes = _encode_labels(labels, trusted_labels, config)
    z = space.apply_delta(space.identity)
    config = replace(config, class_count=0 if classes is None else len(classes))
    if resolved_loss is None:
        config = choose_huber_threshold(points, z, config, seed)
    if config.lam is None or (rbf and config.sigma is None):
        config = cross_validate(points, z, config, seed).config

    if config.class_count and config.penalty is RIDGE_PENALTY and row_count > MAX_FULL_PRECISION_ROWS:
        config = replace(config, tolerance=FIT_TOLERANCE)
    # With more columns than rows, linear kernel features are cheaper, and equivalent under a ridge penalty.
    use_dual = config.penalty is RIDGE_PENALTY and row_count < min(MAX_FACTORIZATION_SIZE, points.shape[1])
    landmarks = select_landmarks(points, seed) if rbf else points if use_dual else None
    phi, trusted_phi = config.build_features(landmarks, [points, trusted_points])
    trusted = TrustedTerm(trusted_phi, trusted_targets, trusted_confidence)
    objective = BilevelObjective(config.create_learner(phi), space, trusted)
    return compute_path(objective, config, classes, requested_gammas, max_flagged)


def _encode_labels(
    labels: np.ndarray, trusted_labels: np.ndarray, config: LearnerConfig
) -> tuple[DeltaSpace, Floats, Any]:
    """Return the delta space, the trusted labels encoded for the loss, and the classes or None."""
    if isinstance(config.loss, SoftmaxLoss):
        classes, indices, trusted_indices = validation.encode_classes(
            labels, trusted_labels, config.intercept
        )
        simplex_space = SimplexDeltaSpace(indices, len(classes))
        return simplex_space, simplex_space.encode_labels(trusted_indices), classes
    y = validation.to_finite_array("y", labels)
    y_trusted = validation.to_finite_array("y_trusted", trusted_labels)
    validation.check_label_range(config.loss, y, y_trusted)
    is_shift_invariant = config.intercept and isinstance(config.loss, HuberLoss)
    additive_space = AdditiveDeltaSpace(y, float(np.median(y)) if is_shift_invariant else 0.0)
    return additive_space, additive_space.encode_labels(y_trusted), None


def compute_path(
    objective: BilevelObjective,
    config: LearnerConfig,
    classes: np.ndarray | None,
    gammas: Floats | None,
    budget: int,
) -> CorrectionPath:
    """Solve for each of `gammas`, or the halving schedule if None, until `budget` rows have been flagged."""
    initial = objective.evaluate(objective.delta_space.identity)
    gammas = build_gamma_schedule(initial) if gammas is None else gammas
    history, deltas, solved = FlagHistory(initial), Deltas(initial.delta), []
    for gamma, iterate, converged in iter_solutions(initial, gammas):
        history.record(gamma, iterate)
        deltas.append(iterate.delta)
        solved.append(converged)
        if history.flagged_count >= budget:
            break
    loss = config.loss
    return CorrectionPath(
        gammas=gammas[: len(deltas)].copy(),
        deltas=deltas,
        solved=np.array(solved),
        ranking=history.rank_rows(),
        first_round=history.first_round,
        suggested=history.suggested if classes is None else classes[history.suggested],
        predictions=objective.delta_space.decode_predictions(iterate.fit.predictions),
        classes=classes,
        lam=objective.learner.lam,
        sigma=config.sigma,
        huber_delta=loss.threshold if isinstance(loss, HuberLoss) and loss != SQUARED_LOSS else None,
    )
