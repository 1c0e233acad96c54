"""Corpus-sized tables are directories of Parquet partitions, each small enough for memory.

`ingest` sets the partition boundaries. Later stages keep the names and the row order, so a
partition name and a row index identify a row in any of their directories, without a join.
"""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import UserError
from pipeline.storage.columns import Column, Mask, count_values, to_mask
from pipeline.storage.files import Json, require_path

MAX_ROWS = 100_000
_MAX_BYTES = 32 << 20
RESTORE_HINT = "Run `dvc checkout --force` to restore it."


def format_name(corpus: str, index: int) -> str:
    return f"{corpus}.{index:05d}.parquet"


def get_corpus_name(name: str) -> str:
    """Return the name of the corpus that the partition `name` belongs to."""
    return name.partition(".")[0]


def list_names(directory: Path) -> list[str]:
    return sorted(path.name for path in require_path(directory).glob("*.parquet"))


def compute_slices(row_counts: Mapping[str, int]) -> dict[str, slice]:
    """Return each partition's slice of the concatenation of all, given their `row_counts`."""
    bounds = pairwise(accumulate(row_counts.values(), initial=0))
    return {name: slice(*bound) for name, bound in zip(row_counts, bounds, strict=True)}


@contextmanager
def open_file(path: Path) -> Iterator[pq.ParquetFile]:
    """Open the Parquet file at `path`. Raise UserError if it is missing or corrupt."""
    try:
        with pq.ParquetFile(require_path(path), pre_buffer=False) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(f"{path} is corrupt ({str(error).strip()}). {RESTORE_HINT}") from error


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with open_file(path) as file:
        return file.read(columns)


def read_tables(directory: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """Concatenate `columns` of all partitions. Read text with `read_table`, to bound memory."""
    return pa.concat_tables(
        [read_table(directory / name, columns) for name in list_names(directory)]
    )


def find_record(directory: Path, corpus: str, line: int) -> tuple[str, int] | None:
    """Return the partition name and row index of record `line` of `corpus`, or None."""
    for name in list_names(directory):
        if get_corpus_name(name) == corpus:
            row_index = pc.index(read_table(directory / name, ["line"])["line"], line).as_py()
            if row_index >= 0:
                return name, row_index
    return None


def read_row(path: Path, row_index: int, columns: Sequence[str] | None = None) -> Json:
    record: Json = read_table(path, columns).slice(row_index, 1).to_pylist()[0]
    return record


def write_table(
    table: pa.Table, path: Path, row_group_size: int | None = None, compress: bool = False
) -> None:
    """Write `table` to `path` atomically.

    `compress` saves a third of the space and takes five times as long: use it for public outputs.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # A lost worker's task may still be writing when another worker retries it.
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.draft")
    pq.write_table(
        table.combine_chunks(),  # Parquet bytes depend on how the table happens to be chunked
        temporary_path,
        row_group_size=row_group_size,
        compression="snappy" if compress else "none",
        write_statistics=False,
        dictionary_pagesize_limit=128 << 10,  # fits a vocabulary's ids; text falls back to plain
    )
    temporary_path.replace(path)


def regroup_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup `batches` into partitions, each ending at `MAX_ROWS` rows or `_MAX_BYTES` bytes."""
    pending: list[pa.Table] = []
    row_count = byte_count = 0
    for batch in batches:
        while batch.num_rows:
            head = batch.slice(0, MAX_ROWS - row_count)
            batch = batch.slice(head.num_rows)
            pending.append(head)
            row_count, byte_count = row_count + head.num_rows, byte_count + head.nbytes
            if row_count == MAX_ROWS or byte_count >= _MAX_BYTES:
                yield pa.concat_tables(pending)
                pending, row_count, byte_count = [], 0, 0
    if pending:
        yield pa.concat_tables(pending)


def has_fate(records: pa.Table, fate: str) -> Mask:
    return to_mask(pc.equal(records["fate"], fate))


def count_outcomes(records: pa.Table) -> Counter[str]:
    """Count `records` by `reason` if they were dropped, and otherwise by `fate`."""
    return count_values(pc.coalesce(records["reason"], records["fate"]))


def format_addresses(records: pa.Table) -> Column:
    """Return the address CORPUS:N of each of `records`."""
    return pc.binary_join_element_wise(records["corpus"], records["line"].cast(pa.string()), ":")
