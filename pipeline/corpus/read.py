"""Decide which of a corpus's files contain pairs, and in which format."""

import re
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from pipeline.corpus import file_sides
from pipeline.corpus.formats import aligned, delimited, excel, json_records, parquet, tmx, wmt
from pipeline.corpus.formats.base import NotACorpusError, Reader, ReadOptions
from pipeline.corpus.formats.catalogs import ENTRY_READERS, Catalogs
from pipeline.corpus.input_files import InputFile, list_files, note_skipped
from pipeline.errors import UserError
from pipeline.storage.columns import set_columns
from pipeline.storage.notes import add_note

_TABLE_READERS: dict[str, Reader] = {
    "tsv": delimited.read_file,
    "csv": delimited.read_file,
    "xlsx": excel.read_file,
    "json": json_records.read_file,
    "jsonl": json_records.read_file,
    "parquet": parquet.read_file,
}
_READERS: dict[str, Reader] = _TABLE_READERS | {"tmx": tmx.read_file, "wmt": wmt.read_xml}
_FORMAT_BY_SUFFIX = (
    {f".{format}": format for format in (*_TABLE_READERS, "tmx", "xliff", "po", "mo")}
    | dict.fromkeys((".xlsm", ".xls", ".ods"), "xlsx")
    | dict.fromkeys((".xlf", ".sdlxliff", ".mqxliff", ".mxliff"), "xliff")
    | {".tab": "tsv", ".ndjson": "jsonl"}
)
_FORMAT_BY_ROOT = {
    b"tmx": "tmx",
    b"xliff": "xliff",
    b"dataset": "wmt",
} | dict.fromkeys((b"srcset", b"refset", b"tstset"), "sgml")
_XML_ROOT = re.compile(
    rb"\A[^<\w]*(?:<.*?)??<(%s)[\s>]" % b"|".join(_FORMAT_BY_ROOT), re.DOTALL | re.IGNORECASE
)
_SGML_WITHOUT_ROOT = re.compile(rb"[^<\w]*(<[^<>]*>\s*)*<seg\s+id\s*=", re.IGNORECASE)
# Formats in which a file is one side. None is text whose name gives no format.
_ONE_SIDED_FORMATS = (None, "aligned", "sgml")
_DOCUMENTATION = re.compile(
    r"(_about|readme|licen[cs]e|copying|notice|citation|changelog)(\.(txt|md|rst|cff))?",
    re.IGNORECASE,
)
_COMPILED_FROM = {".mo": (".po",), ".json": (".po", ".mo")}


def read_corpus(options: ReadOptions) -> Iterator[pa.Table]:
    """Yield batches of records, as `create_batch` makes them, from every file of the corpus."""
    paths = [Path(name) for name in options.corpus.files]
    with list_files(paths) as files:
        if [file.path for file in files] != paths:
            yield from _CorpusReader(_remove_compiled_copies(files), options).read_collection()
        else:
            yield from _CorpusReader(files, options).read_named_files()


def _remove_compiled_copies(files: Sequence[InputFile]) -> list[InputFile]:
    names = {file.unpacked_name for file in files}
    copies = [
        file
        for file in files
        if any(
            file.unpacked_name.with_suffix(suffix) in names
            for suffix in _COMPILED_FROM.get(file.suffix, ())
        )
    ]
    note_skipped(
        "compiled from a catalog that is read", [file.unpacked_name.name for file in copies]
    )
    copy_set = set(copies)
    return [file for file in files if file not in copy_set]


def _detect_format(file: InputFile, options: ReadOptions) -> str | None:
    if options.corpus.format:
        return options.corpus.format
    # `mo` and `tab` are also language codes.
    if file.suffix in _FORMAT_BY_SUFFIX and file.suffix[1:] not in options.tags:
        return _FORMAT_BY_SUFFIX[file.suffix]
    head = file.read_head(4096).replace(b"\0", b"")
    if root := _XML_ROOT.match(head):
        return _FORMAT_BY_ROOT[root[1].lower()]
    return "sgml" if _SGML_WITHOUT_ROOT.match(head) else None


