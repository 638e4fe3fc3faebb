"""Blank cells, which are errors as often as the verified rows fill them."""

from collections.abc import Sequence

import numpy as np

from duti.data.dataset import Dataset
from duti.detect.values.dependency import Dependency
from duti.detect.values.evidence import CellEvidence
from duti.utils.arrays import Floats, Ints
from duti.utils.text import quote_value

PRIOR_BLANK_ROWS = 0.5  # so that one filled blank makes the others suspect, and two flag them
ESTIMATE_CONFIDENCE = 0.6  # that a learner's prediction is better than a blank


def estimate_blank_error_rate(dataset: Dataset, confirmed_blank_rows: Ints) -> float:
    """Return the probability that a blank is an error. `confirmed_blank_rows` are blank in both tables."""
    rows, labels = dataset.verified
    is_blank = np.isnan(dataset.given[rows])
    filled_count = np.count_nonzero(is_blank & ~np.isnan(labels))
    return filled_count / (len(np.union1d(rows[is_blank], confirmed_blank_rows)) + PRIOR_BLANK_ROWS)


def find_blank_evidence(
    dataset: Dataset, error_rate: float, dependencies: Sequence[Dependency], predicted: Floats
) -> list[CellEvidence]:
    """Return the evidence on the blanks. A key's consensus fills one, or else the `predicted` label does."""
    rows = np.setdiff1d(np.flatnonzero(np.isnan(dataset.given)), dataset.excluded)
    if not error_rate:
        return []
    suggested, confidence = predicted[rows], np.full(len(rows), ESTIMATE_CONFIDENCE)
    for dependency in reversed(dependencies):
        consensus = dependency.consensus
        is_known = ~np.isnan(consensus.label[rows])
        suggested[is_known] = consensus.label[rows[is_known]]
        confidence[is_known] = consensus.label_probability[rows[is_known]]
    source = (
        f"the rows with the same {quote_value(dependencies[0].key.name)}"
        if dependencies
        else "the other columns"
    )
    description = (
        f"{quote_value(dataset.label_name)} is blank, and verified rows show that it should be filled."
    )
    columns = tuple(each.consensus.source_name or each.key.name for each in dependencies[:1])
    probability = np.full(len(rows), error_rate)
    return [
        CellEvidence(
            description, f"Fill it from {source}.", rows, probability, suggested, confidence, columns
        )
    ]
