import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from duti import DutiError
from duti.cli.main import main
from duti.data.table import load_table
from duti.data.verdicts import add_verdicts
from duti.workspace.directory import LABEL_STUDIO_CONFIG_FILE, LABEL_STUDIO_TASKS_FILE


def run_export(out, *flags):
    assert main(["export", str(out), "--to", "label-studio", *flags]) == 0
    return json.loads((out / LABEL_STUDIO_TASKS_FILE).read_text()), ElementTree.parse(
        out / LABEL_STUDIO_CONFIG_FILE
    ).getroot()


def test_exported_suspects_round_trip_as_trusted_rows(checked_loans, tmp_path):
    tasks, config = run_export(tmp_path / "out")
    suggested = {
        task["data"]["row_id"]: task["predictions"][0]["result"][0]["value"]["choices"][0] for task in tasks
    }
    assert len(suggested) == len(tasks)
    for id in checked_loans.train["id"][80:].filter(
        (checked_loans.is_in_pattern | checked_loans.is_noise)[80:]
    ):
        assert suggested[id] == checked_loans.get_true_label(id)
    assert not set(checked_loans.trusted["id"]) & set(suggested)
    assert {build_choice.get("value") for build_choice in config.iter("Choice")} == {"approved", "denied"}
    variables = {tag.get("value")[1:] for tag in config if tag.get("value", "").startswith("$")}
    assert variables <= set(tasks[0]["data"])

    labeled_tasks = [
        {"id": number, "data": task["data"], "annotations": [{"result": task["predictions"][0]["result"]}]}
        for number, task in enumerate(tasks, 1)
    ]
    (tmp_path / "labelled.json").write_text(json.dumps(labeled_tasks))
    files = [tmp_path / "loans.csv", "--trusted", tmp_path / "labelled.json", "--out", tmp_path / "again"]
    assert main(["check", *map(str, files), "--label", "decision", "--id", "id"]) == 0
    assert json.loads((tmp_path / "again" / "summary.json").read_text())["trusted_rows"] == len(tasks)


def test_regression_export_uses_a_number_control(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 300)
    y = 3 * x + rng.normal(0, 0.1, 300) + 50 * (np.arange(300) % 50 == 0)
    pl.DataFrame({"x": x, "y": y}).write_csv(tmp_path / "t.csv")
    main(["check", str(tmp_path / "t.csv"), "--label", "y", "--out", str(tmp_path)])
    tasks, config = run_export(tmp_path, "--rows", "3")
    assert len(tasks) == 3
    answer = tasks[0]["predictions"][0]["result"][0]
    assert abs(answer["value"]["number"] - 3 * x[int(tasks[0]["data"]["row_id"])]) < 2
    assert config.find("Number").attrib == {"name": answer["from_name"], "toName": answer["to_name"]}


def build_choice(label, control="label"):
    return {"from_name": control, "to_name": "reason", "type": "choices", "value": {"choices": [label]}}


