from pathlib import Path

import polars as pl


def test_doubtful_rows_are_dropped_and_logged(run_duti, small_table):
    run_duti("check t.csv --label y --id id --out out")
    assert "row dropped: doubtful" in run_duti("apply out --out fixed.csv --doubtful drop")
    dropped_ids = pl.read_csv("fixed.changes.csv")["id"].to_list()
    assert set(pl.read_csv("out/findings.csv").filter("flagged")["id"]) <= set(dropped_ids)
    assert pl.read_csv("fixed.csv").equals(small_table.filter(~pl.col("id").is_in(dropped_ids)))


def test_apply_counts_unchanged_flagged_rows(run_duti, small_table):
    run_duti("check t.csv --label y --id id --out out")
    flagged_count = pl.read_csv("out/findings.csv")["flagged"].sum()
    assert f"Left alone {flagged_count} flagged rows" in run_duti("apply out --out fixed.csv")
    assert "Left alone" not in run_duti("apply out --out fixed.csv --accept-flagged")
    small_table.reverse().write_csv("t.csv")
    assert "Left alone any flagged rows" in run_duti("apply out --out fixed.csv")


def test_apply_omits_the_flag_hint_without_flagged_rows(run_duti, small_table):
    small_table.filter(pl.col("id") % 25 != 4, (pl.col("income") - 50).abs() > 5).write_csv("t.csv")
    assert "id is its position" in run_duti("check t.csv --label y --ignore id --out out")
    assert "--accept-flagged" not in run_duti("apply out --out fixed.csv")


def test_failed_write_preserves_existing_outputs(run_duti, small_table):
    run_duti("check t.csv --label y --id id --encoding cp1252 --out out")
    run_duti("apply out --out new/fixed.csv")
    earlier = {path: path.read_bytes() for path in Path("new").iterdir()}
    pl.DataFrame({"id": [1], "y": ["猫"]}).write_parquet("ok.parquet")
    run_duti("check t.csv --label y --id id --encoding cp1252 --trusted ok.parquet --new-label 猫 --out out")
    assert "UTF-8" in run_duti("apply out --out new/fixed.csv", 2)
    assert {path: path.read_bytes() for path in Path("new").iterdir()} == earlier
