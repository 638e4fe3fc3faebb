import json
import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score
from starlette.testclient import TestClient

import duti
from duti.cli.main import main
from duti.label_types.tags.model import TagModel
from duti.label_types.tags.noise import TagNoiseModel
from duti.label_types.tags.stacking import TagTarget
from duti.review.fitted_review import FittedReview
from duti.review.server import create_app
from duti.review.session import ReviewSession
from duti.workspace.directory import Workspace

TAGS = ["arts", "sport", "urgent"]
ROW_COUNT = 500


@pytest.fixture(scope="module")
def news():
    """Features, given tags and true tags. Source 'a' always omits 'urgent'."""
    rng = np.random.default_rng(0)
    x, source = rng.normal(size=(ROW_COUNT, 3)), rng.choice(["a", "b", "c"], ROW_COUNT)
    truth = x > 0.2
    given = truth & ~np.outer(source == "a", [False, False, True])
    return (
        pl.DataFrame({"id": range(ROW_COUNT), "source": source, "x": x[:, 0], "y": x[:, 1], "z": x[:, 2]}),
        given,
        truth,
    )


def to_integer_columns(features, indicators):
    return features.hstack(pl.DataFrame(indicators.astype(int), TAGS))


def to_list_column(features, indicators):
    return features.with_columns(topics=pl.Series([np.compress(row, TAGS).tolist() for row in indicators]))


def to_delimited_column(features, indicators):
    return to_list_column(features, indicators).with_columns(pl.col("topics").list.join("; "))


def to_yes_no_columns(features, indicators):
    return features.hstack(pl.DataFrame(np.where(indicators, "Yes", "No"), TAGS))


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
@pytest.mark.parametrize(
    "add_tags", [to_integer_columns, to_yes_no_columns, to_list_column, to_delimited_column]
)
def test_omitted_tag_is_restored_in_input_format(news, add_tags, convert):
    features, given, truth = news
    table, true_table = add_tags(features, given), add_tags(features, truth)
    result = duti.debug(
        convert(table), table.columns[5:], true_table[:80].drop("source", "x", "y", "z"), id="id"
    )
    assert [pattern.description for pattern in result.patterns] == [
        "Where source is 'a', 'urgent' was left out."
    ]
    assert average_precision_score((given != truth).ravel(), result.tag_probability.ravel()) > 0.9
    assert (result.tag_probability[:80] == (given != truth)[:80]).all()
    corrected = result.corrected(accept_flagged=True)
    assert type(corrected) is type(convert(table))
    corrected = pl.DataFrame(corrected)
    assert corrected.schema == table.schema
    assert (
        sum(actual != expected for actual, expected in zip(corrected.rows(), true_table.rows(), strict=True))
        < 10
    )


def test_correct_tags_give_no_pattern_and_few_flags(news):
    table = to_integer_columns(news[0], news[2])
    result = duti.debug(table, TAGS, table[:80], id="id")
    assert result.patterns == () and result.flagged.sum() < 3


def test_correlated_tags_predict_each_other():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.random((ROW_COUNT, 1)) < 0.4, 3, axis=1)
    given = truth & (rng.random(truth.shape) > 0.1)
    noise = pl.DataFrame({"id": range(ROW_COUNT), "x": rng.random(ROW_COUNT)})
    result = duti.debug(
        to_integer_columns(noise, given), TAGS, to_integer_columns(noise, truth)[:50], id="id"
    )
    assert average_precision_score((given != truth)[50:].ravel(), result.tag_probability[50:].ravel()) > 0.8


def test_untagged_row_splits_probability_among_tags():
    def predict_one_tag_per_row(_, tags):
        return np.where(tags.sum(axis=0) - tags, -12.0, 12.0)

    predict_one_tag_per_row.primary_learner = lambda _: np.zeros((4, 1))
    model = TagModel(predict_one_tag_per_row, TagNoiseModel(np.full((2, 4, 1), 0.1)))
    assert model.compute_error_probability(["a row"], np.zeros((4, 1), bool)).ravel() == pytest.approx(
        [0.25] * 4, abs=1e-3
    )


def test_result_supports_verdicts_rulings_and_audit(news):
    features, given, truth = news
    true_table = to_integer_columns(features.select("id"), truth)
    result = duti.debug(to_integer_columns(features, given), TAGS, id="id").update(true_table[:80])
    result = pickle.loads(pickle.dumps(result))
    (pattern,) = result.patterns
    assert result.reject(pattern).patterns == ()
    assert result.accept(pattern).corrected()["urgent"].sum() > given[:, 2].sum() + 40
    audit = result.audit(100)
    measurement = audit.estimate(true_table[audit.rows])
    assert measurement.before.low <= (given != truth).any(axis=1).sum() <= measurement.before.high
    updated = result.update(pl.DataFrame({"id": [3], "label": ["arts|sprot"]}))
    assert "no label 'sprot'" in updated.summary.alarms[0]


