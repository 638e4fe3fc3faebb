"""`duti check`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from duti.cli.flags import (
    MODELS_GROUP,
    OUTPUT_GROUP,
    READING_GROUP,
    TABLE_GROUP,
    ColumnNames,
    Flag,
    ReadFlags,
)
from duti.cli.json_output import encode_error, print_json
from duti.cli.statuses import EXIT_ERROR_RATE_EXCEEDED
from duti.errors import DutiError, ErrorRateExceeded
from duti.io.options import ReadOptions

if TYPE_CHECKING:
    from duti.workspace.backends.base import CheckOutcome
    from duti.workspace.directory import Workspace
    from duti.workspace.scan.check import ScanOutcome


def check_table(
    train: Annotated[tuple[str, ...], Parameter(consume_multiple=True)],
    /,
    *,
    label: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    tags: ColumnNames = (),
    all_columns: Annotated[Flag, Parameter(group=TABLE_GROUP)] = False,
    tokens: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    trusted: Annotated[tuple[str, ...], Parameter(group=TABLE_GROUP, show_default=False)] = (),
    id: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    annotator: ColumnNames = (),
    ignore: ColumnNames = (),
    split: Annotated[str | None, Parameter(group=TABLE_GROUP)] = None,
    no_split: Annotated[Flag, Parameter(group=TABLE_GROUP)] = False,
    images: Annotated[Path | None, Parameter(group=TABLE_GROUP)] = None,
    task: Annotated[Literal["classification", "regression"] | None, Parameter(group=TABLE_GROUP)] = None,
    rules: Annotated[Path | None, Parameter(group=MODELS_GROUP)] = None,
    method: Annotated[Literal["auto", "paper"], Parameter(group=MODELS_GROUP)] = "auto",
    predictions: Annotated[Path | None, Parameter(group=MODELS_GROUP)] = None,
    embeddings: Annotated[Path | None, Parameter(group=MODELS_GROUP)] = None,
    embed: Annotated[Flag, Parameter(group=MODELS_GROUP)] = False,
    embed_model: Annotated[str | None, Parameter(group=MODELS_GROUP)] = None,
    seed: Annotated[int, Parameter(group=MODELS_GROUP, validator=validators.Number(gte=0, lt=2**31))] = 0,
    scheduler: Annotated[str | None, Parameter(group=MODELS_GROUP)] = None,
    out: Annotated[Path, Parameter(group=OUTPUT_GROUP)] = Path("duti-out"),
    force: Annotated[Flag, Parameter(group=OUTPUT_GROUP)] = False,
    fail_above: Annotated[
        float | None, Parameter(group=OUTPUT_GROUP, validator=validators.Number(gte=0, lte=1))
    ] = None,
    options: Annotated[ReadFlags | None, Parameter(name="*", group=READING_GROUP)] = None,
) -> None:
    """Find the wrong labels in a table, and write a report.

    Args:
        train: A table (CSV, xlsx, Parquet, JSON Lines, CoNLL), shards, a database or a directory of images.
        label: The column that holds the labels.
        tags: In place of --label: columns of 0 and 1, or one column of lists or of text such as a|b.
        tokens: For token tags, the column of tokens; --label is then the column with a tag for each.
        all_columns: In place of --label: check every numeric, categorical and date column.
        trusted: A table of rows whose labels you trust, or a Label Studio export. Repeatable.
        id: The column that identifies a row.
        annotator: For votes, the column that says who voted, or one column for each annotator.
        ignore: Columns to leave out.
        split: The column that says train, test and so on. One that plainly does is found without this.
        no_split: No column holds splits, so every label may be corrected.
        images: A directory whose images may be shown, besides the table's own directory.
        task: Inferred from the labels when left out.
        rules: Bugs to test for: the rules.json of an earlier check, or your own.
        method: "paper" is the correction path alone.
        predictions: A file of your own model's out-of-fold predictions.
        embeddings: A .npy file with one vector for each row.
        embed: Encode text and images with pretrained models, which are downloaded once.
        embed_model: As --embed, with this model: a directory, or a Hugging Face owner/name[@revision].
        seed: The same input and seed give the same answer.
        scheduler: The address of a Dask scheduler. By default, a Parquet directory gets a local cluster.
        out: The directory for findings.csv, summary.json and report.html.
        force: Replace files that duti did not write.
        fail_above: Exit with status 1 if the fraction of wrong labels is above this (say 0.05), or unknown.
    """
    from duti.cli import check_output
    from duti.io.paths import parse_location, parse_locations
    from duti.io.sources.registry import open_source
    from duti.workspace.backends.registry import requires_dask
    from duti.workspace.directory import Workspace
    from duti.workspace.rules import read_summary
    from duti.workspace.settings import Settings

    if all_columns:
        if label is not None or tags or tokens or annotator or task:
            raise DutiError("--all-columns takes no --label, --tags, --tokens, --annotator or --task.")
        label = ""
    location = parse_location(train[0]) if len(train) == 1 else tuple(map(Path, train))
    if not trusted and options and options.trusted_table:
        trusted = train[:1]
    if label is None and len(annotator) > 1 and not tags:
        label = "label"  # a column for each annotator holds the labels
    if label is None and not tags:
        label = open_source(location).default_label
    if (label is None) != bool(tags):
        missing = "--label is missing. Name the column to check, or pass --all-columns"
        problem = "Give --label or --tags, not both" if tags else missing
        raise DutiError(f"{problem}. See `duti check --help`.")
    if no_split and split is not None:
        raise DutiError("Give --split or --no-split, not both.")
    if embed_model and Path(embed_model).is_dir():  # later commands may run in another directory
        embed_model = str(Path(embed_model).absolute())
    settings = Settings(
        location,
        "|".join(sorted(tags)) if label is None else label,
        trusted=parse_locations(trusted),
        id=id,
        ignore=ignore,
        task=task,
        method=method,
        seed=seed,
        predictions=predictions,
        embeddings=embeddings,
        embed=embed_model or embed,
        options=replace(ReadOptions(**asdict(options or ReadFlags())), split=False if no_split else split),
        images=images,
        annotator=annotator,
        rules=rules,
        tags=tags,
        all_columns=all_columns,
        tokens=tokens or open_source(location).default_tokens,
        scheduler=scheduler,
    )
    workspace = Workspace(out, replace(settings, partitioned=requires_dask(settings, out)), force)
    outcome = _run_scan(workspace) if all_columns else _run_check(workspace)
    check_output.print_next_steps(workspace, outcome.summary)
    summary = read_summary(workspace)
    if fail_above is not None and (failure := outcome.summary.describe_threshold_failure(fail_above)):
        print_json(summary | encode_error(failure, EXIT_ERROR_RATE_EXCEEDED))
        raise ErrorRateExceeded(failure)
    print_json(summary)


def _run_check(workspace: "Workspace") -> "CheckOutcome":
    from duti.cli import check_output, terminal
    from duti.workspace.check import run_check

    with workspace.restrict_permissions(), terminal.show_progress():
        outcome = run_check(workspace)
    check_output.print_findings(outcome)
    return outcome


def _run_scan(workspace: "Workspace") -> "ScanOutcome":
    from duti.cli import scan_output, terminal
    from duti.workspace.scan.check import run_scan
    from duti.workspace.scan.columns import ScanWorkspace

    with workspace.restrict_permissions(), terminal.show_progress():
        outcome = run_scan(ScanWorkspace(workspace))
    scan_output.print_scan(outcome)
    return outcome
