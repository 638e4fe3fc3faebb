"""The summary of a table's findings. Every output takes its counts, sentences and exit status from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.rules.rule import Rule
from duti.findings.rules.script import SqlScriptMixin, attach_loader
from duti.findings.types import Estimate, Findings, Pattern, TestedRule
from duti.report.formatting import (
    abbreviate_names,
    format_interval,
    format_percent,
    format_probability,
    truncate_text,
)
from duti.report.rules import describe_rules
from duti.report.splits import PROTECTION_SENTENCE, SplitSummary, summarize_splits
from duti.utils.text import format_count

if TYPE_CHECKING:
    from duti.audit.measurement import Measurement

MAX_VERIFY_NEXT_IDS = 10
MAX_IDS_PER_SENTENCE = 5
MAX_SUSPECTED_SENTENCES = 3  # summary.json lists all suspected patterns
MAX_ID_LENGTH = 200  # generous, since a truncated id cannot be looked up
MAX_SENTENCE_LENGTH = 400

SummaryStatus = Literal["found", "suspected", "unknown", "nothing found"]


@dataclass(frozen=True)
class PatternSummary(SqlScriptMixin):
    """A `Pattern` with counts in place of row indices.

    The `pattern` column of the findings identifies its rows. The field names are keys of summary.json.

    Attributes
    ----------
    description, fix, lossy, probability, columns, rule
        As in `Pattern`.
    rows : int
        The number of rows in the pattern.
    supporting, opposing : int
        The numbers of trusted rows that support it and that contradict it.
    flagged : int
        How many of its rows are flagged. The others have no clearly better label.
    shared : int
        How many of its flagged rows are attributed to another pattern, as a row with two wrong tags can be.

    Examples
    --------
    >>> rule = {"where": "shop = 'b'", "set": "y / 100"}
    >>> pattern = PatternSummary("In cents.", "Divide by 100.", False, 0.9, 40, ("shop",), 3, 0, rule, 38, 0)
    >>> pattern.extent_text
    '40 rows (38 flagged), 90% likely to be real.'
    """

    description: str
    fix: str
    lossy: bool
    probability: float
    rows: int
    columns: tuple[str, ...]
    supporting: int
    opposing: int
    rule: Rule
    flagged: int
    shared: int

    @classmethod
    def from_pattern(
        cls, pattern: Pattern, row_count: int, flagged_count: int, shared_count: int = 0
    ) -> PatternSummary:
        """Summarize `pattern` with the given counts, which on Dask are those of the whole table."""
        summary = cls(
            description=pattern.description,
            fix=pattern.fix,
            lossy=bool(pattern.lossy),
            probability=float(pattern.probability),
            rows=row_count,
            columns=pattern.columns,
            supporting=len(pattern.supporting),
            opposing=len(pattern.opposing),
            rule=pattern.rule,
            flagged=flagged_count,
            shared=shared_count,
        )
        attach_loader(summary, pattern.update_loader)
        return summary

    @classmethod
    def from_findings(cls, findings: Findings, index: int) -> PatternSummary:
        """Summarize `findings.patterns[index]`."""
        pattern = findings.patterns[index]
        flagged_rows = pattern.rows[findings.flagged[pattern.rows]]
        shared_count = int((findings.pattern_index[flagged_rows] != index).sum())
        return cls.from_pattern(pattern, len(pattern.rows), len(flagged_rows), shared_count)

    @property
    def attributed_count(self) -> int:
        """The number of flagged rows that are attributed to this pattern."""
        return self.flagged - self.shared

    @property
    def evidence_text(self) -> str:
        """A sentence with the numbers of supporting and opposing trusted rows."""
        if not self.supporting and not self.opposing:
            return "No trusted row supports or contradicts it yet."
        support = "supports" if self.supporting == 1 else "support"
        contradict = "contradicts" if self.opposing == 1 else "contradict"
        supporting = format_count(self.supporting, "trusted row")
        return f"{supporting} {support} it, and {self.opposing or 'none'} {contradict} it."

    @property
    def extent_text(self) -> str:
        """A sentence with the pattern's row counts and its probability."""
        rows, probability = format_count(self.rows, "row"), format_probability(self.probability)
        flagged = f" ({self.flagged:,} flagged)" if self.flagged < self.rows else ""
        shared = f" ({self.shared:,} counted under another pattern)" if self.shared else ""
        return f"{rows}{flagged}{shared}, {probability} likely to be real."


