"""Read the lines to translate from a byte stream, without waiting for its end."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

from pipeline.errors import UserError

MAX_LINE_BYTES = 1 << 20
_READ_BYTES = 1 << 18
# UTF-32's little-endian BOM starts with UTF-16's, so it comes first.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_NUL_FRACTION, _MAX_CONTROL_FRACTION = 0.02, 0.15
_STRUCTURED_SUFFIXES = {
    ".po", ".pot", ".mo", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff", ".tmx", ".xml",
    ".sgm", ".sgml", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods",
}  # fmt: skip
# How a PO or XML file starts, for one that is piped or has another suffix.
_STRUCTURED_PATTERN = re.compile(
    rb'(?:#[^\r\n]*+|\s)*+msg(?:id|ctxt) +"|\s*+<(?:\?xml|xliff|tmx|srcset|refset|tstset)\s'
)


def check_plain_text_suffix(path: Path) -> None:
    """Raise UserError if the suffix of `path` is that of a structured format."""
    if path.suffix.lower() in _STRUCTURED_SUFFIXES:
        raise _make_structured_input_error(str(path))


def _make_structured_input_error(name: str) -> UserError:
    return UserError(
        f"{name} is a catalogue or another structured format, and `translate` would translate its "
        "syntax. Extract the source strings to a plain text file, one on each line."
    )


def read_available_lines(name: str, stream: BufferedIOBase) -> Iterator[tuple[int, list[str]]]:
    """Yield the complete lines available in `stream`, with the line number of the first.

    `name` identifies the stream in error messages.
    """
    line_number = 1
    for rows in _split_rows(name, _read_utf8_blocks(name, stream)):
        lines = []
        with suppress(UnicodeDecodeError):
            for row in rows:
                if len(row) > MAX_LINE_BYTES:
                    break
                lines.append(row.decode())
        if lines:
            yield line_number, lines
        line_number += len(lines)
        for row in rows[len(lines) :]:
            if len(row) > MAX_LINE_BYTES:
                raise UserError(
                    f"{name}, line {line_number}, is over 1 MiB: it has at least {len(row):,} "
                    f"bytes, and the limit is {MAX_LINE_BYTES:,}. Break it into paragraphs."
                )
            raise UserError(f"{name}, line {line_number}, is not UTF-8. Save the text as UTF-8.")


def _split_rows(name: str, blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Split at LF or, in input that has no LF, at CR. An overlong row is yielded unfinished.

    CR ends rows once the input has ended without LF, or has passed `MAX_LINE_BYTES` without one.
    """
    pending, terminator = b"", None
    for block in blocks:
        if b"\n" in block:
            if terminator == b"\r":
                raise UserError(
                    f"{name} has lines that end in CR for over 1 MiB, and then LF. Convert all its "
                    "line ends to LF."
                )
            terminator = b"\n"
        pending += block
        if not terminator and len(pending) > MAX_LINE_BYTES and b"\r" in pending[:-1]:
            terminator = b"\r"
        *rows, pending = pending.split(terminator or b"\n")
        if len(pending.removesuffix(b"\r")) > MAX_LINE_BYTES:
            rows.append(pending)
        yield [row.removesuffix(b"\r") for row in rows]
    if pending:
        yield pending.removesuffix(b"\r").split(terminator or b"\r")


def _read_utf8_blocks(name: str, stream: BufferedIOBase) -> Iterator[bytes]:
    """Yield the blocks of plain text in `stream`, transcoded if a BOM names UTF-16 or UTF-32."""
    blocks: Iterator[bytes] = iter(partial(stream.read1, _READ_BYTES), b"")
    first_block = next(blocks, b"")
    if not first_block:
        return
    encoding = next(
        (codec for bom, codec in _ENCODING_BY_BOM.items() if first_block.startswith(bom)), None
    )
    if encoding:
        blocks = map(str.encode, codecs.iterdecode(chain([first_block], blocks), encoding))
    elif _is_wide_text(first_block):
        raise UserError(
            f"{name} is not UTF-8 text. It looks like UTF-16 without a byte order mark, or binary "
            "data. Save the text as UTF-8."
        )
    try:
        first_block = next(blocks, b"") if encoding else first_block.removeprefix(codecs.BOM_UTF8)
        if _STRUCTURED_PATTERN.match(first_block):
            raise _make_structured_input_error(name)
        yield from chain([first_block], blocks)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name} starts as {encoding}, but is corrupt ({error.reason}). Save the text as UTF-8."
        ) from error


def _is_wide_text(sample: bytes) -> bool:
    """Whether `sample` has more than stray NULs or control bytes, as UTF-16 does.

    Line ends and spaces have a NUL, and the letters of many alphabets have a control byte.
    """
    return (
        2 * max(sample.count(b"\n\0"), sample.count(b"\0\n")) > sample.count(b"\n")
        or sample.count(0) > max(1, _MAX_NUL_FRACTION * len(sample))
        or len(_CONTROL_PATTERN.findall(sample)) > max(1, _MAX_CONTROL_FRACTION * len(sample))
    )
