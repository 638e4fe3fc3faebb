"""Kernel softmax regression on a few trusted rows, shrunk toward the logits of an existing model."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.data.features.encoder import FeatureMatrices
from duti.learners.folds import build_training_weights
from duti.learners.kernels import Kernel, compute_rms_distance, compute_whitening_matrix
from duti.learners.linear_model import ClassTarget, minimize_lbfgs
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints

MAX_LANDMARKS, FOLD_COUNT = 250, 8
PRIOR_VARIANCES = (0.15, 1.5, 12.0, 100.0)  # of the kernel terms; the fits for all of them are averaged
# The weights of the other kernel components, relative to the RBF kernel on the dense features.
SPARSE_KERNEL_WEIGHT = 2.0  # shared words and other sparse features
LINEAR_KERNEL_WEIGHT = 0.2  # a linear trend in the named columns, such as an annotator's confidence
CONSTANT_KERNEL_WEIGHT = 0.7  # lets the logit of a whole class shift
GIVEN_LOGIT_SHIFTS = np.linspace(-2, 2, 41, dtype=np.float32)  # the grid for recalibrating the given label


@dataclass(frozen=True, eq=False)
class CompositeKernel:
    """A weighted sum of RBF, constant, linear and sparse linear kernels, evaluated at `landmarks`.

    With `landmark_labels`, the sum is halved between rows whose given labels differ.
    """

    landmarks: FeatureMatrices
    landmark_labels: Floats | None
    rbf: Kernel
    named_columns: Ints  # standardized columns that are not part of a text or vector, which would dominate

    def __call__(self, features: FeatureMatrices, labels: Floats) -> Floats:
        """Return the kernel matrix, shape (landmarks, rows)."""
        landmarks = self.landmarks
        rbf_term = self.rbf.compute_matrix(features.covariates, landmarks.covariates).T
        matrix = rbf_term + np.float32(CONSTANT_KERNEL_WEIGHT)
        landmark_values, row_values = (
            rows.standardized[:, self.named_columns] for rows in (landmarks, features)
        )
        linear_weight = np.float32(LINEAR_KERNEL_WEIGHT / max(len(self.named_columns), 1))
        matrix += linear_weight * (landmark_values @ row_values.T)
        if features.sparse_inputs.shape[1]:
            sparse_term = (landmarks.sparse_inputs @ features.sparse_inputs.T).toarray()
            matrix += np.float32(SPARSE_KERNEL_WEIGHT) * sparse_term
        if self.landmark_labels is None:
            return matrix
        return matrix * (1 + (self.landmark_labels[:, None] == labels)) / np.float32(2)


@dataclass(frozen=True, eq=False)
class KernelSoftmax:
    """A softmax model in which the logit of class `k` for row `i` is

        sum_c beta_c covariates[c, k, i] + g_k(x_i) + [k is the given label of i] h(x_i)

    `beta` has a normal prior. `g_k` and `h` have Gaussian process priors with `kernel`, approximated by
    Nyström features. `theta` concatenates the coefficients of all three.
    """

    kernel: CompositeKernel
    projection: Floats  # from kernel values to Nyström features
    theta: Floats
    log_odds: float  # in favor of this model over the baseline, from held-out trusted rows

    @classmethod
    def fit(
        cls,
        sample: TrainingSample,
        rows: Ints,
        covariates: Floats,
        prior_mean: Floats,
        prior_std: Floats,
        baseline_probabilities: Floats,
        prior_log_odds: float,
    ) -> "KernelSoftmax":
        """Fit the trusted `rows` of `sample`, averaging over `PRIOR_VARIANCES` by held-out likelihood.

        `covariates` has shape (covariates, classes, rows), and `prior_mean` and `prior_std` are the prior on
        their weights `beta`. For verified rows, the last covariate is the indicator of the given label.
        `baseline_probabilities`, shape (classes, rows), is the prediction without this model.
        """
        batch, (_, class_count, row_count) = sample.take(rows), covariates.shape
        landmark_rows = np.unique(np.linspace(0, row_count - 1, MAX_LANDMARKS).astype(int))
        landmarks, landmark_labels = batch.features.take(landmark_rows), batch.label[landmark_rows]
        given = encode_given_labels(batch, class_count)
        named_columns = np.flatnonzero([bool(name) for name, _ in sample.encoder.standardized_names])
        rbf = Kernel(compute_rms_distance(landmarks.covariates) / 2**0.5)
        kernel = CompositeKernel(landmarks, landmark_labels if given.any() else None, rbf, named_columns)
        projection = compute_whitening_matrix(kernel(landmarks, landmark_labels), 1e-4).T.astype(np.float32)
        features = projection @ kernel(batch.features, batch.label).astype(np.float32)

        # A row that is known only to be wrong may belong to any class but the given one.
        is_true_class = np.arange(class_count)[:, None] == sample.true_label[rows]
        likelihood = np.where(sample.has_true_label[rows], is_true_class, 1 - given)
        target = ClassTarget(likelihood.astype(np.float32), sample.confidence[rows].astype(np.float32))
        fold_indices = np.random.default_rng(0).permutation(row_count) % FOLD_COUNT
        # The extra, last head is trained on every row.
        weights = build_training_weights(fold_indices, FOLD_COUNT + 1) * target.row_weights
        kernel_coefficient_count = (class_count + 1) * len(features)
        center = np.concatenate([prior_mean, np.zeros(kernel_coefficient_count)]).astype(np.float32)
        curvature = np.append(
            covariates.var(axis=1).sum(axis=1), np.tile(np.square(features).sum(axis=1), class_count + 1)
        )
        theta, thetas, held_out_likelihoods = np.tile(center, (FOLD_COUNT + 1, 1)), [], []
        for variance in PRIOR_VARIANCES:
            kernel_precision = np.full(kernel_coefficient_count, 1 / variance)
            precision = np.append(prior_std**-2.0, kernel_precision).astype(np.float32)

            def evaluate_objective(theta: Floats, precision: Floats = precision) -> tuple[float, Floats]:
                losses, slopes = target(_compute_logits(theta, covariates, features, given))
                slopes *= weights[:, None]
                kernel_slopes = np.concatenate([slopes, (slopes * given).sum(axis=1, keepdims=True)], axis=1)
                gradients = [
                    np.tensordot(slopes, covariates, ((1, 2), (1, 2))),
                    (kernel_slopes @ features.T).reshape(len(theta), -1),
                ]
                prior_gradient = precision * (theta - center)
                value = float(np.vdot(prior_gradient, theta - center) / 2 + np.vdot(weights, losses))
                return value, np.hstack(gradients) + prior_gradient

            preconditioner = (1 / (curvature / 8 + precision)).astype(np.float32)
            theta = minimize_lbfgs(evaluate_objective, theta, preconditioner, 40)
            thetas.append(theta)
            head_losses = target(_compute_logits(theta, covariates, features, given))[0]
            held_out_likelihoods.append(np.exp(-head_losses[fold_indices, np.arange(row_count)]))

        floor = 0.01 / class_count
        baseline_likelihood = (baseline_probabilities * likelihood).sum(axis=0)
        likelihood_ratios = (np.array(held_out_likelihoods) + floor) / (baseline_likelihood + floor)
        log_ratios = np.log(likelihood_ratios) @ target.row_weights
        model_weights = special.softmax(0.5 * log_ratios)  # tempered, since it is based on few rows
        theta = np.tensordot(model_weights, thetas, 1).astype(np.float32)
        if given.any():
            # The kernel terms absorb the training rows' errors, so the model would predict too few errors in
            # all other rows. The given label's weight is therefore recalibrated on held-out logits.
            logits = _compute_logits(theta, covariates, features, given)
            held_out_logits = logits[fold_indices, :, np.arange(row_count)].T
            shifted_logits = held_out_logits + GIVEN_LOGIT_SHIFTS[:, None, None] * given
            shift_losses = target(shifted_logits)[0] @ target.row_weights + GIVEN_LOGIT_SHIFTS**2 / 2
            theta[:, len(covariates) - 1] += GIVEN_LOGIT_SHIFTS[shift_losses.argmin()]
        return cls(kernel, projection, theta[-1], float(model_weights @ log_ratios + prior_log_odds))

    @property
    def probability(self) -> float:
        """The posterior probability of this model, against the baseline."""
        return float(special.expit(self.log_odds))

    def __call__(self, batch: FeatureBatch, covariates: Floats) -> Floats:
        """Return class probabilities, shape (classes, rows)."""
        features = self.projection @ self.kernel(batch.features, batch.label).astype(np.float32)
        given = encode_given_labels(batch, covariates.shape[1]) * (self.kernel.landmark_labels is not None)
        return softmax(_compute_logits(self.theta[None], covariates, features, given))[0]


def encode_given_labels(batch: FeatureBatch, class_count: int) -> Floats:
    """Return the one-hot given labels, shape (classes, rows), with zeros for an unlabeled row."""
    return ((np.arange(class_count)[:, None] == batch.label) & batch.is_labeled).astype(np.float32)


def _compute_logits(theta: Floats, covariates: Floats, features: Floats, given: Floats) -> Floats:
    """Return the logits of `KernelSoftmax` for each row of `theta`, shape (heads, classes, rows)."""
    kernel_terms = theta[:, len(covariates) :].reshape(len(theta), len(given) + 1, -1) @ features
    covariate_term = np.tensordot(theta[:, : len(covariates)], covariates, 1)
    return covariate_term + kernel_terms[:, :-1] + kernel_terms[:, -1:] * given
