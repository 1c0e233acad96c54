"""Fused output layer and cross-entropy, which never materializes the full [N,V] logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.models.matmul import compute_linear, compute_weight_gradient

# Logits per chunk: small enough to fit a CPU's cache, large enough to saturate a GPU.
_CHUNK_LOGITS = {"cpu": 1 << 21, "gpu": 1 << 27}


@dataclass(frozen=True)
class Targets:
    """The labels and loss weights (`scale_N`) at N positions.

    With `consistency` above 0, adjacent positions form R-Drop pairs: the same token under two
    dropout masks. Each is also trained towards the other's prediction, with that weight (after
    Liang et al. 2021). This term adds to the gradient but not to the loss value, so loss curves
    stay comparable.
    """

    labels_N: Tensor
    scale_N: Tensor
    smoothing: float = 0
    consistency: float = 0
    batch_labels_M: Tensor | None = None  # of the whole batch, if `labels_N` are of a slice


def linear_cross_entropy(
    features_NH: Tensor, weight_VH: Tensor, bias_V: Tensor, targets: Targets
) -> Tensor:
    """Return a linear layer's cross-entropy, summed with the weights `targets.scale_N`."""
    loss: Tensor = _LinearCrossEntropy.apply(
        features_NH, weight_VH, bias_V, targets, torch.is_grad_enabled()
    )
    return loss


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features_NH: Tensor,
        weight_VH: Tensor,
        bias_V: Tensor,
        targets: Targets,
        needs_gradient: bool,
    ) -> Tensor:
        labels_N, scale_N, smoothing = targets.labels_N, targets.scale_N, targets.smoothing
        vocab_size = len(weight_VH)
        chunk_size = max(
            256, _CHUNK_LOGITS["cpu" if features_NH.is_cpu else "gpu"] // vocab_size // 64 * 64
        )
        uniform_mass = smoothing / vocab_size
        loss = scale_N.new_zeros(())
        grad_features = torch.empty_like(features_NH)
        grad_weight, grad_bias = torch.zeros_like(weight_VH), torch.zeros_like(bias_V)
        loss_dtype = loss.dtype
        # By linearity, the sum of a row's logits is its product with the summed weights.
        weight_sum_H, bias_sum = weight_VH.sum(0, dtype=loss_dtype), bias_V.sum(dtype=loss_dtype)
        logit_sums_N = features_NH.to(loss_dtype) @ weight_sum_H + bias_sum
        for start in range(0, len(labels_N), chunk_size):
            chunk = slice(start, start + chunk_size)
            features, labels = features_NH[chunk], labels_N[chunk]
            logits = compute_linear(features, weight_VH, bias_V)
            # Indexing, because `scatter` copies all of a bf16 tensor to fp32.
            label_indices = torch.arange(len(labels), device=labels.device), labels
            label_logit = logits[label_indices].to(loss_dtype)
            max_logit = logits.amax(1).to(loss_dtype)
            # One `exp` pass serves loss and gradient: log-sum-exp is recovered from the maximum
            # probability, which cannot underflow.
            probabilities = torch.softmax(logits, 1, out=logits)
            log_sum_exp = max_logit - probabilities.amax(1).to(loss_dtype).log()
            target_logit = (1 - smoothing) * label_logit + uniform_mass * logit_sums_N[chunk]
            loss += (log_sum_exp - target_logit) @ scale_N[chunk]
            if not needs_gradient:
                continue

            # The gradient of the logits is the prediction minus the smoothed label.
            grad_logits = probabilities.sub_(uniform_mass)
            # Assigning a Python 0 would be a blocking copy to a GPU.
            grad_logits[label_indices] = grad_logits.new_zeros(())
            # Not p - 1: in bf16, a probability near 1 has too little precision.
            grad_logits[label_indices] = -grad_logits.sum(1)
            if targets.consistency:
                pair_difference = grad_logits[0::2] - grad_logits[1::2]
                grad_logits[0::2].add_(pair_difference, alpha=targets.consistency)
                grad_logits[1::2].sub_(pair_difference, alpha=targets.consistency)
            scale = scale_N[chunk, None].to(grad_logits.dtype)
            torch.mul(compute_linear(grad_logits, weight_VH.T), scale, out=grad_features[chunk])
            compute_weight_gradient(grad_logits, features * scale, accumulator=grad_weight)
            grad_bias += (scale.T @ grad_logits)[0]
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return loss

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * grad_loss for grad in ctx.saved_tensors), None, None
