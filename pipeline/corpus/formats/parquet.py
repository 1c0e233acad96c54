"""Parquet: flat, or in Hugging Face's `translation` and variable-language forms."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.corpus.formats.base import ReadOptions, Record, create_batch, create_batches
from pipeline.corpus.formats.header import Row
from pipeline.corpus.formats.rows import create_record, select_fields
from pipeline.corpus.formats.variants import VariantSelector, pair_variants
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.lines import DECODE_ERRORS
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage.columns import Column, combine_chunks, compute_offsets

_NESTED_PREFIX = "translation."
_MAX_BATCH_ROWS, _VARIANT_BATCH_ROWS = 1 << 16, 1 << 13
_MAX_BATCH_BYTES = 128 << 20  # for each column, if every row had its longest value
_SMALL_CHUNK_BYTES = 512 << 10  # its size is a good enough bound, so its dictionary is not measured


def read_file(file: InputFile, options: ReadOptions) -> Iterator[pa.Table]:
    with file.open_seekable() as stream:
        try:
            yield from _read_stream(file, stream, options)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
            raise UserError(
                f"{file.name} is corrupt, or its columns are not text ({error}). Export it again."
            ) from error


def _read_stream(file: InputFile, stream: IO[bytes], options: ReadOptions) -> Iterator[pa.Table]:
    reader = pq.ParquetFile(stream)
    schema = reader.schema_arrow.empty_table().flatten().schema
    if len(set(schema.names)) < len(schema):
        raise UserError(f"{file.name} has two columns with one name. Rename one of them.")
    list_paths = {field.name for field in schema if pa.types.is_nested(field.type)}
    for prefix in (name.rpartition(".")[0] for name in schema.names):
        variant_paths = [f"{prefix}.language", f"{prefix}.translation"]
        if list_paths.issuperset(variant_paths) and not options.corpus.columns:
            yield from create_batches(file, _read_variants(file, stream, variant_paths, options))
            return
    paths = {name: name for name in schema.names if name not in list_paths}
    for path in [path for path in paths if path.startswith(_NESTED_PREFIX)]:
        paths[path.removeprefix(_NESTED_PREFIX)] = paths.pop(path)
    sample_row = [
        "0" if pa.types.is_integer(schema.field(path).type) else "" for path in paths.values()
    ]
    names, columns = select_fields(file.name, list(paths), [sample_row], options)
    selected_paths, row_count = [paths[name] for name in names], 0
    for table in _read_tables(file, stream, reader, selected_paths):
        texts = [_decode_text(table[path]) for path in selected_paths]
        row_numbers = np.arange(row_count, row_count := row_count + len(table)) + 1
        if columns.languages:
            rows = zip(row_numbers.tolist(), *(text.to_pylist() for text in texts), strict=True)
            records = (
                create_record(file.name, Row(row_number, cells), columns, options)
                for row_number, *cells in rows
            )
            yield from create_batches(file, records)
        else:
            yield create_batch(file, row_numbers, *texts)


def _read_variants(
    file: InputFile, stream: IO[bytes], paths: Sequence[str], options: ReadOptions
) -> Iterator[Record]:
    """Each row has a list of languages and a list of texts, which are decoded only if selected."""
    reader = pq.ParquetFile(stream)
    _check_chunks(file, reader, paths)
    reader = pq.ParquetFile(stream, read_dictionary=[leaf.path for leaf in reader.schema])
    selector, row_number = VariantSelector(file.name, options), 0
    for row_group in range(reader.num_row_groups):
        for batch in reader.iter_batches(_VARIANT_BATCH_ROWS, [row_group], paths):
            table = pa.table(batch).flatten()
            (labels, label_rows), (texts, text_rows) = (_split_lists(table[path]) for path in paths)
            label_values = labels.to_pylist()
            for label_indices, text_indices in zip(label_rows, text_rows, strict=True):
                row_number += 1
                if len(label_indices) != len(text_indices):
                    yield Record(row_number, "", "", Reason.MALFORMED)
                    continue
                row_labels = tuple([label_values[index] for index in label_indices])
                sources, targets = (
                    [texts[text_indices[index]].as_py() for index in indices]
                    for indices in selector.select_variants(row_number, row_labels)
                )
                yield from pair_variants(row_number, sources, targets, len(row_labels))
    selector.note_unread_variants()


def _split_lists(column: Column) -> tuple[pa.Array, Iterator[list[int]]]:
    """A list column's distinct values, and each row's indices into them."""
    lists = combine_chunks(column)
    values = lists.flatten().dictionary_encode()
    distinct_values = pa.concat_arrays([_decode_text(values.dictionary), pa.array([""])])
    indices = values.indices.fill_null(len(values.dictionary)).to_pylist()
    starts = compute_offsets(np.asarray(lists.value_lengths().fill_null(0))).tolist()
    return distinct_values, (indices[start:end] for start, end in pairwise(starts))


def _check_chunks(file: InputFile, reader: pq.ParquetFile, paths: Sequence[str]) -> list[list[Any]]:
    """Return each row group's column chunks for `paths`, once their sizes are within the limits."""
    file.budget.check_count(file.name, "the number of records", reader.metadata.num_rows)
    prefixes = tuple(f"{path}." for path in paths)
    indices = [
        index for index, leaf in enumerate(reader.schema) if f"{leaf.path}.".startswith(prefixes)
    ]
    row_groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    chunk_lists = [[row_group.column(index) for index in indices] for row_group in row_groups]
    for chunks in zip(*chunk_lists, strict=True):
        file.budget.check_count(
            file.name, "the number of values", sum(chunk.num_values for chunk in chunks)
        )
        file.budget.add_unpacked_bytes(
            file.name, sum(chunk.total_uncompressed_size for chunk in chunks)
        )
    return chunk_lists


