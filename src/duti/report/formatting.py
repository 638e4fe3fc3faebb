"""Formatting of text, numbers and command lines, shared by the terminal, the report and the review page."""

import re
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path

# A terminal interprets control characters, and bidirectional overrides reorder the text around them.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Replace the control characters in `text` with escape sequences, except for tabs and line feeds.

    >>> print(escape_control_characters("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, cut to `max_length` characters with a final ellipsis if it is longer."""
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"


def abbreviate_names(names: Sequence[str], max_length: int) -> list[str]:
    """Abbreviate `names` to about `max_length` characters, or to more if distinct names would collide.

    The middle of each name is removed if that keeps them distinct, and otherwise their common prefix.

    >>> abbreviate_names(["card_payment_wrong_rate", "card_payment_not_known", "tax"], 15)
    ['card_pa…ng_rate', 'card_pa…t_known', 'tax']
    >>> abbreviate_names(["scans/2024/17/front.png", "scans/2024/18/front.png"], 15)
    ['…24/17/front.png', '…24/18/front.png']
    """
    half_length = (max_length - 1) // 2
    aligned = zip(*(name for name in names if len(name) > max_length), strict=False)
    prefix_length = next((index for index, characters in enumerate(aligned) if len(set(characters)) > 1), 0)
    start = max(prefix_length - max_length // 4 - 1, 0)
    for abbreviate in (
        lambda name: f"{name[:half_length]}…{name[-half_length:]}",
        lambda name: "…" * (start > 0) + truncate_text(name[start:], max_length),
    ):
        abbreviations = [name if len(name) <= max_length else abbreviate(name) for name in names]
        if len(set(abbreviations)) == len(set(names)):
            return abbreviations
    return abbreviate_names(names, max_length + half_length)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, without ever rounding it to 0% or 100%.

    >>> [format_percent(fraction) for fraction in (0, 0.0002, 0.034, 0.5, 0.999, 1)]
    ['0%', '<0.1%', '3.4%', '50%', '>99%', '100%']
    """
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.99 < fraction < 1:
        return ">99%"
    return f"{100 * fraction:.2g}%" if fraction < 0.1 else f"{fraction:.0%}"


def format_probability(probability: float) -> str:
    """Format a model's `probability` as a percentage. It is never 100%, since a model is never certain.

    >>> format_probability(1.0)
    '>99%'
    """
    return format_percent(min(probability, 0.999))


def format_interval(low: int, high: int) -> str:
    return f"{low:,} to {high:,}"


def format_command(*arguments: str | Path) -> str:
    """Return a `duti` command line that a POSIX shell can run from any working directory.

    Each `Path` becomes absolute. So does the program, if its environment is not activated.
    """
    installed_path = shutil.which("duti", path=sysconfig.get_path("scripts"))
    program = installed_path if installed_path and not shutil.which("duti") else "duti"
    words = (str(argument.absolute()) if isinstance(argument, Path) else argument for argument in arguments)
    return shlex.join([program, *words])


def format_apply_command(output_directory: Path, train_path: Path) -> str:
    """Return the command that writes the corrected file into `output_directory`, named after `train_path`."""
    extension = "".join(train_path.suffixes[-2 if train_path.suffix.lower() == ".gz" else -1 :])
    corrected_path = output_directory / f"{train_path.name.removesuffix(extension)}-fixed{extension}"
    return format_command("apply", output_directory, "--out", corrected_path)


def format_review_command(output_directory: Path) -> str:
    return format_command("review", output_directory)
