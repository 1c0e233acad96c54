"""A whole training run: from shards and settings to a bundle and its metrics."""

import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from pipeline.config.languages import Languages
from pipeline.errors import UserError
from pipeline.escaping import escape_control_characters
from pipeline.models.bundle import Bundle
from pipeline.models.device import prepare_device
from pipeline.models.metadata import ModelMetadata
from pipeline.models.seq2seq import Seq2Seq
from pipeline.models.settings import ModelSettings
from pipeline.storage import layout
from pipeline.storage.files import Json
from pipeline.storage.manifest import MAX_ROW_TOKENS, Manifest, compute_vocabulary_checksum
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.training.batches import BatchSize, TrainingShards
from pipeline.training.checkpoints import CheckpointStore
from pipeline.training.distributed import DistributedContext
from pipeline.training.fine_tuning import (
    compute_relative_length,
    inherit_architecture,
    measure_base_loss,
    scale_learning_rate,
)
from pipeline.training.hyperparameters import Hyperparameters, resolve_hyperparameters
from pipeline.training.optimizers import init_xavier
from pipeline.training.settings import TrainSettings
from pipeline.training.trainer import DivergedError, Trainer, TrainingHistory
from pipeline.training.validation import Validator

# The messages of the CUDA, POSIX and Windows allocators, and of cuBLAS and cuDNN.
_OUT_OF_MEMORY_PATTERN = re.compile("(out of|allocate|not enough) memory|ALLOC(ATION)?_FAILED")


@dataclass(frozen=True)
class TrainingSetup:
    """The data, hyperparameters and initialized model, before the first step."""

    manifest: Manifest
    vocabularies: Vocabularies
    hyperparameters: Hyperparameters
    shards: TrainingShards
    model: Seq2Seq
    longest_source: int  # in tokens, over this run and the base model's
    base: Bundle | None


@dataclass(frozen=True)
class TrainingResult:
    bundle: Bundle
    metrics: Json
    history: TrainingHistory


def set_up_training(
    model_settings: ModelSettings, settings: TrainSettings, root: Path = Path()
) -> TrainingSetup:
    """Load the shards under `root`, resolve `auto` settings and initialize the model."""
    device, vocabulary_directory = prepare_device(training=True), root / layout.VOCAB
    manifest = Manifest.load(root / layout.SHARDS)
    vocabularies = Vocabularies.load(vocabulary_directory)
    if manifest.vocabulary_sha256 != compute_vocabulary_checksum(vocabulary_directory):
        raise UserError(
            f"{vocabulary_directory} is not the vocabulary of {layout.SHARDS}. Run `dvc repro`."
        )
    hyperparameters = resolve_hyperparameters(model_settings, settings, manifest, vocabularies)
    base = Bundle.load(root / layout.BASE) if settings.init_from else None
    if base:
        hyperparameters = inherit_architecture(
            base.metadata.architecture, hyperparameters, model_settings
        )
    batch_size = BatchSize(hyperparameters.batch_tokens, settings.batch_sentences)
    shards = TrainingShards(root / layout.SHARDS / "train", batch_size, settings.seed)
    _check_hyperparameters(settings, hyperparameters, shards)
    torch.manual_seed(settings.seed)
    model = Seq2Seq(hyperparameters.architecture)
    if settings.init == "xavier":
        init_xavier(model)
    longest_source = shards.longest_source
    if base:
        model.load_state_dict(base.model.state_dict())
        longest_source = max(longest_source, base.metadata.longest_source)
    token_counts = torch.from_numpy(shards.count_tokens(len(vocabularies.target)))
    model.head.restrict_output_vocabulary(token_counts > 0, is_pretrained=bool(base))
    # Other pretrained heads keep their statistics, since their weights depend on the ranks.
    if not base or hyperparameters.architecture.head == "sampled":
        model.head.set_corpus_statistics(
            token_counts, torch.tensor(vocabularies.map_source_to_target())
        )
    return TrainingSetup(
        manifest,
        vocabularies,
        hyperparameters,
        shards,
        model.to(device),
        longest_source,
        base,
    )


def _check_hyperparameters(
    settings: TrainSettings, hyperparameters: Hyperparameters, shards: TrainingShards
) -> None:
    """Raise UserError for conflicts that are detectable only after `auto` is resolved."""
    if (max_length := max(shards.longest_source, shards.longest_target)) > MAX_ROW_TOKENS:
        raise UserError(
            f"A training row has {max_length:,} tokens, and the maximum is {MAX_ROW_TOKENS:,}. "
            "Lower `lengths.max_source` and `lengths.max_target`."
        )
    if settings.final_learning_rate > hyperparameters.learning_rate:
        raise UserError(
            "Lower `train.final_learning_rate` to at most the peak learning rate, "
            f"{hyperparameters.learning_rate}."
        )
    if hyperparameters.consistency and not hyperparameters.architecture.dropout:
        raise UserError("`train.consistency` compares two dropout masks. Raise `model.dropout`.")
    teacher_forcing = settings.teacher_forcing
    epoch_count = hyperparameters.compute_epoch_count(settings, shards.steps_per_epoch)
    if teacher_forcing.schedule != "constant" and teacher_forcing.hold >= epoch_count:
        raise UserError(
            f"`train.teacher_forcing.hold` ({teacher_forcing.hold}) must be less than the "
            f"{epoch_count:g} epochs of training. Lower it."
        )


