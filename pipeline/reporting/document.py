"""The document model of a report. The same sections render in a terminal and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_MAX_TEXT_LENGTH = 300


@dataclass(frozen=True)
class Text:
    """Corpus text, in any script and direction. `lost` is the suffix that truncation removed."""

    kept: str
    lost: str = ""
    language: str = ""

    def truncate_text(self, max_length: int = _MAX_TEXT_LENGTH) -> Text:
        """Elide to about `max_length` characters, keeping those around the start of `lost`."""
        if not self.lost:
            return Text(_truncate_end(self.kept, max_length), "", self.language)
        half_length = max_length // 2
        kept = self.kept if len(self.kept) <= half_length else f"…{self.kept[-half_length:]}"
        return Text(kept, _truncate_end(self.lost, max_length - len(kept)), self.language)


class Verbatim(str):
    """A file name or a note that may quote one: never truncated, and never parsed for backticks."""

    __slots__ = ()


Cell = str | int | Text


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    collapsed_rows: Sequence[Sequence[Cell]] = ()  # expandable on a page; omitted in a terminal

    @property
    def text_column_count(self) -> int:
        return sum(isinstance(cell, Text) for row in self.rows[:1] for cell in row)

    @property
    def numeric_column_mask(self) -> list[bool]:
        return [
            all(_is_numeric(row[index]) for row in self.rows) for index in range(len(self.columns))
        ]


@dataclass(frozen=True)
class Chart:
    svg: bytes
    caption: str


@dataclass(frozen=True)
class Heatmap:
    """A [row, column] matrix of weights, rendered by the browser, whose fonts cover any script."""

    columns: Sequence[str]
    rows: Sequence[str]
    weights: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    heatmaps: Sequence[Heatmap] = ()


@dataclass(frozen=True)
class Document:
    title: str
    findings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    links: dict[str, str] = field(default_factory=dict)


def format_percent(part: float, total: float = 1) -> str:
    """Format `part / total`. Never round a nonzero value to 0.0%, or a partial one to 100.0%."""
    value = 100 * part / total if total else 0
    if 0 < value < 0.1:
        return f"{value:.1g}%" if value >= 0.001 else "0.001%"
    return f"{min(value, 99.9) if value < 100 else value:.1f}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_setting(value: object) -> str:
    """Format `value` in the YAML syntax of params.yaml."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_setting, value))}]"
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )


def _is_numeric(cell: Cell) -> bool:
    return isinstance(cell, int) or (type(cell) is str and cell[:1] in "+-0123456789")


def _truncate_end(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}…"
