"""Selection of `sigma`, `lam` and the Huber threshold by cross-validation on the given labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from duti.learners.folds import build_training_weights, select_best_fit
from duti.learners.kernels import Kernel, center_and_add_intercept, compute_rms_distance, sample_row_indices
from duti.learners.least_trimmed_squares import MAD_TO_STD
from duti.learners.losses import HuberLoss, Loss
from duti.learners.numerics import sum_squares
from duti.learners.regularized.learner import DEFAULT_TOLERANCE, NewtonFit, RegularizedLearner
from duti.learners.regularized.penalties import RIDGE_PENALTY, Penalty
from duti.utils.arrays import Floats, Matrix

FOLD_COUNT = 5  # the paper's 10 take twice as long to choose from the same coarse grid
MAX_SAMPLE_ROWS = 4000  # more rows rarely move the choice by a grid step
MIN_HELD_OUT_ROWS = 800  # the remaining folds are skipped once this many rows have been predicted
REDUCED_LANDMARK_COUNT = 300  # enough to compare values of sigma, and for any strongly regularized learner
MAX_COEFFICIENTS = 1000  # features times classes; the time of a fit is quadratic in this
MIN_FEATURES = 64  # regardless of the number of classes
RELATIVE_SIGMA_GRID = 2.0 ** np.arange(1, -6, -1)  # in units of the RMS distance between rows
RELATIVE_LAM_GRID = 10.0 ** np.arange(0, -10, -1)  # in units of the mean squared norm of a row's features
MIN_LOSS_IMPROVEMENT = 0.005  # a more flexible learner must lower the held-out loss by this fraction
STOPPING_MARGIN = 0.02  # a search stops when the held-out loss exceeds the best by this fraction
SELECTION_TOLERANCE = 1e-3  # fits need only be accurate enough to compare
MIN_FLOAT32_TOLERANCE = 1e-4  # float32 features do not affect fits to this tolerance
HUBER_THRESHOLD_STDS = 1.345  # Huber's choice: 95% as efficient as least squares on normal errors


@dataclass(frozen=True)
class LearnerConfig:
    """The hyperparameters of a `RegularizedLearner` and its features. None means not yet chosen."""

    loss: Loss
    rbf: bool
    sigma: float | None = None
    lam: float | None = None
    intercept: bool = True
    class_count: int = 0
    penalty: Penalty = RIDGE_PENALTY
    tolerance: float = DEFAULT_TOLERANCE

    def build_features(self, landmarks: Matrix | None, matrices: list[Matrix]) -> list[Matrix]:
        """Return `phi` for each of `matrices`: kernel features at `landmarks` or, if None, its columns."""
        # Products with a large matrix are limited by memory bandwidth, so float32 halves their time.
        dtype = np.float32 if self.tolerance >= MIN_FLOAT32_TOLERANCE else np.float64
        if landmarks is not None:
            matrices = Kernel(self.sigma).compute_features(landmarks, matrices, dtype)
        if self.intercept:
            return center_and_add_intercept(matrices, dtype)
        return [matrix.astype(dtype, copy=False) for matrix in matrices]

    def build_reduced_features(self, matrices: list[Matrix], seed: int) -> list[Matrix]:
        """Return `phi` for each of `matrices`, keeping only an RBF kernel's leading components, for speed."""
        if not self.rbf:
            return self.build_features(None, matrices)
        landmarks = matrices[0][sample_row_indices(matrices[0].shape[0], REDUCED_LANDMARK_COUNT, seed)]
        feature_count = max(MAX_COEFFICIENTS // max(self.class_count, 1), MIN_FEATURES)
        return [
            np.ascontiguousarray(phi[:, -feature_count:]) for phi in self.build_features(landmarks, matrices)
        ]

    def create_learner(self, phi: Matrix) -> RegularizedLearner:
        assert self.lam is not None
        return RegularizedLearner(
            phi, self.loss, self.lam, self.intercept, self.class_count, self.penalty, self.tolerance
        )


@dataclass(frozen=True)
class ValidationResult:
    """A configuration and its performance on held-out rows."""

    config: LearnerConfig
    loss: float
    errors: Floats  # prediction minus label


def cross_validate(points: Matrix, z: Floats, config: LearnerConfig, seed: int) -> ValidationResult:
    """Choose whichever of `config.sigma` and `config.lam` is None, to minimize the held-out loss on `z`."""
    row_count = len(z)
    rows = sample_row_indices(row_count, MAX_SAMPLE_ROWS, seed)
    points, z = points[rows], z[rows]
    needs_sigma = config.rbf and config.sigma is None
    sigmas = compute_rms_distance(points) * RELATIVE_SIGMA_GRID if needs_sigma else [config.sigma]
    return _search_grid(
        sigmas, lambda sigma: _choose_lam(points, z, replace(config, sigma=sigma), row_count, seed)
    )


def choose_huber_threshold(points: Matrix, y: Floats, config: LearnerConfig, seed: int) -> LearnerConfig:
    """Return `config` with a Huber loss whose threshold is set from the scale of the held-out errors."""
    threshold = HUBER_THRESHOLD_STDS * estimate_robust_std(y - np.median(y))
    for _ in range(2):  # the initial threshold, from the scale of the labels, lets outliers bias the fit
        errors = cross_validate(points, y, replace(config, loss=HuberLoss(threshold)), seed).errors
        threshold = HUBER_THRESHOLD_STDS * estimate_robust_std(errors)
    return replace(config, loss=HuberLoss(threshold))


def estimate_robust_std(errors: Floats) -> float:
    """Return a positive, outlier-resistant estimate of the standard deviation of `errors` around 0."""
    absolute_errors = np.abs(errors)
    return float(MAD_TO_STD * np.median(absolute_errors) or absolute_errors.mean() or 1.0)


def _choose_lam(
    points: Matrix, z: Floats, config: LearnerConfig, total_row_count: int, seed: int
) -> ValidationResult:
    """Choose `lam` for a table of `total_row_count` rows, from the shuffled sample `points` and `z`."""
    (phi,) = config.build_reduced_features([points], seed)
    fold_indices = np.arange(len(z)) % FOLD_COUNT
    used_fold_count = min(FOLD_COUNT, len(z), -(-MIN_HELD_OUT_ROWS * FOLD_COUNT // len(z)))
    splits = [
        (phi[is_train], z[is_train], phi[~is_train])
        for is_train in build_training_weights(fold_indices, used_fold_count) > 0
    ]
    held_out_labels = np.concatenate([z[fold_indices == fold] for fold in range(used_fold_count)])
    warm_starts: list[NewtonFit | None] = [None] * used_fold_count

    def evaluate_lam(lam: float) -> ValidationResult:
        predictions = []
        for fold, (train_phi, train_labels, test_phi) in enumerate(splits):
            # `n lam` is the precision of the prior, so that product is held constant across sample sizes.
            fold_lam = lam * total_row_count / len(train_labels)
            learner = replace(config, lam=fold_lam, tolerance=SELECTION_TOLERANCE).create_learner(train_phi)
            warm_starts[fold] = fit = learner.fit(train_labels, warm_starts[fold])
            predictions.append(learner.predict(test_phi, fit.theta))
        f = np.concatenate(predictions)
        loss = float(config.loss.value(f, held_out_labels).mean())
        return ValidationResult(replace(config, lam=lam), loss, f - held_out_labels)

    lam_unit = sum_squares(phi, axis=0)[: phi.shape[1] - config.intercept].sum() / total_row_count or 1.0
    return _search_grid(lam_unit * RELATIVE_LAM_GRID if config.lam is None else [config.lam], evaluate_lam)


def _search_grid(grid: Iterable[float | None], evaluate: Callable[..., ValidationResult]) -> ValidationResult:
    """Return the best result on `grid`, ordered from least to most flexible; stop at clear overfitting."""
    results = (evaluate(None if value is None else float(value)) for value in grid)
    return select_best_fit(results, lambda result: result.loss, MIN_LOSS_IMPROVEMENT, STOPPING_MARGIN)
