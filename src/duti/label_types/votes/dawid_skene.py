"""The Dawid-Skene model, with log-linear confusion matrices.

Each item has a latent class `t`, with prior `p(t) = softmax(class_logits)`. Given `t`, votes are independent,
and annotator `a` gives the label `g` with probability `c(g | t, a)`:

    log c(g | t, a) = (accuracy + skill[a]) [g = t] + crowd_confusion[t, g] + label_bias[g, a]
                      + annotator_confusion[t, g, a] - log Z[t, a]

    likelihood = product over items of  sum_t p(t) (p(t | x) / p(t)) product over votes of c(g | t, a) ** k

`Z` normalizes over `g`, `x` is the item's features, and `k` is the vote's weight. The priors shrink all terms
but `accuracy` toward 0, so an annotator with few votes resembles the crowd's typical one. The fit is the MAP
estimate, by L-BFGS.

A "pair" is an (annotator, label) combination that occurs in the votes. Arrays run over pairs, not over all
combinations, because most annotators never use most labels.

Dawid and Skene (1979), "Maximum Likelihood Estimation of Observer Error-Rates Using the EM Algorithm".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from duti.label_types.votes.base import Votes
from duti.label_types.votes.labeling_functions import compute_labeling_function_weights
from duti.learners.linear_model import minimize_lbfgs
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints, Mask, sum_by_group
from duti.utils.threads import single_threaded_blas

MAX_ITERATIONS = 60
CONVERGENCE_TOLERANCE = 3e-5
MIN_LABELING_FUNCTION_NATS = 1.0  # a single-label annotator with a lower weight is uninformative
MAX_ABS_PARAMETER = 12.0  # keeps the likelihood finite during a line search
# Each parameter's prior is Student's t, given as (scale, degrees of freedom). The heavy tails let a few
# classes be very similar, and let an annotator swap two.
PARAMETER_PRIORS = {
    "class_logits": (3.0, 30.0),
    "accuracy": (3.0, 30.0),
    "crowd_confusion": (0.3, 5.0),
    "skill": (1.0, 30.0),
    "label_bias": (0.7, 30.0),
    "annotator_confusion": (0.3, 5.0),
}


class DawidSkeneParameters(NamedTuple):
    """The model's parameters, or arrays of the same shapes, such as the gradient."""

    class_logits: Floats  # shape (classes, 1)
    accuracy: Floats  # shape (1,)
    crowd_confusion: Floats  # shape (classes, classes)
    skill: Floats  # shape (annotators,)
    label_bias: Floats  # shape (classes, annotators)
    annotator_confusion: Floats  # shape (classes, frequent pairs); 0 for the other pairs


@dataclass(frozen=True, eq=False)
class DawidSkeneFit:
    """The quantities that follow from one value of the parameters."""

    pair_index: Ints  # shape (votes,)
    pair_log_likelihood: Floats  # log c(g | t, a), shape (classes, pairs)
    item_log_likelihood: Floats  # its weighted sum over each item's votes, shape (classes, items)
    class_log_prior: Floats  # shape (classes, 1)
    confusion: Floats  # pooled over all annotators, shape (true class, label)
    recall: Floats  # c(t | t, a), shape (classes, annotators)
    is_labeling_function: Mask  # shape (annotators,): uses a single label, and is informative


def clamp_to_gold(probabilities: Floats, gold: Floats) -> Floats:
    """Make the gold items' columns of `probabilities`, of shape (classes, items), one-hot, in place."""
    gold_items = np.flatnonzero(~np.isnan(gold))
    probabilities[:, gold_items] = np.arange(len(probabilities))[:, None] == gold[gold_items]
    return probabilities


