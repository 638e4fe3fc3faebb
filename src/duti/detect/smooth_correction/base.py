"""The interface of a smooth correction, which adjusts the noise model's estimate for each row."""

from dataclasses import dataclass
from typing import Protocol

from duti.detect.noise_model import Posterior
from duti.utils.arrays import Floats

MIN_CORRECTION_ROWS = 8  # trusted rows needed to cross-validate a correction


@dataclass(frozen=True, eq=False)
class ErrorEstimate:
    """Each row's error probability, with the `Suggestion` for it."""

    error_probability: Floats
    suggested_label: Floats
    gain: Floats


class SmoothCorrection(Protocol):
    """A model of the errors that patterns and background noise leave unexplained."""

    @property
    def probability(self) -> float:
        """The posterior probability that the correction is needed."""

    def __call__(self, posterior: Posterior, uncorrected: ErrorEstimate) -> ErrorEstimate:
        """Return the corrected estimate for the batch of `posterior`."""
