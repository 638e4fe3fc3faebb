"""The detector on a real cluster of worker processes."""

import json
import os
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import duti
from duti.cli.main import main
from duti.distributed import sampling
from duti.review.session import open_review
from duti.workspace.directory import Workspace

ROW_COUNT, SAMPLE_ROW_COUNT, PARTITION_COUNT = 24_000, 5000, 6


@pytest.fixture(scope="module", autouse=True)
def small_sample():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "MAX_TRAINING_ROWS", SAMPLE_ROW_COUNT)
        yield


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(cluster):
    with cluster.as_current(), dask.config.set(scheduler=cluster):
        yield cluster


@pytest.fixture(scope="module")
def loans():
    """The table, its verified rows and the true labels. One vendor denied everyone; 2% are flipped."""
    rng = np.random.default_rng(0)
    approved = rng.random(ROW_COUNT) < 0.5
    source = rng.choice(["branch", "web", "phone", "vendor_b"], ROW_COUNT)
    given = (approved & (source != "vendor_b")) ^ (rng.random(ROW_COUNT) < 0.02)
    table = pd.DataFrame(
        {
            "id": [f"L{number}" for number in rng.permutation(ROW_COUNT)],
            "income": np.where(approved, 60, 20) + rng.normal(0, 6, ROW_COUNT),
            "debt": rng.uniform(0, 30, ROW_COUNT),
            "source": source,
            "decision": np.where(given, "approved", "denied"),
        }
    )
    truth = np.where(approved, "approved", "denied")
    return table, table[["id"]].assign(decision=truth)[:: ROW_COUNT // 100], truth


def run_debug(table, trusted, partition_count=PARTITION_COUNT, **options):
    return duti.debug(
        dd.from_pandas(table, npartitions=partition_count), "decision", trusted, **{"id": "id"} | options
    )


@pytest.fixture(scope="module")
def cluster_findings(cluster, loans):
    with cluster.as_current(), dask.config.set(scheduler=cluster):
        result = run_debug(*loans[:2])
        return result, result.to_frame().compute().reset_index(drop=True)


def test_findings_match_the_in_memory_detector(loans, cluster_findings):
    (table, trusted, _), (result, frame) = loans, cluster_findings
    in_memory = duti.debug(table, "decision", trusted, id="id")
    assert result.sample.dataset.row_count < SAMPLE_ROW_COUNT + 101
    assert [p.description for p in result.patterns] == [p.description for p in in_memory.patterns] != []
    assert result.patterns[0].rows == pytest.approx(len(in_memory.patterns[0].rows), rel=0.03)
    assert result.wrong.expected == pytest.approx(in_memory.wrong.expected, rel=0.03)
    assert (frame["flagged"] == in_memory.flagged).mean() > 0.995
    assert np.abs(frame["probability"] - in_memory.probability).mean() < 0.01
    assert list(frame.columns) == in_memory.to_polars().columns
    assert frame["id"].tolist() == table["id"].tolist()


def test_rules_are_tested_on_the_sample_and_reach_every_partition(loans, on_cluster):
    table, _, truth = loans
    is_swapped, swap = (
        table["id"].str.startswith("L2"),
        "CASE decision WHEN 'denied' THEN 'approved' ELSE 'denied' END",
    )
    given = np.where(is_swapped ^ (truth == "approved"), "approved", "denied")
    rules = [{"where": where, "set": swap} for where in ("id LIKE 'L2%'", "source = 'web' AND id LIKE 'L3%'")]
    result = run_debug(table.assign(decision=given), None, rules=rules)
    assert [(test.status, test.rows) for test in result.tested] == [
        ("present", is_swapped.sum()),
        ("gone", 0),
    ]
    assert (result.corrected(accept_flagged=True).compute()["decision"] == truth).mean() > 0.995


def test_the_counts_and_ranks_cover_the_whole_table(cluster_findings):
    result, frame = cluster_findings
    assert sorted(frame["rank"]) == list(range(1, ROW_COUNT + 1))
    assert np.diff(frame.sort_values("rank")["probability"]).max() < 0.001
    assert result.wrong.expected == pytest.approx(frame["probability"].sum())
    assert result.flagged == frame["flagged"].sum()
    assert result.patterns[0].rows == (frame["pattern"] == 1).sum()


def test_verified_rows_are_settled_and_corrections_applied(on_cluster, loans, cluster_findings):
    (table, trusted, truth), (result, frame) = loans, cluster_findings
    assert frame["suggested_label"][trusted.index].tolist() == trusted["decision"].tolist()
    changed = result.corrected().compute()["decision"] != table["decision"]
    assert set(np.flatnonzero(changed)) == {
        row for row in trusted.index if table["decision"][row] != truth[row]
    }
    assert (result.corrected(accept_flagged=True).compute()["decision"] == truth).mean() > 0.995


def test_doubtful_labels_are_blanked_or_dropped(on_cluster, cluster_findings):
    result, frame = cluster_findings
    is_doubtful = (frame["flagged"] | (frame["probability"] > 0.5)).to_numpy()
    blanked, dropped = (result.corrected(doubtful=how).compute() for how in ("blank", "drop"))
    empty = blanked["decision"].isna().to_numpy()
    assert empty.sum() > 0.9 * is_doubtful.sum() > 0 and not (empty & ~is_doubtful).any()
    assert dropped["id"].tolist() == blanked["id"][~empty].tolist()


def build_crash_plugin(marker_path: Path) -> WorkerPlugin:
    """Return a plugin that kills one worker's process when it finishes scoring its second partition."""

    class CrashPlugin(WorkerPlugin):  # local, so that workers get its code and not its module's name
        scored_count = 0

        def transition(self, key, start, finish, **_) -> None:
            self.scored_count += str(key).startswith("score_partition") and (start, finish) == (
                "executing",
                "memory",
            )
            if self.scored_count == 2 and not marker_path.exists():
                marker_path.touch()
                os._exit(1)

    return CrashPlugin()


def test_result_survives_a_worker_crash(on_cluster, loans, cluster_findings, tmp_path):
    before = set(on_cluster.run(os.getpid).values())
    on_cluster.register_plugin(build_crash_plugin(tmp_path / "crashed"), name="crash")
    result = run_debug(*loans[:2])
    pd.testing.assert_frame_equal(result.to_frame().compute().reset_index(drop=True), cluster_findings[1])
    assert (result.wrong, result.patterns) == (cluster_findings[0].wrong, cluster_findings[0].patterns)
    assert before - set(on_cluster.run(os.getpid).values())


def test_result_is_independent_of_the_partitioning(loans, cluster_findings):
    table, trusted, _ = loans
    pieces = [table[:10], table[:0], table[10:9000], table[9000:]]
    frame = dd.from_delayed([dask.delayed(piece) for piece in pieces], meta=table[:0])
    findings_frame = duti.debug(frame, "decision", trusted, id="id").to_frame().compute()
    assert findings_frame["probability"].to_numpy() == pytest.approx(
        cluster_findings[1]["probability"], abs=1e-4
    )


def test_row_range_pattern_uses_global_positions():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(ROW_COUNT, 2))
    truth = 10 * x[:, 0] + rng.normal(0, 0.3, ROW_COUNT)
    inside = (np.arange(ROW_COUNT) >= 15_000) & (np.arange(ROW_COUNT) < 18_000)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(decision=truth + 5 * inside)
    trusted = pd.DataFrame({"row_id": np.arange(ROW_COUNT), "decision": truth})[::200]
    result = run_debug(table, trusted, id=None)
    frame = result.to_frame().compute()
    assert "the row's position (from 0) is from 1" in result.patterns[0].description
    assert (frame["flagged"].to_numpy() == inside).mean() > 0.99
    assert frame["id"].tolist() == list(range(ROW_COUNT))
    assert (frame["suggested_label"].to_numpy()[::200] == truth[::200]).all()


