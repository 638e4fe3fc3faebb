"""The sentences of an explanation, which the result, the page and the command share."""

from duti.attribution.diagnosis import CAUSE_SENTENCES
from duti.attribution.engine import Attribution, FailureOutcome
from duti.utils.text import format_count


def format_headline(attribution: Attribution) -> str:
    """Return what the refit showed, and how many of the failures there was no need to fix."""
    right_count = sum(outcome.cause == "not_a_failure" for outcome in attribution.outcomes)
    if right_count == len(attribution.outcomes):
        return f"The model already gets {'your failure' if right_count == 1 else 'all your failures'} right."
    already_right = f" The model already gets {right_count:,} of the failures right." if right_count else ""
    return _format_refit(attribution) + already_right


def _format_refit(attribution: Attribution) -> str:
    total = len(attribution.outcomes)
    if not len(attribution.cited_rows):
        return f"No wrong label was found behind {'your failure' if total == 1 else _format_failures(total)}."
    fixed_count = sum(outcome.is_fixed for outcome in attribution.outcomes)
    fixes, breaks = ("fixes", "breaks") if attribution.refitted_part else ("is estimated to fix", "to break")
    fixed = f"{fixed_count or 'none'} of {_format_failures(total)}"
    if total == 1:
        fixed = "your failure" if fixed_count else "no failure"
    trusted_rows = format_count(attribution.trusted_count, "trusted row")
    broken = f"{attribution.broken_count or 'none'} of the {trusted_rows}"
    side_effect = f", and {breaks} {broken}" if attribution.trusted_count else ""
    return f"Relabelling {format_count(len(attribution.cited_rows), 'row')} {fixes} {fixed}{side_effect}."


def format_evidence(attribution: Attribution) -> str:
    """Return how the headline was checked."""
    if not attribution.suspect_count:
        return "No training label is probably wrong, so nothing was refitted on other labels."
    if attribution.refitted_part is None:
        return (
            "Not checked by a refit: predictions cannot be refitted, so duti's kernel learner estimated how "
            "they would change."
        )
    cited = "the cited labels corrected, and again with " * bool(len(attribution.cited_rows))
    suspects = format_count(attribution.suspect_count, "suspect label")
    return f"Checked by refitting {attribution.refitted_part} with {cited}the table's {suspects} corrected."


def format_reason(outcome: FailureOutcome) -> str:
    """Return the cause of one failure as text."""
    if outcome.cause == "not_a_failure" and outcome.is_broken:
        return f"{CAUSE_SENTENCES[outcome.cause]} With the cited labels corrected, it no longer does."
    is_incomplete = len(outcome.citation.rows) > 0 and not outcome.is_fixed
    return CAUSE_SENTENCES[outcome.cause] + " Correcting only the cited labels is not enough." * is_incomplete


def _format_failures(count: int) -> str:
    return f"your {format_count(count, 'failure')}"
