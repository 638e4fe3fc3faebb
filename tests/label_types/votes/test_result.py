import json
import pickle

import numpy as np
import polars as pl
import pytest
from starlette.testclient import TestClient

import duti
from duti.cli.main import main
from duti.data.table import load_table
from duti.label_types.votes.base import Votes
from duti.label_types.votes.metrics import compute_krippendorff_alpha
from duti.review.fitted_review import FittedReview
from duti.review.server import create_app
from duti.review.session import ReviewSession
from duti.workspace.decisions import audits
from duti.workspace.directory import Workspace

CLASSES = np.array(["blues", "jazz", "rock"])
COLUMN_ARGUMENTS = {"label": "answer", "id": "item", "annotator": "worker"}


def make_votes(skills, item_count=400, votes_per_item=None, seed=0):
    """Return votes and true labels. An annotator knows the class with probability `skill`, or guesses."""
    rng, votes_per_item = np.random.default_rng(seed), votes_per_item or len(skills)
    truth, item = rng.choice(CLASSES, item_count), np.repeat(np.arange(item_count), votes_per_item)
    worker = rng.random((item_count, len(skills))).argsort(axis=1)[:, :votes_per_item].ravel()
    answer = np.where(
        rng.random(len(worker)) < np.array(skills)[worker], truth[item], rng.choice(CLASSES, len(worker))
    )
    return pl.DataFrame({"item": item, "worker": [f"w{w}" for w in worker], "answer": answer}), truth


def compute_error_rate(result, truth):
    return (result.consensus["label"].to_numpy() != truth).mean()


def test_consensus_beats_majority_vote_and_is_calibrated():
    skills = np.array([0.9, 0.8, 0.7, 0.5, 0.3, 0.1, 0, 0])
    votes, truth = make_votes(skills, 1000, votes_per_item=4)
    result = duti.debug(
        votes, trusted=pl.DataFrame({"item": range(50), "answer": truth[:50]}), **COLUMN_ARGUMENTS
    )
    majority = votes.group_by("item", maintain_order=True).agg(pl.col("answer").mode().min())["answer"]
    assert compute_error_rate(result, truth) < 0.7 * (majority.to_numpy() != truth).mean()
    assert 1 - result.consensus["probability"].mean() == pytest.approx(
        compute_error_rate(result, truth), abs=0.06
    )
    assert result.consensus["probability"][:50].to_list() == [1] * 50
    assert result.annotators.sort("annotator")["accuracy"].to_numpy() == pytest.approx(
        (1 + 2 * skills) / 3, abs=0.09
    )
    assert result.annotators.select(
        ((pl.col("low") < pl.col("accuracy")) & (pl.col("accuracy") < pl.col("high"))).all()
    ).item()
    next_items = result.vote_next["id"].to_numpy()
    is_wrong = result.consensus["label"].to_numpy() != truth
    assert len(next_items) == 950 and is_wrong[next_items[:100]].mean() > 2 * is_wrong.mean()


def test_identical_annotators_give_no_pattern():
    assert duti.debug(make_votes([0.75] * 10, votes_per_item=4)[0], **COLUMN_ARGUMENTS).patterns == ()


def test_pattern_may_start_on_a_date():
    votes, _ = make_votes([0.85] * 5)
    day = np.datetime64("2024-01-01") + np.random.default_rng(1).integers(0, 120, len(votes))
    is_affected = (votes["worker"] == "w4").to_numpy() & (day >= np.datetime64("2024-03-01"))
    answer = np.where(
        is_affected, np.random.default_rng(2).choice(CLASSES, len(votes)), votes["answer"].to_numpy()
    )
    (pattern,) = duti.debug(
        votes.with_columns(answer=pl.Series(answer.tolist()), day=day), **COLUMN_ARGUMENTS
    ).patterns
    assert set(pattern.columns) == {"day", "worker"} and "or later and worker is 'w4'" in pattern.description
    assert is_affected[pattern.rows].mean() > 0.9


