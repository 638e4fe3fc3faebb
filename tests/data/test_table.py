import pickle

import numpy as np
import pandas as pd
import pytest

from duti import DutiError
from duti.data.table import load_table


def test_schema_encodes_partition_consistently(pets):
    pets["price"] = pets["price"].map("${:,.2f}".format)
    table = pickle.loads(pickle.dumps(load_table(pets, "label", id="id")))
    rows = np.flatnonzero((pets["town"] == "Oslo") & (pets["label"] == "dog"))
    partition = pickle.loads(pickle.dumps(table.schema)).encode(pets.iloc[rows])
    assert partition.given.tolist() == [1] * len(rows) and partition.ids.tolist() == pets["id"][rows].tolist()
    for partition_column, full_column in zip(partition.columns, table.dataset.columns, strict=True):
        assert partition_column.levels == full_column.levels and np.array_equal(
            partition_column.values, full_column.values[rows]
        )
    assert table.schema.encode(pets[:0]).row_count == 0


def find_moved_rows(table, edited_table):
    return edited_table.find_rows(table.compute_row_keys(), table.key_basis).tolist()


@pytest.mark.parametrize("id", ["id", None])
def test_keys_follow_rows_through_an_edited_file(pets, write_file, id):
    table = load_table(write_file(pets.to_csv(index=False)), "label", id=id)
    pets.loc[1, "label"], pets.loc[2, "weight"] = "owl", 1.0
    edited = load_table(write_file(pets[:0:-1].to_csv(index=False, sep=";")), "label", id=id)
    assert find_moved_rows(table, edited)[:4] == [-1, 198, -1, 196]


@pytest.mark.parametrize(("before", "after"), [("id", "id"), (None, None), (None, "id")])
def test_keys_survive_new_column_and_new_id(pets, write_file, before, after):
    table = load_table(write_file(pets.to_csv(index=False)), "label", id=before)
    pets.loc[2, "weight"] = 1.0
    wider = pets.rename(columns={"town": "Town"}).assign(height=pets["weight"] % 3)
    edited = load_table(write_file(wider[::-1].to_csv(index=False)), "label", id=after)
    assert find_moved_rows(table, edited)[:4] == [199, 198, -1, 196]


@pytest.mark.parametrize("features", [{"x": [None, 5, None, 7]}, {"x": [1, 0, 3, 4], "X": [0, 1, 9, 2]}])
def test_similar_rows_have_distinct_keys(features):
    frame = pd.DataFrame({**features, "y": [None, None, None, "a"]})
    table = load_table(frame, "y", frame[3:].assign(y="b"))
    assert find_moved_rows(table, table) == [0, 1, 2, 3]
    assert find_moved_rows(table, load_table(frame[1:], "y", frame[3:].assign(y="b")))[1] == 0


def test_duplicate_rows_keep_their_labels_and_have_distinct_keys():
    frame = pd.DataFrame({"x": [1.5, 1.5, 1.5, 4], "y": ["a", "a", "b", "b"]})
    table = load_table(frame, "y")
    assert table.dataset.given.tolist() == [0, 0, 1, 1]
    assert find_moved_rows(table, load_table(frame.iloc[[3, 2, 0, 1]], "y")) == [2, 3, 1, 0]
    assert load_table(frame.iloc[[2, 0, 1, 3]], "y").find_rows(
        table.compute_row_keys([2]), table.key_basis
    ).tolist() == [0]


@pytest.mark.parametrize(
    ("cells", "value", "expected"),
    [
        (["1.200,50 €", "3,25 €", "17,00 €"], 12345.678, "12.345,68 €"),
        (['"$1,200"', '"$3.5"', '"$17"'], 2000.0, '"$2,000"'),
        (["12%", "3%", "17%"], 4.4, "4%"),
    ],
)
def test_new_number_uses_the_column_format(write_file, tmp_path, cells, value, expected):
    text = "x;y\r\n1;{}\r\n7;{}\r\n3;{}"
    table = load_table(write_file(text.format(*cells)), "y")
    table.write_corrected(tmp_path / "fixed.csv", [1], [value], ["flagged"])
    assert (tmp_path / "fixed.csv").read_bytes().decode() == text.format(cells[0], expected, cells[2])
    assert table.build_corrected([1], [value])["y"][1] == expected.strip('"')


def test_verified_number_is_not_rounded_and_is_logged(write_file, tmp_path):
    table = load_table(write_file("x,y\n1,10\n7,20\n3,40\n"), "y").with_verified_labels([1], [2.75])
    log = table.write_corrected(tmp_path / "fixed.csv", [1], [2.75], ["verdict"])
    assert log.write_csv() == "id,given_label,new_label,why\n1,20,2.75,verdict\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [("train.csv", "overwrite"), ("link.csv", "overwrite"), ("fixed.xlsx", "keeps the format")],
)
def test_output_path_with_input_file_or_other_format_is_rejected(write_file, tmp_path, name, message):
    (tmp_path / "link.csv").symlink_to(train := write_file("x,y\n1,a\n7,b\n"))
    with pytest.raises(DutiError, match=message):
        load_table(train, "y").write_corrected(tmp_path / name, [0], [1], ["verdict"])
    assert train.read_text() == "x,y\n1,a\n7,b\n"


def test_file_that_changed_since_it_was_read_is_not_corrected(write_file, tmp_path):
    table = load_table(write_file("x,y\n1,a\n7,b\n"), "y")
    write_file("x,y\n7,b\n1,a\n3,a\n")
    with pytest.raises(DutiError, match="has changed"):
        table.write_corrected(tmp_path / "fixed.csv", [0], [1], ["verdict"])


def test_date_that_is_the_id_is_a_feature_too():
    days = [f"2024-01-{day:02}" for day in range(1, 29)]
    frame = pd.DataFrame({"day": days, "rain": np.arange(28) % 5, "kind": ["a", "b"] * 14})
    assert {c.name: c.kind for c in load_table(frame, "kind", id="day").dataset.columns}["day"] == "date"
    assert [c.name for c in load_table(frame, "kind", id="day", ignore=["day"]).dataset.columns] == ["rain"]
