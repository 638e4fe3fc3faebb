"""Label Studio's JSON, CSV and JSON-MIN exports of one project give the same labels."""

import json

import numpy as np
import polars as pl
import pytest

from duti.data.table import load_table
from duti.io.options import ReadOptions
from duti.label_types.tags.table import load_tags
from duti.label_types.votes.loading import load_votes

EXTENSIONS = ["json", "csv", "min.json"]
ANSWERS = {  # by the type of the control: the values of its results, and the labels that they stand for
    "choices": ([["-1"], ["=a"], ["b"]], ["-1", "=a", "b"]),
    "rating": ([1, 3, 5], [1, 3, 5]),
    "taxonomy": ([[["pet", "cat"]], [["pet", "dog"]], [["wild"]]], ["pet / cat", "pet / dog", "wild"]),
}


def flatten_result(control_type, value):
    """Return a flat export's cell: one choice as text, several in an object, any other result in a list."""
    if control_type != "choices":
        return [{control_type: value}]
    return None if not value else value[0] if len(value) == 1 else {control_type: value}


def write_export(directory, extension, control_type, values, annotator_count=1):
    """Write 30 tasks that cycle through `values`, and then one task without an annotation."""
    tasks, rows = [], []
    for number in range(31):
        data, value = {"key": f"k{number}", "size": number * 7 % 11}, values[number % len(values)]
        result = (
            [{"from_name": "answer", "type": control_type, "value": {control_type: value}}] if value else []
        )
        annotators = range(1, annotator_count + 1) if number < 30 else ()
        tasks.append(
            {
                "id": number,
                "data": data,
                "annotations": [
                    {"completed_by": annotator_id, "result": result} for annotator_id in annotators
                ],
            }
        )
        row = {**data, "id": number, "annotator": None, "annotation_id": None, "lead_time": None}
        answer = {"answer": flatten_result(control_type, value)} if value else {}
        rows += [
            row | answer | {"annotator": annotator_id, "annotation_id": 9 * number + annotator_id}
            for annotator_id in annotators
        ] or [row]
    path = directory / f"export.{extension}"
    if extension == "csv":
        for row in (row for row in rows if "answer" in row):
            cell = row["answer"] if isinstance(row["answer"], str) else json.dumps(row["answer"])
            row["answer"] = "'" * cell.startswith(("-", "=")) + cell
        pl.DataFrame(rows).write_csv(path)
    else:
        path.write_text(json.dumps(tasks if extension == "json" else rows))
    return path


def get_labels(table, codes=None):
    return table.dataset.decode_labels(table.dataset.given if codes is None else codes).tolist()


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("control_type", ANSWERS)
def test_votes_include_unannotated_task(tmp_path, control_type, extension):
    values, labels = ANSWERS[control_type]
    annotator, id = ("completed_by", None) if extension == "json" else ("annotator", "id")
    export = write_export(tmp_path, extension, control_type, values, annotator_count=2)
    table, ballot = load_votes(
        export, "answer", None, annotator, id=id, options=ReadOptions(missing=()), task="classification"
    )
    assert get_labels(table, table.dataset.given[ballot.first_rows]) == [*labels * 10, None]


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    ("control_type", "classes"),
    [
        *((control_type, labels) for control_type, (_, labels) in ANSWERS.items()),
        ("taxonomy", ["cat", "dog", "wild"]),
    ],
)
def test_trusted_answers_match_classes(tmp_path, control_type, classes, extension):
    train = pl.DataFrame(
        {"key": [f"k{n}" for n in range(33)], "size": np.arange(33) * 7 % 11, "answer": classes * 11}
    )
    table = load_table(
        train,
        "answer",
        write_export(tmp_path, extension, control_type, ANSWERS[control_type][0]),
        id="key",
        task="classification",
    )
    assert get_labels(table, table.dataset.trusted.labels) == classes * 10


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
@pytest.mark.parametrize("control_type", ["rating", "taxonomy"])
def test_corrected_flat_export_keeps_answer_json(tmp_path, control_type, extension):
    values, labels = ANSWERS[control_type]
    table = load_table(write_export(tmp_path, extension, control_type, values), "answer", id="id")
    table.write_corrected(
        output_path := tmp_path / f"fixed.{extension}", [0], table.encode_labels(labels[1:2])[1], ["verdict"]
    )
    if extension == "csv":
        assert json.loads(pl.read_csv(output_path)["answer"][0]) == [{control_type: values[1]}]
    else:
        assert json.loads(output_path.read_text())[0]["answer"] == [{control_type: values[1]}]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_multiple_choices_are_read_as_tags(tmp_path, extension):
    tag_sets = [["food, drink"], ["arts", "sport"], []]
    export = write_export(tmp_path, extension, "choices", tag_sets)
    table = load_tags(export, ["answer"], export, id="key", options=ReadOptions())
    assert [table.codec.parse_tags(label) for label in get_labels(table)[:30]] == tag_sets * 10
    assert np.isnan(table.dataset.given[30:]).all()
    assert table.dataset.trusted.labels.tolist() == table.dataset.given[:30].tolist()
    labels = np.r_[table.dataset.given[[1, 2, 0]], np.nan]
    table.write_corrected(
        output_path := tmp_path / f"fixed.{extension}", np.arange(4), labels, ["verdict"] * 4
    )
    reread = load_tags(output_path, ["answer"], None, id="key", options=ReadOptions())
    by_key = dict(zip(reread.dataset.ids, get_labels(reread), strict=True))
    assert [by_key.get(f"k{number}") for number in range(4)] == get_labels(table, labels)
    if extension == "min.json":
        assert [row["answer"] for row in json.loads(output_path.read_text())[:3:2]] == [
            {"choices": tag_sets[1]},
            "food, drink",
        ]


@pytest.mark.parametrize("control_type", ANSWERS)
def test_corrected_json_export_has_new_answers(tmp_path, control_type):
    values, labels = ANSWERS[control_type]
    export = write_export(tmp_path, "json", control_type, values)
    table, output_path = load_table(export, "answer", id="key"), tmp_path / "fixed.json"
    table.write_corrected(
        output_path, [0, 1, 2], table.encode_labels([labels[1], None, None])[1], ["verdict"] * 3, [2]
    )
    expected = json.loads(export.read_text())
    expected[0]["annotations"], expected[1]["annotations"] = expected[1]["annotations"], []
    del expected[2]
    assert json.loads(output_path.read_text()) == expected
