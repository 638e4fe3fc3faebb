"""The conditional random field that learns, from verified sentences, how given tags differ from true ones.

The score of the true tag y for token t, whose given tag is g, is

    baseline[t, y] + sum_c effects[g, y, c] (z_t . W_c + sum_j evidence[t, y, j] V_jc)

`effects` are indicators that tags share: the kind of error that turns y into g, y itself, its type and its
prefix. z_t are the token's features, and `evidence` are other models' log odds of y against g. All parameters
have Gaussian priors around 0, so with few verified sentences the posterior is that of the baseline.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duti.label_types.tokens.model.chain import Chain
from duti.label_types.tokens.scheme import TagScheme
from duti.learners.linear_model import minimize_lbfgs
from duti.utils.arrays import Floats, Ints, Matrix

KIND_COUNT = 5  # the leading effects: any error, a miss, a spurious tag, a wrong boundary and a wrong type
# The standard deviations of the priors, in log odds.
EVIDENCE_STD = 0.3
TRANSITION_STD = 0.3
PERSISTENCE_STD = 0.3
# The fit's errors are correlated along a span, so they add up to false certainty in a long edit. Each token
# of an edit but the first therefore costs this much more in predictions than in the fit.
LONG_EDIT_PENALTY = 0.5
TYPICAL_CURVATURE = 0.02  # of the loss in a token's score; for preconditioning
MAX_STEPS = 50


def build_effects(scheme: TagScheme, outside_code: int) -> Floats:
    """Return the indicators, shape (tags + 1, tags, effects). The last given tag is for having none."""
    codes = np.arange(len(scheme.tags))
    given, true = codes[:, None], codes[None]
    is_wrong, is_same_type = given != true, scheme.type_indices[given] == scheme.type_indices[true]
    is_miss, is_spurious = is_wrong & (given == outside_code), is_wrong & (true == outside_code)
    is_wrong_type = ~is_same_type & ~is_miss & ~is_spurious
    kinds = np.stack([is_wrong, is_miss, is_spurious, is_wrong & is_same_type, is_wrong_type], axis=-1)
    kinds = np.concatenate([kinds, np.zeros_like(kinds[:1])])
    attributes = [codes]
    if scheme.has_spans:
        attributes += [scheme.type_indices, np.array([scheme.split_tag(tag)[0] for tag in scheme.tags])]
    tag_effects = np.hstack([values[:, None] == np.unique(values) for values in attributes])
    return np.concatenate([kinds, np.stack([tag_effects] * len(kinds))], axis=-1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Correction:
    """The parameters, each divided by the standard deviation of its prior."""

    persistence: Floats  # shape (1,)
    transitions: Floats
    evidence_weights: Floats
    vector_weights: Floats
    feature_weights: Floats

    def to_vector(self) -> Floats:
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def with_vector(self, theta: Floats) -> "Correction":
        """Invert `to_vector`."""
        parts = list(vars(self).values())
        values = np.split(theta.astype(np.float32), np.cumsum([part.size for part in parts[:-1]]))
        return Correction(*(value.reshape(part.shape) for value, part in zip(values, parts, strict=True)))


@dataclass(frozen=True, eq=False)
class CorrectionInputs:
    """What the field sees of some sentences."""

    chain: Chain
    effects: Floats  # from `build_effects`
    base_transitions: Floats  # 0 where the scheme allows a transition, and otherwise -inf
    baseline: Floats  # shape (tokens, tags)
    evidence: Floats  # shape (tokens, tags, models)
    # z. Each column is scaled by the standard deviation of its weights' prior.
    features: Matrix  # sparse, shape (tokens, columns)
    vectors: Floats  # shape (tokens, dimensions)

    @cached_property
    def _token_effects(self) -> Floats:
        return self.effects[self.chain.given]

    def compute_potentials(self, correction: Correction | None) -> tuple[Floats, Floats, float]:
        """Return the arguments of `Chain.compute_posterior`."""
        if correction is None:
            return self.baseline, self.base_transitions, 0.0
        effects = self._token_effects
        effect_scores = self.features @ correction.feature_weights + self.vectors @ correction.vector_weights
        slopes = (self.effects[..., :KIND_COUNT] @ (EVIDENCE_STD * correction.evidence_weights.T))[
            self.chain.given
        ]
        scores = (effects @ effect_scores[..., None])[..., 0] + np.einsum(
            "tyj,tyj->ty", slopes, self.evidence
        )
        transitions = self.base_transitions + TRANSITION_STD * correction.transitions
        return self.baseline + scores, transitions, PERSISTENCE_STD * float(correction.persistence[0])

    def fit_correction(self, true_tags: Ints) -> Correction:
        """Return the parameters with the highest posterior density, given the valid `true_tags`."""
        columns = np.unique(self.features.indices)  # the weights of all other columns stay 0
        compact = replace(self, features=self.features[:, columns])
        curvature = compact._estimate_curvature()
        is_true = np.eye(self.baseline.shape[1])[true_tags]
        observed = self.chain.compute_posterior(
            np.where(is_true, 0, -np.inf), np.zeros_like(self.base_transitions), 0
        )

        def evaluate_objective(theta: Floats) -> tuple[float, Floats]:
            potentials = compact.compute_potentials(curvature.with_vector(theta))
            posterior = self.chain.compute_posterior(*potentials)
            loss = (posterior.log_partition - self.chain.compute_scores(true_tags, *potentials)).sum()
            slopes, effects = (posterior.marginals - is_true).astype(np.float32), compact._token_effects
            effect_slopes = (slopes[:, None] @ effects)[:, 0]
            kind_slopes = (slopes[..., None] * effects[..., :KIND_COUNT]).reshape(-1, KIND_COUNT)
            gradient = Correction(
                PERSISTENCE_STD * np.array([posterior.persistence_count - observed.persistence_count]),
                TRANSITION_STD * (posterior.transition_counts - observed.transition_counts),
                EVIDENCE_STD * self.evidence.reshape(len(kind_slopes), -1).T @ kind_slopes,
                self.vectors.T @ effect_slopes,
                compact.features.T @ effect_slopes,
            )
            return float(loss + theta @ theta / 2), theta + gradient.to_vector()

        preconditioner = 1 / (1 + TYPICAL_CURVATURE * curvature.to_vector())
        theta = minimize_lbfgs(evaluate_objective, np.zeros_like(preconditioner), preconditioner, MAX_STEPS)
        fitted = curvature.with_vector(theta)
        feature_weights = np.zeros((self.features.shape[1], self.effects.shape[2]), np.float32)
        feature_weights[columns] = fitted.feature_weights
        persistence = fitted.persistence - LONG_EDIT_PENALTY / PERSISTENCE_STD
        return replace(fitted, persistence=persistence, feature_weights=feature_weights)

    def _estimate_curvature(self) -> Correction:
        """Return the sum over the tokens of each parameter's squared input, roughly."""
        (token_count, tag_count), ones = self.baseline.shape, np.ones(self.effects.shape[2])
        return Correction(
            np.array([PERSISTENCE_STD**2 * token_count]),
            np.full(self.base_transitions.shape, TRANSITION_STD**2 * token_count / tag_count),
            np.full((self.evidence.shape[2], KIND_COUNT), 10 * EVIDENCE_STD**2 * token_count),
            np.outer(np.square(self.vectors).sum(axis=0), ones),
            np.outer(self.features.power(2).sum(axis=0), ones),
        )
