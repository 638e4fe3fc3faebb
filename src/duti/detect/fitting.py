"""Fitting the detector to a dataset, and refitting it when trusted rows are added."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import TrainingSample
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect import sampling
from duti.detect.fitted_model import FittedModel, SuspectedPattern
from duti.detect.label_models.base import LabelModel, Predictor
from duti.detect.label_models.classification import ClassLabelModel
from duti.detect.label_models.clusters import refit_with_clusters
from duti.detect.label_models.ensemble import (
    ReusedPredictor,
    SlowPredictor,
    Trainer,
    build_default_trainers,
    build_supplied_predictors,
)
from duti.detect.label_models.regression import RegressionLabelModel
from duti.detect.noise_model import NoiseModel
from duti.detect.regions.base import has_metadata_column
from duti.detect.scoring import ModelFit, build_soft_targets, fit_noise_model, refit_label_model
from duti.detect.search.candidates import PatternCandidate
from duti.detect.search.greedy import PatternSearch, accept_unless_refuted, refit_pattern
from duti.detect.search.proposals import PatternProposer
from duti.detect.search.rule_testing import RuleTester, RuleTestResult
from duti.detect.smooth_correction.base import MIN_CORRECTION_ROWS, SmoothCorrection
from duti.detect.smooth_correction.classification import fit_class_correction
from duti.detect.smooth_correction.regression import fit_regression_correction
from duti.detect.smooth_correction.reweighting import fit_reweighted_correction
from duti.findings.rules.binding import BoundRule
from duti.learners.basis import FeatureBasis
from duti.learners.crossfitted.linear import MAX_SOFTMAX_CLASSES, BasisModel
from duti.learners.linear_model import Target
from duti.utils.arrays import Ints
from duti.utils.threads import Prefetcher, single_threaded_blas

log = logging.getLogger("duti")

LANDMARK_COUNT = 160  # of the kernel learner: more would slow every refit for little gain
SHORT_INTERVAL_FRACTION = 0.1  # of the rows: a smaller metadata region is less probably benign
MIN_PROPOSAL_PENALTY = 3.0  # the ridge penalty of the linear learner that patterns are proposed against


class DetectorFitter:
    """Fits the detector, and keeps what new trusted rows do not change: the encoder and the slow learners.

    In its methods, `excluded_rows` are the rows of rejected patterns, which no pattern may change.
    """

    @single_threaded_blas
    def __init__(
        self,
        dataset: Dataset,
        seed: int,
        user_trainer: Trainer | None = None,
        user_predictor: Predictor | None = None,
    ) -> None:
        """Tune the fast learners. `user_trainer` or `user_predictor` replaces the boosted trees."""
        log.info("Fitting the given labels")
        self.batch_encoder = encoder = BatchEncoder(dataset, _choose_fold_count(dataset.row_count), seed)
        self.sample = sample = sampling.draw_search_sample(encoder, dataset)
        rng, covariates = np.random.default_rng(seed), sample.features.covariates[sample.is_labeled]
        linear, kernel = (
            BasisModel(FeatureBasis(covariates, landmark_count, rng), encoder.fold_count)
            for landmark_count in (0, LANDMARK_COUNT)
        )
        if (class_count := len(sample.classes)) > MAX_SOFTMAX_CLASSES:
            rows = encoder.sample_rows(dataset, sampling.DISCRIMINANT_ROWS_PER_CLASS * class_count)
            batch = encoder.encode_batch(dataset, rows)
            linear, kernel = (
                learner.fit_discriminants(batch, class_count, batch.label.astype(int))
                for learner in (linear, kernel)
            )

        label_model, targets = _initialize_label_model(sample, kernel)
        targets = targets.reweight(1 / sample.duplicate_count)
        self._linear_learner, self._kernel_learner = (
            learner.tune(sample, label_model.transform_targets(targets)) for learner in (linear, kernel)
        )
        penalty = max(self._linear_learner.penalty, MIN_PROPOSAL_PENALTY)
        self._regularized_learner = replace(self._linear_learner, penalty=penalty)
        self._initial_label_model = label_model.fit_ensemble(sample, targets, [self._kernel_learner])

        use_trees = user_trainer is None and user_predictor is None
        self._trainers = build_default_trainers(sample, encoder.fold_count, seed, use_trees)
        self._trainers += [user_trainer] if user_trainer else []
        self._train_on_all_rows = user_trainer is not None
        self._slow_predictors: list[SlowPredictor] | None = None
        self._supplied_predictors = (
            build_supplied_predictors(user_predictor, bool(sample.classes)) if user_predictor else []
        )
        self._initial_trusted = dataset.trusted

    @single_threaded_blas
    def fit(
        self, dataset: Dataset, excluded_rows: Ints, rules: Sequence[BoundRule] = ()
    ) -> tuple[FittedModel, ModelFit, list[RuleTestResult]]:
        """Test `rules` and search for patterns; return the model, its fit to the sample, and the tests."""
        log.info("Searching for patterns")
        sample = self._build_sample(dataset, excluded_rows)
        initial_fit = fit_noise_model(self._initial_label_model.fit_label_shift(sample), (), sample)
        initial_fit = refit_label_model(initial_fit, self._kernel_learner, initial_fit.soft_targets)
        search = self._build_search(initial_fit, excluded_rows)
        tester = RuleTester(search, dataset, np.isin(sample.rows, excluded_rows))
        fit, rule_results = tester.test_rules(initial_fit, rules)
        if fit is not initial_fit:
            search = self._build_search(fit, excluded_rows)

        training = Prefetcher(partial(self._train_slow_learners, dataset))
        # The user's model may be too expensive to train speculatively.
        should_prefetch = self._slow_predictors is None and not self._train_on_all_rows
        fit, candidates = search.find_patterns(fit, training.prefetch if should_prefetch else None)
        if self._slow_predictors is None:
            log.info("Fitting the corrected labels")
            self._slow_predictors = [*training(fit), *self._supplied_predictors]
        fit = self._fit_full_ensemble(fit, self._slow_predictors)
        cluster_fit = refit_with_clusters(fit, self._linear_learner, self._kernel_learner)
        fit = cluster_fit or fit
        if fit.model.patterns:
            sample = sampling.add_edge_rows(self.batch_encoder, dataset, sample, fit.model.patterns)
            fit = _refine_patterns(fit.model, _zero_confidence(sample, excluded_rows), excluded_rows)

        unbiased_fit = _exclude_failures(fit, dataset)
        correction = fit_smooth_correction(unbiased_fit, self._regularized_learner)
        fitted = FittedModel(self.batch_encoder, unbiased_fit.model, (), correction)
        if fitted.has_active_correction:  # it explains the disagreement that suggested them
            candidates = []
        candidates += [
            result.candidate for result in rule_results if result.candidate and not result.is_present
        ]
        can_be_benign = cluster_fit is None  # an image's class is its cluster, in every region
        suspected = tuple(
            SuspectedPattern(
                _restrict_to_evidence(candidate.fit).model,
                can_be_benign * _compute_benign_probability(candidate),
            )
            for candidate in candidates
        )
        return replace(fitted, suspected_patterns=suspected), fit, rule_results

    @single_threaded_blas
    def refit_without_search(
        self, fitted: FittedModel, dataset: Dataset, excluded_rows: Ints, new_rows: Ints
    ) -> tuple[FittedModel, ModelFit] | None:
        """Refit only the background noise and the smooth correction, after verdicts on `new_rows`.

        Return None if a search is needed: the verdicts suggest a new pattern, or switch the correction.
        """
        sample = self._build_sample(dataset, excluded_rows)
        fit = fit_noise_model(fitted.model.label_model, fitted.model.patterns, sample)
        new_errors = np.flatnonzero(sample.is_wrong & np.isin(sample.rows, new_rows))
        if (
            len(new_errors)
            and not fitted.has_active_correction
            and self._build_search(fit, excluded_rows).has_pattern_at_rows(fit, new_errors)
        ):
            return None
        unbiased_fit = _exclude_failures(fit, dataset)
        correction = fit_smooth_correction(unbiased_fit, self._regularized_learner)
        refitted = replace(fitted, model=unbiased_fit.model, correction=correction)
        return (refitted, fit) if refitted.has_active_correction == fitted.has_active_correction else None

    def _build_sample(self, dataset: Dataset, excluded_rows: Ints) -> TrainingSample:
        is_unchanged = dataset.trusted is self._initial_trusted
        sample = self.sample if is_unchanged else sampling.draw_search_sample(self.batch_encoder, dataset)
        return _zero_confidence(sample, excluded_rows)

    def _build_search(self, fit: ModelFit, excluded_rows: Ints) -> PatternSearch:
        proposer = _build_proposer(fit, excluded_rows)
        return PatternSearch(proposer, self._kernel_learner, self._regularized_learner)

    def _train_slow_learners(self, dataset: Dataset, fit: ModelFit) -> list[SlowPredictor]:
        """Train each slow learner on the soft targets of `fit`, over the larger training sample."""
        if not self._trainers:
            return []
        sample = sampling.draw_training_sample(
            self.batch_encoder, dataset, fit.sample, self._train_on_all_rows
        )
        if sample is fit.sample:
            targets = fit.soft_targets
        else:
            targets = build_soft_targets(fit.model.compute_posterior(sample), sample)
        affected = [pattern.compute_affected_probability for pattern in fit.model.patterns]
        return [
            SlowPredictor(train(sample, targets, fit.model.label_model), affected) for train in self._trainers
        ]

    def _fit_full_ensemble(self, fit: ModelFit, slow_predictors: Sequence[SlowPredictor]) -> ModelFit:
        """Return `fit` with all learners in its label model, after two EM steps on the ensemble weights."""
        sample, patterns = fit.sample, fit.model.patterns
        label_model = fit.model.label_model.refit_transform(sample, fit.soft_targets)
        affected = [pattern.compute_affected_probability for pattern in patterns]
        train = BasisModel.tune if patterns else BasisModel.refit
        linear, kernel = (
            train(learner, sample, label_model.transform_targets(fit.soft_targets))
            for learner in (self._linear_learner, self._kernel_learner)
        )
        reused = [
            ReusedPredictor(predictor, label_model.transform_predictions, affected, kernel)
            for predictor in slow_predictors
        ]
        for _ in range(2):
            ensemble = label_model.fit_ensemble(sample, fit.soft_targets, [linear, kernel, *reused])
            fit = fit_noise_model(ensemble, patterns, sample)
            label_model = fit.model.label_model
        return fit


def fit_smooth_correction(fit: ModelFit, regularized_learner: BasisModel) -> SmoothCorrection | None:
    """Fit the smooth correction that suits the task and the trusted rows; None if none is supported."""
    sample = fit.sample
    outside_count, verified_count = len(sample.outside_indices), len(sample.verified_indices)
    if 0 < outside_count < MIN_CORRECTION_ROWS and verified_count < MIN_CORRECTION_ROWS:
        return fit_reweighted_correction(fit, regularized_learner)
    if sample.classes:
        return fit_class_correction(fit.posterior, sample, fit.model.background_noise.undetectable_rate)
    return fit_regression_correction(fit.posterior, sample)


def _initialize_label_model(sample: TrainingSample, fast_learner: BasisModel) -> tuple[LabelModel, Target]:
    if sample.classes:
        return ClassLabelModel.from_given_labels(sample)
    return RegressionLabelModel.from_given_labels(sample, fast_learner)


def _build_proposer(fit: ModelFit, excluded_rows: Ints) -> PatternProposer:
    return PatternProposer(fit.sample, fit.posterior, np.isin(fit.sample.rows, excluded_rows))


def _refine_patterns(model: NoiseModel, sample: TrainingSample, excluded_rows: Ints) -> ModelFit:
    """Re-estimate each pattern's constants and edges on `sample`, under the final label model."""
    fit = fit_noise_model(model.label_model, model.patterns, sample)
    proposer = _build_proposer(fit, excluded_rows)
    refitted = (refit_pattern(proposer, fit, index) for index in range(len(model.patterns)))
    # Another kind of change would make a pattern that was never tested against its rival hypotheses.
    patterns = [
        new if type(new.change) is type(old.change) else old
        for new, old in zip(refitted, model.patterns, strict=True)
    ]
    fit = accept_unless_refuted(fit_noise_model(fit.model.label_model, patterns, sample), fit)
    return _restrict_to_evidence(fit)


