"""List the files of a corpus, through directories, archives and compression.

No entry is extracted under its stored name, so no archive can write outside a directory.
"""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pipeline.corpus.limits import MAX_ARCHIVE_DEPTH, MAX_EXPANSION, ReadBudget, check_limit
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

type _Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeDecodeError,  # in a zip entry's name
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_READ_AHEAD_BYTES = 256 << 10  # more than any decompressor buffers
_MAX_OPEN_ZIPS = 8
_MAX_NAMES_IN_NOTE = 50


@dataclass(eq=False)
class InputFile:
    """A file on disk or in an archive. `open` decompresses it, and counts it against `budget`."""

    name: str  # as the ledger and messages show it
    open_packed: _Opener
    budget: ReadBudget
    path: Path | None = None  # None inside an archive
    _counted_bytes: int = 0

    def __post_init__(self) -> None:
        self.name = _escape_invalid_bytes(self.name)

    @cached_property
    def _decompressor(self) -> Callable[[IO[bytes]], Any] | None:
        return _DECOMPRESSORS.get(PurePosixPath(self.name).suffix.lower())

    @cached_property
    def unpacked_name(self) -> PurePosixPath:
        path = PurePosixPath(self.name)
        if not self._decompressor:
            return path
        return path.with_suffix(".tar" if path.suffix.lower() == ".tgz" else "")

    @property
    def suffix(self) -> str:
        return self.unpacked_name.suffix.lower()

    @property
    def plain_path(self) -> Path | None:
        """The path, if the content is on disk uncompressed."""
        return None if self._decompressor else self.path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _report_read_errors(self.name), self.open_packed() as packed:
            if not self._decompressor:
                yield packed
                return
            with self._decompressor(packed) as stream:
                yield io.BufferedReader(_CountingReader(stream, self._count_bytes))

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        with self.open() as stream:
            if self.plain_path:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy

    def read_head(self, byte_count: int) -> bytes:
        with self.open() as stream:
            return stream.read(byte_count)

    def check_expansion(self) -> None:
        """Decompress for as long as the ratio exceeds MAX_EXPANSION, to reject a bomb unparsed."""
        if not self._decompressor:
            return
        with _report_read_errors(self.name), self.open_packed() as packed:
            stream, unpacked_bytes = self._decompressor(packed), 0
            while unpacked_bytes > MAX_EXPANSION * (packed.tell() - _READ_AHEAD_BYTES):
                if not (block := stream.read(1 << 18)):
                    break
                self._count_bytes(unpacked_bytes := unpacked_bytes + len(block))

    def _count_bytes(self, position: int) -> None:
        """Count each decompressed byte once, however often the file is opened."""
        if position > self._counted_bytes:
            self.budget.add_unpacked_bytes(self.name, position - self._counted_bytes)
            self._counted_bytes = position


