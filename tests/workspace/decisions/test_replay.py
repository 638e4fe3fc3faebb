import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from duti.cli.main import main
from duti.findings.corrections import compute_corrections
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions, to_stored_labels
from duti.workspace.decisions.replay import replay_decisions
from duti.workspace.decisions.store import Decision, DecisionStore
from duti.workspace.directory import Workspace
from duti.workspace.settings import Settings


def record_decision(store, table, kind, rows, labels):
    given = to_stored_labels(table.dataset, table.dataset.given[rows])
    store.record(Decision(kind, "the bug", table.key_basis, table.compute_row_keys(rows), given, labels))


def get_verdicts_by_income(table):
    trusted = table.dataset.trusted
    incomes = [float(cells["income"]) for cells in table.format_cells(trusted.rows)]
    return dict(zip(incomes, to_stored_labels(table.dataset, trusted.labels), strict=True))


@pytest.mark.parametrize("id", ["id", None])
def test_verdicts_follow_their_rows_when_the_file_changes(loans, tmp_path, id):
    settings, store = (
        Settings(tmp_path / "t.csv", "decision", id=id),
        DecisionStore(tmp_path / "v", "decision"),
    )
    train = loans.train if id else loans.train.drop("id")
    train.write_csv(settings.train)
    for row, label in ((0, "denied"), (1, "referred"), (2, None), (3, "approved"), (0, "approved")):
        record_decision(store, settings.load_table(), "verdict", [row], [label])

    pl.concat([train[:3], train[4:]]).reverse().with_columns(added=pl.col("debt") % 3).write_csv(
        settings.train
    )
    decisions = load_decisions(settings.load_table(), store)
    table, _ = replay_decisions(settings.load_table(), decisions)
    assert get_verdicts_by_income(table) == dict(
        zip(train["income"], ["approved", "referred", None], strict=False)
    )
    assert DecisionCounts.from_decisions(decisions) == DecisionCounts(
        3, 0, unmatched_verdict_count=1, unmatched_pattern_row_count=0
    )

    train.write_csv(settings.train)
    assert (
        DecisionCounts.from_decisions(load_decisions(settings.load_table(), store)).unmatched_verdict_count
        == 0
    )


def test_a_reused_id_does_not_inherit_a_verdict(loans, tmp_path):
    settings, store = loans.save(tmp_path), DecisionStore(tmp_path / "v", "decision")
    record_decision(store, settings.load_table(), "verdict", [200], ["denied"])
    swapped = loans.train["id"].clone().scatter([200, 201], loans.train["id"][[201, 200]])
    loans.train.with_columns(swapped).write_csv(settings.train, float_precision=2)
    (resolved,) = load_decisions(settings.load_table(), store)
    assert 201 not in resolved.rows


def test_decision_on_a_label_expires_when_that_label_is_edited(loans, tmp_path):
    settings, store = loans.save(tmp_path), DecisionStore(tmp_path / "v", "decision")
    first, second, third = (np.flatnonzero(loans.is_in_pattern[80:])[:3] + 80).tolist()
    record_decision(store, settings.load_table(), "verdict", [first], [None])
    record_decision(store, settings.load_table(), "accept", [second, third], ["approved"] * 2)
    edited = loans.train["decision"].clone().scatter([first, second], "referred")
    loans.train.with_columns(edited).write_csv(settings.train, float_precision=2)
    assert [resolved.rows.tolist() for resolved in load_decisions(settings.load_table(), store)] == [
        [],
        [third],
    ]


def test_checking_again_uses_the_verdicts_and_counts_those_that_no_longer_match(loans, tmp_path, capsys):
    arguments, out = loans.build_check_arguments(tmp_path), tmp_path / "out"
    main(arguments)
    workspace, noise_row = Workspace.open(out), int(np.flatnonzero(loans.is_noise)[0])
    for row in (noise_row, 499):
        record_decision(
            workspace.store, workspace.settings.load_table(), "verdict", [row], [loans.train["decision"][row]]
        )
    loans.train[:499].write_csv(tmp_path / "loans.csv", float_precision=2)

    assert main(arguments) == 0
    assert "Left out 1 verdict" in capsys.readouterr().out
    assert "Left out 1 verdict" in (out / "report.html").read_text(encoding="utf-8")
    assert json.loads((out / "summary.json").read_text())["review"]["verdicts"] == 1
    assert (
        loans.train["id"][noise_row]
        not in pl.read_csv(out / "findings.csv").filter("flagged")["id"].to_list()
    )
    assert len(workspace.store.list_active_ids()) == 2


