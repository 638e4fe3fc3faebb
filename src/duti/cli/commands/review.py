"""`duti review`."""

from typing import Annotated

from cyclopts import Parameter, validators

from duti.cli.flags import AuditSize, Fraction, OutputDirectory
from duti.cli.json_output import print_json


def serve_review(
    directory: OutputDirectory,
    /,
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535), show_default=False)] = 0,
    browser: bool = True,
    audit: AuditSize = None,
    reviewer: str | None = None,
    overlap: Fraction = 0,
    column: str | None = None,
) -> None:
    """Review the suspects one at a time, in your browser.

    Args:
        directory: The output directory of `duti check`.
        port: The port on 127.0.0.1. Any free one when left out.
        browser: Open the page in a browser.
        audit: Count the wrong labels from this many random rows, such as 200. 0 cancels an open audit.
        reviewer: The name stored with your decisions, which the page can change. Your login when left out.
        overlap: The fraction of rows that go to two reviewers, such as 0.1, to measure their agreement.
        column: After --all-columns, review or audit only this column.
    """
    from duti.cli import check_output, terminal
    from duti.review import server
    from duti.review.scan import ScanReview
    from duti.review.session import open_review
    from duti.workspace.decisions.reviewers import normalize_reviewer
    from duti.workspace.directory import Workspace
    from duti.workspace.scan.columns import ScanWorkspace, select_column

    reviewer = None if reviewer is None else normalize_reviewer(reviewer)
    workspace = Workspace.open(directory)
    with workspace.restrict_permissions(), server.open_listener(port) as listener:
        with terminal.show_progress():
            if workspace.settings.is_scan and column is None and audit is None:
                scan_review = ScanReview(ScanWorkspace(workspace), reviewer, overlap)
                app, sessions = scan_review.create_app(), scan_review.sessions
            else:
                workspace = select_column(workspace, column)
                sessions = [open_review(workspace, audit)]
                app = server.create_app(sessions[0], workspace.apply_command, reviewer, overlap)
        terminal.print_server_address(server.get_url(listener), sessions[0].current.notes)
        print_json({"url": server.get_url(listener), "notes": sessions[0].current.notes})
        if browser:
            terminal.open_in_browser(server.get_url(listener))
        server.run_server(app, listener)
        audit_results = [session.close() for session in sessions]
        if workspace.settings.all_columns:
            ScanWorkspace(Workspace.open(workspace.root_directory)).update_rules()
    for note in (note for session in sessions for note in session.current.count_decisions().team_notes):
        terminal.print_paragraph(note)
    check_output.print_review_end(workspace, audit_results[0])
