"""Platform-independent text, JSON and CSV files, atomic directory writes, and checksums."""

import csv
import glob
import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from pipeline.errors import UserError
from pipeline.storage.outputs import is_cached_output, refuse_user_files, write_journal

Json = dict[str, Any]
CHECKSUMS_FILE = "_checksums.json"  # Parquet readers skip names with a leading underscore
# Called before a temporary directory is renamed. If one raises, the directory is discarded.
pre_rename_checks: list[Callable[[], None]] = []


def flatten_keys(tree: Mapping[str, object], prefix: str = "") -> Json:
    """Return the leaf values of `tree` by dotted key, each starting with `prefix`."""
    flattened: Json = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flattened |= (
            flatten_keys(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        )
    return flattened


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, which is renamed to `directory` if the block succeeds.

    It replaces an empty directory, or a stage's earlier output, and never a user's file.
    """
    final_path = directory.absolute()
    for stale_path in final_path.parent.glob(f".{glob.escape(final_path.name)}.{'?' * 32}.draft"):
        shutil.rmtree(stale_path, ignore_errors=True)
    # A unique name, since the workers of a killed run may still be writing to theirs.
    temporary_path = final_path.with_name(f".{final_path.name}.{os.urandom(16).hex()}.draft")
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        for check in pre_rename_checks:
            check()
        if is_cached_output(directory):
            refuse_user_files([directory])
            write_journal(directory, temporary_path)
            shutil.rmtree(final_path, ignore_errors=True)
        if final_path.exists():
            final_path.rmdir()
        temporary_path.rename(final_path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def require_path(path: Path) -> Path:
    """Return `path`, a stage's output, or raise UserError if it does not exist."""
    if not path.exists():
        raise UserError(f"{path} is missing. Run `dvc repro` in the workspace to create it.")
    return path


def read_json(path: Path) -> Json:
    try:
        content: Json = json.loads(require_path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is corrupt ({error}). Restore or regenerate it.") from error
    return content


def read_versioned_json(path: Path, max_version: int) -> Json:
    """Read the JSON at `path`. Raise UserError unless `format_version` is 1 to `max_version`."""
    content = read_json(path)
    version = content.get("format_version")
    if version not in range(1, max_version + 1):
        raise UserError(
            f"{path} has format version {version}, and this pairloom reads up to {max_version}. "
            "Upgrade pairloom."
        )
    return content


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def write_checksums(directory: Path, files: Iterable[Path]) -> None:
    """Record the checksum of each of `files` in the CHECKSUMS_FILE of `directory`."""
    write_json(
        directory / CHECKSUMS_FILE, {path.name: compute_checksum(path) for path in sorted(files)}
    )


def verify_checksums(directory: Path, hint: str) -> None:
    """Raise UserError if a file in `directory` is missing, modified, or an unlisted Parquet file.

    `hint` is the remedy in the message. CHECKSUMS_FILE is optional in format version 1.
    """
    if not (directory / CHECKSUMS_FILE).exists():
        return
    checksums = read_json(directory / CHECKSUMS_FILE)
    for path in sorted(directory.glob("*.parquet")):
        if path.name not in checksums:
            raise UserError(f"{path} was not written with the other shards. Remove it.")
    for name, expected in checksums.items():
        if not (path := directory / name).is_file():
            raise UserError(f"{path} is missing. {hint}")
        if (actual := compute_checksum(path)) != expected:
            raise UserError(
                f"Checksum mismatch for {path}: expected {expected}, got {actual}. {hint}"
            )
