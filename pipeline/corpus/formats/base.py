"""The interface of a format: a reader turns one file into batches of records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.languages import Languages
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.language_tags import get_likely_script, match_language, parse_label
from pipeline.corpus.limits import MAX_SEGMENT_CHARACTERS, check_segment_length
from pipeline.corpus.reasons import Reason
from pipeline.corpus.settings import CorpusSettings
from pipeline.errors import UserError
from pipeline.storage.columns import Column, Integers
from pipeline.storage.notes import add_note

_SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "file_line": pa.int64(),
        "src": pa.string(),
        "tgt": pa.string(),
        "reason": pa.string(),
        # For a further translation of one source: the distance in records back to the first.
        "reference_offset": pa.int64(),
    }
)
_BATCH_RECORDS, _BATCH_CHARACTERS = 10_000, 4 << 20
type _LabelsByVariety = dict[tuple[str | None, str | None], str]


@dataclass(frozen=True)
class ReadOptions:
    """The settings with which the corpus `name` is read."""

    name: str
    corpus: CorpusSettings
    languages: Languages
    # For each side, a label for each script and region that was accepted so far.
    _labels: tuple[_LabelsByVariety, _LabelsByVariety] = field(default_factory=lambda: ({}, {}))

    @cached_property
    def tags(self) -> tuple[str, str]:
        return self.languages.source, self.languages.target

    def format_key(self, key: str) -> str:
        return f"`corpora.{self.name}.{key}`"

    def register_label(self, location: str, label: str, side: int) -> None:
        """Record `label` for `side`. Raise UserError for mixed scripts, and note mixed regions."""
        if not (tag := parse_label(label, self.tags)):
            return
        labels, script = self._labels[side], get_likely_script(tag)
        if (script, tag.region) in labels:
            return
        for (earlier_script, earlier_region), earlier_label in labels.items():
            if script != earlier_script:
                raise UserError(
                    f"{location} is in {label}, but earlier text is in {earlier_label}, which has "
                    "another script. Specify the script in `languages`."
                )
            if tag.region and earlier_region:
                add_note(
                    f"{self.name}: {label} and {earlier_label} are both read as {self.tags[side]}."
                )
                break
        labels[script, tag.region] = label


Reader = Callable[[InputFile, ReadOptions], Iterator[pa.Table]]


class NotACorpusError(UserError):
    """Raised by a reader, before its first record, if the file contains no pairs."""


class Record(NamedTuple):
    """One raw record. An unusable record has a `reason`, and is still written as a row."""

    file_line: int
    src: str
    tgt: str
    reason: Reason | None = None
    reference_offset: int = 0


class CatalogEntry(NamedTuple):
    """A gettext or XLIFF entry, before its languages and message keys are resolved."""

    file_line: int
    src: str
    tgt: str
    reason: Reason | None = None
    source_tag: str | None = None
    target_tag: str | None = None
    context: str = ""
    entry_id: str = ""  # distinguishes entries that have the same context and original


def create_batch(
    file: InputFile,
    file_lines: Integers | Sequence[int],
    src: Column,
    tgt: Column,
    reasons: Column | None = None,
    reference_offsets: int | Sequence[int] = 0,
) -> pa.Table:
    """Return a table of records from `file`. Every record is checked against the limits here."""
    row_count, text_bytes = len(src), 0
    for texts in (src, tgt):
        byte_counts = np.asarray(pc.binary_length(texts))
        text_bytes += int(byte_counts.sum())
        for index in np.flatnonzero(byte_counts > MAX_SEGMENT_CHARACTERS).tolist():
            check_segment_length(f"{file.name}:{file_lines[index]}", len(texts[index].as_py()))
    file.budget.add_records(file.name, row_count, text_bytes)
    reasons = pa.nulls(row_count, pa.string()) if reasons is None else reasons
    offset_column = np.full(row_count, reference_offsets, np.int64)
    columns = [pa.repeat(file.name, row_count), file_lines, src, tgt, reasons, offset_column]
    return pa.table(columns, schema=_SCHEMA)


def create_batches(file: InputFile, records: Iterable[Record]) -> Iterator[pa.Table]:
    remaining = iter(records)
    while chunk := _take_chunk(remaining):
        file_lines, *texts, offsets = zip(*chunk, strict=True)
        src, tgt, reasons = (pa.array(column, pa.string()) for column in texts)
        yield create_batch(file, file_lines, src, tgt, reasons, offsets)


def _take_chunk(records: Iterator[Record]) -> list[Record]:
    chunk, character_count = [], 0
    for record in records:
        chunk.append(record)
        character_count += len(record.src) + len(record.tgt)
        if len(chunk) == _BATCH_RECORDS or character_count > _BATCH_CHARACTERS:
            break
    return chunk


def orient_record(
    name: str, record: Record, labels: tuple[str | None, str | None], options: ReadOptions
) -> Record:
    """Return `record` unchanged, swapped or dropped, by its source and target language `labels`."""
    for is_swapped, (source, target) in enumerate((labels, labels[::-1])):
        if (not source or match_language(source, options.tags, 0)) and (
            not target or match_language(target, options.tags, 1)
        ):
            for side, label in enumerate((source, target)):
                if label and not record.reason:
                    options.register_label(name, label, side)
            return record._replace(src=record.tgt, tgt=record.src) if is_swapped else record
    return record._replace(reason=Reason.OTHER_LANGUAGE)
