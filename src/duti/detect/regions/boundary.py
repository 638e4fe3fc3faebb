"""The condition that a row is on one side of a quadratic boundary in feature space.

It covers oblique half-spaces, bands and neighborhoods, which a few single-column conditions cannot express.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Condition, Scanner
from duti.detect.regions.intervals import IntervalScanner
from duti.learners.kernels import compute_squared_distances
from duti.learners.linear_model import minimize_lbfgs
from duti.learners.losses import logistic
from duti.learners.numerics import sum_squares
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_list, quote_value

SEED_ROW_COUNT = 24  # poorly fitting rows that the initial spheres are centered on
MAX_ROW_SCORE = 4.0  # nats; scores are clipped, since a boundary is flexible enough to fit single rows
SLOPE_PRIOR_STD = 4.0  # for `w` and `s`, and for `v` in a sparse fit
CURVATURE_PRIOR_STD = 0.3  # for `v` in a fit on all features
INTERCEPT_PRIOR_STD = 100
SPARSE_FEATURE_COUNT = 2  # features in a sparse fit, which can be plotted
MAX_DESCRIBED_COLUMNS = 3
MIN_RELATIVE_CONTRAST = 0.3  # for a feature to be described, as a fraction of the largest contrast


@dataclass(frozen=True, eq=False)
class BoundaryCondition(Condition):
    """`logit > 0`, where `logit = w . z + v . (1 - z ** 2) - s * |z| ** 2 + b` for standardized features `z`.

    `s` is the curvature that all features share, and `v` is each feature's deviation from it.
    """

    theta: Floats  # w, v, s and b, concatenated; shape (2 * features + 2,)
    feature_names: tuple[tuple[str, str | None], ...]  # (column, level), as in `standardized_names`
    contrast: Floats  # the mean of `z` inside the boundary, minus its mean over the rows that were fitted
    degrees_of_freedom: float = 2.0  # effective number of coefficients; the default is for a seed sphere
    is_slow_to_fit = True

    @property
    def log_prior(self) -> float:  # type: ignore[override]
        return (
            PRIORS.edge_log_prior
            + PRIORS.condition_log_prior
            + PRIORS.coefficient_log_prior * self.degrees_of_freedom
        )

    @property
    def axis(self) -> type:
        return BoundaryCondition

    def _compute_logits(self, batch: FeatureBatch) -> Floats:
        return self.theta @ _build_design_matrix(batch)

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        return self._compute_logits(batch) > 0

    def compute_membership(self, batch: FeatureBatch) -> Floats:
        return np.round(logistic(self._compute_logits(batch)), 3)

    def fit_edges(self, sample: TrainingSample, scores: Floats) -> "BoundaryCondition":
        """Return the best of this boundary, a fit on all features, and one on that fit's top features."""
        feature_count = len(self.contrast)
        # A fit on all features could enclose any few verified rows, which would then seem to confirm it.
        unverified_scores = scores * ~(sample.has_true_label & sample.is_labeled)
        dense = self._fit_coefficients(
            sample, unverified_scores, np.arange(feature_count), feature_count**0.85
        )
        candidates = [self, dense]
        if feature_count > 2 * SPARSE_FEATURE_COUNT:
            slopes, curvatures = dense.theta[:feature_count], dense.theta[feature_count:-2] + dense.theta[-2]
            importance = (np.abs(slopes) + np.abs(curvatures)) * np.abs(dense.contrast)
            top_features = np.argsort(-importance, kind="stable")[:SPARSE_FEATURE_COUNT]
            degrees_of_freedom = SPARSE_FEATURE_COUNT * (1 + np.log(feature_count) / 2)
            candidates.append(dense._fit_coefficients(sample, scores, top_features, degrees_of_freedom))
        best = max(
            candidates, key=lambda boundary: boundary.log_prior + scores @ boundary.compute_mask(sample)
        )
        # Take the contrast among the rows that satisfy the region's other conditions. The rest score 0.
        points, is_inside = sample.features.standardized[scores != 0], best.compute_mask(sample)[scores != 0]
        if is_inside.all() or not is_inside.any():
            return best
        return replace(best, contrast=points[is_inside].mean(axis=0) - points.mean(axis=0))

    def _fit_coefficients(
        self, sample: TrainingSample, scores: Floats, feature_indices: Ints, degrees_of_freedom: float
    ) -> "BoundaryCondition":
        """Refit `theta` on `feature_indices` alone, starting from this boundary.

        It maximizes `sum(log(1 - m + m * exp(score)))` plus a normal log prior, with `m = logistic(logit)`.
        """
        feature_count, is_inside = len(self.contrast), self.compute_mask(sample)
        is_dense = len(feature_indices) == feature_count
        shared_curvature_index = [2 * feature_count] if is_dense else []
        active = np.r_[
            feature_indices, feature_count + feature_indices, shared_curvature_index, 2 * feature_count + 1
        ].astype(int)
        curvature_std = CURVATURE_PRIOR_STD if is_dense else SLOPE_PRIOR_STD
        prior_stds = np.repeat(
            [SLOPE_PRIOR_STD, curvature_std, SLOPE_PRIOR_STD, INTERCEPT_PRIOR_STD],
            [feature_count, feature_count, 1, 1],
        )
        design = _build_design_matrix(sample) if is_dense else _build_design_matrix(sample)[active]
        precision = (prior_stds[active] ** -2.0).astype(np.float32)
        scored_rows = np.flatnonzero(scores)  # the region's other conditions may leave few
        scored_design = design.take(scored_rows, axis=1)
        excess_ratios = np.expm1(scores[scored_rows].clip(-MAX_ROW_SCORE, MAX_ROW_SCORE)).astype(np.float32)

        def compute_loss_and_gradient(theta: Floats) -> tuple[float, Floats]:
            membership = logistic(theta @ scored_design)
            likelihood = 1 + membership * excess_ratios
            gradient = scored_design @ ((likelihood - 1) * (1 - membership) / likelihood)
            loss = precision @ np.square(theta, dtype=float) / 2 - np.log(likelihood).sum()
            return float(loss), precision * theta - gradient

        initial, theta = self.theta[active], np.zeros_like(self.theta)
        if not is_dense:  # set the intercept so that as many rows are inside as before
            initial[-1] -= np.sort(initial @ design)[max(int((~is_inside).sum()) - 1, 0)]
        hessian_diagonal = 0.05 * sum_squares(design.compress(is_inside, axis=1), axis=1) + precision + 1
        theta[active] = minimize_lbfgs(
            compute_loss_and_gradient, initial, 1 / hessian_diagonal, 50, tolerance=2e-4
        )
        membership = logistic(theta[active] @ design)
        contrast = membership @ sample.features.standardized / (membership.sum() + 1e-9)
        return replace(self, theta=theta, contrast=contrast, degrees_of_freedom=degrees_of_freedom)

    @cached_property
    def _column_clauses(self) -> dict[str, str]:
        """A clause such as "age is high" for each of the columns with the largest contrast."""
        clauses: dict[str, str] = {}
        magnitudes = np.abs(self.contrast)
        for index in np.argsort(-magnitudes, kind="stable"):
            (name, level), is_high = self.feature_names[index], self.contrast[index] > 0
            if (
                name
                and len(clauses) < MAX_DESCRIBED_COLUMNS
                and magnitudes[index] > MIN_RELATIVE_CONTRAST * magnitudes.max()
            ):
                if level is None:
                    value = "high" if is_high else "low"
                else:
                    value = ("" if is_high else "not ") + quote_value(level)
                clauses.setdefault(name, f"{name} is {value}")
        return clauses

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._column_clauses)

    def describe(self) -> str:
        clauses = list(self._column_clauses.values())
        embedding_clause = "rows are alike in their vectors or texts"
        if not clauses:
            return embedding_clause
        embedding_contrast = self.contrast[[not name for name, _ in self.feature_names]]
        if np.linalg.norm(embedding_contrast) > MIN_RELATIVE_CONTRAST * np.abs(self.contrast).max():
            clauses.append(embedding_clause)
        return f"{format_list(clauses)}, taken together{' with the other columns' * (len(clauses) == 1)}"


