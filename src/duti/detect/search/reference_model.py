"""The reference model: predictions for a rule's region from the other rows, with their uncertainty.

The true labels in the region follow a label model fitted to the other rows, up to one random effect:

    t_i ~ p(t | x_i), with its outputs shifted by `offset` (and for regression, its width scaled)
    offset / offset_scale ~ Student's t

`offset_scale` is estimated from the table: from how much the other levels of the region's categorical columns
differ from each other, and from how much a linear and a kernel fit disagree about the region.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.changes.base import Change
from duti.detect.label_models.base import Predictor
from duti.detect.label_models.regression import RegressionDistribution
from duti.detect.likelihood import Likelihood
from duti.detect.noise_model import EPSILON
from duti.detect.priors import PRIORS
from duti.detect.scoring import ModelFit, fit_noise_model
from duti.detect.search.greedy import MIN_FIT_ROWS
from duti.learners.basis import FeatureBasis
from duti.learners.crossfitted.linear import BasisModel
from duti.learners.linear_model import Target
from duti.utils.arrays import Floats, Ints, Mask

LANDMARK_COUNT = 100  # of the kernel fit
MAX_SCORED_ROWS = 400  # the region counts as only a few rows, so the mean over this many is precise enough
MIN_LEVEL_ROWS = 5  # for a level's mean residual to count
DEFAULT_LEVEL_COUNT = 2  # assumed if no categorical column defines the region
LOGIT_UNIT = 0.5  # the unit of an offset for classification; for regression, it is the residual width

# The quadrature: offsets in those units, dense near 0, each with three widths or three logit directions.
WIDTH_FACTORS = np.array([0.6, 1.0, 1.7])
OFFSETS = np.repeat(3 * np.sinh(np.linspace(-4, 4, 81)), len(WIDTH_FACTORS))
NODE_WEIGHTS = np.hypot(OFFSETS, 3) * np.resize([0.2, 0.6, 0.2], len(OFFSETS))
# The (multiple of `offset_scale`, degrees of freedom) of the default prior, and of a pessimistic one.
OFFSET_PRIORS = np.array([[1.0, 3.0], [2.0, 1.0]])


class ReferenceModel:
    """A label model fitted without the given labels of the `is_selected` rows, and scored `in_region`.

    `is_selected` is the rule's `where` on the given labels, and `columns` are the columns that it uses.
    """

    def __init__(
        self, fit: ModelFit, learner: BasisModel, in_region: Mask, is_selected: Mask, columns: Iterable[str]
    ) -> None:
        sample, self._in_region = fit.sample, in_region
        soft_targets = fit.soft_targets.reweight(~is_selected | sample.has_true_label)
        self._fit_weights = 1.0 * (~is_selected | ~sample.is_labeled)
        hidden_columns = _find_unseen_columns(sample, is_selected)
        self.fit = fit
        if soft_targets.row_weights.sum() >= MIN_FIT_ROWS:
            label_model = fit.model.label_model.refit_transform(sample, soft_targets)
            predictors = _fit_predictors(
                _hide_columns(sample, hidden_columns), learner, label_model.transform_targets(soft_targets)
            )
            label_model = label_model.fit_ensemble(sample, soft_targets, predictors)
            self.fit = fit_noise_model(label_model, fit.model.patterns, sample, self._fit_weights)

        rows = np.flatnonzero(in_region & (sample.weight > 0) & (sample.confidence == 0))
        # The region's rows have correlated errors, so together they count as only a few independent rows.
        tempered_weights = sample.weight * PRIORS.compute_tempering(sample)
        row_count, self.other_row_count = (
            float(tempered_weights[rows].sum()),
            float(tempered_weights @ ~is_selected),
        )
        effective_count = row_count / (
            1 + row_count / PRIORS.reference_effective_rows + row_count / (self.other_row_count + 1e-9)
        )
        self._rows = rows = rows[:: len(rows) // MAX_SCORED_ROWS + 1]
        self._row_weights = sample.weight[rows] * effective_count / (sample.weight[rows].sum() + 1e-9)

        prediction: Any = self.fit.posterior.prediction
        self._prediction, rng = prediction, np.random.default_rng(0)
        if sample.classes:
            self._unit, outputs = LOGIT_UNIT, np.log(prediction.probabilities + 1e-9)
            directions = rng.normal(size=(len(OFFSETS), len(outputs)))
            directions = (directions - directions.mean(1, keepdims=True)) / directions.std(1, keepdims=True)
        else:
            self._unit, outputs = float(np.median(prediction.width[in_region])), prediction.center[None]
            directions = np.ones((len(OFFSETS), 1))
        self._offsets = self._unit * OFFSETS[:, None] * directions
        self.offset_scale = self._estimate_offset_scale(outputs, soft_targets, {*hidden_columns, *columns})
        scale, degrees_of_freedom = OFFSET_PRIORS.T[..., None]
        standardized = self._unit * OFFSETS / (scale * self.offset_scale)
        weights = NODE_WEIGHTS * (1 + standardized**2 / degrees_of_freedom) ** (-(degrees_of_freedom + 1) / 2)
        self._log_priors = np.log(weights / weights.sum(axis=1, keepdims=True))

        posterior = self.fit.posterior
        components = zip(posterior.component_priors, posterior.likelihoods, strict=False)
        self._null_likelihoods = np.sum(
            [prior[rows] * self._compute_marginal_likelihoods(each) for prior, each in components], 0
        )
        self._null_log_evidence = logsumexp(
            self._log_priors + self._compute_log_likelihood(self._null_likelihoods), axis=1
        )

    def compute_gains(self, change: Change) -> tuple[Floats, Ints]:
        """Return the log Bayes factors of `change` against no change, and the most probable quadrature nodes.

        Their shapes are (offset priors, affected fractions) and (affected fractions,).
        """
        changed = self._compute_marginal_likelihoods(
            change.compute_likelihood(self.fit.sample, self._prediction)
        )
        scores = [
            self._compute_log_likelihood(fraction * changed + (1 - fraction) * self._null_likelihoods)
            for fraction in PRIORS.affected_fractions
        ]
        joint = self._log_priors[:, None] + np.array(scores)
        return logsumexp(joint, axis=2) - self._null_log_evidence[:, None], joint[0].argmax(axis=1)

    def shift_region(self, node: int) -> ModelFit:
        """Return `fit` with the region's predictions shifted by the offset of quadrature `node`."""
        label_model: Any = self.fit.model.label_model
        shift = (self._offsets[node][:, None] * self._in_region).astype(np.float32)
        shift /= max(label_model.weights[: len(label_model.predictors)].sum(), 1)
        predictors = tuple(
            _make_constant_predictor(predict(self.fit.sample) + shift) for predict in label_model.predictors
        )
        shifted = replace(label_model, predictors=predictors)
        return fit_noise_model(shifted, self.fit.model.patterns, self.fit.sample, self._fit_weights)

    def measure_displacement(self) -> float:
        """Return the median distance of the region's labels from their predictions, in offset scales."""
        sample, rows = self.fit.sample, self._in_region & self.fit.sample.is_labeled
        transformed = self.fit.model.label_model.transform_predictions(sample.label[rows])
        residuals = transformed - self._prediction.center[rows]
        return float(np.median(np.abs(residuals)) / self.offset_scale)

    def _estimate_offset_scale(self, outputs: Floats, soft_targets: Target, names: Iterable[str]) -> float:
        """Return `sqrt(variance between levels + squared disagreement of the predictors in the region)`."""
        sample, label_model = self.fit.sample, self.fit.model.label_model
        target = label_model.transform_targets(soft_targets)
        gradient, curvature = (values * target.row_weights for values in target.compute_derivatives(outputs))
        variances = []
        for column in (sample.columns[name] for name in names):
            if column.kind == "category":
                codes = column.values + 1
                is_common = np.bincount(codes, target.row_weights) >= MIN_LEVEL_ROWS
                # One Newton step from the predictions gives each level's own offset.
                steps = [
                    np.bincount(codes, g) / (np.bincount(codes, h) + 1)
                    for g, h in zip(gradient, curvature, strict=True)
                ]
                squares = np.square(steps).mean(axis=0)[is_common]
                variances.append((self._unit**2 + squares.sum()) / max(len(squares), 1))
        means = np.array([predict(sample)[:, self._in_region].mean(axis=1) for predict in self._predictors])
        disagreement = np.square(np.ptp(means, axis=0)).mean()
        return float(np.sqrt(max(variances, default=self._unit**2 / DEFAULT_LEVEL_COUNT) + disagreement))

    @property
    def _predictors(self) -> tuple[Predictor, ...]:
        return self._prediction.model.predictors

    def _compute_marginal_likelihoods(self, likelihood: Likelihood) -> Floats:
        """Return each scored label's marginal likelihood under one component, with shape (nodes, rows)."""
        prediction, rows = self._prediction, self._rows
        if isinstance(prediction, RegressionDistribution):
            repeated = np.tile(rows, len(OFFSETS))
            tiled = prediction.take(repeated)
            center = tiled.center + np.repeat(self._offsets, len(rows))
            width = tiled.width * np.repeat(np.resize(WIDTH_FACTORS, len(OFFSETS)), len(rows))
            shifted = replace(tiled, center=center, width=width)
            marginals = shifted.integrate(likelihood.take(repeated))  # type: ignore[arg-type]
            return marginals.reshape(len(OFFSETS), len(rows))
        odds, probabilities = np.exp(self._offsets.clip(-30, 30)), prediction.probabilities[:, rows]
        return odds @ (probabilities * prediction.tabulate(likelihood.take(rows))) / (odds @ probabilities)

    def _compute_log_likelihood(self, marginals: Floats) -> Floats:
        """Return the region's weighted log likelihood at each node, with background noise mixed in."""
        posterior = self.fit.posterior
        noise_rate = posterior.model.background_noise.apparent_rates.sum()
        total = (1 - noise_rate) * marginals + posterior.background_likelihood[self._rows]
        return np.log(total + EPSILON) @ self._row_weights


