"""Properties of `duti.debug` that hold for any table."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import duti

SIZES = (2, 3, 4, 6, 11, 25, 60, 210)
WORDS = ["the", "parcel", "came", "late", "early", "broken", "fine", "and", "cheap", "again"]
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "huge": lambda rng, n: rng.normal(size=n) * 1e300,
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-300,
    "one outlier": lambda rng, n: np.r_[1e30, rng.normal(size=n - 1)],
    "infinite": lambda rng, n: np.where(rng.random(n) < 0.3, np.inf, rng.normal(size=n)),
    "partly missing": lambda rng, n: np.where(rng.random(n) < 0.6, np.nan, rng.normal(size=n)),
    "missing": lambda rng, n: np.full(n, np.nan),
    "constant": lambda rng, n: np.ones(n),
    "increasing": lambda rng, n: np.arange(n),
    "codes": lambda rng, n: rng.integers(4, size=n),
    "flag": lambda rng, n: rng.random(n) < 0.2,
    "category": lambda rng, n: rng.choice(np.array(["p", "q", "r", None]), n),
    "names": lambda rng, n: [f"n{code}" for code in rng.integers(n, size=n)],
    "date": lambda rng, n: np.datetime64("2024-01-01") + rng.integers(400, size=n),
    "text": lambda rng, n: [" ".join(rng.choice(WORDS, rng.integers(9))) for _ in range(n)],
    "unshared text": lambda rng, n: [" ".join(f"w{row}x{k}"[::-1] for k in range(6)) for row in range(n)],
}
CLASSES = {
    "two": lambda rng, n: rng.choice(["no", "yes"], n),
    "five": lambda rng, n: rng.integers(-1, 4, n),
    "one": lambda rng, n: np.full(n, "same"),
    "one rare": lambda rng, n: np.where(np.arange(n) == 1, "rare", "usual"),
    "many": lambda rng, n: rng.integers(max(n // 3, 2), size=n),
    "partly missing classes": lambda rng, n: rng.choice(np.array(["no", "yes", None]), n),
}
VALUES = {
    name: COLUMNS[name] for name in ("normal", "huge", "tiny", "one outlier", "partly missing", "constant")
} | {
    "counts": lambda rng, n: rng.poisson(2, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.15) * rng.lognormal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 4, n),
    "far from zero": lambda rng, n: 1e12 + rng.normal(size=n),
    "two values": lambda rng, n: rng.choice([0.5, 2.5], n),
}
TRUSTED = ("none", "outside", "agreeing", "disagreeing", "unknown", "weighted", "every row")


@dataclass(frozen=True)
class Case:
    size: int
    columns: list[str]
    labels: str
    trusted: str
    count: int
    seed: int
    method: str = "auto"

    def build_tables(self) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        rng, size = np.random.default_rng(self.seed), self.size + self.count
        table = pd.DataFrame({f"c{k}": COLUMNS[kind](rng, size) for k, kind in enumerate(self.columns)})
        table = table.assign(id=np.arange(size), y=(CLASSES | VALUES)[self.labels](rng, size))
        train = table[: self.size]
        verified = train[["id", "y"]][: self.count]
        disagreeing = verified.assign(y=table["y"].to_numpy()[-len(verified) :])
        return train, {
            "none": None,
            "outside": table[self.size :],
            "agreeing": verified,
            "disagreeing": disagreeing,
            "unknown": verified.assign(y=duti.WRONG),
            "weighted": disagreeing.assign(confidence=rng.choice([1e-9, 1, 1e9], len(disagreeing))),
            "every row": train[["id", "y"]],
        }[self.trusted]

    def check(self) -> None:
        train, trusted = self.build_tables()
        task = "classification" if self.labels in CLASSES else "regression"
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                result = duti.debug(train, "y", trusted, id="id", task=task, method=self.method)
            except duti.DutiError as error:
                assert not is_usable(train, trusted), f"a usable table was rejected: {error}"
                assert str(error).endswith((".", "?"))
                return
        assert pd.concat([train, trusted])["y"].nunique() > 1, "one label was accepted"
        assert_valid(result, train, trusted)


def is_usable(train, trusted):
    """Return whether `train` has two labels, and a varying numeric or date feature that is always finite.

    Other tables may be rejected, for example because an outside trusted row has no feature at all.
    """
    features = train.drop(columns=["id", "y"]).select_dtypes(["number", "bool", "datetime"])
    tables = [train] if trusted is None else [train, trusted]
    return train["y"].nunique() > 1 and any(
        train[name].nunique() > 1 and all(np.isfinite(table[name]).all() for table in tables if name in table)
        for name in features
        if (train[name] != train["id"]).any()  # a row counter is no feature
    )


def assert_valid(result, train, trusted):
    probability, labels = result.probability, train["y"].to_numpy()
    assert ((probability >= 0) & (probability <= 1)).all(), "probabilities"
    assert sorted(result.rank) == list(range(1, len(train) + 1)), "ranks"
    assert (np.diff(probability[np.argsort(result.rank)]) <= 0).all(), "order"
    assert (result.suggested != labels)[result.flagged].all(), "a flag without a fix"
    assert np.isfinite(result.findings.suggested).all(), "suggestions"
    assert not (probability + result.flagged)[pd.isna(labels)].any(), "rows without a label"
    assert all(len(pattern.rows) for pattern in result.patterns), "an empty pattern"
    if trusted is not None:
        verified = trusted[(trusted["id"] < len(train)) & trusted["y"].notna() & (trusted["y"] != duti.WRONG)]
        assert list(result.suggested[verified["id"]]) == list(verified["y"]), "verified rows"
    assert 0 <= result.wrong.low <= result.wrong.high <= len(train), "interval"


def configure_examples(example_count):
    return settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def build_case_strategy(labels, method="auto"):
    return st.builds(
        Case,
        size=st.sampled_from(SIZES),
        columns=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=3),
        labels=st.sampled_from(list(labels)),
        trusted=st.sampled_from(TRUSTED),
        count=st.sampled_from([1, 3, 20]),
        seed=st.integers(0, 999),
        method=st.just(method),
    )


@configure_examples(25)
@given(build_case_strategy(CLASSES))
@example(Case(25, ["normal"], "two", "agreeing", 20, 0))
def test_any_table_of_classes_gives_a_valid_result_or_an_error(case):
    case.check()


@configure_examples(25)
@given(build_case_strategy(VALUES))
@example(Case(25, ["normal"], "normal", "agreeing", 20, 0))
def test_any_table_of_values_gives_a_valid_result_or_an_error(case):
    case.check()


@configure_examples(10)
@given(build_case_strategy(CLASSES | VALUES, "paper"))
@example(Case(25, ["normal"], "two", "agreeing", 20, 0, "paper"))
def test_the_papers_method_gives_a_valid_result_or_an_error(case):
    case.check()


def make_separable_table():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=180)
    table = pd.DataFrame(rng.normal(size=(180, 3)) + 9 * np.eye(3)[kind], columns=["u", "v", "w"])
    is_wrong = np.arange(180) % 25 == 0
    return table.assign(shop=rng.choice(["p", "q"], 180), y=(kind + is_wrong) % 3), is_wrong


@configure_examples(5)
@given(order=st.permutations(["u", "v", "w", "shop", "y"]), names=st.permutations(["ash", "elm", "oak"]))
def test_column_order_and_class_names_do_not_change_what_is_flagged(order, names):
    table, is_wrong = make_separable_table()
    result = duti.debug(table.assign(y=np.array(names)[table["y"]])[order], "y")
    assert np.array_equal(result.flagged, is_wrong), result.probability[is_wrong]
