"""Operations on Arrow columns and NumPy arrays that the data stages share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

type Column = pa.Array | pa.ChunkedArray
Mask = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]
Hashes = NDArray[np.uint64]


def to_mask(condition: Column) -> Mask:
    """Convert the boolean column `condition` to a NumPy mask, with null as False."""
    return np.asarray(condition.fill_null(False))


def match_regex(texts: Column, pattern: str) -> Mask:
    """Return a mask of the `texts` that contain a match for the RE2 `pattern`."""
    return to_mask(pc.match_substring_regex(texts, pattern))


def combine_chunks(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def replace_rows(column: Column, row_mask: Mask, values: Column) -> pa.Array:
    """Return `column` with the rows in `row_mask` replaced, in order, by `values`."""
    return pc.replace_with_mask(combine_chunks(column), pa.array(row_mask), combine_chunks(values))


def set_columns(table: pa.Table, **columns: Column) -> pa.Table:
    """Return `table` with `columns` replaced or added."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def count_values(column: Column) -> Counter[Any]:
    values, counts = (field.to_pylist() for field in pc.value_counts(column).flatten())
    return Counter(dict(zip(values, counts, strict=True)))


def zip_rows(indices: Integers, *columns: Column) -> Iterator[tuple[Any, ...]]:
    """Yield a tuple of the values of `columns` at each of `indices`, as Python objects."""
    return zip(*(column.take(indices).to_pylist() for column in columns), strict=True)


def _get_bytes(texts: Column) -> tuple[NDArray[np.uint8], Integers]:
    """Return the concatenated UTF-8 bytes of `texts`, and the offsets of the rows in them."""
    array = combine_chunks(texts)
    _, offsets, data = array.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def contains_characters(texts: Column, characters: str) -> Mask:
    """Return a mask of the `texts` that contain any of `characters`.

    Faster than a regex if the first UTF-8 bytes of `characters` are rare.
    """
    utf8_bytes, offsets = _get_bytes(texts)
    row_mask, encodings = np.zeros(len(texts), bool), [char.encode() for char in characters]
    for first_byte, length in {(encoding[0], len(encoding)) for encoding in encodings}:
        positions = np.flatnonzero(utf8_bytes == first_byte)
        sequences = utf8_bytes[positions[:, None] + np.arange(length)].view(f"S{length}")[:, 0]
        positions = positions[np.isin(sequences, encodings)]
        row_mask[np.searchsorted(offsets, positions, "right") - 1] = True
    return row_mask


def _count_preceding_spaces(texts: Column) -> tuple[NDArray[np.uint8], Integers, Integers]:
    """Return the bytes of `texts`, the row offsets, and the space count before each offset.

    This operates on bytes, because Arrow's substring search has a high cost per match.
    """
    utf8_bytes, offsets = _get_bytes(texts)
    # One bit per byte, with a population count for each 64-bit word.
    bits = np.packbits(utf8_bytes == ord(" "), bitorder="little")
    words = np.pad(bits, (0, 8 - len(bits) % 8)).view("<u8")
    word_indices, bit_indices = np.divmod(offsets, 64)
    partial_words = words[word_indices] & (
        (np.uint64(1) << bit_indices.astype(np.uint64)) - np.uint64(1)
    )
    return (
        utf8_bytes,
        offsets,
        compute_offsets(np.bitwise_count(words))[word_indices] + np.bitwise_count(partial_words),
    )


def count_spaces(texts: Column) -> Integers:
    """Return the number of U+0020 characters in each of `texts`."""
    return np.diff(_count_preceding_spaces(texts)[2])


def remove_spaces(texts: Column) -> pa.Array:
    utf8_bytes, offsets, space_counts = _count_preceding_spaces(texts)
    buffers = (offsets - space_counts).astype(np.int32), utf8_bytes.tobytes().translate(None, b" ")
    return pa.StringArray.from_buffers(len(texts), *map(pa.py_buffer, buffers))


def hash_texts(texts: Iterable[bytes]) -> Hashes:
    """Return a platform-independent 64-bit hash of each of `texts`."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64)


def compute_offsets(lengths: Integers) -> NDArray[np.int64]:
    """Return the start offset of each row of `lengths`, followed by the total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def sum_rows(values: Integers | Mask, lengths: Integers) -> NDArray[np.int64]:
    """Return the sum of each row, where `values` concatenates rows of `lengths`."""
    return np.diff(compute_offsets(values.astype(np.int32, copy=False))[compute_offsets(lengths)])


def expand_distinct_words(
    texts: Column, expand: Callable[[list[str]], Iterable[list[Any]]], item_type: pa.DataType
) -> tuple[pa.Array, NDArray[np.int64]]:
    """Return the concatenated items that the words of `texts` expand to, and each text's count.

    `expand` receives each distinct word once, and returns a list of `item_type` values for each.
    """
    words = pc.split_pattern(combine_chunks(texts), " ")
    encoded = words.flatten().dictionary_encode()
    items = pa.array(expand(encoded.dictionary.to_pylist()), pa.list_(item_type)).take(
        encoded.indices
    )
    lengths = sum_rows(np.asarray(items.value_lengths()), np.asarray(words.value_lengths()))
    return items.flatten(), lengths
