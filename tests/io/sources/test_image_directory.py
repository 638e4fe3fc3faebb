import numpy as np
import pytest

from duti.errors import DutiError
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate
from duti.io.readers import read_table
from duti.io.sources.image_directory import ImageDirectorySource


def write_files(directory, paths):
    """Write files that contain their own relative path."""
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(path)
    return directory


def read_files(directory):
    return {path.relative_to(directory).as_posix(): path.read_text() for path in directory.rglob("*.*")}


def read_directory(directory):
    return read_table(directory, ["label"], ReadOptions(), "")


@pytest.mark.parametrize(
    "rows",
    [
        [("cat/1.JPG", "cat"), ("dog/2021/1.png", "dog"), ("new.jpg", None)],
        [("car/a/1.jpg", "car"), ("train/a/1.jpg", "train"), ("valley/a/1.jpg", "valley")],
        [
            ("Training/cat/1.jpg", "cat", "train"),
            ("test/1.jpg", None, "test"),
            ("val2/dog/1.jpg", "dog", "val2"),
        ],
        [("holdout/cat/1.jpg", "cat", "holdout"), ("train/cat/1.jpg", "cat", "train")],
        [("train/cat/1.jpg", "cat", "train"), ("train/train/1.jpg", "train", "train")],
    ],
)
def test_layout_gives_labels_and_splits(tmp_path, rows):
    junk = [".DS_Store", "cat/Thumbs.db", "cat/._1.jpg", ".cache/cat/1.jpg", "__MACOSX/cat/1.jpg"]
    raw_table = read_directory(write_files(tmp_path, [*junk, *(row[0] for row in rows)]))
    assert raw_table.frame.rows() == rows and not raw_table.notes


def test_links_are_followed_except_in_a_cycle(tmp_path):
    write_files(tmp_path, ["photos/cat/1.jpg", "store/2.jpg"])
    (tmp_path / "photos/dog").symlink_to(tmp_path / "store")
    (tmp_path / "photos/cat/loop").symlink_to(tmp_path / "photos")
    assert read_directory(tmp_path / "photos").frame["path"].to_list() == ["cat/1.jpg", "dog/2.jpg"]


@pytest.mark.parametrize(
    "paths, expected",
    [
        (["cat/1.jpg", "dog/1.jpg", "labels.csv"], True),
        (["images/1.jpg", "part-0.jsonl"], False),
        (["cat/1.jpg", "dog/1.jpg", "day=1/part.0.parquet"], False),
    ],
)
def test_tables_beside_images_keep_their_source(tmp_path, paths, expected):
    assert ImageDirectorySource.can_open(write_files(tmp_path, paths)) == expected


def test_images_without_classes_are_rejected(tmp_path):
    with pytest.raises(DutiError, match="subdirectory for each class"):
        read_directory(write_files(tmp_path, ["1.jpg", "2.jpg"]))


def test_copy_moves_relabeled_images_without_collisions(tmp_path):
    paths = [
        "bird/1.jpg",
        "cat/1.jpg",
        "cat/2.jpg",
        "cat/old/3.jpg",
        "dog/1-from-cat.jpg",
        "dog/1.JPG",
        "notes.txt",
    ]
    raw_table = read_directory(write_files(tmp_path / "photos", paths))
    update = ColumnUpdate(1, np.array([0, 1, 3]), ["dog", "dog", None])
    raw_table.write_updated_copy(tmp_path / "fixed", [update], np.array([2]))
    assert read_files(tmp_path / "fixed") == {
        "dog/1-from-bird.jpg": "bird/1.jpg",
        "dog/1-from-cat-2.jpg": "cat/1.jpg",
        "3.jpg": "cat/old/3.jpg",
        **{path: path for path in paths[4:]},
    }
    assert read_files(tmp_path / "photos") == {path: path for path in paths}


def test_class_cannot_leave_the_output_directory(tmp_path):
    raw_table = read_directory(write_files(tmp_path / "photos", ["cat/1.jpg"]))
    with pytest.raises(DutiError, match="cannot be the name of a directory"):
        raw_table.write_updated_copy(
            tmp_path / "fixed", [ColumnUpdate(1, np.array([0]), ["../x"])], np.array([])
        )
