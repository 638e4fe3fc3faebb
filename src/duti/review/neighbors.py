"""The nearest neighbors that the page shows beside a row, as evidence on its suggested label."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from duti.utils.arrays import Ints

if TYPE_CHECKING:
    from duti.result import Result

MAX_DISPLAYED_NEIGHBORS = 3  # as many as fit beside the row on a laptop
MAX_DISPLAYED_IMAGES = 6  # as many as fit beside an image that is the only feature
NEIGHBOR_POOL_SIZE = 60  # enough to reach beyond the region of most patterns


@dataclass(frozen=True)
class NeighborEvidence:
    """A few neighbors to display, with counts over all neighbors, since a few alone could mislead."""

    displayed_rows: Ints
    neighbor_count: int  # labeled neighbors
    # The neighbors whose label equals the suggested or the given one or, in regression, is closer to it.
    suggested_label_count: int
    given_label_count: int


def collect_neighbor_evidence(result: Result, row: int) -> NeighborEvidence:
    """Select the nearest neighbor that supports the suggestion for `row`, then the nearest other ones.

    Unlabeled rows are ignored. The very nearest rows often have the same error as `row`, so at most one
    flagged neighbor is displayed if there are enough others.
    """
    dataset, findings = result.table.dataset, result.findings
    neighbors = result.detector.find_nearest_neighbors(row, NEIGHBOR_POOL_SIZE)
    neighbors = neighbors[neighbors < dataset.row_count]
    trusted = dataset.trusted
    is_verified = np.isin(neighbors, trusted.rows)
    labels = np.where(is_verified, findings.suggested[neighbors], dataset.given[neighbors])
    is_labeled = ~np.isnan(labels) & ~np.isin(neighbors, trusted.rows[np.isnan(trusted.labels)])
    is_suspect = (findings.flagged[neighbors] & ~is_verified)[is_labeled]
    neighbors, labels = neighbors[is_labeled], labels[is_labeled]

    given, suggested = dataset.given[row], findings.suggested[row]
    if dataset.task == "classification":
        supports_suggested, supports_given = labels == suggested, labels == given
    else:
        margin = np.abs(labels - given) - np.abs(labels - suggested)
        supports_suggested, supports_given = margin > 0, margin < 0
    # By distance, except that all suspect neighbors after the first go last.
    order = np.argsort(is_suspect & (is_suspect.cumsum() > 1), kind="stable")
    first_support = np.flatnonzero(supports_suggested & ~is_suspect & (suggested != given))[:1]
    has_only_images = result.table.image_columns and all(
        column.kind == "vector" for column in dataset.columns if column.predictive
    )
    max_count = MAX_DISPLAYED_IMAGES if has_only_images else MAX_DISPLAYED_NEIGHBORS
    selected = np.r_[first_support, order[~np.isin(order, first_support)]][:max_count]
    selected = selected[np.argsort(is_suspect[selected], kind="stable")]
    return NeighborEvidence(
        neighbors[selected], len(neighbors), int(supports_suggested.sum()), int(supports_given.sum())
    )
