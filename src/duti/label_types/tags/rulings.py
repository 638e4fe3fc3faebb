"""Rulings on tag patterns. Each decides one tag of its rows, so several can apply to one row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.corrections import protect_evaluation_rows
from duti.findings.types import Findings, Ruling
from duti.label_types.tags.codec import TagSetCodec
from duti.utils.arrays import Floats, Mask


def find_ruled_cells(ruling: Ruling, codec: TagSetCodec, given: Floats) -> Mask:
    """Return the cells of `ruling.rows` that accepting it changes, shape (tags, ruled rows)."""
    cells = codec.to_indicator_matrix(ruling.labels) != codec.to_indicator_matrix(given[ruling.rows])
    return cells if ruling.tag is None else cells & np.array([[tag == ruling.tag] for tag in codec.tags])


def encode_changes(codec: TagSetCodec, given: Floats, cells: Mask) -> tuple[TagSetCodec, Floats]:
    """Flip `cells` in the tag sets `given`. Return `codec` with any new classes, and the new labels."""
    flipped = codec.to_indicator_matrix(given) ^ cells
    distinct_sets, inverse = np.unique(flipped.T, return_inverse=True, axis=0)
    extended, labels = codec.encode([codec.format_tags(indicators) for indicators in distinct_sets.tolist()])
    return cast(TagSetCodec, extended), labels[inverse.ravel()]


def compose_rulings(
    codec: TagSetCodec, dataset: Dataset, rulings: Sequence[Ruling], accepted_flags: Findings | None = None
) -> tuple[TagSetCodec, tuple[Ruling, ...]]:
    """Return `codec` with any new classes, and `rulings` with labels that combine all their changes.

    Each accepted ruling gets the labels that result from applying every accepted ruling to its rows, and the
    flagged suggestions of `accepted_flags` except in the cells of a rejected pattern.
    """
    rulings, accepted_flags = protect_evaluation_rows(dataset, rulings, accepted_flags)
    given = dataset.given
    if not any(ruling.accepted for ruling in rulings):
        return codec, tuple(rulings)
    cells = np.zeros((len(codec.tags), len(given)), bool)
    if accepted_flags is not None:
        suggested = codec.to_indicator_matrix(accepted_flags.suggested)
        cells = (suggested != codec.to_indicator_matrix(given)) & accepted_flags.flagged
    for ruling in sorted(rulings, key=lambda ruling: ruling.accepted):  # an acceptance wins
        ruled_cells = find_ruled_cells(ruling, codec, given)
        cells[:, ruling.rows] = np.where(ruled_cells, ruling.accepted, cells[:, ruling.rows])
    composed = []
    for ruling in rulings:
        if ruling.accepted and len(ruling.rows):
            codec, labels = encode_changes(codec, given[ruling.rows], cells[:, ruling.rows])
            ruling = replace(ruling, labels=labels)
        composed.append(ruling)
    return codec, tuple(composed)
