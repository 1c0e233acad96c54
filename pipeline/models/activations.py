"""Faster CPU versions of activation functions that torch runs several times too slowly."""

import torch
from torch import Tensor

_MIN_VECTORIZED_ROW_SIZE = 32
_MINUS_ONE = torch.tensor(-1.0)


def softmax(scores: Tensor) -> Tensor:
    """Softmax over the last dimension.

    A short row does not fill a vector register, so short rows are vectorized across rows instead.
    """
    if scores.is_cpu and scores.shape[-1] < _MIN_VECTORIZED_ROW_SIZE:
        return scores.flatten(0, -2).T.softmax(0).T.contiguous().view(scores.shape)
    return scores.softmax(-1)


def tanh(values: Tensor, out: Tensor | None = None) -> Tensor:
    """Compute 2 sigmoid(2x) - 1 in fp32, which has enough precision. `out` supports no autograd."""
    if not (values.is_cpu and values.dtype == torch.float32):
        return torch.tanh(values, out=out)
    sigmoid = torch.mul(values, 2, out=out).sigmoid_()
    return torch.add(_MINUS_ONE, sigmoid, alpha=2, out=out)
