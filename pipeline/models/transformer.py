"""The pre-norm Transformer. Shapes are named as in protocols.py, with A heads of size D."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from pipeline.models.activations import softmax
from pipeline.models.dropout import Dropout
from pipeline.models.matmul import Linear
from pipeline.models.metadata import TransformerConfig
from pipeline.models.protocols import (
    Decoder,
    DecoderOutput,
    Encoder,
    EncoderOutput,
    make_valid_mask,
)

KeysValues = tuple[Tensor, Tensor]  # each [B,A,S,D]


def compute_sinusoids(first_position: int, length: int, width: int, device: torch.device) -> Tensor:
    """Return positional encodings [length,width], starting at `first_position`."""
    positions = torch.arange(first_position, first_position + length, device=device)[:, None]
    angles = positions * 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)


def _embed_tokens(embedding: nn.Embedding, ids_BT: Tensor, first_position: int = 0) -> Tensor:
    width = embedding.embedding_dim
    positions_TH = compute_sinusoids(first_position, ids_BT.shape[1], width, ids_BT.device)
    return torch.add(positions_TH.to(embedding.weight.dtype), embedding(ids_BT), alpha=width**0.5)


def _make_attention_bias(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Return an additive attention mask: 0 where `allowed`, and -inf elsewhere."""
    return torch.where(allowed, 0, -torch.inf).to(dtype)


class Attention(nn.Module):
    """Multi-head attention. The caller applies `norm` to the input, and adds the residual."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.query, self.key, self.value, self.output = (
            Linear(config.width, config.width, bias=False) for _ in range(4)
        )

    def project_keys_values(self, values_BSH: Tensor) -> KeysValues:
        return self._split_heads(self.key(values_BSH)), self._split_heads(self.value(values_BSH))

    def forward(
        self, normalized_BTH: Tensor, keys_values: KeysValues, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the output [B,T,H] and the weights [B,A,T,S]. `bias` is added to the scores."""
        queries, (keys, values) = self._split_heads(self.query(normalized_BTH)), keys_values
        scores = torch.add(bias, queries @ keys.mT, alpha=keys.shape[3] ** -0.5)
        weights = softmax(scores)
        return self.output((weights @ values).transpose(1, 2).flatten(2)), weights

    def attend(self, normalized_BTH: Tensor, keys_values: KeysValues, bias: Tensor) -> Tensor:
        """Return only the output [B,T,H], so a GPU can use a fused kernel. A CPU's is slower."""
        if normalized_BTH.is_cpu:
            return self.forward(normalized_BTH, keys_values, bias)[0]
        return self.attend_fused(normalized_BTH, keys_values, bias)

    def attend_fused(self, normalized_BTH: Tensor, keys_values: KeysValues, bias: Tensor) -> Tensor:
        queries = self._split_heads(self.query(normalized_BTH))
        attended = nn.functional.scaled_dot_product_attention(queries, *keys_values, bias)
        output_BTH: Tensor = self.output(attended.transpose(1, 2).flatten(2))
        return output_BTH

    def _split_heads(self, values_BTH: Tensor) -> Tensor:
        return values_BTH.view(*values_BTH.shape[:2], self.heads, -1).transpose(1, 2).contiguous()


class FeedForward(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.up = Linear(config.width, config.feed_forward)
        self.down = Linear(config.feed_forward, config.width)

    def forward(self, values_BTH: Tensor) -> Tensor:
        output_BTH: Tensor = self.down(self.up(self.norm(values_BTH), relu=True))
        return output_BTH


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig, dropout: float) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(config), FeedForward(config)
        self.dropout = Dropout(dropout)

    def forward(self, x_BSH: Tensor, padding_bias: Tensor) -> Tensor:
        normalized = self.attention.norm(x_BSH)
        attended = self.attention.attend(
            normalized, self.attention.project_keys_values(normalized), padding_bias
        )
        x_BSH = self.dropout(attended, residual=x_BSH)
        output_BSH: Tensor = self.dropout(self.feed_forward(x_BSH), residual=x_BSH)
        return output_BSH


