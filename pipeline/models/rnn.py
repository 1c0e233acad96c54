"""The recurrent encoder-decoder and its attention. Shapes are named as in protocols.py."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from pipeline.models.activations import softmax, tanh
from pipeline.models.cells import CELLS, CellState, reverse_within_length
from pipeline.models.dropout import Dropout
from pipeline.models.matmul import Linear, multiply_batched
from pipeline.models.metadata import RnnConfig
from pipeline.models.protocols import (
    Decoder,
    DecoderOutput,
    Encoder,
    EncoderOutput,
    make_valid_mask,
)

CONTEXTS = ("initial", "fixed", "attention")
_MIN_TOKENS_TO_DEDUPLICATE = 64


class MultiplicativeAttention(nn.Module):
    """score = q . W k (Luong et al. 2015)"""

    def __init__(self, query_size: int, key_size: int) -> None:
        super().__init__()
        self.keys = Linear(key_size, query_size, bias=False)
        self.scale = 1 / math.sqrt(query_size)

    def forward(self, queries_BQH: Tensor, keys_BSH: Tensor) -> Tensor:
        return multiply_batched(queries_BQH, keys_BSH.mT) * self.scale


class AdditiveAttention(nn.Module):
    """score = v . tanh(W q + U k) (Bahdanau et al. 2015)"""

    def __init__(self, query_size: int, key_size: int) -> None:
        super().__init__()
        # `forward` allocates a vector per pair of positions, so this size is kept small.
        size = max(16, query_size // 4)
        self.keys = Linear(key_size, size)
        self.queries = Linear(query_size, size, bias=False)
        self.v = Linear(size, 1, bias=False)

    def forward(self, queries_BQH: Tensor, keys_BSH: Tensor) -> Tensor:
        summed_BQSH = self.queries(queries_BQH)[:, :, None] + keys_BSH[:, None]
        scores_BQS: Tensor = self.v(summed_BQSH.tanh_())[..., 0]
        return scores_BQS


ATTENTIONS: dict[str, type[MultiplicativeAttention | AdditiveAttention]] = {
    "multiplicative": MultiplicativeAttention,
    "additive": AdditiveAttention,
}


def _embed_tokens(
    embedding: nn.Embedding, dropout: Dropout, ids_BT: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Return embeddings [T,B,E], scaled up to the range where the gates are most sensitive.

    Most tokens in a batch are repeats. Where deduplication is faster, also return keys [T,B] that
    are equal for equal vectors.
    """
    embedded_TBE = embedding(ids_BT.T) * (embedding.embedding_dim**0.5 / 2)
    embedded_TBE, keys_TB = dropout.drop_by_word(embedded_TBE, ids_BT.T)
    # A GPU would have to synchronize to count the keys, and bf16 has too little precision to sum
    # the gradients of hundreds of repeats.
    can_deduplicate = ids_BT.is_cpu and embedded_TBE.dtype != torch.bfloat16
    deduplicate = can_deduplicate and ids_BT.numel() >= _MIN_TOKENS_TO_DEDUPLICATE
    return embedded_TBE, keys_TB if deduplicate else None


