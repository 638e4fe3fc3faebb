import json
import threading
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest
import uvicorn
from playwright.sync_api import expect

from duti.cli.main import main
from duti.review.scan import ScanReview
from duti.review.server import get_url, open_listener
from duti.workspace.directory import Workspace
from duti.workspace.scan.columns import ScanWorkspace

CITY = "City / Town"


def read_summary():
    return json.loads(Path("duti-out/summary.json").read_text())


def test_outputs_name_the_columns(run_command):
    summary, cells = read_summary(), pl.read_csv("duti-out/findings.csv").filter("flagged")
    assert [pattern["column"] for pattern in summary["patterns"]] == ["weight", CITY]
    assert dict(cells["column"].value_counts().rows()) == {
        name: column["flagged"] for name, column in summary["columns"].items() if column["flagged"]
    }
    assert summary["columns"]["price"]["directory"] is None
    assert [rule["column"] for rule in json.loads(Path("duti-out/rules.json").read_text())] == ["weight"]


def test_apply_writes_every_column_at_once(run_command, true_table):
    document = run_command("apply", "--accept-flagged", "--out", "fixed.csv")
    assert pl.read_csv("fixed.csv").equals(true_table)
    change_log = pl.read_csv("fixed.changes.csv")
    assert set(change_log["column"]) == {"weight", CITY} and len(change_log) == document["changed"]


def test_pattern_numbers_are_those_of_the_scan(run_command, true_table):
    run_command("apply", "--pattern", 2, "--out", "fixed.csv")
    fixed = pl.read_csv("fixed.csv")
    assert fixed[CITY].equals(true_table[CITY])
    assert fixed["weight"][40:].equals(pl.read_csv("table.csv")["weight"][40:])
    assert (
        "no pattern 3" in run_command("apply", "--pattern", 3, "--out", "x.csv", status=2)["error"]["message"]
    )


def test_rules_of_a_scan_are_tested_on_their_own_columns(run_command):
    summary = run_command("check", "--rules", "duti-out/rules.json", "--out", "next")
    tested = {
        name: [rule["status"] for rule in column["rules"]] for name, column in summary["columns"].items()
    }
    assert {name: statuses for name, statuses in tested.items() if statuses} == {"weight": ["present"]}


@pytest.fixture
def review_url(run_command):
    review = ScanReview(ScanWorkspace(Workspace.open(Path("duti-out"))), "ana", 0)
    listener = open_listener(0)
    server = uvicorn.Server(uvicorn.Config(review.create_app(), log_level="error", lifespan="off"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    yield get_url(listener)
    server.should_exit = server.force_exit = True
    thread.join()
    for session in review.sessions:
        session.close()


def test_a_verdict_from_the_page_survives_fixes_in_other_columns(
    run_command, review_url, chromium, true_table
):
    with chromium.new_page() as page:
        page.goto(Path("duti-out/report.html").absolute().as_uri())
        page.locator("#columns").get_by_role("link", name="weight").click()
        expect(page.locator("#pattern-1")).to_contain_text("supplier is 'b'")

        page.goto(review_url)
        expect(page.locator("h1")).to_contain_text("weight")
        page.get_by_role("navigation", name="Columns").get_by_role("link", name=CITY).click()
        expect(page.locator("#progress")).to_have_attribute("aria-busy", "false", timeout=60_000)
        row = int(page.locator("article").get_attribute("data-id"))
        with page.expect_response("**/verdict"):
            page.get_by_role("button", name="Take suggestion").click()
        expect(page.locator("#progress")).to_have_attribute("aria-busy", "false", timeout=60_000)

    table = pl.read_csv("table.csv")
    table[row, "weight"], table[row, "supplier"] = 1.23, "e"
    table.reverse().write_csv("table.csv")
    run_command("apply", "--out", "fixed.csv")
    changes = pl.read_csv("fixed.changes.csv").filter(column=CITY)
    assert changes.select("id", "why", "reviewer").rows() == [(row, "verdict", "ana")]
    assert pl.read_csv("fixed.csv").reverse()[row, CITY] == true_table[row, CITY]


def test_verdicts_outlive_the_typing_errors_of_a_numeric_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    true = pl.DataFrame(
        {
            "id": range(100),
            "shop": [f"s{number}" for number in range(10)] * 10,
            "zip": [*map(str, range(35001, 35011))] * 10,
        }
    )
    true.with_columns(true["zip"].clone().scatter([0, 1], ["35x01", "x5002"])).write_csv("table.csv")
    Path("verdicts.csv").write_text("id,column,verdict\n0,zip,35001\n1,zip,35002\n")
    check = ["check", "table.csv", "--all-columns", "--id", "id"]
    assert main(check) == main(["import", "duti-out", "verdicts.csv"]) == 0
    true.write_csv("table.csv")
    assert main(check) == 0
    column = read_summary()["columns"]["zip"]
    assert (column["task"], column["review"]["verdicts"]) == ("regression", 2)


def test_review_starts_with_the_column_that_has_a_dispute(run_command, request):
    for reviewer, city in [("ana", "Boston"), ("ben", "Denver")]:
        Path("sheet.csv").write_text(f"id,column,verdict\n299,City / Town,{city}\n")
        run_command("import", "sheet.csv", "--reviewer", reviewer)
    with urlopen(request.getfixturevalue("review_url")) as response:
        page = response.read().decode()
    assert "Reviewing <b>City / Town</b>" in page and page.count("1 disputed") == 1
