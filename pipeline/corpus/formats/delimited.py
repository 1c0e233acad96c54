"""Tab-separated text and CSV, and their dialects. No cell is read as a number or as missing."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.corpus.formats.base import NotACorpusError, ReadOptions, create_batch, create_batches
from pipeline.corpus.formats.header import (
    HEADER_SEARCH_ROWS,
    SAMPLE_ROW_COUNT,
    Columns,
    Row,
    find_columns,
    find_named_columns,
)
from pipeline.corpus.formats.rows import create_records, create_swapped_header_error
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.limits import MAX_SEGMENT_CHARACTERS
from pipeline.corpus.lines import read_lines
from pipeline.corpus.reasons import Reason, fill_reason
from pipeline.errors import UserError
from pipeline.storage.columns import Column, match_regex, to_mask
from pipeline.text.sentence_keys import has_text

csv.field_size_limit(MAX_SEGMENT_CHARACTERS)

_OTHER_SEPARATORS = (" ||| ", ";", ",", "|")
_SEPARATOR_SAMPLE_LINES = 2000
_MAX_LINES_PER_ROW = 200


def _detect_separator(file_name: str, block: pa.Array, options: ReadOptions, is_csv: bool) -> str:
    """Return the `separator` setting, or else detect it from `block`, the file's first lines."""
    if options.corpus.separator:
        return options.corpus.separator
    lines = [line for line in block[:_SEPARATOR_SAMPLE_LINES].to_pylist() if line.strip()]
    if lines and (declared := re.fullmatch(r"sep=(.)", lines[0])):
        return declared[1]
    if sum("\t" in line for line in lines) >= len(lines) / 2:
        return "\t"
    shares = {}
    for separator in ("\t", *_OTHER_SEPARATORS):
        rows = _split_lines(lines, separator)
        if any(find_named_columns(file_name, row, options) for row in rows[:HEADER_SEARCH_ROWS]):
            return separator
        width, row_count = Counter(map(len, rows)).most_common(1)[0]
        # In prose, a space follows each comma and semicolon.
        is_prose = (
            len(separator) == 1
            and all(cell.startswith(" ") for row in rows for cell in row[1:])
            and not is_csv
        )
        shares[separator] = (
            row_count / len(rows) if width > 1 and not (is_prose and separator == ",") else 0
        )
    best_share = max(shares.values())
    if best_share < (0.5 if is_csv else 0.8) or (len(lines) < 3 and not is_csv):
        raise NotACorpusError(
            f"{file_name} does not have a source and a target on each line. Put a tab between "
            f"them, set {options.format_key('separator')}, or give two line-aligned files."
        )
    candidates = [separator for separator, share in shares.items() if share >= best_share * 0.9]
    if len(candidates) > 1 and candidates[0] != " ||| ":
        raise UserError(
            f"{file_name} could be separated by {' or '.join(map(repr, candidates))}. Set "
            f"{options.format_key('separator')}."
        )
    return candidates[0]


def _split_lines(lines: Sequence[str], separator: str) -> list[list[str]]:
    if len(separator) > 1:
        return [line.split(separator) for line in lines]
    return list(csv.reader((line.replace("\r", " ") for line in lines), delimiter=separator))


def _detect_quoting(block: pa.Array, separator: str) -> bool | None:
    """Whether the quotes in `block` are CSV quoting, or None if `block` is inconclusive."""
    if not match_regex(block, '"').any():
        return None
    text, boundary = "\n".join(block.to_pylist()), re.escape(separator)
    quoted_cell = re.compile(rf'"(?<![^{boundary}\n]")((?:[^"]++|"")*+)"(?![^{boundary}\n])')
    # A match that spans both a line end and a separator is more likely two literal quotes.
    matched_cells = quoted_cell.findall(text)
    cells = [cell for cell in matched_cells if "\n" not in cell or separator not in cell]
    # The block may end inside a quoted cell.
    unquoted_text = re.sub(
        rf'(?<![^{boundary}\n])"[^"{boundary}]*\Z', "", quoted_cell.sub("", text)
    )
    literal_quote_count = len(re.findall(r'".*', unquoted_text)) + len(matched_cells) - len(cells)
    if sum('""' in cell or "\n" in cell for cell in cells) > literal_quote_count:
        return True
    if literal_quote_count:
        return False
    if len(cells) > 4 and not re.search(r"[^\W\d]", unquoted_text):  # every text is quoted
        return True
    is_comma_quoted = all("," in cell for cell in cells) and "," not in unquoted_text
    return True if len(cells) > 2 and is_comma_quoted else None