class ReviewedFile:
    """A training file and its decision store, to test verdicts against later versions of the file."""

    def __init__(self, directory, table, **settings_fields):
        self.settings, self.store = (
            Settings(directory / "t.csv", "y", **settings_fields),
            DecisionStore(directory / "v", "y"),
        )
        table.write_csv(self.settings.train)

    def record_verdicts(self, verdicts):
        for row, label in verdicts.items():
            record_decision(self.store, self.settings.load_table(), "verdict", [row], [label])
        return self

    def apply_to(self, table):
        """Save `table` as the training file, and return it as `duti apply` would correct it."""
        table.write_csv(self.settings.train)
        decisions = load_decisions(self.settings.load_table(), self.store)
        self.decision_counts = DecisionCounts.from_decisions(decisions)
        reviewed_table, rulings = replay_decisions(self.settings.load_table(), decisions)
        changes = compute_corrections(reviewed_table.dataset, rulings)
        return table.with_columns(reviewed_table.build_corrected(changes.rows, changes.labels)["y"])


def make_duplicate_rows(seed, row_count=200, value_count=3):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(value_count, size=(2, row_count))
    return pl.DataFrame({"a": a, "b": b, "y": np.where(rng.random(row_count) < 0.8, "no", "yes")})


def count_rows(table):
    return sorted(table.group_by("a", "b", "y").len().rows())


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_on_duplicates_change_the_same_rows_in_every_round(tmp_path, seed):
    table = make_duplicate_rows(seed)
    flips = {row: "yes" if table["y"][row] == "no" else "no" for row in range(0, 200, 9)}
    review = ReviewedFile(tmp_path, table).record_verdicts(flips)
    fixed = table.with_columns(table["y"].clone().scatter(list(flips), list(flips.values())))
    assert review.apply_to(table).equals(fixed)
    assert review.apply_to(fixed).equals(fixed) and review.decision_counts == DecisionCounts(
        len(flips), 0, 0, 0
    )
    assert review.apply_to(pl.concat([table, table[:50]])).equals(pl.concat([fixed, table[:50]]))
    for version in (table, fixed):
        assert count_rows(review.apply_to(version.sample(fraction=1, shuffle=True, seed=0))) == count_rows(
            fixed
        )


def test_swapping_the_labels_of_duplicates_is_idempotent(tmp_path):
    table = pl.DataFrame({"x": [1, 1, 1, 2], "y": ["a", "a", "b", "b"]})
    review = ReviewedFile(tmp_path, table).record_verdicts({0: "b", 2: "a"})
    assert review.apply_to(review.apply_to(table))["y"].to_list() == ["b", "a", "a", "b"]


@pytest.mark.parametrize("value_count", [2, 5, 14, 30])
def test_verdicts_do_not_match_another_table_with_equal_rows(tmp_path, value_count):
    review = ReviewedFile(tmp_path, make_duplicate_rows(0, value_count=value_count)).record_verdicts(
        dict.fromkeys(range(40), "other")
    )
    for seed in (1, 2, 3):
        assert review.apply_to(other := make_duplicate_rows(seed, value_count=value_count)).equals(other)


def test_distinct_rows_keep_their_verdicts_when_most_of_the_table_is_new(small_table, tmp_path):
    review = ReviewedFile(tmp_path, small_table[:80].drop("id")).record_verdicts({75: "other"})
    assert review.apply_to(small_table[70:].drop("id"))["y"].index_of("other") == 5


@pytest.mark.parametrize("id", ["id", None])
def test_an_ignored_column_may_be_edited_or_removed(small_table, tmp_path, id):
    table = small_table.with_columns(remark=pl.lit("new"))
    review = ReviewedFile(tmp_path, table, id=id, ignore=("remark",)).record_verdicts({0: "other"})
    assert review.apply_to(table.with_columns(remark=pl.lit("seen")).reverse())["y"][-1] == "other"
    review.settings = replace(review.settings, ignore=())
    assert review.apply_to(small_table.reverse())["y"][-1] == "other"


