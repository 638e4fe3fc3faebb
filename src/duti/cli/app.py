"""The argument parser, with the registry of the commands."""

from collections.abc import Callable, Sequence
from typing import Annotated

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from duti.cli.commands import apply, audit, check, demo, explain, export, import_verdicts, review
from duti.cli.flags import OUTPUT_GROUP, Flag
from duti.errors import DutiError

COMMANDS: dict[str, Callable[..., None]] = {
    "check": check.check_table,
    "explain": explain.explain_failures,
    "review": review.serve_review,
    "apply": apply.apply_corrections,
    "export": export.export_suspects,
    "audit": audit.export_audit,
    "import": import_verdicts.import_verdicts,
    "demo": demo.run_demo,
}

app = App(
    name="duti",
    help="Find, explain and fix wrong labels in a training set, given a few rows you trust.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), json_list=False),
    result_action="return_value",
    exit_on_error=False,
    print_error=False,
    suppress_keyboard_interrupt=False,
)
for sort_key, (name, command) in enumerate(COMMANDS.items()):
    app.command(command, name=name, sort_key=sort_key)


@app.meta.default
def _declare_global_flags(
    *,
    json: Annotated[
        Flag, Parameter(group=OUTPUT_GROUP, help="Print one JSON object on standard output.")
    ] = False,
) -> None:
    """Add --json to the help of every command. `main` consumes the flag, so that it covers usage errors."""


def run_command(arguments: Sequence[str]) -> None:
    try:
        app(arguments)
    except CycloptsError as error:
        error.verbose = False
        command = " ".join(["duti", *(error.command_chain or ())])
        raise DutiError(f"{_format_usage_error(error)} See `{command} --help`.") from error


def _format_usage_error(error: CycloptsError) -> str:
    if isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        return f"{error.argument.name} is missing."
    return str(error).strip()
