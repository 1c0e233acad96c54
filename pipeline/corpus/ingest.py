"""Write one Parquet row for each raw record of a corpus, including unreadable records."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.corpus.formats.base import ReadOptions
from pipeline.corpus.lines import UNDECODABLE
from pipeline.corpus.read import read_corpus
from pipeline.corpus.reasons import REASON_DESCRIPTIONS, Reason, fill_reason
from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.storage.columns import Mask, count_values, match_regex, set_columns
from pipeline.storage.notes import add_note
from pipeline.text.sentence_keys import has_text

_UNREADABLE_REASONS = [
    Reason.MALFORMED.value,
    Reason.MISSING_COLUMN.value,
    Reason.BAD_ENCODING.value,
]


def ingest_corpus(options: ReadOptions, output_directory: Path) -> int:
    """Write the partitions of the corpus to `output_directory`, and return its record count."""
    reason_counts: Counter[str | None] = Counter()
    first_error, has_pairs = None, False
    for records in _write_partitions(options, output_directory):
        first_error = first_error or _describe_first_error(records)
        has_pairs = has_pairs or bool(
            has_text(records["src"].filter(pc.is_null(records["reason"]))).any()
        )
        reason_counts += count_values(records["reason"])
    hint = f"`languages` and `corpora.{options.name}`; docs/corpora.md lists the formats"
    unreadable_count = sum(reason_counts[reason] for reason in _UNREADABLE_REASONS)
    if first_error and options.corpus.use in ("valid", "test"):
        raise UserError(
            f"{first_error}. A {options.corpus.use} set cannot drop lines, so correct this one."
        )
    if unreadable_count > 2 * reason_counts[None]:
        raise UserError(f"Most records are unreadable. The first is {first_error}. Check {hint}.")
    if not has_pairs:
        summary = ", ".join(
            f"{count:,} {reason or Reason.EMPTY}" for reason, count in reason_counts.items()
        )
        files = " and ".join(options.corpus.files)
        raise UserError(
            f"No pairs were found in {files} ({summary or 'no records'}). Check {hint}."
        )
    if first_error:
        add_note(f"Unreadable records dropped: {unreadable_count:,}. The first is {first_error}.")
    return reason_counts.total()


def _write_partitions(options: ReadOptions, output_directory: Path) -> Iterator[pa.Table]:
    """Each partition is checked and written while the next is read."""

    def write_partition(batch: pa.Table, index: int, first_line: int) -> pa.Table:
        records = _complete_records(batch, first_line, options)
        partitions.write_table(
            records, output_directory / partitions.format_name(options.name, index)
        )
        return records

    pending: deque[Future[pa.Table]] = deque()
    first_line = 1
    with ThreadPoolExecutor(1) as writer:
        for index, batch in enumerate(partitions.regroup_batches(read_corpus(options))):
            pending.append(writer.submit(write_partition, batch, index, first_line))
            first_line += len(batch)
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _complete_records(batch: pa.Table, first_line: int, options: ReadOptions) -> pa.Table:
    lines = np.arange(first_line, first_line + batch.num_rows)
    reasons, offsets = batch["reason"], np.asarray(batch["reference_offset"])
    batch = batch.drop_columns("reference_offset")
    if row_range := options.corpus.rows:
        first_reference_lines = lines - offsets
        outside_mask = (first_reference_lines < row_range[0]) | (
            first_reference_lines > row_range[1]
        )
        reasons = pc.if_else(outside_mask, Reason.OUTSIDE_ROWS.value, reasons)
    reasons = fill_reason(reasons, _find_null_markers(batch), Reason.UNTRANSLATED)
    # A published test set may contain U+FFFD, and is kept unchanged.
    error_characters = (
        UNDECODABLE if options.corpus.use in ("valid", "test") else f"{UNDECODABLE}\ufffd"
    )
    undecodable_mask = np.any(
        [
            match_regex(batch[side], character)
            for side in ("src", "tgt")
            for character in error_characters
        ],
        0,
    )
    reasons = fill_reason(reasons, undecodable_mask, Reason.BAD_ENCODING)
    if undecodable_mask.any():
        replaced_sides = {
            side: pc.replace_substring(batch[side], UNDECODABLE, "\ufffd")
            for side in ("src", "tgt")
        }
        batch = set_columns(batch, **replaced_sides)
    addresses = pa.table({"corpus": pa.repeat(options.name, len(lines)), "line": lines})
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    return set_columns(addresses, **columns | {"reason": reasons, "extra_reference": offsets > 0})


def _find_null_markers(batch: pa.Table) -> Mask:
    """Rows with the TED corpus's marker for a missing translation, tokenized or not."""
    has_marker = np.zeros(len(batch), bool)
    for side in ("src", "tgt"):
        if match_regex(batch[side], "NULL").any():  # a literal is found faster than the pattern
            has_marker |= match_regex(batch[side], "_ ?_ ?NULL ?_ ?_")
    return has_marker


def _describe_first_error(records: pa.Table) -> str | None:
    for row in (
        records.filter(pc.is_in(records["reason"], pa.array(_UNREADABLE_REASONS)))
        .slice(0, 1)
        .to_pylist()
    ):
        return f"{row['file']}:{row['file_line']}: {REASON_DESCRIPTIONS[Reason(row['reason'])]}"
    return None