def read_file(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    blocks = read_lines(file, options)
    if (first_block := next(blocks, None)) is None:
        return
    is_csv = "csv" in (options.corpus.format, file.suffix[1:])
    separator = _detect_separator(file.name, first_block, options, is_csv)
    is_quoted = options.corpus.quoted if len(separator) == 1 else False
    if is_quoted is None:
        is_quoted = separator in (",", ";") or _detect_quoting(first_block, separator)
    first_rows = _parse_rows([first_block], separator, bool(is_quoted), first_line=1)
    head = list(islice(first_rows, SAMPLE_ROW_COUNT))
    columns = find_columns(file.name, head, options)
    if separator != "\t" and not columns.header:
        columns = replace(columns, max_width=_find_expected_width(head))

    line_count = 0
    for block in chain([first_block], blocks):
        if is_quoted is None and line_count:  # the first quoted cell can come at any line
            is_quoted = _detect_quoting(block, separator)
        if separator == "\t" and not is_quoted and not columns.languages:
            yield _read_block_vectorized(file, block, columns, line_count + 1)
        else:
            # A quoted cell can span blocks, so the parser then takes all that remain.
            row_blocks = chain([block], blocks if is_quoted else ())
            rows = _parse_rows(row_blocks, separator, bool(is_quoted), line_count + 1)
            yield from create_batches(file, create_records(file.name, rows, columns, options))
        line_count += len(block)
        columns = replace(columns, header_row_count=max(0, columns.header_row_count - len(block)))


def _parse_rows(
    blocks: Iterable[pa.Array], separator: str, is_quoted: bool, first_line: int
) -> Iterator[Row]:
    lines = (line for block in blocks for line in block.to_pylist())
    if is_quoted:
        return _parse_quoted_rows(lines, separator, first_line)
    return (
        Row(line_number, line.split(separator))
        for line_number, line in enumerate(lines, first_line)
    )


def _read_block_vectorized(
    file: InputFile, lines: pa.Array, columns: Columns, first_line: int
) -> pa.Table:
    """A vectorized `create_records` for unquoted TSV, the most common and largest files."""
    rows, indices = pc.split_pattern(lines, "\t"), np.arange(len(lines))
    widths = np.asarray(pc.list_value_length(rows))
    is_header, is_short = indices < columns.header_row_count, widths < columns.min_width
    is_long = widths > (columns.max_width or widths.max())
    if is_long.any():
        is_long &= has_text(pc.binary_join(pc.list_slice(rows, columns.max_width), ""))
    if columns.header:
        is_header |= to_mask(pc.equal(lines, "\t".join(columns.header)))
    if columns.swapped_header:
        swapped_index = pc.index(lines, "\t".join(columns.swapped_header)).as_py()
        if swapped_index >= 0:
            raise create_swapped_header_error(file.name, first_line + swapped_index)
    reasons = fill_reason(pa.nulls(len(rows), pa.string()), is_header, Reason.HEADER)
    src, tgt = _get_cells(rows, columns.source), _get_cells(rows, columns.target)
    if (is_unreadable := is_short | is_long).any():
        reasons = fill_reason(reasons, is_short & has_text(lines), Reason.MISSING_COLUMN)
        reasons = fill_reason(reasons, is_long, Reason.MALFORMED)
        src, tgt = pc.if_else(is_unreadable, lines, src), pc.if_else(is_unreadable, "", tgt)
    return create_batch(file, indices + first_line, src, tgt, reasons)


def _get_cells(rows: pa.ListArray, column: int) -> Column:
    starts = np.asarray(rows.offsets)
    return rows.values.take(pa.array(starts[:-1] + column, mask=starts[:-1] + column >= starts[1:]))


def _parse_quoted_rows(lines: Iterator[str], separator: str, first_line: int) -> Iterator[Row]:
    """An unclosed quote makes only its line malformed: parsing restarts at the next line."""
    pending_lines: deque[str] = deque()
    consumed_lines: list[str] = []

    def feed_lines() -> Iterator[str]:
        while len(consumed_lines) < _MAX_LINES_PER_ROW:
            if (line := pending_lines.popleft() if pending_lines else next(lines, None)) is None:
                return
            consumed_lines.append(line)
            yield line.replace("\r", " ") + "\n"

    line_number = first_line
    while True:
        try:
            for cells in csv.reader(
                feed_lines(), delimiter=separator, strict=True, skipinitialspace=separator != "\t"
            ):
                yield Row(line_number, cells)
                line_number += len(consumed_lines)
                consumed_lines.clear()
            return
        except csv.Error:
            yield Row(line_number, [consumed_lines[0]], Reason.MALFORMED)
            pending_lines.extendleft(reversed(consumed_lines[1:]))
            line_number += 1
            consumed_lines.clear()


def _find_expected_width(rows: Sequence[Row]) -> int:
    """The expected cell count. A longer row has a separator inside an unknown one of its cells."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    # The minimum common width: in a small file, malformed rows may be the majority.
    return min((width for width, count in widths.items() if count >= widths.total() / 4), default=2)
