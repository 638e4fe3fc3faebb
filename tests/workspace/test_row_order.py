"""Positional embeddings, predictions and trusted rows after the training table changes."""

import numpy as np
import polars as pl
import pytest

from duti.errors import DutiError
from duti.workspace.row_order import RowOrder, check_row_order
from duti.workspace.settings import Settings

CHANGES = {
    "sorted": (lambda table: table.sort("debt"), False),
    "one row moved": (lambda table: pl.concat([table[:9], table[10:], table[9:10]]), False),
    "sorted and renumbered": (lambda table: table.sort("debt").with_columns(table["id"]), False),
    "a cell edited": (lambda table: table.with_columns(table["debt"].clone().scatter(7, 99)), True),
    "labels corrected": (lambda table: table.with_columns(table["y"].reverse()), True),
    "a column added": (lambda table: table.with_columns(age=pl.col("debt") % 7), True),
}


def is_aligned_after(change, settings, table, directory):
    RowOrder.from_table(settings.load_table(), settings).save(directory / "order")
    change(table).write_csv(settings.train)
    try:
        check_row_order(directory / "order", settings.load_table(), settings)
    except DutiError as error:
        assert "by their position" in str(error)
        return False
    return True


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("id", ["id", None])
@pytest.mark.parametrize("kind", ["embeddings", "predictions"])
def test_positional_vectors_are_rejected_after_reordering(small_table, tmp_path, kind, id, name):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).random((small_table.height, 2)))
    settings = Settings(tmp_path / "t.csv", "y", id=id, **{kind: tmp_path / "v.npy"})
    change, is_aligned = CHANGES[name]
    assert is_aligned_after(change, settings, small_table, tmp_path) == is_aligned


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("id", ["id", None])
def test_trusted_rows_follow_their_ids_but_not_positions(small_table, tmp_path, id, name):
    trusted = small_table.with_row_index("row_id")[:40].select(id or "row_id", "y")
    trusted.write_csv(tmp_path / "ok.csv")
    settings = Settings(tmp_path / "t.csv", "y", tmp_path / "ok.csv", id)
    change, is_aligned = CHANGES[name]
    is_matched_by_id = id is not None and name in ("sorted", "one row moved")
    assert is_aligned_after(change, settings, small_table, tmp_path) == (is_aligned or is_matched_by_id)


def test_embeddings_are_rejected_after_reordering_external_trusted_rows(small_table, tmp_path):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).random((small_table.height, 2)))
    settings = Settings(tmp_path / "t.csv", "y", tmp_path / "ok.csv", embeddings=tmp_path / "v.npy")
    (
        small_table[:120].drop("id").write_csv(settings.train),
        small_table[120:].drop("id").write_csv(settings.trusted),
    )
    RowOrder.from_table(settings.load_table(), settings).save(tmp_path / "order")
    small_table[120:].drop("id").reverse().write_csv(settings.trusted)
    with pytest.raises(DutiError, match=r"v\.npy"):
        check_row_order(tmp_path / "order", settings.load_table(), settings)


def test_predictions_with_ids_are_not_positional(small_table, tmp_path):
    small_table.select("id", yes=0.5).write_csv(tmp_path / "p.csv")
    settings = Settings(tmp_path / "t.csv", "y", id="id", predictions=tmp_path / "p.csv")
    assert RowOrder.from_table(settings.load_table(), settings) is None


def test_commands_reject_misaligned_embeddings_until_regenerated(run_duti, small_table):
    vectors = np.random.default_rng(0).normal(size=(small_table.height, 4))
    np.save("e.npy", vectors)
    run_duti(check := "check t.csv --label y --id id --ignore income debt --embeddings e.npy")
    small_table.reverse().write_csv("t.csv")
    for command in (
        check,
        "apply duti-out --out f.csv --accept-flagged",
        "export duti-out --to label-studio",
    ):
        assert "e.npy" in run_duti(command, 2)
    run_duti("apply duti-out --out f.csv")
    np.save("e.npy", vectors[::-1])
    run_duti(check)
