"""Shuffled training batches of similar lengths, read from the shards in bounded memory."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.models.batch import CPU, Batch, IdRows
from pipeline.storage import partitions
from pipeline.storage.columns import Integers
from pipeline.storage.files import verify_checksums

# Row groups are shuffled, then read in windows of this many rows, which are shuffled in turn.
WINDOW_ROWS = 500_000
# The token budget counts target tokens. Source tokens may reach this multiple of it.
_SOURCE_BUDGET_FACTOR = 2
_LENGTH_COLUMNS = ["bucket", "src_valid_len", "tgt_valid_len"]


@dataclass(frozen=True)
class BatchSize:
    """A limit on padded target tokens or, if `tokens` is None, on sentences."""

    tokens: int | None
    sentences: int | None = None


class DataCursor(NamedTuple):
    """The position of a batch in the training stream, from which a run can resume."""

    epoch: int = 0
    window: int = 0
    batch: int = 0


@dataclass(frozen=True)
class _RowGroup:
    path: Path
    index: int
    row_count: int


class TrainingShards:
    """The shards in `directory`, batched by `size` in an order that depends on `seed`."""

    def __init__(self, directory: Path, size: BatchSize, seed: int) -> None:
        self.size, self._seed = size, seed
        verify_checksums(directory, partitions.RESTORE_HINT)
        self._groups = [
            group
            for name in partitions.list_names(directory)
            for group in _list_row_groups(directory / name)
        ]
        self.row_count = sum(group.row_count for group in self._groups)
        self.steps_per_epoch = self.longest_source = self.longest_target = 0
        for window in self._split_into_windows(epoch=0):
            bucket, source, target = map(
                np.asarray, _read_row_groups(window, _LENGTH_COLUMNS).columns
            )
            cost = _compute_costs(source, target)
            for bucket_index in np.flatnonzero(np.bincount(bucket)):
                sorted_costs = np.sort(cost[bucket == bucket_index])
                self.steps_per_epoch += len(_find_split_indices(sorted_costs, size)) + 1
            self.longest_source = max(self.longest_source, int(source.max()))
            self.longest_target = max(self.longest_target, int(target.max()))

    def iter_batches(self, start: DataCursor) -> Iterator[tuple[Batch, DataCursor]]:
        """Yield batches from `start` indefinitely, each with the cursor of the next batch."""
        for epoch in itertools.count(start.epoch):
            for window_index, window in enumerate(self._split_into_windows(epoch)):
                if (epoch, window_index) < start[:2]:
                    continue
                table = _read_row_groups(window, [*_LENGTH_COLUMNS, "src_ids", "tgt_ids"])
                source = IdRows.from_column(table["src_ids"])
                target = IdRows.from_column(table["tgt_ids"])
                rng = np.random.default_rng([self._seed, epoch, window_index + 1])
                for batch_index, row_indices in enumerate(group_rows(table, self.size, rng)):
                    if DataCursor(epoch, window_index, batch_index) >= start:
                        yield (
                            Batch.from_rows(source, target, row_indices, CPU),
                            DataCursor(epoch, window_index, batch_index + 1),
                        )

    def count_tokens(self, vocab_size: int) -> Integers:
        """Return the frequency of each target id, [V]."""
        counts = np.zeros(vocab_size, np.int64)
        for window in self._split_into_windows(epoch=0):
            ids = IdRows.from_column(_read_row_groups(window, ["tgt_ids"])["tgt_ids"]).ids
            counts += np.bincount(ids, minlength=vocab_size)
        return counts

    def _split_into_windows(self, epoch: int) -> list[list[_RowGroup]]:
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._groups))
        window_count = min(len(order), -(-self.row_count // WINDOW_ROWS))
        return [
            [self._groups[i] for i in sorted(part)] for part in np.array_split(order, window_count)
        ]


def group_rows(lengths: pa.Table, size: BatchSize, rng: np.random.Generator) -> list[Integers]:
    """Return the row indices of each batch, in random order. Each batch is from one bucket."""
    bucket, source, target = (np.asarray(lengths[name]) for name in _LENGTH_COLUMNS)
    cost, tie_breakers = _compute_costs(source, target), rng.random(len(bucket))
    # Source lengths ascend within one cost and descend within the next, so a batch that spans both
    # costs also has similar source lengths.
    alternating_source = np.where(cost % 2, source, -source)
    # With a fixed sentence count, sorting does not reduce the batch count, so rows stay shuffled.
    order = np.lexsort(
        (tie_breakers, alternating_source, cost, bucket) if size.tokens else (tie_breakers, bucket)
    )
    batches: list[Integers] = []
    for row_indices in np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1):
        batches += np.split(row_indices, _find_split_indices(cost[row_indices], size))
    return [batches[i] for i in rng.permutation(len(batches))]


def _compute_costs(source: Integers, target: Integers) -> Integers:
    cost: Integers = np.maximum(target, -(-source // _SOURCE_BUDGET_FACTOR))
    return cost


def _find_split_indices(costs: Integers, size: BatchSize) -> list[int]:
    if not size.sentences:
        assert size.tokens
        return _find_balanced_split_indices(costs, size.tokens)
    batch_count = -(-len(costs) // size.sentences)
    return [len(costs) * index // batch_count for index in range(1, batch_count)]


def _find_balanced_split_indices(costs: Integers, max_tokens: int) -> list[int]:
    """Split ascending `costs` into the minimum number of batches, with no small remainder."""

    def split_greedily(limit: int) -> list[int]:
        boundaries = [len(costs)]
        while boundaries[-1] > 0:
            boundaries.append(boundaries[-1] - max(1, limit // int(costs[boundaries[-1] - 1])))
        return boundaries[-2:0:-1]

    min_split_count = len(split_greedily(max_tokens))
    min_limit = bisect.bisect_left(
        range(max_tokens), True, key=lambda limit: len(split_greedily(limit)) <= min_split_count
    )
    return split_greedily(min_limit)


def _list_row_groups(path: Path) -> list[_RowGroup]:
    with partitions.open_file(path) as file:
        metadata = file.metadata
    return [
        _RowGroup(path, i, metadata.row_group(i).num_rows) for i in range(metadata.num_row_groups)
    ]


def _read_row_groups(groups: list[_RowGroup], columns: list[str]) -> pa.Table:
    tables = []
    for path, file_groups in itertools.groupby(groups, lambda group: group.path):
        with partitions.open_file(path) as file:
            tables.append(file.read_row_groups([group.index for group in file_groups], columns))
    return pa.concat_tables(tables)
