"""Tests of loading votes in the forms that annotation tools export."""

import numpy as np
import polars as pl
import pytest

import duti
from duti.cli.main import main
from duti.io.options import ReadOptions
from duti.label_types.votes.loading import load_votes

COLUMN_ARGUMENTS = {"label": "answer", "id": "item", "annotator": "worker"}


def make_votes(classes=("cat", "dog", "fox"), item_count=120, annotator_count=4, accuracy=0.85, weights=None):
    rng = np.random.default_rng(0)
    item = np.repeat(np.arange(item_count), annotator_count)
    truth = rng.choice(classes, item_count, p=weights)[item]
    answer = np.where(rng.random(len(item)) < accuracy, truth, rng.choice(classes, len(item)))
    workers = [f"w{index}" for index in range(annotator_count)] * item_count
    return pl.DataFrame({"item": item, "worker": workers, "answer": answer})


def load_long_table(votes, trusted=None, **options):
    return load_votes(votes, "answer", trusted, "worker", id="item", options=ReadOptions(**options))


def test_duplicate_votes_count_once():
    votes = make_votes()
    expected, actual = (duti.debug(table, **COLUMN_ARGUMENTS) for table in (votes, pl.concat([votes, votes])))
    assert actual.agreement == pytest.approx(expected.agreement)
    assert actual.consensus["votes"].equals(expected.consensus["votes"])
    assert actual.probability == pytest.approx(np.tile(expected.probability, 2), abs=1e-4)


def test_repeated_votes_keep_most_frequent_then_latest():
    repeats = [
        (900, "w0", "cat"),
        (900, "w0", "cat"),
        (900, "w0", "dog"),
        (901, "w0", "cat"),
        (901, "w0", "fox"),
    ]
    votes = pl.concat([pl.DataFrame(repeats, make_votes().schema, orient="row"), make_votes()])
    assert load_long_table(votes)[1].is_counted[:5].tolist() == [False, True, False, False, True]


def test_items_without_votes_keep_their_order(tmp_path):
    wide = make_votes().pivot("worker", index="item", values="answer").with_columns(part=pl.col("item") % 2)
    workers = ["w0", "w1", "w2", "w3"]
    wide = wide.with_columns(pl.when(pl.col("item") % 10 > 0).then(pl.col(workers)))
    wide.write_csv(train := tmp_path / "wide.csv")
    output_directory = str(tmp_path / "out")
    assert (
        main(["check", str(train), "--id", "item", "--out", output_directory, "--annotator", *workers]) == 0
    )
    assert main(["apply", output_directory, "--out", str(tmp_path / "items.csv")]) == 0
    output = pl.read_csv(tmp_path / "items.csv")
    assert output.select("item", "part").equals(wide.select("item", "part"))
    assert output["label"].is_null().equals(wide["w0"].is_null())
    gold = pl.DataFrame({"item": [10], "label": ["dog"]})
    assert duti.debug(wide, trusted=gold, id="item", annotator=workers).consensus.row(10) == (10, "dog", 1, 0)


@pytest.mark.parametrize("fraction", [0.1, 0.6])
@pytest.mark.parametrize(
    ("classes", "code"),
    [
        ((0, 1), -1),
        ((0, 1, 2), -1),
        ((1, 2, 3, 4, 5), -1),
        ((1, 2, 3), 99),
        (("a", "b"), "-1"),
        (("a", "b"), "Skip"),
    ],
)
def test_abstain_code_is_read_as_missing(classes, code, fraction):
    votes = make_votes(classes)
    abstains = pl.Series(np.random.default_rng(1).random(len(votes)) < fraction)
    votes = votes.with_columns(votes["answer"].set(abstains, code))
    assert np.isnan(load_long_table(votes)[0].dataset.given).tolist() == abstains.to_list()
    assert not np.isnan(load_long_table(votes, missing=())[0].dataset.given).any()


@pytest.mark.parametrize(("classes", "code"), [([0, 1], -1), ([-1, 1], 0)])
def test_labeling_functions_abstain_on_the_other_class(classes, code):
    votes = make_votes(classes, annotator_count=6, accuracy=0.95)
    function_label = pl.when(pl.col("worker") < "w3").then(classes[0]).otherwise(classes[1])
    votes = votes.with_columns(
        answer=pl.when(pl.col("answer") == function_label).then("answer").otherwise(code)
    )
    assert load_long_table(votes)[0].dataset.classes.tolist() == classes


@pytest.mark.parametrize(
    ("classes", "weights"),
    [
        ((-1, 1), None),
        ((-1, 0, 1), None),
        ((-1, 0, 1), (0.05, 0.5, 0.45)),
        ((-2, -1, 0, 1, 2), None),
        (range(80, 100), None),
        (("watch", "skip", "later"), None),
    ],
)
def test_real_label_is_not_read_as_abstain_code(classes, weights):
    table, _ = load_long_table(make_votes(classes, 300, accuracy=0.7, weights=weights))
    assert not np.isnan(table.dataset.given).any()


@pytest.mark.parametrize(("rows", "is_abstention"), [([1, 2], False), ([100, 161], True)])
def test_minus_one_on_numeric_scale_depends_on_other_votes(rows, is_abstention):
    votes = make_votes()
    votes = votes.with_columns(answer=votes["item"].clone().scatter(rows, -1))
    assert np.isnan(load_long_table(votes)[0].dataset.given[rows]).tolist() == [is_abstention] * 2


def test_boolean_spellings_are_unified_across_annotators():
    wide = make_votes(("yes", "no")).pivot("worker", index="item", values="answer")
    respelled = wide.with_columns(pl.col("w1") == "yes", (pl.col("w2") == "yes").cast(int))
    expected, actual = (duti.debug(t, id="item", annotator=wide.columns[1:]) for t in (wide, respelled))
    assert actual.consensus.equals(expected.consensus)
    assert len(load_long_table(make_votes(("T", "F", "N")))[0].dataset.classes) == 3


@pytest.mark.parametrize("decimals", [0, 1])
def test_numeric_consensus_is_rounded_to_vote_precision(decimals):
    rng, votes = np.random.default_rng(0), make_votes()
    answer = rng.normal(50, 10, 120)[votes["item"]] + rng.normal(0, 2, len(votes))
    gold = pl.DataFrame({"item": [0], "answer": [round(answer[0]) + 0.25]})
    votes = votes.with_columns(answer=answer.round(decimals))
    labels = duti.debug(votes, trusted=gold, **COLUMN_ARGUMENTS).consensus["label"]
    assert labels[0] == gold["answer"][0] and labels[1:].equals(labels[1:].round(decimals))


def test_mechanical_turk_rows_may_omit_trailing_fields(tmp_path):
    rows = [f'"H{item}","{worker}","{answer}"' for item, worker, answer in make_votes().rows()]
    rows[:2] = ['"H0","w0"', rows[1] + ',"x"']
    (batch := tmp_path / "batch.csv").write_text(
        "\n".join(['"HITId","WorkerId","Answer.label","Approve","Reject"', *rows])
    )
    votes = duti.debug(batch, "Answer.label", id="HITId", annotator="WorkerId").consensus["votes"]
    assert votes.to_list() == [3] + [4] * 119
