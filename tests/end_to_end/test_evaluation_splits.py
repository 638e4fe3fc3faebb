"""Evaluation labels change only by a verdict or an accepted exact pattern, on every path."""

import json
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import duti
from duti.cli.main import main

ROW_COUNT = 300
IS_TEST = np.arange(ROW_COUNT) >= 200
FLIPPED_TRAINING_ROWS, FLIPPED_TEST_ROWS = [50, 101, 150], [210, 251, 290]
X = np.tile([0.0, 10.0], ROW_COUNT // 2) + np.random.default_rng(0).uniform(0, 1, ROW_COUNT)
TRUTH = np.where(X > 5, "high", "low")
IS_FLIPPED = np.isin(np.arange(ROW_COUNT), FLIPPED_TRAINING_ROWS + FLIPPED_TEST_ROWS)
GIVEN = np.where((X > 5) ^ IS_FLIPPED, "high", "low")
EXPECTED = np.where(IS_TEST, GIVEN, TRUTH).tolist()
TABLE = pl.DataFrame(
    {"id": range(ROW_COUNT), "x": X, "split": np.where(IS_TEST, "Test", "Train"), "y": GIVEN}
)
TRUSTED = pl.DataFrame({"id": range(40), "y": TRUTH[:40]})


@pytest.fixture(scope="module")
def result():
    return duti.debug(TABLE, "y", TRUSTED, id="id")


def make_sales(bug):
    """Return a table whose test prices went through `bug`, and the true prices."""
    rng = np.random.default_rng(1)
    size = rng.uniform(1, 9, ROW_COUNT)
    price, is_test = (20 + 3 * size + rng.normal(size=ROW_COUNT)).round(2), rng.random(ROW_COUNT) < 0.3
    columns = {"id": range(ROW_COUNT), "size": size, "split": np.where(is_test, "test", "train")}
    return pl.DataFrame({**columns, "price": bug(price, is_test)}), price


def test_flags_change_only_training_labels(result):
    assert result.flagged[FLIPPED_TEST_ROWS].all()
    assert result.corrected(accept_flagged=True)["y"].to_list() == EXPECTED


def test_doubtful_removes_only_training_rows(result):
    assert set(range(ROW_COUNT)) - set(result.corrected(doubtful="drop")["id"]) == set(FLIPPED_TRAINING_ROWS)


def test_verdict_changes_an_evaluation_label(result):
    corrected = result.update({"id": [210, 251], "label": [TRUTH[210], duti.WRONG]}).corrected(True)
    assert corrected["y"].gather([210, 251, 290]).to_list() == [TRUTH[210], None, GIVEN[290]]


def test_model_verdict_changes_only_training_labels(result):
    rows = [50, 210, 251]
    updated = result.update({"id": rows, "label": [*TRUTH[rows[:2]], duti.WRONG]}, model="judge")
    assert updated.corrected()["y"].gather(rows).to_list() == [TRUTH[50], *GIVEN[rows[1:]]]
    assert updated.corrected(True, "drop").filter(split="Test").equals(TABLE.filter(split="Test"))
    assert "model" in updated.to_frame().filter(id=210)["reason"].item()


def test_each_split_is_counted(result):
    counts = [
        (split.name, split.evaluation, split.rows, split.verified, split.flagged) for split in result.splits
    ]
    assert counts == [("train", False, 200, 40, 3), ("test", True, 100, 0, 3)]
    assert "Split 'test' (evaluation): 100 rows" in repr(result)


def test_exact_pattern_in_one_split_is_found_and_applied_only_if_accepted():
    table, price = make_sales(lambda price, is_test: np.where(is_test, 100 * price, price))
    result = duti.debug(table, "price", {"id": range(40), "price": price[:40]}, id="id")
    (pattern,) = result.patterns
    assert pattern.columns == ("split",)
    assert result.corrected(accept_flagged=True)[40:].equals(table[40:])
    assert np.allclose(result.accept(pattern).corrected()["price"], price)


def test_accepted_estimates_leave_evaluation_rows_open_for_review():
    table, price = make_sales(lambda price, _: np.where(price > 40, 5.0, price))
    result = duti.debug(table, "price", {"id": range(40), "price": price[:40]}, id="id")
    accepted = result.accept(result.patterns[0])
    is_left = (table["price"] == 5) & (table["split"] == "test") & (table["id"] >= 40)
    is_changed = accepted.corrected()["price"] != table["price"]
    assert is_left.any()
    assert not (is_changed & is_left).any()
    assert is_changed[40:].sum() > 20
    assert not accepted.findings.settled[is_left.to_numpy()].any()
    assert result.patterns[0].to_sql("sales").startswith("SELECT")


@pytest.mark.parametrize(("flags", "expected"), [([], EXPECTED), (["--no-split"], TRUTH.tolist())])
def test_apply_protects_evaluation_rows(flags, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("table.csv")
    TRUSTED.write_csv("trusted.csv")
    assert main(["check", "table.csv", "--label", "y", "--id", "id", "--trusted", "trusted.csv", *flags]) == 0
    assert main(["apply", "duti-out", "--accept-flagged", "--out", "fixed.csv"]) == 0
    assert pl.read_csv("fixed.csv")["y"].to_list() == expected
    assert ("Left alone 3 flagged evaluation rows" in capsys.readouterr().out) == (not flags)
    splits = json.loads(Path("duti-out/summary.json").read_text())["splits"]
    assert [split["rows"] for split in splits] == ([] if flags else [200, 100])


def test_dask_protects_a_partition_that_has_only_evaluation_rows():
    frame = dd.from_pandas(TABLE.rename({"split": "part"}).to_pandas(), npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        result = duti.debug(frame, "y", TRUSTED, id="id")
        assert result.corrected(accept_flagged=True).compute()["y"].tolist() == EXPECTED
    assert [(split.rows, split.flagged) for split in result.splits] == [(200, 3), (100, 3)]


def test_apply_protects_a_split_that_is_a_partition_key(tmp_path, monkeypatch, capsys):
    from distributed import LocalCluster

    monkeypatch.chdir(tmp_path)
    TABLE.rename({"split": "part"}).to_pandas().to_parquet("table", partition_cols=["part"])
    TRUSTED.write_csv("trusted.csv")
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", dashboard_address=None) as cluster:
        flags = ["--id", "id", "--trusted", "trusted.csv", "--scheduler", cluster.scheduler_address]
        assert main(["check", str(tmp_path / "table"), "--label", "y", *flags]) == 0
    assert main(["apply", "duti-out", "--accept-flagged", "--out", "fixed"]) == 0
    assert pl.read_parquet("fixed").sort("id")["y"].to_list() == EXPECTED

    rows = FLIPPED_TRAINING_ROWS + FLIPPED_TEST_ROWS
    pl.DataFrame({"id": rows, "verdict": TRUTH[rows]}).write_csv("verdicts.csv")
    assert main(["import", "duti-out", "verdicts.csv", "--model", "judge"]) == 0
    capsys.readouterr()
    assert main(["apply", "duti-out", "--out", "fixed"]) == 0
    assert pl.read_parquet("fixed").sort("id")["y"].to_list() == EXPECTED
    assert "Left alone 3 flagged evaluation rows" in capsys.readouterr().out


def test_tags_of_evaluation_rows_are_kept():
    table = TABLE.select("id", "x", "split", high=pl.col("y") == "high", odd=pl.col("x") % 1 > 0.5)
    result = duti.debug(table, ["high", "odd"], id="id")
    assert result.flagged[FLIPPED_TEST_ROWS].all()
    assert result.corrected(accept_flagged=True)["high"].to_list() == [label == "high" for label in EXPECTED]


def test_evaluation_items_get_the_majority_vote():
    rng = np.random.default_rng(0)
    noisy = {name: np.where((X > 5) ^ (rng.random(ROW_COUNT) < 0.3), "high", "low") for name in ("b", "c")}
    votes = TABLE.select("id", "x", "split").with_columns(a=TRUTH, **noisy)
    result = duti.debug(votes, annotator=["a", "b", "c"], id="id")
    majority = np.where(noisy["b"] == noisy["c"], noisy["b"], TRUTH)
    assert (majority != TRUTH)[IS_TEST].any()
    assert result.consensus["label"].to_list() == np.where(IS_TEST, majority, TRUTH).tolist()
    verdicts = {"id": range(200, ROW_COUNT), "label": TRUTH[IS_TEST]}
    assert result.update(verdicts, model="judge").consensus["label"].equals(result.consensus["label"])
    assert result.update(verdicts).consensus["label"].to_list() == TRUTH.tolist()


def test_estimator_is_fitted_on_the_given_evaluation_labels():
    features = TABLE.select("x", "split").to_pandas()
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), KNeighborsClassifier(1))
    fitted = duti.DebuggedClassifier(model).fit(features, GIVEN, features[:40], TRUTH[:40])
    assert fitted.predict(features).tolist() == EXPECTED


def test_leakage_is_in_every_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = np.random.default_rng(0).integers(500, size=(ROW_COUNT, 12))
    table = TABLE.with_columns(
        text=pl.Series(["<b> " + " ".join(f"w{word}" for word in row) for row in words])
    )
    copy = table[[3]].with_columns(id=pl.Series([900]), split=pl.lit("Test"), y=pl.lit("low"))
    pl.concat([table, copy]).write_csv("table.csv")
    assert main(["check", "table.csv", "--label", "y", "--id", "id"]) == 0
    assert "for 1 of 101 evaluation rows" in capsys.readouterr().out
    leakage = pl.read_csv("duti-out/leakage.csv").select(
        "id", "duplicate_of", "labels_conflict", "duplicate_split"
    )
    assert leakage.rows() == [(900, 3, True, "train")]
    assert json.loads(Path("duti-out/summary.json").read_text())["leakage"]["leaked"] == 1
    section = Path("duti-out/report.html").read_text().partition('id="leakage"')[2].partition("</section>")[0]
    assert section.count(table["text"][3].replace("<b>", "&lt;b&gt;")) == 2


def test_leakage_of_votes_lists_items():
    votes = pl.concat([TABLE, TABLE[:20].with_columns(pl.col("id") + 900, split=pl.lit("Test"))])
    result = duti.debug(votes.with_columns(b="y", c="y"), annotator=["y", "b", "c"], id="id")
    assert sorted(result.leakage.filter("exact").select("id", "duplicate_of").rows()) == [
        (900 + id, id) for id in range(20)
    ]


def test_scan_protects_evaluation_cells_and_lists_leaked_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = TABLE.with_columns(z=2 * X + np.random.default_rng(1).normal(0, 0.1, ROW_COUNT))
    copies = table[:20].with_columns(pl.col("id") + 900, split=pl.lit("Test"))
    pl.concat([table, copies]).write_csv("table.csv")
    assert main(["check", "table.csv", "--all-columns", "--id", "id"]) == 0
    assert sorted(pl.read_csv("duti-out/leakage.csv").filter("exact")["duplicate_of"]) == list(range(20))
    scan = duti.scan("table.csv", id="id")
    assert sorted(scan.leakage.filter("exact")["duplicate_of"].cast(int)) == list(range(20))
    test_flag_count = (scan.to_frame().filter("flagged")["id"].cast(int) >= 200).sum()
    assert scan.summary.split_sentences[1].endswith(f" {test_flag_count} flagged.")
    assert 'class="card duplicates"' in (tmp_path / "duti-out/report.html").read_text()
    assert main(["apply", "duti-out", "--accept-flagged", "--out", "fixed.csv"]) == 0
    assert set(FLIPPED_TEST_ROWS) <= set(pl.read_csv("duti-out/findings.csv").filter("flagged")["id"])
    assert sorted(pl.read_csv("fixed.changes.csv")["id"]) == FLIPPED_TRAINING_ROWS


def test_equal_rows_that_may_be_a_coincidence_are_counted():
    table = TABLE.with_columns(x=X.round())
    result = duti.debug(table, "y", id="id")
    assert result.leakage.is_empty() and "Did not list 100 evaluation rows" in str(result)