class TransformerEncoder(Encoder):
    def __init__(self, config: TransformerConfig, embedding: nn.Embedding, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = embedding, Dropout(dropout)
        self.layers = nn.ModuleList(
            EncoderLayer(config, dropout) for _ in range(config.encoder_layers)
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, ids_BS: Tensor, valid_len_B: Tensor) -> EncoderOutput:
        valid_BS = make_valid_mask(valid_len_B, ids_BS.shape[1])
        x_BSH = self.dropout(_embed_tokens(self.embedding, ids_BS))
        padding_bias = _make_attention_bias(valid_BS[:, None, None], x_BSH.dtype)
        for layer in self.layers:
            x_BSH = layer(x_BSH, padding_bias)
        return EncoderOutput(ids_BS, valid_BS, self.norm(x_BSH))


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig, dropout: float) -> None:
        super().__init__()
        self.self_attention, self.cross_attention = Attention(config), Attention(config)
        self.feed_forward, self.dropout = FeedForward(config), Dropout(dropout)

    def forward(
        self,
        x_BTH: Tensor,
        self_cache: KeysValues,
        causal_bias: Tensor,
        cross_cache: KeysValues,
        padding_bias: Tensor,
    ) -> tuple[Tensor, KeysValues, Tensor, Tensor]:
        """Return the output, the extended `self_cache`, the context and its attention weights."""
        normalized = self.self_attention.norm(x_BTH)
        keys, values = self.self_attention.project_keys_values(normalized)
        if self_cache[0].shape[2]:
            keys = torch.cat([self_cache[0], keys], 2)
            values = torch.cat([self_cache[1], values], 2)
        attended = self.self_attention.attend(normalized, (keys, values), causal_bias)
        x_BTH = self.dropout(attended, residual=x_BTH)

        queries_by_source = self.cross_attention.norm(x_BTH).view(
            len(padding_bias), -1, x_BTH.shape[2]
        )
        context, weights = self.cross_attention(queries_by_source, cross_cache, padding_bias)
        context_BTH = context.view(x_BTH.shape)
        x_BTH = self.dropout(context_BTH, residual=x_BTH)
        x_BTH = self.dropout(self.feed_forward(x_BTH), residual=x_BTH)
        return x_BTH, (keys, values), context_BTH, weights


@dataclass(frozen=True)
class TransformerState:
    """The KV caches of self-attention and cross-attention, for each layer."""

    self_cache: list[KeysValues]
    cross_cache: list[KeysValues]
    padding_bias: Tensor
    source_ids_BS: Tensor

    def select(self, row_indices: Tensor, source_indices: Tensor | None = None) -> Self:
        state = replace(self, self_cache=_select_cache_rows(self.self_cache, row_indices))
        if source_indices is None:
            return state
        return replace(
            state,
            cross_cache=_select_cache_rows(self.cross_cache, source_indices),
            padding_bias=self.padding_bias[source_indices],
            source_ids_BS=self.source_ids_BS[source_indices],
        )


def _select_cache_rows(layers: list[KeysValues], row_indices: Tensor) -> list[KeysValues]:
    return [
        (keys.index_select(0, row_indices), values.index_select(0, row_indices))
        for keys, values in layers
    ]


class TransformerDecoder(Decoder[TransformerState]):
    def __init__(self, config: TransformerConfig, embedding: nn.Embedding, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = embedding, Dropout(dropout)
        self.feature_size = self.context_size = config.width
        self.layers = nn.ModuleList(
            DecoderLayer(config, dropout) for _ in range(config.decoder_layers)
        )
        self.norm = nn.LayerNorm(config.width)

    def init_state(self, encoder_output: EncoderOutput) -> TransformerState:
        outputs = encoder_output.outputs_BSH
        cross_cache = [layer.cross_attention.project_keys_values(outputs) for layer in self.layers]  # type: ignore[union-attr, operator]
        empty_cache = [(keys[:, :, :0], values[:, :, :0]) for keys, values in cross_cache]
        padding_bias = _make_attention_bias(encoder_output.valid_BS[:, None, None], outputs.dtype)
        return TransformerState(empty_cache, cross_cache, padding_bias, encoder_output.ids_BS)

    def forward(
        self, ids_BT: Tensor, state: TransformerState
    ) -> tuple[DecoderOutput, TransformerState]:
        cached_length, length = state.self_cache[0][0].shape[2], ids_BT.shape[1]
        embedded_BTH = x_BTH = self.dropout(_embed_tokens(self.embedding, ids_BT, cached_length))
        positions = torch.arange(cached_length + length, device=ids_BT.device)
        causal_bias = _make_attention_bias(
            positions <= positions[cached_length:, None], x_BTH.dtype
        )
        self_cache = []
        for layer, previous_cache, cross_cache in zip(
            self.layers, state.self_cache, state.cross_cache, strict=True
        ):
            x_BTH, next_cache, context_BTH, weights = layer(
                x_BTH, previous_cache, causal_bias, cross_cache, state.padding_bias
            )
            self_cache.append(next_cache)
        attention_BTS = weights.mean(1).view(*ids_BT.shape, -1)
        features_BTH = self.norm(x_BTH)
        output = DecoderOutput(
            features_BTH, context_BTH, embedded_BTH, attention_BTS, state.source_ids_BS
        )
        return output, replace(state, self_cache=self_cache)
