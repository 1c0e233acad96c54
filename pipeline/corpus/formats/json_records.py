"""JSON Lines and JSON: lists or objects, flat or in Hugging Face's translation forms."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.corpus.formats.base import NotACorpusError, ReadOptions, Record, create_batches
from pipeline.corpus.formats.header import SAMPLE_ROW_COUNT, Row
from pipeline.corpus.formats.rows import create_record, read_table, select_fields
from pipeline.corpus.formats.variants import VariantSelector
from pipeline.corpus.input_files import InputFile, note_skipped
from pipeline.corpus.limits import MAX_SEGMENT_CHARACTERS, check_limit
from pipeline.corpus.lines import iter_lines, open_text
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage.columns import Integers

MAX_DOCUMENT_CHARACTERS = 1 << 29
_MAX_DEPTH = 1000
type _Item = tuple[int, object]  # its position and its value; text that is not JSON stays text

# Numbers keep their original spelling. pandas writes NaN for a missing value.
_DECODER = json.JSONDecoder(
    strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None
)
_NON_STRUCTURAL_BYTES = bytes(byte for byte in range(256) if byte not in b'"[]{},\n')


class _Containers(NamedTuple):
    """The nesting depth and line of each array and object in a JSON text."""

    depths: Integers
    lines: Integers


def read_file(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    items = (_read_lines if _is_json_lines(file, options) else _read_document)(file, options)
    head = list(islice(items, SAMPLE_ROW_COUNT))
    types = [type(value) for _, value in head]
    if types.count(list) > types.count(dict):
        rows = (_create_row(*item) for item in chain(head, items))
        records = read_table(file.name, rows, options)
    elif not options.corpus.columns and any(_find_variants(value) for _, value in head):
        records = _read_variants(file, chain(head, items), options)
    else:
        records = _read_objects(file, head, items, options)
    yield from create_batches(file, records)


def _is_json_lines(file: InputFile, options: ReadOptions) -> bool:
    with open_text(file, options, newline=None) as text:
        lines = text.read(MAX_SEGMENT_CHARACTERS).lstrip("\ufeff \n").rstrip().split("\n", 2)
    is_value = [not isinstance(_parse_line(line), str) for line in lines[:2]]
    is_named = file.suffix in (".jsonl", ".ndjson") or options.corpus.format == "jsonl"
    if lines[0].strip() in ("[", "{"):
        return False
    if lines[0].startswith("["):
        return len(lines) > 1 and (is_value[0] or (is_named and is_value[1]))
    return is_named or (len(lines) > 1 and any(is_value))


def _read_lines(file: InputFile, options: ReadOptions) -> Iterator[_Item]:
    for line_number, line in enumerate(iter_lines(file, options), 1):
        if len(line) > _MAX_DEPTH and line.count("[") + line.count("{") > _MAX_DEPTH:
            _scan_containers(file, line, first_line=line_number)
        yield line_number, _parse_line(line)


def _parse_line(line: str) -> object:
    try:
        value = _DECODER.decode(line)
    except ValueError, RecursionError:
        return line
    return value if isinstance(value, dict | list) else line


def _scan_containers(file: InputFile, text: str, first_line: int = 1) -> _Containers:
    """Check the depth and the number of values before `text` is parsed."""
    unescaped = re.sub(r'\\["\\]', "", text).encode()
    symbols = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    is_in_string = np.logical_xor.accumulate(symbols == ord('"'))
    symbols = symbols[(~is_in_string & (symbols != ord('"'))) | (symbols == ord("\n"))]
    value_count = int(np.count_nonzero(symbols == ord(",")))
    is_opening = (symbols == ord("[")) | (symbols == ord("{"))
    value_count += int(np.count_nonzero(is_opening))
    file.budget.check_count(file.name, "the number of JSON values", value_count)
    depth_changes = is_opening.astype(np.int8) - ((symbols == ord("]")) | (symbols == ord("}")))
    depths = np.cumsum(depth_changes, dtype=np.int32)[is_opening]
    lines = np.cumsum(symbols == ord("\n"), dtype=np.int32)[is_opening] + first_line
    if len(depths):
        location, hint = f"{file.name}:{lines[depths.argmax()]}", "Save a flat list of pairs."
        check_limit(
            location, "the number of JSON nesting levels", int(depths.max()), _MAX_DEPTH, hint
        )
    return _Containers(depths, lines)


def _read_document(file: InputFile, options: ReadOptions) -> Iterator[_Item]:
    """An item's position is its line if no two items share a line, or else its index from 1."""
    with open_text(file, options, newline=None) as text:
        content = text.read(MAX_DOCUMENT_CHARACTERS + 1).removeprefix("\ufeff")
    quantity, hint = "the number of characters in a JSON document", "Save it as JSON Lines."
    check_limit(file.name, quantity, len(content), MAX_DOCUMENT_CHARACTERS, hint)
    containers = _scan_containers(file, content)
    try:
        document = _DECODER.decode(content)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{file.name}:{error.lineno}: not valid JSON: {error.msg}. Correct it there."
        ) from error
    values = _find_items(file, document)
    lines = containers.lines[containers.depths == (2 if isinstance(document, list) else 3)]
    if len(lines) == len(values) and (np.diff(lines) > 0).all():
        return zip(lines.tolist(), values, strict=True)
    return enumerate(values, 1)


