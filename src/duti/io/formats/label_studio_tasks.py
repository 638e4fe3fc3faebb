"""Label Studio's JSON export, which nests annotations in tasks: flattening it to rows, and updating it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duti.errors import DutiError
from duti.io.formats.label_studio import (
    ANNOTATION_TIME_COLUMNS,
    ANNOTATOR_COLUMN,
    CONTROL_NAME,
    CONTROL_TYPES,
    GIVEN_LABEL_FIELD,
    IDENTITY_FIELDS,
    TASK_ID_COLUMN,
    Record,
    extract_answers,
    get_single_answer,
    wrap_answers,
)
from duti.io.options import format_option
from duti.io.raw_table import ROW_ID, ColumnUpdate, normalize_column_name
from duti.utils.arrays import Ints
from duti.utils.text import format_count, format_list, quote_value, to_text


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def flatten_tasks(
    tasks: list[Record], label_name: str, file_name: str, votes: bool = False, tags: bool = False
) -> tuple[list[Record], Ints, tuple[str, ...]]:
    """Return a row for each accepted annotation, the 1-based number of each row's task, and notes.

    A ground-truth annotation overrides the others of its task. With `votes` it does not: each row then also
    names its annotator and task, and a task without an answer gets one unlabeled row. With `tags`, the label
    is the list of an annotation's answers, which may be empty.
    """
    rows, task_numbers = [], []
    try:
        control_name = _find_control_name(tasks, label_name, file_name)
        for task_number, task in enumerate(tasks, 1):
            annotations = _select_annotations(task, control_name, votes, tags)
            task_id = task.get("id", task_number)
            for annotation in annotations:
                answers = _get_answers(annotation, control_name)
                label = answers if tags else get_single_answer(answers, f"task {task_number} of {file_name}")
                row = {**_extract_task_data(task["data"], label_name), label_name: label}
                if votes:
                    annotator = _get_annotator_name(annotation[ANNOTATOR_COLUMN])
                    row |= {TASK_ID_COLUMN: task_id, ANNOTATOR_COLUMN: annotator}
                    time_keys = [key for key in ANNOTATION_TIME_COLUMNS if key in annotation]
                    row |= {key: annotation[key] for key in time_keys if key not in row}
                rows.append(row)
                task_numbers.append(task_number)
            if votes and not annotations:
                data = _extract_task_data(task["data"], label_name)
                rows.append({**data, label_name: None, TASK_ID_COLUMN: task_id})
                task_numbers.append(task_number)
    except (AttributeError, KeyError, TypeError) as error:
        raise DutiError(f"{file_name} is not in Label Studio's format. Export again.") from error
    if all(row[label_name] is None for row in rows):
        raise DutiError(
            f"No task in {file_name} has an accepted answer to the control {quote_value(control_name)}. "
            "Annotate some, then export again."
        )
    notes, kept_task_count = [], len(set(task_numbers))
    if skipped_count := len(tasks) - kept_task_count:
        notes.append(
            f"Left out {format_count(skipped_count, 'task')} of {file_name} with no accepted answer."
        )
    if not votes and len(rows) > kept_task_count and GIVEN_LABEL_FIELD not in tasks[0]["data"]:
        notes.append(
            f"Took each annotation of {file_name} as a row of its own. To weigh a task's annotations as "
            f"votes, check that file with {format_option('annotator', ANNOTATOR_COLUMN)}."
        )
    return rows, np.array(task_numbers), tuple(notes)


def update_tasks(
    tasks: list[Record],
    label_name: str,
    file_name: str,
    tags: bool,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> list[Record]:
    """Update in place the annotations that `flatten_tasks` reads, and return the tasks that remain.

    Only the label column can be updated. An annotation is removed if its label is cleared or its row is
    dropped. A task is removed if dropping rows leaves it without annotations.
    """
    control_name = _find_control_name(tasks, label_name, file_name)
    rows = [
        (task, annotation)
        for task in tasks
        for annotation in _select_annotations(task, control_name, votes=False, tags=tags)
    ]
    all_results = (result for _, annotation in rows for result in _get_results(annotation))
    default_template = next(result for result in all_results if _is_answer(result, control_name))
    new_labels = [
        pair for update in updates for pair in zip(update.rows.tolist(), update.values, strict=True)
    ]
    new_labels += [(row, None) for row in dropped_rows.tolist()]
    for row, label in new_labels:
        task, annotation = rows[row]
        if label is None:
            _remove_annotation(task, annotation)
            continue
        results = _get_results(annotation)
        template = next((result for result in results if _is_answer(result, control_name)), default_template)
        new_result = template | {"value": wrap_answers(template["type"], label if tags else [label])}
        annotation["result"] = [result for result in results if not _is_answer(result, control_name)]
        if label != []:
            annotation["result"].append(new_result)
    dropped_row_tasks = (rows[row][0] for row in dropped_rows.tolist())
    emptied_task_ids = {id(task) for task in dropped_row_tasks if not task["annotations"]}
    return [task for task in tasks if id(task) not in emptied_task_ids]


def _remove_annotation(task: Record, annotation: Record) -> None:
    """Remove `annotation`, and those that it overrode as ground truth, which would otherwise be read next."""
    is_ground_truth = annotation.get("ground_truth")
    task["annotations"] = [
        other
        for other in task["annotations"]
        if other is not annotation and not (is_ground_truth and not other.get("ground_truth"))
    ]


def _select_annotations(task: Record, control_name: str, votes: bool, tags: bool) -> list[Record]:
    """Return the annotations of `task` that become rows, as described in `flatten_tasks`."""
    accepted = [
        annotation
        for annotation in task["annotations"]
        if _is_accepted(annotation) and (tags or _get_answers(annotation, control_name))
    ]
    return [annotation for annotation in accepted if annotation.get("ground_truth") and not votes] or accepted


def _is_accepted(annotation: Record) -> bool:
    """Return False if `annotation` was skipped, is an unreviewed prediction, or failed its last review."""
    action = annotation.get("last_action")
    if annotation.get("was_cancelled") or action in ("skipped", "prediction", "rejected"):
        return False
    reviews = sorted(annotation.get("reviews") or [], key=lambda review: review.get("id") or 0)
    is_rejected = bool(reviews) and reviews[-1].get("accepted") is False
    return not is_rejected or action in ("accepted", "fixed_and_accepted")


def _get_results(annotation: Record) -> list[Record]:
    return annotation.get("result") or []


def _is_answer(result: Record, control_name: str) -> bool:
    return result.get("from_name") == control_name and result.get("type") in CONTROL_TYPES


def _get_answers(annotation: Record, control_name: str) -> list[Any]:
    results = _get_results(annotation)
    return extract_answers([result["value"] for result in results if _is_answer(result, control_name)])


def _get_annotator_name(user: Any) -> Any:
    """Return the email or id of `user`, which is either a user object or already an id."""
    return user.get("email") or user["id"] if isinstance(user, dict) else user


def _extract_task_data(data: Record, label_name: str) -> Record:
    """Return the identity fields of a task that duti exported; of any other, all fields but the label."""
    if ROW_ID in data and GIVEN_LABEL_FIELD in data:
        return {key: to_text(data[key]) for key in IDENTITY_FIELDS if key in data}
    normalized_label_name = normalize_column_name(label_name)
    return {key: value for key, value in data.items() if normalize_column_name(key) != normalized_label_name}


def _find_control_name(tasks: list[Record], label_name: str, file_name: str) -> str:
    """Return the name of the label's control. In a project not set up by duti, a sole control qualifies."""
    results = (result for task in tasks for entry in task["annotations"] for result in _get_results(entry))
    used_names: set[Any] = {
        result.get("from_name") for result in results if result.get("type") in CONTROL_TYPES
    }
    is_duti_project = GIVEN_LABEL_FIELD in tasks[0]["data"]
    for control_name in (CONTROL_NAME, label_name) if is_duti_project else (label_name, CONTROL_NAME):
        if control_name in used_names:
            return control_name
    if len(used_names) > 1 and not is_duti_project:
        raise DutiError(
            f"{file_name} has answers to the controls {format_list(sorted(map(quote_value, used_names)))}. "
            f"Name the label's control {quote_value(label_name)}, then export again."
        )
    return CONTROL_NAME if is_duti_project or not used_names else used_names.pop()
