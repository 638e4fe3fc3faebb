"""Matches stored decisions to the rows of the current table."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, groupby

import numpy as np

from duti.data.dataset import Dataset
from duti.data.labels.codec import StoredLabel
from duti.data.table import Table
from duti.findings.corrections import REASON_UNKNOWN
from duti.utils.arrays import Floats, Ints, Mask
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision, DecisionStore
from duti.workspace.decisions.verdicts import LABEL_RELATIVE_TOLERANCE


def to_stored_labels(dataset: Dataset, coded_labels: Floats) -> list[StoredLabel]:
    """Return `coded_labels` as class names or floats, with None for NaN. Class codes are not stable."""
    decode = float if dataset.task == "regression" else lambda code: str(dataset.classes[int(code)])
    return [None if math.isnan(code) else decode(code) for code in coded_labels.tolist()]


def resolve_decisions(table: Table, decisions: Sequence[Decision]) -> list[ResolvedDecision]:
    """Find the rows of each decision in `table` by their keys."""
    rows_by_decision = []
    for basis, group in groupby(decisions, lambda decision: decision.basis):
        key_lists = [decision.keys for decision in group]
        keys = list(chain.from_iterable(key_lists))
        # Labels such as "x" and "X" share their stored decisions, and each is in the other's basis.
        is_other_label = table.row_keys.label_column in basis.columns
        rows = np.full(len(keys), -1) if is_other_label else table.find_rows(keys, basis)
        rows_by_decision += np.split(rows, np.cumsum(list(map(len, key_lists)))[:-1])
    return resolve_on_rows(table, decisions, rows_by_decision)


def resolve_on_rows(
    table: Table, decisions: Sequence[Decision], rows_by_decision: Sequence[Ints]
) -> list[ResolvedDecision]:
    """Resolve `decisions`, given the position of each one's keys in `table` (-1 if it was not found)."""
    resolved = [_resolve_decision(table, *pair) for pair in zip(decisions, rows_by_decision, strict=True)]
    if indices := [index for index, each in enumerate(resolved) if each.kind == "verdict" and len(each.rows)]:
        rows = np.concatenate([resolved[index].rows for index in indices])
        conflicts = _find_conflicts(table, rows, [decisions[index] for index in indices])
        for position, conflict in conflicts:
            resolved[indices[position]] = replace(resolved[indices[position]], conflict=conflict)
    return resolved


def _resolve_decision(table: Table, decision: Decision, rows: Ints) -> ResolvedDecision:
    is_matched = rows >= 0
    if decision.kind != "exclude" and (decision.kind != "verdict" or decision.labels == [None]):
        # These decisions are only about the given label, so they expire when it is edited.
        is_matched &= _has_given_label(table, rows, decision.given)
    labels = list(compress(decision.labels, is_matched))
    design = decision.design
    if design and not (is_matched.all() and design.labels_digest == compute_labels_digest(table)):
        design = None
    resolved = ResolvedDecision.from_decision(decision, rows[is_matched], labels)
    return replace(resolved, unmatched_count=int((~is_matched).sum()), design=design)


def _has_given_label(table: Table, rows: Ints, stored_labels: Sequence[StoredLabel]) -> Mask:
    """Return whether each of `rows` still has its entry of `stored_labels`, in any spelling of that class."""
    given = table.dataset.given[rows]
    if table.dataset.task == "regression":
        expected = np.array([np.nan if isinstance(label, str) else label for label in stored_labels], float)
    else:
        distinct = list(dict.fromkeys(stored_labels))
        codes = dict(zip(distinct, table.encode_labels(distinct)[1], strict=True))
        expected = np.array([codes[label] for label in stored_labels])
    empty_label = table.schema.label_codec.empty_label  # format 2 stored a null collection as an empty one
    was_unlabeled = np.isnan(expected) | np.array([label == empty_label for label in stored_labels], bool)
    return (given == expected) | (np.isnan(given) & was_unlabeled)


def compute_labels_digest(table: Table) -> str:
    """Return a digest of the given labels in any row order or, for a part of a table, that of the whole."""
    if table.row_keys.table_digest:
        return table.row_keys.table_digest
    dataset = table.dataset
    labels = dataset.given[~np.isnan(dataset.given)]
    if not table.schema.label_codec.has_shared_classes:  # the codes would only number the rows
        return hashlib.sha256("\n".join(sorted(dataset.decode_labels(labels))).encode()).hexdigest()
    return hashlib.sha256(np.sort(labels).astype("<f8").tobytes()).hexdigest()


def _find_conflicts(table: Table, rows: Ints, verdicts: Sequence[Decision]) -> Iterator[tuple[int, str]]:
    """Yield the index of each of `verdicts`, which are on `rows`, that a file contradicts, and both labels.

    The training file must have the reviewed label or the verdict's, and a trusted label must agree with
    the verdict.
    """
    reviewed_labels = [verdict.given[0] for verdict in verdicts]
    table, codes = table.encode_labels([*reviewed_labels, *(verdict.labels[0] for verdict in verdicts)])
    dataset, (reviewed, decided) = table.dataset, np.split(codes, 2)
    verified_labels = np.full(dataset.row_count, np.nan)  # so "wrong but unknown" conflicts with no verdict
    verified_labels.put(*dataset.verified)
    given, trusted = dataset.given[rows], verified_labels[rows]
    tolerance = LABEL_RELATIVE_TOLERANCE * (dataset.task == "regression")
    is_same = partial(np.isclose, rtol=tolerance, atol=0, equal_nan=True)
    # A trusted label other than the given one agrees with "wrong but unknown".
    is_contradicted = ~np.isnan(trusted) & np.where(
        np.isnan(decided), is_same(trusted, given), ~is_same(trusted, decided)
    )
    is_edited = ~(
        is_same(given, reviewed) | is_same(given, decided) | _has_given_label(table, rows, reviewed_labels)
    )
    for index in np.flatnonzero(is_contradicted | is_edited).tolist():
        source, labels = ("the trusted file", trusted) if is_contradicted[index] else (table.name, given)
        verdict_text, file_text = table.label_formatter.format_labels(np.r_[decided[index], labels[index]])
        verdict_text = REASON_UNKNOWN if np.isnan(decided[index]) else verdict_text
        row_name = table.ids.describe_row(int(rows[index]))
        yield index, f"{row_name} (verdict: {verdict_text}; {source}: {file_text})"


def load_decisions(table: Table, store: DecisionStore) -> list[ResolvedDecision]:
    """Read the active decisions from `store`, and resolve them on `table`."""
    return resolve_decisions(table, store.read(store.list_active_ids()))
