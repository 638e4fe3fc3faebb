import numpy as np
import pandas as pd
import pytest

from duti import DutiError
from duti.data.table import load_table

X = np.random.default_rng(0).uniform(20, 80, 300).round(1)


def decode_trusted_labels(given, true, rows=slice(40), **options):
    """Return the labels that `true[rows]`, given as trusted rows, would write into the table."""
    train = pd.DataFrame({"id": range(300), "x": X, "y": given})
    dataset = load_table(train, "y", train.assign(y=true)[["id", "y"]][rows], id="id", **options).dataset
    return dataset.decode_labels(dataset.trusted.labels).tolist()


def make_classes(low, high):
    return np.where(X > 50, high, low)


@pytest.mark.parametrize(
    ("given", "true"),
    [
        (("no", "yes"), (0, 1)),
        (("N", "Y"), ("false", "true")),
        ((0, 1), ("No", "Yes")),
        (("card_lost", "top-up"), ("Card lost", "top up")),
        (("no", "yes"), ("0.000", "1.000")),
        (
            (np.datetime64("2024-01-01", "ms"), np.datetime64("2024-06-01", "ms")),
            ("2024-01-01", "2024-06-01"),
        ),
    ],
)
def test_equivalent_spelling_matches_its_class(given, true):
    assert decode_trusted_labels(make_classes(*given), make_classes(*true)) == decode_trusted_labels(
        make_classes(*given), make_classes(*given)
    )


def decode_respelled_label(high, spelling):
    """Return the class matched to one verified row of class `high` that is written as `spelling`."""
    given = np.where(X < 35, "other", make_classes("no", high)).astype(object)
    true, row = given.copy(), int(np.argmax(X > 50))
    true[row] = spelling
    return decode_trusted_labels(given, true)[row]


@pytest.mark.parametrize(
    ("high", "spelling"),
    [("not spam", "NotSpam"), ("class1", "Class 1"), (">50K", "> 50K"), ("6-10", "6 - 10"), ("a", "a\u200b")],
)
def test_different_spacing_matches_its_class(high, spelling):
    assert decode_respelled_label(high, spelling) == high


PERCENTS, FRACTIONS = [f"{x}%" for x in X], (X / 100).round(3)


@pytest.mark.parametrize(
    ("given", "true", "expected"),
    [(FRACTIONS, PERCENTS, FRACTIONS), (PERCENTS, FRACTIONS, X), (X, PERCENTS, X), (PERCENTS, X, X)],
)
def test_percentages_match_fractions_or_percentages(given, true, expected):
    assert decode_trusted_labels(given, true) == expected[:40].tolist()


def test_ambiguous_percentage_is_rejected():
    with pytest.raises(DutiError, match="whether 1% is"):
        decode_trusted_labels(np.r_[0.005, FRACTIONS[1:]], ["0.5%"] * 300, slice(1))


@pytest.fixture
def file_corrector(tmp_path):
    """A function that verifies `rows`, writes the corrected file and returns its labels."""

    def write(given, true, rows, change_all_rows=False):
        pd.DataFrame({"x": X, "y": given}).to_parquet(train := tmp_path / "train.parquet")
        table = load_table(train, "y").with_verified_labels(rows, true[rows])
        rows = np.arange(300) if change_all_rows else rows
        table.write_corrected(tmp_path / "fixed.parquet", rows, true[rows], ["verdict"] * len(rows))
        return pd.read_parquet(tmp_path / "fixed.parquet")["y"].to_numpy()

    return write


@pytest.mark.parametrize(("true", "count"), [(X * 1000, 1), (X / 100, 3), (X * 1.8 + 32, 10), (X / 2.2, 20)])
def test_mixed_units_in_corrected_file_are_rejected(file_corrector, true, count):
    with pytest.raises(DutiError, match="another unit"):
        file_corrector(X, true, np.arange(count))


def test_mixed_units_in_corrected_frame_are_rejected():
    rows = np.arange(10)
    table = load_table(pd.DataFrame({"x": X, "y": X}), "y").with_verified_labels(rows, 1000 * X[rows])
    with pytest.raises(DutiError, match="another unit"):
        table.build_corrected(rows, 1000 * X[rows])


def test_unit_conversion_of_all_rows_is_accepted(file_corrector):
    assert np.allclose(file_corrector(X * 1000, X, np.arange(20), change_all_rows=True), X)


@pytest.mark.parametrize("is_corrupted", [X > 70, np.arange(300) % 10 == 0, np.arange(300) % 10 < 4])
@pytest.mark.parametrize("factor", [100, 0.001, 2.2, 0.7])
def test_verified_rows_may_all_come_from_a_bug(file_corrector, is_corrupted, factor):
    rows = np.flatnonzero(is_corrupted)[:30]
    assert file_corrector(np.where(is_corrupted, X * factor, X), X, rows)[rows].tolist() == X[rows].tolist()
