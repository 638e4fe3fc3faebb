"""Renders the review page and the HTML fragments that its script requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader
from markupsafe import Markup

from duti.findings.types import Findings, Pattern
from duti.report.excerpts import DisplayLimits, build_excerpts
from duti.report.render import create_environment
from duti.report.summary import select_confirmation_rows
from duti.review import queue
from duti.review.base import Review
from duti.review.neighbors import collect_neighbor_evidence
from duti.review.shortlist_review import ShortlistReview
from duti.review.state import ReviewState
from duti.workspace.cache.shortlist import Card
from duti.workspace.decisions.reviewers import MAX_NAME_LENGTH

MAX_LISTED_DECISIONS = 50  # a search finds the others
NEIGHBOR_LIMITS = DisplayLimits(
    max_columns=200, max_long_columns=2, max_short_length=60, max_text_length=240, max_image_pixels=160
)


@dataclass(frozen=True)
class ColumnLink:
    """An entry of the page's list of a scan's columns."""

    name: str
    path: str
    flagged_count: int  # not yet reviewed at the time of the check
    dispute_count: int  # when the review started


@cache
def _get_environment(template_package: str | None) -> Environment:
    """Return an environment in which a template of `template_package` replaces the one with its name."""
    environment = create_environment(*filter(None, [template_package]), "duti.review")
    assert environment.loader
    default_loader = PrefixLoader({"default": PackageLoader("duti.review")})
    return environment.overlay(loader=ChoiceLoader([environment.loader, default_loader]))


def _render_template(review: Review, template_name: str, /, **context: Any) -> str:
    label_type = review.label_type
    template = _get_environment(label_type.template_package).get_template(template_name)
    return template.render(context, unit=label_type.review_unit)


def render_page(
    review: Review, nonce: str, default_reviewer: str, column_links: Sequence[ColumnLink] = ()
) -> str:
    """Render the page without a row or progress, which its script then requests."""
    return _render_template(
        review,
        "review.html",
        table_name=review.table_name,
        label_parser=review.label_parser,
        audit=review.get_state().audit,
        nonce=nonce,
        default_reviewer=default_reviewer,
        column_links=column_links,
        max_name_length=MAX_NAME_LENGTH,
    )


def render_row(review: Review, state: ReviewState, row: int) -> str:
    """Render `row` with its verdict buttons. An audit's card omits the findings, to avoid bias."""
    card, previous_verdict, parser = (
        review.build_card(row, state),
        state.get_visible_verdict(row),
        review.get_extended_parser(state),
    )
    opinions = previous_verdict.standing_verdicts if previous_verdict else ()
    verdict_label = (
        previous_verdict.labels[0] if previous_verdict and not previous_verdict.is_disputed else None
    )
    return _render_template(
        review,
        "row.html",
        **vars(card),
        **_build_neighbor_context(state, row, card),
        label_name=parser.codec.name,
        row_reference={"key": card.key, "seen": opinions[-1].id if opinions else None},
        is_shortlist=state.ranking is None,
        previous_verdict=previous_verdict,
        client=state.assignment.client,
        is_exploration=state.step.is_exploration and row == state.step.row,
        has_few_trusted=state.ranking is None or state.ranking.result.findings.has_few_trusted,
        choices=parser.build_choices(card.given, card.suggested, verdict_label, card.details),
    )


def _build_neighbor_context(state: ReviewState, row: int, card: Card) -> dict[str, Any]:
    """Return the template variables for the neighbors: all short columns, but only the first long ones."""
    is_blind = row in state.assignment.blind_rows  # the neighbors are chosen to support the verdict
    if is_blind or not (state.ranking and card.finding) or state.ranking.result.table.dataset.is_grouped:
        return {"neighbors": [], "evidence": None}
    result = state.ranking.result
    evidence = collect_neighbor_evidence(result, row)
    omitted = [cell.column for cell in card.cells if cell.kind != "short"][NEIGHBOR_LIMITS.max_long_columns :]
    columns = {cell.column: cell.kind for cell in card.cells if cell.column not in omitted}
    neighbors = build_excerpts(
        result.table, result.findings, evidence.displayed_rows, columns, NEIGHBOR_LIMITS
    )
    return {"neighbors": neighbors, "evidence": evidence}


