"""An instrument with a fixed resolution recorded the label with a wrong constant."""

from dataclasses import dataclass

import numpy as np

from duti.data.features.batch import FeatureBatch
from duti.detect.changes.conversion import Conversion
from duti.detect.label_models.base import LabelDistribution
from duti.detect.label_models.regression import RegressionDistribution
from duti.detect.likelihood import IntervalLikelihood, OffGridLikelihood
from duti.detect.noise_model import EPSILON
from duti.utils.arrays import Floats

MAX_DENSITY_ERROR = 2.0  # the factor by which a smooth density may misjudge quantized readings


@dataclass(frozen=True)
class Miscalibration(Conversion):
    """A linear `Conversion` in which `g`, and not `t`, is rounded like the rest of the column.

    The true label is computed from the reading: `t = (g - offset) / factor`, within `tolerance / factor`. So
    it is off the column's grid, where `p(t | x)` has almost no mass. `c(g | t)` compensates with the ratio
    of cell widths, which makes the marginal likelihood `density(t | x) * cell width of g / |factor|`.

    That density ignores the instrument's resolution and its smallest reading. So the likelihood ratio against
    no change is shrunk toward 1 by up to `MAX_DENSITY_ERROR`, and verified rows locate a small change.
    """

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> OffGridLikelihood:
        interval = self._compute_interval(batch.label)
        height = self.compute_cell_width_ratio(batch.label, prediction)
        changed = prediction.integrate(interval) / (interval.height + 1e-30) * height
        unchanged = prediction.integrate(IntervalLikelihood.from_point(batch.label))
        ratio = np.clip((changed + EPSILON) / (unchanged + EPSILON), 1 / MAX_DENSITY_ERROR, MAX_DENSITY_ERROR)
        return OffGridLikelihood(interval.low, interval.high, (height / ratio).astype(np.float32))

    def compute_cell_width_ratio(self, given: Floats, prediction: LabelDistribution) -> Floats:
        """Return the converted cell width of each of `given`, over the cell width of its true label."""
        assert isinstance(prediction, RegressionDistribution)
        interval = self._compute_interval(given)
        precision = prediction.model.precision
        true_width = precision.compute_effective_width(interval.low, interval.high)
        given_width = prediction.compute_rounding_width(given) / abs(self.factor)
        ratio = given_width / (true_width + 1e-12 * prediction.model.spread)
        return np.where(interval.height > 0, ratio, 0)
