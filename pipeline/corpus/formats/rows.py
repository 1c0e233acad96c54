"""Records from rows of cells, and from the named fields of JSON objects and Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from pipeline.corpus.formats.base import NotACorpusError, ReadOptions, Record, orient_record
from pipeline.corpus.formats.header import (
    SAMPLE_ROW_COUNT,
    Columns,
    Row,
    find_columns,
    find_language_columns,
    find_named_columns,
)
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError


def read_table(
    name: str, rows: Iterable[Row], options: ReadOptions, is_grid: bool = False
) -> Iterator[Record]:
    """Detect the columns of `rows`, and yield their records.

    If `is_grid`, as for a sheet, no row has too few or too many cells.
    """
    remaining = iter(rows)
    head = list(islice(remaining, SAMPLE_ROW_COUNT))
    columns, rows = find_columns(name, head, options), chain(head, remaining)
    if is_grid:
        columns = replace(columns, max_width=None)
        rows = (_pad_row(row, columns.min_width) for row in rows)
    return create_records(name, rows, columns, options)


def _pad_row(row: Row, width: int) -> Row:
    return (
        row
        if len(row.cells) >= width
        else row._replace(cells=row.cells + [""] * (width - len(row.cells)))
    )


def create_records(
    name: str, rows: Iterable[Row], columns: Columns, options: ReadOptions
) -> Iterator[Record]:
    for index, row in enumerate(rows):
        if row.cells == columns.swapped_header:
            raise create_swapped_header_error(name, row.file_line)
        record = create_record(name, row, columns, options)
        # Concatenated files repeat their header.
        is_header = index < columns.header_row_count or row.cells == columns.header
        yield record._replace(reason=Reason.HEADER) if is_header else record


def create_swapped_header_error(name: str, file_line: int) -> UserError:
    return UserError(
        f"{name}:{file_line} repeats the header with the source and target swapped. Split the "
        "file there, or delete the row if it is a pair."
    )


def create_record(name: str, row: Row, columns: Columns, options: ReadOptions) -> Record:
    cells = row.cells
    if row.error or len(cells) < columns.min_width:
        raw = "\t".join(cells)
        reason = row.error or (Reason.MISSING_COLUMN if raw.strip() else None)
        return Record(row.file_line, raw, "", reason)
    if columns.max_width and any(map(str.strip, cells[columns.max_width :])):
        return Record(row.file_line, "\t".join(cells), "", Reason.MALFORMED)
    is_typed = columns.source in row.typed_columns or columns.target in row.typed_columns
    reason = Reason.NOT_TEXT if is_typed else None
    record = Record(row.file_line, cells[columns.source], cells[columns.target], reason)
    if not columns.languages:
        return record
    source, target = (None if index is None else cells[index] for index in columns.languages)
    return orient_record(name, record, (source, target), options)


def select_fields(
    name: str, field_names: Sequence[str], sample: Sequence[Sequence[str]], options: ReadOptions
) -> tuple[list[str], Columns]:
    """Return the `field_names` to read, with source and target first, and their layout."""
    requested_indices = [
        column - 1 for column in options.corpus.columns or [] if isinstance(column, int)
    ]
    indices = (
        requested_indices
        if len(requested_indices) == 2
        else find_named_columns(name, field_names, options, sample)
    )
    if not indices or max(indices) >= len(field_names):
        raise NotACorpusError(
            f"{name} has no fields for {' and '.join(options.tags)}: it has "
            f"{[field_name[:40] for field_name in field_names[:8]]}. Correct `languages`, or name "
            f"two in {options.format_key('columns')}."
        )
    source, target = find_language_columns(field_names) or (None, None)
    selected = [field_names[index] for index in (*indices, source, target) if index is not None]
    languages = None if source is None else 2, len(selected) - 1
    return selected, Columns(0, 1, languages=None if target is None else languages)
