"""The search for patterns among the edits of the suggested and the verified sentences.

A pattern is one kind of edit, in the spans that have some text, letter case or source. Its spans at risk are
those where that edit could have been needed. The search repeatedly takes the pattern whose rate of edits
among its spans at risk most exceeds the rate among the others, by a likelihood ratio.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, logit, rel_entr

from duti.data.dataset import Column
from duti.label_types.tokens.edits import Edit
from duti.label_types.tokens.rulings import EditFilter, describe_case
from duti.label_types.tokens.scheme import Span
from duti.utils.arrays import Floats, Ints, Mask

MAX_PATTERNS = 12
MAX_CHANGES = 30  # the most frequent changes of type that are searched
MIN_EDITS = 5
MIN_RATE = 0.25  # a rarer error is noise, and would not be true of the spans that a pattern names
MIN_RATE_RATIO = 2.0  # of a pattern's rate to that of the other spans
BASE_RATE = 0.05  # the rate that a pattern with no condition is compared with
MIN_RATE_OUTSIDE = 0.02
MIN_GAIN = 8.0  # log likelihood ratio, beyond the cost of naming the condition

SPAN_SCHEMA = {
    "row": pl.Int64,
    "is_true": pl.Boolean,  # a true span; otherwise a given one, which may be spurious
    "type": pl.String,
    "text": pl.String,
    "case": pl.String,
    "kind": pl.String,  # of its edit; null if it needs none
    "given_type": pl.String,
    "probability": pl.Float64,  # of its edit
}


@dataclass(frozen=True, eq=False)
class TokenPattern:
    """An `EditFilter` in the sentences that have `level` in `column`, or in all."""

    edit_filter: EditFilter
    column: str | None
    level: str | None
    rate: float  # of edits among its spans at risk
    outside_rate: float
    spans: pl.DataFrame  # at risk, with the mask `is_edited`

    def get_rows(self, is_edited: bool | None = None) -> Ints:
        """Return the sentences with a span at risk; with `is_edited`, those with or without an edit."""
        rows, edited_rows = self.spans["row"].to_numpy(), self.spans.filter("is_edited")["row"].to_numpy()
        return np.unique(rows if is_edited is None else rows[np.isin(rows, edited_rows) == is_edited])

    def compute_probability(self, is_verified: Mask) -> float:
        """Return the mean probability of the unverified edits, updated by the verified spans at risk."""
        is_known, is_edited = is_verified[self.spans["row"].to_numpy()], self.spans["is_edited"].to_numpy()
        prior = np.append(self.spans["probability"].to_numpy()[is_edited & ~is_known], 0.5).mean()
        rate = min(self.rate, 1 - BASE_RATE)
        log_ratios = np.log(
            np.where(is_edited, rate / self.outside_rate, (1 - rate) / (1 - self.outside_rate))
        )
        return float(expit(logit(prior) + log_ratios[is_known].sum()))


def list_span_records(
    row: int,
    tokens: Sequence[str],
    given_spans: Sequence[Span],
    edits: Sequence[Edit],
    probability: Floats,
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of `SPAN_SCHEMA` for one sentence. `probability` is that of each token being wrong."""
    edited_spans = {span for edit in edits for span in edit.given}
    for span in given_spans:
        if span not in edited_spans:
            text = " ".join(tokens[span.start : span.end])
            for is_true in (True, False):
                yield row, is_true, span.type, text, describe_case(text), None, None, 0.0
    for edit in edits:
        text, is_true = " ".join(tokens[edit.start : edit.end]), bool(edit.true)
        span_type = edit.true_type if is_true else edit.given_type
        edit_probability = float(max(probability[edit.start : edit.end]))
        yield row, is_true, span_type, text, describe_case(text), edit.kind, edit.given_type, edit_probability


