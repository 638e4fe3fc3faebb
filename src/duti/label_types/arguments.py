"""The arguments of one check, as a label type receives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duti.io.options import ReadOptions

if TYPE_CHECKING:
    from duti.data.dataset import Task
    from duti.findings.rules.rule import Rule


@dataclass(frozen=True, eq=False)
class DebugArguments:
    """The validated arguments of `duti.debug`, which documents them."""

    train: Any
    label: Any
    trusted: Any = None
    id: str | None = None
    annotator: str | Sequence[str] | None = None
    tokens: str | None = None
    ignore: Sequence[str] = ()
    task: Task | None = None
    method: str = "auto"
    seed: int = 0
    model: Any = None
    predictions: Any = None
    embeddings: Any = None
    embed: bool | str = False
    embed_cache: str | Path | None = None
    images: str | Path | None = None
    rules: Sequence[Rule] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    is_partitioned: bool = False  # whether the check runs on Dask
    all_columns: bool = False  # whether it is a scan; `label` is then one of its columns, or empty

    @property
    def table_keywords(self) -> dict[str, Any]:
        """The keyword arguments for `duti.data.table.load_table`."""
        names = ("id", "ignore", "task", "options", "embeddings", "embed", "images")
        return {name: getattr(self, name) for name in names}
