import io
import os
import sys

import pytest

from pipeline.cli.translate import translate_streams
from pipeline.errors import UserError
from pipeline.translation.input_lines import MAX_LINE_BYTES, read_available_lines
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.translator import Translator


class ChunkedStream(io.BytesIO):
    def __init__(self, content, chunk_size):
        super().__init__(content)
        self.chunk_size = chunk_size

    def read1(self, size):
        return super().read1(min(size, self.chunk_size))


def read_lines(content, chunk_size=1 << 30):
    batches = read_available_lines("input", ChunkedStream(content, chunk_size))
    return [line for _, lines in batches for line in lines]


@pytest.mark.parametrize("chunk_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a\rb\rc\r", ["a", "b", "c"]),
        (b"a\r\rc", ["a", "", "c"]),
        (b"a\rb\nc\rd", ["a\rb", "c\rd"]),
        (b"a\r\nb\r\n", ["a", "b"]),
        (b"", []),
    ],
)
def test_cr_terminates_lines_only_in_input_without_lf(content, expected, chunk_size):
    assert read_lines(content, chunk_size) == expected


def test_cr_terminated_input_may_exceed_line_limit():
    content = (b"a" * 999 + b"\r") * 2000
    assert read_lines(content) == ["a" * 999] * 2000
    with pytest.raises(UserError, match="and then LF"):
        read_lines(content + b"\n")


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\nb\n"])
@pytest.mark.parametrize("excess", [1, 150_000, 2_000_000])
def test_line_limit_is_exact(ending, excess):
    assert len(read_lines(b"x\n" + b"a" * MAX_LINE_BYTES + ending)[1]) == MAX_LINE_BYTES
    with pytest.raises(UserError, match="line 2, is over 1 MiB"):
        read_lines(b"x\n" + b"a" * (MAX_LINE_BYTES + excess) + ending)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize(
    "text", ["red cat\r\ndog\r\n", "red cat", "Привет", "ありがとう\n", "ਸਤ ਸ੍ਰੀ\n"]
)
def test_utf16_and_utf32_require_bom(encoding, text):
    assert read_lines(f"\ufeff{text}".encode(encoding), chunk_size=5) == text.splitlines()
    with pytest.raises(UserError, match="UTF-16 without a byte order mark"):
        read_lines(text.encode(encoding))


def test_truncated_utf16_is_rejected():
    with pytest.raises(UserError, match="starts as utf-16, but is corrupt"):
        read_lines("red cat\n".encode("utf-16")[:-1])


@pytest.mark.parametrize(
    "content",
    [
        b'# Title\n#, fuzzy\n\nmsgid ""\nmsgstr ""\n',
        b'\xef\xbb\xbf<?xml version="1.0"?>\n<xliff/>',
        '<tmx version="1.4">'.encode("utf-16"),
    ],
)
def test_piped_structured_format_is_rejected(content):
    with pytest.raises(UserError, match="Extract the source strings"):
        read_lines(content)


@pytest.mark.parametrize("text", ["# Title", "<b>Save</b> it", "msgid is a keyword", "a\0b c d"])
def test_plain_text_that_resembles_another_format_is_read(text):
    assert read_lines(f"{text}\n".encode()) == [text]


def test_structured_format_is_rejected_by_suffix(workspace):
    with pytest.raises(UserError, match=r"messages\.PO is a catalogue"):
        workspace.run_cli("translate", workspace.write_file("messages.PO", "red cat\n"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("jsonl", [False, True])
def test_control_characters_are_escaped_on_terminal(trained, monkeypatch, jsonl):
    monkeypatch.setattr(Translator, "_decode_hypothesis", lambda *_: "\x1b[2J\x9b\u202erouge")
    path = trained.root / trained.write_file("input.txt", "red\n")
    reader, writer = os.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        translate_streams(trained.root / "model", [path], DecodeSettings(), jsonl)
        output = screen.read(1000).decode().rstrip()
    assert "rouge" in output
    assert output.isprintable()
