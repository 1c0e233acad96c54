"""Matrix multiplication, dispatched to the faster of torch's two CPU libraries.

torch runs fp32 matmuls in MKL, which is half as fast as oneDNN on newer AMD CPUs. oneDNN also fuses
the bias and ReLU. On other CPUs MKL is 10% faster, except for the small batches at the end of a
search.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CPU_CAPABILITIES = torch.cpu.get_capabilities()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and bool(_CPU_CAPABILITIES.get("avx2"))
# Only AMD CPUs have sse4a.
_MKL_IS_SLOW = _HAS_ONEDNN and all(map(_CPU_CAPABILITIES.get, ("sse4a", "avx512_f")))
_MAX_SMALL_BATCH_ROWS, _ROW_MULTIPLE = 32, 16
_WEIGHT_CACHE: ContextVar[dict[Tensor, Tensor] | None] = ContextVar("weight_cache", default=None)


@contextmanager
def enable_weight_cache() -> Iterator[None]:
    """Enter inference mode, and pack each weight for oneDNN only once. Weights must not change."""
    token = _WEIGHT_CACHE.set({})
    try:
        with torch.inference_mode():
            yield
    finally:
        _WEIGHT_CACHE.reset(token)


def get_cached_weight(key: Tensor, compute_weight: Callable[[], Tensor]) -> Tensor:
    """Return `compute_weight()`, cached under `key` inside `enable_weight_cache`."""
    if (cache := _WEIGHT_CACHE.get()) is None:
        return compute_weight()
    if key not in cache:
        cache[key] = nn.Parameter(compute_weight(), requires_grad=False)
    return cache[key]


def compute_linear(
    x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Return `F.linear` [N,O], followed by ReLU if `relu`. Does not support autograd."""
    if not (_HAS_ONEDNN and x_NI.is_cpu and x_NI.numel() and _should_use_onednn(x_NI)):
        y_NO = F.linear(x_NI, weight_OI, bias_O)
        return y_NO.relu_() if relu else y_NO
    cache = _WEIGHT_CACHE.get()
    if cache is None or not isinstance(weight_OI, nn.Parameter):
        return _compute_linear_onednn(x_NI, weight_OI, bias_O, relu)
    if weight_OI not in cache:
        cache[weight_OI] = torch.ops.mkldnn._reorder_linear_weight(weight_OI, 256)
    # The row count falls during a search, and oneDNN compiles a kernel for each count.
    row_count = len(x_NI)
    if row_count > _ROW_MULTIPLE and (padding_count := -row_count % _ROW_MULTIPLE):
        x_NI = torch.cat([x_NI, x_NI[:padding_count]])
    return _compute_linear_onednn(x_NI, cache[weight_OI], bias_O, relu)[:row_count]


def _compute_linear_onednn(
    x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None, relu: bool
) -> Tensor:
    activation = "relu" if relu else "none"
    y_NO: Tensor = torch.ops.mkldnn._linear_pointwise(x_NI, weight_OI, bias_O, activation, [], "")
    return y_NO


def compute_weight_gradient(
    grad_NO: Tensor, x_NI: Tensor, accumulator: Tensor | None = None
) -> Tensor:
    """Return `grad_NO.T @ x_NI` [O,I], added in place to `accumulator` if that is given.

    oneDNN must first copy one operand, so it is used only where MKL is slow.
    """
    if not (_MKL_IS_SLOW and x_NI.is_cpu and x_NI.dtype == torch.float32):
        return grad_NO.T @ x_NI if accumulator is None else accumulator.addmm_(grad_NO.T, x_NI)
    if grad_NO.shape[1] <= x_NI.shape[1]:
        grad_OI = compute_linear(grad_NO.T, x_NI.T)
    else:
        grad_OI = compute_linear(x_NI.T, grad_NO.T).T
    return grad_OI if accumulator is None else accumulator.add_(grad_OI)


def multiply_batched(left_BIK: Tensor, right_BKJ: Tensor) -> Tensor:
    """Return the batched matmul [B,I,J].

    bf16 is upcast on a CPU, where compiling a oneDNN kernel takes longer than the matmul in MKL.
    """
    if left_BIK.is_cpu and left_BIK.dtype == torch.bfloat16:
        return (left_BIK.float() @ right_BKJ.float()).bfloat16()
    return left_BIK @ right_BKJ


def apply_linear(
    x: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None, relu: bool = False
) -> Tensor:
    """`compute_linear` with autograd and any leading dimensions: [...,I] to [...,O]."""
    multiply = _Linear.apply if torch.is_grad_enabled() else compute_linear
    y_NO: Tensor = multiply(x.flatten(0, -2), weight_OI, bias_O, relu)
    return y_NO.view(*x.shape[:-1], len(weight_OI))


def apply_linear_by_id(x: Tensor, ids: Tensor | None, weight_OI: Tensor, bias_O: Tensor) -> Tensor:
    """`apply_linear`, computed once per unique id. Rows of `x` with equal `ids` must be equal."""
    if ids is None:
        return apply_linear(x, weight_OI, bias_O)
    unique_ids, inverse_indices = ids.flatten().unique(return_inverse=True)
    representative_indices = torch.empty_like(unique_ids).scatter_(
        0, inverse_indices, torch.arange(len(inverse_indices))
    )
    y_DO = apply_linear(x.flatten(0, -2).index_select(0, representative_indices), weight_OI, bias_O)
    return y_DO.index_select(0, inverse_indices).view(*ids.shape, -1)


class Linear(nn.Linear):
    """`nn.Linear` through `apply_linear`, with an optional fused ReLU."""

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        return apply_linear(input, self.weight, self.bias, relu)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None, relu: bool
    ) -> Tensor:
        y_NO = compute_linear(x_NI, weight_OI, bias_O, relu)
        ctx.save_for_backward(x_NI, weight_OI, y_NO if relu else None)
        return y_NO

    @staticmethod
    def backward(ctx: Any, grad_NO: Tensor) -> tuple[Tensor | None, ...]:
        x_NI, weight_OI, relu_output_NO = ctx.saved_tensors
        if relu_output_NO is not None:
            grad_NO = torch.ops.aten.threshold_backward(grad_NO, relu_output_NO, 0)
        grad_NO = grad_NO.contiguous()
        grad_bias = grad_NO.sum(0) if ctx.needs_input_grad[2] else None
        return (
            compute_linear(grad_NO, weight_OI.T),
            compute_weight_gradient(grad_NO, x_NI),
            grad_bias,
            None,
        )


def _should_use_onednn(x_NI: Tensor) -> bool:
    if x_NI.dtype == torch.float32:
        return _MKL_IS_SLOW or (
            len(x_NI) <= _MAX_SMALL_BATCH_ROWS and _WEIGHT_CACHE.get() is not None
        )
    return x_NI.dtype == torch.bfloat16 and bool(_CPU_CAPABILITIES.get("avx512_bf16"))
