"""The model that training and search use: an encoder, a decoder and an output head."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.models import heads, large_vocab_heads
from pipeline.models.batch import Batch
from pipeline.models.metadata import Architecture, RnnConfig
from pipeline.models.protocols import Decoder, DecoderOutput, DecoderState, Encoder
from pipeline.models.rnn import RnnDecoder, RnnEncoder
from pipeline.models.transformer import TransformerDecoder, TransformerEncoder

HEADS: dict[str, Callable[[heads.HeadInputs], heads.Head]] = {
    "tied": heads.TiedHead,
    "linear": heads.LinearHead,
    "nonlinear": heads.NonlinearHead,
    "fused": heads.FusedHead,
    "copy": heads.CopyHead,
    "adaptive": large_vocab_heads.AdaptiveHead,
    "hierarchical": large_vocab_heads.HierarchicalHead,
    "sampled": large_vocab_heads.SampledHead,
}
_MIN_CHUNK_ROWS, _CHUNK_LOGIT_COUNT = 128, 1_024_000

Predictions = Iterator[tuple[slice, Tensor]]  # row slices, with log-probabilities [N,K]


class Seq2Seq(nn.Module):
    encoder: Encoder
    decoder: Decoder[Any]

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        config, dropout = architecture.shape, architecture.dropout
        # A recurrent model converges faster from embeddings with a small initial norm.
        size, norm = (config.embedding, 0.5) if isinstance(config, RnnConfig) else (config.width, 1)
        target_embedding = source_embedding = _create_embedding(
            architecture.target_vocab, size, norm
        )
        if not architecture.shared_embedding:
            source_embedding = _create_embedding(architecture.source_vocab, size, norm)
        if isinstance(config, RnnConfig):
            self.encoder = RnnEncoder(config, source_embedding, dropout)
            self.decoder = RnnDecoder(config, target_embedding, dropout)
        else:
            self.encoder = TransformerEncoder(config, source_embedding, dropout)
            self.decoder = TransformerDecoder(config, target_embedding, dropout)
        sizes = self.decoder.feature_size, self.decoder.context_size
        self.head = HEADS[architecture.head](
            heads.HeadInputs(*sizes, target_embedding, architecture.source_vocab)
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def init_state(self, src_ids_BS: Tensor, valid_len_B: Tensor) -> DecoderState:
        """Encode the padded sources, and return the decoder's initial state."""
        state: DecoderState = self.decoder.init_state(self.encoder(src_ids_BS, valid_len_B))
        return state

    def map_columns_to_ids(self, columns: Tensor) -> Tensor:
        """Map columns of `decode_step`'s output to token ids. Special tokens map to themselves."""
        return columns if self.head.output_ids_K is None else self.head.output_ids_K[columns]

    def decode_step(
        self, columns_B: Tensor, state: DecoderState, rows_per_source: int = 1
    ) -> tuple[Predictions, DecoderState]:
        """Feed the tokens `columns_B`. Return next-token log-probabilities and the new state.

        The log-probabilities come in chunks that fit a CPU's cache. The size of each chunk is a
        multiple of `rows_per_source`.
        """
        ids_B = self.map_columns_to_ids(columns_B)
        output, state = self.decoder(ids_B[:, None], state)
        chunk_size = max(_MIN_CHUNK_ROWS, _CHUNK_LOGIT_COUNT // self.architecture.target_vocab)
        chunk_size = (
            max(1, chunk_size // rows_per_source) * rows_per_source if ids_B.is_cpu else len(ids_B)
        )
        chunks = [slice(start, start + chunk_size) for start in range(0, len(ids_B), chunk_size)]
        flat_output = output.flatten_positions()
        return (
            (chunk, self.head.compute_output_log_probs(flat_output[chunk])) for chunk in chunks
        ), state

    def forward(self, batch: Batch) -> DecoderOutput:
        """Return the decoder output [B,T,...] under teacher forcing."""
        state = self.init_state(batch.src_ids_BS, batch.src_valid_len_B)
        output: DecoderOutput = self.decoder(batch.decoder_input_BT, state)[0]
        return output


def _create_embedding(vocab_size: int, size: int, norm: float) -> nn.Embedding:
    embedding = nn.Embedding(vocab_size, size)
    nn.init.normal_(embedding.weight, std=norm * size**-0.5)
    return embedding
