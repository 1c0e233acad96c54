"""Excel workbooks. Every visible sheet of pairs is read.

openpyxl rejects Strict OOXML and expands every missing row and cell. calamine allocates a
sheet's whole bounding box, and does not report number formats.
"""

import io
import posixpath
import re
import string
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import IO, NamedTuple

import pyarrow as pa

from pipeline.corpus.file_sides import find_other_language_versions
from pipeline.corpus.formats.base import NotACorpusError, ReadOptions, create_batches
from pipeline.corpus.formats.header import (
    HEADER_SEARCH_ROWS,
    SAMPLE_ROW_COUNT,
    Row,
    find_named_columns,
)
from pipeline.corpus.formats.rows import read_table
from pipeline.corpus.formats.xml_stream import Element, iter_records
from pipeline.corpus.input_files import InputFile, note_skipped
from pipeline.corpus.lines import DECODE_ERRORS
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # of .xls, and of any workbook with a password
_MAX_COLUMN_LETTERS = 3
_PLAIN_FORMAT_IDS = ("0", "49")  # General and @
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


class _Sheet(NamedTuple):
    title: str
    part_name: str
    is_hidden: bool


class _Workbook:
    """Raises LookupError or ValueError if the structure is invalid."""

    def __init__(self, file: InputFile, stream: IO[bytes]) -> None:
        self._file, self._archive = file, zipfile.ZipFile(stream)
        workbook_part = dict(self._read_relationships("").values())["officeDocument"]
        relationships = self._read_relationships(workbook_part)
        parts = dict(relationships.values())
        self.sheets = []
        for sheet in self._read_part(workbook_part, "sheet"):
            attributes = {
                name.rpartition(":")[2]: value for name, value in sheet.attributes.items()
            }
            is_hidden = attributes.get("state", "visible") != "visible"
            self.sheets.append(
                _Sheet(attributes["name"], relationships[attributes["id"]][1], is_hidden)
            )
        file.budget.add_files(file.name, len(self.sheets))
        self._strings = list(map(_get_string, self._read_part(parts.get("sharedStrings"), "si")))
        self._formatted_styles = self._find_formatted_styles(parts.get("styles"))

    def read_rows(self, sheet: _Sheet) -> Iterator[Row]:
        """The rows that are not blank. Formatting alone can make a million blank ones."""
        row_number = 0
        for row in self._read_part(sheet.part_name, "row"):
            row_number = int(row.attributes.get("r", row_number + 1))
            if row.is_malformed:
                yield Row(row_number, [row.get_text()], Reason.MALFORMED)
                continue
            cells: list[str] = []
            typed_columns, column = [], -1
            for cell in row.find_children("c"):
                letters = cell.attributes.get("r", "").rstrip(string.digits)
                column = _parse_column(letters) if letters else column + 1
                text, is_typed = self._read_cell(cell)
                if text:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = text
                    if is_typed:
                        typed_columns.append(column)
            if cells:
                self._file.budget.add_unpacked_bytes(self._file.name, len(cells))
                yield Row(row_number, cells, None, typed_columns)

    def _read_cell(self, cell: Element) -> tuple[str, bool]:
        """The stored value, and whether Excel displays something else for it."""
        cell_type = cell.attributes.get("t", "n")
        if inline_string := cell.find_child("is"):
            return _get_string(inline_string), False
        value = element.get_text() if (element := cell.find_child("v")) else ""
        if not value:
            formula = cell.find_child("f") if cell_type != "str" else None
            return (f"={formula.get_text()}", True) if formula else ("", False)
        if cell_type == "s":
            return self._strings[int(value)], False
        if cell_type == "n":
            return f"{float(value):.15g}", cell.attributes.get("s", "0") in self._formatted_styles
        return value, cell_type != "str"

    def _find_formatted_styles(self, part_name: str | None) -> set[str]:
        """The indices of cell styles that show a number as a date, a percentage or the like."""
        plain_ids, format_ids = set(_PLAIN_FORMAT_IDS), []
        for element in self._read_part(part_name, "numFmt", "xf"):
            format_id = element.attributes.get("numFmtId", "0")
            if element.find_ancestor("cellXfs"):
                format_ids.append(format_id)
            elif element.attributes.get("formatCode", "").lower() in ("general", "@"):
                plain_ids.add(format_id)
        return {
            str(index) for index, format_id in enumerate(format_ids) if format_id not in plain_ids
        }

    def _read_relationships(self, part_name: str) -> dict[str, tuple[str, str]]:
        """The type and part name of each relationship, by id."""
        directory, name = posixpath.split(part_name)
        elements = self._read_part(posixpath.join(directory, f"_rels/{name}.rels"), "Relationship")
        return {
            attributes["Id"]: (
                posixpath.basename(attributes["Type"]),
                posixpath.normpath(posixpath.join(directory, attributes["Target"])).lstrip("/"),
            )
            for attributes in (element.attributes for element in elements)
        }

    def _read_part(self, part_name: str | None, *tags: str) -> Iterator[Element]:
        if part_name is None:
            return
        # Counted on each read, since any number of sheets can refer to one part.
        entry = self._archive.getinfo(part_name)
        self._file.budget.add_unpacked_bytes(self._file.name, entry.file_size)
        with io.TextIOWrapper(self._archive.open(entry), "utf-8", DECODE_ERRORS) as text:
            yield from iter_records(f"{self._file.name}/{part_name}", text, tags)