@dataclass(frozen=True)
class SuspectedPatternSummary:
    """A pattern whose probability is too low to report it as found. The field names are keys of summary.json.

    Attributes
    ----------
    description : str
        The pattern's sentence.
    probability : float
        The probability that the pattern is real.
    verify : list
        The ids of a few rows whose verdicts would confirm or reject it.

    Examples
    --------
    >>> SuspectedPatternSummary("In cents.", 0.4, [7, 12]).sentence
    'Suspected, 40% likely: In cents. To confirm or reject it, verify ids 7, 12.'
    """

    description: str
    probability: float
    verify: list[Any]

    @classmethod
    def from_pattern(cls, pattern: Pattern, dataset: Dataset, findings: Findings) -> SuspectedPatternSummary:
        """Summarize `pattern`, which is one of `findings.suspected`."""
        ids = dataset.ids[select_confirmation_rows(pattern, findings)]
        return cls(pattern.description, float(pattern.probability), ids.tolist())

    @property
    def sentence(self) -> str:
        """The probability, the description and the ids to verify, as text."""
        advice = f" To confirm or reject it, verify {_format_ids(self.verify)}." if self.verify else ""
        description = truncate_text(self.description, MAX_SENTENCE_LENGTH)
        return f"Suspected, {format_probability(self.probability)} likely: {description}{advice}"


