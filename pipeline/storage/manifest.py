"""manifest.json: the metadata of a directory of shards."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pipeline.errors import UserError
from pipeline.storage.files import read_versioned_json, write_json
from pipeline.storage.partitions import RESTORE_HINT

FORMAT_VERSION = 1
MAX_ROW_TOKENS = 4096  # per side, EOS included: training refuses longer shard rows
_FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    bucket_edges: list[int]
    vocabulary_sha256: str
    # Counted before the length policy, so that a new limit changes no `auto` setting.
    pairs: int
    source_tokens: int
    target_tokens: int

    def save(self, directory: Path) -> None:
        write_json(directory / _FILE_NAME, {"format_version": FORMAT_VERSION} | asdict(self))

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _FILE_NAME, FORMAT_VERSION)
        del content["format_version"]
        try:
            return cls(**content)
        except TypeError as error:
            raise UserError(
                f"{directory / _FILE_NAME} is corrupt ({error}). {RESTORE_HINT}"
            ) from error


def compute_vocabulary_checksum(directory: Path) -> str:
    """Return the SHA-256 of the source and target vocabulary files in `directory`."""
    files = sorted(path for path in directory.iterdir() if path.stem in ("source", "target"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