def test_loss_gradient_matches_finite_differences():
    present, absent, logits = np.random.default_rng(0).random((3, 2, 5))
    target, step = TagTarget(present, absent, np.ones(5)), np.array([[1e-6], [0]])
    assert (target(logits + step)[0] - target(logits)[0]) / 1e-6 == pytest.approx(
        target(logits)[1][0], abs=1e-5
    )


def test_misdeclared_tag_columns_are_reported(news):
    assert any(
        "label=['topics']" in note
        for note in duti.debug(to_delimited_column(*news[:2])[:100], "topics").notes
    )
    with pytest.raises(duti.DutiError, match="--tags 'topics'"):
        duti.debug(to_list_column(*news[:2]), "topics")
    with pytest.raises(duti.DutiError, match="Write 0 or 1"):
        duti.debug(to_integer_columns(*news[:2]), ["arts", "source"])


@pytest.mark.parametrize(
    ("add_tags", "extension"),
    [
        (to_integer_columns, "csv"),
        (to_delimited_column, "csv"),
        (to_list_column, "parquet"),
        (to_list_column, "ndjson"),
    ],
)
def test_apply_keeps_tag_format(news, tmp_path, add_tags, extension):
    features, given, truth = news
    table, true_table = add_tags(features, given), add_tags(features, truth)
    train, trusted, corrected = (tmp_path / f"{name}.{extension}" for name in ("train", "trusted", "fixed"))
    for frame, path in ((table, train), (true_table[:80], trusted)):
        getattr(frame, f"write_{extension}")(path)
    output_directory = tmp_path / "out"
    flags = [
        "--id",
        "id",
        "--trusted",
        str(trusted),
        "--out",
        str(output_directory),
        "--tags",
        *table.columns[5:],
    ]
    assert main(["check", str(train), *flags]) == 0
    assert pl.read_csv(output_directory / "tags.csv")["tag"][0] == "urgent"

    workspace = Workspace.open(output_directory)
    review = FittedReview(workspace.run_debug(), workspace.store)
    assert (
        TestClient(create_app(ReviewSession(review), "duti apply"), "http://127.0.0.1:8000")
        .get("/next")
        .status_code
        == 200
    )
    expected = np.vstack([truth[:80], given[80:-1], ~given[-1]])
    review.record_verdict(ROW_COUNT - 1, review.table.codec.format_tags(expected[-1]))

    assert main(["apply", str(output_directory), "--out", str(corrected)]) == 0
    assert getattr(pl, f"read_{extension}")(corrected).fill_null("").equals(add_tags(features, expected))
    assert main(["apply", str(output_directory), "--out", str(corrected), "--accept-flagged"]) == 0


@pytest.mark.parametrize("serialize", [repr, json.dumps, lambda tags: str(np.array(tags))])
def test_serialized_lists_keep_their_syntax(news, serialize):
    features, given, truth = news
    table, true_table = (
        features.with_columns(
            topics=pl.Series([serialize(np.compress(row, TAGS).tolist()) for row in indicators])
        )
        for indicators in (given, truth)
    )
    result = duti.debug(table[:150], ["topics"], true_table[:150], id="id")
    assert result.tags == tuple(TAGS)
    changed = (given != truth)[:150].any(axis=1)
    expected = [serialize(np.compress(row, TAGS).tolist()) for row in truth]
    assert result.corrected()["topics"].to_list() == [
        *np.where(changed, expected[:150], table["topics"][:150])
    ]


def test_unused_tag_is_suspected_until_rows_are_verified(news):
    table = to_integer_columns(*news[:2])
    result = duti.debug(table, TAGS, id="id")
    (suspected,) = result.findings.suspected
    assert suspected.description == "Where source is 'a', 'urgent' was left out." and result.patterns == ()
    assert (table["source"][result.verify_next[:3]] == "a").all()
    assert result.update(table[:60]).findings.suspected == ()


def test_spurious_and_missing_tags_score_comparably_without_trusted_rows():
    values = np.random.default_rng(0).choice([-1.0, 1.0], (300, 3)) + np.linspace(0, 0.2, 300)[:, None] ** 2
    flipped = np.arange(300) % 20 == 7
    given = (values > 0) ^ np.outer(flipped, [True, False, False])
    table = pl.DataFrame(np.hstack([values, given]), schema=[*"abc", "x", "y", "z"])
    result = duti.debug(table.with_columns(pl.col("x", "y", "z").cast(int)), ["x", "y", "z"])
    spurious, missing = (
        result.tag_probability[flipped & mask, 0].mean() for mask in (given[:, 0], ~given[:, 0])
    )
    assert spurious > missing / 10