def _restrict_to_evidence(fit: ModelFit) -> ModelFit:
    """Return `fit` with only those parts of each change that the sample shows."""
    patterns = tuple(
        pattern.restrict_to_evidence(fit.sample, fit.posterior.prediction) for pattern in fit.model.patterns
    )
    if patterns == fit.model.patterns:
        return fit
    return fit_noise_model(fit.model.label_model, patterns, fit.sample)


def _compute_benign_probability(candidate: PatternCandidate) -> float:
    """Return the probability that a suspected pattern is a benign difference, whose rows are not noise.

    It is 0 for a change that affects under half of its region, which is no different from noise, for a row
    shift, and for a region that holds only duplicates of one row. In a metadata region it is discounted if
    the region is small, and 0 if the change is lossy: in a sorted file, any interval holds similar labels.
    """
    pattern, sample = candidate.pattern, candidate.fit.sample
    is_one_row = pattern.region.compute_mask(sample) @ sample.weight < 1.5  # duplicates share a weight of 1
    can_be_benign = pattern.affected_fraction >= 0.5 and not (pattern.change.is_contiguous or is_one_row)
    probability = candidate.benign_probability * can_be_benign
    if has_metadata_column(pattern.region.columns, sample):
        relative_size = min(pattern.compute_membership(sample).mean() / SHORT_INTERVAL_FRACTION, 1)
        probability *= (not pattern.change.is_lossy) * relative_size**2
    return float(probability)


def _zero_confidence(sample: TrainingSample, rows: Ints) -> TrainingSample:
    """Return `sample` with no confidence on `rows`, so that their verdicts support no other pattern."""
    if not len(rows):
        return sample
    return replace(sample, confidence=sample.confidence * ~np.isin(sample.rows, rows))


def _exclude_failures(fit: ModelFit, dataset: Dataset) -> ModelFit:
    """Refit the noise rates without a model's failures, which can locate a pattern but are not typical."""
    if not len(dataset.failure_rows):
        return fit
    sample = _zero_confidence(fit.sample, dataset.failure_rows)
    return fit_noise_model(fit.model.label_model, fit.model.patterns, sample)


def _choose_fold_count(row_count: int) -> int:
    """Return fewer folds for more rows, since holding out a fold then costs less accuracy."""
    return 10 if row_count < 300 else 5 if row_count < 3000 else 4 if row_count < 30_000 else 2
