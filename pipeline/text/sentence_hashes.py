"""Hashes of the sentences that a model was trained on, so that fine-tuning can find test leaks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.storage import partitions
from pipeline.storage.columns import Column, Hashes, Mask
from pipeline.storage.layout import METADATA_FILE
from pipeline.text.sentence_keys import EMPTY_KEY, compute_sentence_keys

# Parquet, under a name that readers of a directory of shards skip.
SENTENCE_HASHES_FILE = "_sentence_hashes.bin"
# Keeps 40 bits. At ten million pairs, the false positive rate is 1 in 55,000.
_DROPPED_BITS = 24


@dataclass(frozen=True)
class SentenceHashes:
    values: Hashes  # sorted and distinct, of sources and targets alike
    fine_tuned: bool = False  # whether these include a base bundle's
    complete: bool = True  # False if an ancestor bundle recorded none

    @classmethod
    def from_keys(cls, keys: Hashes) -> Self:
        """`keys` come from `compute_sentence_keys`."""
        return cls(_merge_unique([keys[keys != EMPTY_KEY] >> _DROPPED_BITS]))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load from training shards or a bundle. Without the file: empty, and not `complete`."""
        if not (path := directory / SENTENCE_HASHES_FILE).exists():
            return cls(np.empty(0, np.uint64), complete=False)
        table = partitions.read_table(path)
        flags = table.schema.metadata
        return cls(
            np.asarray(table["hash"]), flags[b"fine_tuned"] == b"1", flags[b"complete"] == b"1"
        )

    def save(self, directory: Path) -> None:
        flags = {"fine_tuned": f"{self.fine_tuned:d}", "complete": f"{self.complete:d}"}
        pq.write_table(
            pa.table({"hash": self.values}, metadata=flags),
            directory / SENTENCE_HASHES_FILE,
            use_dictionary=False,
            column_encoding="DELTA_BINARY_PACKED",
            compression="none",
        )

    def find_texts(self, texts: Column) -> Mask:
        """Return whether each of `texts` is among these sentences."""
        values = compute_sentence_keys(texts) >> _DROPPED_BITS
        return self.values.searchsorted(values, "right") > self.values.searchsorted(values)


def write_bundle_hashes(
    shards_directory: Path, base_directory: Path, output_directory: Path
) -> None:
    """Save the hashes in `shards_directory`, merged with any bundle's in `base_directory`."""
    hashes = SentenceHashes.load(shards_directory)
    if (base_directory / METADATA_FILE).exists():
        inherited = SentenceHashes.load(base_directory)
        values = _merge_unique([hashes.values, inherited.values])
        hashes = SentenceHashes(values, True, hashes.complete and inherited.complete)
    hashes.save(output_directory)


def _merge_unique(arrays: Iterable[Hashes]) -> Hashes:
    """`np.unique` by sorting in place, which needs a fraction of its time and memory."""
    values = np.concatenate(list(arrays))
    values.sort()
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