def test_features_reduce_error_with_few_votes():
    votes, truth = make_votes([0.6] * 6, votes_per_item=2)
    x = np.searchsorted(CLASSES, truth) + np.random.default_rng(0).normal(0, 0.3, len(truth))
    with_features = duti.debug(votes.with_columns(x=x[votes["item"].to_numpy()]), **COLUMN_ARGUMENTS)
    assert compute_error_rate(with_features, truth) < 0.6 * compute_error_rate(
        duti.debug(votes, **COLUMN_ARGUMENTS), truth
    )


def test_regression_weights_annotators_and_removes_shared_bias():
    rng = np.random.default_rng(0)
    truth, item, worker = rng.normal(50, 10, 300), np.repeat(np.arange(300), 6), np.tile(np.arange(6), 300)
    answer = truth[item] + 5 + rng.normal(0, np.array([1, 2, 2, 3, 3, 15])[worker]) + 20 * (worker == 1)
    answer[-1] *= 1000
    votes = pl.DataFrame({"item": item, "worker": worker, "answer": answer})
    result = duti.debug(
        votes, trusted=pl.DataFrame({"item": range(20), "answer": truth[:20]}), **COLUMN_ARGUMENTS
    )
    assert np.abs(result.consensus["label"].to_numpy() - truth).mean() < 1.5
    assert result.annotators.sort("annotator")["bias"][1] == pytest.approx(25, abs=1.5)
    assert "too high" in result.to_html() and len(result.patterns[0].supporting) > 10
    assert any("worker is '1'" in p.description and "too high" in p.description for p in result.patterns)


def test_random_outliers_are_ignored_and_give_no_pattern():
    rng = np.random.default_rng(0)
    truth, item = rng.normal(50, 10, 300), np.repeat(np.arange(300), 5)
    answer = truth[item] + rng.normal(0, np.where(rng.random(1500) < 0.1, 40, 1))
    result = duti.debug(
        pl.DataFrame({"item": item, "worker": np.arange(1500) % 25, "answer": answer}), **COLUMN_ARGUMENTS
    )
    median_error = np.abs(np.median(answer.reshape(-1, 5), axis=1) - truth).mean()
    assert (
        np.abs(result.consensus["label"].to_numpy() - truth).mean() < 1.1 * median_error
        and result.patterns == ()
    )


def test_verdict_applies_to_whole_item_and_survives_pickling():
    votes, truth = make_votes([0.8] * 3, 60)
    other_class = CLASSES[truth[7] != CLASSES][0]
    result = duti.debug(votes.to_pandas(), **COLUMN_ARGUMENTS).update(
        pl.DataFrame({"id": [7], "label": [other_class]})
    )
    result = pickle.loads(pickle.dumps(result))
    assert result.consensus.set_index("id").loc[7, ["label", "probability"]].tolist() == [other_class, 1]
    assert result.corrected().query("item == 7")["answer"].tolist() == [other_class] * 3


def test_agreement_is_krippendorffs_alpha():
    # Two items have the votes (0, 0) and (0, 1, 1): the observed disagreement is 2, and the expected one 3.
    item, label = np.array([0, 0, 1, 1, 1, 2]), np.array([0.0, 0, 0, 1, 1, 1])
    votes = Votes(item, np.arange(6), label, np.full(3, np.nan), 6)
    assert [
        compute_krippendorff_alpha(votes, is_regression) for is_regression in (False, True)
    ] == pytest.approx([1 / 3] * 2)


