"""The crowd model for class labels: a Dawid-Skene fit, calibrated on the gold items."""

from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import logit

from duti.data.features.batch import TrainingSample
from duti.detect.changes import remap, sentinel
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.random_label import ShuffledLabel, UniformClass
from duti.detect.label_models.classification import ClassDistribution, ClassLabelModel
from duti.label_types.votes.base import Consensus, Votes
from duti.label_types.votes.dawid_skene import DawidSkeneFit, clamp_to_gold, fit_dawid_skene
from duti.label_types.votes.dependence import discount_dependent_votes
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints, sum_by_group

# The grid and the log-normal prior of `rho`, the correlation between the votes on one item.
CORRELATION_GRID = np.geomspace(0.02, 1.5, 11)
CORRELATION_PRIOR_MEDIAN = 0.45
CORRELATION_PRIOR_LOG_STD = 0.7
# The grid and the normal prior of `w`, the weight of the features.
FEATURE_WEIGHT_GRID = np.linspace(0.2, 1.2, 6)
FEATURE_WEIGHT_PRIOR_MEAN = 0.5  # below 1, since the annotators saw much of what the features show
FEATURE_WEIGHT_PRIOR_STD = 0.3
MAX_CALIBRATION_ITEMS = 2000  # more gold items would not change `rho` or `w`
# One good vote is worth this fraction of the log likelihood ratio at the crowd's accuracy, with a minimum.
VOTE_NATS_FRACTION = 0.75
MIN_VOTE_NATS = 2.0
SHARED_ERROR_FRACTION = 0.2  # the prior fraction of an annotator's errors that the whole crowd makes
SHARED_ERROR_PRIOR_ITEMS = 10.0  # the strength of that prior, in gold items per class
EM_ITERATIONS = 16
REFERENCE_RESIDUAL_CORRELATION = 0.035  # typical of the real crowds for which the priors above are set
MIN_RELATIVE_DEPENDENCE, MAX_RELATIVE_DEPENDENCE = 0.25, 1.5  # in multiples of the reference
MAX_DEPENDENCE_ITEMS = 10_000


