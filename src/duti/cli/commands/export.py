"""`duti export`."""

from pathlib import Path
from typing import Literal

from duti.cli.flags import Flag, Fraction, OutputDirectory, RowCount
from duti.cli.json_output import print_json
from duti.errors import DutiError

DEFAULT_SHEET_ROWS = 200
DEFAULT_TASK_COUNT = 1000


def export_suspects(
    directory: OutputDirectory,
    /,
    *,
    to: Literal["csv", "xlsx", "jsonl", "label-studio"],
    rows: RowCount | None = None,
    out: Path | None = None,
    reviewer: str | None = None,
    overlap: Fraction = 0.0,
    column: str | None = None,
    force: Flag = False,
) -> None:
    """Send the suspects to a spreadsheet, a script or a labelling tool.

    Args:
        directory: The output directory of `duti check`.
        to: The format of a sheet, or the tool.
        rows: The most rows to export. By default 200, or 1000 to Label Studio.
        out: The sheet to write. DIR/sheet.csv or the like by default.
        reviewer: Who will fill in the sheet.
        overlap: The fraction of the rows that go to two reviewers.
        column: After --all-columns, export only this column.
        force: Replace files that duti did not write.
    """
    if to == "label-studio":
        if out or reviewer or overlap:
            raise DutiError(
                "--out, --reviewer and --overlap are for sheets. Leave them out for Label Studio."
            )
        _export_tasks(directory, rows or DEFAULT_TASK_COUNT, column, force)
        return
    if out and out.suffix.lower() != f".{to}":
        raise DutiError(f"With --to {to}, the name of --out must end in .{to}; got {out.name}.")

    from duti.cli import sheet_output, terminal
    from duti.workspace.directory import Workspace
    from duti.workspace.scan.columns import select_column
    from duti.workspace.sheets.export import SheetRequest, export_sheet

    workspace = Workspace.open(directory, force)
    request = SheetRequest(out or directory / f"sheet.{to}", rows or DEFAULT_SHEET_ROWS, reviewer, overlap)
    with workspace.restrict_permissions(request.path.parent), terminal.show_progress():
        result = export_sheet(workspace if column is None else select_column(workspace, column), request)
    sheet_output.print_sheet(result, workspace)
    print_json(sheet_output.encode_sheet(result))


def _export_tasks(directory: Path, max_rows: int, column: str | None, force: bool) -> None:
    from duti.cli import sheet_output, terminal
    from duti.workspace import label_studio
    from duti.workspace.directory import Workspace
    from duti.workspace.scan.columns import select_column

    with Workspace.open(directory, force).restrict_permissions() as workspace, terminal.show_progress():
        export_result = label_studio.export_tasks(select_column(workspace, column), max_rows)
    sheet_output.print_tasks(export_result)
    print_json(
        {
            "out": export_result.tasks_path,
            "config": export_result.config_path,
            "rows": export_result.row_count,
            "notes": export_result.notes,
        }
    )
