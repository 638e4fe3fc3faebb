"""The rules files of an output directory, and the lookup of its patterns by number."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from duti.errors import DutiError
from duti.findings.rules.rule import Rule, merge_rules, serialize_rules
from duti.findings.types import Pattern
from duti.report.summary import Summary
from duti.utils.text import format_count
from duti.workspace.directory import ACCEPTED_RULES_FILE, RULES_FILE, SUMMARY_FILE, Workspace


def build_rules_files(workspace: Workspace, summary: Summary) -> dict[str, str]:
    """Return the text of each rules file that a check with this `summary` writes, by file name."""
    return _merge_stored_rulings(workspace, summary.rules, is_writable=RULES_FILE in workspace.check_files)


def update_rules_files(workspace: Workspace) -> None:
    """Rewrite the rules files from the last check's rules and the store's active rulings."""
    is_writable = False
    with suppress(DutiError):  # rules.json is an input, or was edited by hand
        workspace.require_writable(RULES_FILE)
        is_writable = True
    # The lock keeps a second server from replacing this file with one from an older read of the store.
    with workspace.store.lock():
        texts = _merge_stored_rulings(workspace, _read_checked_rules(workspace), is_writable)
        for name, text in texts.items():
            path = workspace.directory / name
            if text != (path.read_text(encoding="utf-8") if path.exists() else serialize_rules([])):
                with workspace.open_transaction() as staging:
                    staging.stage(path).write_text(text, encoding="utf-8")


def _merge_stored_rulings(workspace: Workspace, rules: Sequence[Rule], is_writable: bool) -> dict[str, str]:
    """Apply the stored rulings to `rules`. `is_writable` says whether rules.json may be replaced."""
    accepted: list[Rule] = []
    removed: list[Rule] = []
    for is_accepted, ruling in workspace.store.read_rulings():
        if ruling.rule and is_accepted:
            accepted = merge_rules(accepted, [ruling.rule], ruling.replaced_rules)
            removed += ruling.replaced_rules
        elif ruling.rule:
            accepted = merge_rules(accepted, [], [ruling.rule])
            removed.append(ruling.rule)
    texts = {RULES_FILE: serialize_rules(merge_rules(rules, accepted, removed))} if is_writable else {}
    if (accepted and not is_writable) or (workspace.directory / ACCEPTED_RULES_FILE).exists():
        workspace.require_writable(ACCEPTED_RULES_FILE)
        texts[ACCEPTED_RULES_FILE] = serialize_rules(accepted)
    return texts


def _read_checked_rules(workspace: Workspace) -> list[Rule]:
    """Return `Summary.rules` of the last check. The first release's summary.json has no rules."""
    summary = read_summary(workspace)
    pattern_rules = [pattern["rule"] for pattern in summary["patterns"] if "rule" in pattern]
    return merge_rules(
        pattern_rules, [tested["rule"] for tested in summary.get("rules", ()) if not tested["pattern"]]
    )


def read_summary(workspace: Workspace) -> dict[str, Any]:
    """Return the contents of summary.json."""
    path = workspace.directory / SUMMARY_FILE
    try:
        summary = json.loads(path.read_bytes())
        if not all("description" in pattern for pattern in summary["patterns"]):
            raise ValueError("a pattern has no description")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DutiError(f"Cannot use {path}: {error}. Check the table again; verdicts are kept.") from error
    return dict(summary)


def find_pattern_indices(
    workspace: Workspace, patterns: Sequence[Pattern], numbers: Sequence[int]
) -> list[int]:
    """Return the indices of those of `patterns` that have `numbers` in summary.json.

    They are matched by description, since a refit with later verdicts may have reordered them.
    """
    if not numbers:
        return []
    descriptions = [pattern["description"] for pattern in read_summary(workspace)["patterns"]]
    index_by_description = {pattern.description: index for index, pattern in enumerate(patterns)}
    for number in numbers:
        if not 1 <= number <= len(descriptions):
            raise DutiError(
                f"There is no pattern {number}: "
                f"the check found {format_count(len(descriptions), 'pattern')}. "
                "Give the numbers that the report shows."
            )
        if descriptions[number - 1] not in index_by_description:
            raise DutiError(
                f"Pattern {number} has changed since the check. "
                "Check the table again, and review the pattern."
            )
    return [index_by_description[descriptions[number - 1]] for number in numbers]
