"""A ruling on a tag pattern decides its own tag, and no other."""

import numpy as np
import pandas as pd
import pytest

import duti
from duti.cli.main import main
from duti.review.fitted_review import FittedReview
from duti.workspace.directory import Workspace

from .pattern_oracle import find_violations

TAGS = ["sport", "tech", "world"]


def make_truth(row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=["a", "b", "c"])
    tags = pd.DataFrame((table.to_numpy() > -0.3).astype(int), columns=TAGS)
    return table.assign(id=range(row_count), shop=rng.choice(list("wxyz"), row_count)).join(tags)


@pytest.fixture(scope="module")
def truth():
    return make_truth(600)


@pytest.fixture(scope="module")
def train(truth):
    """One shop omits two tags, and the third has stray errors everywhere."""
    train = truth.copy()
    train.loc[train.shop == "x", ["sport", "tech"]] = 0
    train.loc[(train.c > 1) & (train.id % 6 == 0), "world"] = 0
    return train


@pytest.fixture(scope="module")
def result(train, truth):
    return duti.debug(train, TAGS, truth[["id", *TAGS]][:150], id="id")


def get_pattern(result, tag):
    (pattern,) = (pattern for pattern in result.patterns if f"'{tag}' was left out" in pattern.description)
    return pattern


def add_tags(table, result, tags):
    """Return `table` with each of `tags` set on the rows of its pattern."""
    table = table.copy()
    for tag in tags:
        table.loc[get_pattern(result, tag).rows, tag] = 1
    return table


def test_tag_patterns_agree_with_their_sentences(result, train):
    shared_rows = np.intersect1d(get_pattern(result, "sport").rows, get_pattern(result, "tech").rows)
    assert len(shared_rows) > 20 and not find_violations(result, train)


def test_accepted_patterns_change_only_their_tags_and_compose(result):
    one = result.accept(get_pattern(result, "sport"))
    assert one.corrected().equals(add_tags(result.corrected(), result, ["sport"]))
    assert one.corrected(accept_flagged=True).equals(result.corrected(accept_flagged=True))
    both = one.accept(get_pattern(one, "tech"))
    assert both.corrected().equals(add_tags(result.corrected(), result, ["sport", "tech"]))


def test_command_and_review_page_change_only_the_accepted_tags(result, train, truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train.to_csv("train.csv", index=False)
    truth[["id", *TAGS]][:150].to_csv("trusted.csv", index=False)
    assert main(["check", "train.csv", "--id", "id", "--trusted", "trusted.csv", "--tags", *TAGS]) == 0
    first, second = (pattern.tag for pattern in result.patterns)

    def assert_apply_adds(tags, *options):
        assert main(["apply", "duti-out", "--out", "fixed.csv", *options]) == 0
        assert pd.read_csv("fixed.csv")[TAGS].equals(add_tags(result.corrected(), result, tags)[TAGS])

    assert_apply_adds([second], "--pattern", "2")
    assert_apply_adds([first, second], "--pattern", "1", "--pattern", "2")
    workspace = Workspace.open(tmp_path / "duti-out")
    review = FittedReview(workspace.run_debug(), workspace.store)
    for accepted_tags in [first], [first, second]:
        review.record_ruling(review.get_state(wait=True).ranking.pending_patterns[0].token, accepted=True)
        assert_apply_adds(accepted_tags)


def test_rejecting_a_pattern_keeps_the_other_pattern_on_its_rows(result):
    later = result.reject(get_pattern(result, "sport"))
    assert [pattern.tag for pattern in later.patterns] == ["tech"]
    assert np.isin(get_pattern(result, "tech").rows, later.patterns[0].rows).mean() > 0.9
    rows = get_pattern(result, "sport").rows
    assert not later.corrected(accept_flagged=True).sport[rows[rows >= 150]].any()


@pytest.mark.parametrize(("row_count", "tagged_count"), [(400, 1), (2000, 5)])
def test_correct_rare_tag_is_not_flagged(row_count, tagged_count):
    table, rows = make_truth(row_count), 7 * np.arange(tagged_count)
    result = duti.debug(table.assign(rare=table.id.isin(rows).astype(int)), [*TAGS, "rare"], id="id")
    assert result.tag_probability[rows, result.tags.index("rare")].max() < 0.2
