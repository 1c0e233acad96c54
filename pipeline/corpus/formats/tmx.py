"""TMX translation memories. A record is a translation unit's source with one of its targets."""

from collections.abc import Iterator

import pyarrow as pa

from pipeline.corpus.formats.base import ReadOptions, Record, create_batches
from pipeline.corpus.formats.inline_codes import SegmentRenderer
from pipeline.corpus.formats.variants import VariantSelector, pair_variants
from pipeline.corpus.formats.xml_stream import iter_records
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.lines import open_text
from pipeline.corpus.reasons import Reason


def read_file(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    return create_batches(file, _read_records(file, options))


def _read_records(file: InputFile, options: ReadOptions) -> Iterator[Record]:
    selector = VariantSelector(file.name, options)
    with open_text(file, options, newline=None) as text:
        for unit in iter_records(file.name, text, ["tu"]):
            if unit.is_malformed:
                yield Record(unit.line, unit.get_text(), "", Reason.MALFORMED)
                continue
            variants, renderer = unit.find_children("tuv"), SegmentRenderer()
            labels = [
                variant.attributes.get("xml:lang") or variant.attributes.get("lang", "")
                for variant in variants
            ]
            sources, targets = [
                [renderer.render_text(variants[index].find_child("seg")) for index in indices]
                for indices in selector.select_variants(unit.line, tuple(labels))
            ]
            yield from pair_variants(unit.line, sources, targets, len(variants))
    selector.note_unread_variants()
