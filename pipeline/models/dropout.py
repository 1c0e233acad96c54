"""Dropout from a precomputed pool of masks, since random number generation is slow on a CPU.

The pool is the same on every device, so a seed gives the same masks on all of them.
"""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.rng import get_draw_context

_POOL_PERIOD = 2_097_143  # prime, so that it is a multiple of no layer's width
_WORD_MASK_COUNT = 4096


class Dropout(nn.Module):
    def __init__(self, rate: float, time_major: bool = False) -> None:
        """The input is [B,T,H], or [T,B,H] if `time_major`."""
        super().__init__()
        self.rate, self._time_major = rate, time_major

    def forward(self, values: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is added to the result in the same kernel."""
        if not (self.training and self.rate):
            return values if residual is None else residual + values
        if self._time_major:
            mask = self._draw_mask(values.transpose(0, 1)).transpose(0, 1)
        else:
            mask = self._draw_mask(values)
        return values * mask if residual is None else torch.addcmul(residual, values, mask)

    def drop_by_word(self, embedded_TBE: Tensor, ids_TB: Tensor) -> tuple[Tensor, Tensor]:
        """One mask for all of a word's occurrences in a pass (after Gal and Ghahramani 2016).

        Also returns keys [T,B]: positions with equal keys have equal output vectors.
        """
        if not (self.training and self.rate):
            return embedded_TBE, ids_TB
        keys_TB, width = ids_TB, embedded_TBE.shape[2]
        if (pass_count := get_draw_context().pass_count) > 1:
            pass_index_B = torch.arange(ids_TB.shape[1], device=ids_TB.device) % pass_count
            keys_TB = pass_count * ids_TB + pass_index_B
        masks = self._draw_from_pool(0, _WORD_MASK_COUNT * width, embedded_TBE).view(-1, width)
        return embedded_TBE * F.embedding(keys_TB % _WORD_MASK_COUNT, masks), keys_TB

    def _draw_mask(self, values_BTH: Tensor) -> Tensor:
        """Return the slice of the whole batch's mask that covers the rows of `values_BTH`."""
        context, (row_count, length, width) = get_draw_context(), values_BTH.shape
        row_size = max(length, context.max_length) * width
        offset = context.first_row * context.pass_count * row_size
        masks = self._draw_from_pool(offset, row_count * row_size, values_BTH)
        return masks.as_strided(values_BTH.shape, (row_size, width, 1))

    def _draw_from_pool(self, offset: int, size: int, values: Tensor) -> Tensor:
        """`size` elements, from `offset` past a random index, on the device of `values`."""
        start = (get_draw_context().draw_integer(_POOL_PERIOD) + offset) % _POOL_PERIOD
        period_count = 1 + 2 ** (size // _POOL_PERIOD).bit_length()
        pool = _build_pool(self.rate, period_count, values.dtype, values.device)
        return pool[start : start + size]


@lru_cache(maxsize=8)
def _build_pool(rate: float, period_count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return scaled masks. The seed is fixed, so only the offsets into the pool are random."""
    draws = torch.rand(_POOL_PERIOD, generator=torch.Generator().manual_seed(0))
    return ((draws >= rate) / (1 - rate)).to(device, dtype).repeat(period_count)
