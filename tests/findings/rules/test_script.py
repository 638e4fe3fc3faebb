"""A pattern's script changes exactly its rows or none, in real shells that continue after an error."""

import pickle
import sqlite3

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import duti
from duti.data.table import load_table
from duti.errors import DutiError
from duti.findings.rules.script import SqlScriptMixin, UpdateLoader, attach_loader
from duti.findings.rules.updates import build_selection, build_updates
from duti.io.formats.sql_text import quote_table

ROW_COUNT = 400


@pytest.fixture(scope="module")
def sales():
    """Prices under size 600 are in cents, with digits that need rounding. Returns the trusted rows too."""
    rng = np.random.default_rng(0)
    size = rng.integers(200, 1800, ROW_COUNT)
    price = 20 + size / 50 + rng.normal(size=ROW_COUNT)
    true = pl.DataFrame({"id": range(ROW_COUNT), "size": size, "price": price})
    given = true.with_columns(price=(price * np.where(size < 600, 100, 1)).round(2))
    return given, true[::5].select("id", pl.col("price").round(2))


@pytest.fixture(scope="module")
def sales_path(sales, tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "sales.csv"
    sales[0].write_csv(path, float_precision=2)
    return path


@pytest.fixture(scope="module")
def result(sales, sales_path):
    return duti.debug(sales_path, "price", sales[1], id="id")


def read_column(database, column="price", table="sales"):
    return [row[0] for row in database.query(f"SELECT {column} FROM {table} ORDER BY CAST(id AS BIGINT)")]


def get_accepted_prices(result):
    """Return the prices with the first pattern's rows corrected, and no other verified row."""
    prices, rows = result.table.dataset.given.copy(), result.patterns[0].rows
    prices[rows] = result.accept(result.patterns[0]).corrected()["price"].cast(pl.Float64)[rows]
    return prices.tolist()


def create_pattern(frame, rows, labels=None, label="grade", **options):
    """Return an object with `to_sql` that gives `rows` these `labels`, or only selects them."""
    table = load_table(frame, label, **options)
    pattern, rows = SqlScriptMixin(), np.array(rows)
    if labels is None:
        attach_loader(pattern, UpdateLoader(lambda: build_selection(table, rows)))
    else:
        attach_loader(
            pattern, UpdateLoader(lambda: build_updates(table, rows, table.encode_labels(labels)[1]))
        )
    return pattern


def test_script_writes_the_accepted_values_once(databases, sales, result):
    for database in databases:
        database.load(sales[0])
        script = result.patterns[0].to_sql("sales", database.dialect)
        assert "error" not in database.run_in_shell(script).lower()
        assert read_column(database) == get_accepted_prices(result) != sales[0]["price"].to_list()
        assert "constraint" in database.run_in_shell(script).lower()
        assert read_column(database) == get_accepted_prices(result)


def test_script_works_on_imported_text_columns(databases, sales_path, result):
    sqlite = databases[0]
    assert not sqlite.run_in_shell(f".import --csv {sales_path} sales\n{result.patterns[0].to_sql('sales')}")
    assert read_column(sqlite) == [f"{price:.2f}" for price in get_accepted_prices(result)]


def test_script_changes_nothing_if_a_listed_row_differs(databases, sales, result):
    frame, (first, second) = sales[0], result.patterns[0].rows[:2]
    is_first = pl.col("id") == first
    variants = [
        frame.with_columns(price=pl.when(is_first).then(1.0).otherwise("price")),
        pl.concat([frame, frame.filter(is_first)]),
        pl.concat([frame.filter(~is_first), frame[int(second)]]),  # the number of matches is right
    ]
    for database in databases:
        for variant in variants:
            database.load(variant)
            assert (
                "constraint"
                in database.run_in_shell(result.patterns[0].to_sql("sales", database.dialect)).lower()
            )
            assert read_column(database) == variant.sort("id")["price"].to_list()


def test_script_does_not_touch_new_rows_or_commit(databases, sales, result):
    frame = pl.concat([sales[0], sales[0].with_columns(pl.col("id") + ROW_COUNT)])
    for database in databases:
        database.load(frame)
        script = result.patterns[0].to_sql("sales", database.dialect)
        database.run_in_shell(f"BEGIN;\n{script}ROLLBACK;\n")
        assert read_column(database) == frame["price"].to_list()
        with database.connect() as connection:
            (connection.executescript if database.dialect == "sqlite" else connection.execute)(script)
        assert read_column(database) == get_accepted_prices(result) + sales[0]["price"].to_list()


def test_library_raises_on_the_constraint(databases, sales, result):
    databases[0].load(sales[0].head(10))
    with databases[0].connect() as connection, pytest.raises(sqlite3.IntegrityError):
        connection.executescript(result.patterns[0].to_sql("sales"))


def test_special_characters_in_names_and_values_are_escaped(databases):
    classes = ["it's", 'a\\"; DROP TABLE sales; --', "two\r\n.quit\n\\q\n:lines"]
    label, table = ' the "grade"; -- ', "odd.\"order; 'x'.2024\""
    frame = pl.DataFrame({"id": range(30), "key": [f"{n}'\t%" for n in range(30)], label: classes * 10})
    pattern = create_pattern(frame, [0, 1, 2], [*classes[1:], classes[0]], label.strip(), id="key")
    for database in databases:
        name = table.replace("odd.", "main.") if database.dialect == "sqlite" else table
        if database.dialect != "sqlite":
            database.run_in_shell("CREATE SCHEMA odd;")
        database.load(frame, quote_table(name))
        assert "error" not in database.run_in_shell(pattern.to_sql(name, database.dialect)).lower()
        stored = read_column(database, '" the ""grade""; -- "', quote_table(name))
        assert stored == [*classes[1:], classes[0], *classes * 9]


def test_rows_without_ids_are_found_by_their_cells(databases):
    """A balanced swap, which a second run must not undo, with duplicate rows and a missing cell."""
    size = np.random.default_rng(0).random(30).tolist()
    size[1], size[2] = size[0], None
    frame = pl.DataFrame({"id": range(30), "size": size, "grade": ["a", "a", "b", "b"] + ["a", "b"] * 13})
    swap = create_pattern(frame, range(4), list("bbaa"), ignore="id")
    selection = create_pattern(frame, [2, 7, 9], ignore="id")
    for database in databases:
        database.load(frame.with_columns(pl.col("size") * (1 + 2**-52)))  # as another parser may read them
        database.run_in_shell(swap.to_sql("sales", database.dialect) * 2)
        assert read_column(database, "grade") == [*"bbaa", *frame["grade"][4:]]
        assert sorted(row[0] for row in database.query(selection.to_sql("sales", database.dialect))) == [
            2,
            7,
            9,
        ]
    with pytest.raises(DutiError, match="no id column"):
        create_pattern(frame, [0], ["b"], ignore="id").to_sql("sales")


def test_selection_by_many_combinations_of_cells(databases, tmp_path):
    ids = pl.int_range(900, eager=True)
    towns = [f"town{index % 150}" if index % 150 else None for index in ids]
    frame = pl.DataFrame({"id": ids, "size": ids // 6 * 0.25, "town": towns, "grade": ["a", "b"] * 450})
    frame.write_csv(tmp_path / "sales.csv")
    rows = list(range(0, 900, 7))
    pattern = create_pattern(tmp_path / "sales.csv", rows, ignore="id")
    for database in databases:
        database.load(frame)
        query = pattern.to_sql("sales", database.dialect)
        assert "VALUES" in query and sorted(row[0] for row in database.query(query)) == rows


def test_fraction_is_not_rounded_into_an_integer_column(databases):
    frame = pl.DataFrame({"id": range(30), "size": np.arange(30) % 7, "price": np.arange(30) * 50})
    pattern = create_pattern(frame, [1, 2], [0.5, 1], "price", id="id", task="regression")
    for database in databases[1:]:
        database.load(frame)
        assert "constraint" in database.run_in_shell(pattern.to_sql("sales", database.dialect)).lower()
        assert read_column(database) == frame["price"].to_list()


def test_vote_pattern_selects_its_votes(databases):
    rng = np.random.default_rng(0)
    item, worker = np.repeat(range(150), 4), np.tile(list("wxyz"), 150)
    true = rng.integers(0, 3, 150)[item]
    votes = np.where((worker == "z") & (true < 2), 1 - true, true)
    frame = pl.DataFrame({"id": item, "worker": worker, "vote": votes})
    pattern = duti.debug(frame, "vote", id="id", annotator="worker").patterns[0]
    for database in databases:
        database.load(frame)
        assert sorted(database.query(pattern.to_sql("sales", database.dialect))) == sorted(
            frame[pattern.rows].rows()
        )


def test_tag_pattern_selects_its_rows(databases):
    rng = np.random.default_rng(0)
    size, shop = rng.normal(size=ROW_COUNT), rng.choice(list("abcd"), ROW_COUNT)
    true = pl.DataFrame(
        {"id": range(ROW_COUNT), "size": size, "shop": shop, "big": size > 0, "odd": abs(size) > 1}
    )
    frame = true.with_columns(big=(size > 0) & (shop != "b"))
    pattern = duti.debug(frame, ["big", "odd"], true[::3], id="id").patterns[0]
    databases[0].load(frame)
    assert sorted(row[0] for row in databases[0].query(pattern.to_sql("sales"))) == sorted(pattern.rows)


def test_dask_pattern_writes_its_rows(databases, sales):
    partitioned = dd.from_pandas(sales[0].to_pandas(), npartitions=3)
    result = duti.debug(partitioned, "price", sales[1].to_pandas(), id="id")
    findings = result.to_frame().compute()
    corrected = result.corrected(accept_flagged=True).compute()["price"]
    databases[0].load(sales[0])
    assert not databases[0].run_in_shell(result.patterns[0].to_sql("sales"))
    is_member = (findings["pattern"] == 1).fillna(False).to_numpy(bool)
    assert is_member.sum() == result.patterns[0].rows
    np.testing.assert_allclose(
        read_column(databases[0]), np.where(is_member, corrected, sales[0]["price"]), 1e-14
    )


def test_pickled_pattern_keeps_its_script_without_the_table(result):
    pickled = pickle.dumps(result.patterns[0])
    assert pickle.loads(pickled).to_sql("sales") == result.patterns[0].to_sql("sales")
    assert b"duti.data.table" not in pickled


@pytest.mark.parametrize(
    ("table", "dialect"), [("sales", "mysql"), ("", "sqlite"), ("a..b", "sqlite"), (3, "sqlite")]
)
def test_bad_arguments_are_rejected(result, table, dialect):
    with pytest.raises(DutiError, match="must be"):
        result.patterns[0].to_sql(table, dialect)