def save_answers(export_format, tasks, answers):
    """Export as Label Studio's converter does. An answer is a class or a number."""
    if export_format == "json":
        number = {"from_name": "label", "type": "number"}
        results = [
            build_choice(a) if isinstance(a, str) else number | {"value": {"number": a}} for a in answers
        ]
        records = [task | {"annotations": [{"result": [r]}]} for task, r in zip(tasks, results, strict=True)]
    else:
        records = [
            task["data"]
            | {"id": number, "label": answer if isinstance(answer, str) else [{"number": answer}]}
            | {"annotator": 1, "annotation_id": number, "lead_time": 2.5}
            for number, (task, answer) in enumerate(zip(tasks, answers, strict=True), 1)
        ]
    path = Path("answers.csv" if export_format == "csv" else "answers.json")
    with path.open("w", newline="", encoding="utf-8") as file:
        if export_format != "csv":
            json.dump(records, file)
            return path
        writer = csv.DictWriter(file, sorted(records[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for record in records:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()}
            )
    return path


def check_and_export(run_duti, table, flags=""):
    table.write_csv("t.csv")
    run_duti(f"check t.csv --label y {flags}")
    return run_export(Path("duti-out"), "--rows", "6")


def load_trusted_by_income(answers, **arguments):
    table = load_table("t.csv", "y", answers, **arguments)
    trusted = table.dataset.trusted
    incomes = [cells["income"] for cells in table.format_cells(trusted.rows)]
    return dict(
        zip(incomes, table.dataset.decode_labels(trusted.labels).tolist(), strict=True)
    ), table.dataset.notes


@pytest.mark.parametrize("id", ["id", None])
@pytest.mark.parametrize("is_regression", [False, True])
def test_answers_match_their_rows_in_every_export_format(run_duti, small_table, id, is_regression):
    table = small_table.with_columns(
        row_id=pl.col("id") % 7, y=pl.col("debt") * 1.5 if is_regression else "y"
    )
    tasks, _ = check_and_export(run_duti, table, "--id id" if id else "")
    answers = [8.66, 12, 20.5, 30, 3, 9] if is_regression else ["yes", "no"] * 3
    incomes = [task["data"]["columns"]["income"] for task in tasks]
    table.filter(pl.col("income") != float(incomes[0])).sort("debt").with_columns(new=1).write_csv("t.csv")
    for export_format in ("json", "json-min", "csv"):
        trusted, notes = load_trusted_by_income(save_answers(export_format, tasks, answers), id=id)
        assert trusted == dict(zip(incomes[1:], answers[1:], strict=True))
        assert any("Left out 1 answer" in note for note in notes)


def test_an_answer_does_not_undo_a_later_correction(run_duti, small_table):
    tasks, _ = check_and_export(run_duti, small_table, "--id id")
    ids = [int(task["data"]["row_id"]) for task in tasks]
    corrected = pl.when(pl.col("id").is_in(ids[:2])).then(pl.lit("maybe")).otherwise("y")
    small_table.with_columns(y=corrected).write_csv("t.csv")
    trusted, notes = load_trusted_by_income(save_answers("json", tasks[:3], ["no", "maybe", "yes"]), id="id")
    assert list(trusted.values()) == ["maybe", "yes"]
    assert "Conflict" in notes[-1] and f"id {ids[0]}." in notes[-1]


def test_tasks_without_row_keys_are_rejected_after_reordering(run_duti, small_table):
    tasks, _ = check_and_export(run_duti, small_table)
    for task in tasks:
        del task["data"]["row_key"]
    answers = save_answers("json", tasks, ["yes", "no"] * 3)
    assert len(load_trusted_by_income(answers)[0]) == 6
    small_table.sort("debt").write_csv("t.csv")
    with pytest.raises(DutiError, match="only by position"):
        load_trusted_by_income(answers)


@pytest.mark.parametrize(
    ("annotation_fields", "is_used"),
    [
        ({}, True),
        ({"result": [build_choice("no", "flag"), build_choice("yes")]}, True),
        ({"reviews": [{"id": 2, "accepted": True}, {"id": 1, "accepted": False}]}, True),
        ({"reviews": [{"id": 1, "accepted": False}], "last_action": "fixed_and_accepted"}, True),
        ({"result": [build_choice("no", "flag")]}, False),
        ({"result": [build_choice("no", "y")]}, False),
        ({"reviews": [{"id": 1, "accepted": False}]}, False),
        ({"last_action": "rejected", "ground_truth": True}, False),
        ({"last_action": "prediction"}, False),
    ],
)
def test_only_accepted_answers_to_the_label_control_are_used(
    small_table, tmp_path, annotation_fields, is_used
):
    tasks = [
        {
            "data": {"row_id": row, "given_label": "no"},
            "annotations": [{"result": [build_choice("yes")]} | fields],
        }
        for row, fields in ((0, {}), (1, annotation_fields))
    ]
    (export := tmp_path / "answers.json").write_text(json.dumps(tasks))
    dataset = load_table(small_table, "y", export).dataset
    assert dataset.decode_labels(dataset.trusted.labels).tolist() == ["yes"] * (1 + is_used)


def test_a_flat_export_that_has_only_task_numbers_is_refused(small_table):
    export = pl.DataFrame({"id": [1, 2], "label": "yes", "annotation_id": 1, "annotator": 1, "lead_time": 1})
    with pytest.raises(DutiError, match="task's number"):
        load_table(small_table, "y", export, id="id")


def test_export_preserves_class_names_and_omits_ignored_columns(run_duti, small_table):
    names = {"yes": "$50k+ <a>", "no": "bell\x07\ufffe"}
    table = small_table.with_columns(pl.col("y").replace(names), secret=pl.format("s{}", pl.col("id")))
    tasks, config = check_and_export(run_duti, table, "--id id --ignore secret")
    assert "secret" not in json.dumps(tasks)
    assert not any(re.search(r"\$", tag.get("value")) for tag in config.iter("Choice"))
    choices = [tag.get("alias") or tag.get("value") for tag in config.iter("Choice")]
    assert {task["predictions"][0]["result"][0]["value"]["choices"][0] for task in tasks} <= set(choices)
    trusted, _ = load_trusted_by_income(save_answers("json", tasks[:2], choices), id="id")
    assert list(trusted.values()) == list(names.values())


def test_flat_export_skips_unanswered_and_zero_weight_tasks(small_table):
    export = pl.DataFrame({"row_id": [4, 5, 6], "label": ["yes", None, "no"], "confidence": [1, 1, 0]})
    export = export.with_columns(id=1, annotation_id=1, annotator=1, lead_time=1)
    assert load_table(small_table, "y", export).dataset.trusted.rows.tolist() == [4]
    assert add_verdicts(load_table(small_table, "y"), export[:2]).dataset.trusted.rows.tolist() == [4]
