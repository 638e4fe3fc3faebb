"""The `duti` entry point: runs a command, and maps its exceptions to an exit status and one message."""

import io
import sys
from collections.abc import Sequence
from contextlib import suppress

from duti.cli.json_output import consume_json_flag, encode_error, print_json
from duti.cli.statuses import (
    EXIT_BROKEN_PIPE,
    EXIT_ERROR_RATE_EXCEEDED,
    EXIT_INTERNAL_ERROR,
    EXIT_INTERRUPTED,
    EXIT_INVALID_INPUT,
)
from duti.errors import DutiError, ErrorRateExceeded


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack characters of the user's data
        sys.stdout.reconfigure(errors="backslashreplace")
    with consume_json_flag(sys.argv[1:] if arguments is None else arguments) as command_arguments:
        return _run_and_report(command_arguments)


def _run_and_report(arguments: Sequence[str]) -> int:
    try:
        # Imported here so that Ctrl-C during the import is caught too.
        from duti.cli.app import run_command

        run_command(arguments)
        print_json({})  # --help and --version print no document of their own
    except ErrorRateExceeded as error:
        return _report_failure(str(error), EXIT_ERROR_RATE_EXCEEDED)
    except DutiError as error:
        return _report_failure(str(error), EXIT_INVALID_INPUT)
    except MemoryError:
        return _report_failure(
            "Out of memory. Leave out columns with --ignore, or check a part of the table.",
            EXIT_INVALID_INPUT,
        )
    except KeyboardInterrupt:
        return _report_failure("Interrupted. Earlier outputs are untouched.", EXIT_INTERRUPTED)
    except BaseException as error:  # a panic in a library written in Rust is not an `Exception`
        if any(isinstance(cause, BrokenPipeError) for cause in (error, error.__context__)):
            return EXIT_BROKEN_PIPE  # rich would exit with status 1
        if isinstance(error, SystemExit) and not error.code:
            return 0
        import traceback

        return _report_failure(
            f"This is a bug in duti. Please report it.\n{traceback.format_exc()}", EXIT_INTERNAL_ERROR
        )
    return 0


def _report_failure(message: str, status: int) -> int:
    from duti.io.sources.database_url import redact_credentials
    from duti.report.formatting import escape_control_characters

    message = redact_credentials(message)  # a usage error quotes the arguments
    print(f"duti: {escape_control_characters(message)}", file=sys.stderr)
    with suppress(BrokenPipeError):
        print_json(encode_error(message, status))
    return status
