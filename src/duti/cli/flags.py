"""The flag types and help groups that the commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, validators

from duti.io.options import ReadOptions

TABLE_GROUP, MODELS_GROUP, OUTPUT_GROUP, READING_GROUP = (
    Group(name, sort_key=index)
    for index, name in enumerate(["The table", "Models", "Output", "If the file is ambiguous"])
)

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
ColumnNames = Annotated[
    tuple[str, ...], Parameter(group=TABLE_GROUP, consume_multiple=True, show_default=False)
]
OutputDirectory = Annotated[Path, Parameter(name="DIR")]
Fraction = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))]
RowCount = Annotated[int, Parameter(validator=validators.Number(gte=1))]


def _validate_audit_size(_: object, size: int | None) -> None:
    from duti.audit.design import MIN_AUDIT_ROWS

    if size and size < MIN_AUDIT_ROWS:
        raise ValueError(f"Must be at least {MIN_AUDIT_ROWS}, or 0 to cancel an audit.")


AuditSize = Annotated[int | None, Parameter(validator=_validate_audit_size)]


@dataclass(frozen=True)
class ReadFlags(ReadOptions):
    __doc__ = ReadOptions.__doc__

    new_labels: Annotated[tuple[str, ...], Parameter(name="--new-label", show_default=False)] = ()
    split: Annotated[None, Parameter(parse=False)] = None  # `duti check` has --split and --no-split
    table: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None
    trusted_table: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None
