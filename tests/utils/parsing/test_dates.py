import polars as pl
import pytest

from duti.utils.parsing.dates import infer_date_format


@pytest.mark.parametrize(
    "cell", ["1970-02-13", "13/02/1970", "2/13/70", "13 Feb 1970", "1970-02-13T05:30+05:30"]
)
def test_each_format_parses_to_same_date(cell):
    date_format, ambiguous_cell = infer_date_format(column := pl.Series([cell]), None)
    assert ambiguous_cell is None and date_format.parse(column)[0].tolist() == [43 * 86_400]


def test_one_day_over_twelve_determines_order():
    cells = ["01/02/2024"] * 1000
    assert infer_date_format(pl.Series(cells), None)[1] == "01/02/2024"
    cells[501] = "13/02/2024"
    assert infer_date_format(pl.Series(cells), False)[0].day_first
