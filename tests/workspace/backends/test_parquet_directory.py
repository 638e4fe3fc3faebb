"""Every entry of a Parquet directory is read, listed in a note, or rejected."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from distributed import LocalCluster

NAMES = ["000000_0", "FEB.PARQUET", "jan.parquet.gzip", "mar.parq", "sub/apr.gz"]


def test_data_files_are_read_and_copied_and_others_are_named(run_duti, small_table):
    Path("t/sub").mkdir(parents=True)
    for name, part in zip(NAMES, small_table.iter_slices(30), strict=True):
        part.write_parquet(f"t/{name}")
    small_table.write_csv("t/may.csv"), small_table.write_parquet("t/_june.parquet")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        check = f"check t --label y --id id --scheduler {cluster.scheduler_address}"
        check_output = run_duti(check)
        Path("duti-out/findings/part.000000.parquet").write_text("mine")
        assert "--force" in run_duti(check, 2)
        run_duti(f"{check} --force")
    assert json.loads(Path("duti-out/summary.json").read_text())["rows"] == 150
    run_duti("apply duti-out --out fixed")
    apply_output = run_duti("apply duti-out --out fixed --accept-flagged")
    assert all(
        name in printed for name in ("may.csv", "_june.parquet") for printed in (check_output, apply_output)
    )
    assert pl.concat(pl.read_parquet(f"fixed/{name}") for name in NAMES)["id"].equals(small_table["id"])

    Path("fixed/notes.txt").write_text("mine")
    run_duti("apply duti-out --out fixed --force", 2)
    run_duti("check t.csv --label y --id id")
    assert not Path("duti-out/findings").exists()


@pytest.mark.parametrize("name", ["feb.parquet", "feb.parquet.gz"])
def test_a_file_that_is_only_named_parquet_is_refused(run_duti, small_table, name):
    Path("t").mkdir()
    small_table.write_parquet("t/jan.parquet")
    Path("t", name).write_bytes(gzip.compress(Path("t/jan.parquet").read_bytes()))
    assert name in run_duti("check t --label y", 2)
