"""gettext and XLIFF catalogs: their languages, and the pairing of two by message key."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

import pyarrow as pa

from pipeline.corpus.file_sides import group_language_versions, parse_file_name, remove_language
from pipeline.corpus.formats import gettext_entries, xliff
from pipeline.corpus.formats.base import (
    CatalogEntry,
    ReadOptions,
    Record,
    create_batches,
    orient_record,
)
from pipeline.corpus.input_files import InputFile, note_skipped
from pipeline.corpus.language_tags import (
    Match,
    Tag,
    check_single_variety,
    find_side,
    match_language,
    parse_label,
    parse_tag,
)
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

ENTRY_READERS: dict[str | None, Callable[[InputFile, ReadOptions], Iterator[CatalogEntry]]] = {
    "po": gettext_entries.read_po_entries,
    "mo": gettext_entries.read_mo_entries,
    "xliff": xliff.read_entries,
}
_SAMPLE_ENTRY_COUNT = 200
_UNKNOWN_LANGUAGE = "und"
# Such as shop.opening_hours, MENU_SAVE or saveButton.
_MESSAGE_KEY = re.compile(r"[A-Za-z][A-Za-z0-9-]+([._][A-Za-z0-9-]+)+|[a-z]{2,}([A-Z][a-z0-9]+)+")
# Also shop:hours, ShopHours or shop-opening-hours. A single match can be text, such as and/or.
_POSSIBLE_MESSAGE_KEY = re.compile(
    r"[A-Za-z][A-Za-z0-9-]+((\.|_+|:+|/)[A-Za-z0-9-]+)+|[A-Za-z][a-z]+([A-Z][a-z0-9]+)+"
    r"|[a-z]+(-[a-z0-9]+){2,}"
)


class Catalogs:
    """The catalogs of one corpus.

    An entry has an original (a msgid or `source`) and a translation. Where one catalog exists in
    both languages, one of the two is the base: its translations replace the other's originals.
    """

    def __init__(self, formats: Mapping[InputFile, str | None], options: ReadOptions) -> None:
        self._formats, self._options, self._tags = formats, options, options.tags
        self._first_entries = {file: self._read_first_entry(file) for file in formats}
        self._labels = {file: self._find_label(file) for file in formats}
        unlabeled_files = [file for file in formats if not self._labels[file]]
        for labels_by_file in group_language_versions(unlabeled_files, self._tags):
            labels = {file: labels[-1] for file, labels in labels_by_file.items() if labels}
            if any(find_side(label, self._tags) is not None for label in labels.values()):
                self._labels |= labels
        self._sides = {file: find_side(label, self._tags) for file, label in self._labels.items()}
        self._excluded: set[InputFile] = set()  # varieties that another catalog matches better
        self._bases: dict[InputFile, InputFile] = {}
        for versions in self._group_versions():
            self._select_versions(versions)
        self.base_files = dict.fromkeys(self._bases.values())
        cause = "used only to look up the text of another catalog's originals"
        note_skipped(cause, [file.name for file in self.base_files])

    def read_file(self, file: InputFile) -> Iterator[pa.Table]:
        """Yield the record batches of `file`. A base catalog has none."""
        return create_batches(file, () if file in self.base_files else self._read_records(file))

    def _read_entries(self, file: InputFile) -> Iterator[CatalogEntry]:
        return ENTRY_READERS[self._formats[file]](file, self._options)

    def _read_first_entry(self, file: InputFile) -> CatalogEntry:
        entries = (entry for entry in self._read_entries(file) if entry.reason != Reason.MALFORMED)
        return next(entries, CatalogEntry(0, "", ""))

    def _read_sample(self, file: InputFile) -> list[CatalogEntry]:
        return _sample_translations(self._read_entries(file))

    def _find_label(self, file: InputFile) -> str:
        """The language of the translations: as the file states it, or else as its path does."""
        entry, path, tags = self._first_entries[file], file.unpacked_name, self._tags
        stated = entry.target_tag or ""
        stated_tag = parse_label(stated, tags) or parse_tag(stated)
        stem_label = parse_file_name(path.stem, tags).label or ""
        if path.parent.name == "LC_MESSAGES":
            path_labels = [path.parent.parent.name]
        else:
            path_labels = [stem_label, path.parent.name.removesuffix(".lproj")]
            path_labels = [label for label in path_labels if parse_label(label, tags)]
            path_labels.sort(key=lambda label: find_side(label, tags) is None)
        for label in path_labels:
            path_tag = parse_label(label, tags) or parse_tag(label)
            if path_tag and not stated_tag:
                # A bilingual file may be named for its source language.
                is_source = path_tag == parse_label(entry.source_tag or "", tags)
                return "" if is_source and len(self._formats) == 1 else label
            if path_tag and stated_tag == Tag(path_tag.language):  # `pt` in the directory pt_BR
                return label
            # gettext selects a catalog by its directory, so a copied header can be wrong.
            is_conflict = path_tag and stated_tag and path_tag.language != stated_tag.language
            if is_conflict and path.parent.name == "LC_MESSAGES" and parse_label(label, tags):
                if find_side(label, tags) is not None or find_side(stated, tags) is not None:
                    add_note(f"{file.name} is read as {label}, though its header states {stated}.")
                return label
        return stated if stated_tag else ""

    def _group_versions(self) -> Iterable[list[InputFile]]:
        """The catalogs in either language, grouped by the rest of their paths."""
        groups = defaultdict[object, list[InputFile]](list)
        best_matches = [Match.NONE, Match.NONE]
        for file, side in self._sides.items():
            if side is not None:
                key = remove_language(file.unpacked_name, self._labels[file], self._tags)
                original_tag = parse_label(self._first_entries[file].source_tag or "", self._tags)
                groups[key, original_tag].append(file)
                best_matches[side] = max(best_matches[side], self._match_file(file))
        for file, side in self._sides.items():
            is_other_script = self._match_file(file) == Match.OTHER_DEFAULT_SCRIPT
            if side is not None and is_other_script and best_matches[side] >= Match.COMPATIBLE:
                self._excluded.add(file)
        return groups.values()

    def _match_file(self, file: InputFile) -> Match:
        return max(match_language(self._labels[file], self._tags, side) for side in (0, 1))

    def _select_versions(self, files: Sequence[InputFile]) -> None:
        """Choose a variety for each side, and the base if both sides have one."""
        selected: list[list[InputFile]] = []
        for side in (0, 1):
            versions = [
                file for file in files if self._sides[file] == side and file not in self._excluded
            ]
            best_match = max(map(self._match_file, versions), default=Match.NONE)
            selected.append([file for file in versions if self._match_file(file) == best_match])
        original_side = find_side(self._get_original_label(files[0]) or "", self._tags)
        if original_side is not None and (versions := selected[original_side]):
            # en_GB.po respells English originals. It is a base only for message keys.
            tag = parse_label(self._labels[versions[0]], self._tags)
            is_variety = tag and any(tag[1:]) and self._match_file(versions[0]) != Match.EXACT
            translations = selected[1 - original_side]
            if is_variety and not (translations and _has_keys(self._read_sample(translations[0]))):
                selected[original_side] = []
        for versions in filter(None, selected):
            location = f"The catalog {versions[0].name}"
            check_single_variety(location, [self._labels[file] for file in versions], self._tags)
        self._excluded |= set(files) - {*selected[0], *selected[1]}
        if all(selected):
            has_translations = [bool(self._read_sample(versions[0])) for versions in selected]
            base_side = original_side or 0
            if self._first_entries[files[0]].source_tag is None and sum(has_translations) == 1:
                base_side = has_translations.index(False)
            self._bases |= dict.fromkeys(selected[1 - base_side], selected[base_side][0])

    def _get_original_label(self, file: InputFile) -> str | None:
        return self._first_entries[file].source_tag or self._default_original_label

    @cached_property
    def _default_original_label(self) -> str | None:
        """gettext seldom states the originals' language. None means the catalog's other side."""
        translated_sides = {
            side
            for side in (0, 1)
            if {0, 1} <= set(self._sides.values())
            and any(self._read_sample(file) for file, other in self._sides.items() if other == side)
        }
        if (english_side := find_side("en", self._tags)) is not None:
            return "en" if 1 - english_side in translated_sides else None
        return _UNKNOWN_LANGUAGE if len(translated_sides) == 2 else None

    def _read_records(self, file: InputFile) -> Iterator[Record]:
        entries, first_entry = self._read_entries(file), self._first_entries[file]
        if base := self._bases.get(file):
            entries = self._replace_originals(entries, base)
        elif file not in self._excluded and (
            self._sides[file] is not None or not self._labels[file]
        ):
            head = list(islice(entries, _SAMPLE_ENTRY_COUNT))
            self._check_originals_are_text(file, _sample_translations(head))
            entries = chain(head, entries)
        for entry in entries:
            record = Record(entry.file_line, entry.src, entry.tgt, entry.reason)
            # An XLIFF file can change its languages after the first entry.
            has_file_label = entry.target_tag == first_entry.target_tag
            if entry.reason == Reason.MALFORMED:
                yield record
            elif has_file_label and file in self._excluded:
                yield record._replace(reason=Reason.OTHER_LANGUAGE)
            else:
                label = self._labels[file] if has_file_label else entry.target_tag
                labels = entry.source_tag or (label and self._default_original_label), label
                yield orient_record(file.name, record, labels, self._options)

    def _replace_originals(
        self, entries: Iterable[CatalogEntry], base: InputFile
    ) -> Iterator[CatalogEntry]:
        base_entries = list(self._read_entries(base))
        has_translations = any(not entry.reason for entry in base_entries)
        versions = defaultdict[tuple[str, str], dict[str, CatalogEntry]](dict)
        for entry in sorted(base_entries, key=lambda entry: not entry.reason):  # usable ones last
            versions[entry.context, entry.src][entry.entry_id] = entry
        has_keys = _has_keys(_sample_translations(base_entries))
        original_label, label = self._get_original_label(base), self._labels[base]
        is_original_language = (
            not original_label
            or not (has_translations or self._first_entries[base].source_tag)
            or find_side(original_label, self._tags) == self._sides[base]
        )
        for entry in entries:
            match = _match_entry(entry, versions.get((entry.context, entry.src), {}))
            text, reason = match.tgt if match else entry.src, entry.reason
            if (text == entry.src and _is_key(entry, _MESSAGE_KEY)) or (has_keys and not match):
                reason = reason or Reason.NOT_TEXT
            elif not match and not is_original_language:
                reason = reason or Reason.UNTRANSLATED
            yield entry._replace(src=text, reason=reason, source_tag=label)

    def _check_originals_are_text(self, file: InputFile, sample: Sequence[CatalogEntry]) -> None:
        if _has_keys(sample) and not self._options.corpus.columns:
            entry = next(filter(_is_key, sample))
            raise UserError(
                f"{file.name}:{entry.file_line}: the sources are message keys, such as "
                f"{entry.src[:60]!r}. Name a directory that has this catalog in both "
                f"{' and '.join(self._tags)}, under names that differ only in the language. If "
                f"they are text, set {self._options.format_key('columns')} to [1, 2]."
            )


def _match_entry(
    entry: CatalogEntry, candidates: Mapping[str, CatalogEntry]
) -> CatalogEntry | None:
    """The translated entry in `candidates`, which have `entry`'s original and are keyed by id."""
    if match := candidates.get(entry.entry_id):
        return None if match.reason else match
    # Ids can differ between catalogs, and then only an unambiguous original matches.
    entries_by_text = {
        other.tgt: other for other in islice(candidates.values(), _SAMPLE_ENTRY_COUNT)
    }
    match = entries_by_text.popitem()[1] if len(entries_by_text) == 1 else None
    return match if match and not match.reason else None


def _sample_translations(entries: Iterable[CatalogEntry]) -> list[CatalogEntry]:
    translated = (
        entry
        for entry in entries
        if entry.reason in (None, Reason.FUZZY) and entry.src != entry.tgt
    )
    return list(islice(translated, _SAMPLE_ENTRY_COUNT))


def _is_key(entry: CatalogEntry, pattern: re.Pattern[str] = _POSSIBLE_MESSAGE_KEY) -> bool:
    """A file name, an identifier or a mnemonic keeps its form in translation. A key does not."""
    return bool(
        pattern.fullmatch(entry.src)
        and not pattern.fullmatch(entry.tgt)
        and entry.src not in entry.tgt
        and not (entry.src.count("_") == entry.tgt.count("_") == 1)
    )


def _has_keys(sample: Sequence[CatalogEntry]) -> bool:
    return sum(map(_is_key, sample)) > len(sample) / 2
