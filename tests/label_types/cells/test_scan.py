from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import duti
from duti.label_types.arguments import DebugArguments
from duti.label_types.cells.loading import load_scan_table

ROW_COUNT = 300


@pytest.fixture
def true():
    rng = np.random.default_rng(0)
    weight, postcode = rng.uniform(1, 9, ROW_COUNT).round(3), rng.integers(20, size=ROW_COUNT)
    columns = {
        "id": range(ROW_COUNT),
        "supplier": rng.choice(["Acme", "Bolt", "Crux"], ROW_COUNT),
        "weight": weight,
        "price": (5 * weight + rng.normal(size=ROW_COUNT)).round(2),
        "postcode": [f"P{number}" for number in postcode],
        "city": [f"City {number}" for number in postcode],
        "region": [f"R{number % 9}" for number in postcode],
        "day": [date(2024, 1, 1) + timedelta(days=int(days)) for days in rng.integers(300, size=ROW_COUNT)],
    }
    return pl.DataFrame(columns)


def list_flagged_cells(scan):
    return sorted(scan.to_polars().filter("flagged").select("id", "column").rows())


def test_a_date_offset_is_corrected_in_the_input_type(true):
    table = true.with_columns(pl.col("day") + pl.duration(days=365 * (pl.col("supplier") == "Bolt")))
    scan = duti.scan(
        table.to_pandas(), true[:40].with_columns(pl.col("day").dt.to_string("%d %B %Y")), id="id"
    )
    pd.testing.assert_frame_equal(scan.corrected(accept_flagged=True), true.to_pandas())
    assert scan.to_frame().query("flagged")["suggested"].str.fullmatch(r"2024-\d\d-\d\d").all()


def test_an_outlier_is_blamed_on_its_own_column(true):
    table = true.select("id", "weight", "price", cost=0.5 * true["price"] + np.sin(np.arange(ROW_COUNT)))
    rows = [50, 100, 150, 200, 250]
    table = table.with_columns(table["weight"].clone().scatter(rows, table["weight"][rows] + 12))
    assert list_flagged_cells(duti.scan(table, id="id")) == [(row, "weight") for row in rows]


def test_a_wrong_key_is_blamed_instead_of_the_columns_that_it_determines(true):
    table, rows = true.select("id", "postcode", "city", "region"), [10, 20, 30, 40]
    wrong = [f"P{(int(name[1:]) + 1) % 20}" for name in table["postcode"][rows]]
    table = table.with_columns(table["postcode"].clone().scatter(rows, wrong))
    assert list_flagged_cells(duti.scan(table, id="id")) == [(row, "postcode") for row in rows]


def test_blanks_are_errors_only_where_verified_rows_fill_them(true):
    is_blank = pl.col("id") % 10 == 0
    table = true.select("id", "postcode", pl.when(~is_blank).then(pl.col("city", "region")))
    trusted = true[:50].select("id", "city", pl.when(~is_blank).then("region"))
    scan = duti.scan(table, trusted, id="id")
    assert scan.corrected(accept_flagged=True).equals(table.with_columns(true["city"]))
    assert "should be filled" in scan.results["city"].to_html()


@pytest.mark.parametrize(
    "trusted_column",
    [
        pl.col("weight").round(1),
        pl.col("weight").round_sig_figs(2),
        pl.col("weight").cast(pl.Float32),
        pl.col("price").cast(pl.String).str.replace(".", ",", literal=True),
        pl.when(pl.col("id") < 5).then("price"),
        pl.col("supplier").str.to_uppercase(),
        pl.col("supplier").str.head(1),
        pl.col("day").dt.to_string("%d.%m.%Y"),
    ],
    ids=str,
)
def test_a_reformatted_rounded_or_blank_trusted_value_is_no_error(true, trusted_column):
    trusted = true[:40].select("id", trusted_column)
    scan_table = load_scan_table(DebugArguments(true, "", trusted, id="id"))
    dataset = scan_table.build_table(trusted.columns[1])[0].dataset
    rows, labels = dataset.verified
    assert np.array_equal(labels, dataset.given[rows])
    assert len(rows) == trusted[:, 1].count() or "another way" in dataset.notes[0]