def _find_items(file: InputFile, document: object) -> Sequence[object]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    match document:
        case {"columns": list(titles), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(titles) for row in rows
        ):  # pandas's `split` orientation
            return [dict(zip(map(_get_text, titles), row, strict=True)) for row in rows]
    # {"data": [...]}, with one list or one for each split.
    record_lists = {key: value for key, value in lists.items() if any(map(_is_record, value))}
    if record_lists:
        skipped_names = [f"{file.name}/{key}" for key in document if key not in record_lists]
        note_skipped("a JSON key that holds no list of records", skipped_names)
        return list(chain.from_iterable(record_lists.values()))
    # A list for each column or, as pandas writes it, an object of numbered rows for each.
    indexed_columns = {
        key: value
        for key, value in document.items()
        if isinstance(value, dict) and all(map(str.isdigit, value))
    }
    if len(indexed_columns) > 1:
        indices = dict.fromkeys(chain.from_iterable(indexed_columns.values()))
        file.budget.check_count(
            file.name, "the number of cells", len(indices) * len(indexed_columns)
        )
        return [
            {key: column.get(index) for key, column in indexed_columns.items()} for index in indices
        ]
    if len(lists) < 2:
        return [document]
    lengths = {key: len(value) for key, value in lists.items()}
    if len(set(lengths.values())) > 1:
        raise NotACorpusError(f"{file.name} has lists of different lengths: {lengths}. Align them.")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _is_record(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and len(value) > 1)


def _create_row(position: int, value: object) -> Row:
    if isinstance(value, list):
        return Row(position, list(map(_get_text, value)))
    record = _create_malformed_record(position, value)
    return Row(position, [record.src], record.reason)


def _read_objects(
    file: InputFile, head: list[_Item], remaining: Iterable[_Item], options: ReadOptions
) -> Iterator[Record]:
    objects = [_get_fields(value) for _, value in head if isinstance(value, dict)]
    all_names = list(dict.fromkeys(chain.from_iterable(objects)))
    sample = [[_get_text(fields.get(name)) for name in all_names] for fields in objects[:20]]
    names, columns = select_fields(file.name, all_names, sample, options)
    for position, value in chain(head, remaining):
        fields = _get_fields(value) if isinstance(value, dict) else None
        if fields is None or any(isinstance(fields.get(name), dict | list) for name in names):
            yield _create_malformed_record(position, value)
            continue
        row = Row(position, [_get_text(fields.get(name)) for name in names])
        record = create_record(file.name, row, columns, options)
        if names[0] not in fields or names[1] not in fields:
            # Every key of a `translation` object is a language.
            texts = value.get("translation") if isinstance(value, dict) else None
            has_other_language = isinstance(texts, dict) and len(texts) > 1
            reason = Reason.OTHER_LANGUAGE if has_other_language else Reason.MISSING_COLUMN
            record = record._replace(reason=reason)
        yield record


def _find_variants(value: object) -> tuple[tuple[str, ...], list[str]] | None:
    """The languages and texts of Hugging Face's variable-language form."""
    for field in value.values() if isinstance(value, dict) else ():
        match field:
            case {"language": list(labels), "translation": list(texts)} if len(labels) == len(
                texts
            ):
                return tuple(map(_get_text, labels)), list(map(_get_text, texts))
    return None


def _read_variants(
    file: InputFile, items: Iterable[_Item], options: ReadOptions
) -> Iterator[Record]:
    selector = VariantSelector(file.name, options)
    for position, value in items:
        if variants := _find_variants(value):
            yield from selector.create_records(position, *variants)
        else:
            yield _create_malformed_record(position, value)
    selector.note_unread_variants()


def _create_malformed_record(position: int, value: object) -> Record:
    raw = _get_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return Record(position, raw, "", Reason.MALFORMED if raw.strip() else None)


def _get_fields(value: dict[str, object]) -> dict[str, object]:
    inner = value.get("translation")
    if not isinstance(inner, dict):
        return value
    return {key: field for key, field in value.items() if key != "translation"} | inner


def _get_text(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value) if isinstance(value, bool) else ""
    # JSON can escape half of a surrogate pair, which is not a character.
    return (
        value if value.isascii() else value.encode(errors="surrogatepass").decode(errors="replace")
    )
