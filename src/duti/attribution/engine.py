"""From the detector's result and a model to the outcome of each failure."""

from dataclasses import dataclass

import numpy as np

from duti.attribution.diagnosis import Cause, Neighborhood, choose_causes
from duti.attribution.failures import Failures, to_labels
from duti.attribution.models.base import RefittableModel
from duti.attribution.refitting import Refitter
from duti.attribution.selection import (
    MAX_SAMPLE_ROWS,
    MIN_SUSPECT_PROBABILITY,
    NO_CITATION,
    Citation,
    Selection,
    compute_plausibility,
    select_citations,
)
from duti.data.dataset import Dataset
from duti.detect.fitted_model import FittedModel
from duti.findings.types import Findings
from duti.learners.kernels import sample_row_indices
from duti.learners.regularized.selection import estimate_robust_std
from duti.utils.arrays import NO_ROWS, Floats, Ints, Mask

MIN_CLEAR_MARGIN = 0.05  # of probability; a smaller lead is within the variation between two fits
TOLERANCE_STDS = 2.0  # about 95% of ordinary errors are within the default tolerance
MAX_TOLERANCE_FRACTION = 0.5  # of a failure's error: by default, a fix must at least halve it


@dataclass(frozen=True, eq=False)
class FailureOutcome:
    """What was found for one failure. Labels are encoded, and NaN if it is unusable."""

    cause: Cause = "unusable"
    row: int = -1  # an index into the dataset's columns
    label: float = np.nan
    predicted: float = np.nan
    refitted: float = np.nan  # the prediction after correcting the rows cited for all failures
    is_fixed: bool = False
    citation: Citation = NO_CITATION
    nearest_rows: tuple[int, ...] = ()
    is_broken: bool = False  # whether it is right only without the corrections


@dataclass(frozen=True, eq=False)
class Attribution:
    """The outcome of each failure, in input order, and of the refit as a whole."""

    outcomes: list[FailureOutcome]
    cited_rows: Ints
    suspect_count: int
    refitted_part: str | None  # see `RefittableModel`
    trusted_count: int  # other trusted rows, on which the refit was checked
    broken_count: int  # those that the model gets right only without the corrections


@dataclass(frozen=True, eq=False)
class AttributionOptions:
    """The arguments of `duti.explain`, which documents them."""

    max_rows: int
    tolerance: float | None
    seed: int


def attribute_failures(
    dataset: Dataset,
    findings: Findings,
    detector: FittedModel,
    points: Floats,
    model: RefittableModel,
    options: AttributionOptions,
) -> Attribution:
    """Explain `dataset.failure_rows`. `points` are the standardized features of all of the dataset's rows."""
    refitter = Refitter(model, dataset, findings.suggested)
    failures, trusted = Failures.from_dataset(dataset)
    reproduced = refitter.fit_corrected().predict(failures.rows)
    original = model.predict_original(failures.rows)
    original = reproduced if original is None else original
    if dataset.task == "regression":
        tolerance = options.tolerance or _estimate_tolerance(refitter, findings, options.seed)
        errors = np.abs(original[:, 0] - failures.labels)
        limits = np.inf if options.tolerance else MAX_TOLERANCE_FRACTION * errors
        failures = failures.with_tolerances(np.minimum(tolerance, limits))
        trusted = trusted.with_tolerances(tolerance)

    is_failure = ~failures.is_right(original)
    is_reproduced = is_failure & ~failures.is_right(reproduced)
    plausibility = compute_plausibility(findings)
    selection = select_citations(
        refitter, plausibility, failures, is_reproduced, options.max_rows, options.seed
    )
    refitted = refitter.fit_corrected(selection.cited_rows).predict(failures.rows)
    is_fixed = is_reproduced & failures.is_right(refitted)
    is_broken = failures.is_right(reproduced) & ~failures.is_right(refitted)
    distribution = detector.model.label_model(detector.batch_encoder.encode_batch(dataset, failures.rows))
    neighborhood = Neighborhood.from_points(
        points, refitter.training_rows, failures, distribution, options.seed
    )
    conditions: dict[Cause, Mask] = {"not_a_failure": ~is_failure, "unstable": ~is_reproduced}
    conditions |= _test_label_causes(refitter, findings, failures, selection, is_fixed)
    causes = choose_causes(conditions, neighborhood)
    outcomes = [FailureOutcome()] * len(dataset.failure_rows)
    for index, position in enumerate(failures.positions):
        outcomes[position] = FailureOutcome(
            causes[index],
            int(failures.rows[index]),
            float(failures.labels[index]),
            float(to_labels(original[[index]])[0]),
            float(to_labels(refitted[[index]])[0]),
            bool(is_fixed[index]),
            selection.citations[index],
            tuple(neighborhood.nearest_rows[index].tolist()),
            bool(is_broken[index]),
        )
    return Attribution(
        outcomes,
        selection.cited_rows,
        len(selection.suspect_rows),
        model.refitted_part,
        len(trusted.rows),
        _count_broken_rows(refitter, selection, trusted),
    )


def _test_label_causes(
    refitter: Refitter, findings: Findings, failures: Failures, selection: Selection, is_fixed: Mask
) -> dict[Cause, Mask]:
    """Return where each cause that involves the labels applies.

    The cited rows are selected for helping, so they can fix a failure that true labels would not. The refit
    with every suspect label corrected is the unbiased test.
    """
    corrected = refitter.fit_corrected(selection.suspect_rows).predict(failures.rows)
    is_caused = failures.compute_margins(corrected) > (MIN_CLEAR_MARGIN if corrected.shape[1] > 1 else 0)
    is_probable = findings.probability > MIN_SUSPECT_PROBABILITY
    is_cited = np.array([len(citation.rows) > 0 for citation in selection.citations])
    is_confirmed = np.array([each.weights @ is_probable[each.rows] > 0.5 for each in selection.citations])
    return {
        "labels": is_caused & is_confirmed,
        "suspected_pattern": is_cited & (is_caused | is_fixed) & ~is_confirmed,
        "borderline": is_cited & is_fixed,
    }


def _estimate_tolerance(refitter: Refitter, findings: Findings, seed: int) -> float:
    """Return the size of an ordinary error: the model's own, or the detector's held-out one if larger."""
    rows = refitter.training_rows[sample_row_indices(len(refitter.training_rows), MAX_SAMPLE_ROWS, seed)]
    predictions = refitter.fit_corrected().predict(rows)[:, 0], findings.predicted[rows]
    return TOLERANCE_STDS * max(estimate_robust_std(each - refitter.given[rows]) for each in predictions)


def _count_broken_rows(refitter: Refitter, selection: Selection, trusted: Failures) -> int:
    if not len(trusted.rows):
        return 0
    before, after = (
        trusted.is_right(refitter.fit_corrected(rows).predict(trusted.rows))
        for rows in (NO_ROWS, selection.cited_rows)
    )
    return int((before & ~after).sum())
