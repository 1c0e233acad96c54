"""Notes on a stage's automatic decisions. They are printed, and stored for the audit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from pipeline.escaping import escape_control_characters
from pipeline.storage.files import read_json, write_json

_FILE_NAME = "_notes.json"  # Parquet readers skip names with a leading underscore
_notes: list[str] = []


def add_note(text: str) -> None:
    """Print and record `text`, unless it is already recorded."""
    if text not in _notes:
        print(escape_control_characters(text))
        _notes.append(text)


def call_capturing_notes[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> tuple[Result, list[str]]:
    """Return `function(item)` and the notes that it added, for the main process to print."""
    initial_count = len(_notes)
    with redirect_stdout(None):
        result = function(item)
    captured, _notes[initial_count:] = _notes[initial_count:], []
    return result, captured


@contextmanager
def collect_notes(directory: Path, input_directories: Iterable[Path] = ()) -> Iterator[None]:
    """Write to `directory` the notes of `input_directories`, and those added in this block."""
    _notes[:] = [text for path in input_directories for text in read_notes(path)]
    inherited_count = len(_notes)
    yield
    write_json(
        directory / _FILE_NAME,
        {"notes": _notes[:inherited_count] + sorted(_notes[inherited_count:])},
    )


def read_notes(directory: Path) -> list[str]:
    notes: list[str] = read_json(directory / _FILE_NAME)["notes"]
    return notes
