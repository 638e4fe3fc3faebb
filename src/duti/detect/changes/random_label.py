"""Changes in which the given label is independent of the true one, conditional on the features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS

MAX_TREE_LEAVES = 6  # of a `HeuristicLabel`
MIN_TREE_ACCURACY = 0.9  # on the region's given labels
MIN_TREE_ROWS = 60  # with fewer, some tree fits by coincidence
MAX_TREE_ROWS = 1500  # more only take time


@dataclass(frozen=True)
class ShuffledLabel(Change):
    """The label of a random row: `c(g | t) = p(g)`, the marginal probability."""

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(prediction.compute_marginal(batch.label))

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} was guessed, or belongs to other rows", RELABEL_ADVICE


@dataclass(frozen=True)
class UniformClass(Change):
    """A uniformly random class: `c(g | t) = 1 / class_count`."""

    class_count: int

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(np.full(len(batch), 1 / self.class_count))

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} was picked at random", RELABEL_ADVICE


@dataclass(frozen=True)
class ResampledLabel(Change):
    """A new draw from the label model: `c(g | t) = p(g | x)`. Only verified rows can reveal it."""

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        given_probability = prediction.integrate(IntervalLikelihood.from_point(batch.label))
        return IntervalLikelihood.from_constant(given_probability)

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} was estimated, or belongs to similar rows", RELABEL_ADVICE


@dataclass(frozen=True)
class HeuristicLabel(Change):
    """The output of a heuristic or a weak model, represented as a small decision tree.

    `c(g | t) = (n_g + p(g)) / (n + 1)`, where the row's leaf has `n` training rows, `n_g` with label `g`.
    """

    tree: Any  # a fitted DecisionTreeClassifier

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        leaves = self.tree.apply(batch.features.covariates)
        is_given_class = self.tree.classes_ == batch.label[:, None]
        class_fractions = self.tree.tree_.value[leaves, 0]
        leaf_sizes = self.tree.tree_.n_node_samples[leaves]
        given_counts = (class_fractions * is_given_class).sum(axis=1) * leaf_sizes
        return IntervalLikelihood.from_constant(
            (given_counts + prediction.compute_marginal(batch.label)) / (leaf_sizes + 1)
        )

    @property
    def log_prior(self) -> float:
        split_log_prior = PRIORS.edge_log_prior + PRIORS.condition_log_prior
        return PRIORS.change_log_prior + (self.tree.get_n_leaves() - 1) * split_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} follows a crude rule of its own", RELABEL_ADVICE


def propose_changes(context: ProposalContext) -> Iterator[Change]:
    """Yield the changes that apply to the task. Those that depend on the features need a corrected row."""
    sample = context.sample
    yield ShuffledLabel()
    if sample.classes:
        yield UniformClass(len(sample.classes))
    if len(context.corrected_rows):
        yield ResampledLabel()
        if sample.classes and len(context.region_rows) >= MIN_TREE_ROWS and not context.in_region.all():
            yield from _fit_heuristic(context)


def _fit_heuristic(context: ProposalContext) -> Iterator[HeuristicLabel]:
    """Yield a small decision tree, if one reproduces the region's given labels."""
    from sklearn.tree import DecisionTreeClassifier

    rows = context.region_rows[:: len(context.region_rows) // MAX_TREE_ROWS + 1]
    covariates, given = context.sample.features.covariates[rows], context.sample.label[rows]
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=MAX_TREE_LEAVES,
        min_impurity_decrease=12 / len(rows),
        random_state=0,
    ).fit(covariates, given)
    if tree.get_n_leaves() > 1 and tree.score(covariates, given) > MIN_TREE_ACCURACY:
        yield HeuristicLabel(tree)
