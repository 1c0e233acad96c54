"""The reasons for which a record is dropped, and their assignment to rows."""

from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.storage.columns import Column, Mask, replace_rows, set_columns


class Reason(StrEnum):
    """In order of precedence: a record keeps the first reason that applies."""

    OUTSIDE_ROWS = "outside_rows"
    HEADER = "header"
    MALFORMED = "malformed"
    MISSING_COLUMN = "missing_column"
    OTHER_LANGUAGE = "other_language"
    UNTRANSLATED = "untranslated"
    FUZZY = "fuzzy"
    NOT_TEXT = "not_text"
    BAD_ENCODING = "bad_encoding"
    LEAK = "leak"
    EMPTY = "empty"
    COPY = "copy"
    NON_LETTERS = "non_letters"
    LONG_WORD = "long_word"
    WRONG_SCRIPT = "wrong_script"
    LENGTH_RATIO = "length_ratio"
    WRONG_LANGUAGE = "wrong_language"
    DUPLICATE = "duplicate"
    MISALIGNED = "misaligned"
    TOO_LONG = "too_long"


REASON_DESCRIPTIONS = {
    Reason.OUTSIDE_ROWS: "not within the corpus's `rows`",
    Reason.HEADER: "a header row, or a title above one",
    Reason.MALFORMED: "invalid JSON, XML or PO syntax, an unclosed quote, or an extra cell",
    Reason.MISSING_COLUMN: "the row lacks the source or the target column",
    Reason.OTHER_LANGUAGE: "the file declares another language for it",
    Reason.UNTRANSLATED: "the file has no translation for it",
    Reason.FUZZY: "the file marks its translation as needing review",
    Reason.NOT_TEXT: "a formatted number, a cell error, a message key or translators' credits",
    Reason.BAD_ENCODING: "contains undecodable bytes, or mojibake",
    Reason.LEAK: "its source or its target is held out for validation or testing",
    Reason.EMPTY: "one side has no text",
    Reason.COPY: "the target repeats the source",
    Reason.NON_LETTERS: "one side is mostly digits and symbols",
    Reason.LONG_WORD: "has a word longer than `clean.max_word_length`",
    Reason.WRONG_SCRIPT: "one side is not in its language's script",
    Reason.LENGTH_RATIO: "one side is far longer than the other",
    Reason.WRONG_LANGUAGE: "one side is identified as another language",
    Reason.DUPLICATE: "the same pair occurs earlier",
    Reason.MISALIGNED: "the words of the two sides do not correspond",
    Reason.TOO_LONG: "over a limit in `lengths`",
}


def fill_reason(reasons: Column, row_mask: Mask, reason: Reason) -> Column:
    """Return `reasons` with `reason` set on the rows in `row_mask` that have none."""
    return pc.coalesce(reasons, pc.if_else(row_mask, reason.value, None))


def drop_records(
    records: pa.Table, row_mask: Mask, reason: Reason, same_as: Column | None = None
) -> pa.Table:
    """Mark the rows in `row_mask` as dropped. `same_as` has the address that each one repeats."""
    return set_columns(
        records,
        fate=pc.if_else(row_mask, "dropped", records["fate"]),
        reason=fill_reason(records["reason"], row_mask, reason),
        same_as=records["same_as"]
        if same_as is None
        else replace_rows(records["same_as"], row_mask, same_as),
    )
