"""Seeded sampling with temperature, top-k and top-p."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.search.top_k import select_top_k
from pipeline.translation.settings import DecodeSettings


def draw_uniform_samples(
    sources: Sequence[Sequence[int]], step_count: int, seed: int, sample_index: int
) -> Tensor:
    """Return uniform samples [B,T] for B `sources` and T = `step_count` steps.

    Each row is seeded by `seed`, `sample_index` and its source ids, so it is independent of the
    batch.
    """
    rows = [np.random.default_rng([seed, sample_index, *ids]).random(step_count) for ids in sources]
    return torch.from_numpy(np.stack(rows))


def sample_tokens(log_probs_BV: Tensor, uniform_B: Tensor, settings: DecodeSettings) -> Tensor:
    """Return one token per row [B], by inverse transform sampling with `uniform_B` in [0, 1)."""
    shifted_BV = log_probs_BV - log_probs_BV.amax(1, keepdim=True)
    if settings.top_k or settings.top_p < 1:
        sorted_values = (
            select_top_k(shifted_BV, settings.top_k)[0]
            if settings.top_k
            else _sort_descending(shifted_BV)
        )
        cumulative = _compute_cumulative_weights(sorted_values, settings.temperature)
        # The nucleus is the smallest set of top tokens whose probability reaches top_p.
        cutoff_indices = torch.searchsorted(cumulative, settings.top_p * cumulative[:, -1:])
        shifted_BV.masked_fill_(shifted_BV < sorted_values.gather(1, cutoff_indices), -torch.inf)
    cumulative = _compute_cumulative_weights(shifted_BV, settings.temperature)
    return torch.searchsorted(cumulative, uniform_B[:, None] * cumulative[:, -1:], right=True)[:, 0]


def _compute_cumulative_weights(shifted_BV: Tensor, temperature: float) -> Tensor:
    return shifted_BV.double().div_(temperature).exp_().cumsum_(1)


def _sort_descending(values_BV: Tensor) -> Tensor:
    """On a CPU, NumPy sorts many times faster than torch, which also computes the indices."""
    if values_BV.is_cpu:
        return -torch.from_numpy(np.sort(-values_BV.numpy()))
    return values_BV.sort(descending=True).values
