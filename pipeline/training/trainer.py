"""The training loop, with its history and its checkpoint selection."""

import copy
import math
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from pipeline.errors import UserError
from pipeline.models.batch import Batch
from pipeline.models.seq2seq import Seq2Seq
from pipeline.storage.files import Json
from pipeline.training.batches import DataCursor, TrainingShards
from pipeline.training.checkpoints import CheckpointStore, Snapshot
from pipeline.training.distributed import DistributedContext
from pipeline.training.gradients import GradientComputer
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.loss import (
    Objective,
    compute_loss_weight,
    compute_teacher_forcing_ratio,
    evaluate_loss,
)
from pipeline.training.optimizers import MixedPrecisionOptimizer, compute_learning_rate
from pipeline.training.progress import Progress, show_progress
from pipeline.training.settings import TrainSettings
from pipeline.training.validation import ValidationScores, Validator

_CURVE_POINT_COUNT = 50
_GPU_SYNC_INTERVAL_STEPS = 20


@dataclass
class TrainingHistory:
    """The counters and curves of a run so far, saved in each checkpoint."""

    steps: int = 0
    cursor: DataCursor = field(default_factory=DataCursor)  # of the next batch
    token_count: int = 0
    seconds: float = 0.0
    update_seconds: float = 0.0  # excluding validation and checkpoints
    loss_sum: float = 0.0  # since the curve's last point
    loss_weight: float = 0.0
    curve: list[Json] = field(default_factory=list)
    validations: list[Json] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: Json) -> Self:
        return replace(cls(**content), cursor=DataCursor(*content["cursor"]))


@dataclass
class CheckpointSelector:
    """The selected weights, with their scores and step, and the early stopping counter."""

    best: ValidationScores | None = None
    validations_since_best: int = 0
    scores: ValidationScores | None = None
    step: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)

    def record_validation(
        self, model: Seq2Seq, scores: ValidationScores, step: int, keep_best: bool
    ) -> None:
        """Select `model`'s weights if `scores` are the best so far, or if not `keep_best`."""
        if self.best is None or scores.is_better_than(self.best):
            self.best, self.validations_since_best = scores, 0
        else:
            self.validations_since_best += 1
        if self.validations_since_best == 0 or not keep_best:
            self.scores, self.step, self.weights = scores, step, copy.deepcopy(model.state_dict())

    def to_json(self) -> Json:
        scores = {
            name: value and asdict(value)
            for name, value in (("best", self.best), ("scores", self.scores))
        }
        return scores | {"validations_since_best": self.validations_since_best, "step": self.step}

    @classmethod
    def from_json(cls, content: Json, weights: dict[str, Tensor]) -> Self:
        best, scores = (
            content[name] and ValidationScores(**content[name]) for name in ("best", "scores")
        )
        return cls(best, content["validations_since_best"], scores, content["step"], weights)


class DivergedError(UserError):
    """The loss is NaN or infinite."""


