import numpy as np
import polars as pl
import pytest

from duti.utils.parsing.numbers import infer_number_format

VALUES = np.array([1234.5, -0.25, 1_000_000])


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-0.25", "1000000"],
        ["1.234,50 €", "-0,25 €", "1.000.000,00 €"],
        ["$1,234.50", "-$0.25", "$1,000,000.00"],
        ["1 234,5 kg", "-0,25 kg", "1 000 000 kg"],
        ["1234.5%", "-0.25%", "1000000%"],
    ],
)
def test_format_inverts_parse(cells):
    number_format, ambiguous_cell = infer_number_format(column := pl.Series(cells), None)
    assert ambiguous_cell is None and np.array_equal(number_format.parse(column)[0], VALUES)
    assert number_format.format(VALUES, column) == cells


def test_ambiguous_decimal_mark_is_reported():
    assert infer_number_format(pl.Series(["1,234", "56"]), None)[1] == "1,234"
