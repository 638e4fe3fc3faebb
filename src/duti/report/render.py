"""HTML rendering. Every value that a template prints is escaped, unless it is `Markup`."""

from collections.abc import Collection
from functools import cache
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from duti.report import formatting
from duti.report.contents import ReportContents
from duti.report.rules import format_script
from duti.utils.arrays import Floats
from duti.utils.files import check_no_overwrite, write_atomically
from duti.utils.text import format_column_names, format_count
from duti.utils.validation import check_type

NOTEBOOK_HEIGHT_PIXELS = 760  # shows the summary and the first pattern without filling the notebook


@cache
def create_environment(*packages: str) -> Environment:
    """Return a Jinja environment that loads the templates of `packages`, then those of the report.

    It is cached, because it holds the compiled templates.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "duti.report")]),
        autoescape=True,
        finalize=_finalize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "format_apply_command": formatting.format_apply_command,
        "format_interval": formatting.format_interval,
        "format_marker_path": _format_marker_path,
        "format_review_command": formatting.format_review_command,
        "format_script": format_script,
    }
    environment.filters |= {
        "abbreviate_names": formatting.abbreviate_names,
        "format_column_names": format_column_names,
        "format_count": format_count,
        "format_integer": lambda number: f"{round(number):,}",
        "format_percent": formatting.format_percent,
        "format_probability": formatting.format_probability,
        "truncate_text": formatting.truncate_text,
    }
    return environment


def render_report(contents: ReportContents) -> str:
    """Return the report as a self-contained HTML page."""
    return create_environment().get_template("report.html").render(vars(contents))


def write_page(page: str, path: str | Path | None, input_paths: Collection[Path]) -> None:
    """Write `page` to `path`, if one is given and it is none of `input_paths`."""
    check_type("path", path, str | PathLike | None, "a file's path")
    if path is not None:
        check_no_overwrite([Path(path)], input_paths)
        with write_atomically(Path(path), input_paths) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")


def wrap_in_iframe(page: str) -> str:
    """Return `page` in a sandboxed iframe, which isolates it from a notebook's styles and scripts."""
    # Without this base, a link to "#section" would resolve against the notebook's URL.
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return (
        f'<iframe title="duti report" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        f'style="width:100%;height:{NOTEBOOK_HEIGHT_PIXELS}px;border:0"></iframe>'
    )


def _finalize_value(value: Any) -> Any:
    """Escape the control characters in any plain string that a template prints."""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatting.escape_control_characters(value) if is_plain_text else value


def _format_marker_path(x_values: Floats, y_values: Floats, marker: str) -> str:
    """Return one SVG path that draws `marker` at every point, at a tenth the size of separate elements."""
    return "".join(f"M{x:.1f} {y:.1f}{marker}" for x, y in zip(x_values, y_values, strict=True))
