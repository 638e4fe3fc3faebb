"""The cause of each failure: the training labels or, where they are not, what else the data show."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.neighbors import NearestNeighbors

from duti.attribution.failures import Failures
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.learners.kernels import sample_row_indices
from duti.utils.arrays import Floats, Ints, Mask

Cause = Literal[
    "labels",
    "suspected_pattern",
    "borderline",
    "no_similar_rows",
    "doubtful_label",
    "overlap",
    "model",
    "unstable",
    "not_a_failure",
    "unusable",
]
CAUSE_SENTENCES: dict[Cause, str] = {
    "labels": "Wrong training labels cause it: with the suspect labels corrected, the model gets it right.",
    "suspected_pattern": "A pattern of wrong labels would explain it, but is not confirmed. Verify its rows.",
    "borderline": (
        "It is close to the decision boundary: correcting the cited labels fixes it, but correcting all "
        "suspect labels does not clearly."
    ),
    "no_similar_rows": "No training row is similar to it. Add rows like this one.",
    "doubtful_label": (
        "Its own label is doubtful: similar training rows agree on another. If it is right, verify a few of "
        "them, since they may be wrong together."
    ),
    "overlap": "Similar training rows have differing labels, which the features do not separate.",
    "model": "The training labels support its label, so the model is what gets it wrong.",
    "unstable": "A refit on the same labels gets it right, so it depends on the randomness of training.",
    "not_a_failure": "The model gets it right.",
    "unusable": "Its row could not be used. The notes say why.",
}

NEIGHBOR_COUNT = 3
REFERENCE_ROW_COUNT = 200  # training rows whose distances to their neighbors define what is similar
# A failure is isolated if its neighbor is farther than this multiple of this quantile of those distances.
ISOLATION_FACTOR, ISOLATION_QUANTILE = 1.5, 0.95
MAX_DOUBTFUL_SUPPORT, MIN_CLEAR_SUPPORT = 0.03, 0.8


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """What the training data say about each failure, apart from the user's model."""

    nearest_rows: Ints  # (failures, neighbors)
    is_isolated: Mask
    support: Floats  # the detector's probability, from the features, of a label that counts as right

    @classmethod
    def from_points(
        cls,
        points: Floats,
        training_rows: Ints,
        failures: Failures,
        distribution: LabelDistribution,
        seed: int,
    ) -> "Neighborhood":
        """Search `points`, the standardized features of all rows. `distribution` is that of the failures."""
        reference_rows = training_rows[sample_row_indices(len(training_rows), REFERENCE_ROW_COUNT, seed)]
        search = NearestNeighbors(n_neighbors=min(NEIGHBOR_COUNT, len(training_rows)), algorithm="brute")
        distances, indices = search.fit(points[training_rows]).kneighbors(
            points[np.r_[failures.rows, reference_rows]]
        )
        count, labels = len(failures.rows), failures.labels
        # A reference row's nearest neighbor is itself, so its last one is compared.
        max_distance = ISOLATION_FACTOR * np.quantile(distances[count:, -1], ISOLATION_QUANTILE)
        is_right = IntervalLikelihood(
            labels - failures.tolerances, labels + failures.tolerances, np.ones(count)
        )
        return cls(
            training_rows[indices[:count]],
            distances[:count, 0] > max_distance,
            distribution.integrate(is_right),
        )


def choose_causes(model_conditions: dict[Cause, Mask], neighborhood: Neighborhood) -> list[Cause]:
    """Return each failure's first cause in `model_conditions`, or else the one that the data suggest."""
    conditions: dict[Cause, Mask] = {
        **model_conditions,
        "no_similar_rows": neighborhood.is_isolated,
        "doubtful_label": neighborhood.support < MAX_DOUBTFUL_SUPPORT,
        "model": neighborhood.support > MIN_CLEAR_SUPPORT,
    }
    return list(np.select(list(conditions.values()), list(conditions), "overlap").tolist())