def find_patterns(spans: pl.DataFrame, columns: Sequence[Column]) -> list[TokenPattern]:
    """Return the patterns among `spans`, which has `SPAN_SCHEMA`. `columns` are categorical."""
    rows = spans["row"].to_numpy()
    levels = (
        pl.Series([*column.levels, None], dtype=pl.String).gather(column.values[rows]) for column in columns
    )
    spans = spans.with_row_index().with_columns(
        cells.alias(f"level {index}") for index, cells in enumerate(levels)
    )
    searches = {change: _search_conditions(spans, change, columns) for change in _list_changes(spans)}
    patterns: list[TokenPattern] = []
    while len(patterns) < MAX_PATTERNS and (candidates := [found for found in searches.values() if found]):
        patterns.append(pattern := max(candidates, key=lambda found: found[0])[1])
        spans = spans.join(pattern.spans.filter("is_edited"), on="index", how="anti", maintain_order="left")
        for change in searches:  # only these have lost edits
            if change.kind == pattern.edit_filter.kind and searches[change]:
                searches[change] = _search_conditions(spans, change, columns)
    return patterns


def _list_changes(spans: pl.DataFrame) -> list[EditFilter]:
    """Return a filter for each frequent kind of edit, with its types and without them."""
    counts = Counter[EditFilter]()
    for kind, span_type, given_type in (
        spans.drop_nulls("kind").select("kind", "type", "given_type").iter_rows()
    ):
        true_type = None if kind == "spurious" else span_type
        counts.update(
            [
                EditFilter(kind, given_type if kind in ("spurious", "type") else None, true_type),
                EditFilter(kind),
            ]
        )
    return [change for change, count in counts.most_common(MAX_CHANGES) if count >= MIN_EDITS]


def _search_conditions(
    spans: pl.DataFrame, change: EditFilter, columns: Sequence[Column]
) -> tuple[float, TokenPattern] | None:
    """Return the gain and the pattern of the best condition on `change`, or None if none qualifies."""
    is_spurious = change.kind == "spurious"
    span_type = change.given_type if is_spurious else change.true_type
    is_edited = pl.col("kind").eq_missing(change.kind)
    if change.given_type is not None:
        is_edited &= pl.col("given_type").eq_missing(change.given_type)
    at_risk = spans.filter(pl.col("is_true") != is_spurious, span_type is None or pl.col("type") == span_type)
    at_risk = at_risk.with_columns(is_edited=is_edited, all=0)
    edit_count, best = at_risk["is_edited"].sum(), None
    span_keys = ["all", "case"] + ["text"] * (span_type is not None)
    for span_key, index in product(span_keys, [None, *range(len(columns))]):
        keys = [span_key] + [f"level {index}"] * (index is not None)
        groups = (
            at_risk.group_by(keys, maintain_order=True).agg(pl.len(), pl.col("is_edited").sum()).drop_nulls()
        )
        groups = groups.filter(pl.col("case") != "") if span_key == "case" else groups
        sizes, counts = groups["len"].to_numpy().astype(float), groups["is_edited"].to_numpy()
        # The pseudo-counts give BASE_RATE if there are no other spans.
        outside_rates = ((edit_count - counts + 10 * BASE_RATE) / (at_risk.height - sizes + 10)).clip(
            MIN_RATE_OUTSIDE
        )
        rates = counts / sizes
        gains = sizes * (rel_entr(rates, outside_rates) + rel_entr(1 - rates, 1 - outside_rates))
        gains -= np.log(max(len(sizes), 1)) + len(keys) - (span_key == "all")
        is_valid = (counts >= MIN_EDITS) & (rates >= np.maximum(MIN_RATE, MIN_RATE_RATIO * outside_rates))
        gains = np.where(is_valid, gains, 0)
        if gains.max(initial=0) > (best[0] if best else MIN_GAIN):
            top = int(gains.argmax())
            values = groups.row(top, named=True)
            best = (
                gains[top],
                TokenPattern(
                    replace(change, text=values.get("text"), case=values.get("case")),
                    None if index is None else columns[index].name,
                    values.get(f"level {index}"),
                    float(rates[top]),
                    float(outside_rates[top]),
                    at_risk.filter(pl.col(key) == values[key] for key in keys),
                ),
            )
    return best
