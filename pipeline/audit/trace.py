"""Find records, and trace each from its raw line to its shard rows."""

import os
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.audit.ledger import read_cleaned_text
from pipeline.audit.locations import match_files, read_file_names
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage import layout, partitions
from pipeline.storage.columns import match_regex, to_mask
from pipeline.storage.files import Json

RowLocation = tuple[str, int]  # partition name and row index
_MAX_THREADS = 4  # each keeps one partition in memory
_MAX_TEXT_MATCHES = 3
_MAX_LINE_MATCHES = 20  # XML without line breaks has all its records on line 1
_MAX_LISTED_FILES = 5


@dataclass(frozen=True)
class Trace:
    """One record's row at each data stage."""

    ledger: Json
    cleaned: Json
    encoded: Json | None  # None if it was dropped before tokenization
    shard_rows: list[Json]  # each with its `path`
    related_record: Json | None  # the `file` and `file_line` of the record that `same_as` names


def find_records(query: str) -> tuple[list[RowLocation], int]:
    """Return the first records that match CORPUS:N, FILE:LINE or text, and the match count."""
    if not query.strip():
        raise UserError("Give FILE:LINE, CORPUS:N, or some text to search for.")
    address = re.fullmatch(r"(.+):(\d{1,15})", query.strip(), re.DOTALL)
    if address:
        if location := _find_address(address[1], int(address[2])):
            return [location], 1
        if line_matches := _find_file_line(address[1], int(address[2])):
            return line_matches
    locations, match_count = _find_text(query, _MAX_TEXT_MATCHES)
    if locations:
        return locations, match_count
    if address:
        raise UserError(
            f"There is no corpus named {address[1]!r}, no record comes from a file of that name, "
            f"and none contains the text {query!r}. Give CORPUS:N with a name from `corpora`, or "
            "FILE:LINE. For two aligned files, FILE is the source file."
        )
    raise UserError(f"No record contains {query!r}. Give fewer words, FILE:LINE or CORPUS:N.")


def _find_file_line(file_query: str, line: int) -> tuple[list[RowLocation], int] | None:
    """The records that start at `line`, or None if no file's path ends with `file_query`."""
    files_by_partition = read_file_names(layout.LEDGER)
    files = match_files(file_query, sorted(set[str]().union(*files_by_partition.values())))
    if not files:
        return None
    if len(set(map(os.path.abspath, files))) > 1:
        raise UserError(
            f"{file_query!r} matches {len(files):,} files, such as "
            f"{', '.join(map(repr, files[:_MAX_LISTED_FILES]))}. Give more of the path."
        )
    ranked_locations: list[tuple[bool, RowLocation]] = []
    match_count, nearest_lines = 0, []
    for name, partition_files in files_by_partition.items():
        if set(files).isdisjoint(partition_files):
            continue
        table = partitions.read_table(layout.LEDGER / name, ["file", "file_line", "reason"])
        file_mask = to_mask(pc.is_in(table["file"], pa.array(files)))
        lines = np.asarray(table["file_line"])
        indices = np.flatnonzero(file_mask & (lines == line))
        # Where corpora take different `rows` of one file, the one that selected the line is first.
        excluded_mask = to_mask(pc.equal(table["reason"], Reason.OUTSIDE_ROWS.value))
        ranked_locations += [
            (excluded_mask[i], (name, int(i))) for i in indices[:_MAX_LINE_MATCHES]
        ]
        match_count += len(indices)
        lines = lines[file_mask]
        nearest_lines.append(int(lines[lines <= line].max(initial=0) or lines.min()))
    if not match_count:
        preceding_line = max((start for start in nearest_lines if start < line), default=0)
        hint = (
            f"The preceding record starts at line {preceding_line}."
            if preceding_line
            else f"The first record starts at line {min(nearest_lines)}."
        )
        raise UserError(f"No record of {files[0]!r} starts at line {line}. {hint}")
    return [location for _, location in sorted(ranked_locations)[:_MAX_LINE_MATCHES]], match_count


