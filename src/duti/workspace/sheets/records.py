"""The record of each exported sheet, in verdicts.sqlite. A returned sheet is read against it.

Each `name=` is part of the stored format. A new key needs a default.
"""

from dataclasses import dataclass

import msgspec
from msgspec import Struct, field

from duti.data.labels.codec import StoredLabel
from duti.workspace.decisions.database import open_transaction
from duti.workspace.decisions.store import DecisionStore


class ExportedRow(Struct, frozen=True):
    """One row, as the sheet showed it."""

    key: str = field(name="key")
    id: str = field(name="id")
    given: StoredLabel = field(name="given")
    suggested: StoredLabel = field(name="suggested")
    is_disputed: bool = field(name="disputed")


class SheetRecord(Struct, frozen=True):
    id: str = field(name="id")  # the prefix of its `sheet_key` cells
    file_name: str = field(name="file_name")
    lease_holder: str = field(name="lease_holder")
    reviewer: str | None = field(name="reviewer")
    last_decision_id: int = field(name="last_decision")  # at the time of the export
    basis: str = field(name="basis")  # of the rows' keys, from `encode_basis`
    rows: list[ExportedRow] = field(name="rows")

    def format_sheet_keys(self) -> list[str]:
        """Return the `sheet_key` cell of each row."""
        return [f"{self.id}-{index}" for index in range(len(self.rows))]


@dataclass(frozen=True)
class SheetStore:
    """The exported sheets of one label column."""

    decisions: DecisionStore

    def save(self, sheet: SheetRecord) -> None:
        with open_transaction(self.decisions.path) as db:
            record = msgspec.json.encode(sheet).decode()
            db.execute("INSERT INTO sheets VALUES (?, ?)", (self.decisions.label_column, record))

    def read_all(self) -> list[SheetRecord]:
        """Return the sheets, oldest first."""
        if not self.decisions.path.exists():
            return []
        with open_transaction(self.decisions.path) as db:
            query = "SELECT record FROM sheets WHERE label_column = ? ORDER BY rowid"
            cursor = db.execute(query, (self.decisions.label_column,))
            return [msgspec.json.decode(record, type=SheetRecord) for (record,) in cursor]