def test_input_formats_give_same_consensus(tmp_path):
    votes, _ = make_votes([0.9, 0.7, 0.5, 0.5], 80, votes_per_item=3)
    expected = duti.debug(votes, **COLUMN_ARGUMENTS).consensus
    wide = votes.pivot("worker", index="item", values="answer")
    tasks = [
        {
            "id": item,
            "data": {"part": item % 2},
            "annotations": [
                {
                    "completed_by": worker,
                    "created_at": f"2024-01-{item % 28 + 1:02}T{worker[1:]:0>2}:00:00.123456Z",
                    "result": [{"from_name": "answer", "type": "choices", "value": {"choices": [answer]}}],
                }
                for _, worker, answer in item_votes.rows()
            ],
        }
        for (item,), item_votes in votes.group_by("item", maintain_order=True)
    ]
    (export := tmp_path / "export.json").write_text(json.dumps(tasks))
    for result in (
        duti.debug(wide, id="item", annotator=wide.columns[1:]),
        duti.debug(export, "answer", annotator="completed_by", ignore=["part"]),
    ):
        actual = result.consensus.sort("id")
        assert actual["label"].equals(expected["label"])
        assert actual["probability"].to_numpy() == pytest.approx(expected["probability"].to_numpy(), abs=1e-3)
    assert any("'created_at' only to find patterns" in note for note in result.notes)
    assert any("--annotator 'completed_by'" in note for note in load_table(export, "answer").dataset.notes)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"id": None}, "Votes need a column of item ids"),
        ({"annotator": "answer"}, "cannot hold the annotators"),
        ({"annotator": "empty"}, "no annotator in row 0"),
        ({"embed": True}, "embed encodes only images"),
        ({"trusted": pl.DataFrame({"item": [999], "answer": ["jazz"]})}, "999"),
    ],
)
def test_invalid_input_raises(overrides, message):
    with pytest.raises(duti.DutiError, match=message):
        duti.debug(make_votes([0.8] * 3, 30)[0].with_columns(empty=None), **COLUMN_ARGUMENTS | overrides)


def test_apply_writes_one_row_per_item(tmp_path, capsys):
    votes, truth = make_votes([0.9, 0.9, 0.9, 0], 100)
    votes = votes.with_columns(pl.col("worker").replace("w3", "=<b>"), part=pl.col("item") % 2)
    votes.write_csv(train := tmp_path / "votes.csv")
    output_directory, items_path = tmp_path / "out", tmp_path / "items.csv"
    flags = ["--label", "answer", "--id", "item", "--annotator", "worker", "--out", str(output_directory)]
    assert main(["check", str(train), *flags]) == 0
    assert "Krippendorff" in capsys.readouterr().out
    assert pl.read_csv(output_directory / "annotators.csv")["annotator"][0] == "'=<b>"
    flagged = pl.read_csv(output_directory / "findings.csv").filter("flagged")
    assert flagged["annotator"].mode().to_list() == ["'=<b>"]
    assert '<th scope="row"><bdi>=&lt;b&gt;</bdi></th>' in (output_directory / "report.html").read_text()
    assert Workspace.open(output_directory).load_table().dataset.row_count == 400

    workspace, origin = Workspace.open(output_directory), "http://127.0.0.1:8000"
    review = FittedReview(workspace.run_debug(), workspace.store)
    assert TestClient(create_app(ReviewSession(review), "duti apply"), origin).get("/next").status_code == 200
    review.record_verdict(6, "folk", is_new_class=True)  # the third vote on the second item

    assert main(["apply", str(output_directory), "--out", str(items_path)]) == 0
    output = pl.read_csv(items_path)
    assert output.columns == ["item", "part", "answer", "probability"]
    assert output.row(1) == (1, 1, "folk", 1)
    assert (output["answer"].to_numpy() == truth).mean() > 0.95
    assert main(["apply", str(output_directory), "--out", str(train)]) == 2


