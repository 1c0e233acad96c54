"""Output heads map the decoder output at N positions to distributions over the vocabulary."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.fused_loss import Targets, linear_cross_entropy
from pipeline.models.matmul import Linear, apply_linear, get_cached_weight
from pipeline.models.protocols import DecoderOutput
from pipeline.tokenization.special_tokens import EXCLUDED_TOKEN_LOG_PROB, UNK


@dataclass(frozen=True)
class HeadInputs:
    """The decoder's sizes and target embedding, from which a head is constructed."""

    feature_size: int
    context_size: int
    embedding: nn.Embedding
    source_vocab_size: int

    @property
    def vocab_size(self) -> int:
        return self.embedding.num_embeddings


class Head(nn.Module, ABC):
    """The base class of output heads. Each method takes a `DecoderOutput` of N flat positions."""

    output_ids_K: Tensor | None  # the output vocabulary, or None for all ids

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("output_ids_K", None, persistent=False)

    def restrict_output_vocabulary(self, in_targets_V: Tensor, is_pretrained: bool) -> None:
        """Output only the ids in the mask `in_targets_V` and, if `is_pretrained`, earlier ids."""

    def mask_excluded_biases(self) -> None:
        """Encode `output_ids_K` in the weights, for saving."""

    def restore_output_vocabulary(self) -> None:
        """Recover `output_ids_K` from loaded weights."""

    def set_corpus_statistics(self, token_counts_V: Tensor, source_to_target: Tensor) -> None:
        """Before training, store each target id's count and each source id's target id."""

    @abstractmethod
    def compute_log_probs(self, output: DecoderOutput) -> Tensor:
        """Return log-probabilities [N,V]. An id outside `output_ids_K` has a nominal value."""

    def compute_output_log_probs(self, output: DecoderOutput) -> Tensor:
        """Return the columns `output_ids_K` of `compute_log_probs`, [N,K]."""
        return self.compute_log_probs(output)

    def compute_loss(self, output: DecoderOutput, targets: Targets) -> Tensor:
        """Return the cross-entropy summed with weights `targets.scale_N`. Overridden for speed."""
        log_probs = self.compute_log_probs(output).to(targets.scale_N.dtype)
        smoothing = targets.smoothing
        label_log_probs = log_probs.gather(1, targets.labels_N[:, None])[:, 0]
        losses_N = -(label_log_probs * (1 - smoothing) + log_probs.mean(1) * smoothing)
        if targets.consistency:
            paired_probs = log_probs.detach().exp().unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            rdrop_losses_N = -(paired_probs * log_probs).sum(1)
            losses_N = losses_N + targets.consistency * (rdrop_losses_N - rdrop_losses_N.detach())
        return losses_N @ targets.scale_N


class LinearHead(Head):
    """logits = W features + b. Subclasses change only the features, or W.

    A third of a shared vocabulary may occur only in sources. Those rows of W are excluded from
    training and search, and are saved with a bias of -inf, which is equivalent.
    """

    def __init__(self, inputs: HeadInputs, weight: nn.Parameter | None = None) -> None:
        super().__init__()
        self.weight = (
            _create_output_weight(inputs.vocab_size, inputs.feature_size)
            if weight is None
            else weight
        )
        self.bias = nn.Parameter(torch.zeros(inputs.vocab_size))

    def restrict_output_vocabulary(self, in_targets_V: Tensor, is_pretrained: bool) -> None:
        bias_V = self.bias.data
        allowed_V = bias_V.isfinite() if is_pretrained else torch.arange(len(bias_V)) <= UNK
        bias_V.clamp_(min=bias_V[allowed_V].min())  # the optimizer would turn -inf into NaN
        self._set_output_mask(allowed_V | in_targets_V)

    def mask_excluded_biases(self) -> None:
        self.bias.data.masked_fill_(~self._make_output_mask(), -torch.inf)

    def restore_output_vocabulary(self) -> None:
        self._set_output_mask(~self.bias.isneginf())

    def compute_features(self, output: DecoderOutput) -> Tensor:
        """Return the input of W, [N,H]."""
        return output.features

    def compute_log_probs(self, output: DecoderOutput) -> Tensor:
        log_probs_NK = self.compute_output_log_probs(output)
        if self.output_ids_K is None:
            return log_probs_NK
        log_probs_NV = log_probs_NK.new_full(
            (len(log_probs_NK), len(self.bias)), EXCLUDED_TOKEN_LOG_PROB
        )
        return log_probs_NV.scatter_(1, self.output_ids_K.expand_as(log_probs_NK), log_probs_NK)

    def compute_output_log_probs(self, output: DecoderOutput) -> Tensor:
        logits_NK = apply_linear(self.compute_features(output), *self._select_output_weights())
        return torch.log_softmax(logits_NK, 1, out=None if logits_NK.requires_grad else logits_NK)

    def compute_loss(self, output: DecoderOutput, targets: Targets) -> Tensor:
        excluded_loss: Tensor | float = 0
        if self.output_ids_K is not None:
            excluded_N = ~self._make_output_mask()[targets.labels_N]  # only in held-out text
            excluded_loss = -EXCLUDED_TOKEN_LOG_PROB * (targets.scale_N * excluded_N).sum()
            targets = replace(
                targets,
                labels_N=torch.searchsorted(self.output_ids_K, targets.labels_N) * ~excluded_N,
                scale_N=targets.scale_N * ~excluded_N,
            )
        features = self.compute_features(output)
        return (
            linear_cross_entropy(features, *self._select_output_weights(), targets) + excluded_loss
        )

    def _select_output_weights(self) -> tuple[Tensor, Tensor]:
        if (ids_K := self.output_ids_K) is None:
            return self.weight, self.bias
        weight_KH = get_cached_weight(ids_K, lambda: self.weight.index_select(0, ids_K))
        return weight_KH, self.bias.index_select(0, ids_K)

    def _set_output_mask(self, output_mask_V: Tensor) -> None:
        self.output_ids_K = None if output_mask_V.all() else output_mask_V.nonzero()[:, 0]

    def _make_output_mask(self) -> Tensor:
        if self.output_ids_K is None:
            return torch.ones_like(self.bias, dtype=torch.bool)
        return torch.zeros_like(self.bias, dtype=torch.bool).index_fill_(0, self.output_ids_K, True)


