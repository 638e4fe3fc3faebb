"""The smooth correction for outside rows that are too few to cross-validate one on.

A strongly regularized learner `q` is refitted with the trusted rows upweighted: the paper's objective,
without its search over label changes. Labels that lose probability under `q` move up the ranking, but none is
flagged:

    P(wrong) += (1 - P(wrong)) * probability * max(1 - q(g | x) / p(g | x), 0)
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from duti.detect.label_models.base import LabelModel
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.noise_model import Posterior
from duti.detect.priors import PRIORS
from duti.detect.scoring import ModelFit, refit_with_trusted_upweighted
from duti.detect.smooth_correction.base import ErrorEstimate
from duti.learners.crossfitted.linear import BasisModel

MAX_CORRECTION_PROBABILITY = 0.2  # so few trusted rows may be wrong themselves


@dataclass(frozen=True, eq=False)
class ReweightedCorrection:
    """A `SmoothCorrection` that changes only the error probabilities."""

    label_model: LabelModel  # q
    probability: float

    def __call__(self, posterior: Posterior, uncorrected: ErrorEstimate) -> ErrorEstimate:
        batch, before = posterior.batch, uncorrected.error_probability
        likelihood = self.label_model(batch).integrate(IntervalLikelihood.from_point(batch.label))
        relative_loss = np.maximum(1 - likelihood / posterior.marginal_likelihoods[0], 0)
        return replace(
            uncorrected, error_probability=before + (1 - before) * self.probability * relative_loss
        )


def fit_reweighted_correction(fit: ModelFit, regularized_learner: BasisModel) -> ReweightedCorrection | None:
    """Fit the correction; return None unless an outside label is less probable given `x` than marginally."""
    sample, posterior, rows = fit.sample, fit.posterior, fit.sample.outside_indices
    marginal = posterior.prediction.compute_marginal(sample.label[rows])
    log_ratios = np.log((marginal + 1e-300) / posterior.total_likelihood[rows])
    evidence = log_ratios.clip(0) @ sample.confidence[rows]
    if not evidence:
        return None
    label_model = refit_with_trusted_upweighted(fit, regularized_learner).model.label_model
    probability = MAX_CORRECTION_PROBABILITY * float(expit(evidence + PRIORS.correction_log_odds))
    return ReweightedCorrection(label_model, probability)