@pytest.mark.parametrize("extension", ["json", "tsv", "xlsx", "csv.gz"])
def test_check_and_apply_accept_wide_table(tmp_path, extension):
    votes, truth = make_votes([0.9, 0.9, 0.9], 40)
    wide = votes.pivot("worker", index="item", values="answer").with_columns(note=pl.format("={}+1", "item"))
    wide.write_csv(train := tmp_path / "wide.csv")
    output_directory, items_path = str(tmp_path / "out"), tmp_path / f"items.{extension}"
    assert (
        main(
            ["check", str(train), "--id", "item", "--out", output_directory, "--annotator", "w0", "w1", "w2"]
        )
        == 0
    )
    assert main(["apply", output_directory, "--out", str(items_path)]) == 0
    output = load_table(items_path, "label", id="item")
    assert output.format_cells(np.array([3]))[0]["note"] == "=3+1"
    assert (output.dataset.decode_labels(output.dataset.given) == truth).mean() > 0.9


def test_constant_annotator_gives_pattern():
    votes, _ = make_votes([0.85] * 5)
    with_constant_annotator = votes.with_columns(
        answer=pl.when(pl.col("worker") == "w2").then(pl.lit("rock")).otherwise("answer")
    )
    (pattern,) = duti.debug(with_constant_annotator, **COLUMN_ARGUMENTS).patterns
    assert "worker is 'w2'" in pattern.description and "'rock'" in pattern.description


def test_single_annotator_raises_unless_votes_repeat():
    votes = make_votes([0.8] * 3, 30)[0]
    with pytest.raises(duti.DutiError, match="only one annotator"):
        duti.debug(votes.filter(worker="w0"), **COLUMN_ARGUMENTS)
    assert len(duti.debug(votes.with_columns(worker=pl.lit("model")), **COLUMN_ARGUMENTS).consensus) == 30
    with pytest.raises(duti.DutiError, match="--annotator"):
        duti.debug(votes, "answer", id="item")


def test_consensus_is_calibrated_with_many_classes():
    rng, item = np.random.default_rng(0), np.repeat(np.arange(1500), 4)
    truth = rng.integers(0, 60, 1500)
    answer = np.where(rng.random(6000) < 0.75, truth[item], rng.integers(0, 60, 6000))
    votes = pl.DataFrame({"item": item, "worker": np.arange(6000) % 9, "answer": answer})
    result = duti.debug(votes, task="classification", **COLUMN_ARGUMENTS)
    assert 1 - result.consensus["probability"].mean() == pytest.approx(
        compute_error_rate(result, truth), abs=0.07
    )


def test_accuracy_intervals_cover_truth_without_gold():
    votes, truth = make_votes(np.linspace(0.3, 0.9, 10), 2000, votes_per_item=4)
    true_accuracies = votes.group_by(annotator="worker").agg(
        true_accuracy=(pl.col("answer") == pl.lit(pl.Series(truth)).gather("item")).mean()
    )
    table = duti.debug(votes, **COLUMN_ARGUMENTS).annotators.join(true_accuracies, "annotator")
    assert table.select(pl.col("true_accuracy").is_between("low", "high").sum()).item() >= 8
    assert (table["high"] - table["low"]).max() < 0.2


def test_audit_persists_in_output_directory(tmp_path, capsys):
    votes, truth = make_votes([0.7] * 3, 30)
    votes.write_csv(train := tmp_path / "votes.csv")
    flags = ["--label", "answer", "--id", "item", "--annotator", "worker", "--out", str(tmp_path / "out")]
    assert main(["check", str(train), *flags]) == 0
    workspace = Workspace.open(tmp_path / "out")
    result = workspace.run_debug()
    audits.start_audit(result, workspace.store, 30, 0)
    review = FittedReview(result, workspace.store)
    for item, label in enumerate(truth):
        review.record_verdict(3 * item, str(label))
    assert main(["check", str(train), *flags]) == 0
    assert "30 random items" in capsys.readouterr().out
    audit = json.loads((tmp_path / "out" / "summary.json").read_text())["audit"]
    assert audit["before"]["expected"] == (votes["answer"].to_numpy() != truth.repeat(3)).sum()
    assert audit["consensus"]["expected"] == round(30 * compute_error_rate(result, truth))
