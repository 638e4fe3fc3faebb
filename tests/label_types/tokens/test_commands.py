"""The commands on files of token tags."""

from pathlib import Path

import polars as pl
import pytest

from duti.cli.main import main

from .sentences import build_sentences, format_conll

TABLE, TRUTH = build_sentences()
TOKENS = TABLE["tokens"].to_list()


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    assert main(command.split()) == 0


def test_conll_file_needs_no_flags_and_changes_only_in_its_tags():
    Path("train.txt").write_bytes(format_conll(TOKENS, TABLE["tags"].to_list(), "\r\n").encode())
    Path("gold.conll").write_text(format_conll(TOKENS[:60], TRUTH[:60]))
    run_command("check train.txt --trusted gold.conll")
    run_command("apply duti-out --out fixed.txt")
    expected_tags = TRUTH[:60] + TABLE["tags"].to_list()[60:]
    assert Path("fixed.txt").read_bytes() == format_conll(TOKENS, expected_tags, "\r\n").encode()


def test_pattern_and_sheet_verdicts_reach_the_corrected_file(capsys):
    TABLE.write_ndjson("train.jsonl")
    pl.DataFrame({"id": range(30), "tags": TRUTH[:30]}).write_parquet("gold.parquet")
    run_command("check train.jsonl --label tags --tokens tokens --id id --trusted gold.parquet")
    for flag in ("--accept-flagged", "--pattern 1"):
        run_command(f"apply duti-out --out fixed.jsonl {flag}")
        assert pl.read_ndjson("fixed.jsonl").equals(TABLE.with_columns(tags=pl.Series(TRUTH)))

    run_command("export duti-out --to csv --rows 3 --out sheet.csv")
    sheet = pl.read_csv("sheet.csv")
    rows = sheet["id"].to_list()
    verdicts = [sheet["suggested_label"][0], " ".join(TRUTH[rows[1]]), "other words"]
    sheet.with_columns(verdict=pl.Series(verdicts)).write_csv("sheet.csv")
    main(["import", "duti-out", "sheet.csv"])
    assert "and 2 tags" in " ".join(capsys.readouterr().out.split())
    run_command("apply duti-out --out fixed.jsonl")
    fixed = pl.read_ndjson("fixed.jsonl")["tags"].to_list()
    assert [fixed[row] for row in rows] == [TRUTH[rows[0]], TRUTH[rows[1]], TABLE["tags"].to_list()[rows[2]]]

    run_command("audit duti-out --rows 20 --out sample.csv")
    sample = pl.read_csv("sample.csv")
    sample.with_columns(verdict=pl.Series([" ".join(TRUTH[row]) for row in sample["id"]])).write_csv(
        "sample.csv"
    )
    run_command("import duti-out sample.csv")
    printed = capsys.readouterr().out
    assert "audit of 20" in printed and "accuracy" not in printed


@pytest.mark.parametrize(
    ("location", "names"),
    [("ner", ["train/a.conll", "test/a.conll"]), ("ner/eng.*", ["eng.train", "eng.testa"])],
)
def test_conll_files_are_one_table_with_splits(location, names):
    parts = dict(zip(names, [slice(150), slice(150, None)], strict=True))
    for name, rows in parts.items():
        Path("ner", name).parent.mkdir(parents=True, exist_ok=True)
        Path("ner", name).write_text(format_conll(TOKENS[rows], TABLE["tags"].to_list()[rows]))
    Path("ner/README.txt").write_text("A corpus.\n\nIt has two splits.\n")
    Path("gold.conll").write_text(format_conll(TOKENS[:60], TRUTH[:60]))
    run_command(f"check {location} --trusted gold.conll")
    run_command("apply duti-out --out fixed --accept-flagged")
    training_name, test_name = names
    assert Path("fixed", test_name).read_bytes() == Path("ner", test_name).read_bytes()
    assert Path("fixed", training_name).read_text().startswith(format_conll(TOKENS[:60], TRUTH[:60]))
    assert pl.read_csv("duti-out/findings.csv").filter(pl.col("id") >= 150)["flagged"].any()


def test_disputed_sentence_is_unchanged_and_not_counted_as_unreviewed(run_duti):
    TABLE.write_ndjson("train.jsonl")
    pl.DataFrame({"id": range(30), "tags": TRUTH[:30]}).write_ndjson("gold.jsonl")
    run_duti("check train.jsonl --label tags --tokens tokens --id id --trusted gold.jsonl")
    for reviewer, verdict in [("Ana", "(keep)"), ("Bo", " ".join(TRUTH[40]))]:
        Path("sheet.csv").write_text(f"id,verdict\n40,{verdict}\n")
        run_duti(f"import duti-out sheet.csv --reviewer {reviewer}")
    printed = run_duti("apply duti-out --out fixed.jsonl --accept-flagged")
    assert "disagree on 1 row" in printed and "nobody has reviewed" not in printed
    assert (pl.read_ndjson("fixed.jsonl")["tags"] != pl.Series(TRUTH)).arg_true().to_list() == [40]
