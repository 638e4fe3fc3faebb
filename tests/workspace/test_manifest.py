"""Which files duti may replace, which table a moved directory uses, and who may read the outputs."""

import json
import os
import shutil
import stat
from pathlib import Path

import polars as pl
import pytest

from duti import DutiError, debug
from duti.utils.files import compute_digest, compute_umask
from duti.workspace.decisions.store import Decision
from duti.workspace.directory import CHECK_FILES, LABEL_STUDIO_CONFIG_FILE, LABEL_STUDIO_TASKS_FILE, Workspace
from duti.workspace.manifest import MANIFEST_FILE

CHECK = "check t.csv --label y --id id"
APPLY = "apply duti-out --out f.csv"
EXPORT = "export duti-out --to label-studio"


@pytest.mark.parametrize("name", CHECK_FILES)
def test_check_does_not_overwrite_a_users_file(run_duti, small_table, name):
    Path(name).write_text("mine")
    assert "--force" in run_duti(f"{CHECK} --out .", 2)
    assert Path(name).read_text() == "mine" and len(os.listdir()) == 2


def test_replacing_a_foreign_or_edited_file_requires_force(run_duti, small_table):
    run_duti(CHECK)
    for command, names in {
        APPLY: ["f.csv", "f.changes.csv"],
        EXPORT: [f"duti-out/{LABEL_STUDIO_TASKS_FILE}", f"duti-out/{LABEL_STUDIO_CONFIG_FILE}"],
        CHECK: ["duti-out/findings.csv"],
    }.items():
        for path in map(Path, names):
            path.write_text("mine")
            run_duti(command, 2)
            assert path.read_text() == "mine"
            run_duti(f"{command} --force")
        path.write_bytes(edited := path.read_bytes() + b"\n")
        assert "has changed since" in run_duti(command, 2) and path.read_bytes() == edited
    assert "an input" in run_duti("apply duti-out --out t.csv --force", 2)
    os.mkfifo("pipe.csv")
    assert "not a file" in run_duti("apply duti-out --out pipe.csv --force", 2)


def test_demo_does_not_overwrite_a_users_table(run_duti):
    Path("tumours.csv").write_text("mine")
    run_duti("demo --out .", 2)
    assert Path("tumours.csv").read_text() == "mine"


def test_every_command_can_replace_its_own_outputs(run_duti, small_table):
    small_table.select(pl.int_range(5).alias("id") + 1, y=pl.lit("yes")).write_csv("ok.csv")
    for income in (pl.col("income"), pl.col("income") + 1):
        small_table.with_columns(income).write_csv("t.csv")
        for command in (f"{CHECK} --trusted ok.csv", APPLY, EXPORT):
            run_duti(command)
    assert pl.read_csv("f.csv")["income"].equals(pl.read_csv("t.csv")["income"])


def test_an_unlisted_file_is_replaced_only_by_the_same_bytes(run_duti, small_table):
    run_duti(CHECK), run_duti(APPLY)
    for edit, status in ((lambda text: text, 0), (lambda text: text.replace("\n2,", "\n222,"), 2)):
        Path("duti-out", MANIFEST_FILE).unlink()
        Path("f.csv").write_text(edit(Path("f.csv").read_text()))
        run_duti(APPLY, status)


@pytest.mark.parametrize("listed_names", [None, ["findings.csv", "report.html", "rules.json"]])
def test_a_directory_of_a_released_format_is_migrated_once(run_duti, small_table, listed_names):
    run_duti(CHECK), run_duti(EXPORT)
    manifest = Path("duti-out", MANIFEST_FILE)
    findings_path = Path("duti-out/findings.csv")
    pl.read_csv(findings_path).drop("verified").write_csv(findings_path)  # the released columns
    digests = json.loads(manifest.read_text())["duti_wrote"] | {"findings.csv": compute_digest(findings_path)}
    if listed_names:
        manifest.write_text(json.dumps({"duti_wrote": {name: digests[name] for name in listed_names}}))
    else:
        manifest.unlink(), Path("duti-out/rules.json").unlink(), digests.pop("rules.json")
    Workspace.open(Path("duti-out"))
    assert json.loads(manifest.read_text())["duti_wrote"] == digests
    with findings_path.open("a") as findings:
        findings.write("my note\n")
    assert "has changed since" in run_duti(CHECK, 2)


def test_results_of_another_label_type_are_deleted_unless_edited(run_duti, small_table):
    small_table.with_columns(a="y", b="y", c=pl.col("y").shift(fill_value="no")).write_csv("votes.csv")
    run_duti("check votes.csv --annotator a b c --id id --ignore y")
    run_duti("apply duti-out --out duti-out/tags.csv")
    Path("duti-out/annotators.csv").write_text("mine")
    run_duti(CHECK)
    assert {path.name for path in Path("duti-out").glob("*.csv")} == {
        "annotators.csv",
        "findings.csv",
        "tags.csv",
    }


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_directory_moved_with_its_table_uses_the_moved_table(run_duti, small_table, tmp_path, transfer):
    Path("old").mkdir(), Path("t.csv").rename("old/t.csv")
    run_duti("check old/t.csv --label y --out old/out"), run_duti("apply old/out --out old/f.csv")
    transfer("old", "new")
    small_table[:100].write_csv("new/t.csv")
    assert str(tmp_path / "new/t.csv") in run_duti("apply new/out --out new/f.csv")
    assert pl.read_csv("new/f.csv").height == 100
    assert "an input" in run_duti("apply new/out --out new/t.csv", 2)


def test_directory_moved_alone_uses_the_original_table(run_duti, small_table, tmp_path):
    run_duti(CHECK), Path("archive").mkdir(), shutil.move("duti-out", "archive")
    assert str(tmp_path / "t.csv") in run_duti("apply archive/duti-out --out f.csv")


def test_no_output_is_more_readable_than_an_input(run_duti, small_table):
    run_duti(CHECK)
    workspace = Workspace.open(Path("duti-out"))
    table = workspace.load_table()
    workspace.store.record(
        Decision("verdict", "", table.key_basis, table.compute_row_keys([0]), ["no"], ["yes"])
    )
    assert Path("duti-out/report.html").stat().st_mode == Path("t.csv").stat().st_mode

    Path("t.csv").chmod(0o400)
    for command in (CHECK, EXPORT, "apply duti-out --out new/f.csv"):
        run_duti(command)
    result = debug("t.csv", "y")
    result.to_html("new/page.html")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in Path().glob("*/*")}
    assert modes == {0o600}
    with pytest.raises(DutiError, match="an input"):
        result.to_html("t.csv")


def test_group_read_permission_requires_the_inputs_group(small_table, tmp_path, monkeypatch):
    (train := tmp_path / "t.csv").chmod(0o640)
    assert compute_umask([train], tmp_path) == 0o007
    monkeypatch.setattr("os.getegid", lambda: train.stat().st_gid + 1)
    assert compute_umask([train], tmp_path) == 0o077


def test_a_damaged_store_is_refused_before_anything_is_fitted(run_duti, small_table, monkeypatch):
    run_duti(CHECK)
    Path("duti-out/verdicts.sqlite").write_bytes(b"SQLite format 3\0" + bytes(range(256)) * 40)
    monkeypatch.setattr("duti.api.debug", None)
    for command in (CHECK, APPLY, EXPORT, "review duti-out --no-browser"):
        assert "verdicts.sqlite" in run_duti(command, 2)