def test_ignored_column_distinguishes_duplicates(tmp_path):
    table = make_duplicate_rows(0).with_row_index("name")
    review = ReviewedFile(tmp_path, table, ignore=("name",)).record_verdicts({5: "other"})
    assert review.apply_to(table.reverse()).filter(y="other")["name"].to_list() == [5]
    renamed = table.with_columns(pl.col("name") + 1000)
    assert review.apply_to(renamed).filter(y="other")["name"].to_list() == [1005]
    assert review.apply_to(renamed.reverse()).filter(y="other").is_empty()


def test_embeddings_distinguish_duplicates(tmp_path):
    table, vectors = make_duplicate_rows(0), np.random.default_rng(0).normal(size=(200, 3))
    np.save(tmp_path / "e.npy", vectors)
    review = ReviewedFile(tmp_path, table, embeddings=tmp_path / "e.npy").record_verdicts({5: "other"})
    np.save(tmp_path / "e.npy", vectors[::-1])
    assert review.apply_to(table.reverse())["y"].index_of("other") == 194


@pytest.mark.parametrize(
    ("verdict", "current", "trusted", "expected", "conflict"),
    [
        ("cat", "dog", "dog", "dog", "id 1 (verdict: cat; the trusted file: dog)"),
        ("cat", "dog", None, "dog", "id 1 (verdict: cat; t.csv: dog)"),
        ("owl", "dog", None, "dog", "id 1 (verdict: owl; t.csv: dog)"),
        ("owl", "cat", "dog", "dog", "id 1 (verdict: owl; the trusted file: dog)"),
        (None, "cat", "cat", "cat", "id 1 (verdict: wrong but unknown; the trusted file: cat)"),
        (None, "cat", "dog", "dog", None),
        ("dog", "dog", "dog", "dog", None),
        ("dog", "cat", None, "dog", None),
    ],
)
def test_a_verdict_never_undoes_a_later_correction(tmp_path, verdict, current, trusted, expected, conflict):
    table = pl.DataFrame({"id": [1, 2, 3], "x": [4, 9, 5], "y": ["cat", "dog", "cat"]})
    review = ReviewedFile(tmp_path, table, id="id").record_verdicts({0: verdict})
    if trusted:
        (tmp_path / "ok.csv").write_text(f"id,y\n1,{trusted}\n")
        review.settings = replace(review.settings, trusted=tmp_path / "ok.csv")
    assert review.apply_to(table.with_columns(y=pl.Series([current, "dog", "cat"])))["y"][0] == expected
    assert review.decision_counts.conflicts == ((conflict,) if conflict else ())
    assert not conflict or conflict in review.decision_counts.notes[0]


@pytest.mark.parametrize(("name", "rows"), [("t.csv", 149), ("t.xlsx", 150)])
def test_excluded_row_is_omitted_from_the_counts_and_the_corrected_file(
    run_duti, small_table, tmp_path, name, rows
):
    small_table.to_pandas().to_excel("t.xlsx", index=False)
    run_duti(f"check {name} --label y --id id")
    workspace = Workspace.open(tmp_path / "duti-out")
    record_decision(workspace.store, workspace.load_table(), "exclude", [3], [None])
    assert "149 labels" in run_duti(f"check {name} --label y --id id")
    found = pl.read_csv("duti-out/findings.csv").row(by_predicate=pl.col("id") == 4, named=True)
    assert (found["flagged"], found["probability"], found["suggested_label"]) == (False, 0, None)

    run_duti(f"apply duti-out --out fixed-{name}")
    fixed = pl.read_csv("fixed-t.csv") if name == "t.csv" else pl.read_excel("fixed-t.xlsx")
    assert fixed.height == rows and fixed.drop_nulls().equals(small_table.filter(pl.col("id") != 4))
    assert "does not belong" in pl.read_csv("fixed-t.changes.csv")["why"].item()


def test_verdict_stays_on_its_column_when_two_names_differ_only_in_case(tmp_path):
    path = tmp_path / "t.csv"
    pl.DataFrame({"id": range(40), "grade": [*"ab"] * 20, "Grade": [*"aabb"] * 10}).write_csv(path)
    first, second = (Workspace(tmp_path, Settings(path, label, id="id")) for label in ("grade", "Grade"))
    record_decision(first.store, first.load_table(), "verdict", [0], ["b"])
    rows = [load_decisions(each.load_table(), each.store)[0].rows.tolist() for each in (first, second)]
    assert rows == [[0], []]
