"""What the attribution needs from a model. Rows index the dataset's columns, and labels are encoded."""

from typing import Protocol

from duti.attribution.influence.query import InfluenceQuery
from duti.utils.arrays import Floats, Ints


class Fit(Protocol):
    """A model fitted to one set of labels."""

    def predict(self, rows: Ints) -> Floats:
        """Return class probabilities or values, of shape (rows, outputs)."""

    def compute_effects(self, query: InfluenceQuery) -> Floats:
        """Return the answer to `query`."""


class RefittableModel(Protocol):
    """A learner, and possibly the user's own fit of it."""

    @property
    def refitted_part(self) -> str | None:
        """What `fit` fits, for a sentence; None if that only stands in for the user's model."""

    def fit(self, rows: Ints, labels: Floats) -> Fit:
        """Fit a copy of the model to `labels`, which are those of `rows`."""

    def predict_original(self, rows: Ints) -> Floats | None:
        """Return the predictions of the user's fitted model, as in `Fit.predict`; None if there is none."""