def _get_string(element: Element) -> str:
    """The text of a string item and its rich-text runs, without phonetic guides."""
    runs = [element, *element.find_children("r")]
    text = "".join([part.get_text() for run in runs for part in run.find_children("t")])
    return (
        "\ufffd"
        if element.is_malformed
        else _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    )


@cache
def _parse_column(letters: str) -> int:
    if len(letters) > _MAX_COLUMN_LETTERS:
        raise ValueError(f"column {letters[:10]} is beyond Excel's limit, XFD")
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + string.ascii_uppercase.index(letter) + 1
    return column_number - 1


def read_file(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    if file.suffix in (".xls", ".ods") or file.read_head(4) == _OLE_SIGNATURE:
        raise UserError(f"{file.name}: save this workbook as .xlsx without a password, or as .csv.")
    with file.open_seekable() as stream:
        try:
            yield from _read_sheets(file, _Workbook(file, stream), options)
        except (LookupError, ValueError, OverflowError, RuntimeError) as error:
            raise UserError(f"{file.name} is corrupt ({error}). Save it again.") from error


def _read_sheets(file: InputFile, workbook: _Workbook, options: ReadOptions) -> Iterator[pa.Table]:
    sheets = {replace(file, name=f"{file.name}/{sheet.title}"): sheet for sheet in workbook.sheets}
    note_skipped("a hidden sheet", [part.name for part in sheets if sheets[part].is_hidden])
    visible_parts = [part for part in sheets if not sheets[part].is_hidden]
    other_parts = dict.fromkeys(find_other_language_versions(visible_parts, options.tags))
    note_skipped("a sheet named for other languages", [part.name for part in other_parts])
    with_header, without_header, without_pairs = [], [], []
    for part in (part for part in visible_parts if part not in other_parts):
        name, sheet = part.name, sheets[part]
        rows = workbook.read_rows(sheet)
        head = list(islice(rows, SAMPLE_ROW_COUNT))
        if any(find_named_columns(name, row.cells, options) for row in head[:HEADER_SEARCH_ROWS]):
            with_header.append((name, chain(head, rows)))
        elif any(sum(map(bool, row.cells)) > 1 for row in head):
            without_header.append((name, chain(head, rows)))
        else:
            without_pairs.append(name)
    note_skipped("a sheet without pairs", without_pairs)
    if with_header:
        cause = "unlike other sheets, it has no header that names the languages"
        note_skipped(cause, [name for name, _ in without_header])
    elif not without_header:
        raise NotACorpusError(f"{file.name} has no visible sheet with two columns of text.")
    for name, sheet_rows in with_header or without_header:
        records = read_table(name, sheet_rows, options, is_grid=True)
        yield from create_batches(replace(file, name=name), records)
