"""One-time migrations of the files in an output directory, except verdicts.sqlite.

The first release wrote no written.json and no "folder" in settings.json. The second wrote digests of some
files only, and format 1 of shown.npz. The file names and keys here are those of these two releases, and must
not follow later changes.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np

FINDINGS_HEADER = "id,rank,given_label,suggested_label,probability,flagged,pattern,reason"
# The first release's demo always wrote these bytes.
DEMO_DIGESTS = {
    "tumours.csv": "53b06ffb502b6ceb9a902bab989d1a126e9def38449b6b762cea17e61494bf73",
    "tumours-trusted.csv": "3e473b204ee9051c25f5fc27c63e42ecb8de3339e7bfe4cb5ce46a7a15aaa925",
}


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file `path`, or an empty one if it holds none."""
    with suppress(OSError, ValueError):
        if path.is_file() and isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def migrate_settings(path: Path) -> str | None:
    """Return the text of the settings.json at `path` with its directory added; None if it has that key.

    From then on, the directory can be moved or copied together with its inputs.
    """
    document = read_json_object(path)
    if "folder" in document:
        return None
    return json.dumps(document | {"folder": str(path.parent.resolve())}, indent=2) + "\n"


def migrate_cache_members(members: Mapping[str, Any]) -> dict[str, Any]:
    """Return the members of a format 1 shown.npz in format 2. The arrays are unchanged."""
    migrated = {**members, "shown": np.bytes_("2")}
    for name in ("head", "body"):
        document = json.loads(migrated[name].item(), object_hook=_migrate_cache_object)
        migrated[name] = np.bytes_(json.dumps(document))
    return migrated


def _migrate_cache_object(stored: dict[str, Any]) -> Any:
    """Convert one JSON object of format 1, in which the key "$" holds the name of a Python type."""
    type_name = stored.pop("$") if isinstance(stored.get("$"), str) else None
    if type_name in ("set", "objects"):
        return stored["values"]
    if type_name == "array":
        return stored["name"]
    if type_name == "TagSets":
        stored["tag_set"] = {key: stored.pop(key) for key in ("tags", "separator")}
    if type_name == "Origin":  # its options were a JSON string, with a boolean for each path
        options = stored["options"] = json.loads(stored["options"])
        for key in ("train", "trusted", "predictions", "embeddings", "rules", "images"):
            options[key] = "" if options[key] else None
    return stored


def find_released_outputs(directory: Path) -> list[Path]:
    """Return the outputs of a released check in `directory`; none if no check wrote there."""
    if not (_is_settings(directory / "settings.json") or _is_summary(directory / "summary.json")):
        return []
    outputs = []
    for name, is_valid in _VALIDATORS.items():
        with suppress(OSError, ValueError, LookupError, TypeError, BadZipFile, ElementTree.ParseError):
            if is_valid(directory / name):
                outputs.append(directory / name)
    return outputs


def list_released_results(names: Collection[str]) -> list[str]:
    """Return those of the output `names` that a check wrote for one label type or mode.

    `apply` may have written a corrected file under such a name; it then has a change log beside it.
    """
    results = ["findings.csv", "findings", "tags.csv"]
    if "annotators.csv" in names:
        results += ["annotators.csv", "consensus.csv"]
    return [name for name in results if name in names and f"{Path(name).stem}.changes.csv" not in names]


def _is_settings(path: Path) -> bool:
    return read_json_object(path).keys() >= {"version", "train", "label"}


def _is_summary(path: Path) -> bool:
    return read_json_object(path).keys() >= {"version", "duti"}


def _is_report(path: Path) -> bool:
    return "default-src 'none'; img-src data:;" in path.read_text(encoding="utf-8")


def _is_findings_file(path: Path) -> bool:
    with path.open(encoding="utf-8") as file:
        return file.readline().strip() == FINDINGS_HEADER


def _is_findings_directory(path: Path) -> bool:
    return all(part.match("part.*.parquet") for part in path.iterdir())


def _has_array(path: Path, name: str) -> bool:
    with ZipFile(path) as archive:
        return f"{name}.npy" in archive.namelist()


def _is_unannotated_tasks(path: Path) -> bool:
    return all(
        "row_id" in task["data"] and "annotations" not in task for task in json.loads(path.read_bytes())
    )


def _is_labeling_config(path: Path) -> bool:
    return ElementTree.parse(path).find(".//*[@name='given_label']") is not None


def _is_demo_table(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == DEMO_DIGESTS[path.name]


_VALIDATORS: dict[str, Callable[[Path], bool]] = {
    "settings.json": _is_settings,
    "summary.json": _is_summary,
    "report.html": _is_report,
    "findings.csv": _is_findings_file,
    "findings": _is_findings_directory,
    "shown.npz": lambda path: _has_array(path, "shown"),
    "row-order.npz": lambda path: _has_array(path, "duti"),
    "label-studio-tasks.json": _is_unannotated_tasks,
    "label-studio-config.xml": _is_labeling_config,
    **dict.fromkeys(DEMO_DIGESTS, _is_demo_table),
}
