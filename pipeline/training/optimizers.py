"""Muon (Jordan et al. 2024) and AdamW, with low-precision gradients and fp32 master weights.

`torch.optim.Muon` loops over the matrices and always uses bf16, which most CPUs emulate slowly.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.models.metadata import RnnConfig
from pipeline.models.seq2seq import Seq2Seq
from pipeline.training.settings import TrainSettings

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum for `matrices`, batched by shape and computed in `dtype`."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(_transpose_if_tall(matrix).shape, []).append(matrix)
        groups = [{"params": same_shape} for same_shape in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            grads = torch.stack([_transpose_if_tall(matrix.grad) for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(grads)
            state["momentum"].lerp_(grads, 1 - _MOMENTUM)
            updates = _orthogonalize(grads.lerp_(state["momentum"], _MOMENTUM).to(self._dtype))
            # Match the RMS of Adam's update, so that both can share a learning rate.
            step_size = group["lr"] * 0.2 * updates.shape[2] ** 0.5
            for matrix, update in zip(matrices, updates.float(), strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                _transpose_if_tall(matrix).sub_(update, alpha=step_size)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` [B,I,J], I <= J, towards 1 by Newton-Schulz steps."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = matrices / norms.clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _transpose_if_tall(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def select_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 if `device` supports it natively, else fp32. Emulated bf16 is much slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        is_native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if is_native else torch.float32


def compute_learning_rate(
    step: int, step_count: int, peak: float, settings: TrainSettings
) -> float:
    """Return the rate at the 0-based `step`: linear warmup to `peak`, then linear decay."""
    warmup = int(settings.warmup * step_count)
    if step < warmup:
        return peak * (step + 1) / warmup
    floor = settings.final_learning_rate
    return floor + (peak - floor) * (step_count - step) / (step_count - warmup)


def init_xavier(model: nn.Module) -> None:
    """Apply Xavier-uniform initialization to every matrix except the embeddings."""
    embeddings = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    for parameter in model.parameters():
        if parameter.dim() == 2 and parameter not in embeddings:
            nn.init.xavier_uniform_(parameter)


class MixedPrecisionOptimizer:
    """Updates the fp32 `model` from the gradients of `working`, its copy in `dtype`."""

    def __init__(self, model: Seq2Seq, settings: TrainSettings, weight_decay: float) -> None:
        self.dtype = (
            select_fast_dtype(model.device) if settings.precision == "auto" else torch.float32
        )
        self.working_model = (
            model if self.dtype == torch.float32 else copy.deepcopy(model).to(self.dtype)
        )
        self._clip_norm = settings.clip_norm
        self._weights: list[Tensor] = list(model.parameters())
        self._working_weights: list[Tensor] = list(self.working_model.parameters())
        # Views of one buffer, so that its norm is one operation.
        sizes = [weight.numel() for weight in self._weights]
        self._flat_gradient = torch.zeros(sum(sizes), device=model.device)
        self._grads = [
            grad.view_as(weight)
            for weight, grad in zip(self._weights, self._flat_gradient.split(sizes), strict=True)
        ]
        matrices = _list_hidden_matrices(model) if settings.optimizer == "muon" else []
        adam_weights = [weight for weight in self._weights if weight not in set(matrices)]
        # With Muon, Adam updates the embeddings. In an RNN, lower momentum converges faster.
        betas = 0.5 if matrices and isinstance(model.architecture.shape, RnnConfig) else 0.9, 0.98
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam_weights, betas=betas, weight_decay=weight_decay, fused=True)
        ]
        if matrices:
            self._optimizers.append(Muon(matrices, weight_decay, self.dtype))

    @torch.no_grad()
    def update(self, learning_rate: float) -> None:
        """Clip the gradients of `working`, and take one optimizer step at `learning_rate`."""
        grads = [
            torch.zeros_like(weight) if weight.grad is None else weight.grad
            for weight in self._working_weights
        ]
        torch._foreach_copy_(self._grads, grads)
        if self._clip_norm:
            norm = self._flat_gradient.dot(self._flat_gradient).sqrt()
            self._flat_gradient *= (self._clip_norm / norm).clamp(max=1)
        for weight, grad in zip(self._weights, self._grads, strict=True):
            weight.grad = grad
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
        self._copy_to_working_model()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{optimizer_index}.{weight_index}.{name}": value
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for weight_index, weight_state in optimizer.state_dict()["state"].items()
            for name, value in weight_state.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the result of `state_dict`. Load the model's weights first."""
        state_dicts: list[dict[str, Any]] = [
            optimizer.state_dict() | {"state": {}} for optimizer in self._optimizers
        ]
        for key, value in state.items():
            optimizer_index, weight_index, name = key.split(".")
            optimizer_state = state_dicts[int(optimizer_index)]["state"]
            optimizer_state.setdefault(int(weight_index), {})[name] = value
        for optimizer, state_dict in zip(self._optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(state_dict)
        self._copy_to_working_model()

    @torch.no_grad()
    def _copy_to_working_model(self) -> None:
        if self.dtype != torch.float32:
            torch._foreach_copy_(self._working_weights, self._weights)


def _list_hidden_matrices(model: Seq2Seq) -> list[Tensor]:
    """Return the weights for Muon: those between hidden layers, not embeddings or the head."""
    return [
        weight
        for name, weight in model.named_parameters()
        if weight.dim() == 2 and len(weight) > 1
        if not name.startswith("head.") and "embedding" not in name
    ]
