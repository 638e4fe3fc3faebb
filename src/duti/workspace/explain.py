"""`duti explain`: a check whose result also explains a table of failures."""

from duti.attribution.api import explain_result
from duti.attribution.citations import ExplainedResult
from duti.attribution.engine import AttributionOptions
from duti.detect.adapters.original_rows import OriginalRows
from duti.result import Result
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.replay import apply_decisions
from duti.workspace.decisions.store import DecisionStore
from duti.workspace.settings import Settings


def attach_explanation(
    unreviewed_result: Result, settings: Settings, store: DecisionStore
) -> ExplainedResult:
    """Return `unreviewed_result` with an explanation that takes the decisions in `store` into account."""
    assert settings.explain
    table = unreviewed_result.table
    explanation = explain_result(
        apply_decisions(unreviewed_result, load_decisions(table, store)),
        OriginalRows(table, settings.train, settings.ignore),
        AttributionOptions(settings.explain.max_rows, settings.explain.tolerance, settings.seed),
        predictions=settings.predictions,
    )
    return ExplainedResult.from_result(unreviewed_result, explanation)
