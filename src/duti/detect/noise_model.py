"""The generative model of the given labels, and its posterior for each row.

A row draws its true label from `p(t | x)`, and its given label from one mixture component `k`: no change
(k = 0), a pattern's change, or a background noise change. The marginal likelihood of a component is

    m_k = sum_t p(t | x) c_k(g | t)

With `pi_k` the row's prior of no change or of pattern `k`, and `a_j` the apparent rate of noise change `j`,

    p(g | x) = (1 - sum_j a_j) * sum_k pi_k m_k  +  sum_j a_j m_j
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duti.data.features.batch import FeatureBatch
from duti.detect.background_noise import BackgroundNoise
from duti.detect.label_models.base import LabelDistribution, LabelModel, MixtureComponents
from duti.detect.likelihood import IntervalLikelihood, Likelihood
from duti.detect.pattern import FittedPattern
from duti.utils.arrays import Floats, Ints

EPSILON = 1e-200  # avoids 0 / 0 for a label that is impossible under some component


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """A model of the true labels, with the patterns and the background noise that corrupted them."""

    label_model: LabelModel
    patterns: tuple[FittedPattern, ...]  # where regions overlap, the later pattern takes precedence
    background_noise: BackgroundNoise

    def compute_posterior(self, batch: FeatureBatch) -> "Posterior":
        """Evaluate every mixture component on `batch`."""
        prediction = self.label_model(batch)
        changes = [*(pattern.change for pattern in self.patterns), *self.background_noise.changes]
        likelihoods = [
            IntervalLikelihood.from_point(batch.label),
            *(change.compute_likelihood(batch, prediction) for change in changes),
        ]
        marginals = np.array([prediction.integrate(each) for each in likelihoods], float) + EPSILON
        priors = compute_component_priors(self.patterns, batch)
        return Posterior(self, batch, prediction, likelihoods, marginals, priors)


def compute_component_priors(
    patterns: Sequence[FittedPattern],
    batch: FeatureBatch,
    use_stated_regions: bool = False,
    last_is_benign: bool = False,
) -> Floats:
    """Return `pi`, each row's prior of no change and of each pattern, with shape (1 + patterns, rows).

    `use_stated_regions` treats each pattern's most probable region as certain. Bugs affect training rows
    only; with `last_is_benign`, the last pattern is a real difference and affects outside rows too.
    """
    remaining, priors = np.ones(len(batch), np.float32), list[Floats]()
    for pattern in reversed(patterns):
        region = pattern.region
        membership = region.compute_mask(batch) if use_stated_regions else pattern.compute_membership(batch)
        outside_membership = region.compute_outside_membership(batch) if last_is_benign and not priors else 0
        in_region = np.where(batch.is_labeled, membership, outside_membership).astype(np.float32)
        priors.append(remaining * in_region * np.float32(pattern.affected_fraction))
        remaining -= priors[-1]
    return np.array([remaining, *reversed(priors)])


def compute_alteration_probabilities(
    likelihoods: Sequence[Likelihood], marginal_likelihoods: Floats, batch: FeatureBatch
) -> Floats:
    """Return `P(t != g | x, g, k) = 1 - c_k(g | g) m_0 / m_k`, with shape (components, rows).

    Component 0 must be no change.
    """
    unaltered = np.array([likelihood.evaluate(batch.label) for likelihood in likelihoods])
    return np.clip(1 - unaltered * marginal_likelihoods[0] / marginal_likelihoods, 0, 1)


def compute_undetectable_error_probability(
    unchanged_likelihood: Floats, prediction: LabelDistribution, batch: FeatureBatch
) -> Floats:
    """Return `P(t != g)` for rows that an undetectable error affected. `unchanged_likelihood` is `m_0`.

    Such an error gives a plausible label, and its true label is taken to follow `(p(t | x) + p(t)) / 2`.
    """
    return 1 - np.minimum((unchanged_likelihood + prediction.compute_marginal(batch.label)) / 2, 1)


def compute_unfamiliarity(batch: FeatureBatch, label_model: LabelModel) -> Floats:
    """Return the probability that a row is too novel, or its class too unpredictable, to be called noise."""
    return 1 - (1 - batch.novelty) * label_model.get_predictability(batch.label)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A `NoiseModel` evaluated on a batch.

    Components are ordered: no change, each pattern (together, the systematic ones), each noise change.
    """

    model: NoiseModel
    batch: FeatureBatch
    prediction: LabelDistribution  # p(t | x)
    likelihoods: list[Likelihood]  # c_k(g | t)
    marginal_likelihoods: Floats  # m_k, shape (components, rows)
    component_priors: Floats  # pi_k, shape (1 + patterns, rows)

    @cached_property
    def systematic_likelihood(self) -> Floats:
        """`sum_k pi_k m_k`: the likelihood of each label without background noise."""
        return (self.component_priors * self.marginal_likelihoods[: len(self.component_priors)]).sum(axis=0)

    @cached_property
    def background_likelihood(self) -> Floats:
        """`sum_j a_j m_j`: the contribution of apparent background noise to `p(g | x)`."""
        rates = self.model.background_noise.apparent_rates
        return rates @ self.marginal_likelihoods[len(self.component_priors) :]

    @cached_property
    def total_likelihood(self) -> Floats:
        """`p(g | x)`."""
        noise_rate = self.model.background_noise.apparent_rates.sum()
        return (1 - noise_rate) * self.systematic_likelihood + self.background_likelihood

    @cached_property
    def components(self) -> MixtureComponents:
        """The components with their posterior probabilities.

        A noise change keeps only the part of its responsibility that is a real error in a familiar row. The
        systematic components share the rest.
        """
        noise, systematic_count = self.model.background_noise, len(self.component_priors)
        familiarity = 1 - compute_unfamiliarity(self.batch, self.model.label_model)
        noise_responsibilities = (
            (noise.apparent_rates * noise.error_fractions)[:, None]
            * self.marginal_likelihoods[systematic_count:]
            * (familiarity / self.total_likelihood)
        )
        systematic_responsibilities = (
            self.component_priors
            * self.marginal_likelihoods[:systematic_count]
            * ((1 - noise_responsibilities.sum(axis=0)) / self.systematic_likelihood)
        )
        responsibilities = np.vstack([systematic_responsibilities, noise_responsibilities])
        return MixtureComponents(
            self.likelihoods,
            self.marginal_likelihoods,
            responsibilities,
            self.component_priors,
            noise.apparent_rates,
        )

    @cached_property
    def error_probability_by_component(self) -> Floats:
        """`P(k, t != g | x, g)`, with shape (components, rows)."""
        return self.components.responsibilities * compute_alteration_probabilities(
            self.likelihoods, self.marginal_likelihoods, self.batch
        )

    @cached_property
    def error_probability(self) -> Floats:
        """`P(t != g | x, g)`, over all components and undetectable errors."""
        detectable = np.minimum(self.error_probability_by_component.sum(axis=0), 1)
        undetectable = self.model.background_noise.undetectable_rate * compute_undetectable_error_probability(
            self.marginal_likelihoods[0], self.prediction, self.batch
        )
        return detectable + (1 - detectable) * undetectable

    def evaluate_pattern_channel(self, rows: Ints, true_labels: Floats) -> Floats:
        """Return `sum_k pi_k c_k(g | t)` for `rows`: the channel without background noise."""
        systematic = self.likelihoods[: len(self.component_priors)]
        values = [likelihood.take(rows).evaluate(true_labels) for likelihood in systematic]
        return (self.component_priors[:, rows] * values).sum(axis=0, dtype=float)

    def evaluate_channel(self, rows: Ints, true_labels: Floats) -> Floats:
        """Return `c(g | t)` for `rows`, over all components and undetectable errors."""
        noise, noise_likelihoods = self.model.background_noise, self.likelihoods[len(self.component_priors) :]
        noise_values = [likelihood.take(rows).evaluate(true_labels) for likelihood in noise_likelihoods]
        error_rates = noise.apparent_rates * noise.error_fractions
        undetectable = noise.undetectable_rate * self.prediction.compute_marginal(self.batch.label[rows])
        return (
            (1 - error_rates.sum()) * self.evaluate_pattern_channel(rows, true_labels)
            + error_rates @ np.array(noise_values, float)
            + undetectable
        )

    def with_stated_regions(self) -> "Posterior":
        """Return the posterior for training: regions are certain, and all apparent noise is error."""
        noise = self.model.background_noise
        noise = replace(noise, error_fractions=np.ones(len(noise.error_fractions)))
        model = replace(self.model, background_noise=noise)
        priors = compute_component_priors(model.patterns, self.batch, use_stated_regions=True)
        return replace(self, model=model, component_priors=priors)
