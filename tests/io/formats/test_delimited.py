import pytest

from duti import DutiError
from duti.data.table import load_table
from duti.io import limits


@pytest.mark.parametrize(
    "text",
    [
        'x, name, y\n1.5, "Lee, A", a\n7, "Ng, B", {}\n3, "Lee, A", a\n',
        '"x","name","y"\n"1",1.5,"Lee, A","a"\n"2",7,"Ng, B","{}"\n"3",3,"Lee, A","a"\n',
        "x\tname\ty\nMazda\t1.5\tLee, A\ta\nFiat\t7\tNg, B\t{}\nFord\t3\tLee, A\ta\n",
        '"x" "name" "y"\n"1" 1.5 "Lee, A" "a"\n"2" 7 "Ng, B" "{}"\n"3" 3 "Lee, A" "a"\n',
        'x,name,y\n1.5,"Lee, A",a,\n7,"Ng, B",{},\n3,"Lee, A",a,\n',
    ],
    ids=["space before a quote", "row names", "named rows with tabs", "write.table", "trailing separators"],
)
def test_cells_are_read_and_written_in_their_columns(write_file, tmp_path, text):
    table = load_table(write_file(text.format("b")), "y")
    assert {"x": "7", "name": "Ng, B", "y": "b"}.items() <= {
        (name, cell.strip()) for name, cell in table.format_cells([1])[0].items()
    }
    table.write_corrected(tmp_path / "fixed.csv", [1], [0], ["verdict"])
    assert (tmp_path / "fixed.csv").read_text() == text.format("a")


def test_duplicate_first_cells_are_not_row_names(write_file):
    with pytest.raises(DutiError, match="3 cells"):
        load_table(write_file("x,y\n1,5,a\n1,25,b\n2,5,a\n"), "y")


def test_one_long_row_exceeds_skipped_cells_limit(write_file, monkeypatch):
    monkeypatch.setattr(limits, "SKIPPED_CELLS_LIMIT", limits.SKIPPED_CELLS_LIMIT._replace(maximum=1000))
    with pytest.raises(DutiError, match=r"widest row of train\.csv, 102,"):
        load_table(write_file("x,y\n" + "1,a\n2,b\n" * 50 + "," * 20), "y")
