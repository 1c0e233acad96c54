"""gettext's .po and .mo files. A message with plural forms gives two entries.

Babel and polib both fail a whole file on one bad line, and leave octal escapes undecoded.
"""

import gettext
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pipeline.corpus.formats.base import CatalogEntry, ReadOptions
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.limits import check_segment_length
from pipeline.corpus.lines import DECODE_ERRORS, iter_lines
from pipeline.corpus.reasons import Reason
from pipeline.corpus.settings import is_known_encoding
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

_PO_LINE = re.compile(
    r'(msgctxt|msgid_plural|msgid|msgstr(?:\[\d{1,2}\])?)?\s*"((?:[^"\\]++|\\.)*+)"\s*(?:#.*)?'
)
_ESCAPE = re.compile(r"((?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})+)|\\(.)")
_ESCAPED_CHARACTERS = dict(zip("ntrabfv\"\\'?", "\n\t\r\a\b\f\v\"\\'?", strict=True))
_MO_BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}
# Messages in whose msgstr GNOME and KDE translators put their names or a setting.
_METADATA = re.compile(
    r"[Tt]ranslators?[-_ ][Cc]redits$|(_: )?(NAME|EMAIL|ROLES|CREDIT)[ _](OF|FOR)[ _]TRANSLATORS"
    r"|Your (names|emails)$|default:(LTR|mm)$|calendar:(MY|week_start:\d)$"
)


@dataclass
class _Message:
    line: int  # of its msgid; in a .mo file, its index from 1
    # By keyword, such as msgid or msgstr[0]: the strings to concatenate.
    fields: dict[str, list[str]] = field(default_factory=dict)
    is_fuzzy: bool = False
    is_malformed: bool = False

    def get_field(self, keyword: str) -> str:
        return "".join(self.fields.get(keyword, ()))

    def has_translation_field(self) -> bool:
        return "msgstr" in self.fields or "msgstr[0]" in self.fields


def read_po_entries(file: InputFile, options: ReadOptions) -> Iterator[CatalogEntry]:
    return _create_entries(_parse_po(options.name, iter_lines(file, options)), options)


def read_mo_entries(file: InputFile, options: ReadOptions) -> Iterator[CatalogEntry]:
    return _create_entries(_parse_mo(file, options), options)


def _parse_po(corpus_name: str, lines: Iterable[str]) -> Iterator[_Message]:
    message, strings, is_fuzzy, encoding = None, list[str](), False, "utf-8"
    follows_blank_line = False
    for line_number, raw_line in enumerate(lines, 1):
        line = raw_line.strip()
        if not line:
            follows_blank_line = True
            continue
        if line[0] == "#":
            if line.startswith(("#,", "#=")):
                is_fuzzy |= "fuzzy" in line
            elif line.startswith("#~"):  # the flags were those of an obsolete entry
                is_fuzzy = False
                if line.startswith("#~ msgid "):
                    add_note(f"{corpus_name}: obsolete gettext messages (`#~`) are not records.")
            continue
        match = _PO_LINE.fullmatch(line)
        keyword = match[1] if match else line.split()[0]
        is_detached, follows_blank_line = follows_blank_line, False
        if (
            message is None
            or (keyword in ("msgctxt", "msgid") and message.fields.keys() != {"msgctxt"})
            # A syntax error after a complete message is not part of that message.
            or (
                is_detached
                and message.has_translation_field()
                and (not match or keyword in message.fields)
            )
        ):
            if message:
                if not message.get_field("msgid"):
                    encoding = _find_charset(message.get_field("msgstr"))
                yield message
            message, is_fuzzy = _Message(line_number, is_fuzzy=is_fuzzy), False
        if keyword == "msgid":
            message.line = line_number
        if not match or keyword in message.fields:
            message.is_malformed = True
        if keyword:
            strings = message.fields.setdefault(keyword, [])
        strings.append(_decode_escapes(match[2], encoding) if match else line)
    if message:
        yield message


def _decode_escapes(text: str, encoding: str) -> str:
    """Octal and hexadecimal escapes are bytes in the catalog's encoding."""

    def decode_match(match: re.Match[str]) -> str:
        if not match[1]:
            return _ESCAPED_CHARACTERS.get(match[2], match[0])
        codes = match[1].split("\\")[1:]
        raw = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes)
        return raw.decode(encoding, DECODE_ERRORS)

    return _ESCAPE.sub(decode_match, text) if "\\" in text else text


