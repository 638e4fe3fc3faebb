"""Out-of-fold predictions of each item's label from its features, with the detector's label model."""

from collections.abc import Callable

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import TrainingSample
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect import sampling
from duti.detect.fitting import LANDMARK_COUNT
from duti.detect.label_models.base import LabelModel
from duti.detect.label_models.classification import ClassLabelModel
from duti.detect.label_models.ensemble import ReusedPredictor, SlowPredictor, build_default_trainers
from duti.detect.label_models.regression import RegressionLabelModel
from duti.learners.basis import FeatureBasis
from duti.learners.crossfitted.linear import BasisModel
from duti.learners.linear_model import ClassTarget, Target
from duti.utils.arrays import Floats
from duti.utils.threads import single_threaded_blas

FOLD_COUNT = 5


def predict_class_log_ratios(items: Dataset, likelihood: Floats, seed: int) -> Floats:
    """Return `log(p(t | x) / p(t))` for each class `t` and item, shape (classes, items).

    The model is fitted to `likelihood`, which is `p(votes | t)` in the same shape.
    """

    def initialize_model(sample: TrainingSample, _: BasisModel) -> tuple[LabelModel, Target]:
        model, targets = ClassLabelModel.from_given_labels(sample)
        smoothed = likelihood[:, sample.rows] + np.float32(0.01 / len(likelihood))
        return model, ClassTarget(smoothed, targets.row_weights)

    encoder, model = _fit_label_model(items, initialize_model, seed)
    assert isinstance(model, ClassLabelModel)
    batches = (encoder.encode_batch(items, rows) for rows in encoder.split_rows(items))
    probabilities = np.hstack([model(batch).probabilities for batch in batches]) + np.float32(1e-4)
    return np.log(probabilities / probabilities.mean(axis=1, keepdims=True))


def predict_targets(items: Dataset, seed: int) -> Floats:
    """Return each item's predicted regression target, from a model fitted to `items.given`."""
    encoder, model = _fit_label_model(items, RegressionLabelModel.from_given_labels, seed)
    batches = (encoder.encode_batch(items, rows) for rows in encoder.split_rows(items))
    return np.concatenate([model(batch).point_estimate for batch in batches])


@single_threaded_blas
def _fit_label_model(
    items: Dataset,
    initialize_model: Callable[[TrainingSample, BasisModel], tuple[LabelModel, Target]],
    seed: int,
) -> tuple[BatchEncoder, LabelModel]:
    """Fit the detector's ensemble to the targets from `initialize_model`, and return it with its encoder."""
    encoder, rng = BatchEncoder(items, FOLD_COUNT, seed), np.random.default_rng(seed)
    sample = sampling.draw_search_sample(encoder, items)
    linear, kernel = (
        BasisModel(FeatureBasis(sample.features.covariates, landmark_count, rng), FOLD_COUNT)
        for landmark_count in (0, LANDMARK_COUNT)
    )
    model, targets = initialize_model(sample, kernel)
    fast = [basis_model.tune(sample, model.transform_targets(targets)) for basis_model in (linear, kernel)]
    slow = (
        SlowPredictor(train(sample, targets, model), ())
        for train in build_default_trainers(sample, FOLD_COUNT, seed, True)
    )
    wrapped = (ReusedPredictor(predictor, model.transform_predictions, (), fast[-1]) for predictor in slow)
    return encoder, model.fit_ensemble(sample, targets, [*fast, *wrapped])