@dataclass(frozen=True)
class Summary:
    """What was found in a table, what is suspected, and what could have been missed.

    This is `result.summary`, and `str(summary)` is the text that `print(result)` shows.

    Attributes
    ----------
    status : {"found", "suspected", "unknown", "nothing found"}
        The overall outcome.
    headline : str
        The outcome in one line.
    suspected : tuple of SuspectedPatternSummary
        The patterns whose probability is too low to report them as found.
    splits : tuple of SplitSummary
        The counts of each split, if the table has splits.
    alarms : tuple of str
        Warnings about the inputs, to read before anything else.

    Examples
    --------
    >>> import duti, polars as pl
    >>> table = pl.DataFrame({"x": [0.1, 0.4, 0.2, 5.1, 5.3, 5.8] * 10, "y": list("aaabbb") * 10})
    >>> summary = duti.debug(table, "y").summary
    >>> summary.status, summary.headline
    ('unknown', 'Not enough trusted rows to assess 60 labels')
    """

    row_count: int
    labeled_count: int
    trusted_count: int
    flagged_count: int
    model_estimate: Estimate  # the detector's estimate of the number of wrong labels
    model_remaining: Estimate  # the same, among the rows that are not settled
    patterns: tuple[PatternSummary, ...]
    suspected: tuple[SuspectedPatternSummary, ...]
    alarms: tuple[str, ...]
    has_few_trusted: bool
    undetectable_fraction: float  # a pattern that affects a smaller fraction of the rows could be missed
    verify_next: list[Any]  # ids
    audit: Measurement | None = None
    given_rules: tuple[TestedRule, ...] = ()
    flagged_verified_count: int = 0  # flagged rows that have a trusted label
    flagged_accepted_count: int = 0  # other flagged rows that are in an accepted pattern
    has_trusted_changes: bool = False  # a trusted label differs from the given one, or a row is excluded
    top_suspects: tuple[tuple[Any, float], ...] = ()  # the id and probability of the top unsettled rows
    ranked_count: int = 0  # the rows that `top_suspects` was selected from; on Dask, those of the sample
    splits: tuple[SplitSummary, ...] = ()

    @classmethod
    def from_findings(cls, dataset: Dataset, findings: Findings, audit: Measurement | None = None) -> Summary:
        """Summarize `findings`. If there is an `audit`, its estimate replaces the model's."""
        verified_rows, verified_labels = dataset.verified
        flagged_verified_count = int(findings.flagged[verified_rows].sum())
        return cls(
            row_count=dataset.row_count,
            labeled_count=int(np.count_nonzero(dataset.is_checked)),
            trusted_count=len(dataset.trusted.rows),
            flagged_count=int(findings.flagged.sum()),
            model_estimate=findings.wrong,
            model_remaining=findings.remaining,
            patterns=tuple(
                PatternSummary.from_findings(findings, index) for index in range(len(findings.patterns))
            ),
            suspected=tuple(
                SuspectedPatternSummary.from_pattern(pattern, dataset, findings)
                for pattern in findings.suspected
            ),
            alarms=findings.alarms,
            has_few_trusted=bool(findings.has_few_trusted),
            undetectable_fraction=float(findings.undetectable_fraction),
            verify_next=dataset.ids[findings.verify_next[:MAX_VERIFY_NEXT_IDS]].tolist(),
            audit=audit,
            given_rules=findings.tested_rules,
            flagged_verified_count=flagged_verified_count,
            flagged_accepted_count=int((findings.flagged & findings.settled).sum()) - flagged_verified_count,
            has_trusted_changes=bool(
                dataset.is_label_changed(verified_labels, verified_rows).any() or len(dataset.excluded)
            ),
            top_suspects=_select_top_suspects(dataset, findings),
            ranked_count=dataset.row_count,
            splits=summarize_splits(dataset, findings),
        )

    @property
    def flagged_no_pattern_count(self) -> int:
        return self.flagged_count - sum(pattern.attributed_count for pattern in self.patterns)

    @property
    def flagged_unreviewed_count(self) -> int:
        return self.flagged_count - self.flagged_verified_count - self.flagged_accepted_count

    @property
    def has_corrections(self) -> bool:
        """Whether a corrected file could differ from the table without any further verdict."""
        return bool(self.flagged_count or self.patterns or self.has_trusted_changes)

    @property
    def table_audit(self) -> Measurement | None:
        """`audit`, unless it covers only one split."""
        return self.audit if self.audit and self.audit.split is None else None

    @property
    def wrong(self) -> Estimate:
        """The number of wrong labels. An audit's estimate is preferred, as it does not rely on the model."""
        return self.table_audit.before if self.table_audit else self.model_estimate

    @property
    def remaining(self) -> Estimate:
        """`wrong`, minus the wrong labels that are settled."""
        if not self.table_audit:
            return self.model_remaining
        wrong, settled_count = self.wrong, round(self.model_estimate.expected - self.model_remaining.expected)
        return Estimate(
            max(wrong.expected - settled_count, 0.0),
            max(wrong.low - settled_count, 0),
            max(wrong.high - settled_count, 0),
        )

    @property
    def wrong_fraction(self) -> float:
        """The expected fraction of wrong labels among the labeled rows."""
        return float(self.wrong.expected / self.labeled_count)

    @property
    def has_upper_bound(self) -> bool:
        """Whether the number of wrong labels has an informative upper bound."""
        is_vacuous = self.has_few_trusted and self.wrong.high >= self.labeled_count
        return bool(self.table_audit or (self.trusted_count and not is_vacuous))

    @property
    def status(self) -> SummaryStatus:
        """The overall outcome: "found", "suspected", "unknown" or "nothing found"."""
        if self.patterns or self.flagged_count or (self.has_upper_bound and self.wrong.low):
            return "found"
        if self.suspected:
            return "suspected"
        is_conclusive = self.has_upper_bound and (self.table_audit or not self.has_few_trusted)
        return "nothing found" if is_conclusive else "unknown"

    @property
    def headline(self) -> str:
        """The outcome in one line."""
        labels = format_count(self.labeled_count, "label")
        if self.status == "found" and self.has_upper_bound:
            wrong_count = max(round(self.wrong.expected), 1)
            return f"About {wrong_count:,} of {labels} {_conjugate_be(wrong_count)} wrong"
        flagged = f"{self.flagged_count:,} of {labels} {_conjugate_be(self.flagged_count)} flagged"
        patterns = format_count(len(self.suspected), "pattern")
        return {
            "found": f"{flagged}; more may be wrong",
            "suspected": f"{patterns} suspected in {labels}, none confirmed",
            "unknown": f"Not enough trusted rows to assess {labels}",
            "nothing found": f"Nothing found in {labels}",
        }[self.status]

    @property
    def count_text(self) -> str:
        """The sentences under the headline: the estimate of wrong labels, its interval, and the flags."""
        wrong, percent = self.wrong, format_percent(self.wrong_fraction)
        interval = f"90% interval: {format_interval(wrong.low, wrong.high)}"
        if not self.has_upper_bound:
            trusted = "so few trusted rows" if self.trusted_count else "no trusted rows"
            estimate = (
                f"Estimated number of wrong labels: {wrong.expected:,.0f} ({percent}). With {trusted} there "
                "is no useful upper bound, because systematic errors look like correct labels."
            )
        elif self.status == "found":
            estimate = f"That is {percent} ({interval})."
        else:
            estimate = (
                f"Estimated number of undetected wrong labels: {wrong.expected:,.0f} ({percent}; {interval})."
            )
        return " ".join([estimate, *self._describe_flags()])

    def _describe_flags(self) -> Iterator[str]:
        """Yield the flagged count, split by cause and by review state. Each split sums to that count."""
        if not self.flagged_count:
            yield "No row is flagged."
            return
        rows = format_count(self.flagged_count, "row")
        total = f"{rows} {_conjugate_be(self.flagged_count)} flagged (the suggested label is probably better)"
        count_by_cause = {
            "in patterns": self.flagged_count - self.flagged_no_pattern_count,
            "in no pattern": self.flagged_no_pattern_count,
        }
        yield f"{total}: {_join_counts(count_by_cause)}." if self.patterns else f"{total}."
        if self.flagged_unreviewed_count < self.flagged_count:
            count_by_state = {
                "verified": self.flagged_verified_count,
                "accepted with a pattern": self.flagged_accepted_count,
                "not yet reviewed": self.flagged_unreviewed_count,
            }
            yield f"Of the {self.flagged_count:,}: {_join_counts(count_by_state)}."
        if unflagged_count := sum(pattern.rows - pattern.flagged for pattern in self.patterns):
            more_rows = format_count(unflagged_count, "more row")
            yield f"The patterns cover {more_rows} with no clearly better label."

    @property
    def audit_sentences(self) -> list[str]:
        if not self.audit:
            return []
        count_sentence, *other_sentences = self.audit.sentences()
        sample = format_count(self.audit.audited_count, f"random {self.audit.unit}")
        scope = "the whole table" if self.table_audit else f"split {self.audit.split!r}"
        return [f"An audit of {sample} says of {scope}: {count_sentence}", *other_sentences]

    @property
    def split_sentences(self) -> list[str]:
        return [*(split.sentence for split in self.splits), PROTECTION_SENTENCE] if self.splits else []

    @property
    def suspected_sentences(self) -> list[str]:
        return [pattern.sentence for pattern in self.suspected[:MAX_SUSPECTED_SENTENCES]]

    @property
    def tested_rules(self) -> tuple[TestedRule, ...]:
        """`given_rules`, with the row counts of `patterns`, which on Dask are those of the whole table."""
        return tuple(
            replace(tested, rows=self.patterns[tested.pattern - 1].rows) if tested.pattern else tested
            for tested in self.given_rules
        )

    @property
    def new_pattern_numbers(self) -> list[int]:
        """The 1-based numbers of the patterns that did not come from a given rule."""
        known_numbers = {tested.pattern for tested in self.given_rules}
        return [number for number in range(1, len(self.patterns) + 1) if number not in known_numbers]

    @property
    def rule_sentences(self) -> list[str]:
        return describe_rules(self.tested_rules, self.new_pattern_numbers)

    @property
    def rules(self) -> list[Rule]:
        """The rules for the next check: those of the patterns, and given rules whose errors could recur."""
        rules = [pattern.rule for pattern in self.patterns]
        for tested in self.given_rules:
            if tested.rule["where"] and tested.rule not in rules and not tested.pattern:
                rules.append(tested.rule)
        return rules

    @property
    def detection_limit_text(self) -> str:
        """A sentence on the size of a pattern that could have been missed."""
        if self.undetectable_fraction >= 1:
            return "A pattern of any size could have been missed."
        percent = format_percent(self.undetectable_fraction)
        return f"A pattern that affects less than {percent} of the table could have been missed."

    @property
    def uncertainty_text(self) -> str:
        """The top suspects, `detection_limit_text` and, while few rows are trusted, the ids to verify."""
        return " ".join(self._describe_uncertainty())

    def _describe_uncertainty(self) -> Iterator[str]:
        if self.top_suspects:
            ids = abbreviate_names([str(id) for id, _ in self.top_suspects], MAX_ID_LENGTH)
            probabilities = (format_probability(probability) for _, probability in self.top_suspects)
            suspects = ", ".join(f"{id} ({text})" for id, text in zip(ids, probabilities, strict=True))
            scope = " in the sample" if self.ranked_count < self.row_count else ""
            yield f"Most suspect ids{scope}: {suspects}."
        if self.has_few_trusted:
            yield "More trusted rows are needed."
        yield self.detection_limit_text
        if self.has_few_trusted and (verify_ids := self.verify_next[:MAX_IDS_PER_SENTENCE]):
            yield f"It would help most to verify {_format_ids(verify_ids)}."
            yield "A few verdicts show whether suspects like these are errors or correct outliers."

    def describe_threshold_failure(self, max_wrong_fraction: float) -> str | None:
        """Return why the table fails `--fail-above max_wrong_fraction`, or None if it passes."""
        if self.has_upper_bound and self.wrong_fraction > max_wrong_fraction:
            return (
                f"The expected fraction of wrong labels, {self.wrong_fraction:.4g}, "
                f"is above {max_wrong_fraction:g}."
            )
        upper_bound = self.wrong.high / self.labeled_count if self.has_upper_bound else 1.0
        is_inconclusive = not self.has_upper_bound or (self.has_few_trusted and not self.table_audit)
        if is_inconclusive and upper_bound > max_wrong_fraction:
            return (
                "Too few rows are trusted to show that the fraction of wrong labels is at most "
                f"{max_wrong_fraction:g}: it could be {upper_bound:.4g}. "
                "Verify some rows in a review, or pass --trusted."
            )
        return None

    def __str__(self) -> str:
        patterns = (f"{pattern.description} {pattern.extent_text}" for pattern in self.patterns)
        alarms = (f"Alarm: {alarm}" for alarm in self.alarms)
        lines = [
            *alarms,
            self.count_text,
            *self.audit_sentences,
            *self.split_sentences,
            *patterns,
            *self.rule_sentences,
            *self.suspected_sentences,
            self.uncertainty_text,
        ]
        return "\n  ".join([self.headline, *lines])


