"""Stream the records of an XML file. A syntax error inside a record affects only that record.

Expat is used because it reports exact line and byte positions, and never loads another file.
"""

import re
from collections.abc import Collection, Iterator
from typing import TextIO
from xml.parsers import expat

from pipeline.corpus.limits import check_limit
from pipeline.errors import UserError

_MAX_DEPTH = 256
_MAX_RECORD_CHARACTERS = 10_000_000
_MAX_RECORD_ELEMENTS = 100_000
BLOCK_CHARACTERS = 1 << 16
_AMPLIFICATION_ERROR = expat.errors.codes[expat.errors.XML_ERROR_AMPLIFICATION_LIMIT_BREACH]


class Element:
    """`tag` has no namespace prefix. Only a record and its descendants have `content`."""

    __slots__ = ("attributes", "content", "is_malformed", "line", "parent", "tag")

    def __init__(self, tag: str, attributes: dict[str, str], line: int) -> None:
        self.tag, self.attributes, self.line = tag, attributes, line
        self.content: list[Element | str] = []
        self.parent: Element | None = None  # set on a record and its ancestors
        self.is_malformed = False

    def find_children(self, tag: str) -> list[Element]:
        return [item for item in self.content if not isinstance(item, str) and item.tag == tag]

    def find_child(self, tag: str) -> Element | None:
        for item in self.content:
            if not isinstance(item, str) and item.tag == tag:
                return item
        return None

    def iter_descendants(self, tag: str) -> Iterator[Element]:
        for item in self.content:
            if not isinstance(item, str):
                if item.tag == tag:
                    yield item
                yield from item.iter_descendants(tag)

    def find_ancestor(self, *tags: str) -> Element | None:
        element = self.parent
        while element and element.tag not in tags:
            element = element.parent
        return element

    def get_inherited(self, *names: str) -> str | None:
        """The first of these attributes on this record or its nearest ancestor."""
        element: Element | None = self
        while element:
            for name in names:
                if value := element.attributes.get(name):
                    return value
            element = element.parent
        return None

    def get_text(self) -> str:
        return "".join(
            [item if isinstance(item, str) else item.get_text() for item in self.content]
        )


class _UnclosedRecordError(Exception):
    """A record starts inside another. The argument is the byte index of its start tag."""