def _build_design_matrix(batch: FeatureBatch) -> Floats:
    """Return the terms that `theta` multiplies, of shape (2 * features + 2, rows), cached on `batch`."""

    def stack_terms() -> Floats:
        points = np.ascontiguousarray(batch.features.standardized.T)
        squared = np.square(points)
        return np.vstack([points, 1 - squared, -squared.sum(axis=0), np.ones(len(batch), np.float32)])

    return batch.get_or_compute(BoundaryCondition, stack_terms)


def _build_sphere(sample: TrainingSample, center: Floats, squared_radius: float) -> BoundaryCondition:
    """Return the boundary `|z - center| ** 2 < squared_radius`, with a logit of 6 at the center."""
    squared_radius = min(squared_radius, 4.0 * len(center) + float(center @ center)) + 1e-6
    theta = np.concatenate([2 * center, 0 * center, [1, squared_radius - center @ center]])
    theta = theta * (6 / squared_radius)
    return BoundaryCondition(theta.astype(np.float32), tuple(sample.encoder.standardized_names), center)


def build_neighborhood(sample: TrainingSample, row: int, fraction: float) -> BoundaryCondition:
    """Return the sphere around `row` that contains `fraction` of the sample."""
    points = sample.features.standardized
    squared_distances = compute_squared_distances(points, points[[row]])
    return _build_sphere(sample, points[row], float(np.quantile(squared_distances, fraction)))


def build_scanner(sample: TrainingSample, surprise: Floats) -> Scanner:
    """Return a scanner over the radii of spheres around rows with a high `surprise`.

    Half the centers are the top trusted rows, and half are spread over the top rows of the whole sample.
    """
    points = sample.features.standardized
    trusted_seeds = np.argsort(-surprise * (sample.confidence > 0), kind="stable")[: SEED_ROW_COUNT // 2]
    other_seeds = np.argsort(-surprise, kind="stable")[: 10 * SEED_ROW_COUNT : 20]
    centers = points[np.union1d(trusted_seeds, other_seeds)]
    # `IntervalScanner` adds the edge's log prior itself.
    log_priors = np.full(len(centers), _build_sphere(sample, centers[0], 1).log_prior - PRIORS.edge_log_prior)
    return IntervalScanner(
        compute_squared_distances(points, centers).T,
        log_priors,
        lambda index, _, squared_radius: _build_sphere(sample, centers[index], squared_radius),
        is_two_sided=False,
    )
