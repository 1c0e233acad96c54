"""Heads that train without scoring the whole vocabulary. Search always scores all of it."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.fused_loss import Targets, linear_cross_entropy
from pipeline.models.heads import Head, HeadInputs, TiedHead
from pipeline.models.protocols import DecoderOutput
from pipeline.models.rng import get_draw_context


class _RankedHead(Head):
    """Indexes tokens by frequency rank, where 0 is the most frequent."""

    rank_V: Tensor

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__()
        self.register_buffer("rank_V", torch.arange(inputs.vocab_size))

    def set_corpus_statistics(self, token_counts_V: Tensor, source_to_target: Tensor) -> None:
        self.rank_V.copy_(token_counts_V.argsort(descending=True, stable=True).argsort())


class AdaptiveHead(_RankedHead):
    """Adaptive softmax: rare tokens are in clusters of lower dimension (Grave et al. 2017)."""

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs)
        cutoffs = sorted({max(1, inputs.vocab_size // 16), inputs.vocab_size // 4})
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(
            inputs.feature_size,
            inputs.vocab_size,
            cutoffs,
            div_value=min(2, inputs.feature_size**0.4),
            head_bias=True,
        )

    def compute_log_probs(self, output: DecoderOutput) -> Tensor:
        return self.softmax.log_prob(output.features).index_select(1, self.rank_V)

    def compute_loss(self, output: DecoderOutput, targets: Targets) -> Tensor:
        label_log_probs_N: Tensor = self.softmax(
            output.features, self.rank_V[targets.labels_N]
        ).output
        # DistributedDataParallel needs a gradient even for a cluster that has no label here.
        zero = sum(weight[0, 0] * 0 for weight in self.softmax.tail.parameters())
        return zero - label_log_probs_N.to(targets.scale_N.dtype) @ targets.scale_N


class HierarchicalHead(_RankedHead):
    """P(token) = P(class) P(token | class), for C classes of M tokens each (Goodman 2001)."""

    padding_mask_CM: Tensor

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs)
        class_size = math.ceil(inputs.vocab_size**0.5)
        class_count = math.ceil(inputs.vocab_size / class_size)
        self.classes = nn.Linear(inputs.feature_size, class_count)
        self.weight_CMH = nn.Parameter(
            torch.randn(class_count, class_size, inputs.feature_size) / inputs.feature_size**0.5
        )
        self.bias_CM = nn.Parameter(torch.zeros(class_count, class_size))
        ranks = torch.arange(class_count * class_size).view(class_count, class_size)
        self.register_buffer("padding_mask_CM", ranks >= inputs.vocab_size, persistent=False)

    def compute_log_probs(self, output: DecoderOutput) -> Tensor:
        logits = F.linear(
            output.features, self.weight_CMH.flatten(0, 1), self._mask_bias().flatten()
        )
        within_NCM = logits.unflatten(1, self.bias_CM.shape).log_softmax(2)
        joint_NCM: Tensor = self.classes(output.features).log_softmax(1)[..., None] + within_NCM
        return joint_NCM.flatten(1).index_select(1, self.rank_V)

    def compute_loss(self, output: DecoderOutput, targets: Targets) -> Tensor:
        ranks, order = self.rank_V[targets.labels_N].sort(stable=True)
        features, scale = output.features.index_select(0, order), targets.scale_N[order]
        classes, members = ranks // self.bias_CM.shape[1], ranks % self.bias_CM.shape[1]
        groups = features.split(classes.bincount(minlength=len(self.bias_CM)).tolist())
        layers = zip(groups, self.weight_CMH.unbind(), self._mask_bias().unbind(), strict=True)
        within_NM = torch.cat([F.linear(*layer) for layer in layers if len(layer[0])])
        losses_N = F.cross_entropy(
            self.classes(features).to(scale.dtype), classes, reduction="none"
        )
        losses_N = losses_N + F.cross_entropy(within_NM.to(scale.dtype), members, reduction="none")
        return losses_N @ scale

    def _mask_bias(self) -> Tensor:
        return self.bias_CM.masked_fill(self.padding_mask_CM, -torch.inf)


class SampledHead(TiedHead):
    """Sampled softmax over the batch's labels and a sample of other tokens (Jean et al. 2015)."""

    counts_V: Tensor

    def __init__(self, inputs: HeadInputs) -> None:
        super().__init__(inputs)
        self.sample_count = max(512, inputs.vocab_size // 16)
        self.register_buffer("counts_V", torch.ones(inputs.vocab_size, dtype=torch.long))

    def set_corpus_statistics(self, token_counts_V: Tensor, source_to_target: Tensor) -> None:
        self.counts_V.copy_((token_counts_V + 1) * self._make_output_mask())

    def compute_loss(self, output: DecoderOutput, targets: Targets) -> Tensor:
        if not self.training:
            return super().compute_loss(output, targets)
        labels_M = targets.labels_N if targets.batch_labels_M is None else targets.batch_labels_M
        label_probs = F.normalize(self.counts_V.float(), p=1, dim=0)
        sample_probs = F.normalize(self.counts_V.sqrt(), p=1, dim=0)
        candidates = torch.cat([labels_M, self._draw_sample(sample_probs)]).unique()
        # Frequent candidates are negatives more often, so subtract the log inclusion probability.
        log_absent = (
            len(labels_M) * (-label_probs).log1p() + self.sample_count * (-sample_probs).log1p()
        )
        log_inclusion_prob = (-log_absent[candidates].expm1()).log()
        bias = self.bias.index_select(0, candidates) - log_inclusion_prob.to(self.bias.dtype)
        weight = self.weight.index_select(0, candidates)
        targets = replace(targets, labels_N=torch.searchsorted(candidates, targets.labels_N))
        return linear_cross_entropy(self.compute_features(output), weight, bias, targets)

    def _draw_sample(self, probabilities_V: Tensor) -> Tensor:
        """Drawn on the CPU, so that a seed gives the same ids on every device."""
        generator = get_draw_context().generator
        ids = torch.multinomial(probabilities_V.cpu(), self.sample_count, True, generator=generator)
        return ids.to(probabilities_V.device)