def _find_charset(header: str) -> str:
    match = re.search(r"charset=([\w-]+)", header)
    return match[1] if match and is_known_encoding(match[1]) else "utf-8"


def _parse_mo(file: InputFile, options: ReadOptions) -> Iterator[_Message]:
    with file.open() as stream:
        content = stream.read()

    def read_string(table_offset: int, index: int) -> bytes:
        length, offset = struct.unpack_from(f"{order}2I", content, table_offset + 8 * index)
        if offset + length > len(content):
            raise struct.error(f"string {index + 1} ends beyond the file")
        # Entries may overlap, so their total length is not bounded by the file's.
        file.budget.add_unpacked_bytes(file.name, length)
        return content[offset : offset + length]

    try:
        if (order := _MO_BYTE_ORDERS.get(content[:4])) is None:
            raise struct.error("no .mo signature")
        entry_count, *table_offsets = struct.unpack_from(f"{order}3I", content, 8)
        encoding = options.corpus.encoding or "utf-8"
        for index in range(entry_count):
            raw_id, raw_forms = (read_string(offset, index) for offset in table_offsets)
            if not raw_id:
                encoding = options.corpus.encoding or _find_charset(raw_forms.decode("latin-1"))
            context, _, ids = raw_id.decode(encoding, DECODE_ERRORS).rpartition("\x04")
            singular, is_plural, plural = ids.partition("\0")
            translation = raw_forms.decode(encoding, DECODE_ERRORS)
            check_segment_length(f"{file.name}:{index + 1}", max(len(ids), len(translation)))
            fields = {"msgctxt": [context], "msgid": [singular], "msgstr": [translation]}
            if is_plural:
                forms = enumerate(translation.split("\0", 99))
                fields |= {"msgid_plural": [plural]} | {
                    f"msgstr[{form_index}]": [form] for form_index, form in forms
                }
            yield _Message(index + 1, fields)
    except struct.error as error:
        raise UserError(f"{file.name} cannot be read ({error}). Compile it again.") from error


def _create_entries(messages: Iterable[_Message], options: ReadOptions) -> Iterator[CatalogEntry]:
    source_tag = target_tag = None
    form_indices = 0, 1
    for message in messages:
        singular, context = message.get_field("msgid"), message.get_field("msgctxt")
        if "msgid" in message.fields and not singular and not context:
            header = message.get_field("msgstr")
            source_tag = _find_header_value(header, "X-Source-Language")
            target_tag = _find_header_value(header, "Language")
            if target_tag == "ll_CC":  # the placeholder in gettext's manual
                target_tag = None
            form_indices = _find_form_indices(header)
            continue
        pairs = [(singular, message.get_field("msgstr") or message.get_field("msgstr[0]"))]
        if "msgid_plural" in message.fields:
            last_index = sum(keyword.startswith("msgstr[") for keyword in message.fields) - 1
            forms = [
                message.get_field(f"msgstr[{min(form_index, last_index)}]")
                for form_index in form_indices
            ]
            pairs = [(singular, forms[0]), (message.get_field("msgid_plural"), forms[1])]
            if last_index > 1:
                add_note(
                    f"{options.name}: of a message's plural forms, those for 1 and 5 are read."
                )
        for index, (src, tgt) in enumerate(pairs):
            reason = _find_reason(message, context, src, tgt)
            yield CatalogEntry(
                message.line, src, tgt, reason, source_tag, target_tag, context, str(index)
            )


def _find_reason(message: _Message, context: str, src: str, tgt: str) -> Reason | None:
    if message.is_malformed or "msgid" not in message.fields or not message.has_translation_field():
        return Reason.MALFORMED
    if not tgt:
        return Reason.UNTRANSLATED
    if message.is_fuzzy:
        return Reason.FUZZY
    return Reason.NOT_TEXT if _METADATA.match(src) or _METADATA.match(context) else None


def _find_header_value(header: str, name: str) -> str | None:
    match = re.search(rf"^{name}:[ \t]*(\S.*)", header, re.MULTILINE | re.IGNORECASE)
    return match[1].strip() if match else None


def _find_form_indices(header: str) -> tuple[int, int]:
    """The plural forms for 1 and for 5. Without a valid rule, gettext uses the first two."""
    match = re.search(r"\bplural\s*=([^;\n]+)", header)
    try:
        select_form = gettext.c2py(match[1] if match else "n != 1")
        return select_form(1), select_form(5)
    except ValueError, ZeroDivisionError:
        return 0, 1
