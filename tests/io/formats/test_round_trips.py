"""For generated files of each format: applying changes alters those cells, and nothing else."""

import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duti import DutiError
from duti.data.table import load_table
from duti.io.options import ReadOptions

SEEDED = settings(max_examples=100, derandomize=True, database=None, deadline=None)

ROW_COUNT = 6
X = [0.5, 7.25, 2.5, 9.75, 1.25, 4.5]
CLASS_INDICES = [0, 1, 2, 1, 0, 2]  # each row's class
# Each changed row takes the label of one of the first three rows, or None.
CHANGES = st.dictionaries(st.integers(0, ROW_COUNT - 1), st.sampled_from([0, 1, 2, None]), max_size=3)
TEXTS = st.text(",;\"'<&{}[]\\ \naé猫", min_size=1, max_size=6)
TIMES = st.datetimes(datetime(1901, 1, 1)).map(lambda time: time.replace(microsecond=0))


def nullable_columns(values):
    return st.lists(st.none() | values, min_size=ROW_COUNT, max_size=ROW_COUNT)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def apply_changes(path, changes):
    """Write the corrected file. Return its path and the expected class index of each row."""
    table = load_table(path, "y", task="classification", options=ReadOptions(missing=()))
    labels = [float("nan") if row is None else table.dataset.given[row] for row in changes.values()]
    table.write_corrected(
        output_path := path.with_stem("fixed"), list(changes), labels, ["verdict"] * len(labels)
    )
    return output_path, [changes.get(row, class_index) for row, class_index in enumerate(CLASS_INDICES)]


def to_labels(classes, class_indices):
    return [None if class_index is None else classes[class_index] for class_index in class_indices]


@SEEDED
@given(
    changes=CHANGES,
    classes=st.sampled_from([("a", "b, c", "é"), (1, 2, 30), (1, "two", 2.5)]),
    other=nullable_columns(TEXTS | st.integers() | st.booleans()),
    dialect=st.sampled_from(["excel", "excel-tab"]),
)
def test_delimited_copy_differs_only_in_labels(directory, changes, classes, other, dialect):
    def serialize(class_indices):
        rows = [("other", "y", "x"), *zip(other, to_labels(classes, class_indices), X, strict=True)]
        csv.writer(file := io.StringIO(), dialect).writerows(rows)
        return file.getvalue().encode()

    (path := directory / "train.csv").write_bytes(serialize(CLASS_INDICES))
    output_path, class_indices = apply_changes(path, changes)
    actual, expected = (
        io.StringIO(text.decode(), newline="")
        for text in (output_path.read_bytes(), serialize(class_indices))
    )
    assert list(csv.reader(actual, dialect)) == list(csv.reader(expected, dialect))
    assert changes or output_path.read_bytes() == serialize(CLASS_INDICES)


@SEEDED
@given(
    changes=CHANGES,
    classes=st.sampled_from([("a", 'b "c"', "é"), (1, 2, 30), (1, "two", 2.5), (True, False, "maybe")]),
    other=nullable_columns(
        st.recursive(
            TEXTS | st.integers() | st.floats(),
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
            max_leaves=4,
        )
    ),
    indent=st.sampled_from([None, 2]),
)
def test_json_copy_differs_only_in_labels(directory, changes, classes, other, indent):
    def serialize(class_indices):
        cells = zip(other, to_labels(classes, class_indices), X, strict=True)
        rows = [dict(zip(("other", "y", "x"), row, strict=True)) for row in cells]
        lines = [json.dumps(part, indent=indent, ensure_ascii=False) for part in ([rows] if indent else rows)]
        return "\r\n".join(lines).encode()

    (path := directory / "train.json").write_bytes(serialize(CLASS_INDICES))
    output_path, class_indices = apply_changes(path, changes)
    assert output_path.read_bytes() == serialize(class_indices)


ARROW_CLASSES = [
    pa.array(["a", "b", "é"]),
    pa.array(["a", "b", "c"]).dictionary_encode(),
    pa.array([b"a", b"b", b"\xff"]),
    pa.array([1, 2, 30], pa.uint8()),
    pa.array([0.1, 0.2, 0.3], pa.float32()),
    pa.array(map(Decimal, ["0.50", "1.25", "2.00"]), pa.decimal256(50, 2)),
    pa.array([date(2020, 1, 1), date(2021, 1, 1), date(9999, 12, 31)]),
    pa.array([1, 2, 3], pa.time32("ms")),
]
ARROW_VALUES = [
    (pa.timestamp("us"), st.datetimes()),
    (pa.timestamp("us", "+05:30"), TIMES.filter(lambda time: time.year < 9999)),
    (pa.list_(pa.timestamp("us")), st.lists(st.datetimes(), max_size=2)),
    (pa.timestamp("ns"), st.integers(-(2**62), 2**62)),
    (pa.decimal128(9, 2), st.decimals(-100, 100, places=2)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.large_string(), TEXTS),
    (pa.map_(pa.string(), pa.int8()), st.dictionaries(TEXTS, st.integers(0, 9), max_size=2)),
]


