"""Refits of the user's model with some labels replaced by the detector's suggestions."""

import logging

import numpy as np

from duti.attribution.models.base import Fit, RefittableModel
from duti.data.dataset import Dataset
from duti.errors import DutiError
from duti.io.options import format_option
from duti.utils.arrays import NO_ROWS, Floats, Ints

log = logging.getLogger("duti")


class Refitter:
    """Fits `model` at most once for each set of corrected rows. `suggested` has a label for every row."""

    def __init__(self, model: RefittableModel, dataset: Dataset, suggested: Floats) -> None:
        self.given, self.suggested, self._model = dataset.given, suggested, model
        self.training_rows = find_training_rows(dataset)
        self._fits: dict[bytes, Fit] = {}

    def fit_corrected(self, rows: Ints = NO_ROWS) -> Fit:
        """Return the model fitted with the suggestions for the sorted `rows`, and all other given labels."""
        if rows.tobytes() not in self._fits:
            log.info("Refitting the model")
            labels = self.given.copy()
            labels[rows] = self.suggested[rows]
            self._fits[rows.tobytes()] = self._model.fit(self.training_rows, labels[self.training_rows])
        return self._fits[rows.tobytes()]


def find_training_rows(dataset: Dataset) -> Ints:
    """Return the rows that a model is trained on: those with a label, outside any evaluation split."""
    if not len(rows := np.flatnonzero(~np.isnan(dataset.given) & ~dataset.is_evaluation)):
        raise DutiError(
            "Every labeled row is in an evaluation split. Give the table that the model was trained on, or "
            f"pass {format_option('split', False)}."
        )
    return rows
