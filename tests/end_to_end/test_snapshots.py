"""Snapshots of what `duti check` and `duti apply` write. Regenerate them with `pytest --regen-all`.

Free prose is only in each `wording.txt`. Floats are compared with a tolerance, and nothing that depends on
the order of near-ties is stored, so that the snapshots hold on other processors.
"""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import polars as pl
import pytest

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
OUTPUT_DIRECTORY = Path("duti-out")
INPUT_RELEASE = "03149fb"  # its archives supply the input tables and the stored decisions
FLOAT = re.compile(r"(-?\d+\.\d+)")
INTERVAL_LIMIT = re.compile(r'"(low|high)": \d+\.0,?$')  # a count of rows, which rounding can move by 1
ABSOLUTE_TOLERANCE = 0.011
RELATIVE_TOLERANCE = 0.002
APPLY_FLAGS = {"flagged": "--accept-flagged", "doubtful": "--doubtful drop", "pattern": "--pattern 1"}


def assert_files_match(actual_path, expected_path, exact):
    """Compare the bytes, except that floats may differ within the tolerances unless `exact` is true."""
    actual, expected = (path.read_bytes().decode().split("\n") for path in (actual_path, expected_path))
    if not exact and len(actual) == len(expected):
        pairs = zip(actual, expected, strict=True)
        actual = [reference if is_close(line, reference) else line for line, reference in pairs]
    assert actual == expected


def is_close(actual_line, expected_line):
    actual, expected = FLOAT.split(actual_line), FLOAT.split(expected_line)
    tolerance = 1 if INTERVAL_LIMIT.search(expected_line) else ABSOLUTE_TOLERANCE
    expected_floats = pytest.approx(list(map(float, expected[1::2])), abs=tolerance, rel=RELATIVE_TOLERANCE)
    return actual[::2] == expected[::2] and list(map(float, actual[1::2])) == expected_floats


def split_prose(value, prose, key=""):
    """Return the JSON `value` without its prose, which is appended to `prose`, and with rounded floats."""
    if key in ("headline", "alarms", "notes", "note", "sentences"):
        prose += [f"{key}: {text}" for text in (value if isinstance(value, list) else [value])]
        return f"<{len(value)} in wording.txt>" if isinstance(value, list) else "<in wording.txt>"
    if key in ("verify_next", "verify"):  # chosen among near-ties
        return f"<{len(value)} ids>"
    if key == "duti":
        return "<release>"
    if isinstance(value, dict):
        return {name: split_prose(item, prose, name) for name, item in value.items()}
    if isinstance(value, list):
        return [split_prose(item, prose) for item in value]
    if isinstance(value, float) or (key in ("low", "high") and isinstance(value, int)):
        return round(float(value), 3)
    return value


def format_json(name, prose):
    text = (OUTPUT_DIRECTORY / name).read_text(encoding="utf-8").replace(str(Path.cwd()), "<project>")
    return json.dumps(split_prose(json.loads(text), prose), indent=2, ensure_ascii=False) + "\n"


def format_table(table):
    """Return `table` as CSV, sorted by its identifying columns."""
    keys = [name for name in ("id", "item", "annotator", "tag") if name in table.columns]
    return table.sort(keys).write_csv(float_precision=3)


def format_findings(case, prose):
    """Return the findings without `rank`, which is checked against `probability`, and without `reason`."""
    if case == "dask":
        findings = pl.read_parquet(OUTPUT_DIRECTORY / "findings")
    else:
        findings = pl.read_csv(OUTPUT_DIRECTORY / "findings.csv", schema_overrides={"id": pl.String})
    findings = findings.sort("rank")
    assert findings["rank"].to_list() == list(range(1, findings.height + 1))
    assert findings["probability"].diff().max() <= 0.001  # on Dask, ranks come from a histogram
    prose += sorted(
        f"reason for id <{id}>: {text}" for id, text in findings.filter("flagged")["id", "reason"].rows()
    )
    return format_table(findings.drop("rank", "reason"))


def collect_check_outputs(case):
    """Return the text of each snapshot of the output directory, by file name."""
    prose = []
    paths = sorted(path.relative_to(OUTPUT_DIRECTORY).as_posix() for path in OUTPUT_DIRECTORY.rglob("*"))
    snapshots = {"files.txt": "\n".join(paths) + "\n"}
    for name in ("settings.json", "summary.json", "rules.json"):
        if name in paths:
            snapshots[name] = format_json(name, prose)
    snapshots["findings.csv"] = format_findings(case, prose)
    for name in ("consensus.csv", "annotators.csv", "tags.csv"):
        if name in paths:
            snapshots[name] = format_table(pl.read_csv(OUTPUT_DIRECTORY / name))
    # Numbers in prose are rounded values of the data, so they are masked. Ids, in angle brackets, are not.
    snapshots["wording.txt"] = re.sub(r"(?<![<\w])\d+([.,]\d+)*", "#", "\n".join(prose)) + "\n"
    return snapshots


def collect_apply_outputs(run_duti, case, variants):
    """Return the corrected table of the first of `variants`, and the change log of each, by file name."""
    snapshots = {}
    for variant in variants:
        run_duti(f"apply duti-out --out {variant}{'' if case == 'dask' else '.csv'} {APPLY_FLAGS[variant]}")
    for path in [*Path().glob(f"{variants[0]}.csv"), *sorted(Path().glob("*.changes.csv"))]:
        snapshots[f"apply-{path.name}"] = path.read_bytes().decode()
    for path in sorted(Path(variants[0]).glob("*.parquet")):
        table = pl.read_parquet(path)
        snapshots[f"apply-{variants[0]}-{path.stem}.csv"] = f"# {table.dtypes}\n{table.write_csv()}"
    return snapshots


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        *(
            (case, mode)
            for case in ("classes", "numbers", "votes", "tags", "dask")
            for mode in ("new", "reviewed")
        ),
        ("classes", "paper"),
        ("numbers", "paper"),
    ],
)
def test_outputs_match_the_snapshots(
    unpack_release, run_check, run_duti, file_regression, subtests, case, mode
):
    unpack_release(INPUT_RELEASE, case)
    released_directory = OUTPUT_DIRECTORY.rename("../released-out")
    if mode == "reviewed":
        OUTPUT_DIRECTORY.mkdir()
        shutil.copy(released_directory / "verdicts.sqlite", OUTPUT_DIRECTORY)

    run_check(case, "--method paper" if mode == "paper" else "")
    snapshots = collect_check_outputs(case)
    variants = ["flagged", "doubtful", "pattern"] if mode == "new" else ["flagged"]
    snapshots |= collect_apply_outputs(run_duti, case, ["doubtful"] if case == "votes" else variants)

    directory = SNAPSHOT_DIRECTORY / f"{case}-{mode}"
    for name, text in snapshots.items():
        exact = name.startswith("apply-") and case not in ("numbers", "votes")  # those two hold estimates
        with subtests.test(name):
            check_files = partial(assert_files_match, exact=exact)
            file_regression.check(text.encode(), binary=True, fullpath=directory / name, check_fn=check_files)
    assert sorted(path.name for path in directory.iterdir()) == sorted(snapshots)