@SEEDED
@given(
    changes=CHANGES,
    classes=st.sampled_from(ARROW_CLASSES),
    other=st.one_of(
        nullable_columns(values).map(lambda v, t=type_: pa.array(v, t)) for type_, values in ARROW_VALUES
    ),
    options=st.fixed_dictionaries(
        {
            "use_deprecated_int96_timestamps": st.booleans(),
            "store_schema": st.booleans(),
            "store_decimal_as_integer": st.booleans(),
            "use_compliant_nested_type": st.booleans(),
            "write_time_adjusted_to_utc": st.booleans(),
            "compression": st.sampled_from(["none", "snappy", "zstd", "lz4"]),
            "row_group_size": st.integers(2, ROW_COUNT),
        }
    ),
)
def test_parquet_copy_differs_only_in_labels(directory, changes, classes, other, options):
    def serialize(class_indices, name):
        table = pa.table({"other": other, "y": classes.take(pa.array(class_indices, pa.int8())), "x": X})
        pq.write_table(table, directory / name, **options)
        return directory / name

    def read_contents(path):
        tables = [pq.read_table(path, coerce_int96_timestamp_unit=unit) for unit in ("ns", "ms")]
        file = pq.read_metadata(path)
        return (
            [t.drop_columns("y") for t in tables],
            tables[0]["y"].to_pylist(),
            file.schema,
            file.metadata,
            file.num_row_groups,
        )

    output_path, class_indices = apply_changes(serialize(CLASS_INDICES, "train.parquet"), changes)
    assert read_contents(output_path) == read_contents(serialize(class_indices, "expected.parquet"))


@settings(SEEDED, max_examples=60)
@given(
    changes=CHANGES,
    classes=st.sampled_from(
        [
            ("a", "<b> & c", "007"),
            (1, 2, 30),
            (1, "two", 2.5),
            (True, False, "maybe"),
            (datetime(2024, 1, 1), datetime(2024, 6, 1), datetime(2024, 6, 1, 12, 30)),
            (datetime(2024, 1, 1), datetime(2024, 6, 1), "never"),
        ]
    ),
    other=nullable_columns(TEXTS | st.integers(-9, 9) | st.booleans() | TIMES | st.just("=C2*2")),
    uses_1904_epoch=st.booleans(),
    iso_dates=st.booleans(),
)
def test_workbook_copy_differs_only_in_labels(directory, changes, classes, other, uses_1904_epoch, iso_dates):
    def serialize(class_indices, name):
        workbook = openpyxl.Workbook(iso_dates=iso_dates)
        workbook.epoch = datetime(1904, 1, 1) if uses_1904_epoch else workbook.epoch
        for row in [("other", "y", "x"), *zip(other, to_labels(classes, class_indices), X, strict=True)]:
            workbook.active.append(row)
        workbook.save(directory / name)
        return directory / name

    def read_contents(path):
        return [
            [(cell.value, type(cell.value)) for cell in row] for row in openpyxl.load_workbook(path).active
        ]

    output_path, class_indices = apply_changes(serialize(CLASS_INDICES, "train.xlsx"), changes)
    assert read_contents(output_path) == read_contents(serialize(class_indices, "expected.xlsx"))


@SEEDED
@given(
    texts=st.lists(st.text(",;\t|\"\r\n '=aé猫", max_size=6), min_size=3, max_size=6),
    new_label=st.text(',;"\n a=é', max_size=4).map("n{}w".format),
    position=st.integers(0, 2),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "A title\n\n"]),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    data=st.data(),
)
def test_csv_round_trip_is_byte_exact(directory, texts, new_label, position, encoding, title, dialect, data):
    def serialize(labels):
        rows = [["x", "text"], *([f"{row}.50", text] for row, text in enumerate(texts))]
        file = io.StringIO()
        for row, label in zip(rows, ["y", *labels], strict=True):
            # Before Python 3.13, a line break is quoted only if it is in the line end.
            csv.writer(line := io.StringIO(), **dialect | {"lineterminator": "\r\n"}).writerow(
                [*row[:position], label, *row[position:]]
            )
            file.write(line.getvalue()[:-2] + dialect["lineterminator"])
        return (title + file.getvalue()).encode(encoding)

    labels = ["cat", "dog", "dog"] * 2
    labels = labels[: len(texts)]
    (path := directory / "exact.csv").write_bytes(serialize(labels))
    table, codes = load_table(path, "y", options=ReadOptions(encoding=encoding)).encode_labels([new_label])
    assert [row["text"] for row in table.format_cells(range(len(texts)))] == texts
    labels[row := data.draw(st.integers(0, len(texts) - 1))] = new_label
    table.write_corrected(directory / "fixed.csv", [row], codes, ["verdict"])
    assert (directory / "fixed.csv").read_bytes() == serialize(labels)


@pytest.mark.parametrize("extension", ["parquet", "xlsx"])
def test_corrupt_byte_is_read_or_raises_duti_error(pets, tmp_path, extension):
    path, rng = tmp_path / f"train.{extension}", np.random.default_rng(0)
    (pets[:20].to_parquet if extension == "parquet" else pets[:20].to_excel)(path)
    content, error_count = path.read_bytes(), 0
    for position in rng.choice(len(content), 150):
        path.write_bytes(content[:position] + rng.bytes(1) + content[position + 1 :])
        try:
            load_table(path, "label").write_corrected(path.with_stem("fixed"), [1], [0], ["verdict"])
        except DutiError:
            error_count += 1
    assert 0 < error_count < 150
