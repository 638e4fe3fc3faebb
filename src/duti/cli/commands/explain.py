"""`duti explain`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, validators

from duti.cli.flags import MODELS_GROUP, OUTPUT_GROUP, TABLE_GROUP, ColumnNames, Flag, RowCount
from duti.cli.json_output import print_json
from duti.errors import DutiError
from duti.io.options import ReadOptions

if TYPE_CHECKING:
    from duti.attribution.explanation import Explanation
    from duti.workspace.directory import Workspace

MAX_PRINTED_FAILURES = 10  # with the next steps, they fit on one screen
MAX_PRINTED_IDS = 5


def explain_failures(
    train: str,
    /,
    *,
    failures: Annotated[Path, Parameter(group=TABLE_GROUP)],
    label: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    trusted: Annotated[tuple[str, ...], Parameter(group=TABLE_GROUP, show_default=False)] = (),
    table: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    id: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    ignore: ColumnNames = (),
    task: Annotated[Literal["classification", "regression"] | None, Parameter(group=TABLE_GROUP)] = None,
    predictions: Annotated[Path | None, Parameter(group=MODELS_GROUP)] = None,
    embeddings: Annotated[Path | None, Parameter(group=MODELS_GROUP)] = None,
    tolerance: Annotated[
        float | None, Parameter(group=MODELS_GROUP, validator=validators.Number(gt=0))
    ] = None,
    max_rows: Annotated[RowCount, Parameter(group=OUTPUT_GROUP)] = 10,
    out: Annotated[Path | None, Parameter(group=OUTPUT_GROUP)] = None,
    force: Annotated[Flag, Parameter(group=OUTPUT_GROUP)] = False,
) -> None:
    """Find the training labels that cause a model's failures.

    Args:
        train: The training table; or the output directory of a check, whose flags and verdicts are used.
        failures: A table of rows that your model gets wrong, with their true labels.
        label: The column that holds the labels.
        trusted: A table of other rows whose labels you trust. Repeatable.
        table: The database table or view that holds the training rows.
        id: The column that identifies a row.
        ignore: Columns to leave out.
        task: Inferred from the labels when left out.
        predictions: Your model's out-of-fold predictions, then those for the failures. Else duti's learner.
        embeddings: A .npy file with one vector for each row, and then for each failure.
        tolerance: For numbers, the largest error that counts as right.
        max_rows: The most training rows to cite for one failure.
        out: The directory for explanation.html and the findings. By default, duti-out or that of the check.
        force: Replace files that duti did not write.
    """
    from duti.attribution.citations import ExplainedResult
    from duti.cli import terminal
    from duti.io.paths import parse_locations
    from duti.workspace.backends.in_memory import CheckResult
    from duti.workspace.check import run_check
    from duti.workspace.settings import ExplainSettings

    flags = {
        "label": label,
        "trusted": parse_locations(trusted),
        "options": table and ReadOptions(table=table),
        "id": id,
        "ignore": ignore,
        "task": task,
        "predictions": predictions,
        "embeddings": embeddings,
        "explain": ExplainSettings(failures, max_rows, tolerance),
    }
    workspace = _create_workspace(train, {name: value for name, value in flags.items() if value}, out, force)
    with workspace.restrict_permissions(), terminal.show_progress():
        outcome = run_check(workspace)
    assert isinstance(outcome, CheckResult) and isinstance(outcome.result, ExplainedResult)
    _print_explanation(outcome.result.explanation, workspace)
    print_json(outcome.result.explanation.to_dict())


def _create_workspace(train: str, flags: dict[str, Any], out: Path | None, force: bool) -> "Workspace":
    """Return the workspace whose settings are `flags`, and otherwise those of any check in `train`."""
    from duti.io.paths import parse_location
    from duti.io.sources.registry import open_source
    from duti.utils.files import is_same_file
    from duti.workspace.directory import SETTINGS_FILE, Workspace
    from duti.workspace.settings import Settings

    location = parse_location(train)
    if isinstance(location, Path) and (location / SETTINGS_FILE).is_file():
        check_workspace = Workspace.open(location)
        if out and not is_same_file(out, location) and check_workspace.store.list_active_ids():
            raise DutiError(f"The verdicts in {location} are used only in that directory. Leave out --out.")
        return Workspace(out or location, replace(check_workspace.settings, **flags), force)
    source = open_source(location)
    flags = {"label": source.default_label, "tokens": source.default_tokens} | flags
    if flags["label"] is None:
        raise DutiError("--label is missing. See `duti explain --help`.")
    return Workspace(
        out or Path("duti-out"), Settings(location, partitioned=source.requires_dask, **flags), force
    )


def _print_explanation(explanation: "Explanation", workspace: "Workspace") -> None:
    from duti.attribution.citations import CAUSES_FILE, FAILURES_FILE
    from duti.attribution.sentences import format_reason
    from duti.cli import terminal
    from duti.report.formatting import truncate_text
    from duti.utils.text import format_list

    terminal.print_heading(explanation.headline)
    terminal.print_paragraph(explanation.evidence)
    terminal.print_heading("Failures")
    outcomes, ids = explanation.attribution.outcomes, explanation.detector_result.table.dataset.ids
    items = []
    for position, outcome in enumerate(outcomes[:MAX_PRINTED_FAILURES]):
        names = [truncate_text(str(id), terminal.MAX_CELL_LENGTH) for id in ids[outcome.citation.rows]]
        cited = f"\nCited ids: {format_list(names, MAX_PRINTED_IDS)}." if names else ""
        items.append(
            (f"{position}.", terminal.make_text(format_reason(outcome)) + terminal.make_text(cited, "dim"))
        )
    terminal.print_list(items)
    if len(outcomes) > len(items):
        terminal.print_paragraph(f"{FAILURES_FILE} has {len(outcomes) - len(items):,} more.", "dim")
    terminal.print_notes(explanation.notes)

    directory = workspace.directory
    terminal.print_heading("Next")
    terminal.print_step("See each failure", str((directory / FAILURES_FILE).with_suffix(".html")))
    terminal.print_step("Use the tables  ", f"{directory / FAILURES_FILE}, {directory / CAUSES_FILE}")
    if len(explanation.attribution.cited_rows):
        terminal.print_step("Review the rows ", workspace.review_command)
        terminal.print_step("Write the fixes ", workspace.apply_command)
