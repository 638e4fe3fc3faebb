"""The default implementation of the `Detector` protocol."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.explanation import build_explanation
from duti.detect.fitted_model import FittedModel
from duti.detect.fitting import DetectorFitter
from duti.detect.incremental import FitSnapshot, VerdictDelta
from duti.detect.label_models.base import Predictor
from duti.detect.label_models.ensemble import Trainer
from duti.detect.row_reasons import add_row_reasons
from duti.detect.scoring import ModelFit, fit_noise_model
from duti.findings.assessment import Assessment, ModelSummary
from duti.findings.builder import build_findings
from duti.findings.rules.binding import BoundRule
from duti.findings.types import Findings, Ruling
from duti.learners.crossfitted.neighbors import find_nearest_labeled_rows
from duti.utils.arrays import Ints

log = logging.getLogger("duti")

MAX_CACHED_CELLS = 30_000_000  # encoded features up to this size stay in memory between verdicts

Adjustment = Callable[[Assessment, ModelSummary], tuple[Assessment, ModelSummary]]


class AutoDetector:
    """The detector of `method="auto"`. It is fitted on construction, and updated as verdicts arrive.

    `user_trainer` or `user_predictor` replaces the boosted trees. `rules` are tested before the search.
    """

    def __init__(
        self,
        dataset: Dataset,
        seed: int = 0,
        user_trainer: Trainer | None = None,
        user_predictor: Predictor | None = None,
        rules: Sequence[BoundRule] = (),
    ) -> None:
        self._dataset, self._options = dataset, (seed, user_trainer, user_predictor, rules)
        self._rules = rules
        self._rebuilt_detector: AutoDetector | None = None
        self._fitter = DetectorFitter(dataset, seed, user_trainer, user_predictor)
        features = self._fitter.sample.features
        cell_count = dataset.row_count * (features.tree_inputs.shape[1] + features.standardized.shape[1])
        self._batch_cache: dict[int, FeatureBatch] | None = {} if cell_count <= MAX_CACHED_CELLS else None
        self.model, self.explanation = self._run_search(dataset, np.zeros(0, int))
        self._search_snapshot: FitSnapshot | None = None  # the last fit that included a search
        self._latest_snapshot: FitSnapshot | None = None  # that fit, or a later refit without a search

    def compute_findings(
        self, dataset: Dataset, rulings: Sequence[Ruling] = (), adjust: Adjustment = lambda *output: output
    ) -> Findings:
        """Return the findings for `dataset`, refitting as little as its new verdicts and `rulings` allow.

        `adjust` can add other evidence to the model's output, before the verdicts and rulings are applied.
        """
        if not dataset.has_same_classes_and_exclusions(self._dataset):
            rebuilt = self._rebuilt_detector
            if rebuilt is None or not dataset.has_same_classes_and_exclusions(rebuilt._dataset):
                self._rebuilt_detector = rebuilt = AutoDetector(dataset, *self._options)
            return rebuilt.compute_findings(dataset, rulings, adjust)
        rejected = (ruling.rows for ruling in rulings if not ruling.accepted)
        excluded_rows = np.concatenate([np.zeros(0, int), *rejected])
        if delta := self._update_incrementally(dataset, excluded_rows):
            return self._build_findings(
                dataset, *adjust(delta.snapshot.assessment, delta.explanation), rulings
            )
        model, explanation = self.model, self.explanation
        if dataset.trusted is not self._dataset.trusted or len(excluded_rows):
            model, explanation = self._run_search(dataset, excluded_rows)
        snapshot = self._build_snapshot(dataset, excluded_rows, model, explanation)
        self._search_snapshot = self._latest_snapshot = snapshot
        return self._build_findings(dataset, *adjust(snapshot.assessment, explanation), rulings)

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        """Return the `count` sampled training rows whose features are closest to those of `row`."""
        query = self._fitter.batch_encoder.encode_batch(self._dataset, np.array([row]))
        return find_nearest_labeled_rows(query, self._fitter.sample, count)

    def _build_findings(
        self, dataset: Dataset, assessment: Assessment, summary: ModelSummary, rulings: Sequence[Ruling]
    ) -> Findings:
        findings = build_findings(dataset, assessment, summary, rulings)
        return add_row_reasons(findings, dataset, self._fitter.batch_encoder, self._fitter.sample)

    def _run_search(self, dataset: Dataset, excluded_rows: Ints) -> tuple[FittedModel, ModelSummary]:
        model, fit, rule_results = self._fitter.fit(dataset, excluded_rows, self._rules)
        model = _exclude_shifted_rows(model, fit)
        return model, build_explanation(dataset, model, fit, rule_results)

    def _update_incrementally(self, dataset: Dataset, excluded_rows: Ints) -> VerdictDelta | None:
        """Return a fit that is valid for `dataset`, with the verdicts since; None if a search is needed."""
        since_search = self._search_snapshot and self._search_snapshot.compute_delta(dataset, excluded_rows)
        if not since_search or since_search.requires_search:
            return None
        since_latest = self._latest_snapshot and self._latest_snapshot.compute_delta(dataset, excluded_rows)
        if (delta := since_latest or since_search).is_consistent_with_fit:
            return delta
        searched = since_search.snapshot
        refitted = self._fitter.refit_without_search(
            searched.model, dataset, excluded_rows, since_search.rows
        )
        if not refitted:
            return None
        model, fit = _exclude_shifted_rows(*refitted), refitted[1]
        explanation = build_explanation(dataset, model, fit)
        explanation = replace(explanation, tested_rules=searched.explanation.tested_rules)
        self._latest_snapshot = self._build_snapshot(dataset, excluded_rows, model, explanation)
        return self._latest_snapshot.compute_delta(dataset, excluded_rows)

    def _build_snapshot(
        self, dataset: Dataset, excluded_rows: Ints, model: FittedModel, explanation: ModelSummary
    ) -> FitSnapshot:
        log.info("Scoring every row")
        assessment = model.predict(self._dataset, self._batch_cache)
        return FitSnapshot(dataset.trusted, excluded_rows, model, explanation, assessment)


def _exclude_shifted_rows(fitted: FittedModel, fit: ModelFit) -> FittedModel:
    """Refit the background noise without the outside rows, if they are from another population."""
    if not fit.has_population_shift or fitted.has_active_correction:
        return fitted
    refit = fit_noise_model(
        fit.model.label_model, fit.model.patterns, fit.sample, 1.0 * fit.sample.is_labeled
    )
    return replace(fitted, model=refit.model)