def test_a_column_of_one_value_has_its_blanks_filled(true):
    true = true.select("id", "supplier", country=pl.lit("Norway"))
    table = true.with_columns(pl.when(pl.col("id") % 10 > 0).then("country"))
    assert duti.scan(table, true[:40], id="id").corrected(accept_flagged=True).equals(true)


def test_a_trusted_cell_that_is_no_number_counts_as_not_reviewed(true):
    trusted = {"id": [0, 1, 2], "price": ["ask Ana", "(wrong)", str(true[2, "price"])]}
    dataset = load_scan_table(DebugArguments(true, "", trusted, id="id")).build_table("price")[0].dataset
    assert dataset.verified[0].tolist() == [1, 2] and "'ask Ana'" in " ".join(dataset.notes)


def test_inconsistent_units_are_rewritten_as_the_verified_rows_have_them():
    numbers = np.random.default_rng(0).integers(10, 99, ROW_COUNT).astype(str)
    true = pl.DataFrame({"id": range(ROW_COUNT), "shop": ["a", "b"] * 150, "size": numbers})
    table = true.with_columns(true["size"] + pl.Series(["", " oz", " ounce"] * 100))
    assert duti.scan(table, true[:20], id="id").corrected(accept_flagged=True).equals(true)


def test_evaluation_rows_change_only_by_a_verdict(true):
    table = true.select("id", "postcode", "city", split=pl.Series(["train", "test"] * 150))
    table = table.with_columns(table["city"].clone().scatter([10, 11, 12, 13], "Nowhere"))
    scan = duti.scan(table, id="id")
    scan = scan.with_result(scan.results["city"].update({"id": [13], "label": [true[13, "city"]]}))
    assert "split" not in scan.results
    assert scan.corrected(accept_flagged=True).filter(city="Nowhere")["id"].to_list() == [11]


def test_a_check_of_one_label_reports_a_wrong_feature(true):
    true = true.select("id", "supplier", "weight", "price")
    table = true.with_columns(pl.col("weight") * np.where(true["supplier"] == "Acme", 1, 2.54))
    (alarm,) = duti.debug(table, "price", true[:40], id="id").summary.alarms
    assert "'weight'" in alarm and "2.54" in alarm


def test_row_keys_do_not_match_another_table_with_the_same_ids(true):
    def load(frame):
        return load_scan_table(DebugArguments(frame, "", id="id")).build_table("city")[0]

    table, rows = load(true), np.arange(ROW_COUNT)
    keys, basis = table.compute_row_keys(), table.key_basis
    corrected = true.with_columns(pl.col("weight", "price") * 2).reverse()
    assert np.array_equal(load(corrected).find_rows(keys, basis), rows[::-1])
    assert (load(true.reverse().with_columns(id=rows)).find_rows(keys, basis) >= 0).mean() < 0.05


@pytest.mark.parametrize(
    ("build_keywords", "message"),
    [
        (lambda true: {"trusted": true[:40].with_columns(pl.col("id") + 100)}, "numbered separately"),
        (lambda true: {"trusted": true[:40].select("id", other=1)}, "has none of the columns"),
        (lambda true: {"rules": [{"where": "weight > 1"}]}, "needs a 'column'"),
    ],
)
def test_invalid_input_is_rejected(true, build_keywords, message):
    with pytest.raises(duti.DutiError, match=message):
        duti.scan(true, id="id", **build_keywords(true))


def test_repeated_passages_are_free_text():
    passages = [" ".join(f"word{index * position % 97}" for position in range(80)) for index in range(1, 11)]
    table = pl.DataFrame({"size": np.arange(200) % 7, "passage": passages * 20})
    table[0, "passage"] = passages[0] + " more"
    scan = duti.scan(table)
    assert list(scan.results) == ["size"]
    assert "Did not check column 'passage'" in " ".join(scan.notes)