def select_confirmation_rows(suspected: Pattern, findings: Findings) -> list[int]:
    """Return a few unsettled rows of a `suspected` pattern, the most informative first."""
    rows = suspected.rows[~findings.settled[suspected.rows]]
    informative_rows = findings.verify_next[np.isin(findings.verify_next, rows)]
    candidates = [*informative_rows.tolist(), *rows[:MAX_IDS_PER_SENTENCE].tolist()]
    return list(dict.fromkeys(candidates))[:MAX_IDS_PER_SENTENCE]


def _select_top_suspects(dataset: Dataset, findings: Findings) -> tuple[tuple[Any, float], ...]:
    """Return the id and probability of the unsettled rows with the best rank, flagged or not."""
    rows = np.flatnonzero(~findings.settled & (findings.probability > 0))
    rows = rows[np.argsort(findings.rank[rows])]
    if dataset.groups is not None:  # the rows of a group share its id
        rows = rows[np.sort(np.unique(dataset.groups[rows], return_index=True)[1])]
    rows = rows[:MAX_IDS_PER_SENTENCE]
    return tuple(zip(dataset.ids[rows].tolist(), findings.probability[rows].tolist(), strict=True))


def _conjugate_be(count: int) -> str:
    return "is" if count == 1 else "are"


def _join_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _format_ids(ids: list[Any]) -> str:
    texts = abbreviate_names([str(id) for id in ids], MAX_ID_LENGTH)
    return f"{'id' if len(ids) == 1 else 'ids'} {', '.join(texts)}"
