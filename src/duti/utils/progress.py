"""A progress bar with the time left, for the long computations of the `torch` extra."""

import logging
import sys
from typing import Any

log = logging.getLogger(__name__)

BAR_FORMAT = "{desc} {bar:20} {n:,}/{total:,}, {remaining} left"
TERMINAL_INTERVAL_SECONDS = 0.5
FILE_INTERVAL_SECONDS = 30.0  # each update is a new line there


class _LogStream:
    """A text stream that logs what is written to it."""

    encoding = "utf-8"

    def write(self, text: str) -> None:
        if message := text.strip():
            log.info("%s", message)


def create_progress_bar(description: str, total: int) -> Any:
    """Return a `tqdm` context manager, which shows nothing for work that ends within its first interval.

    If the application shows duti's log, as the command does, the bar is logged. Otherwise it is drawn on
    standard error, in a terminal or a notebook only.
    """
    from tqdm import tqdm

    is_logged, is_interactive = log.isEnabledFor(logging.INFO), sys.stderr.isatty()
    is_drawn = not is_logged and (is_interactive or "ipykernel" in sys.modules)
    interval = TERMINAL_INTERVAL_SECONDS if is_interactive or is_drawn else FILE_INTERVAL_SECONDS
    return tqdm(
        desc=description,
        total=total,
        file=_LogStream() if is_logged else None,
        disable=not (is_logged or is_drawn),
        bar_format=BAR_FORMAT,
        delay=interval,
        mininterval=interval,
        miniters=1,
        leave=False,
    )