class TiedHead(LinearHead):
    """W is the target embedding (Press and Wolf 2017)."""

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs, inputs.embedding.weight)  # type: ignore[arg-type]
        size = inputs.embedding.embedding_dim
        sizes_match = inputs.feature_size == size
        self.project = (
            nn.Identity() if sizes_match else Linear(inputs.feature_size, size, bias=False)
        )

    def compute_features(self, output: DecoderOutput) -> Tensor:
        features_NE: Tensor = self.project(output.features)
        return features_NE


class NonlinearHead(LinearHead):
    """One hidden layer before W."""

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs)
        self.hidden = Linear(inputs.feature_size, inputs.feature_size)

    def compute_features(self, output: DecoderOutput) -> Tensor:
        return F.gelu(self.hidden(output.features))


class FusedHead(LinearHead):
    """A projection of the concatenated state, context and input embedding (Cho et al. 2014)."""

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs)
        self.fuse = Linear(_get_concatenated_size(inputs), inputs.feature_size)

    def compute_features(self, output: DecoderOutput) -> Tensor:
        fused_NH: Tensor = self.fuse(_concatenate_outputs(output))
        return fused_NH


class CopyHead(Head):
    """A pointer-generator: a gated mixture of generating and copying (See et al. 2017).

    An out-of-vocabulary source word is copied as UNK, which the translator replaces with the word.
    """

    source_to_target: Tensor

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__()
        self.generator = TiedHead(inputs)
        self.gate = Linear(_get_concatenated_size(inputs), 1)
        self.register_buffer(
            "source_to_target", torch.zeros(inputs.source_vocab_size, dtype=torch.long)
        )

    def set_corpus_statistics(self, token_counts_V: Tensor, source_to_target: Tensor) -> None:
        self.source_to_target.copy_(source_to_target)

    def compute_log_probs(self, output: DecoderOutput) -> Tensor:
        assert output.attention is not None
        copy_prob_N1 = self.gate(_concatenate_outputs(output)).sigmoid()
        generated_NV = self.generator.compute_log_probs(output).exp() * (1 - copy_prob_N1)
        copy_ids_NS = self.source_to_target[output.source_ids]
        mixed_NV = generated_NV.scatter_add(1, copy_ids_NS, output.attention * copy_prob_N1)
        log_probs_NV: Tensor = (mixed_NV + 1e-20).log()
        return log_probs_NV


def _create_output_weight(vocab_size: int, size: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(vocab_size, size) / size**0.5)


def _concatenate_outputs(output: DecoderOutput) -> Tensor:
    return torch.cat([output.features, output.context, output.embedded], 1)


def _get_concatenated_size(inputs: HeadInputs) -> int:
    return inputs.feature_size + inputs.context_size + inputs.embedding.embedding_dim
