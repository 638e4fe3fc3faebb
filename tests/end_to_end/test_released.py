"""Output directories that released versions wrote keep every decision, and their stored findings.

Users hold such directories: never edit or record an archive again to make a test pass.
"""

import json
import re
import subprocess
import sysconfig
from pathlib import Path

import httpx
import polars as pl
import pytest

from .record_release import FIRST_RELEASE, RELEASED_DIRECTORY

DUTI = Path(sysconfig.get_path("scripts")) / "duti"
ARCHIVES = sorted((path.parent.name, path.name.split(".")[0]) for path in RELEASED_DIRECTORY.glob("*/*.xz"))
STORED_FINDINGS = [(commit, case) for commit, case in ARCHIVES if commit != FIRST_RELEASE and case != "votes"]
# The first release stored no findings, so most commands refit. One of its archives is enough for those.
REVIEWABLE = [archive for archive in ARCHIVES if archive != (FIRST_RELEASE, "numbers")]
EXPORTABLE = [(commit, case) for commit, case in REVIEWABLE if case in ("classes", "numbers")]
REFIT_NOTE = "worked out again"
EXPECTED = Path("../expected")


@pytest.fixture(autouse=True)
def project(unpack_release, commit, case):
    unpack_release(commit, case)
    if commit == FIRST_RELEASE:  # its settings.json does not support moving the directory
        settings = json.loads(Path("duti-out/settings.json").read_bytes())
        settings |= {key: str(Path(f"{key}.csv").resolve()) for key in ("train", "trusted")}
        Path("duti-out/settings.json").write_text(json.dumps(settings, indent=2) + "\n")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_decided_ids():
    """Return the ids in the recorded change log: each has a verdict, a ruling or an exclusion."""
    return set(pl.read_csv(EXPECTED / "decided.changes.csv", infer_schema=False)["id"])


def assert_apply_matches_release(run_duti, case, name, flags=""):
    """Compare `duti apply` with the release's output called `name`, and return what it printed."""
    output = Path(name if case == "dask" else f"{name}.csv")
    printed = run_duti(f"apply duti-out --out {output} {flags}")
    if case == "votes":  # the consensus is always refitted; only gold items and verdicts have probability 1
        actual, expected = pl.read_csv(output), pl.read_csv(EXPECTED / output)
        assert actual["item"].equals(expected["item"])
        is_verified = expected["probability"] == 1
        assert is_verified.sum() > pl.read_csv("trusted.csv").height
        assert actual.filter(is_verified).equals(expected.filter(is_verified))
        return printed
    if case == "dask":  # Parquet bytes hold the version of the writer
        assert pl.read_parquet(output).equals(pl.read_parquet(EXPECTED / output))
    else:
        actual = output.read_bytes()
        if case == "tags":  # the release wrote "wrong but unknown" as an empty cell, which means no tags
            actual = actual.replace(b",(wrong)\n", b",\n")
        assert actual == (EXPECTED / output).read_bytes()
    change_log = Path(f"{name}.changes.csv")
    assert change_log.read_bytes() == (EXPECTED / change_log).read_bytes()
    return printed


@pytest.mark.parametrize(("commit", "case"), ARCHIVES)
def test_apply_and_a_new_check_keep_every_decision(run_duti, run_check, case):
    assert_apply_matches_release(run_duti, case, "decided")
    Path("../first").mkdir()
    for path in list(Path().glob("decided*")):
        path.rename("../first" / path)

    run_check(case)
    actual, expected = read_json("duti-out/summary.json"), read_json(EXPECTED / "summary.json")
    assert {key: actual["review"][key] for key in expected["review"]} == expected["review"]
    assert (actual["rows"], actual["trusted_rows"]) == (expected["rows"], expected["trusted_rows"])
    if expected.get("audit"):
        assert actual["audit"]["rows"] == expected["audit"]["rows"]
        for key in ("before", "after"):
            assert actual["audit"][key]["expected"] == pytest.approx(expected["audit"][key]["expected"])
    assert_apply_matches_release(run_duti, case, "decided")


@pytest.mark.parametrize(("commit", "case"), STORED_FINDINGS)
def test_apply_takes_the_stored_findings(run_duti, case):
    (change_log,) = EXPECTED.glob("pattern-*.changes.csv")
    number = change_log.name.split(".")[0].removeprefix("pattern-")
    for name, flags in {"flagged": "--accept-flagged", f"pattern-{number}": f"--pattern {number}"}.items():
        assert REFIT_NOTE not in assert_apply_matches_release(run_duti, case, name, flags)


@pytest.mark.parametrize(("commit", "case"), [(FIRST_RELEASE, "classes")])
def test_apply_refits_without_stored_findings_and_keeps_every_decision(run_duti):
    """This also shows that `REFIT_NOTE`, which other tests expect to be absent, is the current wording."""
    assert REFIT_NOTE in run_duti("apply duti-out --out flagged.csv --accept-flagged")
    actual = pl.read_csv("flagged.changes.csv", infer_schema=False)
    expected = pl.read_csv(EXPECTED / "decided.changes.csv", infer_schema=False)
    assert set(expected.filter(pl.col("why") != "wrong but unknown").rows()) <= set(actual.rows())


@pytest.mark.parametrize(("commit", "case"), EXPORTABLE)
def test_export_omits_decided_rows_and_takes_the_stored_findings(run_duti, commit, case):
    printed = run_duti("export duti-out --to label-studio --rows 10")
    actual = read_json("duti-out/label-studio-tasks.json")
    assert len(actual) == 10
    assert read_decided_ids().isdisjoint(str(task["data"]["row_id"]) for task in actual)
    if commit != FIRST_RELEASE:
        assert REFIT_NOTE not in printed
        expected = read_json(EXPECTED / "label-studio-tasks.json")
        for task, expected_task in zip(actual, expected, strict=True):
            assert task["data"]["row_id"] == expected_task["data"]["row_id"]
            assert task["predictions"] == expected_task["predictions"]


@pytest.mark.parametrize(("commit", "case"), REVIEWABLE)
def test_review_opens_on_an_undecided_row_and_keeps_every_decision(run_duti, case):
    command = [DUTI, "review", "duti-out", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if "http://" in line).split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert "<title>" in client.get("/").raise_for_status().text
                row_html = client.get("/next").raise_for_status().json()["row"]
        finally:
            server.kill()
    (row_id,) = re.findall(r'data-id="(.*?)"', row_html)
    if case != "votes":  # it has no change log
        assert row_id not in read_decided_ids()
    assert_apply_matches_release(run_duti, case, "decided")
