"""Ensemble members that are too slow to refit per candidate or verdict: trees, text models and the user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.label_models.base import LabelModel, Predictor
from duti.learners.crossfitted.ensemble import select_model_factories
from duti.learners.linear_model import Target
from duti.utils.arrays import Floats

SUPPLIED_TEMPERATURE = 5.0

# Trains on soft targets. Its predictor returns class probabilities or values, with shape (outputs, rows).
Trainer: TypeAlias = Callable[[TrainingSample, Target, LabelModel], Predictor]


def build_default_trainers(
    sample: TrainingSample, fold_count: int, seed: int, use_trees: bool
) -> list[Trainer]:
    """Return a trainer for each built-in slow learner that suits the features of `sample`."""
    return [
        partial(_train, factory, fold_count) for factory in select_model_factories(sample, seed, use_trees)
    ]


def _train(
    factory: Any, fold_count: int, sample: TrainingSample, targets: Target, label_model: LabelModel
) -> Predictor:
    predictor = factory(sample, label_model.transform_targets(targets), fold_count)
    return partial(_predict_on_label_scale, predictor, label_model.inverse_transform_outputs)


def _predict_on_label_scale(
    predictor: Predictor, inverse_transform: Callable[[Floats], Floats], batch: FeatureBatch
) -> Floats:
    return inverse_transform(predictor(batch))


@dataclass(frozen=True, eq=False)
class SlowPredictor:
    """A trained slow learner, whose predictions are cached on each batch."""

    predictor: Predictor
    training_patterns: Sequence[Predictor]  # `compute_affected_probability` of the patterns at training time

    def __call__(self, batch: FeatureBatch) -> Floats:
        return batch.get_or_compute(self, lambda: self.predictor(batch))


def build_supplied_predictors(predictor: Predictor, is_classification: bool) -> list[SlowPredictor]:
    """Return the user's `predictor` and, for classes, a copy at `SUPPLIED_TEMPERATURE`.

    The label model floors probabilities, which erases the order of an overconfident model's confident rows.
    The copy keeps that order, from which the noise rate is estimated.
    """
    supplied = SlowPredictor(predictor, ())
    return (
        [supplied, SlowPredictor(partial(_predict_tempered, supplied), ())]
        if is_classification
        else [supplied]
    )


def _predict_tempered(predictor: Predictor, batch: FeatureBatch) -> Floats:
    tempered = predictor(batch) ** (1 / SUPPLIED_TEMPERATURE)
    return tempered / tempered.sum(axis=0)


@dataclass(frozen=True, eq=False)
class ReusedPredictor:
    """A slow predictor in a later model. `fallback` replaces it on rows whose patterns have changed since."""

    slow_predictor: SlowPredictor
    transform: Callable[[Floats], Floats]  # to the later model's learner scale
    current_patterns: Sequence[Predictor]
    fallback: Predictor

    def __call__(self, batch: FeatureBatch) -> Floats:
        outputs = self.transform(self.slow_predictor(batch))
        affected_before, affected_now = (
            sum((compute_affected(batch) for compute_affected in patterns), np.float32(0))
            for patterns in (self.slow_predictor.training_patterns, self.current_patterns)
        )
        staleness = np.minimum(2 * np.abs(affected_now - affected_before), 1)
        return outputs + staleness * (self.fallback(batch) - outputs) if staleness.any() else outputs
