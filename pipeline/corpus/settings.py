"""The `corpora` and `split` sections of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from pipeline.config.sections import (
    Auto,
    CaseInsensitive,
    EntryName,
    NonNegativeInt,
    PositiveInt,
    Seed,
    SettingsSection,
)

_Format = Literal[
    "tsv", "csv", "xlsx", "aligned", "json", "jsonl", "parquet",
    "tmx", "xliff", "po", "mo", "wmt", "sgml",
]  # fmt: skip


def is_known_encoding(encoding: str) -> bool:
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        return False
    return True


class CorpusSettings(SettingsSection):
    files: list[str]
    use: Annotated[Literal["split", "train", "valid", "test"], CaseInsensitive] = "split"
    format: Annotated[_Format, CaseInsensitive] | None = None
    encoding: str | None = None
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]{1,8}$')] | None = None
    quoted: bool | None = None
    rows: list[PositiveInt] | None = None
    columns: list[PositiveInt | str] | None = None

    @field_validator("files")
    @classmethod
    def _validate_files(cls, files: list[str]) -> list[str]:
        # dvc.yaml can only name the first and the last, so an edit to a third would be missed.
        if len(files) not in (1, 2) or not all(files):
            raise ValueError("give one file, or two aligned files. For more, name their directory.")
        if len(set(files)) < len(files):
            raise ValueError("names the same file twice. Give the source file, then the target.")
        return files

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        if encoding and not is_known_encoding(encoding):
            raise ValueError(f"{encoding!r} is unknown. Try utf-8, utf-16 or cp1252.")
        return encoding

    @field_validator("separator")
    @classmethod
    def _parse_tab_alias(cls, separator: str | None) -> str | None:
        return "\t" if separator in ("\\t", "tab") else separator

    @field_validator("rows")
    @classmethod
    def _validate_rows(cls, rows: list[int] | None) -> list[int] | None:
        if rows is not None and (len(rows) != 2 or rows[0] > rows[1]):
            raise ValueError("write [first, last], counting from 1.")
        return rows

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: list[int | str] | None) -> list[int | str] | None:
        if columns is not None and (len(columns) != 2 or columns[0] == columns[1]):
            raise ValueError("write [source, target]: two different names, or numbers from 1.")
        return columns


CorporaSettings = dict[EntryName, CorpusSettings]


class SplitSettings(SettingsSection):
    valid: Auto | NonNegativeInt = "auto"
    test: Auto | NonNegativeInt = "auto"
    seed: Seed = 1
