"""`duti demo`."""

import sys
from pathlib import Path

from duti.cli.flags import Flag
from duti.cli.json_output import print_json


def run_demo(*, out: Path = Path("duti-demo"), browser: bool = True, force: Flag = False) -> None:
    """Plant a bug in a real table, then find it.

    Args:
        out: The directory for the table and the results.
        browser: Open the report in a browser.
        force: Replace files that duti did not write.
    """
    from duti.cli import check_output, demo, terminal
    from duti.workspace.check import run_check
    from duti.workspace.directory import REPORT_FILE, Workspace
    from duti.workspace.rules import read_summary

    demo_data = demo.write_demo_data(out, force)
    demo.print_demo_description(demo_data)
    workspace = Workspace(out, demo_data.settings, force)
    with terminal.show_progress():
        outcome = run_check(workspace)
    check_output.print_findings(outcome)
    demo.print_demo_score(demo.score_outcome(demo_data, outcome))
    check_output.print_next_steps(workspace, outcome.summary)
    print_json(read_summary(workspace))
    if browser and sys.stdout.isatty():
        terminal.open_in_browser((out / REPORT_FILE).absolute().as_uri())
