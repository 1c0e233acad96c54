"""The gradient of one batch, accumulated over slices in one or more processes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.models.batch import Batch
from pipeline.models.seq2seq import Seq2Seq
from pipeline.training.distributed import DistributedContext
from pipeline.training.loss import Objective, compute_slice_loss
from pipeline.training.settings import Reduction, TrainSettings

# Minimum tokens times parameters for using two threads. Below it, they contend for the GIL.
_MIN_WORK_FOR_THREADS = 4e9


class _LossModule(nn.Module):
    """Wraps the model and its loss, since DistributedDataParallel hooks a single forward call."""

    def __init__(self, model: Seq2Seq, reduction: Reduction) -> None:
        super().__init__()
        self.model, self._reduction = model, reduction

    def forward(self, batch: Batch, row_indices: Tensor, objective: Objective, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return compute_slice_loss(
            self.model, batch, row_indices, self._reduction, objective, generator
        )


class GradientComputer:
    """Backpropagates a batch in slices, across processes, accumulation steps or two threads."""

    def __init__(
        self, model: Seq2Seq, settings: TrainSettings, distributed: DistributedContext
    ) -> None:
        self._model, self._settings, self._distributed = model, settings, distributed
        self._loss: nn.Module = _LossModule(model, settings.loss)
        self._no_sync = contextlib.nullcontext
        if distributed.world_size > 1:
            self._loss = DistributedDataParallel(self._loss, forward_sync_buffers=False)
            self._no_sync = self._loss.no_sync  # type: ignore[assignment]
        # Two half batches, each on half the threads, use the CPU better than intra-op parallelism.
        # The sum of two gradients is bitwise independent of their order; that of three is not.
        self._executor, thread_count = None, torch.get_num_threads()
        self._parameter_count = model.count_parameters()
        is_fp32 = next(model.parameters()).dtype == torch.float32
        is_single_slice = distributed.world_size * settings.accumulate == 1
        if model.device.type == "cpu" and is_fp32 and is_single_slice and thread_count > 1:
            self._executor = ThreadPoolExecutor(
                2, "half_batch", torch.set_num_threads, (thread_count // 2,)
            )

    def compute_gradients(self, batch: Batch, objective: Objective, step: int) -> Tensor:
        """Set each parameter's `grad` for `batch`, and return this process's part of the loss."""
        settings, distributed = self._settings, self._distributed
        executor = self._executor if self._should_use_threads(batch, objective) else None
        slice_count = 2 if executor else distributed.world_size * settings.accumulate
        slice_indices = range(distributed.rank, slice_count, distributed.world_size)
        slice_rows = torch.arange(len(batch.tgt_ids_BT)).tensor_split(slice_count)
        # Derived from `step`, so that resuming needs no random state.
        seed = int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0])

        def backward_slice(index: int) -> Tensor:
            row_indices = slice_rows[index]
            # A process with no rows must still join the all-reduce.
            weight = 1 if len(row_indices) else 0
            row_indices = row_indices if len(row_indices) else torch.tensor([0])
            with contextlib.nullcontext() if index == slice_indices[-1] else self._no_sync():
                loss: Tensor = self._loss(batch, row_indices, objective, seed) * weight
                # DistributedDataParallel averages the gradients, and their sum is needed.
                torch.autograd.backward(loss * distributed.world_size)
            return loss.detach()

        self._model.train().zero_grad()
        map_slices = executor.map if executor else map
        return torch.stack(list(map_slices(backward_slice, slice_indices))).sum()

    def _should_use_threads(self, batch: Batch, objective: Objective) -> bool:
        token_count = batch.tgt_ids_BT.numel() * objective.pass_count
        return (
            len(batch.tgt_ids_BT) > 1
            and token_count * self._parameter_count >= _MIN_WORK_FOR_THREADS
        )
