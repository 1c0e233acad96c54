"""XLIFF 1.2 and 2. An entry is a segment, or a unit that is not segmented."""

from collections.abc import Iterator

from pipeline.corpus.formats.base import CatalogEntry, ReadOptions
from pipeline.corpus.formats.inline_codes import SegmentRenderer
from pipeline.corpus.formats.xml_stream import Element, iter_records
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.lines import open_text
from pipeline.corpus.reasons import Reason
from pipeline.storage.notes import add_note

_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
# Trados's `conf` and memoQ's `mq:status` for a translation that is not confirmed.
_UNCONFIRMED_STATES = (
    "Draft",
    "RejectedTranslation",
    "RejectedSignOff",
    "PartiallyEdited",
    "Rejected",
)
type _Segment = tuple[int, Element | None, Element | None, str]  # line, source, target, state


def read_entries(file: InputFile, options: ReadOptions) -> Iterator[CatalogEntry]:
    with open_text(file, options, newline=None) as text:
        for unit in iter_records(file.name, text, ["trans-unit", "unit"]):
            if unit.is_malformed:
                yield CatalogEntry(unit.line, unit.get_text(), "", Reason.MALFORMED)
            elif _is_layout_only(unit):
                add_note(f"{options.name}: XLIFF units with only layout codes are not records.")
            else:
                if unit.find_child("alt-trans") or unit.find_child("matches"):
                    add_note(f"{options.name}: suggested translations in XLIFF units are not read.")
                yield from _read_unit(unit)


def _is_layout_only(unit: Element) -> bool:
    return (
        unit.attributes.get("translate") == "no"
        and (source := unit.find_child("source")) is not None
        and not source.get_text().strip()
    )


def _read_unit(unit: Element) -> Iterator[CatalogEntry]:
    unit_source, unit_target = unit.find_child("source"), unit.find_child("target")
    source_tag = _get_tag(unit_source) or unit.get_inherited("source-language", "srcLang")
    target_tag = _get_tag(unit_target) or unit.get_inherited("target-language", "trgLang")
    is_translatable = unit.get_inherited("translate") != "no"
    original_data = {
        data.attributes.get("id", ""): SegmentRenderer().render_text(data)
        for container in unit.find_children("originalData")
        for data in container.find_children("data")
    }
    segments = _list_segments(unit, unit_source, unit_target)
    for index, (line, source, target, state) in enumerate(segments):
        renderer = SegmentRenderer(original_data)
        src, tgt = renderer.render_text(source), renderer.render_text(target)
        reason = None
        if not tgt.strip() or not is_translatable or state in _UNTRANSLATED_STATES:
            reason = Reason.UNTRANSLATED
        elif state.startswith("needs-") or state in (*_UNCONFIRMED_STATES, "fuzzy-match"):
            reason = Reason.FUZZY
        tags = source_tag, _get_tag(target) or target_tag
        entry_id = f"{unit.get_inherited('resname', 'id')}/{index}"
        yield CatalogEntry(line, src, tgt, reason, *tags, entry_id=entry_id)


def _get_tag(element: Element | None) -> str | None:
    return element.attributes.get("xml:lang") if element else None


def _list_segments(unit: Element, source: Element | None, target: Element | None) -> list[_Segment]:
    if segments := unit.find_children("segment"):
        return [
            (
                segment.line,
                segment.find_child("source"),
                segment.find_child("target"),
                segment.attributes.get("state", ""),
            )
            for segment in segments
        ]
    attributes = target.attributes if target else {}
    state = (
        attributes.get("state")
        or attributes.get("state-qualifier")
        or unit.attributes.get("mq:status", "")
    )
    sources = _find_marked_segments(unit.find_child("seg-source"))
    targets = _find_marked_segments(target) if sources else {}
    if not sources or (not targets and target and target.get_text().strip()):
        return [(unit.line, source, target, state)]
    trados_states = {
        # A split segment has the id "1 a", and the mid "1_x0020_a".
        definition.attributes.get("id", "").replace(" ", "_x0020_"): definition.attributes["conf"]
        for definition in unit.iter_descendants("seg")
        if "conf" in definition.attributes
    }
    return [
        (marker.line, sources.get(mid), targets.get(mid), trados_states.get(mid, state))
        for mid, marker in (sources | targets | sources).items()
    ]


def _find_marked_segments(element: Element | None) -> dict[str, Element]:
    markers = element.iter_descendants("mrk") if element else ()
    segments = (marker for marker in markers if marker.attributes.get("mtype") == "seg")
    return {
        segment.attributes.get("mid", str(index)): segment for index, segment in enumerate(segments)
    }
