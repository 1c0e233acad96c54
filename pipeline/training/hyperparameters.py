"""Resolve every `auto` in `model` and `train`, by the rule in docs/settings.md.

The rule depends only on the corpus size before the length policy, never on time or hardware.
"""

import math
from dataclasses import dataclass

from pipeline.config.sections import resolve_auto
from pipeline.models.metadata import Architecture, RnnConfig, TransformerConfig
from pipeline.models.settings import APPROXIMATE_HEADS, ModelSettings
from pipeline.storage.manifest import Manifest
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.training.settings import TrainSettings

_EFFORT_MULTIPLIERS = {"quick": 0.25, "normal": 1, "thorough": 4}
_MIN_EPOCHS_FOR_CONSISTENCY = 20
_DEFAULT_WIDTH = 256
# A recurrent model is cheap enough to be wider and deeper, given enough training data.
_LARGE_RNN_WIDTH, _MIN_TOKENS_FOR_LARGE_RNN = 320, 250_000


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that may be `auto`, with their resolved values."""

    architecture: Architecture
    batch_tokens: int | None  # None where batches are counted in sentences
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    consistency: float
    auto_step_count: int

    def compute_step_count(self, settings: TrainSettings, steps_per_epoch: int) -> int:
        """`max_steps` alone is the step count. With `epochs`, it is an upper bound."""
        if settings.epochs == "auto":
            return settings.max_steps or self.auto_step_count
        epoch_step_count = settings.epochs * steps_per_epoch
        return min(epoch_step_count, settings.max_steps or epoch_step_count)

    def compute_epoch_count(self, settings: TrainSettings, steps_per_epoch: int) -> float:
        return round(self.compute_step_count(settings, steps_per_epoch) / steps_per_epoch, 2)


def resolve_hyperparameters(
    model: ModelSettings, train: TrainSettings, corpus: Manifest, vocabularies: Vocabularies
) -> Hyperparameters:
    """Resolve the `auto` values of `model` and `train` from the size of `corpus`."""
    token_count = corpus.target_tokens
    batch_tokens = resolve_auto(
        train.batch_tokens, min(8192, 128 * math.ceil(token_count**0.36 / 6))
    )
    tokens_per_step = batch_tokens
    if train.batch_sentences:
        tokens_per_step = round(train.batch_sentences * token_count / corpus.pairs)
    tokens_per_step = min(tokens_per_step, token_count)

    # The budget counts target tokens processed, so it is proportional to training time.
    token_budget = _EFFORT_MULTIPLIERS[train.effort] * min(
        max(38_000 * token_count**0.4, token_count), 60 * token_count
    )
    length_is_auto = train.epochs == "auto" and not train.max_steps
    supports_consistency = model.dropout != 0 and model.head not in APPROXIMATE_HEADS
    would_overfit = token_budget >= _MIN_EPOCHS_FOR_CONSISTENCY * token_count
    consistency = resolve_auto(
        train.consistency, 1.5 * (length_is_auto and supports_consistency and would_overfit)
    )
    auto_step_count = math.ceil(token_budget / tokens_per_step / (2 if consistency else 1))

    epochs = (train.max_steps or auto_step_count) * tokens_per_step / token_count
    if train.epochs != "auto":
        epochs = min(train.epochs, epochs) if train.max_steps else train.epochs
    dropout = min(0.3, 0.07 * math.log2(epochs) - 0.04) - 0.05 * bool(consistency)

    architecture = Architecture(
        _resolve_rnn_config(model, token_count)
        if model.kind == "rnn"
        else _resolve_transformer_config(model),
        model.head,
        resolve_auto(model.dropout, round(max(0.0, dropout), 2)),
        len(vocabularies.source),
        len(vocabularies.target),
        vocabularies.shared,
    )
    return Hyperparameters(
        architecture,
        None if train.batch_sentences else batch_tokens,
        resolve_auto(train.learning_rate, 0.006 if train.optimizer == "muon" else 0.003),
        resolve_auto(train.weight_decay, 0.3 if train.optimizer == "muon" else 0.0),
        resolve_auto(train.label_smoothing, 0.0 if model.head in APPROXIMATE_HEADS else 0.1),
        consistency,
        auto_step_count,
    )


def _resolve_rnn_config(model: ModelSettings, token_count: int) -> RnnConfig:
    rnn = model.rnn
    is_large = token_count >= _MIN_TOKENS_FOR_LARGE_RNN
    hidden = resolve_auto(rnn.hidden, _LARGE_RNN_WIDTH if is_large else _DEFAULT_WIDTH)
    return RnnConfig(
        rnn.cell,
        rnn.context,
        rnn.attention,
        rnn.bidirectional,
        embedding=resolve_auto(rnn.embedding, hidden),
        hidden=hidden,
        layers=resolve_auto(rnn.layers, 2 if is_large else 1),
        decoder_hidden=rnn.decoder_hidden or hidden,
        decoder_layers=resolve_auto(rnn.decoder_layers, resolve_auto(rnn.layers, 1)),
    )


def _resolve_transformer_config(model: ModelSettings) -> TransformerConfig:
    transformer = model.transformer
    width = resolve_auto(
        transformer.width,
        math.ceil(_DEFAULT_WIDTH / (2 * transformer.heads)) * 2 * transformer.heads,
    )
    return TransformerConfig(
        width,
        transformer.heads,
        feed_forward=resolve_auto(transformer.feed_forward, 2 * width),
        encoder_layers=resolve_auto(transformer.encoder_layers, 3),
        decoder_layers=resolve_auto(transformer.decoder_layers, 1),
    )
