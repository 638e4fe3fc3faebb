import errno
import html
import json
import os
import re
import resource
import socket
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest

from duti.cli.app import COMMANDS, app
from duti.cli.main import main
from duti.io.options import ReadOptions
from duti.workspace.directory import Workspace
from duti.workspace.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("commands.md", "files.md"))


@pytest.fixture
def check_arguments(loans, tmp_path):
    return loans.build_check_arguments(tmp_path)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_check_prints_and_writes_its_findings(loans, check_arguments, tmp_path, capsys):
    assert main(check_arguments) == 0
    printed = capsys.readouterr()
    assert "of 500 labels are wrong" in printed.out and "vendor_b" in printed.out
    assert "duti review" in printed.out and "Writing the report" in printed.err

    findings = pl.read_csv(tmp_path / "out" / "findings.csv")
    assert set(findings.filter("flagged")["id"]) == set(
        loans.train["id"].filter(loans.is_in_pattern | loans.is_noise)
    )
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["version"], summary["rows"], summary["trusted_rows"]) == (1, 500, 80)
    assert summary["patterns"][0]["rows"] == (findings["pattern"] == 1).sum()
    names = [*findings.columns, *summary, *summary["patterns"][0], *summary["review"], *summary["wrong"]]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


@pytest.mark.parametrize("trusted", [True, False])
def test_every_output_has_the_same_conclusion(loans, check_arguments, tmp_path, capsys, trusted):
    status = main([*check_arguments[:2], *check_arguments[2 if trusted else 4 :], "--fail-above", "0.3"])
    printed = " ".join(capsys.readouterr().out.split())
    report = html.unescape((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    written = json.loads((tmp_path / "out" / "summary.json").read_text())
    result = Workspace.open(tmp_path / "out").run_debug()
    summary = result.summary
    for output in (printed, report, repr(result)):
        assert all(
            part in output for part in (written["headline"], summary.count_text, summary.uncertainty_text)
        )
    assert written["wrong"]["expected"] == result.wrong.expected
    assert (status, written["bounded"]) == ((0, True) if trusted else (1, False))


@pytest.mark.parametrize(("limit", "status"), [("0.05", 1), ("0.3", 0)])
def test_fail_above(check_arguments, tmp_path, limit, status):
    assert main([*check_arguments, "--fail-above", limit]) == status
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("chek", "chek"),
        ("check loans.csv", "--label is missing"),
        ("check loans.csv --label decision --id", "requires an argument"),
        ("check loans.csv --label decision --colour", "--colour"),
        ("check loans.csv --label decision --task ranking", "ranking"),
        ("check loans.csv --label decision --fail-above 5", "--fail-above"),
        ("check loans.csv --label decision --decimal x", "decimal mark"),
        ("check loans.csv --label verdict", "verdict"),
        ("check loans.csv --label decision --out trusted.csv", "trusted.csv"),
        ("check absent.csv --label decision", "absent.csv"),
        ("review absent", "holds no results"),
        ("apply loans.csv --out fixed.csv", "holds no results"),
        ("export . --to prodigy", "label-studio"),
    ],
)
def test_bad_input_is_one_message_and_status_2(
    check_arguments, tmp_path, monkeypatch, capsys, arguments, expected_text
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and "Traceback" not in printed.err
    assert printed.err.count("duti: ") == 1 and expected_text in printed.err.partition("duti: ")[2]


def test_error_names_a_missing_input(check_arguments, tmp_path, capsys):
    main(check_arguments)
    (tmp_path / "trusted.csv").rename(tmp_path / "moved.csv")
    assert main(["apply", str(tmp_path / "out"), "--out", str(tmp_path / "fixed.csv")]) == 2
    assert "trusted.csv is no longer there" in capsys.readouterr().err


@pytest.mark.usefixtures("checked_loans")
def test_a_port_in_use_is_refused(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["review", str(tmp_path / "out"), "--port", str(listener.getsockname()[1])]) == 2
    assert "--port" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space left on device"), 2), (KeyboardInterrupt(), 130)]
)
@pytest.mark.usefixtures("checked_loans")
def test_write_failure_preserves_earlier_outputs(check_arguments, tmp_path, monkeypatch, failure, status):
    before = read_files(tmp_path / "out")

    def fail(*_, **__):
        raise failure

    monkeypatch.setattr("os.fsync", fail)
    assert main([*check_arguments, "--ignore", "debt"]) == status
    assert read_files(tmp_path / "out") == before


