"""The result of `duti.debug` on a table of tags."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.findings.corrections import create_ruling, settle_excluded_rows
from duti.findings.types import Pattern, Ruling
from duti.label_types.tags.codec import TagSetCodec
from duti.label_types.tags.detector import TagDetector, TagFindings
from duti.label_types.tags.rulings import compose_rulings, encode_changes, find_ruled_cells
from duti.label_types.tags.table import TagTable
from duti.report.rules import attach_updates
from duti.report.tables import ExtraTable
from duti.result import Result
from duti.utils.arrays import Floats
from duti.utils.text import format_count

if TYPE_CHECKING:
    from duti.audit.audit import Audit

TAGS_FILE = "tags.csv"


@dataclass(frozen=True, eq=False, repr=False)
class TagResult(Result):
    """The result of `duti.debug` with a list as `label`: a `Result` in which a row's label is its tag set.

    `probability` is the probability that any tag of a row is missing or spurious.

    Attributes
    ----------
    tag_probability : ndarray of shape (rows, tags)
        The probability that each tag of each row is wrong: missing if it is absent, spurious if present.
    tags : tuple of str
        The tag names, in the order of the columns of `tag_probability`.

    Examples
    --------
    >>> import duti
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> sport = x > 0
    >>> sport[x.argmax()] = False
    >>> table = pl.DataFrame({"x": x, "y": y, "sport": sport, "urgent": y > 0})
    >>> result = duti.debug(table, label=["sport", "urgent"])
    >>> result.tags, result.tag_probability.shape
    (('sport', 'urgent'), (200, 2))
    >>> bool(result.tag_probability[:, 0].argmax() == x.argmax())
    True
    >>> len(result.audit(50).rows)
    50
    """

    table: TagTable
    detector: TagDetector
    tag_probability: Floats = field(init=False)

    def __post_init__(self) -> None:
        """Compute the findings, and add each new tag set that they or a ruling need as a class."""
        dataset = self.table.dataset
        findings = self.detector.compute_findings(dataset, self.rulings, self.table.codec)
        findings = cast(TagFindings, settle_excluded_rows(findings, dataset))
        findings = replace(findings, tag_probability=_compute_tag_probability(findings, dataset))
        # These calls only add classes: for accepting the flags, and for a later ruling on each pattern.
        codec, _ = compose_rulings(findings.codec, dataset, self.rulings, findings)
        for pattern in findings.patterns:
            codec, _ = _restrict_to_tag(
                codec, dataset.given, create_ruling(pattern, findings, accepted=False)
            )
        object.__setattr__(self, "table", self.table.with_codec(codec))
        object.__setattr__(self, "findings", findings)
        object.__setattr__(self, "tag_probability", findings.tag_probability)
        attach_updates(self.table, findings)

    @property
    def tags(self) -> tuple[str, ...]:
        """The tag names.

        Returns
        -------
        tuple of str
            One name for each column of `tag_probability`, in order.
        """
        return self.table.codec.tags

    def audit(self, n: int = 200, seed: int = 0, *, split: str | None = None, compare: Any = None) -> "Audit":
        """Draw a random sample of rows, to estimate the counts of wrong rows, missing and spurious tags.

        Parameters
        ----------
        n : int, default=200
            The number of rows to draw.
        seed : int, default=0
            The seed of the random draw.
        split, compare
            As in `Result.audit`. Models of tags cannot be compared.

        Returns
        -------
        Audit
            The sample. Pass the rows' true tags to its `estimate` method.
        """
        from duti.label_types.tags.audit import to_tag_audit

        return to_tag_audit(super().audit(n, seed, split=split, compare=compare), self.table.codec)

    def create_ruling(self, pattern: Pattern, accepted: bool) -> Ruling:
        """Return a ruling on `pattern` whose labels differ from the given ones only in `pattern.tag`."""
        ruling = super().create_ruling(pattern, accepted)
        return _restrict_to_tag(self.table.codec, self.table.dataset.given, ruling)[1]

    @property
    def extra_tables(self) -> tuple[ExtraTable, ...]:
        """The expected errors of each tag, for the report and the output directory."""
        given = self.table.codec.to_indicator_matrix(self.table.dataset.given).T
        missing = (self.tag_probability * ~given).sum(axis=0)
        spurious = (self.tag_probability * given).sum(axis=0)
        counts = {"rows": given.sum(axis=0), "missing": missing.round(1), "spurious": spurious.round(1)}
        frame = pl.DataFrame({"tag": self.tags, **counts})[np.argsort(-missing - spurious, kind="stable")]
        caption = (
            f"Across {format_count(len(self.tags), 'tag')}, about {missing.sum():,.0f} occurrences are "
            f"missing and {spurious.sum():,.0f} are spurious."
        )
        return (ExtraTable(TAGS_FILE, "Tags", caption, frame), *super().extra_tables)

    def _get_rulings_to_apply(self, accept_flagged: bool) -> tuple[Ruling, ...]:
        accepted_flags = self.findings if accept_flagged else None
        return compose_rulings(self.table.codec, self.table.dataset, self.rulings, accepted_flags)[1]


def _compute_tag_probability(findings: TagFindings, dataset: Dataset) -> Floats:
    """Return `TagResult.tag_probability`: the model's scores, except in rows whose true tags are known."""
    codec, trusted = findings.codec, dataset.trusted
    has_true_tags = findings.settled & ~np.isnan(findings.suggested)
    has_true_tags[trusted.rows[np.isnan(trusted.labels)]] = False
    is_error = codec.to_indicator_matrix(findings.suggested) != codec.to_indicator_matrix(dataset.given)
    probability = np.where(has_true_tags, is_error, findings.tag_probability.T)
    return np.minimum(probability, findings.probability).T


def _restrict_to_tag(codec: TagSetCodec, given: Floats, ruling: Ruling) -> tuple[TagSetCodec, Ruling]:
    """Return `codec` with any new tag sets as classes, and `ruling` with changes to `ruling.tag` only."""
    codec, labels = encode_changes(codec, given[ruling.rows], find_ruled_cells(ruling, codec, given))
    return codec, replace(ruling, labels=labels)
