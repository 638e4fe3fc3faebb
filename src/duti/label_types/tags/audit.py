"""Audits of tags. Rows are drawn as usual, and the verdicts also estimate the missing and spurious tags."""

from dataclasses import replace
from typing import cast

import numpy as np

from duti.audit.audit import Audit, Auditor
from duti.audit.formatting import format_tag_errors, format_wrong_counts
from duti.audit.measurement import Measurement
from duti.audit.scope import SPLIT_KEY, find_split_rows
from duti.audit.totals import add_known_count, estimate_total
from duti.findings.types import Estimate
from duti.label_types.tags.codec import TagSetCodec
from duti.label_types.tags.table import TagTable
from duti.utils.arrays import Floats, Ints, Mask

VERIFIED_COUNTS_KEY = (
    "verified_tags"  # in `SamplingDesign.details`: the verified rows' missing and spurious tags
)


class TagMeasurement(Measurement):
    """A `Measurement` with `missing` and `spurious`, and without model scores."""

    def __repr__(self) -> str:
        assert self.missing
        assert self.spurious
        counts = format_wrong_counts(self.before, self.after, self.labeled_count, " of the rows")
        return f"{counts} {format_tag_errors(self.missing, self.spurious)}"


class TagAuditor(Auditor):
    """The auditor of a design from `to_tag_audit`.

    An undrawn row is assumed to have no more wrong tags than the worst drawn row, or than 1 if that has none.
    """

    def estimate_errors(self, audit: Audit, verdicts: Floats, is_excluded: Mask) -> Measurement:
        design, rows = audit.design, super().estimate_errors(audit, verdicts, is_excluded)
        if not (verified_counts := design.details.get(VERIFIED_COUNTS_KEY)):
            return rows  # the audit was drawn when the column was checked as classes
        strata, stratum_sizes = np.array(design.strata, int), np.array(design.stratum_sizes, int)

        def estimate_tag_count(row_counts: Floats, verified_count: int) -> Estimate:
            extremes = np.outer([0, row_counts.max(initial=1)], stratum_sizes > 0)
            return add_known_count(
                estimate_total(stratum_sizes, strata, row_counts, extremes), verified_count
            )

        wrong_tag_counts = count_wrong_tags(
            cast(TagTable, audit.table).codec, np.array(design.given), np.where(is_excluded, np.nan, verdicts)
        )
        missing, spurious = map(estimate_tag_count, wrong_tag_counts, verified_counts)
        return TagMeasurement(
            rows.before,
            rows.after,
            rows.labeled_count,
            rows.audited_count,
            missing=missing,
            spurious=spurious,
        )


def to_tag_audit(audit: Audit, codec: TagSetCodec) -> Audit:
    """Return an audit of the same rows that also counts the missing and spurious tags."""
    rows, verdicts = audit.table.dataset.human_verified
    is_counted = find_split_rows(audit.table.dataset, audit.design.details.get(SPLIT_KEY))[rows]
    rows, verdicts = rows[is_counted], verdicts[is_counted]
    verified_counts = count_wrong_tags(codec, audit.table.dataset.given[rows], verdicts).sum(axis=1).tolist()
    design = replace(audit.design, details={**audit.design.details, VERIFIED_COUNTS_KEY: verified_counts})
    return replace(audit, design=design, auditor=TagAuditor())


def count_wrong_tags(codec: TagSetCodec, given: Floats, verdicts: Floats) -> Ints:
    """Return each row's numbers of missing and spurious tags, shape (2, rows); 0 for a NaN verdict."""
    given_tags, true_tags = codec.to_indicator_matrix(given), codec.to_indicator_matrix(verdicts)
    return np.array([true_tags & ~given_tags, given_tags & ~true_tags]).sum(axis=1) * ~np.isnan(verdicts)
