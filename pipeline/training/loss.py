"""Masked cross-entropy under each reduction, with teacher forcing and scheduled sampling.

Batches arrive on the CPU, where everything that depends on their lengths is computed. So no value
is read back from a GPU, and the host never synchronizes with it.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipeline.models.batch import Batch
from pipeline.models.fused_loss import Targets
from pipeline.models.protocols import DecoderState
from pipeline.models.rng import DrawContext, get_draw_context, use_draw_context
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.greedy import suppress_special_tokens
from pipeline.training.settings import Reduction, TeacherForcingSettings


def compute_teacher_forcing_ratio(
    epoch: float, epoch_count: float, settings: TeacherForcingSettings
) -> float:
    """Return the probability of feeding the reference token at `epoch` of `epoch_count`."""
    start, floor = settings.ratio, settings.floor
    elapsed = epoch - settings.hold
    if settings.schedule == "constant" or elapsed < 0:
        return start
    if settings.schedule == "steps":
        return max(floor, start - settings.step * (elapsed // settings.every))
    if settings.schedule == "linear":
        return start - (start - floor) * elapsed / (epoch_count - settings.hold)
    # Bengio et al. 2015: k / (k + exp(epoch / k)), written so that it cannot overflow.
    weight = settings.k * math.exp(-elapsed / settings.k)
    return floor + (start - floor) * weight / (weight + 1)


@torch.no_grad()
def sample_decoder_input(
    model: Seq2Seq, state: DecoderState, true_inputs_BT: Tensor, ratio: float
) -> Tensor:
    """Return inputs [B,T]: `true_inputs_BT` with probability `ratio`, else the model's argmax.

    Sampling is not differentiable, so this only chooses the inputs step by step, and the caller
    trains on them in one pass. All R-Drop passes of a row get the inputs of its first pass.
    """
    context, device = get_draw_context(), true_inputs_BT.device
    first_pass_rows = torch.arange(0, len(true_inputs_BT), context.pass_count, device=device)
    inputs_BT = true_inputs_BT[first_pass_rows]
    state = state.select(first_pass_rows, first_pass_rows)
    row_count, length = inputs_BT.shape
    # Slices differ in size, so the draws below come from generators that no later draw uses.
    choice_generator, dropout_generator = (
        torch.Generator().manual_seed(context.draw_integer(2**32)) for _ in range(2)
    )
    shape = context.first_row + row_count, max(length, context.max_length)
    sampled_BT = torch.rand(shape, generator=choice_generator)[context.first_row :] >= ratio
    with use_draw_context(replace(context, generator=dropout_generator, pass_count=1)):
        for t in range(1, length):
            output, state = model.decoder(inputs_BT[:, t - 1 : t], state)
            row_indices = sampled_BT[:, t].nonzero()[:, 0].to(device, non_blocking=True)
            if len(row_indices):
                log_probs = suppress_special_tokens(
                    model.head.compute_log_probs(output.select_positions(row_indices))
                )
                inputs_BT[row_indices, t] = log_probs.max(1).indices
    return inputs_BT.repeat_interleave(context.pass_count, 0)


@dataclass(frozen=True)
class Objective:
    """Label smoothing, the teacher forcing ratio and the R-Drop weight for one step."""

    smoothing: float = 0
    teacher_forcing: float = 1
    consistency: float = 0

    @property
    def pass_count(self) -> int:
        return 2 if self.consistency else 1


def compute_batch_loss(
    model: Seq2Seq, batch: Batch, reduction: Reduction, objective: Objective | None = None
) -> Tensor:
    """Return the scalar loss of the whole `batch`. The default objective is plain cross-entropy."""
    row_indices = torch.arange(len(batch.tgt_ids_BT))
    return compute_slice_loss(model, batch, row_indices, reduction, objective or Objective())


def compute_slice_loss(
    model: Seq2Seq,
    batch: Batch,
    row_indices: Tensor,
    reduction: Reduction,
    objective: Objective,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Return the part of `batch`'s loss that comes from the consecutive `row_indices`.

    Given generators with equal seeds, the slices' losses add up to that of the whole batch.
    """
    max_length = max(batch.src_ids_BS.shape[1], batch.tgt_ids_BT.shape[1])
    context = DrawContext(generator, int(row_indices[0]), max_length, objective.pass_count)
    repeated_rows = row_indices.repeat_interleave(objective.pass_count)
    batch_slice = batch.take(repeated_rows)
    length = batch_slice.tgt_ids_BT.shape[1]
    # The passes of each token are adjacent, as `Targets` requires.
    grid_BT = torch.arange(len(repeated_rows) * length).view(-1, length)
    pair_order = grid_BT.unflatten(0, (-1, objective.pass_count)).mT.flatten()
    positions_N = pair_order[batch_slice.valid_BT.flatten()[pair_order]]
    labels_N = batch_slice.tgt_ids_BT.flatten()[positions_N]
    scales_B = _compute_row_scales(batch, reduction)[repeated_rows] / objective.pass_count
    scale_N, batch_labels_M = scales_B[positions_N // length], batch.tgt_ids_BT[batch.valid_BT]
    positions_N, labels_N, scale_N, batch_labels_M = (
        tensor.to(model.device, non_blocking=True)
        for tensor in (positions_N, labels_N, scale_N, batch_labels_M)
    )
    targets = Targets(labels_N, scale_N, objective.smoothing, objective.consistency, batch_labels_M)
    batch_slice = batch_slice.to(model.device)
    with use_draw_context(context):
        state = model.init_state(batch_slice.src_ids_BS, batch_slice.src_valid_len_B)
        inputs_BT = batch_slice.decoder_input_BT
        if objective.teacher_forcing < 1:
            inputs_BT = sample_decoder_input(model, state, inputs_BT, objective.teacher_forcing)
        output, _ = model.decoder(inputs_BT, state)
        return model.head.compute_loss(output.select_positions(positions_N), targets)


@torch.no_grad()
def evaluate_loss(model: Seq2Seq, batch: Batch, slice_count: int) -> float:
    """Return the per-token loss in eval mode, computed in `slice_count` slices to bound memory."""
    model.eval()
    slices = torch.arange(len(batch.tgt_ids_BT)).chunk(slice_count)
    losses = (
        compute_slice_loss(model, batch, row_indices, "token", Objective())
        for row_indices in slices
    )
    return float(sum(losses))


def compute_loss_weight(batch: Batch, reduction: Reduction) -> int:
    """Return the weight of `batch` in a mean over batches: its token count or row count."""
    return int(batch.tgt_valid_len_B.sum()) if reduction == "token" else len(batch.tgt_ids_BT)


def _compute_row_scales(batch: Batch, reduction: Reduction) -> Tensor:
    """Return the loss weight of a token in each row, [B]."""
    lengths_B = batch.tgt_valid_len_B.to(torch.get_default_dtype())
    row_count, padded_length = batch.tgt_ids_BT.shape
    match reduction:
        case "token":
            return torch.ones_like(lengths_B) / lengths_B.sum()
        case "sentence":
            return 1 / (lengths_B * row_count)
        case "padded":
            return torch.ones_like(lengths_B) / (padded_length * row_count)
