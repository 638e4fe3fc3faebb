"""`duti export --to label-studio`: the suspects as tasks with predictions, and a labeling config."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from duti.data.dataset import Dataset
from duti.data.identity.label_studio import build_task_keys
from duti.findings.types import Findings
from duti.io.formats.label_studio import (
    COLUMNS_FIELD,
    CONTROL_NAME,
    GIVEN_LABEL_FIELD,
    ROW_KEY,
    replace_invalid_xml_characters,
)
from duti.io.raw_table import ROW_ID
from duti.report.excerpts import CellKind, DisplayLimits, RowExcerpt, build_excerpts, select_display_columns
from duti.report.formatting import escape_control_characters
from duti.report.summary import MAX_VERIFY_NEXT_IDS
from duti.utils.arrays import Ints
from duti.workspace.cache.restore import restore_findings
from duti.workspace.decisions.matching import to_stored_labels
from duti.workspace.directory import LABEL_STUDIO_CONFIG_FILE, LABEL_STUDIO_TASKS_FILE, Workspace
from duti.workspace.manifest import MANIFEST_FILE

TARGET_FIELD = "reason"  # the control's `toName`: the one field that every task has
EXPORT_LIMITS = DisplayLimits(
    max_columns=200,
    max_long_columns=8,
    max_short_length=sys.maxsize,
    max_text_length=sys.maxsize,
    max_image_pixels=512,
)
MAX_BUTTONS = 12  # more classes than this go in a drop-down list


@dataclass(frozen=True)
class ExportResult:
    """What `export_tasks` wrote, for the terminal."""

    tasks_path: Path
    config_path: Path
    row_count: int
    notes: Sequence[str]


def export_tasks(workspace: Workspace, max_rows: int) -> ExportResult:
    """Write up to `max_rows` tasks, and their config, into the output directory."""
    workspace.check_capabilities("export")
    tasks_path = workspace.directory / LABEL_STUDIO_TASKS_FILE
    config_path = workspace.directory / LABEL_STUDIO_CONFIG_FILE
    workspace.require_writable(LABEL_STUDIO_TASKS_FILE, LABEL_STUDIO_CONFIG_FILE, MANIFEST_FILE)
    state = restore_findings(workspace, with_findings=True, with_features=True)
    table, findings = state.table, state.findings
    assert findings is not None

    rows = _select_rows_to_label(findings)[:max_rows]
    columns = select_display_columns(
        table, [name for pattern in findings.patterns for name in pattern.columns], EXPORT_LIMITS
    )
    suggested = to_stored_labels(table.dataset, findings.suggested[rows])
    excerpts = build_excerpts(table, findings, rows, columns, EXPORT_LIMITS)
    tasks = [
        _build_task(*arguments)
        for arguments in zip(excerpts, build_task_keys(table.row_keys, rows), suggested, strict=True)
    ]
    with workspace.open_transaction() as staging:
        tasks_draft, config_draft = staging.stage(tasks_path), staging.stage(config_path)
        tasks_draft.write_text(json.dumps(tasks, indent=1) + "\n", encoding="utf-8")
        config_draft.write_text(_build_config(table.dataset, columns) + "\n", encoding="utf-8")
    return ExportResult(tasks_path, config_path, len(tasks), state.notes)


def _select_rows_to_label(findings: Findings) -> Ints:
    """Return the most informative rows, then the other unreviewed flagged rows by rank."""
    flagged = np.flatnonzero(findings.flagged & ~findings.settled)
    informative_rows = (
        findings.verify_next if findings.has_few_trusted else findings.verify_next[:MAX_VERIFY_NEXT_IDS]
    )
    flagged = flagged[np.argsort(findings.rank[flagged])]
    return np.concatenate([informative_rows, flagged[~np.isin(flagged, informative_rows)]])


def _build_task(excerpt: RowExcerpt, key: str, suggested: str | float | None) -> dict[str, Any]:
    """Return the task for one row, with `suggested` as its prediction unless that is None."""
    long_cells = [cell for cell in excerpt.cells if cell.kind != "short"]
    data = {
        ROW_ID: excerpt.id,
        ROW_KEY: key,
        GIVEN_LABEL_FIELD: replace_invalid_xml_characters(excerpt.given),
        TARGET_FIELD: replace_invalid_xml_characters(excerpt.reason),
        COLUMNS_FIELD: {
            replace_invalid_xml_characters(cell.column): replace_invalid_xml_characters(cell.text)
            for cell in excerpt.cells
            if cell.kind == "short"
        },
        **{
            _format_field_name(cell.kind, number): cell.image_uri or replace_invalid_xml_characters(cell.text)
            for number, cell in enumerate(long_cells, 1)
        },
    }
    if suggested is None:
        return {"data": data}
    result_type, value = (
        ("choices", [replace_invalid_xml_characters(suggested)])
        if isinstance(suggested, str)
        else ("number", suggested)
    )
    answer = {
        "from_name": CONTROL_NAME,
        "to_name": TARGET_FIELD,
        "type": result_type,
        "value": {result_type: value},
    }
    return {
        "data": data,
        "predictions": [{"model_version": "duti", "score": excerpt.probability, "result": [answer]}],
    }


def _format_field_name(kind: CellKind, number: int) -> str:
    """Return a field name such as "text_1". Not every column name is a valid Label Studio variable."""
    return f"{kind}_{number}"


def _escape_value(text: str) -> str:
    """Escape `text` for a `value` attribute, in which a dollar sign would start a variable."""
    return replace_invalid_xml_characters(escape_control_characters(text)).replace(
        "$", "\N{FULLWIDTH DOLLAR SIGN}"
    )


def _build_config(dataset: Dataset, columns: dict[str, CellKind]) -> str:
    """Return the XML labeling config that shows `columns` and asks for the correct label."""
    view = ElementTree.Element("View")

    def add_field(tag: str, heading: str, field: str) -> None:
        ElementTree.SubElement(view, "Header", value=_escape_value(heading))
        ElementTree.SubElement(view, tag, name=field, value=f"${field}")

    long_columns = [(name, kind) for name, kind in columns.items() if kind != "short"]
    for number, (name, kind) in enumerate(long_columns, 1):
        add_field(kind.title(), name, _format_field_name(kind, number))
    if "short" in columns.values():
        add_field("Table", "Columns", COLUMNS_FIELD)
    add_field("Text", f"Given {dataset.label_name}", GIVEN_LABEL_FIELD)
    add_field("Text", "Why this row", TARGET_FIELD)

    ElementTree.SubElement(view, "Header", value="Right label")
    if dataset.task == "regression":
        # With a `step`, even "any", the editor refuses every value that is not an exact multiple of it.
        ElementTree.SubElement(view, "Number", name=CONTROL_NAME, toName=TARGET_FIELD)
    else:
        layout = "inline" if len(dataset.classes) <= MAX_BUTTONS else "select"
        choices = ElementTree.SubElement(
            view, "Choices", name=CONTROL_NAME, toName=TARGET_FIELD, layout=layout
        )
        for name in (replace_invalid_xml_characters(str(name)) for name in dataset.classes):
            # Label Studio expands no variables in an alias, and exports the alias instead of the value.
            alias = {} if _escape_value(name) == name else {"alias": name}
            ElementTree.SubElement(choices, "Choice", alias, value=_escape_value(name))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode")
