"""WMT's test sets: one XML file since 2021, and before that an SGML file for each side."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from pipeline.corpus.formats.base import ReadOptions, Record, create_batches, orient_record
from pipeline.corpus.formats.variants import VariantSelector, pair_variants
from pipeline.corpus.formats.xml_stream import Element, iter_records
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.language_tags import parse_label
from pipeline.corpus.lines import iter_lines, open_text
from pipeline.corpus.reasons import Reason
from pipeline.storage.notes import add_note

_SGML_TAG = re.compile(r"<(/?)(srcset|refset|tstset|doc|seg)\b([^<>]*)>", re.IGNORECASE)
_SGML_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)""")
# The files leave most ampersands bare, so `&copy=1` in a URL is not an entity.
_SGML_ENTITY = re.compile(r"&(\w{2,8}|#\w{1,7});")


def read_xml(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    return create_batches(file, _read_xml_records(file, options))


def _read_xml_records(file: InputFile, options: ReadOptions) -> Iterator[Record]:
    selector = VariantSelector(file.name, options)
    with open_text(file, options, newline=None) as text:
        segments = iter_records(file.name, text, ["seg"])
        for _, document in groupby(segments, lambda segment: segment.find_ancestor("doc")):
            segments_by_id: dict[tuple[str, int], list[Element]] = {}
            id_counts = Counter[tuple[Element | None, str]]()  # ids may restart in each paragraph
            for segment in document:
                if not segment.find_ancestor("src", "ref") or segment.find_ancestor("supplemental"):
                    add_note(f"{file.name}: system outputs and supplemental text are not read.")
                elif segment.is_malformed:
                    yield Record(segment.line, segment.get_text(), "", Reason.MALFORMED)
                else:
                    segment_id = segment.attributes.get("id", "")
                    id_counts[key := (segment.find_ancestor("src", "ref"), segment_id)] += 1
                    segments_by_id.setdefault((segment_id, id_counts[key]), []).append(segment)
            for variants in segments_by_id.values():
                labels = tuple(variant.get_inherited("lang") or "" for variant in variants)
                texts = [variant.get_text() for variant in variants]
                yield from selector.create_records(variants[0].line, labels, texts)
    selector.note_unread_variants()


# The document id, the segment id, and which occurrence of that id in the document it is.
type _SegmentKey = tuple[str, str, int]


class _Segment(NamedTuple):
    file: InputFile
    line: int
    text: str
    label: str | None  # of the language
    is_closed: bool


def read_sgml(files: Sequence[InputFile], options: ReadOptions) -> Iterator[pa.Table]:
    """A source file, then its references. Segments are matched by document and segment id."""
    units: dict[_SegmentKey, tuple[list[_Segment], list[_Segment]]] = {}
    for file in files:
        for key, segment in _parse_sgml(file, options):
            units.setdefault(key, ([], []))[file is not files[0]].append(segment)
    for file, file_units in groupby(units.values(), lambda unit: (unit[0] or unit[1])[0].file):
        records = (record for unit in file_units for record in _pair_segments(*unit, options))
        yield from create_batches(file, records)


def _pair_segments(
    sources: list[_Segment], targets: list[_Segment], options: ReadOptions
) -> Iterator[Record]:
    segments = sources + targets
    texts = [[segment.text for segment in side] for side in (sources, targets)]
    for record in pair_variants(segments[0].line, texts[0], texts[1], len(segments)):
        if not all(segment.is_closed for segment in segments):
            yield record._replace(reason=Reason.MALFORMED)
        elif record.reason:
            yield record
        else:
            labels = sources[0].label, targets[0].label
            yield orient_record(segments[0].file.name, record, labels, options)


def _parse_sgml(file: InputFile, options: ReadOptions) -> Iterator[tuple[_SegmentKey, _Segment]]:
    content = "\n".join(iter_lines(file, options)) + "</doc>"
    label, document_id, segment_id, segment_count = None, "", None, 0
    line, position, text_start = 1, 0, 0
    id_counts = Counter[str]()
    for tag in _SGML_TAG.finditer(content):
        is_end, name = bool(tag[1]), tag[2].lower()
        if segment_id is not None:
            text = _SGML_ENTITY.sub(
                lambda match: html.unescape(match[0]), content[text_start : tag.start()]
            )
            segment = _Segment(file, line, text.strip(), label, is_end and name == "seg")
            id_counts[segment_id] += 1
            yield (document_id, segment_id, id_counts[segment_id]), segment
            segment_id = None
        line += content.count("\n", position, position := tag.start())
        if is_end:
            continue
        attributes = {
            key.lower(): value.strip("\"'") for key, value in _SGML_ATTRIBUTE.findall(tag[3])
        }
        if name == "seg":
            segment_count += 1
            segment_id, text_start = attributes.get("id", str(segment_count)), tag.end()
        elif name == "doc":
            if document_id := attributes.get("docid", ""):
                id_counts.clear()
            segment_count = 0
        else:
            id_counts.clear()
            label = attributes.get("srclang" if name == "srcset" else "trglang", "")
            label = label if label != "any" and parse_label(label, options.tags) else None
