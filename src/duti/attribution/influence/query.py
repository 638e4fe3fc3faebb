"""The question that every influence method answers."""

from dataclasses import dataclass

import numpy as np

from duti.utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class InfluenceQuery:
    """Asks how `directions[j] . output(failure j)` changes if `changes[i]` is added to target `i`.

    A target is a one-hot class or a number. An answer has shape (failures, candidates), and only the ratios
    within one of its rows matter. All rows are indices into the dataset's columns.
    """

    failure_rows: Ints
    directions: Floats  # (failures, outputs)
    candidate_rows: Ints  # the training rows whose labels may change
    changes: Floats  # (candidates, outputs)
    sample_rows: Ints  # a random sample of the other training rows, or all of them
    training_row_count: int

    @property
    def rows(self) -> Ints:
        """The failures, then the candidates, then the sample."""
        return np.r_[self.failure_rows, self.candidate_rows, self.sample_rows]

    @property
    def training_weights(self) -> Floats:
        """The number of training rows that each candidate, and then each row of the sample, represents."""
        candidate_count, sample_count = len(self.candidate_rows), len(self.sample_rows)
        sample_weight = (self.training_row_count - candidate_count) / max(sample_count, 1)
        return np.repeat([1, sample_weight], [candidate_count, sample_count])

    def apply_kernel(self, kernel: Floats) -> Floats:
        """Return the answer for a model that predicts `sum_i kernel[j, i] target_i`."""
        return kernel * (self.directions @ self.changes.T)
