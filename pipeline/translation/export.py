"""Write a Transformer as a CTranslate2 model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from pipeline.errors import UserError, import_extra
from pipeline.models.batch import CPU
from pipeline.models.bundle import Bundle
from pipeline.models.metadata import CTRANSLATE2, ModelMetadata, TransformerConfig
from pipeline.models.transformer import Attention, FeedForward, compute_sinusoids
from pipeline.storage.files import write_directory_atomically, write_text
from pipeline.translation.ctranslate2_engine import EXCLUDED_TOKEN_BIAS

_LINEAR_HEADS = ("tied", "linear", "sampled")
_MIN_POSITIONS = 1024


def export_ctranslate2(bundle_directory: Path, output_directory: Path, int8: bool) -> None:
    """Export the bundle in `bundle_directory` to `output_directory`, quantized if `int8`."""
    metadata = ModelMetadata.load(bundle_directory)
    config, head = metadata.architecture.shape, metadata.architecture.head
    if metadata.runtime == CTRANSLATE2:
        raise UserError(
            f"{bundle_directory} is already an export. Pass the bundle that it was exported from."
        )
    if not isinstance(config, TransformerConfig):
        raise UserError(
            "CTranslate2 has no recurrent models. Set `model.kind` to transformer, and train again."
        )
    if head not in _LINEAR_HEADS:
        raise UserError(
            f"CTranslate2 has no {head} head. Set `model.head` to tied, and train again."
        )
    if output_directory.exists() and (
        output_directory.is_file() or any(output_directory.iterdir())
    ):
        raise UserError(
            f"{output_directory} already exists. Remove it, or choose another directory."
        )
    specs = import_extra("ctranslate2.specs", "export")
    bundle = Bundle.load(bundle_directory)
    spec = specs.TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers), config.heads
    )
    # Enough positions for the longest part that Translator passes, and its maximum output length.
    position_count = max(
        _MIN_POSITIONS, int(10 * metadata.longest_source * max(1, metadata.length_ratio))
    )
    _copy_model(spec, bundle.model.cpu(), compute_sinusoids(0, position_count, config.width, CPU))
    vocabularies = bundle.vocabularies
    spec.register_source_vocabulary(vocabularies.source.entries)
    spec.register_target_vocabulary(vocabularies.target.entries)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = 1e-5
    if int8:
        _quantize_weights(spec)
    spec.validate()
    spec.optimize()
    with write_directory_atomically(output_directory) as temporary_path:
        spec.save(str(temporary_path))
        if (output_ids_K := bundle.model.head.output_ids_K) is not None:
            pieces = vocabularies.target.get_pieces(output_ids_K.tolist())
            # Restricts search to the output vocabulary.
            write_text(temporary_path / "vmap.txt", f"\t{' '.join(pieces)}\n")
        vocabularies.save(temporary_path)
        replace(metadata, runtime=CTRANSLATE2).save(temporary_path)


def _quantize_weights(spec: Any) -> None:
    """Quantize to 7 bits, not CTranslate2's 8: AVX2 sums pairs of products in 16 bits."""
    if hasattr(spec, "weight_scale"):
        spec.weight_scale = 63 / np.abs(spec.weight).max(1).clip(min=1e-6)
        spec.weight = np.rint(spec.weight * spec.weight_scale[:, None]).astype(np.int8)
    elif isinstance(spec, list) or hasattr(spec, "validate"):
        for child in spec if isinstance(spec, list) else vars(spec).values():
            _quantize_weights(child)


def _copy_model(spec: Any, model: Any, position_encodings: Tensor) -> None:
    spec.encoder.embeddings[0].weight = _to_numpy(model.encoder.embedding.weight)
    spec.decoder.embeddings.weight = _to_numpy(model.decoder.embedding.weight)
    _copy_linear(spec.decoder.projection, model.head)
    spec.decoder.projection.bias = spec.decoder.projection.bias.clip(min=EXCLUDED_TOKEN_BIAS)
    for stack_spec, module in ((spec.encoder, model.encoder), (spec.decoder, model.decoder)):
        stack_spec.position_encodings.encodings = _to_numpy(position_encodings)
        _copy_layer_norm(stack_spec.layer_norm, module.norm)
        for layer_spec, layer in zip(stack_spec.layer, module.layers, strict=True):
            _copy_feed_forward(layer_spec.ffn, layer.feed_forward)
            if stack_spec is spec.encoder:
                _copy_attention(layer_spec.self_attention, layer.attention, is_cross=False)
            else:
                _copy_attention(layer_spec.self_attention, layer.self_attention, is_cross=False)
                _copy_attention(layer_spec.attention, layer.cross_attention, is_cross=True)


def _copy_attention(spec: Any, module: Attention, is_cross: bool) -> None:
    """CTranslate2 concatenates the projections that share an input."""
    _copy_layer_norm(spec.layer_norm, module.norm)
    groups = (
        [[module.query], [module.key, module.value]]
        if is_cross
        else [[module.query, module.key, module.value]]
    )
    for linear, projections in zip(spec.linear, [*groups, [module.output]], strict=True):
        linear.weight = np.concatenate([_to_numpy(projection.weight) for projection in projections])


def _copy_feed_forward(spec: Any, module: FeedForward) -> None:
    _copy_layer_norm(spec.layer_norm, module.norm)
    _copy_linear(spec.linear_0, module.up)
    _copy_linear(spec.linear_1, module.down)


def _copy_linear(spec: Any, module: nn.Linear) -> None:
    spec.weight, spec.bias = _to_numpy(module.weight), _to_numpy(module.bias)


def _copy_layer_norm(spec: Any, module: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = _to_numpy(module.weight), _to_numpy(module.bias)


def _to_numpy(tensor: Tensor) -> Any:
    return tensor.detach().numpy()