class ClassificationCrowdModel:
    """The posterior of each item's true class `t`, given its votes and its features `x`.

        e(s) = log p(s) + sum over the item's votes of k log c(g | s, a)    from `fit_dawid_skene`
        q(s) = softmax(e(s) / (1 + max(n - 1, 0) rho))
        p(t | votes, x)  ~  (sum_s q(s) M[s, t]) (p(t | x) / p(t)) ** w

    `s` is the apparent class: the one that the crowd perceives. `n` is the margin between the two largest
    values of `e`, in units of one good vote. Some items are hard for every annotator, so votes are
    correlated, and a margin of `n` counts as only `n / (1 + (n - 1) rho)` independent votes. `M` holds the
    errors that the whole crowd shares.

    `k` is the vote's weight from `discount_dependent_votes`, which handles dependence within groups.
    `rho` and `w` are posterior means given the gold items. The prior median of `rho` grows with the
    dependence that the votes themselves show. `feature_log_ratio` is `log(p(t | x) / p(t))`, with shape
    (classes, items).
    """

    def __init__(self, votes: Votes, feature_log_ratio: Floats) -> None:
        votes, self._dependent_groups = discount_dependent_votes(votes, len(feature_log_ratio))
        self._votes, self._feature_log_ratio = votes, feature_log_ratio
        self._fit = fit_dawid_skene(votes, feature_log_ratio)
        self._accuracy = float(np.exp(self._fit.class_log_prior[:, 0]) @ np.diag(self._fit.confusion))
        nominal_nats = float(logit(self._accuracy) + np.log(len(feature_log_ratio) - 1))
        self._vote_nats = max(MIN_VOTE_NATS, VOTE_NATS_FRACTION * nominal_nats)
        self._dependence = _estimate_relative_dependence(votes, self._fit)
        self._correlation, self._feature_weight = self._estimate_hyperparameters().tolist()

    def _temper_evidence(self, evidence: Floats, correlation: float) -> Floats:
        """Return `evidence`, of shape (classes, items), divided by `1 + max(n - 1, 0) correlation`."""
        second, first = np.partition(evidence, -2, axis=0)[-2:]
        margin_in_votes = (first - second) / self._vote_nats
        return evidence / (1 + np.maximum(margin_in_votes - 1, 0) * correlation)

    def _estimate_hyperparameters(self) -> Floats:
        """Return the posterior means of `rho` and `w` over their grids, given the gold items."""
        items = self._votes.gold_items[:MAX_CALIBRATION_ITEMS]
        evidence = self._fit.item_log_likelihood[:, items] + self._fit.class_log_prior
        log_ratio = self._feature_log_ratio[:, items]
        feature_weights = FEATURE_WEIGHT_GRID if self._feature_log_ratio.any() else [0]
        grid = np.array([*product(CORRELATION_GRID, feature_weights)])
        prior_z_scores = [
            np.log(grid[:, 0] / (CORRELATION_PRIOR_MEDIAN * self._dependence)) / CORRELATION_PRIOR_LOG_STD,
            (grid[:, 1] - FEATURE_WEIGHT_PRIOR_MEAN) / FEATURE_WEIGHT_PRIOR_STD,
        ]
        gold_index = self._votes.gold[items].astype(int), np.arange(len(items))
        posteriors = (
            softmax(self._temper_evidence(evidence, correlation) + weight * log_ratio, axis=0)
            for correlation, weight in grid
        )
        # The floor of 1e-3 keeps one wrong gold label from flattening every probability.
        log_likelihoods = np.array([np.log(p[gold_index] + 1e-3).sum() for p in posteriors], float)
        return softmax(log_likelihoods - np.square(prior_z_scores).sum(axis=0) / 2, axis=0) @ grid

    @cached_property
    def likelihood(self) -> Floats:
        """`p(votes | t)`, normalized over `t`, shape (classes, items). It excludes features and `p(t)`."""
        evidence = self._temper_evidence(self._fit.item_log_likelihood, self._correlation)
        return clamp_to_gold(softmax(evidence, axis=0), self._votes.gold)

    def _correct_shared_errors(self) -> Floats:
        """Return `sum_s q(s) M[s, t]`, shape (classes, items).

        `M`, the transition matrix from the apparent class to the true one, is fitted to the gold items by EM.
        Its prior puts the errors between the classes that individual annotators confuse.
        """
        votes, items, fit = self._votes, self._votes.gold_items, self._fit
        evidence = fit.item_log_likelihood + fit.class_log_prior
        apparent = softmax(self._temper_evidence(evidence, self._correlation), axis=0)
        gold, identity = votes.gold[items].astype(np.intp), np.eye(len(apparent))
        similarity = (fit.confusion + fit.confusion.T) * (1 - identity)
        error_rate = SHARED_ERROR_FRACTION * min(self._dependence, 1) * (1 - self._accuracy)
        prior = (1 - error_rate) * identity + error_rate * similarity / similarity.sum(axis=1, keepdims=True)
        transition = prior
        for _ in range(EM_ITERATIONS):
            joint = apparent[:, items] * transition[:, gold] + 1e-30
            responsibilities = joint / joint.sum(axis=0)
            counts = sum_by_group(responsibilities, gold, len(identity)) + SHARED_ERROR_PRIOR_ITEMS * prior
            transition = counts / counts.sum(axis=1, keepdims=True)
        return transition.T @ apparent

    @cached_property
    def _posterior(self) -> Floats:
        """`p(t | votes, x)`, shape (classes, items)."""
        unnormalized = self._correct_shared_errors() * np.exp(self._feature_weight * self._feature_log_ratio)
        return clamp_to_gold(unnormalized / unnormalized.sum(axis=0), self._votes.gold)

    @cached_property
    def consensus(self) -> Consensus:
        votes, posterior = self._votes, self._posterior
        error_probability = 1 - posterior[votes.label.astype(np.intp), votes.item]
        label, probability = posterior.argmax(axis=0).astype(float), posterior.max(axis=0)
        return Consensus(label, probability, error_probability, dependent_groups=self._dependent_groups)

    def predict_votes(self, vote_indices: Ints) -> ClassDistribution:
        """Return a typical annotator's label distribution for each vote, given its item's other votes."""
        items, fit = self._votes.item[vote_indices], self._fit
        vote_weights = self._votes.weights[vote_indices]
        leave_one_out_evidence = (
            fit.item_log_likelihood[:, items]
            + fit.class_log_prior
            - fit.pair_log_likelihood[:, fit.pair_index[vote_indices]] * vote_weights
        )
        logits = (
            self._temper_evidence(leave_one_out_evidence, self._correlation)
            + self._feature_weight * self._feature_log_ratio[:, items]
        )
        posterior = clamp_to_gold(softmax(logits, axis=0), self._votes.gold[items])
        label_frequencies = np.exp(fit.class_log_prior[:, 0]) @ fit.confusion
        label_model = ClassLabelModel(label_frequencies, shape_weights=np.ones(1, np.float32))
        return ClassDistribution(label_model, (fit.confusion.T @ posterior)[None])

    @property
    def surprisal(self) -> Floats:
        """`-log p(vote)` under the pooled confusion matrix; 0 for a labeling function's fixed label."""
        votes, fit = self._votes, self._fit
        surprisal = -np.log(fit.confusion.T @ self._posterior)[votes.label.astype(np.intp), votes.item]
        return np.where(fit.is_labeling_function[votes.annotator], 0, surprisal)

    def compute_baseline_likelihood(self, vote_indices: Ints) -> Floats:
        labels = self._votes.label[vote_indices].astype(np.intp)
        return self.predict_votes(vote_indices).probabilities[labels, np.arange(len(vote_indices))]

    def compute_change_likelihoods(self, vote_indices: Ints, sample: TrainingSample) -> dict[Change, Floats]:
        baseline = self.predict_votes(vote_indices)
        context = ProposalContext(sample, baseline, sample.is_labeled, np.zeros(0, int))
        changes = [
            *remap.propose_changes(context),
            *sentinel.propose_changes(context),
            ShuffledLabel(),
            UniformClass(len(self._feature_log_ratio)),
        ]
        return {change: baseline.integrate(change.compute_likelihood(sample, baseline)) for change in changes}