class Trainer:
    """Runs the optimizer steps, validations and checkpoints for `model`."""

    def __init__(
        self,
        model: Seq2Seq,
        shards: TrainingShards,
        validator: Validator,
        hyperparameters: Hyperparameters,
        settings: TrainSettings,
        distributed: DistributedContext,
    ) -> None:
        self._model, self._shards, self._validator = model, shards, validator
        self._hyperparameters = hyperparameters
        self._settings = settings
        self._distributed = distributed
        self._step_count = hyperparameters.compute_step_count(settings, shards.steps_per_epoch)
        self._optimizer = MixedPrecisionOptimizer(model, settings, hyperparameters.weight_decay)
        self._gradients = GradientComputer(self._optimizer.working_model, settings, distributed)
        self._pending_losses: list[tuple[Tensor, int]] = []  # losses, with their weights
        self.history, self.selector = TrainingHistory(), CheckpointSelector()

    @property
    def precision(self) -> str:
        """The precision of the forward and backward passes: bf16 or fp32."""
        return "bf16" if self._optimizer.dtype == torch.bfloat16 else "fp32"

    def fit(self, checkpoints: CheckpointStore | None, base_model: Seq2Seq | None = None) -> None:
        """Train the model, then load the weights that `settings.keep` selects.

        Under `keep: best`, the `base_model` of a fine-tuning run is the candidate at step 0.
        """
        if snapshot := self._distributed.broadcast_object(checkpoints and checkpoints.load()):
            self.restore(snapshot)
        history, step_count = self.history, self._step_count
        validation_steps = _space_steps_evenly(self._settings.validations, step_count)
        log_steps = _space_steps_evenly(_CURVE_POINT_COUNT, step_count) | validation_steps
        sync_interval = 1 if self._model.device.type == "cpu" else _GPU_SYNC_INTERVAL_STEPS
        start_time = step_start_time = time.perf_counter()
        start_time -= history.seconds
        with show_progress(history.steps, step_count) as progress:
            progress.print_message(self._describe_run())
            if base_model and self._settings.keep == "best" and not snapshot:
                # Not `self._model`, whose larger output vocabulary changes its translations.
                self._validate(base_model, progress)
                step_start_time = time.perf_counter()
            for batch, cursor in self._shards.iter_batches(history.cursor):
                if checkpoints and checkpoints.is_due and not self._pending_losses:
                    self._check_divergence(batch)
                    checkpoints.save(self._create_snapshot())
                    step_start_time = time.perf_counter()
                history.steps, history.cursor = history.steps + 1, cursor
                schedule = self._train_step(batch)
                if len(self._pending_losses) == sync_interval or history.steps in log_steps:
                    progress.advance(history.steps, self._read_losses())
                history.update_seconds += time.perf_counter() - step_start_time
                if history.steps in log_steps:
                    self._add_to_curve(schedule)
                is_validation_step = history.steps in validation_steps
                should_stop = is_validation_step and self._validate(self._model, progress)
                step_start_time = time.perf_counter()
                history.seconds = step_start_time - start_time
                if should_stop or history.steps == step_count:
                    break
        self._check_divergence(batch)
        if self.selector.weights:
            self._model.load_state_dict(self.selector.weights)
        if self.selector.weights and self.selector.step == 0:
            self._model.head.restore_output_vocabulary()
            print("No validation exceeded the chrF of `train.init_from`, so its weights are kept.")

    def restore(self, snapshot: Snapshot) -> None:
        """Load the weights, optimizer state, history and selected checkpoint from `snapshot`."""

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            items = snapshot.tensors.items()
            return {
                name.removeprefix(prefix): tensor
                for name, tensor in items
                if name.startswith(prefix)
            }

        self._model.load_state_dict(select_tensors("model."))
        self._optimizer.load_state_dict(select_tensors("optimizer."))
        self.history = TrainingHistory.from_json(snapshot.values["history"])
        self.selector = CheckpointSelector.from_json(
            snapshot.values["selector"], select_tensors("selected.")
        )

    def _create_snapshot(self) -> Snapshot:
        groups = {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "selected": self.selector.weights,
        }
        return Snapshot(
            {
                f"{prefix}.{name}": tensor
                for prefix, tensors in groups.items()
                for name, tensor in tensors.items()
            },
            {"history": asdict(self.history), "selector": self.selector.to_json()},
        )

    def _describe_run(self) -> str:
        world_size = self._distributed.world_size
        epoch_count = self._step_count / self._shards.steps_per_epoch
        return (
            f"Training {self._model.count_parameters():,} parameters on {self._shards.row_count:,} "
            "rows "
            f"for {self._step_count:,} steps ({epoch_count:.1f} epochs), "
            f"in {self.precision} on {self._model.device.type}"
            + (f", in {world_size} processes." if world_size > 1 else ".")
            + (f"\nResuming after step {self.history.steps:,}." if self.history.steps else "")
        )

    def _train_step(self, batch: Batch) -> dict[str, float]:
        """Take one optimizer step on `batch`. Return the values of the schedules."""
        hyperparameters = self._hyperparameters
        settings = self._settings
        step_index = self.history.steps - 1
        steps_per_epoch = self._shards.steps_per_epoch
        ratio = compute_teacher_forcing_ratio(
            step_index / steps_per_epoch,
            self._step_count / steps_per_epoch,
            settings.teacher_forcing,
        )
        rate = compute_learning_rate(
            step_index, self._step_count, hyperparameters.learning_rate, settings
        )
        objective = Objective(hyperparameters.label_smoothing, ratio, hyperparameters.consistency)
        loss = self._gradients.compute_gradients(batch, objective, self.history.steps)
        self._optimizer.update(rate)
        self._pending_losses.append((loss, compute_loss_weight(batch, settings.loss)))
        self.history.token_count += int(batch.tgt_valid_len_B.sum())
        return {"learning_rate": rate, "teacher_forcing": ratio}

    def _read_losses(self) -> float:
        """Synchronize with the device. Return the mean loss since the curve's last point."""
        history, (losses, weights) = self.history, zip(*self._pending_losses, strict=True)
        values = self._distributed.all_reduce_sum(torch.stack(losses)).tolist()
        first_step = history.steps - len(values) + 1
        for step, (value, weight) in enumerate(zip(values, weights, strict=True), first_step):
            history.loss_sum += _require_finite(value, step) * weight
            history.loss_weight += weight
        self._pending_losses.clear()
        return history.loss_sum / history.loss_weight

    def _add_to_curve(self, schedule: dict[str, float]) -> None:
        history = self.history
        point = {"loss": history.loss_sum / history.loss_weight} | schedule
        rounded = {name: round(value, 6) for name, value in point.items()}
        history.curve.append({"step": history.steps} | rounded)
        history.loss_sum = history.loss_weight = 0.0

    def _validate(self, model: Seq2Seq, progress: Progress) -> bool:
        """Score `model`, and return whether to stop early."""
        if not len(self._validator):
            return False
        settings, step = self._settings, self.history.steps
        scores = None
        if self._distributed.is_main_process:
            scores = self._validator.score(model, settings.loss)
        scores = self._distributed.broadcast_object(scores)
        assert scores
        _require_finite(scores.valid_loss, step)
        self.history.validations.append({"step": step} | asdict(scores))
        self.selector.record_validation(model, scores, step, keep_best=settings.keep == "best")
        progress.print_message(
            f"step {step:,}/{self._step_count:,}: validation chrF {scores.valid_chrf:.2f}, "
            f"BLEU {scores.valid_bleu:.2f}, perplexity {scores.valid_perplexity:.1f}"
        )
        if should_stop := self.selector.validations_since_best == settings.patience:
            progress.print_message(
                f"Stopping early: no improvement in {settings.patience} validations."
            )
        return should_stop

    def _check_divergence(self, batch: Batch) -> None:
        """Raise DivergedError if the loss on `batch` is not finite after the last update."""
        slice_count = self._settings.accumulate * self._distributed.world_size
        _require_finite(evaluate_loss(self._model, batch, slice_count), self.history.steps)


def _space_steps_evenly(count: int, step_count: int) -> set[int]:
    """Return `count` evenly spaced steps, the last of which is `step_count`."""
    count = min(count, step_count)
    return {step_count * (i + 1) // count for i in range(count)}


def _require_finite(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise DivergedError(f"The loss became {loss} at step {step}. Lower `train.learning_rate`.")
    return loss