def train_model(
    languages: Languages,
    model_settings: ModelSettings,
    settings: TrainSettings,
    root: Path = Path(),
    distributed: DistributedContext | None = None,
    checkpoints: CheckpointStore | None = None,
) -> TrainingResult:
    """Train on the shards under `root`, resuming from and saving to `checkpoints` if given.

    Raises UserError if training diverges or runs out of memory.
    """
    start_time = time.perf_counter()
    setup = set_up_training(model_settings, settings, root)
    hyperparameters = setup.hyperparameters
    vocabularies = setup.vocabularies
    distributed = distributed or DistributedContext()
    if setup.base and settings.learning_rate == "auto":
        rate = _choose_fine_tuning_rate(setup, setup.base, settings)
        hyperparameters = replace(hyperparameters, learning_rate=distributed.broadcast_object(rate))
    length_ratio = round(setup.manifest.target_tokens / setup.manifest.source_tokens, 3)
    validator = Validator(
        root / layout.HELD_OUT / "valid",
        root / layout.SHARDS / "valid",
        vocabularies,
        languages.target,
        length_ratio,
        setup.shards.size,
    )
    if settings.patience and not len(validator):
        raise UserError("`train.patience` needs validation sentences. Raise `split.valid`.")
    if setup.base and (base_languages := setup.base.metadata.languages) != vars(languages):
        direction = escape_control_characters(
            f"{base_languages['source']} to {base_languages['target']}"
        )
        print(f"Note: `train.init_from` translates {direction}.")
    step_count = hyperparameters.compute_step_count(settings, setup.shards.steps_per_epoch)
    resolved = {
        "batch_tokens": hyperparameters.batch_tokens,
        "learning_rate": hyperparameters.learning_rate,
        "weight_decay": hyperparameters.weight_decay,
        "consistency": hyperparameters.consistency,
        "label_smoothing": hyperparameters.label_smoothing,
        # Recorded in steps, which `auto` keeps constant when a length limit changes the row count.
        "epochs": f"{step_count} steps",
    }
    auto_values = _collect_auto_values(model_settings, settings, hyperparameters, resolved)
    trainer = Trainer(setup.model, setup.shards, validator, hyperparameters, settings, distributed)

    def build_bundle() -> Bundle:
        training = {
            "settings": settings.model_dump(),
            "auto": auto_values,
            "steps": trainer.history.steps,
        }
        metadata_fields = hyperparameters.architecture, length_ratio, setup.longest_source, training
        return Bundle(
            setup.model, vocabularies, ModelMetadata(languages.model_dump(), *metadata_fields)
        )

    set_up_seconds = time.perf_counter() - start_time
    try:
        trainer.fit(checkpoints, setup.base.model if setup.base else None)
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY_PATTERN.search(str(error)):
            raise
        raise UserError("Training ran out of memory. Raise `train.accumulate`.") from error
    except DivergedError as error:
        if not checkpoints or not (snapshot := checkpoints.load()):
            raise
        trainer.restore(snapshot)
        build_bundle().save(model_directory := checkpoints.directory / "model")
        raise UserError(
            f"{error} The last good checkpoint, from step {trainer.history.steps:,}, is saved "
            f"as a model in {model_directory}. To continue from it, set `train.init_from` to a "
            "copy of it."
        ) from error
    metrics = _collect_metrics(trainer, setup, set_up_seconds) | {"auto": auto_values}
    return TrainingResult(build_bundle(), metrics, trainer.history)


def _choose_fine_tuning_rate(setup: TrainingSetup, base: Bundle, settings: TrainSettings) -> float:
    hyperparameters, shards = setup.hyperparameters, setup.shards
    base_loss = measure_base_loss(base.model, shards, settings.accumulate * settings.processes)
    step_count = hyperparameters.compute_step_count(settings, shards.steps_per_epoch)
    relative_length = compute_relative_length(
        base.metadata, step_count, hyperparameters.batch_tokens
    )
    rate = scale_learning_rate(hyperparameters.learning_rate, base_loss, relative_length)
    rate = max(rate, settings.final_learning_rate)
    print(f"`train.init_from` has a loss of {base_loss:.2f} on this data. Learning rate: {rate:g}.")
    return rate


def _collect_metrics(trainer: Trainer, setup: TrainingSetup, set_up_seconds: float) -> Json:
    history, selector = trainer.history, trainer.selector
    return {
        "loss": round(history.curve[-1]["loss"], 4),
        **(asdict(selector.scores) if selector.scores else {}),
        "steps": history.steps,
        "epochs": round(history.steps / setup.shards.steps_per_epoch, 2),
        "kept_step": selector.step if selector.scores else history.steps,
        "tokens": history.token_count,
        "parameters": setup.model.count_parameters(),
        "seconds": round(set_up_seconds + history.seconds, 1),
        "device": setup.model.device.type,
        "precision": trainer.precision,
        "tokens_per_second": round(history.token_count / history.update_seconds),
    }


def _collect_auto_values(
    model: ModelSettings, settings: TrainSettings, hyperparameters: Hyperparameters, resolved: Json
) -> Json:
    """Return the resolved value of each `auto` setting, under its key in params.yaml."""

    def select_auto(section: object, values: Json) -> Json:
        return {
            key: value
            for key, value in values.items()
            if value is not None and getattr(section, key) == "auto"
        }

    config = select_auto(getattr(model, model.kind), asdict(hyperparameters.architecture.shape))
    return {
        "model": select_auto(model, {"dropout": hyperparameters.architecture.dropout})
        | {model.kind: config},
        "train": select_auto(settings, resolved),
    }
