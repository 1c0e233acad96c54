"""Find the source and target columns of a table, and its header row if it has one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from pipeline.corpus.formats.base import NotACorpusError, ReadOptions
from pipeline.corpus.language_tags import find_side, match_language, parse_label
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

SAMPLE_ROW_COUNT = 200
HEADER_SEARCH_ROWS = 20
_MAX_TITLE_CHARACTERS = 60
_TEXT = r"(text|string|sentence|segment|term)"
_ROLES = (
    re.compile(rf"(source|src|original|input|msgid)[\W_]?{_TEXT}?"),
    re.compile(rf"(target|tgt|trg|translation|translated|reference|output|msgstr)[\W_]?{_TEXT}?"),
)
_FILLER_WORD = re.compile(
    r"(?<![^\W_])(lang|language|source|target|src|tgt)(?![^\W_])"
    rf"|({_TEXT}s?|words?|phrases?|translations?)(?![^\W_])"
)
_LANGUAGE_COLUMNS = (
    re.compile(r"(source|src)[\W_]?(lang(uage)?|locale)([\W_]?code)?"),
    re.compile(r"(target|tgt|trg)[\W_]?(lang(uage)?|locale)([\W_]?code)?"),
)
# Titles of a column of row numbers, and also the codes of Indonesian and Norwegian.
_IDENTIFIER_TITLES = ("id", "no", "no.")
# Numbers, dates, addresses, and keys such as menu.file.open, saveAs or seg_001.
_NOT_PROSE = re.compile(
    r"[\W\d_]*|(https?://|www\.)\S+|[A-Za-z]+[-#:]?\d[\w:.-]*|[A-Za-z0-9]+([._][A-Za-z0-9]+)+"
    r"|[a-z]+([A-Z][a-z0-9]*)+|[0-9a-f-]{16,}"
)


# The columns in which each row states its source language, if it does, and its target language.
type LanguageColumns = tuple[int | None, int]


class Row(NamedTuple):
    file_line: int
    cells: list[str]
    error: Reason | None = None  # then `cells` contains only the raw line
    typed_columns: Sequence[int] = ()  # cells whose stored value is not the displayed text


@dataclass(frozen=True)
class Columns:
    """The layout of a table. `source` and `target` are column indices from 0."""

    source: int
    target: int
    header_row_count: int = 0  # the header, and any title above it
    languages: LanguageColumns | None = None
    header: list[str] | None = None
    max_width: int | None = None  # text in any further cell makes a row malformed

    @cached_property
    def min_width(self) -> int:
        return max(self.source, self.target, *filter(None, self.languages or ())) + 1

    @cached_property
    def swapped_header(self) -> list[str] | None:
        """The header of a concatenated file that has the source and target in the other order."""
        if not self.header or max(self.source, self.target) >= len(self.header):
            return None
        cells = list(self.header)
        cells[self.source], cells[self.target] = cells[self.target], cells[self.source]
        return None if cells == self.header else cells


def find_columns(name: str, rows: Sequence[Row], options: ReadOptions) -> Columns:
    """Find the layout of the table `name` from its first `rows`.

    The `columns` setting takes precedence, then a header, then the first two text columns.
    """
    requested = options.corpus.columns or []
    indices = [column - 1 for column in requested if isinstance(column, int)]
    cell_rows = [row.cells for row in rows]
    for row_count, cells in enumerate(cell_rows[:HEADER_SEARCH_ROWS], 1):
        named_columns = find_named_columns(name, cells, options, cell_rows[row_count:])
        if not named_columns:
            continue
        # A row such as `en,fr,cat,chat` states its languages, as others do, and is not a header.
        titles = _select_cells(cells, named_columns)
        repeated_rows = [
            row for row in cell_rows if _select_cells(row, named_columns) == titles and row != cells
        ]
        if len(repeated_rows) >= len(rows) / 2:
            continue
        if len(indices) == len(requested) and _follows_pairs(rows[:row_count], named_columns):
            if indices:
                break
            raise UserError(
                f"{name}:{rows[row_count - 1].file_line}: {titles} could be a header or a pair, as "
                f"text precedes it. Set {options.format_key('columns')} to these two names if it "
                "is a header, or to two numbers if it is a pair."
            )
        source, target = indices if len(indices) == 2 else named_columns
        return Columns(source, target, row_count, find_language_columns(cells), cells, len(cells))
    header_row_count = int(
        bool(rows) and cell_rows[0][:1] == ["sep="]
    )  # as Excel declares a separator
    source, target = indices if len(indices) == 2 else _guess_columns(name, cell_rows, options)
    return Columns(source, target, header_row_count)


def _follows_pairs(rows: Sequence[Row], columns: Sequence[int]) -> bool:
    """Whether the rows above the last are pairs, and not a title or a block of metadata."""
    pair_count = 0
    for row in rows[:-1]:
        cells = [cell.strip() for cell in _select_cells(row.cells, sorted(columns))]
        is_label = len(cells) == 2 and cells[0].endswith(":") and not cells[1].endswith(":")
        pair_count += len(cells) == 2 and all(map(_is_prose, cells)) and not is_label
    if not pair_count:
        return False
    follows_blank_row = not any(rows[-2].cells) or rows[-2].file_line < rows[-1].file_line - 1
    return not follows_blank_row


def _guess_columns(name: str, rows: Sequence[list[str]], options: ReadOptions) -> tuple[int, int]:
    filled_rows = [row for row in rows if sum(bool(cell.strip()) for cell in row) > 1]
    text_columns = _find_text_columns(filled_rows, options)
    first_row, key = filled_rows[0] if filled_rows else [], options.format_key("columns")
    titles = _select_cells(first_row, text_columns)
    if options.corpus.columns or _is_partial_header(titles, options.tags):
        raise UserError(
            f"{name} has no columns named {options.corpus.columns or list(options.tags)}; it "
            f"begins {[cell[:40] for cell in first_row[:10]]}. Correct `languages`, or set {key} "
            "to two names, or numbers from 1."
        )
    if max(map(len, filled_rows), default=2) == 2:
        return 0, 1
    if len(text_columns) < 2:
        raise NotACorpusError(f"{name} has no two columns of text. Set {key}.")
    add_note(
        f"{name}: reading columns {text_columns[0] + 1} and {text_columns[1] + 1}, as in "
        f"{[title[:40] for title in titles[:2]]}. If that is wrong, set {key}."
    )
    return text_columns[0], text_columns[1]


def _is_partial_header(cells: Sequence[str], tags: tuple[str, str]) -> bool:
    """Whether a row names other languages, or only one side among several columns."""
    side_count = sum(any(_rank_title(cell, tags, side) for side in (0, 1)) for cell in cells)
    if len(cells) != 2 and side_count:
        return True
    # Short words such as `No` and `est` are language codes too.
    labels = [
        _remove_filler_words(cell)
        for cell in cells
        if len(cell) > 3 or (len(cell) == 2 and not cell.istitle()) or find_side(cell, tags) == 0
    ]
    languages = {parse_label(label, tags) for label in labels} - {None}
    has_role = any(role.fullmatch(cell.strip().lower()) for role in _ROLES for cell in cells)
    return len(languages) + has_role > 1


def _select_cells(row: Sequence[str], columns: Sequence[int]) -> list[str]:
    return [row[column] for column in columns if column < len(row)]


def find_named_columns(
    name: str, row: Sequence[str], options: ReadOptions, sample: Sequence[Sequence[str]] = ()
) -> tuple[int, int] | None:
    """The source and target columns, if `row` is a header that names them above `sample`."""
    requested = options.corpus.columns or []
    titles = [cell.strip().strip('"').lower() for cell in row]
    if is_requested := any(isinstance(column, str) for column in requested):
        sources, targets = (
            [index for index, title in enumerate(titles) if title == column.strip().lower()]
            if isinstance(column, str)
            else [column - 1]
            for column in requested
        )
    else:
        sources, targets = (
            _find_side_columns(titles, sample, options.tags, side) for side in (0, 1)
        )
    if not sources or not targets or sources == targets:
        return None
    # A row such as `1,en,fr,cat,chat` states its languages, and is not a header.
    if not is_requested and any(title.isdigit() for title in titles):
        return None
    for columns in (sources, targets):
        if len(columns) > 1 and (is_requested or not requested):
            column_titles = [row[index] for index in columns[:10]]
            raise UserError(
                f"{name} has several columns for one language: {column_titles}. "
                f"Choose with {options.format_key('columns')}, or give the region in `languages`."
            )
    return sources[0], targets[0]


def _find_side_columns(
    titles: Sequence[str], sample: Sequence[Sequence[str]], tags: tuple[str, str], side: int
) -> list[int]:
    ranks = {
        index: rank
        for index, title in enumerate(titles)
        if (rank := _rank_title(title, tags, side))
    }
    for column in [column for column in ranks if titles[column] in _IDENTIFIER_TITLES]:
        cells = [row[column] for row in sample if column < len(row) and row[column].strip()]
        has_other_column = any(other != column for other in ranks)
        if has_other_column or sum(map(_is_prose, cells)) < len(cells) / 2:
            del ranks[column]
    best_rank = max(ranks.values(), default=0)
    return [column for column, rank in ranks.items() if rank == best_rank]


def _rank_title(title: str, tags: tuple[str, str], side: int) -> int:
    """0 if it does not name `side`, 1 for a role such as `Target`, and more for a language."""
    if len(title) > _MAX_TITLE_CHARACTERS:
        return 0
    title = title.strip().lower()
    label = _remove_filler_words(title)
    if match := match_language(label, tags, side):
        return 2 * match + (label == title)
    return int(bool(_ROLES[side].fullmatch(title)))


@lru_cache(maxsize=1024)
def _remove_filler_words(title: str) -> str:
    """The language in a title such as `text_fr`, `FrenchText` or `Target (fr-FR)`."""
    label = _FILLER_WORD.sub("", title.lower()).strip(" _[]/:.-")
    return label[1:-1] if label.startswith("(") and label.endswith(")") else label


def find_language_columns(row: Sequence[str]) -> LanguageColumns | None:
    """Return the columns of the header `row` that give each row's languages, if there are any."""
    sources, targets = (
        [index for index, cell in enumerate(row) if pattern.fullmatch(cell.strip().lower())]
        for pattern in _LANGUAGE_COLUMNS
    )
    # Alone, a source language is as likely to be that of the original document.
    return (min(sources, default=None), targets[0]) if targets else None


def _is_prose(cell: str) -> bool:
    return not _NOT_PROSE.fullmatch(cell.strip()[:200])


def _find_text_columns(rows: Sequence[Sequence[str]], options: ReadOptions) -> list[int]:
    cells_by_column = defaultdict[int, list[str]](list)
    for row in rows:
        for column, cell in enumerate(row):
            if cell:
                cells_by_column[column].append(cell.strip())
    text_columns = []
    for column, cells in sorted(cells_by_column.items()):
        is_constant = len(cells) > 1 and len(set(cells)) == 1
        is_metadata = is_constant and (len(cells) > 9 or parse_label(cells[0], options.tags))
        if not is_metadata and sum(map(_is_prose, cells)) >= len(rows) / 2:
            text_columns.append(column)
    return text_columns
