"""The limits on a corpus's files. docs/corpora.md lists them."""

from pipeline.errors import UserError

MAX_SEGMENT_CHARACTERS = 1 << 20  # also of a line in a text file
MAX_ARCHIVE_DEPTH = 4
MAX_FILE_COUNT = 100_000
# Text compresses about 3 to 1, and XML 30 to 1.
MAX_EXPANSION = 200
# The limits for a small corpus. They grow with its size on disk.
MIN_BYTE_LIMIT = 256 << 20
MIN_RECORD_LIMIT = 5_000_000


def check_limit(location: str, quantity: str, value: int, limit: int, hint: str) -> None:
    """Raise UserError if `value` exceeds `limit`. Reading stops there, so it is a lower bound."""
    if value > limit:
        raise UserError(
            f"{location}: {quantity} is at least {value:,}, over the limit of {limit:,}. {hint}"
        )


def check_segment_length(location: str, character_count: int) -> None:
    check_limit(
        location,
        "the number of characters in one line or segment",
        character_count,
        MAX_SEGMENT_CHARACTERS,
        "Put one sentence or paragraph in each record.",
    )


class ReadBudget:
    """Running totals for one corpus, limited in proportion to `disk_bytes`.

    Each method raises UserError, naming the file `name`, if a limit is exceeded.
    """

    def __init__(self, disk_bytes: int) -> None:
        self._max_bytes = max(MIN_BYTE_LIMIT, MAX_EXPANSION * disk_bytes)
        self._max_records = max(MIN_RECORD_LIMIT, disk_bytes)
        self._unpacked_bytes = self._text_bytes = self._record_count = self._file_count = 0

    def add_unpacked_bytes(self, name: str, byte_count: int) -> None:
        self._unpacked_bytes += byte_count
        self._check_bytes(name, "unpacked size", self._unpacked_bytes)

    def add_records(self, name: str, record_count: int, text_bytes: int) -> None:
        """Count decoded records, which can repeat a string that the file stores once."""
        self._text_bytes += text_bytes
        self._record_count += record_count
        self._check_bytes(name, "decoded text", self._text_bytes)
        self.check_count(name, "the corpus's number of records", self._record_count)

    def add_files(self, name: str, file_count: int) -> None:
        self._file_count += file_count
        hint = "Concatenate the files, or divide them among several corpora."
        check_limit(name, "the corpus's number of files", self._file_count, MAX_FILE_COUNT, hint)

    def check_count(self, name: str, quantity: str, count: int) -> None:
        hint = (
            f"The limit is one for each byte on disk, or {MIN_RECORD_LIMIT:,} if that is more. "
            "If you trust the file, save it as uncompressed text."
        )
        check_limit(name, quantity, count, self._max_records, hint)

    def _check_bytes(self, name: str, quantity: str, byte_count: int) -> None:
        hint = (
            f"The limit is {MAX_EXPANSION} times its size on disk, or {MIN_BYTE_LIMIT >> 20} MiB "
            "if that is more. If you trust the file, save it as uncompressed text."
        )
        check_limit(name, f"the corpus's {quantity} in bytes", byte_count, self._max_bytes, hint)
