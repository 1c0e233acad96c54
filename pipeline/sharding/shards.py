"""Apply the length policy to ids, and write them as Parquet files of one bucket each."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UserError
from pipeline.sharding.buckets import assign_buckets, choose_edges, resolve_bucket_count
from pipeline.sharding.parts import read_pairs
from pipeline.sharding.policy import SIDES, LengthPolicy, apply_policy, resolve_policy
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Integers, combine_chunks, compute_offsets
from pipeline.storage.files import write_checksums
from pipeline.storage.manifest import (
    FORMAT_VERSION,
    MAX_ROW_TOKENS,
    Manifest,
    compute_vocabulary_checksum,
)
from pipeline.storage.partitions import has_fate
from pipeline.storage.workers import map_partitions
from pipeline.tokenization.special_tokens import EOS

_SCHEMA = pa.schema(
    {
        "corpus": pa.string(),
        "line": pa.int64(),
        "part": pa.int32(),
        "bucket": pa.int32(),
        "src_ids": pa.list_(pa.int32()),
        "src_valid_len": pa.int32(),
        "tgt_ids": pa.list_(pa.int32()),
        "tgt_valid_len": pa.int32(),
    },
    metadata={"pairloom_format_version": str(FORMAT_VERSION)},
)
# Training shuffles row groups, so they are small.
_ROW_GROUP_SIZE = 4096


def write_shards(
    lengths: LengthSettings, settings: ShardSettings, parts_directory: Path, output_directory: Path
) -> Manifest:
    """Write the train, valid and test shards and their manifest. Only train is length-limited."""
    names = partitions.list_names(layout.ENCODED)
    pairs = pa.concat_tables(
        table.filter(has_fate(table, "train")).drop_columns("fate")
        for table in (read_pairs(name, lengths.overlong, parts_directory) for name in names)
    )
    policy = resolve_policy(lengths, pairs)
    outcome = apply_policy(pairs, policy)
    if outcome.dropped.all():
        raise UserError(
            f"All {len(pairs):,} training pairs are over `lengths.max_source` or `max_target`: the "
            f"median has {np.median(outcome.source.length):.0f} source and "
            f"{np.median(outcome.target.length):.0f} target tokens, and the limits are "
            f"{policy.max_source or 'null'} and {policy.max_target or 'null'}. Raise the limits "
            f"(training accepts up to {MAX_ROW_TOKENS:,}), or change `lengths.overlong`."
        )
    manifest = Manifest(
        bucket_edges=choose_edges(outcome.row_width, resolve_bucket_count(settings, len(pairs))),
        vocabulary_sha256=compute_vocabulary_checksum(layout.VOCAB),
        pairs=len(pairs),
        source_tokens=int(outcome.source.length.sum()),
        target_tokens=int(outcome.target.length.sum()),
    )
    map_partitions(
        partial(_write_partition, policy, manifest.bucket_edges, parts_directory, output_directory),
        names,
    )
    for fate in ("valid", "test"):
        if not (output_directory / fate).exists():  # so that pandas can still read the directory
            partitions.write_table(_SCHEMA.empty_table(), output_directory / fate / "empty.parquet")
    for fate in ("train", "valid", "test"):
        write_checksums(output_directory / fate, (output_directory / fate).glob("*.parquet"))
    manifest.save(output_directory)
    return manifest


def _write_partition(
    training_policy: LengthPolicy,
    edges: list[int],
    parts_directory: Path,
    output_directory: Path,
    name: str,
) -> None:
    table = read_pairs(name, training_policy.overlong, parts_directory, columns=None)
    unlimited_policy = LengthPolicy(max_source=None, max_target=None, overlong="drop")
    for fate in ("train", "valid", "test"):
        policy = training_policy if fate == "train" else unlimited_policy
        rows = _build_shard_rows(table.filter(has_fate(table, fate)), policy, edges)
        buckets = np.asarray(rows["bucket"])
        for bucket in np.unique(buckets):
            path = output_directory / fate / f"bucket-{bucket:02d}.{name}"
            partitions.write_table(
                rows.filter(buckets == bucket), path, _ROW_GROUP_SIZE, compress=True
            )


def _build_shard_rows(pairs: pa.Table, policy: LengthPolicy, edges: list[int]) -> pa.Table:
    outcome = apply_policy(pairs, policy)
    undivided, divided = pairs.filter(outcome.unsplit_mask), pairs.filter(outcome.split_mask)
    part_counts = np.zeros(0, np.int32)
    if len(divided):
        part_counts = np.asarray(pc.list_value_length(divided["src_part_lens"]))
    pair_indices = np.concatenate(
        [
            np.flatnonzero(outcome.unsplit_mask),
            np.flatnonzero(outcome.split_mask).repeat(part_counts),
        ]
    )
    part_offsets = compute_offsets(part_counts)[:-1]
    part_indices = np.arange(part_counts.sum()) - part_offsets.repeat(part_counts)
    columns = [
        pairs["corpus"].take(pair_indices),
        pairs["line"].take(pair_indices),
        np.concatenate([np.zeros(len(undivided), np.int32), part_indices]),
        assign_buckets(outcome.row_width, edges),
    ]
    for side, prefix in SIDES.items():
        id_columns = [undivided[f"{prefix}_ids"]]
        if len(divided):
            id_columns.append(pc.list_flatten(divided[f"{prefix}_part_ids"]))
        ids = pa.concat_arrays([combine_chunks(column) for column in id_columns])
        lengths = outcome.sides[side].row_length
        keep_eos = policy.overlong == "cut_keep_eos"
        columns += [_truncate_rows(ids, lengths, keep_eos), lengths]
    return pa.table(columns, schema=_SCHEMA)


def _truncate_rows(rows: pa.ListArray, lengths: Integers, keep_eos: bool) -> pa.ListArray:
    if np.array_equal(rows.value_lengths(), lengths):
        return rows
    offsets = compute_offsets(lengths)
    shift = np.repeat(np.asarray(rows.offsets)[:-1] - offsets[:-1], lengths)
    ids = np.asarray(rows.values)[np.arange(offsets[-1]) + shift]
    if keep_eos:
        ids[offsets[1:] - 1] = EOS
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), ids)


def check_held_out_lengths() -> None:
    """Raise UserError if a validation or test source or reference is over `MAX_ROW_TOKENS`."""
    for name in partitions.list_names(layout.ENCODED):
        pairs = partitions.read_table(layout.ENCODED / name, ["line", "fate", "src_len", "tgt_len"])
        overlong_mask = np.maximum(pairs["src_len"], pairs["tgt_len"]) > MAX_ROW_TOKENS
        for pair in pairs.filter(overlong_mask & ~has_fate(pairs, "train"))[:1].to_pylist():
            records = partitions.read_table(layout.RECORDS / name, ["line", "file", "file_line"])
            record = records.filter(np.asarray(records["line"]) == pair["line"]).to_pylist()[0]
            raise UserError(
                f"{record['file']}:{record['file_line']} is a {pair['fate']} record with "
                f"{pair['src_len']:,} source and {pair['tgt_len']:,} reference tokens, and the "
                f"limit is {MAX_ROW_TOKENS:,} for each. Split it into sentences, or remove it."
            )