def _estimate_relative_dependence(votes: Votes, fit: DawidSkeneFit) -> float:
    """Return the dependence between the votes on one item, in multiples of REFERENCE_RESIDUAL_CORRELATION.

    A vote's residual is `[g = t] - c(t | t, a)`, and the model takes residuals to be uncorrelated. The
    estimate is their correlation within items, plus one standard error. Discounted votes are excluded.
    """
    subset = votes.take((votes.item < MAX_DEPENDENCE_ITEMS) & (votes.weights == 1))
    subset = replace(subset, gold=votes.gold[:MAX_DEPENDENCE_ITEMS])
    vote_counts = subset.item_vote_counts
    # With about two votes per item, dependence cannot be distinguished from lower accuracy.
    if fit.is_labeling_function.any() or vote_counts @ vote_counts <= 2.5 * len(subset.item):
        return 1.0
    evidence = fit.item_log_likelihood[:, :MAX_DEPENDENCE_ITEMS] + fit.class_log_prior
    posterior = clamp_to_gold(softmax(evidence, axis=0), subset.gold)
    recall = fit.recall[:, subset.annotator]

    def sum_pair_products(values: Floats) -> Floats:
        """Return each item's expected sum of `values[i] * values[j]` over pairs of different votes."""
        return (posterior * (subset.sum_by_item(values) ** 2 - subset.sum_by_item(values**2))).sum(axis=0)

    covariances = sum_pair_products((np.arange(len(posterior))[:, None] == subset.label) - recall)
    normalizer = sum_pair_products(np.sqrt(recall * (1 - recall))).sum()
    correlation = (covariances.sum() + np.linalg.norm(covariances)) / normalizer
    dependence = correlation / REFERENCE_RESIDUAL_CORRELATION
    return float(np.clip(dependence, MIN_RELATIVE_DEPENDENCE, MAX_RELATIVE_DEPENDENCE))
