"""A self-contained model directory: weights, vocabularies and metadata. No pickle.

Building on the meta device would also validate sizes, but its imports add 0.3 to 1.5 s per load.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pipeline.errors import UserError
from pipeline.models.cells import CELLS
from pipeline.models.device import prepare_device
from pipeline.models.metadata import Architecture, ModelMetadata, RnnConfig, require_supported
from pipeline.models.rnn import ATTENTIONS, CONTEXTS
from pipeline.models.seq2seq import HEADS, Seq2Seq
from pipeline.storage.files import require_path
from pipeline.storage.layout import METADATA_FILE, WEIGHTS_FILE
from pipeline.tokenization.vocabularies import Vocabularies

_TENSOR_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn}


class AllocationLimit(TorchFunctionMode):
    """Raises MemoryError instead of creating a tensor that takes the total past `max_elements`."""

    def __init__(self, max_elements: int) -> None:
        super().__init__()
        self._remaining_elements = max_elements

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _TENSOR_FACTORIES:
            shape = args if isinstance(args[0], int) else args[0]
            self._remaining_elements -= math.prod(shape)
            if self._remaining_elements < 0:
                raise MemoryError(f"a tensor of shape {list(shape)} exceeds max_elements")
        return func(*args, **kwargs or {})


@dataclass(frozen=True)
class Bundle:
    """A model with the vocabularies and metadata that it needs to translate."""

    model: Seq2Seq
    vocabularies: Vocabularies
    metadata: ModelMetadata

    def save(self, directory: Path) -> None:
        """Write to `directory`. Sets the model's biases of excluded ids to -inf, in place."""
        self.vocabularies.save(directory)
        self.model.head.mask_excluded_biases()
        (directory / WEIGHTS_FILE).write_bytes(save(_get_persistent_tensors(self.model)))
        self.metadata.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load from `directory` in eval mode. Raises UserError for a corrupt or newer bundle."""
        metadata = ModelMetadata.load(directory)
        _require_supported_components(directory / METADATA_FILE, metadata.architecture)
        model = _load_model(require_path(directory / WEIGHTS_FILE), metadata.architecture)
        return cls(
            model.to(prepare_device()).eval(), metadata.load_vocabularies(directory), metadata
        )


def _require_supported_components(metadata_path: Path, architecture: Architecture) -> None:
    require_supported(metadata_path, "head", architecture.head, HEADS)
    if isinstance(config := architecture.shape, RnnConfig):
        require_supported(metadata_path, "cell", config.cell, CELLS)
        require_supported(metadata_path, "context", config.context, CONTEXTS)
        require_supported(metadata_path, "attention", config.attention, ATTENTIONS)


def _load_model(path: Path, architecture: Architecture) -> Seq2Seq:
    """Allocates in proportion to the weights at `path`, whatever sizes `architecture` has."""
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is corrupt ({error}). Copy it again.") from error
    mismatch = f"{path} does not match the architecture in {METADATA_FILE}"
    element_count = sum(tensor.numel() for tensor in stored.values())
    try:
        with AllocationLimit(2 * element_count):
            model = Seq2Seq(architecture)
    except MemoryError as error:
        raise UserError(
            f"{mismatch}, which needs more than its {element_count:,} values. Copy both again."
        ) from error
    tensors = _get_persistent_tensors(model)
    for name in sorted(tensors.keys() | stored.keys()):
        expected, actual = (
            list(group[name].shape) if name in group else "no tensor" for group in (tensors, stored)
        )
        if expected != actual:
            raise UserError(
                f"{mismatch}: for {name!r:.80}, expected {expected}, got {actual}. Copy both again."
            )
        tensors[name].copy_(stored[name])
    model.head.restore_output_vocabulary()
    return model


def _get_persistent_tensors(model: Seq2Seq) -> dict[str, Tensor]:
    """Return the tensors to store, by name. A tied weight appears once, under its first name."""
    named, persistent = [*model.named_parameters(), *model.named_buffers()], model.state_dict()
    return {name: tensor.detach() for name, tensor in named if name in persistent}
