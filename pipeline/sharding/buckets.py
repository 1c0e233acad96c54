"""Length buckets, with edges chosen from the data."""

import numpy as np
from numpy.typing import NDArray

from pipeline.config.sections import resolve_auto
from pipeline.sharding.settings import ShardSettings
from pipeline.storage.columns import Integers, compute_offsets

_PAIRS_PER_BUCKET = 500
_MAX_AUTO_BUCKETS = 8


def resolve_bucket_count(settings: ShardSettings, pair_count: int) -> int:
    return resolve_auto(
        settings.buckets, min(_MAX_AUTO_BUCKETS, max(1, pair_count // _PAIRS_PER_BUCKET))
    )


def choose_edges(widths: Integers, max_bucket_count: int) -> list[int]:
    """Return the upper edges of up to `max_bucket_count` buckets that minimize total padding."""
    histogram = np.bincount(widths)
    values = np.flatnonzero(histogram)
    cumulative_row_counts = compute_offsets(histogram[values])
    # costs[end]: the minimum padded size of the first `end` values in the buckets so far.
    costs = np.append(0, np.full(len(values), np.inf))
    starts_by_bucket = []
    for _ in range(min(max_bucket_count, len(values))):
        costs, starts = _add_bucket(costs, values, cumulative_row_counts)
        starts_by_bucket.append(starts)
    edges, end = [], len(values)
    for starts in reversed(starts_by_bucket):
        edges.append(int(values[end - 1]))
        end = int(starts[end])
    return edges[::-1]


def _add_bucket(
    previous_costs: NDArray[np.float64], values: Integers, cumulative_row_counts: Integers
) -> tuple[NDArray[np.float64], Integers]:
    """For each `end`, the minimum cost with one more bucket, and that bucket's start index.

    The best start never decreases with `end`, so the ends are solved by divide and conquer, each
    between the starts of two solved neighbours: O(n log n) for n distinct values.
    """
    value_count = len(values)
    costs = np.full(value_count + 1, np.inf)
    starts = np.append(np.zeros(value_count + 1, np.int64), value_count)  # with an upper sentinel
    for level in reversed(range(value_count.bit_length())):
        stride = 1 << level
        ends = np.arange(stride, value_count + 1, 2 * stride)
        low = starts[ends - stride]
        high = np.minimum(starts[np.minimum(ends + stride, value_count + 1)], ends - 1)
        candidate_counts = high - low + 1
        group_starts = compute_offsets(candidate_counts)[:-1]
        candidate_ends = ends.repeat(candidate_counts)
        candidates = np.arange(len(candidate_ends)) + (low - group_starts).repeat(candidate_counts)
        row_counts = cumulative_row_counts[candidate_ends] - cumulative_row_counts[candidates]
        candidate_costs = previous_costs[candidates] + row_counts * values[candidate_ends - 1]
        costs[ends] = np.minimum.reduceat(candidate_costs, group_starts)
        minima = np.flatnonzero(candidate_costs == costs[candidate_ends])
        starts[ends] = candidates[minima[minima.searchsorted(group_starts)]]
    return costs, starts


def assign_buckets(widths: Integers, edges: list[int]) -> Integers:
    """Return each width's bucket index. Untruncated held-out rows may get `len(edges)`."""
    return np.searchsorted(edges, widths)