@pytest.mark.usefixtures("checked_loans")
def test_full_disk_preserves_earlier_outputs(check_arguments, tmp_path, capsys):
    apply_arguments = ["apply", str(tmp_path / "out"), "--out", str(tmp_path / "out" / "fixed.csv")]
    main(apply_arguments)
    before, limits = read_files(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        statuses = [
            main([*check_arguments, "--ignore", "debt"]),
            main([*apply_arguments, "--accept-flagged"]),
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.count("duti: Cannot write") == 2
    assert statuses == [2, 2] and read_files(tmp_path / "out") == before


def test_check_succeeds_with_a_broken_pipe_or_ascii_stdout(loans, check_arguments, tmp_path, monkeypatch):
    loans.train.with_columns(pl.col("source").replace("vendor_b", "北京")).write_csv(tmp_path / "loans.csv")
    with (tmp_path / "printed").open("w", encoding="ascii") as ascii_stream:
        monkeypatch.setattr("sys.stdout", ascii_stream)
        assert main(check_arguments) == 0
    assert r"\u5317\u4eac" in (tmp_path / "printed").read_text()
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as broken_pipe:
        monkeypatch.setattr("sys.stdout", broken_pipe)
        assert main(check_arguments) == 0


def test_notes_reach_the_terminal_the_report_and_the_summary(loans, check_arguments, tmp_path, capsys):
    loans.train.with_columns(country=pl.lit("NO")).write_csv(tmp_path / "loans.csv")
    main(check_arguments)
    (note,) = [
        n for n in json.loads((tmp_path / "out" / "summary.json").read_text())["notes"] if "country" in n
    ]
    assert note in " ".join(capsys.readouterr().out.split())
    assert note in html.unescape((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))


def test_the_model_flags_reach_debug_in_every_command(check_arguments, tmp_path, monkeypatch, loans_result):
    calls = []
    monkeypatch.setattr("duti.api.debug", lambda *_, **kwargs: calls.append(kwargs) or loans_result)
    flags = ["--predictions", tmp_path / "p.csv", "--embeddings", tmp_path / "e.npy", "--embed", "--seed", 7]
    flags[1].write_text("approved\n0.5\n")
    flags[3].touch()
    assert (
        main([*check_arguments, *map(str, flags), "--no-day-first", "--missing", "NA", "--ignore", "debt"])
        == 0
    )
    (tmp_path / "out" / "shown.npz").unlink()
    assert main(["export", str(tmp_path / "out"), "--to", "label-studio"]) == 0
    expected = {"predictions": flags[1], "embeddings": flags[3], "embed": True, "seed": 7, "day_first": False}
    expected |= {"missing": ("NA",), "ignore": ("debt",)}
    assert calls[0] == calls[1] == calls[0] | expected


def test_crash_exits_with_status_3(check_arguments, monkeypatch, capsys):
    monkeypatch.setattr(Settings, "run_debug", lambda *_: 1 / 0)
    assert main(check_arguments) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status"),
    [(pl.exceptions.PanicException("no"), 3), (SystemExit(1), 3), (BrokenPipeError(), 141)],
)
def test_library_panic_or_exit_never_gives_status_1(check_arguments, monkeypatch, error, status):
    monkeypatch.setattr(Settings, "run_debug", Mock(side_effect=error))
    assert main(check_arguments) == status


@pytest.mark.usefixtures("checked_loans")
def test_outputs_never_overwrite_an_input(loans, tmp_path, capsys):
    (tmp_path / "link.csv").symlink_to("loans.csv")
    for target in ("loans.csv", "link.csv", "out/../trusted.csv", "out/verdicts.sqlite"):
        assert main(["apply", str(tmp_path / "out"), "--out", str(tmp_path / target)]) == 2
    loans.train.write_csv(tmp_path / "findings.csv")
    assert main(["check", str(tmp_path / "findings.csv"), "--label", "decision", "--out", str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("would overwrite") == 5


def test_user_text_is_escaped_in_the_terminal_and_the_csv(loans, check_arguments, tmp_path, capsys):
    unsafe_labels = {"approved": "=1+[/b]\x1b[2J", "denied": "[red]:smile:\x07"}
    for name, frame in (("loans.csv", loans.train), ("trusted.csv", loans.trusted)):
        frame.with_columns(pl.col("decision").replace(unsafe_labels)).write_csv(tmp_path / name)
    assert main(check_arguments) == 0
    printed = capsys.readouterr().out
    assert r"=1+[/b]\x1b[2J" in printed and r"[red]:smile:\x07" in printed
    assert not re.search("[\x1b\x07]", printed)
    assert not pl.read_csv(tmp_path / "out" / "findings.csv")["given_label"].str.starts_with("=").any()

    assert (
        main(["apply", str(tmp_path / "out"), "--out", str(tmp_path / "fixed.csv"), "--accept-flagged"]) == 0
    )
    assert pl.read_csv(tmp_path / "fixed.csv")["decision"].to_list() == [
        unsafe_labels[name] for name in loans.truth
    ]


def test_later_commands_reuse_the_read_options_from_any_directory(loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = loans.train.with_columns(pl.col("source").replace("web", "café")).write_csv()
    Path("loans.csv").write_bytes(text.encode("cp1252"))
    assert main(["check", "loans.csv", "--label", "decision", "--encoding", "cp1252", "--missing", "?"]) == 0
    monkeypatch.chdir("duti-out")
    assert main(["apply", ".", "--out", "fixed.csv"]) == 0
    assert Path("fixed.csv").read_bytes() == text.encode("cp1252")


def test_the_manual_has_every_flag():
    flags = {
        name
        for command in COMMANDS
        for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter)
        for name in argument.names
        if name.startswith("--") and argument.show
    }
    option_flags = {f"--{field.name.replace('_', '-')}" for field in fields(ReadOptions)}
    assert option_flags - flags == {"--new-labels"} and "--new-label" in flags  # one label per flag
    assert [flag for flag in flags - {"--browser"} if not re.search(f"`{flag}[ `]", MANUAL)] == []


def test_ctrl_c_while_the_commands_load_prints_no_traceback(tmp_path):
    (tmp_path / "cyclopts.py").write_text("raise KeyboardInterrupt")
    script = "import sys, duti.cli.main; sys.exit(duti.cli.main.main(['--help']))"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert (process.returncode, process.stderr) == (
        130,
        "duti: Interrupted. Earlier outputs are untouched.\n",
    )


def test_help_imports_nothing_heavy():
    script = "import sys, duti.cli.main; duti.cli.main.main(['check', '--help']); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "--label" in printed
    assert not {"numpy", "polars", "jinja2", "starlette"} & set(printed.split())
