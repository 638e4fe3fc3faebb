"""The kinds of change that the search proposes."""

from duti.detect.changes import (
    additive_noise,
    clipping,
    column_arithmetic,
    conversion_fitting,
    excess_precision,
    forward_fill,
    local_shuffle,
    random_label,
    remap,
    rounding,
    row_shift,
    sentinel,
    value_replacement,
    wrong_column,
)
from duti.detect.changes.base import Change, ProposalContext

# Among equal scores, the earlier proposal wins.
PROPOSERS = (
    clipping.propose_changes,
    column_arithmetic.propose_changes,
    conversion_fitting.propose_changes,
    value_replacement.propose_changes,
    sentinel.propose_changes,
    random_label.propose_changes,
    additive_noise.propose_changes,
    wrong_column.propose_changes,
    remap.propose_changes,
    forward_fill.propose_changes,
    rounding.propose_changes,
    row_shift.propose_changes,
    local_shuffle.propose_changes,
    excess_precision.propose_changes,
)


def propose_changes(context: ProposalContext, include_locators: bool = False) -> list[Change]:
    """Return the distinct changes worth scoring; with `include_locators`, the locator-only ones too."""
    proposers = PROPOSERS if len(context.region_rows) else ()
    changes = dict.fromkeys(change for propose in proposers for change in propose(context))
    return [change for change in changes if include_locators or not change.is_locator_only]
