"""Fine-tuning from a base model: the inherited architecture, and the `auto` learning rate."""

from dataclasses import asdict, replace
from itertools import islice

import numpy as np

from pipeline.errors import UserError
from pipeline.models.metadata import Architecture, ModelMetadata
from pipeline.models.seq2seq import Seq2Seq
from pipeline.models.settings import ModelSettings
from pipeline.training.batches import DataCursor, TrainingShards
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.loss import compute_loss_weight, evaluate_loss

_MIN_RATE_SCALE = 0.1
# A base model's typical loss, in nats per token, on in-domain and out-of-domain text.
_IN_DOMAIN_LOSS, _OUT_OF_DOMAIN_LOSS = 2.0, 4.0
_SAMPLE_BATCH_COUNT = 8


def inherit_architecture(
    base: Architecture, hyperparameters: Hyperparameters, settings: ModelSettings
) -> Hyperparameters:
    """Return `hyperparameters` with the architecture `base`, keeping only their dropout.

    Raises UserError if a value in `settings`, other than `auto` or null, conflicts with `base`.
    """
    requested = {"kind": settings.kind, "head": settings.head}
    actual = {"kind": base.kind, "head": base.head}
    resolved = asdict(hyperparameters.architecture.shape)
    for key, value in asdict(base.shape).items():
        configured = getattr(getattr(settings, base.kind), key)
        if configured not in ("auto", None) and settings.kind == base.kind:
            requested[f"{base.kind}.{key}"], actual[f"{base.kind}.{key}"] = resolved[key], value
    if hints := [
        f"`model.{key}` to {str(actual[key]).lower()}"
        for key in requested
        if requested[key] != actual[key]
    ]:
        raise UserError(
            f"`train.init_from` has a different architecture. Set {' and '.join(hints)}."
        )
    return replace(
        hyperparameters, architecture=replace(base, dropout=hyperparameters.architecture.dropout)
    )


def measure_base_loss(model: Seq2Seq, shards: TrainingShards, slice_count: int) -> float:
    """Return the per-token loss on the first training batches, in `slice_count` slices each."""
    batches = [batch for batch, _ in islice(shards.iter_batches(DataCursor()), _SAMPLE_BATCH_COUNT)]
    losses = [evaluate_loss(model, batch, slice_count) for batch in batches]
    return float(
        np.average(losses, weights=[compute_loss_weight(batch, "token") for batch in batches])
    )


def scale_learning_rate(scratch_rate: float, base_loss: float, relative_length: float) -> float:
    """Return the peak learning rate for fine-tuning: 0.1 to 1 times `scratch_rate`.

    A high rate undoes the base model's convergence. That helps only if the domain is new (a high
    `base_loss`), or the run is long enough to converge again (`relative_length` near 1).
    """
    domain_scale = np.interp(
        base_loss, [_IN_DOMAIN_LOSS, _OUT_OF_DOMAIN_LOSS], [_MIN_RATE_SCALE, 1]
    )
    scale = max(float(domain_scale), min(relative_length, 1))
    return round(scratch_rate * round(scale, 1), 6)


def compute_relative_length(
    base: ModelMetadata, step_count: int, batch_tokens: int | None
) -> float:
    """Return this run's token count divided by `base`'s, or 0 if either is unknown."""
    settings = base.training.get("settings", {})
    base_batch_tokens = settings.get("batch_tokens")
    if base_batch_tokens == "auto":
        base_batch_tokens = base.training["auto"]["train"].get("batch_tokens")
    if settings.get("init_from") or not (batch_tokens and base_batch_tokens):
        return 0
    return float(step_count * batch_tokens / (max(1, base.training["steps"]) * base_batch_tokens))
