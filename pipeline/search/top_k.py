"""Top-k of long rows. On a CPU, `amax` and NumPy are vectorized, and `torch.topk` is not."""

import numpy as np
import torch
from torch import Tensor

_GROUP_SIZE = 32


def select_top_k(values_BX: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` highest values [B,k] of each row and their indices, as `torch.topk` does.

    On a CPU, only the `k` groups of columns with the highest maxima are searched, since they
    contain the `k` highest values.
    """
    row_count, column_count = values_BX.shape
    group_count = column_count // _GROUP_SIZE
    if group_count <= k or not values_BX.is_cpu:
        return values_BX.topk(min(k, column_count))
    if k == 1:
        indices = torch.from_numpy(values_BX.numpy().argmax(1, keepdims=True))
        return values_BX.gather(1, indices), indices
    maxima_BG = (
        values_BX[:, : group_count * _GROUP_SIZE].unflatten(1, (_GROUP_SIZE, group_count)).amax(1)
    )
    member_indices = _find_unsorted_top_indices(maxima_BG, k)[..., None] + torch.arange(
        0, group_count * _GROUP_SIZE, group_count
    )
    remainder_indices = torch.arange(group_count * _GROUP_SIZE, column_count).expand(row_count, -1)
    indices = torch.cat([member_indices.flatten(1), remainder_indices], 1)
    indices = indices.gather(1, _find_unsorted_top_indices(values_BX.gather(1, indices), k))
    top_values, order = values_BX.gather(1, indices).topk(k)
    return top_values, indices.gather(1, order)


def _find_unsorted_top_indices(values_BX: Tensor, k: int) -> Tensor:
    return torch.from_numpy(np.argpartition(values_BX.numpy(), -k, 1)[:, -k:])
