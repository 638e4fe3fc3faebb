import polars as pl

from duti.io.spreadsheet import write_escaped_csv


def test_write_escaped_csv_escapes_formulas_but_not_numbers(tmp_path):
    write_escaped_csv(pl.DataFrame({"=a": ["=1+1", "-1.5", "@me", " +x", "cat"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == ["'=a", "'=1+1", "-1.5", "'@me", "' +x", "cat"]
