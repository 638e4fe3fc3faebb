"""The JSON documents in verdicts.sqlite.

Each `name=` is part of the stored format, so an attribute can be renamed freely but a key cannot.
A new key needs a default.
"""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from duti.audit.design import SamplingDesign
from duti.findings.rules.rule import Rule

RecordT = TypeVar("RecordT", bound=Struct)


class RulingRecord(Struct, frozen=True):
    """`decisions.ruling`: the pattern that an acceptance or rejection is about."""

    is_estimate: bool = field(name="is_estimate", default=False)
    # Formats 1 and 2 stored neither a tag nor a rule.
    tag: str | None = field(name="tag", default=None)
    rule: Rule | None = field(name="rule", default=None)
    replaced_rules: tuple[Rule, ...] = field(name="replaced_rules", default=())  # that `rule` was edited from


class AuditRecord(Struct):
    """`decisions.design`: a `Design` without its per-row labels, which are in `decided_rows`."""

    requested_row_count: int = field(name="asked")
    labels_digest: str = field(name="labels")
    strata: list[int] = field(name="strata")
    stratum_sizes: list[int] = field(name="sizes")
    labeled_count: int = field(name="labelled")
    verified_wrong_count: int = field(name="verified_wrong")
    verified_guessed_count: int = field(name="verified_guessed")
    details: dict[str, Any] = field(default_factory=dict)  # stored beside the other keys

    def __post_init__(self) -> None:
        if not self.strata:
            raise ValueError("an audit's `strata` is empty")

    @classmethod
    def from_design(
        cls, design: SamplingDesign, requested_row_count: int, labels_digest: str
    ) -> "AuditRecord":
        return cls(
            requested_row_count,
            labels_digest,
            design.strata,
            design.stratum_sizes,
            design.labeled_count,
            design.verified_wrong_count,
            design.verified_guessed_count,
            design.details,
        )

    def to_design(self, rows: list[int], given: list[float], corrected: list[float]) -> SamplingDesign:
        return SamplingDesign(
            rows=rows,
            strata=self.strata,
            given=given,
            corrected=corrected,
            stratum_sizes=self.stratum_sizes,
            labeled_count=self.labeled_count,
            verified_wrong_count=self.verified_wrong_count,
            verified_guessed_count=self.verified_guessed_count,
            details=self.details,
        )


def encode_record(record: RulingRecord | AuditRecord | None) -> str | None:
    """Return the JSON for `record`, or None for SQL's NULL."""
    return None if record is None else msgspec.json.encode(flatten_details(record)).decode()


def decode_audit(text: str) -> AuditRecord:
    """Invert `encode_record` for an audit."""
    return convert_with_details(msgspec.json.decode(text, type=dict), AuditRecord)


def flatten_details(record: Struct) -> dict[str, Any]:
    """Return the fields of `record` by their stored keys, with the entries of any `details` among them."""
    document = {info.encode_name: getattr(record, info.name) for info in msgspec.structs.fields(record)}
    details = document.pop("details", {})
    return {**document, **details}


def convert_with_details(document: dict[str, Any], record_type: type[RecordT]) -> RecordT:
    """Invert `flatten_details`: the keys that `record_type` does not declare become its `details`."""
    declared_keys = {info.encode_name for info in msgspec.structs.fields(record_type)}
    details = {key: value for key, value in document.items() if key not in declared_keys}
    return msgspec.convert({**document, "details": details}, record_type)
