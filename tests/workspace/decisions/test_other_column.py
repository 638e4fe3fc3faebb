"""Row keys after `duti apply` has corrected another column."""

import polars as pl
import pytest

from duti.data.table import load_table


@pytest.mark.parametrize("extension", ["csv", "parquet"])
@pytest.mark.parametrize("column", ["weight", "shop"])
def test_keys_survive_a_correction_but_not_an_edit(run_duti, tmp_path, extension, column):
    index = pl.int_range(120, eager=True)
    is_wrong = index % 40 == 7
    true_weight = (index * 1.5 + index % 3 * 0.25).cast(pl.Float32)
    true_shop = (index // 50).replace_strict({0: "=north", 1: "south", 2: "east"})
    frame = pl.DataFrame(
        {
            "id": "r" + index.cast(pl.String),
            "size": index,
            "weight": true_weight + 50 * is_wrong.cast(pl.Float32),
            "shop": true_shop.set(is_wrong, "east"),
            "kind": index % 2,
        }
    )
    train, fixed = tmp_path / f"t.{extension}", tmp_path / f"fixed.{extension}"
    getattr(frame, f"write_{extension}")(train)
    original = load_table(train, "kind", id="id")
    keys = original.compute_row_keys()

    def list_unmatched_rows():
        rows = load_table(fixed, "kind", id="id").find_rows(keys, original.key_basis).tolist()
        assert all(row in (position, -1) for position, row in enumerate(rows))
        return [position for position, row in enumerate(rows) if row < 0]

    verified = frame.with_columns(weight=true_weight, shop=true_shop).select("id", column).head(90)
    verified.write_parquet(tmp_path / "trusted.parquet")
    run_duti(f"check {train.name} --label {column} --id id --trusted trusted.parquet")
    run_duti(f"apply duti-out --out {fixed.name}")
    corrected = getattr(pl, f"read_{extension}")(fixed)
    assert corrected[column][7] != frame[column][7]
    assert list_unmatched_rows() == []

    corrected[7, "size"] = corrected[8, "size"] = 500
    getattr(corrected, f"write_{extension}")(fixed)
    assert list_unmatched_rows() == [7, 8]

    (tmp_path / "fixed.changes.csv").unlink()
    assert {7, 8, 47, 87} <= set(list_unmatched_rows())
