"""Read text files as Arrow arrays of lines. An invalid byte affects only its line."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.languages import get_base_language
from pipeline.corpus.formats.base import NotACorpusError, ReadOptions
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.limits import MAX_SEGMENT_CHARACTERS, check_segment_length
from pipeline.corpus.settings import is_known_encoding
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

BLOCK_CHARACTERS = MAX_SEGMENT_CHARACTERS  # so the first block contains a line end
_SAMPLE_BYTES, _HEADER_BYTES = 4 << 20, 16 << 10
# A legacy encoding in an XML declaration or a gettext header.
_DECLARED_ENCODING = re.compile(
    rb"""(?:\A\s*<\?xml[^>]*encoding=["']|^"Content-Type:[^\n]*charset=)"""
    rb"((?:iso|latin|windows|cp|koi|euc|gb|big|shift|tis|mac)[\w-]*)",
    re.IGNORECASE | re.MULTILINE,
)
# Replaces undecodable bytes. It is a noncharacter, so unlike U+FFFD no file should contain it.
UNDECODABLE = "\ufffe"
DECODE_ERRORS = __name__  # the `errors` argument that gives UNDECODABLE
codecs.register_error(DECODE_ERRORS, lambda error: (UNDECODABLE, error.end))


@contextmanager
def open_text(
    file: InputFile, options: ReadOptions, newline: str | None = "\n"
) -> Iterator[TextIO]:
    """Open `file` in its configured or detected encoding. Invalid bytes become `UNDECODABLE`."""
    encoding = options.corpus.encoding or _detect_encoding(file, options)
    with file.open() as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, errors=DECODE_ERRORS, newline=newline)
        except UnicodeError as error:
            raise UserError(
                f"{file.name} is not {encoding} ({error}). Set {options.format_key('encoding')}."
            ) from error


def read_lines(file: InputFile, options: ReadOptions) -> Iterator[pa.Array]:
    """Yield the lines of `file` in blocks. Only a line feed ends a line, unless there is none."""
    line_count, line_end = 0, "\n"
    with open_text(file, options) as text:
        partial_line = text.read(1).removeprefix("\ufeff")
        while (block := text.read(BLOCK_CHARACTERS)) or partial_line:
            if not line_count and "\n" not in partial_line + block and "\r" in block:
                line_end = "\r"
            lines = _split_lines(partial_line + block, line_end)
            lengths = np.asarray(pc.utf8_length(lines))
            check_segment_length(
                f"{file.name}:{line_count + lengths.argmax() + 1}", int(lengths.max())
            )
            partial_line = lines[-1].as_py()
            if len(block) == BLOCK_CHARACTERS or not partial_line:
                lines = lines[:-1]
            else:  # the file ends without a line end
                partial_line = ""
            line_count += len(lines)
            if len(lines):
                yield pc.ascii_rtrim(lines, "\r")


def _split_lines(text: str, line_end: str) -> pa.Array:
    """Equivalent to `str.split`. NumPy finds line ends ten times as fast as Arrow does."""
    raw = text.encode()
    ends = np.flatnonzero(np.frombuffer(raw, np.uint8) == ord(line_end))
    starts = np.concatenate([[0], ends + 1, [len(raw)]]).astype(np.int32)
    lines = pa.StringArray.from_buffers(len(ends) + 1, pa.py_buffer(starts), pa.py_buffer(raw))
    return pc.ascii_rtrim(lines, line_end)


def iter_lines(file: InputFile, options: ReadOptions) -> Iterator[str]:
    for block in read_lines(file, options):
        yield from block.to_pylist()


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _detect_encoding(file: InputFile, options: ReadOptions) -> str:
    sample = file.read_head(_SAMPLE_BYTES)
    is_wide = sample.count(0) > len(sample) // 100
    # Valid UTF-8 overrides the declaration, which an editor does not update when it re-encodes.
    if not is_wide and not sample.isascii() and _is_utf8(sample):
        return "utf-8"
    # One invalid byte makes a detector reject UTF-8, which would misdecode every other row.
    rows = [row for row in sample.split(b"\n") if not row.isascii()]
    invalid_rows = [row for row in rows if not _is_utf8(row)]
    declared = _DECLARED_ENCODING.search(sample[:_HEADER_BYTES])
    if declared and len(invalid_rows) >= len(rows) / 2 and is_known_encoding(declared[1].decode()):
        return declared[1].decode()
    if not is_wide and len(invalid_rows) <= max(1, len(rows) // 2):
        return "utf-8"
    import chardet

    # ISO 8859-15 is rare, and so similar to Windows-1252 that it would often rank first.
    guesses = chardet.detect_all(
        sample if is_wide else b"\n".join(invalid_rows),
        ignore_threshold=True,
        prefer_superset=True,
        exclude_encodings=["iso8859-15"],
    )
    languages = set(map(get_base_language, options.tags))
    best_guess = next(
        (guess for guess in guesses if is_wide or guess["language"] in languages), guesses[0]
    )
    encoding, key = best_guess["encoding"], options.format_key("encoding")
    if encoding is None:
        raise NotACorpusError(f"{file.name} is not text. If it is, set {key}.")
    add_note(f"{file.name}: read as {encoding}. If that is wrong, set {key}.")
    return encoding
