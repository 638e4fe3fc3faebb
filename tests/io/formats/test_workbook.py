import re
from datetime import time, timedelta
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.worksheet.formula import ArrayFormula

from duti import DutiError
from duti.data.table import load_table
from duti.io import limits

SHEET_PART = "xl/worksheets/sheet1.xml"


@pytest.fixture
def write_workbook(tmp_path):
    """A function that writes a workbook. `prepare` modifies its sheet, and `edit` the XML of each part."""

    def write(labels="aba", prepare=lambda sheet: None, edit=lambda name, xml: xml, name="train.xlsx"):
        workbook = openpyxl.Workbook()
        for row in [
            ("x", "y", "note"),
            *zip([1.5, 7.25, 3.5], labels, ["#N/A", "#1", "fine"], strict=True),
        ]:
            workbook.active.append(row)
        prepare(workbook.active)
        workbook.save(original_path := tmp_path / "plain.xlsx")
        with ZipFile(original_path) as old, ZipFile(tmp_path / name, "w") as new:
            for part in old.namelist():
                new.writestr(part, edit(part, old.read(part).decode()))
        return tmp_path / name

    return write


def write_corrected(path, label, row=1, name=None, **options):
    table, labels = load_table(path, "y", **options).encode_labels([label])
    output_path = path.with_name(name) if name else path.with_stem("fixed")
    table.with_verified_labels([row], labels).write_corrected(output_path, [row], labels, ["verdict"])
    return output_path


def use_strict_namespaces(name, xml):
    return re.sub(
        r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006", r"purl.oclc.org/ooxml/\1", xml
    )


def add_namespace_prefix(name, xml):
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=") if name == SHEET_PART else xml


@pytest.mark.parametrize(
    "edit",
    [
        use_strict_namespaces,
        add_namespace_prefix,
        lambda name, xml: re.sub(r'(<c|<row) r="\w+"', r"\1", xml),
        lambda name, xml: re.sub(r'<c r="[BC]\d"', "<c", xml),
        lambda name, xml: xml.replace('"', "'") if name == SHEET_PART else xml,
        lambda name, xml: xml.replace("#N/A", "#SPILL!"),
    ],
    ids=["strict", "prefixed", "no references", "some references", "single quotes", "unsupported error"],
)
def test_xml_variants_are_read_and_corrected(write_workbook, edit):
    rows = load_table(write_corrected(path := write_workbook(edit=edit), "_x0041_ & c"), "y").format_cells(
        [0, 1, 2]
    )
    assert [tuple(row.values()) for row in rows] == [
        ("1.5", "a", ""),
        ("7.25", "_x0041_ & c", "#1"),
        ("3.5", "a", "fine"),
    ]
    with ZipFile(path) as old, ZipFile(path.with_stem("fixed")) as new:
        assert (b"#SPILL!" in old.read(SHEET_PART)) == (b"#SPILL!" in new.read(SHEET_PART))


@pytest.mark.parametrize("calc_element", ["", '<calcPr calcId="1"/>', '<calcPr fullCalcOnLoad="0"/>'])
def test_formulas_are_recalculated_on_load(write_workbook, calc_element):
    path = write_workbook(edit=lambda name, xml: re.sub("<calcPr.*?>", f"{calc_element}<extLst/>", xml))
    with ZipFile(write_corrected(path, "a")) as archive:
        workbook = archive.read("xl/workbook.xml").decode()
    assert (
        re.search('<calcPr fullCalcOnLoad="1"[^>]*><extLst/>', workbook) and workbook.count("fullCalc") == 1
    )


@pytest.mark.parametrize(
    ("labels", "new_label", "expected"),
    [
        ([10.5, "n/a", 40.25], 2.5, 2.5),
        (["10.5", "n/a", "40.25"], 2.5, "2.5"),
        ([timedelta(hours=hours) for hours in (1, 30, 7)], 5400, timedelta(minutes=90)),
        ([time(1), time(2), time(1)], "1899-12-31 01:00:00.000", time(1)),
    ],
)
def test_new_label_is_stored_with_column_type(write_workbook, labels, new_label, expected):
    task = "classification" if isinstance(new_label, str) else "regression"
    assert (
        openpyxl.load_workbook(write_corrected(write_workbook(labels), new_label, task=task))
        .active["B3"]
        .value
        == expected
    )


def test_empty_cell_takes_column_style(write_workbook):
    def set_percent_format(sheet):
        sheet["B2"].number_format = sheet["B4"].number_format = "0%"

    path = write_corrected(write_workbook([0.1, None, 0.4], set_percent_format), 0.25, task="regression")
    cell = openpyxl.load_workbook(path).active["B3"]
    assert (cell.value, cell.number_format) == (0.25, "0%")


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda sheet: sheet.__setitem__("B4", "=B2"), "is a formula"),
        (lambda sheet: sheet.__setitem__("C1", ArrayFormula("B4:C4", "=A4")), "an array formula, B4:C4"),
        (lambda sheet: sheet.merge_cells("B3:B4"), "merged cells, B3:B4"),
    ],
)
def test_formula_or_merged_label_cell_raises(write_workbook, prepare, message):
    with pytest.raises(DutiError, match=message):
        write_corrected(write_workbook(prepare=prepare), "c", row=2)


def test_macro_workbook_keeps_extension(write_workbook):
    path = write_workbook(name="train.xlsm")
    assert write_corrected(path, "a").exists()
    with pytest.raises(DutiError, match=r"End its name in \.xlsm"):
        write_corrected(path, "a", name="fixed.xlsx")


def test_distant_cell_raises_unless_only_styled(write_workbook):
    assert (
        load_table(
            write_workbook(prepare=lambda sheet: setattr(sheet["XFD1048576"], "number_format", "0%")), "y"
        ).dataset.row_count
        == 3
    )
    with pytest.raises(DutiError, match="column XFD and row 1048576"):
        load_table(write_workbook(prepare=lambda sheet: sheet.__setitem__("XFD1048576", "x")), "y")


def test_shared_string_counts_once_per_cell(write_workbook, monkeypatch):
    def use_shared_strings(name, xml):
        relationship = (
            '<Relationship Id="s" Type="types/sharedStrings" Target="sharedStrings.xml"/></Relationships>'
        )
        xml = xml.replace("</Relationships>", relationship) if name.startswith("xl/") else xml
        return re.sub(r'(<c r="C\d")[^>]*>.*?</c>', r'\1 t="s"><v>1</v></c>', xml)

    with ZipFile(path := write_workbook(edit=use_shared_strings), "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t/></si><si><t>{'w' * 30_000}</t></si></sst>")
    monkeypatch.setattr(
        limits, "UNCOMPRESSED_BYTES_LIMIT", limits.UNCOMPRESSED_BYTES_LIMIT._replace(maximum=100_000)
    )
    with pytest.raises(DutiError, match=r"The sheet .* bytes uncompressed"):
        load_table(path, "y")
