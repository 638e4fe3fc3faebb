"""`duti apply`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from duti.cli.flags import Flag, OutputDirectory
from duti.cli.json_output import print_json


def apply_corrections(
    directory: OutputDirectory,
    /,
    *,
    out: Path,
    pattern: Annotated[tuple[int, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    accept_flagged: Flag = False,
    doubtful: Literal["blank", "drop"] | None = None,
    force: Flag = False,
) -> None:
    """Write the corrected file, and a change log beside it.

    Args:
        directory: The output directory of `duti check`.
        out: The corrected file. It has the training file's format. For votes, one row per item.
        pattern: Accept the patterns with these numbers, such as 1 3.
        accept_flagged: Also take the flagged suggestions that nobody has reviewed.
        doubtful: Write no estimates: empty the labels that are probably wrong, or drop their rows.
        force: Replace files that duti did not write.
    """
    from duti.cli import apply_output, terminal
    from duti.workspace.apply import run_apply
    from duti.workspace.backends.base import ApplyOptions
    from duti.workspace.directory import Workspace
    from duti.workspace.scan.apply import apply_scan
    from duti.workspace.scan.columns import ScanWorkspace

    workspace = Workspace.open(directory, force)
    with workspace.restrict_permissions(out.parent), terminal.show_progress():
        options = ApplyOptions(accept_flagged, doubtful, pattern)
        apply_result = (
            apply_scan(ScanWorkspace(workspace), out, options)
            if workspace.settings.is_scan
            else run_apply(workspace, out, options)
        )
    apply_output.print_apply_result(apply_result)
    print_json(apply_output.encode_apply_result(apply_result))
