"""FILE:LINE locations: the abbreviations that the audit prints, and their lookup for `why`."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path, PurePosixPath

import pyarrow.compute as pc

from pipeline.storage import partitions
from pipeline.storage.files import Json


def read_file_names(directory: Path) -> dict[str, list[str]]:
    """The distinct values of the `file` column in each partition of `directory`."""
    return {
        name: pc.unique(partitions.read_table(directory / name, ["file"])["file"]).to_pylist()
        for name in partitions.list_names(directory)
    }


def match_files(query: str, files: Iterable[str]) -> list[str]:
    """The files at the path `query`, else those that end with it, else those inside it.

    The last case is for an archive or a workbook, whose members and sheets extend its path.
    """
    query = _normalize_path(query)
    query_path = _get_absolute_path(query)
    paths = {file: _get_absolute_path(file) for file in files}
    member_pattern = f"/{query.removeprefix('./').lstrip('/')}/"
    return (
        [file for file, path in paths.items() if path == query_path]
        or [file for file in paths if _normalize_path(file).endswith(f"/{query}")]
        or [
            file for file, path in paths.items() if _has_extension(query) and member_pattern in path
        ]
    )


def abbreviate_files(files_by_partition: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Each file's path below its corpus's common directory, extended until it is unambiguous.

    `match_files` maps each abbreviation back to its file. None equals a corpus name, since `why`
    would read that as CORPUS:N.
    """
    files_by_corpus: dict[str, set[str]] = {}
    for name, files in files_by_partition.items():
        files_by_corpus.setdefault(partitions.get_corpus_name(name).lower(), set()).update(files)
    suffix_counts = Counter(
        _normalize_path(suffix)
        for file in set[str]().union(*files_by_corpus.values())
        for suffix in _list_suffixes(file)
    )
    abbreviations = {}
    for corpus_files in files_by_corpus.values():
        levels = zip(*(PurePosixPath(file).parent.parts for file in corpus_files), strict=False)
        common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        for file in corpus_files:
            suffixes = _list_suffixes(file)
            # A name without an extension may be a sheet, which needs its workbook's name.
            max_depth = len(suffixes) - (1 if _has_extension(file) else 2)
            unambiguous_suffixes = (
                suffix
                for suffix in reversed(suffixes[: min(common_depth, max_depth) + 1])
                if suffix_counts[_normalize_path(suffix)] == 1
                and suffix.lower() not in files_by_corpus
            )
            full_path = f"./{file}" if file.lower() in files_by_corpus else file
            abbreviations[file] = next(unambiguous_suffixes, full_path)
    return abbreviations


def format_location(record: Json) -> str:
    """Return FILE:LINE."""
    return f"{record['file']}:{record['file_line']}"


def format_address(record: Json) -> str:
    """Return CORPUS:N. The column `line` holds N, the record's number in its corpus."""
    return f"{record['corpus']}:{record['line']}"


def _list_suffixes(file: str) -> list[str]:
    """The trailing parts of a path, longest first."""
    parts = PurePosixPath(file).parts
    return [str(PurePosixPath(*parts[start:])) for start in range(len(parts))]


def _has_extension(path: str) -> bool:
    return any(map(str.isalpha, PurePosixPath(path).suffix))


def _get_absolute_path(path: str) -> str:
    return _normalize_path(os.path.abspath(_normalize_path(path)))


def _normalize_path(path: str) -> str:
    """Ignore Windows' separator and macOS's decomposed file names."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")