class DawidSkeneLikelihood:
    """The marginal log likelihood of all votes. The first axis of a 2-D array is the true class."""

    def __init__(self, votes: Votes, feature_log_ratio: Floats) -> None:
        class_count = len(feature_log_ratio)
        pair_codes = votes.annotator * class_count + votes.label.astype(np.intp)
        code_counts = np.bincount(pair_codes, minlength=votes.annotator_count * class_count)
        self.label_counts = code_counts.reshape(-1, class_count).T  # shape (labels, annotators)
        self.pair_annotator, self.pair_label = np.nonzero(self.label_counts.T)
        self.pair_index = ((self.label_counts.T > 0).cumsum() - 1)[pair_codes]
        self.item_pair_counts = sparse.csr_array(
            (votes.weights.astype(np.float32), (votes.item, self.pair_index)),
            (len(votes.gold), len(self.pair_annotator)),
        )
        # Only a pair with at least as many votes as there are classes gets `annotator_confusion` parameters.
        pair_counts = self.label_counts[self.pair_label, self.pair_annotator]
        self.frequent_pairs = np.flatnonzero(pair_counts >= class_count)
        self._fixed_weights = compute_labeling_function_weights(votes, self.label_counts)
        self._is_correct = np.arange(class_count)[:, None] == self.pair_label
        majority_logits = self.sum_by_item(2.0 * self._is_correct) + feature_log_ratio
        self.majority_posterior = clamp_to_gold(softmax(majority_logits, axis=0), votes.gold)
        self._logit_offsets = feature_log_ratio.astype(np.float32)
        gold_one_hot = self.majority_posterior[:, votes.gold_items]
        self._logit_offsets[:, votes.gold_items] = np.where(gold_one_hot, 0, -1e6)

    def sum_by_item(self, pair_values: Floats) -> Floats:
        """Sum `pair_values`, of shape (classes, pairs), over each item's votes, to shape (classes, items)."""
        return np.ascontiguousarray((self.item_pair_counts @ pair_values.T.astype(np.float32)).T)

    def compute_expected_counts(self, posterior: Floats) -> Floats:
        """Return each pair's expected number of votes on items of each class, shape (classes, pairs)."""
        return (self.item_pair_counts.T @ posterior.T).T.astype(float)

    def __call__(self, params: DawidSkeneParameters) -> tuple[float, DawidSkeneParameters, DawidSkeneFit]:
        """Return the log likelihood, its gradient and the fit at `params`."""
        annotator, label, frequent = self.pair_annotator, self.pair_label, self.frequent_pairs
        fixed_pairs = np.flatnonzero(~np.isnan(self._fixed_weights[annotator]))
        class_count, annotator_count = params.label_bias.shape

        # c(g | t, a) = weight / normalizer. Apart from `skill` and `annotator_confusion`, the normalizer is a
        # matrix product, so no array of shape (classes, classes, annotators) is needed.
        crowd_factor = np.exp(params.crowd_confusion + params.accuracy * np.eye(class_count))
        bias_factor = np.exp(params.label_bias)
        off_diagonal = crowd_factor * (1 - np.eye(class_count))
        diagonal = np.diag(crowd_factor)[:, None] * bias_factor * np.exp(params.skill)
        error_weight = crowd_factor[:, label] * bias_factor[label, annotator]
        weight = np.where(self._is_correct, diagonal[label, annotator], error_weight)
        excess = weight[:, frequent] * np.expm1(params.annotator_confusion)
        weight[:, frequent] += excess
        total_excess = sum_by_group(excess, annotator[frequent], annotator_count)
        normalizer = off_diagonal @ bias_factor + diagonal + total_excess
        pair_log_likelihood = np.log(weight / normalizer[:, annotator])
        pair_log_likelihood[:, fixed_pairs] = (
            self._is_correct[:, fixed_pairs] * self._fixed_weights[annotator[fixed_pairs]]
        )

        class_prior = softmax(params.class_logits, axis=0)
        class_log_prior = np.log(class_prior).astype(np.float32)
        item_log_likelihood = self.sum_by_item(pair_log_likelihood)
        logits = item_log_likelihood + class_log_prior + self._logit_offsets
        posterior = softmax(logits, axis=0)
        log_likelihood = (logits.max(axis=0) - np.log(posterior.max(axis=0))).sum(dtype=float)  # logsumexp

        # A parameter's gradient is the count of the votes that it favors, minus the count that `c` predicts.
        counts = self.compute_expected_counts(posterior)
        pooled_confusion = sum_by_group(counts, label, class_count) + 2 / class_count + np.eye(class_count)
        pooled_confusion /= pooled_confusion.sum(axis=1, keepdims=True)
        counts[:, fixed_pairs] = 0
        count_per_weight = sum_by_group(counts, annotator, annotator_count) / normalizer
        frequent_count_per_weight = count_per_weight[:, annotator[frequent]]
        annotator_confusion_gradient = counts[:, frequent] - frequent_count_per_weight * weight[:, frequent]
        counts[:, frequent] -= frequent_count_per_weight * excess
        predicted_correct = count_per_weight * diagonal
        crowd_confusion_gradient = (
            sum_by_group(counts, label, class_count)
            - off_diagonal * (count_per_weight @ bias_factor.T)
            - np.diag(predicted_correct.sum(axis=1))
        )
        correct_index = label, np.arange(len(annotator))
        correct_counts = sum_by_group(counts[correct_index], annotator, annotator_count)
        skill_gradient = correct_counts - predicted_correct.sum(axis=0)
        label_bias_gradient = -bias_factor * (off_diagonal.T @ count_per_weight) - predicted_correct
        label_bias_gradient[label, annotator] += counts.sum(axis=0)
        gradient = DawidSkeneParameters(
            class_logits=posterior.sum(axis=1, keepdims=True, dtype=float) - class_prior * posterior.shape[1],
            accuracy=skill_gradient.sum(keepdims=True),
            crowd_confusion=crowd_confusion_gradient,
            skill=skill_gradient,
            label_bias=label_bias_gradient,
            annotator_confusion=annotator_confusion_gradient,
        )

        diagonal[label, annotator] = weight[correct_index]  # now with `annotator_confusion`
        fit = DawidSkeneFit(
            self.pair_index,
            pair_log_likelihood,
            item_log_likelihood,
            class_log_prior,
            pooled_confusion,
            recall=(diagonal / normalizer).clip(0, 1),
            is_labeling_function=self._fixed_weights > MIN_LABELING_FUNCTION_NATS,
        )
        return log_likelihood, gradient, fit

    def initialize_parameters(self) -> tuple[DawidSkeneParameters, DawidSkeneParameters]:
        """Return parameters that approximate a majority vote, and a rough diagonal of the Hessian there."""
        class_count, annotator_count = self.label_counts.shape
        counts = self.compute_expected_counts(self.majority_posterior)
        item_counts = self.majority_posterior.sum(axis=1, keepdims=True, dtype=float) + 1
        vote_counts = self.label_counts.sum(axis=0)
        annotator_totals = sum_by_group(counts, self.pair_annotator, annotator_count)
        count_variance = counts * (1 - counts / (annotator_totals[:, self.pair_annotator] + 1))
        curvature = DawidSkeneParameters(
            class_logits=item_counts / 2,
            accuracy=vote_counts.sum(keepdims=True) / 6,
            crowd_confusion=sum_by_group(count_variance, self.pair_label, class_count),
            skill=vote_counts / 6,
            label_bias=self.label_counts / 3,
            annotator_confusion=count_variance[:, self.frequent_pairs],
        )
        zeros = DawidSkeneParameters(*(np.zeros(array.shape) for array in curvature))
        initial = zeros._replace(
            class_logits=np.log(item_counts / item_counts.mean()), accuracy=np.log([2.0 * class_count])
        )
        return initial, curvature


