"""The interfaces between architectures and the code for training and search.

Name suffixes give tensor shapes: B rows, S source positions, T target positions, N target tokens, E
embedding size, H hidden size, L layers, V vocabulary size, K output vocabulary size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class EncoderOutput:
    """The encoded sources of a batch, with their ids and their mask of non-padding positions."""

    ids_BS: Tensor
    valid_BS: Tensor
    outputs_BSH: Tensor
    final_BLH: tuple[Tensor, ...] = ()  # an RNN's final state: (h,) or (h, c)

    def select(self, source_indices: Tensor) -> EncoderOutput:
        final_states = tuple(final[source_indices] for final in self.final_BLH)
        return EncoderOutput(
            self.ids_BS[source_indices],
            self.valid_BS[source_indices],
            self.outputs_BSH[source_indices],
            final_states,
        )


@dataclass(frozen=True)
class DecoderOutput:
    """The input of an output head at each position: [B,T,...], or [N,...] once flattened."""

    features: Tensor
    context: Tensor  # the context vector from the source
    embedded: Tensor  # the embedding of the input token
    attention: Tensor | None  # over source positions
    source_ids: Tensor  # [B,S], or [N,S]

    def flatten_positions(self) -> DecoderOutput:
        """Flatten [B,T,...] to [B*T,...]."""
        positions_per_source = self.features.shape[:2].numel() // len(self.source_ids)
        return DecoderOutput(
            self.features.flatten(0, 1),
            self.context.flatten(0, 1),
            self.embedded.flatten(0, 1),
            None if self.attention is None else self.attention.flatten(0, 1),
            self.source_ids.repeat_interleave(positions_per_source, 0),
        )

    def select_positions(self, positions_N: Tensor) -> DecoderOutput:
        """Select the indices `positions_N` of the flattened [B,T] grid."""
        return self.flatten_positions()._map_tensors(
            lambda values: values.index_select(0, positions_N)
        )

    def __getitem__(self, rows: slice) -> DecoderOutput:
        return self._map_tensors(lambda values: values[rows])

    def _map_tensors(self, transform: Callable[[Tensor], Tensor]) -> DecoderOutput:
        tensors = {
            name: transform(tensor) for name, tensor in vars(self).items() if tensor is not None
        }
        return replace(self, **tensors)


class DecoderState(Protocol):
    """The state that a decoder carries between steps.

    Each source may have several consecutive rows, as in a beam, provided that all have the same
    number. Tensors computed from the source are then stored per source, not per row.
    """

    def select(self, row_indices: Tensor, source_indices: Tensor | None = None) -> Self:
        """Gather the rows at `row_indices`. Pass `source_indices` if their sources change."""


class Encoder(nn.Module, ABC):
    @abstractmethod
    def forward(self, ids_BS: Tensor, valid_len_B: Tensor) -> EncoderOutput:
        """Encode the padded `ids_BS`, whose unpadded lengths are `valid_len_B`."""


class Decoder[StateT: DecoderState](nn.Module, ABC):
    feature_size: int
    context_size: int

    @abstractmethod
    def init_state(self, encoder_output: EncoderOutput) -> StateT:
        """Return the state before the first target token."""

    @abstractmethod
    def forward(self, ids_BT: Tensor, state: StateT) -> tuple[DecoderOutput, StateT]:
        """Return the output [B,T,...] for each of `ids_BT`, and the state after the last.

        Training passes a whole target and search passes one token, through the same code.
        """


def make_valid_mask(valid_len_B: Tensor, length: int) -> Tensor:
    """Return a [B,length] mask that is True at non-padding positions."""
    return torch.arange(length, device=valid_len_B.device) < valid_len_B[:, None]
