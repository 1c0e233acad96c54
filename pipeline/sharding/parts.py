"""The sentences of each overlong training pair, for `overlong: split`.

Sentence splitting costs ten times as much as tokenization, so it runs only on overlong pairs.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.config.languages import Languages, get_base_language
from pipeline.errors import UserError
from pipeline.sharding.policy import LengthPolicy, find_overlong_sides, resolve_policy
from pipeline.sharding.settings import LengthSettings
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Mask, compute_offsets, set_columns
from pipeline.storage.files import write_json
from pipeline.storage.partitions import format_addresses, has_fate
from pipeline.storage.workers import map_partitions
from pipeline.text.sentence_keys import find_part_leaks, index_held_out
from pipeline.text.sentences import may_have_multiple_sentences, pair_sentences
from pipeline.tokenization.vocabularies import Vocabularies

_POLICY_COLUMNS = ["fate", "src_len", "tgt_len"]
_LENGTH_COLUMNS = ["src_part_lens", "tgt_part_lens", "part_leaks"]


def write_parts(lengths: LengthSettings, languages: Languages, output_directory: Path) -> None:
    """Write one row of parts per encoded pair. Write none unless `lengths.overlong` is `split`."""
    # DVC warns about empty directories.
    write_json(output_directory / "_policy.json", {"overlong": lengths.overlong})
    if lengths.overlong == "split":
        names = partitions.list_names(layout.ENCODED)
        pairs = partitions.read_tables(layout.ENCODED, _POLICY_COLUMNS)
        policy = resolve_policy(lengths, pairs.filter(has_fate(pairs, "train")))
        held_out = pa.concat_tables(map_partitions(_index_held_out_partition, names))
        language_codes = get_base_language(languages.source), get_base_language(languages.target)
        map_partitions(
            partial(_write_partition, policy, language_codes, held_out, output_directory), names
        )


def read_pairs(
    name: str, overlong: str, parts_directory: Path, columns: Sequence[str] | None = ()
) -> pa.Table:
    """Read encoded partition `name`: the columns for `apply_policy`, and `columns` (None: all)."""
    column_names = None if columns is None else [*_POLICY_COLUMNS, *columns]
    pairs = partitions.read_table(layout.ENCODED / name, column_names)
    if overlong != "split":
        return pairs
    parts = partitions.read_table(
        parts_directory / name, None if columns is None else _LENGTH_COLUMNS
    )
    return set_columns(pairs, **dict(zip(parts.column_names, parts.columns, strict=True)))


def _write_partition(
    policy: LengthPolicy,
    language_codes: Sequence[str],
    held_out: pa.Table,
    output_directory: Path,
    name: str,
) -> None:
    pairs = partitions.read_table(layout.ENCODED / name, ["line", *_POLICY_COLUMNS])
    fates = partitions.read_table(layout.CLEAN / "fates" / name, ["line", "fate"])
    kept_mask = ~has_fate(fates, "dropped")
    if not fates["line"].filter(kept_mask).equals(pairs["line"]):
        raise UserError(f"{layout.ENCODED} is older than the corpus. Run `dvc repro audit`.")
    text = partitions.read_table(layout.CLEAN / "text" / name).filter(kept_mask)
    overlong_mask = np.logical_or(*find_overlong_sides(pairs, policy).values())
    parts = _split_pairs(text, has_fate(pairs, "train") & overlong_mask, language_codes)
    vocabularies = Vocabularies.load(layout.VOCAB)
    columns = {"part_leaks": find_part_leaks(held_out, parts["src"], parts["tgt"])}
    for side, vocabulary in (("src", vocabularies.source), ("tgt", vocabularies.target)):
        ids, offsets = vocabulary.encode(parts[side].values), parts[side].offsets
        columns[f"{side}_part_ids"] = pa.ListArray.from_arrays(offsets, ids)
        columns[f"{side}_part_lens"] = pa.ListArray.from_arrays(offsets, ids.value_lengths())
    partitions.write_table(pa.table(columns), output_directory / name)


def _index_held_out_partition(name: str) -> pa.Table:
    fates = partitions.read_table(layout.CLEAN / "fates" / name, ["corpus", "line", "fate"])
    held_out_mask = has_fate(fates, "valid") | has_fate(fates, "test")
    text = partitions.read_table(layout.CLEAN / "text" / name).filter(held_out_mask)
    return index_held_out(text, format_addresses(fates.filter(held_out_mask)))


def _split_pairs(
    text: pa.Table, selected_mask: Mask, language_codes: Sequence[str]
) -> dict[str, pa.ListArray]:
    """Return the sentences of each selected row, per side. Empty if the pair cannot be split."""
    indices = np.flatnonzero(selected_mask)
    for column in text.columns:
        indices = indices[may_have_multiple_sentences(column.take(indices))]
    part_counts = np.zeros(len(text), np.int32)
    sides: dict[str, list[str]] = {"src": [], "tgt": []}
    for index, src, tgt in zip(
        indices, *(text[side].take(indices).to_pylist() for side in sides), strict=True
    ):
        if sentences := pair_sentences(src, tgt, language_codes):
            part_counts[index] = len(sentences[0])
            sides["src"] += sentences[0]
            sides["tgt"] += sentences[1]
    offsets = pa.array(compute_offsets(part_counts), pa.int32())
    return {
        side: pa.ListArray.from_arrays(offsets, pa.array(sides[side], pa.string()))
        for side in sides
    }
