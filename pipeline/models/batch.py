"""Padded batches of token ids, built directly from Arrow buffers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pipeline.models.protocols import make_valid_mask
from pipeline.storage.columns import Column, Integers, combine_chunks
from pipeline.tokenization.special_tokens import BOS, PAD

CPU = torch.device("cpu")


@dataclass(frozen=True)
class IdRows:
    """Variable-length rows of token ids, concatenated in `ids`."""

    ids: Integers
    starts: Integers
    lengths: Integers

    @classmethod
    def from_column(cls, column: Column | list[list[int]]) -> Self:
        rows = (
            pa.array(column, pa.list_(pa.int32()))
            if isinstance(column, list)
            else combine_chunks(column)
        )
        offsets = np.asarray(rows.offsets)
        return cls(np.asarray(rows.values), offsets[:-1], np.diff(offsets))

    def __len__(self) -> int:
        return len(self.lengths)

    def get_row(self, index: int) -> list[int]:
        start = self.starts[index]
        return [int(id) for id in self.ids[start : start + self.lengths[index]]]

    def pad_rows(self, indices: Integers, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the rows at `indices`, padded to the longest [B,S], and their lengths [B]."""
        lengths = self.lengths[indices]
        positions = np.arange(lengths.max())
        ids = self.ids.take(self.starts[indices, None] + positions, mode="clip")
        ids[positions >= lengths[:, None]] = PAD
        return torch.from_numpy(ids).to(device).long(), torch.from_numpy(lengths).to(device).long()


@dataclass(frozen=True)
class Batch:
    """Padded source and target ids, with the unpadded length of each row."""

    src_ids_BS: Tensor
    src_valid_len_B: Tensor
    tgt_ids_BT: Tensor
    tgt_valid_len_B: Tensor

    @classmethod
    def from_rows(
        cls, source: IdRows, target: IdRows, indices: Integers, device: torch.device
    ) -> Self:
        return cls(*source.pad_rows(indices, device), *target.pad_rows(indices, device))

    def take(self, indices: Tensor) -> Batch:
        """Return the rows at `indices`, with padding trimmed to the longest of them."""
        src_len_B, tgt_len_B = self.src_valid_len_B[indices], self.tgt_valid_len_B[indices]
        src_ids_BS = self.src_ids_BS[indices, : int(src_len_B.max())]
        return Batch(
            src_ids_BS, src_len_B, self.tgt_ids_BT[indices, : int(tgt_len_B.max())], tgt_len_B
        )

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in vars(self).values()))

    @property
    def decoder_input_BT(self) -> Tensor:
        """BOS, then the target without its last token."""
        return torch.nn.functional.pad(self.tgt_ids_BT[:, :-1], (1, 0), value=BOS)

    @property
    def valid_BT(self) -> Tensor:
        return make_valid_mask(self.tgt_valid_len_B, self.tgt_ids_BT.shape[1])

    @property
    def positions_N(self) -> Tensor:
        """Indices of the non-padding targets in the flattened [B,T] grid."""
        return self.valid_BT.flatten().nonzero()[:, 0]


def group_by_length(lengths: Integers, max_tokens: int) -> list[Integers]:
    """Group row indices by similar length, with at most `max_tokens` padded tokens per group.

    A row longer than `max_tokens` forms a group by itself.
    """
    order = np.argsort(-lengths, kind="stable")
    groups: list[Integers] = []
    start = 0
    while start < len(order):
        groups.append(order[start : start + max(1, max_tokens // int(lengths[order[start]]))])
        start += len(groups[-1])
    return groups
