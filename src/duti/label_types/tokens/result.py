"""The result of `duti.debug` on token tags."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.data.dataset import Dataset
from duti.errors import DutiError
from duti.findings.corrections import create_ruling, settle_excluded_rows
from duti.findings.rules.script import UpdateLoader, attach_loader
from duti.findings.rules.updates import RowUpdates, build_selection
from duti.findings.types import Pattern, Ruling
from duti.io.options import format_option
from duti.label_types.tokens.codec import TokenTagCodec
from duti.label_types.tokens.detector import TokenDetector, TokenFindings
from duti.label_types.tokens.rulings import compose_rulings
from duti.label_types.tokens.table import TokenTable
from duti.report.leakage import Items
from duti.report.tables import ExtraTable
from duti.result import Result
from duti.utils.arrays import Floats
from duti.utils.text import format_count

SPANS_FILE = "span-errors.csv"
# The columns of `SPANS_FILE`, with the kinds of edit that each counts.
KINDS_BY_COLUMN = {
    "missed": ["missed"],
    "spurious": ["spurious"],
    "wrong_type": ["type"],
    "wrong_boundary": ["short", "long", "boundary", "invalid"],
}


@dataclass(frozen=True, eq=False, repr=False)
class TokenResult(Result):
    """The result of `duti.debug` with `tokens`: a `Result` in which a row is a sentence.

    `probability` is the probability that any tag of a sentence is wrong.

    Attributes
    ----------
    token_probability : list of ndarray
        For each sentence, the probability that each of its tags is wrong.
    suggested : ndarray of list
        The most probable true tags of each sentence.

    Examples
    --------
    >>> import duti
    >>> tokens = [[name, "left", "on", "day", str(day)] for day in range(40) for name in ("Ada", "Bo")]
    >>> tags = [["O"] * 5] + [["B-PER", "O", "O", "O", "O"]] * 79
    >>> result = duti.debug({"tokens": tokens, "tags": tags}, "tags", tokens="tokens")
    >>> result.token_probability[0] > 0.5, result.suggested[0]
    (array([ True, False, False, False, False]), ['B-PER', 'O', 'O', 'O', 'O'])
    """

    table: TokenTable
    detector: TokenDetector
    findings: TokenFindings = field(init=False)

    def __post_init__(self) -> None:
        """Compute the findings, and add each new tagging that they or a ruling need as a class."""
        dataset = self.table.dataset
        findings = self.detector.compute_findings(dataset, self.rulings, self.table.codec)
        findings = cast(TokenFindings, settle_excluded_rows(findings, dataset))
        # These calls only add classes: for accepting the flags, and for a later ruling on each pattern.
        codec, _ = compose_rulings(findings.codec, dataset, self.rulings, findings)
        for pattern in findings.patterns:
            codec, _ = _restrict_to_pattern(codec, dataset, create_ruling(pattern, findings, accepted=False))
        object.__setattr__(self, "table", self.table.with_codec(codec))
        object.__setattr__(self, "findings", findings)
        for pattern in findings.patterns:
            attach_loader(pattern, UpdateLoader(partial(_build_selection, self.table, pattern)))

    @property
    def token_probability(self) -> list[Floats]:
        """For each sentence, an array with the probability that each tag is wrong."""
        return self.findings.token_probability

    @cached_property
    def suggested(self) -> NDArray[Any]:
        """The most probable true tags of each sentence, as a list of the table's own values."""
        texts = self.table.dataset.decode_labels(self.findings.suggested)
        return np.fromiter((text and self.table.decode_tags(text) for text in texts), object)

    def create_ruling(self, pattern: Pattern, accepted: bool) -> Ruling:
        """Return a ruling on `pattern` whose labels differ from the given ones only in its spans."""
        ruling = super().create_ruling(pattern, accepted)
        return _restrict_to_pattern(self.table.codec, self.table.dataset, ruling)[1]

    @property
    def extra_tables(self) -> tuple[ExtraTable, ...]:
        """The flagged and verified errors of each type, for the report and the output directory."""
        counts = {name: pl.col("kind").is_in(kinds).sum() for name, kinds in KINDS_BY_COLUMN.items()}
        frame = self.findings.spans.group_by("type").agg(true_count=pl.col("is_true").sum(), **counts)
        frame = frame.sort(pl.sum_horizontal(*counts), "type", descending=[True, False])
        probabilities = np.concatenate(self.token_probability)
        noun = "span" if self.table.codec.scheme.has_spans else "token"
        caption = (
            f"About {probabilities.sum():,.0f} of {format_count(len(probabilities), 'token')} have a wrong "
            f"tag. The flags and verdicts change {format_count(self.findings.spans['kind'].count(), noun)}."
        )
        return (
            ExtraTable(SPANS_FILE, "Errors by type", caption, frame.rename({"true_count": f"{noun}s"})),
            *super().extra_tables,
        )

    def _get_items(self) -> Items:
        return replace(super()._get_items(), compares_near_labels=False)

    def _get_rulings_to_apply(self, accept_flagged: bool) -> tuple[Ruling, ...]:
        accepted_flags = self.findings if accept_flagged else None
        return compose_rulings(self.table.codec, self.table.dataset, self.rulings, accepted_flags)[1]


def _build_selection(table: TokenTable, pattern: Pattern) -> RowUpdates:
    """Return the ids of the pattern's sentences. A list of tokens is no key in SQL."""
    if not table.ids.name:
        raise DutiError(f"SQL needs an id column to select sentences. Pass {format_option('id', 'id')}.")
    return build_selection(table, pattern.rows)


def _restrict_to_pattern(
    codec: TokenTagCodec, dataset: Dataset, ruling: Ruling
) -> tuple[TokenTagCodec, Ruling]:
    """Return `codec` with any new classes, and `ruling` with only the edits that its `tag` selects."""
    codec, (restricted,) = compose_rulings(codec, dataset, [replace(ruling, accepted=True)])
    return codec, replace(restricted, accepted=ruling.accepted)
