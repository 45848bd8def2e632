"""Streams the cell values of an Office Open XML workbook, transitional or strict.

openpyxl's reader rejects strict workbooks and is five times slower. Compiled readers allocate a sheet's whole
bounding box at once, so one distant cell would abort the process.
"""

import posixpath
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from pcaserve.errors import TooLarge, Unreadable
from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.context import CHUNK_BYTES, OBJECT_BYTES, ReadContext
from pcaserve.tables.formats.zip_archive import ARCHIVE_ERRORS, open_archive
from pcaserve.tables.parsing.header_detection import Record

# Real workbooks have a compression ratio of 5 to 30.
_MAX_COMPRESSION_RATIO = 200
_MAX_SHEET_ROWS = 2**20
# A few distant cells can span a very large area. The limit is this many cells, and one more for each byte of XML.
_BASE_CELL_LIMIT = 2**22
# The bytes of memory that an element tree takes for each byte of XML, at most.
_TREE_EXPANSION = 40
_XML_CHUNK_BYTES = 2**16
# The built-in date formats of Chinese, Japanese and Korean locales, which openpyxl does not list.
_NUMBER_FORMATS = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd") | BUILTIN_FORMATS


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    path: str


class Workbook:
    """The worksheets of an open archive."""

    def __init__(self, archive: zipfile.ZipFile, max_cell_count: int, context: ReadContext) -> None:
        self._archive, self._max_cell_count, self._context = archive, max_cell_count, context
        (path,) = self._read_relationships("", "officeDocument").values()
        elements = self._read_children(path)
        sheet_paths = self._read_relationships(path, "worksheet")
        self.sheets = [
            Sheet(element.get("name", ""), element.get("state", "visible") == "visible", sheet_paths[value])
            for element in elements["sheets"]
            for key, value in element.items()
            if key.endswith("}id") and value in sheet_paths
        ]
        is_1904_based = "workbookPr" in elements and elements["workbookPr"].get("date1904") in ("1", "true")
        self._epoch = MAC_EPOCH if is_1904_based else WINDOWS_EPOCH
        self._strings: list[str] = []
        for strings_path in self._read_relationships(path, "sharedStrings").values():
            reserve_memory(4 * archive.getinfo(strings_path).file_size)
            self._strings = list(map(_join_text, self._iter_children(strings_path)))
        self._date_styles: dict[str | None, bool] = {}
        for styles_path in self._read_relationships(path, "styles").values():
            self._date_styles = self._read_date_styles(styles_path)

    def iter_records(self, sheet: Sheet) -> Iterator[Record]:
        """Yield the rows of `sheet` that have a value, without their trailing empty cells."""
        line = cell_count = 0
        for row in self._iter_children(sheet.path, "sheetData"):
            line = max(int(row.get("r", 0)), line + 1)
            if line > _MAX_SHEET_ROWS:
                raise TooLarge("too_many_cells", f"The sheet exceeds Excel's limit of {_MAX_SHEET_ROWS:,} rows.")
            if cells := self._parse_row(row):
                self._context.check_shape(cell_count, 1)  # excludes this row, since one row is the header
                cell_count += len(cells)
                self.check_cell_count(cell_count)
                self._context.reserve_memory_for("rows", OBJECT_BYTES * (4 * line + cell_count // 2))
                yield Record(line, line, cells)

    def check_cell_count(self, cell_count: int) -> None:
        """Raise `TooLarge` if a range of `cell_count` cells exceeds the limit for a workbook of this size."""
        if cell_count > self._max_cell_count:
            message = f"The sheet is mostly empty and spans more than its limit of {self._max_cell_count:,} cells."
            raise TooLarge("too_many_cells", message, hint="Delete the cells far to the right of the table.")

    def _parse_row(self, row: Element) -> list[Any]:
        cells: list[Any] = []
        value_tag, date_styles, column_number = row.tag.removesuffix("row") + "v", self._date_styles, 0
        for cell in row:
            reference, text = cell.get("r"), cell.findtext(value_tag)
            column_number = column_index_from_string(reference.rstrip("0123456789")) if reference else column_number + 1
            if text and cell.get("t", "n") == "n" and cell.get("s") not in date_styles:
                value = int(text) if text.removeprefix("-").isdecimal() else float(text)
            elif (value := self._parse_typed_cell(cell, text)) is None:
                continue
            if column_number - 1 > len(cells):
                cells += [None] * (column_number - 1 - len(cells))
            elif column_number <= len(cells):
                raise ValueError("the cells of a row are out of order")
            cells.append(value)
        return cells

    def _parse_typed_cell(self, cell: Element, text: str | None) -> Any:
        """Return the value of a cell that is not an unformatted number, or None if it is blank."""
        match cell.get("t", "n"):
            case "inlineStr":
                text = "".join(map(_join_text, cell.iterfind("{*}is")))
            case "s" if text:
                text = self._strings[int(text)]
            case "b" if text:
                return text in ("1", "true")
            case "d" if text:
                return from_ISO8601(text)
            case "n" if text:
                try:
                    return from_excel(float(text), self._epoch, timedelta=self._date_styles[cell.get("s")])
                except OverflowError, ValueError:
                    return "#VALUE!"
        return text if text and not text.isspace() else None

    def _read_date_styles(self, path: str) -> dict[str | None, bool]:
        """Return the index of each style that formats a number as a date or time, and whether it is a duration."""
        elements = self._read_children(path)
        formats = _NUMBER_FORMATS | {
            int(item.get("numFmtId", 0)): item.get("formatCode", "")[:255] for item in elements.get("numFmts", ())
        }
        format_codes = (formats.get(int(style.get("numFmtId", 0)), "") for style in elements.get("cellXfs", ()))
        return {
            str(index): is_timedelta_format(code) for index, code in enumerate(format_codes) if is_date_format(code)
        }

    def _read_relationships(self, path: str, relationship_type: str) -> dict[str, str]:
        """Return the paths, by relationship id, of the parts of one type that the part at `path` refers to."""
        directory, name = posixpath.split(path)
        return {
            element.attrib["Id"]: posixpath.normpath(posixpath.join("/", directory, element.attrib["Target"]))[1:]
            for element in self._iter_children(posixpath.join(directory, "_rels", f"{name}.rels"))
            if element.get("Type", "").endswith(f"/{relationship_type}")
        }

    def _read_children(self, path: str) -> dict[str, Element]:
        """Return the children of the root of the part at `path`, by local name."""
        return {element.tag.rpartition("}")[2]: element for element in self._iter_children(path)}

    def _iter_children(self, path: str, parent_name: str | None = None) -> Iterator[Element]:
        """Yield each child of the part's root, or of the root's child `parent_name`, as soon as it is complete."""
        builder = TreeBuilder()
        document = builder.start("document", {})
        parser, prolog_parser = XMLParser(target=builder), expat.ParserCreate()
        prolog_parser.StartDoctypeDeclHandler = _reject_doctype
        parent, pending_bytes = None, 0
        with self._archive.open(path) as stream:
            while True:
                chunk = stream.read(_XML_CHUNK_BYTES)
                pending_bytes += len(chunk)
                self._context.reserve_memory_for("xml", _TREE_EXPANSION * pending_bytes)
                if not len(document):
                    prolog_parser.Parse(chunk, not chunk)
                parser.feed(chunk) if chunk else parser.close()
                if parent is None and len(document):
                    matches = (child for child in document[0][:100] if child.tag.rpartition("}")[2] == parent_name)
                    parent = next(matches, None) if parent_name else document[0]
                if parent is not None and (complete_children := parent[: -1 if chunk else None]):
                    del parent[: len(complete_children)]
                    pending_bytes = 0
                    yield from complete_children
                elif parent is not None and parent_name and len(parent):
                    self._context.check_shape(0, len(parent[0]))
                if not chunk:
                    return


@contextmanager
def open_workbook(body: bytes, context: ReadContext) -> Generator[Workbook]:
    """Open a workbook after checking its decompressed size. Errors in its parts become `Unreadable`."""
    try:
        with open_archive(body, context) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
            if size_bytes > max(_MAX_COMPRESSION_RATIO * len(body), 4 * CHUNK_BYTES):
                message = f"The decompressed workbook exceeds the limit of {_MAX_COMPRESSION_RATIO} times its size."
                raise TooLarge("inflated_too_large", message, hint="Send it as CSV.")
            yield Workbook(archive, _BASE_CELL_LIMIT + size_bytes, context)
    except (*ARCHIVE_ERRORS, ParseError, expat.ExpatError) as error:
        message = f"The input cannot be read as a workbook: {str(error)[:100]}."
        raise Unreadable("bad_xlsx", message, hint="Save it as .xlsx with no password.") from None


def _join_text(element: Element) -> str:
    """Return the text of a string item, which may be divided into formatted runs. Phonetic guides are omitted."""
    namespace = element.tag[: element.tag.find("}") + 1]
    run_texts = (run.findtext(f"{namespace}t", "") for run in element.iterfind(f"{namespace}r"))
    text = element.findtext(f"{namespace}t") or "".join(run_texts)
    return str(unescape(text)).encode(errors="replace").decode() if "_x" in text else text


def _reject_doctype(*_: Any) -> None:
    raise ValueError("it has a document type declaration")