class _RecordParser:
    def __init__(self, name: str, tags: Collection[str]) -> None:
        self.completed: list[Element] = []
        self.record: Element | None = None
        self.record_name = ""  # with its namespace prefix
        self._name, self._tags = name, tags
        self._stack: list[Element] = []
        self._ancestor_names: list[str] = []
        self._character_count = self._element_count = 0
        self.restart_at(line=1)

    def restart_at(self, line: int) -> None:
        """Emit the open record as malformed, and continue inside its parent with a new parser."""
        if self.record:
            self.record.is_malformed = True
            self.completed.append(self.record)
            self.record = None
            del self._stack[len(self._ancestor_names) :]
        self._line_offset = line - 1
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = parser.specified_attributes = True
        prefix = "".join(f"<{name}>" for name in self._ancestor_names).encode()
        parser.Parse(prefix)
        self.byte_count = len(prefix)
        parser.StartElementHandler, parser.EndElementHandler = self._start_tag, self._end_tag
        parser.CharacterDataHandler = self._add_text
        parser.SkippedEntityHandler = parser.ExternalEntityRefHandler = self._mark_malformed

    def feed(self, block: bytes) -> int | None:
        """Return the index in `block` of an error inside a record. An empty block is the end."""
        try:
            self._parser.Parse(block, not block)
        except _UnclosedRecordError as error:
            return int(error.args[0]) - self.byte_count
        except expat.ExpatError as error:
            location = f"{self._name}:{error.lineno + self._line_offset}"
            if error.code == _AMPLIFICATION_ERROR:
                raise UserError(
                    f"{location}: XML entities expand to over the limit of 100 times the file's "
                    "size. Export the file without entity declarations."
                ) from error
            if not (self.record and block):
                raise UserError(
                    f"{location}: not well-formed XML: {expat.ErrorString(error.code)}. "
                    "Correct it there, or export the file again."
                ) from error
            return self._parser.ErrorByteIndex - self.byte_count
        self.byte_count += len(block)
        return None

    def _start_tag(self, name: str, attributes: dict[str, str]) -> None:
        tag, stack = name.rpartition(":")[2], self._stack
        element = Element(tag, attributes, self._parser.CurrentLineNumber + self._line_offset)
        if self.record:
            if name == self.record_name:
                raise _UnclosedRecordError(self._parser.CurrentByteIndex)
            stack[-1].content.append(element)
            self._element_count += 1
            if self._element_count > _MAX_RECORD_ELEMENTS:
                self._check_limit(
                    "elements in one record", self._element_count, _MAX_RECORD_ELEMENTS
                )
        else:
            element.parent = stack[-1] if stack else None
            if tag in self._tags:
                self.record, self.record_name = element, name
                self._character_count = self._element_count = 0
            else:
                self._ancestor_names.append(name)
        stack.append(element)
        if len(stack) > _MAX_DEPTH:
            self._check_limit("nesting levels", len(stack), _MAX_DEPTH)

    def _end_tag(self, _name: str) -> None:
        element = self._stack.pop()
        if element is self.record:
            self.completed.append(element)
            self.record = None
        elif not self.record:
            self._ancestor_names.pop()

    def _add_text(self, text: str) -> None:
        if self.record:
            self._stack[-1].content.append(text)
            self._character_count += len(text)
            if self._character_count > _MAX_RECORD_CHARACTERS:
                count = self._character_count
                self._check_limit("characters in one record", count, _MAX_RECORD_CHARACTERS)

    def _mark_malformed(self, *_entity: object) -> int:
        if self.record:
            self.record.is_malformed = True
        return 1

    def _check_limit(self, quantity: str, value: int, limit: int) -> None:
        location = f"{self._name}:{(self.record or self._stack[-1]).line}"
        check_limit(location, f"the number of XML {quantity}", value, limit, "Simplify it there.")


def iter_records(name: str, text: TextIO, tags: Collection[str]) -> Iterator[Element]:
    """Yield each element of `text` with one of `tags`. Text outside them is not kept in memory."""
    parser, line = _RecordParser(name, tags), 1
    is_skipping = False  # from an error to the end of its record
    for block in _read_blocks(text):
        position = 0
        while position < len(block):
            if is_skipping:
                tag = re.escape(parser.record_name.encode())
                boundary = re.compile(rb"</%s\s*>|(?=<%s[\s>])" % (tag, tag)).search(
                    block, position
                )
                if not boundary:
                    break
                position, is_skipping = boundary.end(), False
                parser.restart_at(line + block.count(b"\n", 0, position))
            elif (error_index := parser.feed(block[position:])) is None:
                break
            else:
                # Expat reports a mismatched end tag at its name, after the "</".
                position, is_skipping = position + max(0, error_index - 2), True
        line += block.count(b"\n")
        yield from parser.completed
        parser.completed.clear()
    if is_skipping:
        raise UserError(f"{name}:{line}: not well-formed XML: the last record has no end tag.")
    parser.feed(b"")
    yield from parser.completed


def _read_blocks(text: TextIO) -> Iterator[bytes]:
    """UTF-8 blocks that end between tags, unless a tag is longer than a block."""
    pending = text.read(BLOCK_CHARACTERS).removeprefix("\ufeff")
    # Blank lines before the declaration are common, and are an error to Expat.
    pending = re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", pending)
    while block := text.read(BLOCK_CHARACTERS):
        tag_end = block.find(">") + 1
        yield (pending + block[:tag_end]).encode()
        pending = block[tag_end:]
    yield pending.encode()
