"""Export the cleaned corpus, or its dropped records, as TSV or TMX."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import IO, Literal

import pyarrow as pa
import pyarrow.compute as pc
from lxml import etree

from pipeline.audit.ledger import read_cleaned_text
from pipeline.config.languages import Languages
from pipeline.escaping import FORMULA_START
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Column, set_columns
from pipeline.storage.partitions import format_addresses, has_fate

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_CONTROL_CHARACTER = r"[\x00-\x1f\x7f-\x{9f}]"

type TsvStyle = Literal["plain", "spreadsheet", "exact"]


def _iter_records(fate: str) -> Iterator[pa.Table]:
    """Yield the records of `fate`: cleaned text for training pairs, raw text for the others."""
    for name in partitions.list_names(layout.LEDGER):
        ledger = partitions.read_table(
            layout.LEDGER / name,
            ["corpus", "line", "file", "file_line", "fate", "reason", "src", "tgt"],
        )
        text = read_cleaned_text(name, ledger) if fate == "train" else ledger
        records = set_columns(
            ledger, src=text["src"], tgt=text["tgt"], address=format_addresses(ledger)
        )
        yield records.filter(has_fate(ledger, fate))


def write_tsv(fate: str, style: TsvStyle, output: IO[bytes]) -> None:
    """Write the records of `fate`. Only the `exact` style keeps formulas and control characters."""
    headers = {"src": "source", "tgt": "target"}
    if fate == "dropped":
        headers |= {"reason": "reason", "address": "record", "file": "file", "file_line": "line"}
    if style == "spreadsheet":
        output.write(("\ufeff" + "\t".join(headers.values()) + "\n").encode())
    for records in _iter_records(fate):
        cells = [_format_cells(records[column].cast(pa.string()), style) for column in headers]
        lines = pc.binary_join_element_wise(*cells, "\t")
        output.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())


def _format_cells(cells: Column, style: TsvStyle) -> Column:
    cells = pc.replace_substring_regex(cells, r"[\t\n\r]", " ")
    if style == "exact":
        return cells
    cells = pc.replace_substring_regex(cells, _CONTROL_CHARACTER, "\ufffd")
    cells = pc.replace_substring_regex(cells, FORMULA_START, r"'\1")
    if style == "plain":
        return cells
    # A spreadsheet would join rows at an unpaired quote.
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring(cells, '"'), quoted, cells)


def write_tmx(fate: str, languages: Languages, output: IO[bytes]) -> None:
    """Write the records of `fate` as TMX 1.4, with any drop reason in an `x-reason` property."""
    language_codes = [code.replace("_", "-") for code in (languages.source, languages.target)]
    header = {
        "creationtool": "pairloom",
        "creationtoolversion": version("pairloom"),
        "segtype": "sentence",
        "o-tmf": "pairloom",
        "adminlang": "en",
        "srclang": language_codes[0],
        "datatype": "plaintext",
    }
    with etree.xmlfile(output, encoding="UTF-8") as file:
        file.write_declaration()
        with file.element("tmx", version="1.4"):
            file.write(etree.Element("header", header), pretty_print=True)
            with file.element("body"):
                for records in _iter_records(fate):
                    for record in records.to_pylist():
                        file.write(_build_translation_unit(record, language_codes), "\n")
    output.write(b"\n")


def _build_translation_unit(record: dict[str, str], language_codes: list[str]) -> etree._Element:
    unit = etree.Element("tu", tuid=record["address"])
    if record["reason"]:
        etree.SubElement(unit, "prop", type="x-reason").text = record["reason"]
    for code, side in zip(language_codes, ("src", "tgt"), strict=True):
        variant = etree.SubElement(
            unit, "tuv", {"{http://www.w3.org/XML/1998/namespace}lang": code}
        )
        etree.SubElement(variant, "seg").text = _INVALID_XML_CHARACTER.sub(" ", record[side])
    return unit
