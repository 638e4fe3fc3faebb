"""The manual's examples run and print what it shows, and its links resolve.

A page's blocks run in order, in an empty directory. In a `console` block, a line that starts with `$ ` is a
command, and any other is its output. A `text` block is the output of the Python block before it. `...` stands
for omitted output. `sh` blocks are not run.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sysconfig
from pathlib import Path
from unittest import mock
from urllib.request import ProxyHandler, build_opener

import jupytext
import pytest

from duti.cli.main import main
from duti.io.sources.registry import SOURCES
from duti.label_types.registry import LABEL_TYPES

ROOT = Path(__file__).parents[1]
README, INDEX, NOTEBOOK = ROOT / "README.md", ROOT / "docs" / "index.md", ROOT / "docs" / "model-labels.ipynb"
PAGES = [README, *sorted(INDEX.parent.glob("*.md"))]
CODE_BLOCK_REGEX = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_blocks(text):
    """Return each code block's language and text, padded so that tracebacks show the page's line numbers."""
    return [
        (block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2])
        for block in CODE_BLOCK_REGEX.finditer(text)
    ]


def read_blocks(page):
    if page != NOTEBOOK:
        return extract_blocks(page.read_text(encoding="utf-8"))
    return [
        block
        for cell in jupytext.read(page).cells
        for block in ([("python", cell.source)] if cell.cell_type == "code" else extract_blocks(cell.source))
    ]


def read_prose(page):
    return CODE_BLOCK_REGEX.sub("", page.read_text(encoding="utf-8"))


def list_links(page):
    """Return the file and the anchor of each relative link."""
    text = re.sub(r"`[^`\n]*`", "", read_prose(page))
    targets = (link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def serve_review(arguments):
    """Run the installed `duti review`, and send it SIGINT once its page has responded."""
    argv = [Path(sysconfig.get_path("scripts")) / "duti", *arguments, "--no-browser"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.split()[-1] for line in server.stdout if "http://127.0.0.1" in line)
            with build_opener(ProxyHandler({})).open(address) as page:
                assert page.status == 200
        finally:
            server.send_signal(signal.SIGINT)
        server.stdout.read()
    assert server.returncode == 0


def normalize_output(text):
    """Collapse whitespace, and mask percentages, whose last digit can differ between platforms."""
    return re.sub(r"[\d.]+%", "%", " ".join(text.split()))


def assert_printed(expected, output):
    for excerpt in re.split(r"\n|\.\.\.", expected):
        assert normalize_output(excerpt) in normalize_output(output)


@pytest.fixture
def run_offline(tmp_path, monkeypatch, capsys):
    """A function that calls another with sockets disabled, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(function, *arguments):
        with mock.patch.object(socket.socket, "connect") as connect:
            assert not function(*arguments)  # an exit status of 0, or None
        connect.assert_not_called()
        return capsys.readouterr().out

    with mock.patch.dict(SOURCES), mock.patch.dict(LABEL_TYPES):  # examples may register their own
        yield run


@pytest.mark.parametrize(
    "page",
    # The notebook runs in place of the page that it is generated from.
    [
        NOTEBOOK,
        *(page for page in PAGES if "python" in dict(read_blocks(page)) and page.stem != NOTEBOOK.stem),
    ],
    ids=os.path.basename,
)
def test_examples_print_what_the_page_shows(page, run_offline):
    namespace, output = {"__name__": "__main__"}, ""
    for language, text in read_blocks(page):
        if language == "python":
            output = run_offline(exec, compile(text, page, "exec"), namespace)
        elif language == "text":
            assert_printed(text, output)
        elif language == "console":
            for step in text.split("$ duti ")[1:]:
                command, _, expected = step.partition("\n")
                arguments = shlex.split(command)
                if arguments[0] == "review":
                    serve_review(arguments)
                else:
                    assert_printed(expected, run_offline(main, arguments))


def test_the_notebook_is_up_to_date():
    notebook, page = (jupytext.read(NOTEBOOK.with_suffix(suffix)).cells for suffix in (".ipynb", ".md"))
    assert [cell.source for cell in notebook] == [cell.source for cell in page], "Run: make notebook"


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    assert set(PAGES) - {README, INDEX} <= {target for target, _ in list_links(INDEX)}