class _CountingReader(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read, self._position = stream, on_read, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._stream.readinto(buffer)
        self._position += byte_count
        self._on_read(self._position)
        return byte_count


@contextmanager
def _report_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        is_system_error = isinstance(error, OSError) and error.errno
        hint = "" if is_system_error else " If it is truncated or corrupt, copy it again."
        raise UserError(f"{name} cannot be read ({error}).{hint}") from error


def note_skipped(cause: str, names: Sequence[str]) -> None:
    """Add a note that the files in `names`, if any, were not read because of `cause`."""
    if names:
        omitted_count = len(names) - _MAX_NAMES_IN_NOTE
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        listed_names = _escape_invalid_bytes(", ".join(names[:_MAX_NAMES_IN_NOTE]))
        add_note(f"Not read ({cause}): {listed_names}{suffix}.")


def _escape_invalid_bytes(name: str) -> str:
    """A file name need not be UTF-8, but the ledger and the notes must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def list_files(paths: Sequence[Path]) -> Iterator[list[InputFile]]:
    """Yield the files under `paths` in name order. They can be opened until the context exits."""
    with ExitStack() as stack:
        lister = _FileLister(stack)
        disk_paths = [file_path for path in paths for file_path in lister.walk_directory(path)]
        budget = ReadBudget(sum(path.stat().st_size for path in disk_paths))
        budget.add_files(paths[0].as_posix(), len(disk_paths))
        files = [
            file
            for path in disk_paths
            for file in lister.expand_archive(
                InputFile(path.as_posix(), partial(_open_binary, path), budget, path), depth=0
            )
        ]
        # DVC ignores bytecode, so it must not change this stage's output.
        note_skipped("hidden", [name for name in lister.hidden_names if "__pycache__" not in name])
        yield files


class _FileLister:
    """Reopens archives on demand, so that the number of open descriptors stays constant."""

    def __init__(self, stack: ExitStack) -> None:
        self.hidden_names: list[str] = []
        self._scratch_directory = stack.enter_context(tempfile.TemporaryDirectory())
        # An evicted ZipFile keeps its descriptor until its last open entry is closed.
        self._open_zip = lru_cache(_MAX_OPEN_ZIPS)(zipfile.ZipFile)
        stack.callback(self._open_zip.cache_clear)

    def walk_directory(self, path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
            return
        for child in sorted(path.iterdir(), key=lambda child: child.name):
            if _is_hidden(child.name):
                self.hidden_names.append(child.as_posix())
            elif child.is_dir() and child.is_symlink():
                raise UserError(
                    f"{child} links to a directory, which DVC would not track. Name that "
                    "directory as a corpus."
                )
            elif child.exists() and not (child.is_dir() or child.is_file()):
                raise UserError(f"{child} is a pipe, socket or device. Move it out of {path}.")
            else:
                yield from self.walk_directory(child)

    def expand_archive(self, file: InputFile, depth: int) -> Iterator[InputFile]:
        file.check_expansion()
        # `tar` is also a language code. A tar header contains NUL bytes, and text does not.
        is_tar = file.suffix == ".tar" and b"\0" in file.read_head(tarfile.BLOCKSIZE)
        if not is_tar and file.suffix != ".zip":
            yield file
            return
        check_limit(
            file.name, "archive nesting", depth + 1, MAX_ARCHIVE_DEPTH, "Unpack the outer archives."
        )
        with _report_read_errors(file.name):
            path = file.plain_path or self._copy_to_disk(file)
            entries = list(_list_tar(file, path) if is_tar else self._list_zip(file, path))
        for entry_name, open_entry in sorted(entries, key=lambda entry: entry[0]):
            name = f"{file.name}/{PurePosixPath(entry_name)}"
            if any(map(_is_hidden, PurePosixPath(entry_name).parts)):
                self.hidden_names.append(name)
            else:
                yield from self.expand_archive(InputFile(name, open_entry, file.budget), depth + 1)

    def _copy_to_disk(self, file: InputFile) -> Path:
        with (
            file.open() as stream,
            tempfile.NamedTemporaryFile(dir=self._scratch_directory, delete=False) as copy,
        ):
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    def _list_zip(self, file: InputFile, path: Path) -> Iterator[tuple[str, _Opener]]:
        entries = self._open_zip(path).infolist()
        file.budget.add_files(file.name, len(entries))
        file.budget.add_unpacked_bytes(file.name, sum(entry.file_size for entry in entries))
        for entry in entries:
            if entry.flag_bits & 1:
                raise UserError(f"{file.name} has a password. Unpack it, and name the directory.")
            if not entry.is_dir():
                yield entry.filename, partial(self._open_zip_entry, path, entry)

    def _open_zip_entry(self, path: Path, entry: zipfile.ZipInfo) -> IO[bytes]:
        return self._open_zip(path).open(entry)


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _list_tar(file: InputFile, path: Path) -> Iterator[tuple[str, _Opener]]:
    with path.open("rb") as stream:
        archive = tarfile.TarFile(fileobj=stream)
        for entry in archive:
            file.budget.add_files(file.name, 1)
            if entry.issparse():
                file.budget.add_unpacked_bytes(file.name, entry.size)
            if entry.isfile():
                yield entry.name, partial(_open_tar_entry, path, entry)
            elif not entry.isdir():
                note_skipped("a link or a device", [f"{file.name}/{entry.name}"])
        # tarfile treats truncation inside a header as the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("unexpected end of data")


@contextmanager
def _open_tar_entry(path: Path, entry: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with tarfile.TarFile(path) as archive:
        stream = archive.extractfile(entry)
        assert stream  # only regular files are listed
        yield stream


def _is_hidden(name: str) -> bool:
    return name != ".." and name.startswith((".", "__MACOSX", "__pycache__", "~$"))
