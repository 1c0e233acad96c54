"""Checkpoints from which an interrupted run resumes with identical results."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash
from filelock import FileLock, Timeout
from safetensors.torch import load, save
from torch import Tensor

from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import CHECKSUMS_FILE, Json, compute_checksum

# The save interval is 10% of the elapsed time, within these bounds. Saving takes at most 1%.
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.5, 120.0
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Snapshot:
    """The training state: named `tensors`, and JSON `values`."""

    tensors: dict[str, Tensor]
    values: Json

    def to_bytes(self) -> bytes:
        """Serialize as a checksum, then safetensors with `values` as a byte tensor. No pickle."""
        values = torch.tensor(list(json.dumps(self.values).encode()), dtype=torch.uint8)
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in self.tensors.items()}
        content = save(tensors | {"values": values})
        return xxhash.xxh3_128_digest(content) + content

    @classmethod
    def from_bytes(cls, stored: bytes) -> Snapshot | None:
        """Deserialize `stored`, or return None on a checksum mismatch."""
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != xxhash.xxh3_128_digest(content):
            return None
        tensors = load(content)
        values = json.loads(bytes(tensors.pop("values").tolist()))
        return cls(tensors, values)


class CheckpointStore:
    """The latest snapshot of one run, replaced atomically in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._path = directory, directory / "checkpoint"
        self._start_time = self._next_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def load(self) -> Snapshot | None:
        if not self._path.exists():
            return None
        if not (snapshot := Snapshot.from_bytes(self._path.read_bytes())):
            print(f"{self._path} is corrupt, so training restarts from step 0.")
        return snapshot

    def save(self, snapshot: Snapshot) -> None:
        save_start_time, temporary_path = time.monotonic(), self._path.with_suffix(".draft")
        try:
            self.directory.mkdir(exist_ok=True)
            temporary_path.write_bytes(snapshot.to_bytes())
            with temporary_path.open("r+b") as file:
                # Without fsync, a power failure could persist the rename but not the content.
                os.fsync(file.fileno())
            temporary_path.replace(self._path)
        except OSError as error:
            temporary_path.unlink(missing_ok=True)
            raise UserError(
                f"Cannot write a checkpoint in {self.directory} ({error.strerror}). Free disk "
                "space, and run again: training resumes from the last checkpoint."
            ) from error
        now = time.monotonic()
        interval = min(
            max((now - self._start_time) / 10, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS
        )
        self._next_save_time = now + max(interval, 100 * (now - save_start_time))


def compute_fingerprint(settings: Json, inputs: Iterable[Path]) -> str:
    """Hash `settings`, torch's version, and the names and content of the files in `inputs`."""
    files = [
        (file.name, compute_checksum(file)) for path in inputs for file in _list_input_files(path)
    ]
    serialized = json.dumps([settings, files, torch.__version__])
    return hashlib.sha256(serialized.encode()).hexdigest()[:16]


def _list_input_files(path: Path) -> list[Path]:
    if (path / CHECKSUMS_FILE).exists():  # loading verifies the other files against it
        return [path / CHECKSUMS_FILE, *path.glob(layout.METADATA_FILE)]
    return [
        file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()
    ]


@contextlib.contextmanager
def open_checkpoint_store(fingerprint: str) -> Iterator[CheckpointStore]:
    """Lock a store for the run `fingerprint`, and delete it if the block exits without error."""
    # A queued experiment runs in a temporary copy, and DVC_ROOT is the original workspace.
    root = Path(os.environ.get("DVC_ROOT", "")) / layout.SCRATCH / "checkpoints"
    root.mkdir(parents=True, exist_ok=True)
    interrupted = sorted(path for path in root.glob(f"{fingerprint}-*") if path.is_dir())
    # Runs with the same fingerprint may be concurrent, so use the first unlocked directory.
    numbered = (root / f"{fingerprint}-{index}" for index in itertools.count(1))
    for directory in itertools.chain(interrupted, numbered):
        lock = FileLock(directory.with_suffix(".lock"))
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
            break
    try:
        yield CheckpointStore(directory)
        shutil.rmtree(directory, ignore_errors=True)
    finally:
        # Delete the lock file while it is held. Windows does not allow that.
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
    if other_count := sum(path.is_dir() for path in root.iterdir()):
        print(f"{root} contains {other_count} unfinished run(s). Delete it unless you resume them.")