def _find_unseen_columns(sample: TrainingSample, is_selected: Mask) -> list[str]:
    """Return the categorical columns in which most selected rows have a level that no other row has."""
    return [
        name
        for name, column in sample.columns.items()
        if column.kind == "category"
        and 2 * np.isin(column.values[is_selected], column.values[~is_selected & sample.is_labeled]).sum()
        < is_selected.sum()
    ]


def _hide_columns(sample: TrainingSample, names: list[str]) -> FeatureBatch:
    """Encode these categorical columns as missing: no learner can extrapolate to an unseen level."""
    if not names:
        return sample
    columns = [
        replace(column, values=np.full_like(column.values, -1)) if name in names else column
        for name, column in sample.columns.items()
    ]
    return replace(sample, features=sample.encoder(columns, len(sample)))


def _fit_predictors(batch: FeatureBatch, learner: BasisModel, target: Target) -> list[Predictor]:
    """Fit a linear and a kernel learner, on bases of the weighted rows alone.

    On a basis of all rows, the optimizer stops early along the directions that only the region spans.
    """
    if learner.is_frozen:
        return [_make_constant_predictor(learner(batch))]
    covariates, rng = batch.features.covariates[target.row_weights > 0], np.random.default_rng(0)
    learners = (
        BasisModel(FeatureBasis(covariates, count, rng), learner.fold_count) for count in (0, LANDMARK_COUNT)
    )
    return [_make_constant_predictor(each.tune(batch, target)(batch)) for each in learners]


def _make_constant_predictor(outputs: Floats) -> Predictor:
    """Return a predictor that returns `outputs`, and so is valid only on the sample."""
    return lambda _: outputs
