"""Record output directories with a released duti, as fixtures for `test_released.py`.

    python tests/end_to_end/record_release.py COMMIT CHECKOUT [CASE ...]

`CHECKOUT` holds the source of `COMMIT`. Each case becomes `released/COMMIT/CASE.tar.xz`, in which
`project/` has the input tables and the output directory, and `expected/` has what that release's `apply`,
`export` and next `check` wrote from them.
"""

import html
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl

RELEASED_DIRECTORY = Path(__file__).resolve().parent / "released"
PROJECT_DIRECTORY = Path("/tmp/project")  # settings.json stores absolute paths
FIRST_RELEASE = "dd5da4a"  # no stored findings, exclusions, audits, votes, tags or review on Dask
ROW_COUNT = 300
TRUSTED_COUNT = 100
CHECK_ARGUMENTS = {
    "classes": "train.csv --label kind --id id",
    "numbers": "train.csv --label price",
    "votes": "train.csv --label answer --id item --annotator worker",
    "tags": "train.csv --tags topics --id id",
    "dask": "train --label decision --id id",
}


def write_classes(rng):
    """Two sources each swap two classes, a third merges two, and five other labels are random noise."""
    row_count, trusted_count = 480, 240
    names, codes = np.array(["cat", "dog", "elk", "fox", "hen", "owl"]), rng.integers(6, size=row_count)
    source = rng.choice(list("abcd"), row_count)
    mappings = {"a": [1, 0, 2, 3, 4, 5], "b": [0, 1, 3, 2, 4, 5], "c": [0, 1, 2, 3, 5, 5], "d": range(6)}
    given = np.array([mappings[name][code] for name, code in zip(source, codes, strict=True)])
    noisy = rng.choice(np.flatnonzero(source[trusted_count:] == "d") + trusted_count, 5, replace=False)
    given[noisy] = (codes[noisy] + rng.integers(2, 5, 5)) % 6
    table = pl.DataFrame(
        {
            "id": [f"{number:04}" for number in rng.permutation(row_count)],
            "weight": (1 + 10 * (codes // 2) + rng.uniform(0, 4, row_count)).round(2),
            "height": (20 + 30 * (codes % 2) + rng.uniform(0, 9, row_count)).round(2),
            "town": rng.choice(["Oslo", "São Paulo"], row_count),
            "source": source,
            "kind": names[given],
        }
    )
    truth = table.select("id", kind=names[codes])
    table.write_csv("train.csv", separator=";", line_terminator="\r\n", float_precision=2)
    truth[:trusted_count].write_csv("trusted.csv")
    return dict(truth.rows())


def write_numbers(rng):
    """One shop writes cents, one adds 40 and one writes a sentinel. There is no id column."""
    size = rng.uniform(1, 9, ROW_COUNT + 60).round(2)
    shop = rng.choice(list("abcdefgh"), len(size))
    price = (20 + 10 * size + rng.normal(size=len(size))).round(2)
    given = np.select([shop == "a", shop == "b", shop == "c"], [price * 100, price + 40, -999], price)
    given[rng.choice(np.flatnonzero(shop[:ROW_COUNT] > "c"), 4, replace=False)] += [150, 190, 230, 270]
    table = pl.DataFrame({"size": size, "shop": shop, "price": given})
    table[:ROW_COUNT].write_csv("train.csv", float_precision=2)
    table.with_columns(price=price)[ROW_COUNT:].write_csv("trusted.csv")
    return {str(index): value for index, value in enumerate(price.tolist())}


def write_votes(rng):
    """Of five annotators, one writes 'blues' for 'jazz'."""
    truth = rng.choice(["blues", "jazz", "rock"], 80)
    item, worker = np.repeat(np.arange(80), 5), np.tile(["w1", "w2", "w3", "w4", "w5"], 80)
    answer = np.where(rng.random(400) < 0.92, truth[item], rng.choice(truth, 400))
    answer[(worker == "w4") & (truth[item] == "jazz")] = "blues"
    pl.DataFrame({"item": item, "worker": worker, "answer": answer}).write_csv("train.csv")
    pl.DataFrame({"item": range(15), "answer": truth[:15]}).write_csv("trusted.csv")
    return {str(index): label for index, label in enumerate(truth.tolist())}


def write_tags(rng):
    """Three sources each omit one tag."""
    names, present = np.array(["local", "sport", "urgent"]), rng.random((ROW_COUNT, 3)) < 0.5
    source = rng.choice(list("abcde"), ROW_COUNT)
    given = present & (source[:, None] != np.array(list("abc")))
    table = pl.DataFrame((4 * present + rng.uniform(0, 1, present.shape)).round(2), schema=["x", "y", "z"])
    table = table.with_row_index("id").with_columns(source=source)
    table.with_columns(topics=pl.Series(["|".join(names[row]) or None for row in given])).write_csv(
        "train.csv"
    )
    truth = table.select("id", topics=pl.Series(["|".join(names[row]) or None for row in present]))
    truth[:TRUSTED_COUNT].write_csv("trusted.csv")
    return {str(index): names[row].tolist() for index, row in enumerate(present)}


def write_dask(rng):
    """One vendor denies every loan. The table is a directory of two Parquet files."""
    approved, source = rng.random(120) < 0.5, rng.choice(["branch", "phone", "vendor_b", "web"], 120)
    truth = pl.DataFrame({"id": range(120), "decision": np.where(approved, "approved", "denied")})
    table = truth.with_columns(
        decision=np.where(approved & (source != "vendor_b"), "approved", "denied"),
        income=(20 + 40 * approved + rng.uniform(0, 20, 120)).round(2),
        source=source,
    )
    Path("train").mkdir()
    for index, partition in enumerate(table.iter_slices(60)):
        partition.write_parquet(f"train/part.{index}.parquet")
    truth[::3].write_csv("trusted.csv")
    return {str(id): label for id, label in truth.rows()}


# Each writes `train` and `trusted` to the current directory, and returns the true labels by id.
TABLE_WRITERS = {
    "classes": write_classes,
    "numbers": write_numbers,
    "votes": write_votes,
    "tags": write_tags,
    "dask": write_dask,
}


def run_duti(arguments):
    from duti.cli.main import main

    assert main(arguments.split()) == 0


@contextmanager
def open_review(flags=""):
    program = "import duti.cli.main; duti.cli.main.main()"
    command = [sys.executable, "-c", program, "review", "duti-out", "--no-browser", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if "http://" in line).split()[-1].rstrip("/")
            with httpx.Client(base_url=url, headers={"Origin": url}, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def wait_for_ranking(client):
    """Return the HTML of the progress panel, once the ranking includes every decision."""
    while "progress" not in (response := client.get("/progress").json()):
        pass
    return response["progress"]


def find_messages(client, route):
    """Return the request bodies of the progress panel's buttons that post to `route`."""
    buttons = re.findall(rf"data-path=\"/?{route}\" data-message='(.*?)'", wait_for_ranking(client))
    return [json.loads(message) for message in buttons]


def review_next_row(client, route, labels=None):
    """Post a decision on the row that the page shows. `labels` maps a row's id to its verdict."""
    id, row = re.search(r"data-id=\"(.*?)\" data-row='(.*?)'", client.get("/next").json()["row"]).groups()
    label = labels and labels[html.unescape(id)]
    client.post(route, json=json.loads(row) | {"label": label}).raise_for_status()


def record_decisions(commit, case, labels):
    with open_review() as client:
        for _ in range(4):
            review_next_row(client, "/verdict", labels)
        client.post("/undo", json=find_messages(client, "undo")[0]).raise_for_status()
        review_next_row(client, "/skip")
        if case != "votes":
            review_next_row(client, "/verdict")  # wrong but unknown
        if commit != FIRST_RELEASE:
            review_next_row(client, "/exclude")
        if case not in ("votes", "dask"):
            # The first release finds only one pattern in each of these tables.
            for accepted in [case == "classes"] if commit == FIRST_RELEASE else [True, False]:
                while not find_messages(client, "ruling"):  # a ruling needs three verified rows
                    review_next_row(client, "/verdict", labels)
                message = next(m for m in find_messages(client, "ruling") if m["accepted"] == accepted)
                client.post("/ruling", json=message).raise_for_status()
        wait_for_ranking(client)
    if commit != FIRST_RELEASE and case not in ("numbers", "dask"):
        with open_review("--audit 10") as client:
            for _ in range(10):
                review_next_row(client, "/verdict", labels)
            wait_for_ranking(client)


def find_unruled_pattern():
    """Return the number of the first pattern in summary.json that was neither accepted nor rejected."""
    with closing(sqlite3.connect("duti-out/verdicts.sqlite")) as store:
        descriptions = " ".join(text for (text,) in store.execute("SELECT description FROM decisions"))
    patterns = json.loads(Path("duti-out/summary.json").read_bytes())["patterns"]
    return next(pattern["number"] for pattern in patterns if pattern["description"] not in descriptions)


def record_case(commit, case, target):
    expected = target / "expected"
    expected.mkdir()
    PROJECT_DIRECTORY.mkdir()
    os.chdir(PROJECT_DIRECTORY)
    labels = TABLE_WRITERS[case](np.random.default_rng(0))
    check = f"check {CHECK_ARGUMENTS[case]} --trusted trusted.csv"
    run_duti(check)
    record_decisions(commit, case, labels)
    shutil.copytree(PROJECT_DIRECTORY, target / "project")

    variants = {"decided": ""}
    if commit != FIRST_RELEASE and case != "votes":
        number = find_unruled_pattern()
        variants |= {"flagged": "--accept-flagged", f"pattern-{number}": f"--pattern {number}"}
    for name, flags in variants.items():
        run_duti(f"apply duti-out --out {expected / name}{'' if case == 'dask' else '.csv'} {flags}")
    if commit != FIRST_RELEASE and case in ("classes", "numbers"):
        run_duti("export duti-out --to label-studio --rows 10")
        shutil.copy("duti-out/label-studio-tasks.json", expected)
    run_duti(check)
    shutil.copy("duti-out/summary.json", expected)
    os.chdir(PROJECT_DIRECTORY.parent)
    shutil.rmtree(PROJECT_DIRECTORY)
    shutil.make_archive(RELEASED_DIRECTORY / commit / case, "xztar", target)


if __name__ == "__main__":
    commit, checkout, *cases = sys.argv[1:]
    os.environ["PYTHONPATH"] = str(Path(checkout).resolve() / "src")
    sys.path.insert(0, os.environ["PYTHONPATH"])
    for case in cases or TABLE_WRITERS:
        with TemporaryDirectory() as staging_directory:
            record_case(commit, case, Path(staging_directory))