def test_rare_classes_and_outside_trusted_rows_are_used(loans):
    table, _, truth = loans
    train = table[100:].drop(columns="id").reset_index(drop=True)
    train.loc[[5000, 6000, 7000, 8000], "decision"] = ["aproved", "deneid", "held", None]
    result = run_debug(train, table[:100].assign(decision=truth[:100]), id=None)
    frame = result.to_frame().compute().set_index("id")
    assert frame["given_label"][[5000, 6000, 7000]].tolist() == ["aproved", "deneid", "held"]
    assert frame["suggested_label"][8000] == truth[8100]
    assert "vendor_b" in result.patterns[0].description
    assert result.labeled_count == len(train) - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions": [1]}, "takes no predictions"),
        ({"method": "paper"}, "method"),
        ({"id": "key"}, "'key'"),
    ],
)
def test_unsupported_arguments_are_rejected(loans, options, message):
    with pytest.raises(duti.DutiError, match=message):
        run_debug(*loans[:2], **options)


@pytest.fixture
def command(loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dd.from_pandas(loans[0], npartitions=PARTITION_COUNT).to_parquet(tmp_path / "loans", write_index=False)
    loans[1].to_csv("trusted.csv", index=False)
    return ["check", "loans", "--label", "decision", "--id", "id", "--trusted", "trusted.csv"]


@pytest.mark.parametrize("is_local_cluster", [False, True])
def test_command_checks_a_parquet_directory(cluster, command, cluster_findings, capsys, is_local_cluster):
    scheduler = [] if is_local_cluster else ["--scheduler", cluster.scheduler.address]
    assert main([*command, *scheduler, "--fail-above", "0.05"]) == 1
    assert "vendor_b" in capsys.readouterr().out
    summary = json.loads(Path("duti-out/summary.json").read_text())
    assert (summary["rows"], summary["flagged"]) == (ROW_COUNT, cluster_findings[0].flagged)
    assert pd.read_parquet("duti-out/findings")["rank"].tolist() == cluster_findings[1]["rank"].tolist()
    report = Path("duti-out/report.html").read_text()
    assert "of 24,000 labels are wrong</h1>" in report and "from a sample of" in report


def test_directory_is_read_like_spark_and_findings_keep_its_order(cluster, loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = loans[0][:1200].assign(zip=[*(f"{n:03}" for n in range(11)), None] * 100)
    dd.from_pandas(table[:9], npartitions=1).to_parquet("loans [1]", write_metadata_file=True)
    Path("loans [1]/part.0.parquet").unlink()
    table.astype({"zip": "category"}).to_parquet("loans [1]", partition_cols=["zip"], index=False)
    for leftover in ("_temporary", "zip=001/.staging"):
        table[:50].to_parquet(f"loans [1]/{leftover}", partition_cols=["zip"], index=False)
    command = ["check", "loans [1]", "--label", "zip", "--id", "id", "--scheduler", cluster.scheduler.address]
    assert main(command) == 0
    expected = table.sort_values("zip", kind="stable")
    findings = pd.read_parquet("duti-out/findings")
    assert findings["id"].tolist() == expected["id"].tolist()
    assert findings["given_label"].fillna("").tolist() == expected["zip"].fillna("").tolist()


@pytest.mark.parametrize(
    ("train", "flags", "message"),
    [
        ("loans", ["--out", "loans/out"], "would mix"),
        ("loans", ["--out", "mine"], "other files"),
        ("mine", [], "Parquet"),
        ("trusted.csv", [], "Parquet"),
    ],
)
def test_command_rejects_invalid_paths(cluster, command, capsys, train, flags, message):
    Path("mine/findings").mkdir(parents=True)
    Path("mine/findings/notes.txt").touch()
    command[1] = train
    assert main([*command, *flags, "--scheduler", cluster.scheduler.address]) == 2
    assert message in capsys.readouterr().err
    assert Path("mine/findings/notes.txt").exists()


@pytest.mark.parametrize("with_id", [True, False])
def test_top_suspects_are_reviewed_applied_and_used_in_the_next_check(
    cluster, loans, tmp_path, monkeypatch, with_id
):
    monkeypatch.chdir(tmp_path)
    table = loans[0][:3600].drop(columns=[] if with_id else ["id"])
    for part in range(12):  # part.10 sorts before part.2 as text
        Path(f"t/half={part // 11}").mkdir(parents=True, exist_ok=True)
        table[300 * part : 300 * (part + 1)].to_parquet(
            f"t/half={part // 11}/part.{part}.parquet", index=False
        )
    ids = table["id"].tolist() if with_id else [str(row) for row in range(len(table))]
    pd.DataFrame({"row_id": ids, "decision": loans[2][:3600]})[::40].to_csv("ok.csv", index=False)
    check = ["check", "t", "--label", "decision", "--trusted", "ok.csv", *["--id", "id"] * with_id]
    Path("rules.json").write_text(json.dumps([{"where": "source = 'vendor_b'"}]))
    check += ["--scheduler", cluster.scheduler.address, "--rules", "rules.json"]
    assert main(check) == 0
    findings_frame = pd.read_parquet("duti-out/findings")

    review, rows = open_review(Workspace.open(Path("duti-out")), None).current, []
    for label in ("approved", "void", None):
        card = review.build_card(row := review.get_state().step.row, review.get_state())
        rows.append(ids.index(card.id))
        assert {cell.column: cell.text for cell in card.cells}["source"] == table["source"][rows[-1]]
        review.record_verdict(row, label, is_new_class=True) if label else review.exclude_row(row)
    assert (
        findings_frame["rank"][rows].tolist()
        == sorted(findings_frame["rank"].drop(findings_frame.index[::40]))[:3]
    )

    def run_apply(name, *flags):
        assert main(["apply", "duti-out", "--out", name, *flags]) == 0
        files = (f"{name}/half={part // 11}/part.{part}.parquet" for part in range(12))
        return [
            label
            for file in files
            for label in pq.read_table(file, partitioning=None)["decision"].to_pylist()
        ]

    def apply_verdicts(labels):
        labels[::40], labels[rows[:2]] = loans[2][:3600:40], ["approved", "void"]
        return np.delete(labels, rows[2]).tolist()

    verdicts_only = apply_verdicts(np.array(table["decision"], object))
    assert run_apply("plain") == verdicts_only
    with_flags = np.where(
        findings_frame["flagged"], findings_frame["suggested_label"], findings_frame["given_label"]
    )
    assert run_apply("flagged", "--accept-flagged") == apply_verdicts(with_flags)
    with_pattern = np.where(
        findings_frame["pattern"].fillna(0) == 1, with_flags, findings_frame["given_label"]
    )
    assert run_apply("ruled", "--pattern", "1") == apply_verdicts(with_pattern) != verdicts_only
    Path("plain/notes.txt").touch()
    assert main(["apply", "duti-out", "--out", "plain", "--force"]) == 2

    assert main(check) == 0
    summary = json.loads(Path("duti-out/summary.json").read_text())
    assert (summary["trusted_rows"], summary["review"]["excluded"]) == (92, 1)
    assert run_apply("again") == verdicts_only
    Path("t/half=1/part.11.parquet").unlink()
    assert main(["apply", "duti-out", "--out", "late"]) == 2 and not Path("late").exists()