def render_tab_history(review: Review, state: ReviewState) -> str:
    """Render the line that says what the client last saved, with its Undo button."""
    history = review.get_tab_history(state)
    has_decisions = any(len(decision.rows) for decision in state.decisions)
    return _render_template(
        review,
        "tab_history.html",
        history=history,
        has_decisions=has_decisions,
        warning=review.output_warning,
    )


def render_progress(review: Review, state: ReviewState, apply_command: str) -> str:
    """Render the side panel: the counts, the advice on stopping, and the pending patterns."""
    context = vars(state) | {
        "tab_history": Markup(render_tab_history(review, state)),
        "apply_command": apply_command,
    }
    if state.audit:
        return _render_template(review, "audit.html", **context)
    if not state.ranking:
        assert isinstance(review, ShortlistReview)
        return _render_template(
            review,
            "shortlist.html",
            **context,
            shortlist=review.shortlist,
            remaining_count=len(set(range(len(review.shortlist.cards))) - set(state.verdicts)),
            is_partitioned=review.is_partitioned,
            check_command=review.check_command,
        )
    findings, summary = state.ranking.check_result.review_findings, state.ranking.check_result.summary
    sentences = summary.suspected_sentences
    row_keys = [_find_confirmation_key(review, state, pattern, findings) for pattern in findings.suspected]
    return _render_template(
        review,
        "progress.html",
        **context,
        findings=findings,
        summary=summary,
        suspected_patterns=list(zip_longest(sentences, row_keys[: len(sentences)])),
        keys_to_check={
            pending.token: _find_key_to_check(review, state, pending.pattern)
            for pending in state.ranking.pending_patterns
            if pending.required_verdict_count
        },
        lookahead_rows=queue.LOOKAHEAD_ROWS,
    )


def _find_confirmation_key(
    review: Review, state: ReviewState, suspected: Pattern, findings: Findings
) -> str | None:
    """Return the key of an undecided, unskipped row that would help to confirm or reject `suspected`."""
    visited_rows = {*state.verdicts, *state.assignment.unavailable_rows}
    rows = select_confirmation_rows(suspected, findings)
    return next((review.get_row_key(row) for row in rows if row not in visited_rows), None)


def _find_key_to_check(review: Review, state: ReviewState, pattern: Pattern) -> str | None:
    """Return the key of the most suspect unverified row of `pattern`. Skipped and leased rows come last."""
    assert state.ranking is not None
    verified_rows = [*state.verdicts, *state.ranking.result.table.dataset.trusted.rows]
    rows = pattern.rows[~np.isin(pattern.rows, verified_rows)]
    if not len(rows):
        return None
    is_unavailable = np.isin(rows, list(state.assignment.unavailable_rows))
    return review.get_row_key(int(rows[is_unavailable.argmin()]))


def render_decisions(review: Review, state: ReviewState, query: str) -> str:
    """Render the decisions in effect whose reviewers or descriptions contain `query`, newest first."""
    matches = [
        decision
        for decision in state.list_effective_decisions()
        if decision.decided_row not in state.assignment.blind_rows
        and query.casefold() in f"{decision.description} {decision.reviewer or ''}".casefold()
    ]
    return _render_template(
        review,
        "decisions.html",
        decisions=matches[:MAX_LISTED_DECISIONS],
        unlisted_count=len(matches[MAX_LISTED_DECISIONS:]),
        hidden_count=len(state.assignment.blind_rows),
        disputed_rows=state.assignment.disputed_rows,
        review=review,
        client=state.assignment.client,
    )


def render_finished(review: Review, state: ReviewState, is_ranking_current: bool) -> str:
    """Render the message that no row is left. An audit's result is shown only if `is_ranking_current`."""
    summary = state.ranking.check_result.summary if is_ranking_current and state.ranking else None
    return _render_template(
        review,
        "finished.html",
        audit=state.audit,
        leased_count=len(state.assignment.leased_rows),
        summary=summary,
        is_shortlist=state.ranking is None,
        warning=review.output_warning,
    )
