"""The registry of detection methods for one label per row, by the value of `method`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duti.data.table import Table
    from duti.findings.rules.binding import BoundRule
    from duti.label_types.arguments import DebugArguments
    from duti.learners.network import LinearizedRows
    from duti.result import Result


def _run_auto_detector(table: Table, arguments: DebugArguments, rules: Sequence[BoundRule]) -> Result:
    from duti.detect.values.keyed_detector import KeyedDetector
    from duti.result import Result

    model, predictions, seed = arguments.model, arguments.predictions, arguments.seed
    if model is None and predictions is None:
        return Result(table, KeyedDetector(table.dataset, seed, rules=rules))

    from duti.detect.adapters.estimator import EstimatorLearner
    from duti.detect.adapters.network import UserNetwork
    from duti.detect.adapters.original_rows import OriginalRows
    from duti.detect.adapters.predictions import PrecomputedPredictor

    original_rows = OriginalRows(table, arguments.train, arguments.ignore)
    if isinstance(model, UserNetwork):
        return _run_with_network(table, arguments, rules, model.linearize(original_rows))
    predictor = None if predictions is None else PrecomputedPredictor(predictions, original_rows)
    trainer = None if model is None else EstimatorLearner(model, original_rows, seed)
    detector = KeyedDetector(table.dataset, seed, trainer, predictor, rules)
    notes = (note for learner in (trainer, predictor) if learner for note in learner.notes)
    dataset = replace(table.dataset, notes=(*table.dataset.notes, *notes))
    return Result(replace(table, dataset=dataset), detector)


def _run_with_network(
    table: Table, arguments: DebugArguments, rules: Sequence[BoundRule], network: LinearizedRows
) -> Result:
    """Run the detector without the network and then, unless that shows memorization, with its features."""
    from duti.detect.adapters.network import MEMORIZED_NOTE, add_network_features, has_memorized_errors

    arguments, dataset = replace(arguments, model=None), table.dataset
    result = _run_auto_detector(table, arguments, rules)
    if not has_memorized_errors(dataset, result.findings, network):
        table = replace(table, dataset=add_network_features(dataset, network))
        return _run_auto_detector(table, arguments, rules)
    notes = (*result.table.dataset.notes, MEMORIZED_NOTE)
    return replace(result, table=replace(table, dataset=replace(dataset, notes=notes)))


def _run_path_detector(table: Table, arguments: DebugArguments, rules: Sequence[BoundRule]) -> Result:
    from duti.bilevel.detector import PathDetector
    from duti.result import Result

    return Result(table, PathDetector(table.dataset, arguments.seed))


METHODS: dict[str, Callable[[Table, DebugArguments, Sequence[BoundRule]], Result]] = {
    "auto": _run_auto_detector,
    "paper": _run_path_detector,
}
