"""Hash the sentences that are in the training shards."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.config.languages import Languages, get_base_language
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Hashes
from pipeline.storage.workers import map_partitions
from pipeline.text.sentence_hashes import SentenceHashes
from pipeline.text.sentence_keys import compute_sentence_keys
from pipeline.text.sentences import split_sentences


def hash_trained_sentences(shards: Path, languages: Languages) -> SentenceHashes:
    """`shards` is the directory of training shards, so pairs that `lengths` drops are left out."""
    paths_by_partition = defaultdict(list)
    for name in partitions.list_names(shards):
        paths_by_partition[name.partition(".")[2]].append(shards / name)
    language_codes = get_base_language(languages.source), get_base_language(languages.target)
    keys = map_partitions(
        partial(_compute_partition_keys, language_codes), paths_by_partition.items()
    )
    return SentenceHashes.from_keys(np.concatenate(keys))


def _compute_partition_keys(
    language_codes: Sequence[str], partition: tuple[str, list[Path]]
) -> Hashes:
    name, paths = partition
    rows = pa.concat_tables(partitions.read_table(path, ["line", "part"]) for path in paths)
    trained_lines = np.asarray(rows["line"])
    lines = np.asarray(partitions.read_table(layout.CLEAN / "fates" / name, ["line"])["line"])
    trained_mask = np.isin(lines, trained_lines)
    divided_mask = np.isin(lines, trained_lines[np.asarray(rows["part"]) > 0])
    text = partitions.read_table(layout.CLEAN / "text" / name)
    keys: list[Hashes] = []
    for side, code in zip(("src", "tgt"), language_codes, strict=True):
        divided_segments = text[side].filter(divided_mask).to_pylist()
        parts = pa.array(
            [part for segment in divided_segments for part in split_sentences(segment, code)],
            "string",
        )
        keys += map(compute_sentence_keys, (text[side].filter(trained_mask), parts))
    return np.concatenate(keys)
