"""An audit of a table that was checked on Dask. It is drawn from the stored findings, with no cluster."""

from dataclasses import replace
from typing import cast

import numpy as np

from duti.audit.audit import Audit, draw_row_sample
from duti.data.dataset import TrustedRows
from duti.data.labels.codec import LabelCodec
from duti.data.table import Table
from duti.findings.corrections import compute_corrections
from duti.io.sources.base import PartitionedSource, ReadRequest
from duti.utils.arrays import NO_ROWS, Ints
from duti.workspace.backends.base import ApplyOptions
from duti.workspace.backends.dask_keys import attach_id_keys
from duti.workspace.backends.registry import get_backend
from duti.workspace.decisions.audit_progress import AuditProgress
from duti.workspace.directory import Workspace

POSITIONS_KEY = "positions"  # in `SamplingDesign.details`: those of the drawn rows in the whole table


def draw_partitioned_audit(workspace: Workspace, shortlist_table: Table, row_count: int, seed: int) -> Audit:
    """Return an audit whose table has only the drawn rows. It holds three numbers per row in memory."""
    codec, start, arrays = shortlist_table.schema.label_codec, 0, []
    for partition in get_backend(workspace).restore_table(ApplyOptions(accept_flagged=True)).partitions:
        table, findings = partition.table, partition.findings
        assert findings is not None
        dataset = table.dataset
        corrections, corrected = compute_corrections(dataset, (), findings), dataset.given.copy()
        corrected[corrections.rows] = table.round_for_output(corrections.rows, corrections.labels)
        if dataset.task == "classification":  # each partition numbers the classes that verdicts add
            codec, codes = codec.encode(dataset.classes.tolist())
            corrected = np.append(codes, np.nan)[np.nan_to_num(corrected, nan=-1).astype(int)]
        verified_rows, verdicts = dataset.human_verified
        arrays.append((dataset.given, findings.probability, corrected, start + verified_rows, verdicts))
        start += dataset.row_count
    given, probability, corrected, verified_rows, verdicts = map(np.concatenate, zip(*arrays, strict=True))
    trusted = TrustedRows(verified_rows, verdicts, np.ones(len(verdicts)))
    dataset = replace(shortlist_table.dataset, given=given, trusted=trusted, model_rows=NO_ROWS)
    design = draw_row_sample(dataset, probability, corrected, row_count, seed)
    positions = np.array(design.rows, int)
    design = replace(design, rows=list(range(len(positions))), details={POSITIONS_KEY: design.rows})
    table = _fetch_rows(workspace, shortlist_table, codec, positions) if len(positions) else shortlist_table
    return Audit(table, corrected[positions], design)


def fetch_audited_rows(
    workspace: Workspace, shortlist_table: Table, audit: AuditProgress, rows: Ints
) -> Table:
    """Return a table of `rows`, which are rows of both `shortlist_table` and `audit`, with their contents."""
    position_by_row = dict(zip(audit.rows.tolist(), audit.design.details[POSITIONS_KEY], strict=True))
    positions = np.array([position_by_row[row] for row in rows.tolist()])
    return _fetch_rows(workspace, shortlist_table, shortlist_table.schema.label_codec, positions)


def _fetch_rows(workspace: Workspace, shortlist_table: Table, codec: LabelCodec, positions: Ints) -> Table:
    """Read the rows at `positions` through pandas, as a check does, so that their keys are the same."""
    import pandas as pd

    from duti.distributed.sampling import POSITION_COLUMN, add_position_column

    settings, frames, start = workspace.settings, [], 0
    order = np.argsort(positions)
    source = cast(PartitionedSource, settings.source)
    for partition in source.read_dask_frame(
        ReadRequest([settings.label], settings.options, source.name)
    ).to_delayed():
        frame = partition.compute()
        offsets = positions[order] - start
        frames.append(frame.take(offsets[(offsets >= 0) & (offsets < len(frame))]))
        start += len(frame)
    frame = pd.concat(frames).take(np.argsort(order)).reset_index(drop=True)
    id_column = shortlist_table.key_basis.id_column
    if id_column == POSITION_COLUMN:
        frame = add_position_column(frame, positions)
    options = replace(settings.options, split=False)
    return attach_id_keys(replace(settings, train=frame, id=id_column, options=options).load_labels(codec))