class RnnEncoder(Encoder):
    """Stacked GRU or LSTM layers, unidirectional or bidirectional."""

    def __init__(self, config: RnnConfig, embedding: nn.Embedding, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = embedding, Dropout(dropout, time_major=True)
        cell = CELLS[config.cell]
        input_sizes = [config.embedding] + [config.hidden] * (config.layers - 1)
        width = config.hidden // 2 if config.bidirectional else config.hidden
        self.forwards = nn.ModuleList(cell(size, width) for size in input_sizes)
        self.backwards = nn.ModuleList(
            cell(size, width) for size in input_sizes if config.bidirectional
        )
        # With this residual connection, attention learns to copy and align much faster.
        self.adds_embedding = config.context == "attention" and config.embedding == config.hidden

    def forward(self, ids_BS: Tensor, valid_len_B: Tensor) -> EncoderOutput:
        embedded, keys_SB = _embed_tokens(self.embedding, self.dropout, ids_BS)
        values_SBH, final_states = embedded, []
        for layer_index in range(len(self.forwards)):
            inputs = self.dropout(values_SBH) if layer_index else values_SBH
            values_SBH, final_state = self._encode_layer(
                layer_index, inputs, valid_len_B, None if layer_index else keys_SB
            )
            final_states.append(final_state)
        if self.adds_embedding:
            values_SBH = values_SBH + embedded
        return EncoderOutput(
            ids_BS,
            make_valid_mask(valid_len_B, ids_BS.shape[1]),
            values_SBH.transpose(0, 1).contiguous(),
            tuple(torch.stack(layers, 1) for layers in zip(*final_states, strict=True)),
        )

    def _encode_layer(
        self, layer_index: int, inputs: Tensor, valid_len_B: Tensor, keys_SB: Tensor | None
    ) -> tuple[Tensor, CellState]:
        outputs, final_state = self.forwards[layer_index].encode(inputs, valid_len_B, keys_SB)  # type: ignore[operator]
        if self.backwards:
            reversed_inputs = reverse_within_length(inputs, valid_len_B)
            keys_SB = None if keys_SB is None else reverse_within_length(keys_SB, valid_len_B)
            layer = self.backwards[layer_index]
            reversed_outputs, backward_state = layer.encode(reversed_inputs, valid_len_B, keys_SB)  # type: ignore[operator]
            outputs = torch.cat([outputs, reverse_within_length(reversed_outputs, valid_len_B)], 2)
            final_state = tuple(
                torch.cat(directions, 1)
                for directions in zip(final_state, backward_state, strict=True)
            )
        return outputs, final_state


@dataclass(frozen=True)
class RnnState:
    """The state of each recurrent layer, and the encoded sources."""

    layers: list[CellState]
    encoder_output: EncoderOutput
    keys_BSH: Tensor | None  # the attention keys, projected once

    def select(self, row_indices: Tensor, source_indices: Tensor | None = None) -> Self:
        layers = [
            tuple(tensor.index_select(0, row_indices) for tensor in layer) for layer in self.layers
        ]
        if source_indices is None:
            return replace(self, layers=layers)
        keys_BSH = None if self.keys_BSH is None else self.keys_BSH[source_indices]
        return replace(
            self,
            layers=layers,
            encoder_output=self.encoder_output.select(source_indices),
            keys_BSH=keys_BSH,
        )


class RnnDecoder(Decoder[RnnState]):
    """Conditions on the source through its initial state, a `fixed` context, or `attention`.

    Attention reads the recurrent output and does not feed back into it, so a whole target takes one
    call per recurrent layer and one matmul for attention.
    """

    def __init__(self, config: RnnConfig, embedding: nn.Embedding, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = embedding, Dropout(dropout, time_major=True)
        self.output_dropout = Dropout(dropout)
        self.feature_size = hidden = config.decoder_hidden
        self.context_size = config.hidden
        self.concatenates_context = config.context == "fixed"
        cell = CELLS[config.cell]
        first_input_size = config.embedding + config.hidden * self.concatenates_context
        input_sizes = [first_input_size] + [hidden] * (config.decoder_layers - 1)
        self.layers = nn.ModuleList(cell(size, hidden) for size in input_sizes)

        self.bridges = nn.ModuleList()
        if config.bidirectional or (config.layers, config.hidden) != (len(input_sizes), hidden):
            self.bridges.extend(
                Linear(config.layers * config.hidden, len(input_sizes) * hidden)
                for _ in range(cell.state_tensor_count)
            )
        self.attention = None
        if config.context == "attention":
            self.attention = ATTENTIONS[config.attention](hidden, config.hidden)
            self.combine = Linear(hidden + config.hidden, hidden)
        self.norm = nn.LayerNorm(hidden)

    def init_state(self, encoder_output: EncoderOutput) -> RnnState:
        initial_BLH = list(encoder_output.final_BLH)
        for index, bridge in enumerate(self.bridges):
            bridged = bridge(initial_BLH[index].flatten(1)).tanh()
            initial_BLH[index] = bridged.unflatten(1, (len(self.layers), -1))
        layers = [
            tuple(tensor[:, layer_index] for tensor in initial_BLH)
            for layer_index in range(len(self.layers))
        ]
        keys_BSH = self.attention.keys(encoder_output.outputs_BSH) if self.attention else None
        return RnnState(layers, encoder_output, keys_BSH)

    def forward(self, ids_BT: Tensor, state: RnnState) -> tuple[DecoderOutput, RnnState]:
        encoder_output, (row_count, length) = state.encoder_output, ids_BT.shape
        source_count = len(encoder_output.ids_BS)
        # The final state of the encoder's top layer, constant across steps. Not the decoder's.
        rows_per_source = row_count // source_count
        final_BH = encoder_output.final_BLH[0][:, -1].repeat_interleave(rows_per_source, 0)
        context_BTH = final_BH[:, None].expand(-1, length, -1)

        embedded_TBE, keys_TB = _embed_tokens(self.embedding, self.dropout, ids_BT)
        values_TBH = embedded_TBE
        if self.concatenates_context:
            values_TBH, keys_TB = torch.cat([values_TBH, context_BTH.transpose(0, 1)], 2), None
        layers = []
        for layer_index, (layer, previous_state) in enumerate(
            zip(self.layers, state.layers, strict=True)
        ):
            inputs = self.dropout(values_TBH) if layer_index else values_TBH
            values_TBH, next_state = layer(inputs, previous_state, None if layer_index else keys_TB)
            layers.append(next_state)
        features_BTH = values_TBH.transpose(0, 1).contiguous()

        weights_BTS = None
        if self.attention:
            queries = features_BTH.view(source_count, -1, self.feature_size)
            scores = self.attention(queries, state.keys_BSH)
            weights = softmax(scores.masked_fill(~encoder_output.valid_BS[:, None], -torch.inf))
            context = multiply_batched(weights, encoder_output.outputs_BSH)
            context_BTH = context.view(row_count, length, -1)
            weights_BTS = weights.view(row_count, length, -1)
            features_BTH = tanh(self.combine(torch.cat([features_BTH, context_BTH], 2)))
        features_BTH = self.output_dropout(self.norm(features_BTH))
        embedded_BTE = embedded_TBE.transpose(0, 1)
        output = DecoderOutput(
            features_BTH, context_BTH, embedded_BTE, weights_BTS, encoder_output.ids_BS
        )
        return output, replace(state, layers=layers)