def _find_address(corpus: str, number: int) -> RowLocation | None:
    """None if there is no such corpus, as in "Note:1", which is then text to search for."""
    corpora = {
        partitions.get_corpus_name(name).lower(): partitions.get_corpus_name(name)
        for name in partitions.list_names(layout.LEDGER)
    }
    if corpus.lower() not in corpora:
        return None
    if location := partitions.find_record(layout.LEDGER, corpora[corpus.lower()], number):
        return location
    raise UserError(f"The corpus {corpus} has no record {number}. Records are numbered from 1.")


def _find_text(text: str, max_count: int) -> tuple[list[RowLocation], int]:
    """Return up to `max_count` records with `text`, exact matches first, and the match count.

    Both sides are searched, ignoring case, whitespace and Unicode normalization form.
    """
    normal_forms = {unicodedata.normalize(form, text) for form in ("NFC", "NFD")}
    space = r"[\s\pZ]"
    pattern = "|".join(
        f"{space}+".join(map(_escape_regex, form.split())) for form in sorted(normal_forms)
    )
    exact_pattern = f"(?i)^{space}*(?:{pattern}){space}*$"

    def search_partition(name: str) -> tuple[list[RowLocation], list[RowLocation], int]:
        sides = partitions.read_table(layout.LEDGER / name, ["src", "tgt"]).columns
        indices = np.flatnonzero(np.any([match_regex(side, f"(?i){pattern}") for side in sides], 0))
        exact_mask = np.any([match_regex(side.take(indices), exact_pattern) for side in sides], 0)
        exact_matches, partial_matches = (
            [(name, int(index)) for index in indices[mask][:max_count]]
            for mask in (exact_mask, ~exact_mask)
        )
        return exact_matches, partial_matches, len(indices)

    with ThreadPoolExecutor(min(_MAX_THREADS, pa.cpu_count())) as pool:
        results = list(pool.map(search_partition, partitions.list_names(layout.LEDGER)))
    locations = [location for exact_matches, _, _ in results for location in exact_matches]
    locations += [location for _, partial_matches, _ in results for location in partial_matches]
    return locations[:max_count], sum(match_count for _, _, match_count in results)


def _escape_regex(word: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in word)


def trace_record(location: RowLocation) -> Trace:
    name, row_index = location
    table = partitions.read_table(layout.LEDGER / name)
    ledger, cleaned = (
        rows.slice(row_index, 1).to_pylist()[0] for rows in (table, read_cleaned_text(name, table))
    )
    encoded_rows = _read_record_rows(ledger["line"], layout.ENCODED / name, ["src_ids", "tgt_ids"])
    shard_rows = [
        shard_row | {"path": path.as_posix()}
        for path in sorted((layout.SHARDS / ledger["fate"]).glob(f"bucket-??.{name}"))
        for shard_row in _read_record_rows(ledger["line"], path, None)
    ]
    shard_rows.sort(key=lambda shard_row: shard_row["part"])
    related_record = _read_file_line(ledger["same_as"]) if ledger["same_as"] else None
    return Trace(
        ledger, cleaned, encoded_rows[0] if encoded_rows else None, shard_rows, related_record
    )


def _read_file_line(address: str) -> Json:
    corpus, _, number = address.rpartition(":")
    location = _find_address(corpus, int(number))
    assert location is not None
    return partitions.read_row(layout.LEDGER / location[0], location[1], ["file", "file_line"])


def _read_record_rows(line: int, path: Path, columns: list[str] | None) -> list[Json]:
    row_mask = to_mask(pc.equal(partitions.read_table(path, ["line"])["line"], line))
    rows: list[Json] = (
        partitions.read_table(path, columns).filter(row_mask).to_pylist() if row_mask.any() else []
    )
    return rows