def _read_tables(
    file: InputFile, stream: IO[bytes], reader: pq.ParquetFile, paths: Sequence[str]
) -> Iterator[pa.Table]:
    """Read in batches small enough that a value stored once and repeated cannot fill memory."""
    chunk_lists = _check_chunks(file, reader, paths)
    encoded_reader = pq.ParquetFile(stream, metadata=reader.metadata, read_dictionary=paths)

    def choose_batch_size(row_group: int) -> int:
        chunks = chunk_lists[row_group]
        value_bytes = max(
            _measure_repeated_value(encoded_reader, row_group, chunk) for chunk in chunks
        )
        # A power of two, so that similar row groups are read in one call.
        return min(_MAX_BATCH_ROWS, max(1, _MAX_BATCH_BYTES >> value_bytes.bit_length()))

    for batch_size, row_groups in groupby(range(len(chunk_lists)), choose_batch_size):
        for batch in reader.iter_batches(batch_size, list(row_groups), paths, use_threads=False):
            yield pa.table(batch).flatten()


def _measure_repeated_value(encoded_reader: pq.ParquetFile, row_group: int, chunk: Any) -> int:
    """An upper bound on the bytes of any value that the chunk's encoding can repeat."""
    is_small = chunk.total_uncompressed_size <= _SMALL_CHUNK_BYTES
    if is_small or chunk.physical_type != "BYTE_ARRAY" or "DELTA_BYTE_ARRAY" in chunk.encodings:
        return int(chunk.total_uncompressed_size) if "BYTE_ARRAY" in chunk.physical_type else 0
    if not any("DICTIONARY" in encoding for encoding in chunk.encodings):
        return 0
    for first_row in encoded_reader.iter_batches(1, [row_group], [chunk.path_in_schema]):
        dictionary = combine_chunks(pa.table(first_row).flatten().column(0)).dictionary
        return int(pc.max(pc.binary_length(dictionary)).as_py() or 0)
    return 0


def _decode_text(column: Column) -> Column:
    """Parquet does not validate UTF-8, so invalid bytes are replaced here, row by row."""
    texts = column.cast(pa.string(), safe=False).fill_null("")
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        values = texts.cast(pa.binary()).to_pylist()
        return pa.array([value.decode(errors=DECODE_ERRORS) for value in values], pa.string())
    return texts
