"""model.json: a bundle's architecture and other metadata. Reading it does not import torch."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, TypeAdapter, ValidationError

from pipeline.errors import UserError
from pipeline.storage.files import (
    CHECKSUMS_FILE,
    Json,
    read_versioned_json,
    verify_checksums,
    write_checksums,
    write_json,
)
from pipeline.storage.layout import METADATA_FILE
from pipeline.storage.manifest import MAX_ROW_TOKENS
from pipeline.tokenization.vocabularies import Vocabularies

FORMAT_VERSION = 1
TORCH, CTRANSLATE2 = "torch", "ctranslate2"

# Checked when model.json is read. Other sizes are checked against the weights.
Size = Annotated[int, Field(ge=2)]
LayerCount = Annotated[int, Field(gt=0, le=64)]


@dataclass(frozen=True)
class RnnConfig:
    cell: str
    context: str
    attention: str
    bidirectional: bool
    embedding: Size
    hidden: Size
    layers: LayerCount
    decoder_hidden: Size
    decoder_layers: LayerCount


@dataclass(frozen=True)
class TransformerConfig:
    width: Size
    heads: Annotated[int, Field(gt=0)]
    feed_forward: Size
    encoder_layers: LayerCount
    decoder_layers: LayerCount

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")


MODEL_CONFIGS: dict[str, type[RnnConfig | TransformerConfig]] = {
    "rnn": RnnConfig,
    "transformer": TransformerConfig,
}


@dataclass(frozen=True)
class Architecture:
    """The constructor arguments of `Seq2Seq`. The field names are keys of model.json."""

    shape: RnnConfig | TransformerConfig
    head: str
    dropout: Annotated[float, Field(ge=0, lt=1)]
    source_vocab: Size
    target_vocab: Size
    shared_embedding: bool

    @property
    def kind(self) -> str:
        return "rnn" if isinstance(self.shape, RnnConfig) else "transformer"

    def to_json(self) -> Json:
        return {"kind": self.kind} | asdict(self)


@dataclass(frozen=True)
class ModelMetadata:
    """The content of model.json. The field names are its keys."""

    languages: dict[str, str]
    architecture: Architecture
    length_ratio: Annotated[float, Field(ge=0, le=MAX_ROW_TOKENS)]  # target over source tokens
    longest_source: Annotated[int, Field(gt=0, le=MAX_ROW_TOKENS)]  # in training, in tokens
    training: Json  # the settings, with the resolved `auto` values
    runtime: str = TORCH

    def save(self, directory: Path) -> None:
        """Write model.json, and checksums of the other files in `directory`. Call this last."""
        write_checksums(
            directory,
            (
                path
                for path in directory.iterdir()
                if path.name not in (METADATA_FILE, CHECKSUMS_FILE)
            ),
        )
        content = vars(self) | {"architecture": self.architecture.to_json()}
        write_json(directory / METADATA_FILE, {"format_version": FORMAT_VERSION} | content)

    @classmethod
    def load(cls, directory: Path) -> Self:
        if not (directory / METADATA_FILE).exists():
            raise UserError(
                f"{directory} contains no model. Specify a model directory, or run `dvc repro`."
            )
        path = directory / METADATA_FILE
        content = read_versioned_json(path, FORMAT_VERSION)
        try:
            require_supported(path, "runtime", content["runtime"], (TORCH, CTRANSLATE2))
            architecture = dict(content["architecture"])
            require_supported(path, "kind", kind := architecture.pop("kind"), MODEL_CONFIGS)
            architecture["shape"] = _parse_dataclass(
                path, MODEL_CONFIGS[kind], architecture["shape"]
            )
            content["architecture"] = _parse_dataclass(path, Architecture, architecture)
            return TypeAdapter(cls).validate_python(content)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is corrupt ({_describe_error(error)}). Copy it again."
            ) from error

    def load_vocabularies(self, directory: Path) -> Vocabularies:
        """Load the vocabularies, and verify their sizes and the checksums in `directory`."""
        vocabularies = Vocabularies.load(directory)
        sizes = self.architecture.source_vocab, self.architecture.target_vocab
        if (len(vocabularies.source), len(vocabularies.target)) != sizes:
            raise UserError(
                f"The vocabularies in {directory} do not match the sizes in {METADATA_FILE}, "
                f"{sizes}. Copy it again."
            )
        verify_checksums(
            directory, f"Copy it again or, if you changed it on purpose, delete {CHECKSUMS_FILE}."
        )
        return vocabularies


def require_supported(path: Path, key: str, value: object, supported: Collection[str]) -> None:
    """Raises UserError if `value`, of `key` in the model.json at `path`, is an unknown name."""
    if value not in supported:
        raise UserError(
            f"{path} was written by a newer or modified pairloom: this one does not support the "
            f"{key} {value!r:.60}, only {', '.join(supported)}. Upgrade pairloom, or use the code "
            "that trained the model."
        )


def _parse_dataclass[T](path: Path, dataclass_type: type[T], content: Json) -> T:
    """Reject unknown keys in `content`, since they may change what the weights compute."""
    keys = [field.name for field in fields(dataclass_type)]  # type: ignore[arg-type]
    for key in dict(content):
        require_supported(path, "architecture key", key, keys)
    return TypeAdapter(dataclass_type).validate_python(content)


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        return ": ".join([*map(str, details["loc"]), details["msg"]])
    return f"no key {error}" if isinstance(error, KeyError) else str(error)
