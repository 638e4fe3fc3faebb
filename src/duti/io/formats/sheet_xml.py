"""The XML parts of an xlsx archive, edited as text.

Loading and saving with a library would drop charts and the cached results of formulas.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import IO
from xml.etree.ElementTree import fromstring
from xml.sax.saxutils import escape
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import polars as pl

_TAG = r"<(?:\w+:)?"  # the start of a tag; some programs give every tag a namespace prefix
# Groups: the start of the tag, its name, its attributes.
_ROW_OR_CELL_TAG = re.compile(rf"({_TAG}(row|c))(?=[\s/>])([^>]*)")
_TAG_WITHOUT_REFERENCE = rf"{_TAG}(?:row|c)(?:\s+(?:[^r\s/>][\w:]*|r[\w:]+)\s*=\s*[\"'][^\"']*[\"'])*\s*/?>"
# Groups: prefix, row number, content.
_ROW = re.compile(r"""<(\w+:|)row(?=[^>]*?\sr\s*=\s*["'](\d+))\s[^>]*(?<!/)>(.*?)</\1row>""", re.DOTALL)
# Groups: prefix, column letters, attributes, content.
_CELL = re.compile(r"""<(\w+:|)c(?=[^>]*?\sr\s*=\s*["']([A-Z]+))(\s[^>]*?)(?:/>|>(.*?)</\1c>)""", re.DOTALL)
# The children of <workbook> that the standard orders after <calcPr>.
_ELEMENTS_AFTER_CALC_PR = (
    "oleSize|customWorkbookViews|pivotCaches|smartTagPr|smartTagTypes|webPublishing|fileRecoveryPr"
    "|webPublishObjects|extLst"
)


@dataclass(frozen=True)
class WorkbookParts:
    """The paths of a workbook's parts within its archive, and its date system."""

    workbook: str
    sheets: Mapping[str, str]  # by sheet name
    shared_strings: str | None
    uses_1904_epoch: bool

    @classmethod
    def from_archive(cls, archive: ZipFile) -> "WorkbookParts":
        """Follow the archive's relationships. Tags match in any namespace, as Strict files have their own."""
        entry_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

        def iter_relationships(part: str) -> Iterator[tuple[str, str, str]]:
            """Yield (id, type, target part) for each relationship of `part` whose target exists."""
            directory, name = posixpath.split(part)
            rels_name = entry_names[posixpath.join(directory, "_rels", f"{name}.rels").lower()]
            for element in fromstring(archive.read(rels_name)):
                target = posixpath.normpath(posixpath.join(directory, element.attrib["Target"])).lstrip("/")
                if target_part := entry_names.get(target.lower()):
                    yield element.attrib["Id"], posixpath.basename(element.attrib["Type"]), target_part

        try:
            workbook = {kind: part for _, kind, part in iter_relationships("")}["officeDocument"]
            root, relationships = fromstring(archive.read(workbook)), list(iter_relationships(workbook))
            sheet_by_id = {id_: part for id_, kind, part in relationships if kind == "worksheet"}
            sheets = {
                sheet.attrib["name"]: sheet_by_id[value]
                for sheet in root.iterfind("{*}sheets/{*}sheet")
                for key, value in sheet.attrib.items()
                if key.endswith("}id") and value in sheet_by_id
            }
        except KeyError as error:
            raise BadZipFile(f"it lacks {error}") from error
        shared_strings = next((part for _, kind, part in relationships if kind == "sharedStrings"), None)
        properties = root.iterfind("{*}workbookPr")
        uses_1904_epoch = any(element.get("date1904") in ("1", "true") for element in properties)
        return cls(workbook, sheets, shared_strings, uses_1904_epoch)


@dataclass(frozen=True)
class SheetCell:
    """A `<c>` element and its offsets in a sheet's XML. An absent cell is an empty span at its position."""

    start: int
    end: int
    prefix: str  # the namespace prefix of its tags
    attributes: str = ""
    content: str = ""

    @classmethod
    def from_row(cls, xml: str, row_span: tuple[int, int], column_letters: str) -> "SheetCell":
        """Return the cell in the column `column_letters` of the row whose content has these offsets."""
        insertion_offset, prefix = row_span[1], ""
        for match in _CELL.finditer(xml, *row_span):
            prefix, letters, attributes, content = match.groups("")
            if letters == column_letters:
                return cls(match.start(), match.end(), prefix, attributes, content)
            if (len(letters), letters) > (len(column_letters), column_letters):
                insertion_offset = match.start()
                break
        return cls(insertion_offset, insertion_offset, prefix)

    @property
    def data_type(self) -> str:
        return get_attribute(self.attributes, "t") or "n"

    @property
    def is_text(self) -> bool:
        return self.data_type in ("s", "str", "inlineStr")

    @property
    def style(self) -> str | None:
        return get_attribute(self.attributes, "s")

    @property
    def is_formula(self) -> bool:
        return bool(re.search(rf"{_TAG}f\b", self.content))


def get_attribute(attributes: str, name: str) -> str | None:
    return match[1] if (match := re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", attributes)) else None


def read_sheet(archive: ZipFile, part: str) -> str:
    """Return a sheet's XML with a reference such as r="B7" on every row and cell.

    The standard lets an element omit its reference if it directly follows the previous one.
    """
    xml = archive.read(part).decode()
    if not pl.Series([xml]).str.contains(_TAG_WITHOUT_REFERENCE).item():
        return xml
    from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter

    row_number = column_number = 0

    def add_reference(match: re.Match[str]) -> str:
        nonlocal row_number, column_number
        tag_start, tag_name, attributes = match.groups()
        reference = get_attribute(attributes, "r")
        if tag_name == "row":
            row_number, column_number = int(reference or row_number + 1), 0
        else:
            column_number = coordinate_to_tuple(reference)[1] if reference else column_number + 1
        if reference:
            return match[0]
        letters = get_column_letter(column_number) if column_number else ""
        return f'{tag_start} r="{letters}{row_number}"{attributes}'

    try:
        return _ROW_OR_CELL_TAG.sub(add_reference, xml)
    except ValueError as error:
        raise BadZipFile(f"a cell of {part} has an invalid reference") from error


def find_nonempty_cells(xml: str) -> pl.DataFrame:
    """Return the column `letters`, `row` number and `shared_index` (or null) of each non-empty cell."""
    cells = pl.Series([xml]).str.extract_all(rf"{_TAG}c\s[^>]*[^/]>\s*<[^/][^<]*").explode().drop_nulls()
    shared_indices = cells.str.extract(r"""\st\s*=\s*["']s["'].*>(\d+)$""")
    return pl.DataFrame(
        {
            "letters": cells.str.extract(r"""\sr\s*=\s*["']([A-Z]+)"""),
            "row": cells.str.extract(r"""\sr\s*=\s*["'][A-Z]+(\d+)""").cast(pl.Int64, strict=False),
            "shared_index": shared_indices.cast(pl.Int64, strict=False),
        }
    ).drop_nulls(["letters", "row"])


def measure_shared_strings(xml: str) -> pl.Series:
    """Return the size in bytes of each shared string, including its markup."""
    strings = pl.Series([xml]).str.extract_all(rf"(?s){_TAG}si\s*(?:/>|>.*?</(?:\w+:)?si>)").explode()
    return strings.str.len_bytes()


def replace_unsupported_errors(xml: str) -> str:
    """Replace error values such as #SPILL! and #CALC!, on which fastexcel fails, with #VALUE!."""
    unsupported_error = r">#(?!(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)<)[^<]*"
    if not re.search(unsupported_error, xml):
        return xml

    def replace_error(cell: re.Match[str]) -> str:
        is_error = get_attribute(cell[3], "t") == "e"
        return re.sub(unsupported_error, ">#VALUE!", cell[0]) if is_error else cell[0]

    return _CELL.sub(replace_error, xml)


def find_row_spans(xml: str) -> dict[int, tuple[int, int]]:
    """Return the start and end offsets of each row's content, by row number."""
    return {int(row[2]): row.span(3) for row in _ROW.finditer(xml)}


def iter_indivisible_ranges(xml: str) -> Iterator[tuple[str, bool]]:
    """Yield (range such as "A1:B2", is_formula) for each array formula and each block of merged cells."""
    for match in re.finditer(rf"{_TAG}(f|mergeCell)(\s[^>]*\bref\s*=[^>]*)", xml):
        tag_name, attributes = match.groups()
        if get_attribute(attributes, "t") != "shared" and (cell_range := get_attribute(attributes, "ref")):
            yield cell_range, tag_name == "f"


def build_cell_xml(prefix: str, reference: str, style: str | None, data_type: str, value: str | None) -> str:
    """Return a `<c>` element, which is empty if `value` is None."""
    content = "" if value is None else f"<{prefix}v>{value}</{prefix}v>"
    if value is not None and data_type == "inlineStr":
        # xlsx escapes a character as _x000A_, so the underscore of such a literal text is escaped too.
        needs_escape = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
        text = re.sub(needs_escape, lambda match: f"_x{ord(match[0]):04X}_", escape(value))
        content = f"<{prefix}is><{prefix}t>{text}</{prefix}t></{prefix}is>"
    style_attribute = f' s="{style}"' if style else ""
    return f'<{prefix}c r="{reference}"{style_attribute} t="{data_type}">{content}</{prefix}c>'


def enable_recalculation(workbook_xml: str) -> str:
    """Set `fullCalcOnLoad`, so that a spreadsheet recalculates every formula when it opens the workbook."""
    xml = re.sub(r"""\sfullCalcOnLoad\s*=\s*["']\w*["']""", "", workbook_xml)
    xml, match_count = re.subn(rf"{_TAG}calcPr\b", r'\g<0> fullCalcOnLoad="1"', xml)
    next_tag = rf"<(\w+:|)(?:{_ELEMENTS_AFTER_CALC_PR})\b|</(\w+:|)workbook>"
    return xml if match_count else re.sub(next_tag, r'<\1\2calcPr fullCalcOnLoad="1"/>\g<0>', xml, count=1)


def copy_archive(
    archive: ZipFile, output: IO[bytes], replaced_parts: Mapping[str, str], compress: bool = True
) -> None:
    """Copy `archive` to `output`, with new content for the entries named in `replaced_parts`."""
    with ZipFile(output, "w") as output_archive:
        for entry in archive.infolist():
            content = replaced_parts.get(entry.filename) or archive.read(entry)
            output_archive.writestr(copy(entry), content, None if compress else ZIP_STORED)