class _CorpusReader:
    def __init__(self, files: Sequence[InputFile], options: ReadOptions) -> None:
        self._files, self._options = files, options
        self._formats = {file: _detect_format(file, options) for file in files}
        catalog_formats = {
            file: name for file, name in self._formats.items() if name in ENTRY_READERS
        }
        self._catalogs = Catalogs(catalog_formats, options)

    def read_named_files(self) -> Iterator[pa.Table]:
        """Read the one or two files that `corpora.NAME.files` names."""
        files, options = self._files, self._options
        if len(files) == 2 and self._formats[files[0]] in _ONE_SIDED_FORMATS:
            yield from self._read_sides(self._order_sides())
            return
        if not options.corpus.format and set(self._formats.values()) <= {"csv", "tsv"}:
            sides = [
                file_sides.parse_file_name(file.unpacked_name.stem, options.tags) for file in files
            ]
            if {side.side_index for side in sides} == {0, 1}:
                raise UserError(
                    f"{files[0].name} and {files[1].name} are named as tables, but also as two "
                    f"sides. Set {options.format_key('format')} to `aligned` if each is one "
                    f"language, or to `{self._formats[files[0]]}`."
                )
        for file in files:
            yield from self._read_file(file)

    def _order_sides(self) -> Sequence[InputFile]:
        files, tags = self._files, self._options.tags
        sides = file_sides.find_directory_sides(files, tags) or {
            file: file_sides.find_name_side(file, tags) for file in files
        }
        for file, side in sides.items():
            if side.label and side.side_index is None:
                add_note(
                    f"{file.name} is read, though it is named for {side.label}. Check `languages`."
                )
        if [sides[file].side_index for file in files] != [1, 0]:
            return files
        add_note(f"By their names, {files[1].name} is the source and {files[0].name} the target.")
        return files[::-1]

    def read_collection(self) -> Iterator[pa.Table]:
        """Read a directory or an archive, which may also contain files that are not corpus data."""
        options, formats = self._options, self._formats
        candidates = [
            file
            for file in self._files
            if formats[file] in _ONE_SIDED_FORMATS
            and (formats[file] or not aligned.has_tab_separated_lines(file))
            and (formats[file] or file.suffix != ".xml")
        ]
        sides = file_sides.find_directory_sides(candidates, options.tags)
        documentation = self._find_documentation(sides)
        note_skipped("documentation", [file.name for file in self._files if file in documentation])
        sides |= file_sides.find_name_sides(
            [file for file in candidates if file not in sides], options.tags
        )
        sides = {file: side for file, side in sides.items() if file not in documentation}
        role_files = [file for file, side in sides.items() if not side.label]
        other_files = dict.fromkeys(
            file_sides.find_other_language_versions(role_files, options.tags)
        )
        groups = file_sides.group_sides(
            {file: side for file, side in sides.items() if file not in other_files}, options
        )
        for group in groups:
            yield from self._read_sides(group)

        remaining = [
            file for file in self._files if file not in sides and file not in documentation
        ]
        tables = [file for file in remaining if (formats[file] or "tsv") in _TABLE_READERS]
        other_files |= dict.fromkeys(file_sides.find_other_language_versions(tables, options.tags))
        note_skipped("named for other languages", [file.name for file in other_files])
        skipped_names = []
        for file in remaining:
            if file not in other_files and not (
                yield from self._read_if_corpus(file, bool(groups))
            ):
                skipped_names.append(file.name)
        note_skipped("no pairs in these languages were found", skipped_names)

    def _find_documentation(self, sides: dict[InputFile, file_sides.Side]) -> set[InputFile]:
        """A README or the like, unless it is a table or is aligned in another directory."""
        files = [
            file
            for file in self._files
            if _DOCUMENTATION.fullmatch(file.unpacked_name.name)
            and (
                file.unpacked_name.stem.lower() in ("_about", "readme")
                or not aligned.has_tab_separated_lines(file)
            )
        ]
        line_counts: dict[tuple[str, ...], set[int]] = {}
        for file in files:
            if file in sides and sides[file].side_index is not None:
                line_count = file.read_head(1 << 20).rstrip().count(b"\n")
                line_counts.setdefault(sides[file].group_key, set()).add(line_count)
        return {
            file
            for file in files
            if file not in sides or len(line_counts[sides[file].group_key]) > 1
        }

    def _read_if_corpus(
        self, file: InputFile, has_aligned_files: bool
    ) -> Generator[pa.Table, None, bool]:
        format = self._formats[file]
        if format in ("aligned", "sgml"):
            return False
        # OPUS puts tables of sentence numbers beside its aligned files.
        is_unknown = format is None and file.suffix != ".txt"
        if is_unknown and (has_aligned_files or not aligned.has_tab_separated_lines(file)):
            return False
        has_records = file in self._catalogs.base_files
        try:
            for table in self._read_file(file):
                has_records = True
                yield table
        except NotACorpusError:
            # Unknown and .json suffixes do not imply a corpus, so a file without pairs is skipped.
            if format and file.suffix != ".json":
                raise
        return has_records

    def _read_file(self, file: InputFile) -> Iterator[pa.Table]:
        format, options = self._formats[file] or "tsv", self._options
        if format in _ONE_SIDED_FORMATS:
            raise UserError(
                f"{file.name} is one side of a corpus (`format: {format}`), so it needs two files "
                f"in {options.format_key('files')}, or their directory."
            )
        if format in _TABLE_READERS:
            return _READERS[format](file, options)
        if format in ENTRY_READERS:
            return self._apply_column_order(self._catalogs.read_file(file), file)
        return self._apply_column_order(_READERS[format](file, options), file)

    def _read_sides(self, files: Sequence[InputFile]) -> Iterator[pa.Table]:
        is_sgml = [self._formats[file] == "sgml" for file in files]
        if any(is_sgml) and not all(is_sgml):
            sgml_name, other_name = (files[is_sgml.index(flag)].name for flag in (True, False))
            raise UserError(f"{sgml_name} is SGML, but {other_name} is not. Use one format.")
        reader = wmt.read_sgml if is_sgml[0] else aligned.read_files
        return self._apply_column_order(reader(files, self._options), files[0])

    def _apply_column_order(
        self, tables: Iterator[pa.Table], file: InputFile
    ) -> Iterator[pa.Table]:
        """In a format that has sides and no columns, `columns: [2, 1]` swaps the sides."""
        columns, key = self._options.corpus.columns, self._options.format_key("columns")
        if columns not in (None, [1, 2], [2, 1]):
            raise UserError(f"{file.name} has only two sides. Set {key} to [2, 1], or remove it.")
        for table in tables:
            is_swapped = columns == [2, 1]
            yield set_columns(table, src=table["tgt"], tgt=table["src"]) if is_swapped else table
