import numpy as np
import pandas as pd
import pytest

from duti import DutiError
from duti.data.table import load_table


def load_extra_column(frame, values, name="extra", label="label"):
    """Load `frame` with an added column; return that column (None if excluded) and the notes."""
    dataset = load_table(frame.assign(**{name: values}), label, id="id").dataset
    return next((column for column in dataset.columns if column.name == name), None), " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "3", "4", "5+"], "category"),
        (["01234", "99501", "00501", "10001", "01234"], "category"),
        ([True, False, None, True, True], "category"),
        (["1.5", "n/a", "", "2", "-"], "number"),
        (["2024-01-31", "", "2024-02-01", "1999-12-31", "NA"], "date"),
        ([[1, 2], [3, 4.5], None, [0, 0], [1, 1]], "vector"),
        (["[1, 2]", "[3, 4.5]", None, "[0, 0]", "[1, 1]"], "vector"),
    ],
)
def test_column_kind_is_inferred(pets, cells, kind):
    assert load_extra_column(pets, cells * 40)[0].kind == kind


def test_sentences_are_text(pets):
    assert load_extra_column(pets, [f"seen by vet {number}" for number in range(200)])[0].kind == "text"


@pytest.mark.parametrize(("unparsed", "count"), [(np.inf, 3), ("about 5", 1), ("pending", 90)])
def test_unparsed_cells_in_numeric_column_become_missing_with_a_note(pets, unparsed, count):
    column, notes = load_extra_column(pets, [unparsed] * count + pets["price"][count:].tolist())
    assert np.isnan(column.values).sum() == count and f"Treated {count} cell" in notes


def test_single_letters_keep_their_case_in_a_category(pets):
    assert load_extra_column(pets, ["a"] * 197 + ["A", "b", "A"])[0].levels == ("A", "a", "b")


@pytest.mark.parametrize(
    "make_values",
    [
        lambda pets: 7,
        lambda pets: None,
        lambda pets: pets["label"].str.upper(),
        lambda pets: (pets["label"] == "dog") * 10,
        lambda pets: "ticket-" + pets["id"],
        lambda pets: [[{"a": 1}]] * 200,
    ],
)
def test_constants_identifiers_and_label_copies_are_excluded(pets, make_values):
    column, notes = load_extra_column(pets, make_values(pets))
    assert column is None and "Left out column 'extra'" in notes


def test_rescaled_copy_of_regression_target_is_excluded(pets):
    assert load_extra_column(pets, np.log(pets["weight"]), label="weight")[0] is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(200)),
        ("n", [f"{number:05}" for number in range(200)]),
        ("n", np.delete(np.arange(210), np.arange(0, 200, 20))),
        ("customerId", np.arange(200) ** 2),
    ],
)
def test_row_number_is_not_predictive(pets, name, values):
    column, notes = load_extra_column(pets.sort_values("label"), values, name)
    assert not column.predictive and "only to find patterns" in notes


def test_informative_increasing_column_stays_predictive(pets):
    assert load_extra_column(pets, np.arange(1800, 2000), "year")[0].predictive
    trend = pets.assign(level=np.arange(200) + 20 * np.sin(np.arange(200)))
    assert load_extra_column(trend, np.arange(200), "n", label="level")[0].predictive


@pytest.mark.parametrize("only", [np.arange(50), np.arange(50) // 25])
def test_only_feature_stays_predictive(only):
    (column,) = load_table(pd.DataFrame({"row": only, "y": ["a"] * 25 + ["b"] * 25}), "y").dataset.columns
    assert column.predictive


def test_table_without_features_is_rejected(pets):
    with pytest.raises(DutiError, match="can serve as a feature"):
        load_table(pets, "label", id="id", ignore=["weight", "Price", "born", "town"])


def test_image_paths_are_resolved_and_embeddings_are_features(tmp_path, write_file):
    image = write_file(b"", "cat 1.png")
    np.save(tmp_path / "vectors.npy", np.eye(3))
    train = write_file("photo,y\ncat 1.png,cat\ngone.jpg,dog\n,cat\n")
    table = load_table(train, "y", embeddings=tmp_path / "vectors.npy")
    assert [table.find_image(row, "photo") for row in range(3)] == [image, None, None]
    assert table.image_columns == ("photo",) and [c.kind for c in table.dataset.columns] == ["vector"]


def test_embeddings_cover_training_rows_and_then_outside_rows(pets):
    vectors = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    table = load_table(pets[:190], "label", pets[185:], id="id", embeddings=vectors)
    assert np.array_equal(table.dataset.columns[-1].values, vectors)
    with pytest.raises(DutiError, match="10 outside trusted rows"):
        load_table(pets[:190], "label", pets[185:], id="id", embeddings=vectors[:190])
