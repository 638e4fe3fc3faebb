"""`duti import`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from duti.cli.flags import READING_GROUP, Flag, OutputDirectory
from duti.cli.json_output import encode_error, print_json
from duti.cli.statuses import EXIT_INVALID_INPUT
from duti.errors import DutiError
from duti.io.options import ReadOptions

STANDARD_INPUT = Path("-")


def import_verdicts(
    directory: OutputDirectory,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True, show_default=False)] = STANDARD_INPUT,
    /,
    *,
    reviewer: str | None = None,
    model: str | None = None,
    new_label: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    column: str | None = None,
    undo: Flag = False,
    encoding: Annotated[str | None, Parameter(group=READING_GROUP)] = None,
    sheet: Annotated[str | None, Parameter(group=READING_GROUP)] = None,
    decimal: Annotated[str | None, Parameter(group=READING_GROUP)] = None,
) -> None:
    """Store the verdicts of a filled sheet, or of a script.

    Args:
        directory: The output directory of `duti check`.
        file: A CSV, xlsx or JSON Lines file with the columns id and verdict. Standard input by default.
        reviewer: The person who gave the verdicts.
        model: In place of --reviewer: the model that gave them.
        new_label: A class or an extreme number that the table lacks.
        column: After --all-columns, the column of the verdicts that name none.
        undo: Undo the latest import, or the latest import of FILE.
        encoding: The encoding of a file that is not UTF-8, such as cp1252.
        sheet: The worksheet that holds the verdicts.
        decimal: The decimal mark in verdicts such as 1,234.
    """
    from duti.cli import sheet_output, terminal
    from duti.workspace.directory import Workspace
    from duti.workspace.sheets import importing
    from duti.workspace.sheets.answers import Reviewer
    from duti.workspace.sheets.files import read_sheet

    if reviewer is not None and model is not None:
        raise DutiError("Give --reviewer or --model, not both. See `duti import --help`.")
    workspace = Workspace.open(directory)
    if undo:
        with workspace.restrict_permissions(), terminal.show_progress():
            batch, audit = importing.undo_import(workspace, None if file == STANDARD_INPUT else file.name)
        sheet_output.print_undo(batch, audit, workspace)
        print_json(
            {"undone": batch.decision_count, "source": batch.source} | sheet_output.encode_audit(audit)
        )
        return
    if file == STANDARD_INPUT and sys.stdin.isatty():
        raise DutiError("FILE is missing. Name it, or pipe the verdicts in. See `duti import --help`.")
    new_labels = (*workspace.settings.options.new_labels, *new_label)
    options = ReadOptions(encoding, sheet, decimal=decimal, new_labels=new_labels)
    raw_table = read_sheet(sys.stdin.buffer if file == STANDARD_INPUT else file, options)
    author = Reviewer(reviewer) if model is None else Reviewer(model, is_model=True)
    with workspace.restrict_permissions(), terminal.show_progress():
        result = importing.import_sheet(workspace, raw_table, author, options, column)
    sheet_output.print_import(result, workspace)
    document = sheet_output.encode_import(result) | sheet_output.encode_audit(result.audit)
    if result.unused and not (result.stored or result.repeated_count):
        first = result.unused[0]
        message = f"No verdict of {raw_table.name} could be used. In {first.line.location}: {first.problem}"
        print_json(document | encode_error(message, EXIT_INVALID_INPUT))
        raise DutiError(message)
    print_json(document)
