"""The ledger: one row for each raw record, with its fate and its drop reason."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.corpus.reasons import Reason, drop_records
from pipeline.errors import UserError
from pipeline.sharding.parts import read_pairs
from pipeline.sharding.policy import SIDES, LengthPolicy, apply_policy
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Integers, Mask, set_columns
from pipeline.storage.partitions import has_fate
from pipeline.storage.workers import map_partitions

_COLUMNS = [
    *("corpus", "line", "file", "file_line", "fate", "reason", "same_as", "src", "tgt"),
    *("src_len", "tgt_len", "src_tokens_cut", "tgt_tokens_cut", "alignment"),
]


def write_ledger(policy: LengthPolicy, output_directory: Path) -> None:
    map_partitions(
        partial(_write_partition, policy, output_directory), partitions.list_names(layout.RECORDS)
    )


def read_cleaned_text(name: str, ledger: pa.Table) -> pa.Table:
    """Return the normalized text of `ledger`, which is partition `name`. Raise if it is stale."""
    path = layout.RECORDS / name
    if not path.exists() or not partitions.read_table(path, ["src"])["src"].equals(ledger["src"]):
        raise UserError("The ledger is older than the corpus. Run `dvc repro audit`.")
    return partitions.read_table(layout.CLEAN / "text" / name)


def _write_partition(policy: LengthPolicy, output_directory: Path, name: str) -> None:
    ledger = partitions.read_table(layout.CLEAN / "fates" / name)
    raw_records = partitions.read_table(layout.RECORDS / name, ["file", "file_line", "src", "tgt"])
    pairs = read_pairs(name, policy.overlong, layout.PARTS)
    encoded_mask, training_mask = ~has_fate(ledger, "dropped"), has_fate(ledger, "train")
    training_pairs = pairs.filter(has_fate(pairs, "train"))
    outcome = apply_policy(training_pairs, policy)

    columns = dict(zip(raw_records.column_names, raw_records.columns, strict=True))
    for side, prefix in SIDES.items():
        length = _scatter_values(np.asarray(pairs[f"{prefix}_len"]), encoded_mask)
        columns[f"{prefix}_len"] = pa.array(length, mask=~encoded_mask)
        columns[f"{prefix}_tokens_cut"] = _scatter_values(
            outcome.sides[side].tokens_lost, training_mask
        )
    if outcome.leaked.any():
        match_addresses = training_pairs["part_leaks"].filter(outcome.leaked)
        ledger = drop_records(
            ledger, _scatter_values(outcome.leaked, training_mask) > 0, Reason.LEAK, match_addresses
        )
    ledger = drop_records(
        ledger, _scatter_values(outcome.dropped, training_mask) > 0, Reason.TOO_LONG
    )
    partitions.write_table(
        set_columns(ledger, **columns).select(_COLUMNS), output_directory / name, compress=True
    )


def _scatter_values(values: Integers | Mask, row_mask: Mask) -> Integers:
    """Return an array with `values` where `row_mask` is true, and 0 elsewhere."""
    scattered = np.zeros(len(row_mask), np.int32)
    scattered[row_mask] = values
    return scattered
