"""The elements of terminal output. User data goes through `make_text`, so it is never parsed as markup."""

import logging
import os
import threading
import webbrowser
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import console as rich_console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from duti.report.formatting import escape_control_characters

MAX_CELL_LENGTH = 24
MAX_LINE_WIDTH = 110  # longer lines are hard to read, however wide the window
INDENT = "  "


class Console(rich_console.Console):
    def on_broken_pipe(self) -> None:
        """Discard further output. Rich would exit with status 1, which is reserved for --fail-above."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the stages that the library logs: as a spinner in a terminal, as lines elsewhere."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=console, transient=True)
    task = spinner.add_task("Starting")

    class ProgressHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if console.is_interactive and record.levelno == logging.INFO:
                spinner.update(task, description=escape_control_characters(record.getMessage()))
            else:
                console.print(make_text(record.getMessage(), "dim"), soft_wrap=True)

    logger, handler = logging.getLogger("duti"), ProgressHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with spinner if console.is_interactive else nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def print_notes(notes: Sequence[str]) -> None:
    if notes:
        print_heading("Assumptions")
        print_list(("-", make_text(note)) for note in notes)


def print_server_address(url: str, notes: Sequence[str]) -> None:
    for note in notes:
        print_paragraph(note)
    print_step("Review at", url)
    print_paragraph("Each verdict is saved as you give it. Press Ctrl-C to stop.", "dim")


def open_in_browser(url: str) -> None:
    # Some browsers do not return until they are closed, and the server must be answering by then.
    threading.Thread(target=webbrowser.open, args=[url]).start()


def make_text(text: str, style: str = "") -> Text:
    return Text.styled(escape_control_characters(text), style)


def print_indented(content: Text | Table) -> None:
    """Print `content` indented and wrapped, without the trailing spaces that rich would add."""
    console = Console()
    options = console.options.update_width(min(console.width, MAX_LINE_WIDTH) - len(INDENT))
    for segments in console.render_lines(content, options):
        line = Text.assemble(INDENT, *((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def print_paragraph(text: str, style: str = "") -> None:
    print_indented(make_text(text, style))


def print_heading(text: str) -> None:
    Console().print(make_text(f"\n{text}", "bold"))


def print_list(items: Iterable[tuple[str, Text]]) -> None:
    grid = Table.grid(Column(justify="right", style="dim"), Column(overflow="fold"), padding=(0, 1))
    for marker, text in items:
        grid.add_row(marker, text)
    print_indented(grid)


def print_step(action: str, target: str) -> None:
    """Print one line without wrapping, so that the command or path `target` can be copied."""
    Console().print(make_text(f"{INDENT}{action}  ") + make_text(target, "cyan"), soft_wrap=True)
