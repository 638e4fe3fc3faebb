"""Find, explain and fix wrong labels in a training set, given a few rows you trust.

`debug` is the entry point. `WRONG`, as a trusted label or a verdict, states that a row's given label is wrong
and its true label is unknown.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duti.data.labels.marker import WRONG
from duti.errors import DutiError

if TYPE_CHECKING:
    from duti.api import debug as debug
    from duti.attribution.api import explain as explain
    from duti.attribution.explanation import Explanation as Explanation
    from duti.bilevel.path import correction_path as correction_path
    from duti.distributed.result import PartitionedResult as PartitionedResult
    from duti.estimators import DebuggedClassifier as DebuggedClassifier
    from duti.estimators import DebuggedRegressor as DebuggedRegressor
    from duti.findings.types import Pattern as Pattern
    from duti.label_types.cells.result import Scan as Scan
    from duti.label_types.tags.result import TagResult as TagResult
    from duti.label_types.tokens.result import TokenResult as TokenResult
    from duti.label_types.votes.result import VoteResult as VoteResult
    from duti.learners.losses import huber_loss as huber_loss
    from duti.result import Result as Result
    from duti.scan_api import scan as scan

# Each name is imported on first use, so that `import duti` does not load the numerical libraries.
_EXPORT_MODULES = {
    "DebuggedClassifier": "estimators",
    "DebuggedRegressor": "estimators",
    "Explanation": "attribution.explanation",
    "PartitionedResult": "distributed.result",
    "Pattern": "findings.types",
    "Result": "result",
    "Scan": "label_types.cells.result",
    "TagResult": "label_types.tags.result",
    "TokenResult": "label_types.tokens.result",
    "VoteResult": "label_types.votes.result",
    "correction_path": "bilevel.path",
    "debug": "api",
    "explain": "attribution.api",
    "huber_loss": "learners.losses",
    "scan": "scan_api",
}
__all__ = ["WRONG", "DutiError", *_EXPORT_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'duti' has no attribute {name!r}")
    return getattr(import_module(f"duti.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
