"""The stored form of a `KeyBasis`, in verdicts.sqlite, shown.npz and Label Studio tasks.

Each `name=` is part of the stored format, so an attribute can be renamed freely but a key cannot.
"""

import msgspec
from msgspec import Struct, field

from duti.data.identity.fingerprints import TableSketch
from duti.data.identity.keys import KeyBasis, KeyView


class _SketchRecord(Struct):
    row_count: int = field(name="size")
    order_digest: int = field(name="order")
    duplicate_fraction: float = field(name="twins")
    digest_sample: tuple[int, ...] = field(name="sample")


class _ViewRecord(Struct):
    omitted_columns: tuple[str, ...] = field(name="without")
    has_embeddings: bool = field(name="embeddings")
    sketch: _SketchRecord = field(name="outline")


class KeyBasisRecord(Struct):
    """A `KeyBasis`."""

    columns: tuple[str, ...] = field(name="columns")
    id_column: str | None = field(name="id")
    views: tuple[_ViewRecord, ...] = field(name="views", default=())

    @classmethod
    def from_basis(cls, basis: KeyBasis) -> "KeyBasisRecord":
        views = []
        for view in basis.views:
            sketch = view.sketch
            sketch_record = _SketchRecord(
                sketch.row_count, sketch.order_hash, sketch.duplicate_fraction, sketch.smallest_hashes
            )
            views.append(_ViewRecord(view.omitted_columns, view.has_embeddings, sketch_record))
        return cls(basis.columns, basis.id_column, tuple(views))

    def to_basis(self) -> KeyBasis:
        views = tuple(
            KeyView(
                view.omitted_columns, view.has_embeddings, TableSketch(*msgspec.structs.astuple(view.sketch))
            )
            for view in self.views
        )
        return KeyBasis(self.columns, self.id_column, views)


def encode_basis(basis: KeyBasis) -> str:
    """Return the JSON of `basis`."""
    return msgspec.json.encode(KeyBasisRecord.from_basis(basis)).decode()


def decode_basis(text: str) -> KeyBasis:
    """Invert `encode_basis`. Raise ValueError for any other `text`."""
    return msgspec.json.decode(text, type=KeyBasisRecord).to_basis()
