"""Run a search over many sources in batches of similar length, one batch per thread."""

import bisect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from pipeline.models.batch import group_by_length
from pipeline.models.seq2seq import Seq2Seq
from pipeline.storage.columns import Integers

_BATCH_TOKENS = {"cpu": 8192, "cuda": 32_768}  # source tokens per batch
# Beam size above which the batch token budget shrinks. Lower for the Transformer, which has a KV
# cache per hypothesis.
_MAX_FULL_BUDGET_BEAM = {"rnn": 4, "transformer": 2}
_MAX_THREADS = 4  # more threads only contend for the GIL


def search_in_batches[ResultT](
    search: Callable[[Integers], list[ResultT]],
    lengths: Integers,
    beam_size: int,
    model: Seq2Seq,
) -> list[ResultT]:
    """Return the result of `search` for each source, in source order.

    `search` maps the source indices of one batch to their results. `lengths` has the token count of
    each source, and `beam_size` is the number of decoder rows per source.
    """
    core_count, device = torch.get_num_threads(), model.device
    thread_count = min(core_count, _MAX_THREADS) if device.type == "cpu" else 1
    budget_divisor = max(1, beam_size / _MAX_FULL_BUDGET_BEAM[model.architecture.kind])
    batches = _make_balanced_batches(
        lengths, int(_BATCH_TOKENS[device.type] / budget_divisor), thread_count
    )
    thread_count = min(thread_count, len(batches))
    if thread_count > 1:
        # A decoding step parallelizes poorly, so each batch gets dedicated cores.
        pool = ThreadPoolExecutor(
            thread_count, initializer=torch.set_num_threads, initargs=(core_count // thread_count,)
        )
        try:
            batch_results = list(pool.map(search, batches))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(core_count)
    else:
        batch_results = list(map(search, batches))
    flat_results = [result for results in batch_results for result in results]
    return [flat_results[index] for index in np.argsort(np.concatenate([[], *batches]))]


def _make_balanced_batches(
    lengths: Integers, token_budget: int, thread_count: int
) -> list[Integers]:
    """Return equally many batches per thread, unless that takes under 1/8 of `token_budget`."""
    batch_count = -(-len(group_by_length(lengths, token_budget)) // thread_count) * thread_count
    budgets = range(token_budget // 8, token_budget)
    budget_index = bisect.bisect_left(
        budgets, True, key=lambda budget: len(group_by_length(lengths, budget)) <= batch_count
    )
    return group_by_length(lengths, budgets.start + budget_index)
