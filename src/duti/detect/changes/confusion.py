"""Class-conditional label noise: each class is mistaken for some classes more often than for others."""

from dataclasses import dataclass

import numpy as np

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.changes.base import Change
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood, MatrixLikelihood
from duti.utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class ClassConfusion(Change):
    """`c(g | t) = matrix[t, g]`."""

    matrix: Floats  # shape (classes, classes); each row sums to 1

    @classmethod
    def from_prediction(cls, sample: TrainingSample, prediction: LabelDistribution) -> "ClassConfusion":
        """Estimate the matrix from counts of (predicted class, given class), with add-one smoothing.

        A row has weight `(1 - p(g | x)) ** 8`, so only labels that are almost surely wrong count.
        """
        given_probability = prediction.integrate(IntervalLikelihood.from_point(sample.label))
        weights = (1 - given_probability) ** 8 * sample.weight
        counts = np.ones((len(sample.classes),) * 2, np.float32)
        np.add.at(counts, (prediction.point_estimate.astype(int), sample.label.astype(int)), weights)
        np.fill_diagonal(counts, 0)
        return cls(counts / counts.sum(axis=1, keepdims=True))

    @classmethod
    def from_rates(cls, rates: Floats) -> "ClassConfusion":
        """Scale `rates[t, g]`, whose diagonal is 0, so that the most confused class is always changed."""
        scaled = (rates + np.float32(1e-12)) / (rates + np.float32(1e-12)).sum(axis=1).max()
        return cls(scaled + np.diag((1 - scaled.sum(axis=1)).clip(0)))

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> MatrixLikelihood:
        return MatrixLikelihood(self.matrix, batch.label.astype(np.intp))
