"""Token ids and lengths of every kept record, untruncated, so a new limit needs no re-encoding."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.storage import partitions
from pipeline.storage.columns import count_spaces, set_columns
from pipeline.storage.partitions import has_fate
from pipeline.storage.workers import map_partitions
from pipeline.tokenization.special_tokens import UNK
from pipeline.tokenization.vocabularies import Vocabularies


def encode_corpora(vocab_directory: Path, clean_directory: Path, output_directory: Path) -> None:
    """Write the ids and the token, UNK and word counts of each partition in `clean_directory`."""
    map_partitions(
        partial(_encode_partition, vocab_directory, clean_directory, output_directory),
        partitions.list_names(clean_directory / "fates"),
    )


def _encode_partition(
    vocab_directory: Path, clean_directory: Path, output_directory: Path, name: str
) -> None:
    vocabularies = Vocabularies.load(vocab_directory)
    fates = partitions.read_table(clean_directory / "fates" / name, ["corpus", "line", "fate"])
    kept_mask = ~has_fate(fates, "dropped")
    text = partitions.read_table(clean_directory / "text" / name).filter(kept_mask)
    columns: dict[str, pa.Array] = {}
    for side, vocabulary in (("src", vocabularies.source), ("tgt", vocabularies.target)):
        ids = vocabulary.encode(text[side])
        unknown_indices = np.flatnonzero(np.asarray(ids.values) == UNK)
        unknown_counts = np.diff(unknown_indices.searchsorted(ids.offsets))
        columns |= {
            f"{side}_ids": ids,
            f"{side}_len": ids.value_lengths(),
            f"{side}_unknown": pa.array(unknown_counts, pa.int32()),
            f"{side}_words": pa.array(count_spaces(text[side]) + 1, pa.int32()),
        }
    partitions.write_table(set_columns(fates.filter(kept_mask), **columns), output_directory / name)