@single_threaded_blas
def fit_dawid_skene(votes: Votes, feature_log_ratio: Floats) -> DawidSkeneFit:
    """Return the MAP fit. `feature_log_ratio` is `log(p(t | x) / p(t))`, with shape (classes, items)."""
    likelihood = DawidSkeneLikelihood(votes, feature_log_ratio)
    initial, curvature = likelihood.initialize_parameters()
    sizes = [array.size for array in initial]
    scales, degrees_of_freedom = zip(*(PARAMETER_PRIORS[name] for name in initial._fields), strict=True)
    prior_scale, prior_df = np.repeat(scales, sizes), np.repeat(degrees_of_freedom, sizes)

    def flatten(params: DawidSkeneParameters) -> Floats:
        return np.concatenate(params, axis=None)

    def unflatten(theta: Floats) -> DawidSkeneParameters:
        chunks = np.split(theta.clip(-MAX_ABS_PARAMETER, MAX_ABS_PARAMETER), np.cumsum(sizes[:-1]))
        return DawidSkeneParameters(
            *(chunk.reshape(array.shape) for chunk, array in zip(chunks, initial, strict=True))
        )

    def compute_objective(theta: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior and its gradient."""
        log_likelihood, gradient, _ = likelihood(unflatten(theta))
        squared_width = prior_df * prior_scale**2
        penalty = (prior_df + 1) @ np.log1p(theta**2 / squared_width) / 2
        penalty_gradient = (prior_df + 1) * theta / (squared_width + theta**2)
        return float(penalty - log_likelihood), penalty_gradient - flatten(gradient)

    # Divided by 3 because each vote acts on three or more parameters.
    preconditioner = 1 / (flatten(curvature) + prior_scale**-2) / 3
    theta = minimize_lbfgs(
        compute_objective, flatten(initial), preconditioner, MAX_ITERATIONS, CONVERGENCE_TOLERANCE
    )
    return likelihood(unflatten(theta))[2]
