"""The default label type: one class or one number per row."""

from duti.label_types.arguments import DebugArguments
from duti.label_types.base import LabelType


class SingleLabels(LabelType):
    """One class or regression target per row, with a codec that is inferred from the label column."""

    name = "single"
    can_skip_features = True

    def matches_arguments(self, arguments: DebugArguments) -> bool:
        """Return False: `select_label_type` uses this type when no other matches."""
        return False
