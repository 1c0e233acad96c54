"""One unidirectional GRU or LSTM layer, on padded time-major input.

Packed sequences would disable the fast CPU kernels, so padding is handled here instead. The
optional `ids_TB` deduplicates the input projection: inputs with equal ids must be equal.
"""

import torch
from torch import Tensor, nn

from pipeline.models.gru import run_gru
from pipeline.models.lstm import compute_final_cell_state, run_lstm

# (h,) for a GRU and (h, c) for an LSTM, each [B,H].
CellState = tuple[Tensor, ...]


class Gru(nn.Module):
    state_tensor_count = 1

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.cell = nn.GRU(input_size, hidden_size)

    def forward(
        self, inputs_TBE: Tensor, state: CellState, ids_TB: Tensor | None = None
    ) -> tuple[Tensor, CellState]:
        """Return the outputs [T,B,H] and the state after the last input."""
        if inputs_TBE.is_cuda:
            outputs_TBH, _ = self.cell(inputs_TBE, state[0][None].contiguous())
        else:
            outputs_TBH = run_gru(self.cell, inputs_TBE, state[0], ids_TB)
        return outputs_TBH, (outputs_TBH[-1],)

    def encode(
        self, inputs_TBE: Tensor, valid_len_B: Tensor, ids_TB: Tensor | None = None
    ) -> tuple[Tensor, CellState]:
        """From a zero state, return the outputs [T,B,H] and each row's state at `valid_len_B`."""
        zeros = inputs_TBE.new_zeros(len(valid_len_B), self.cell.hidden_size)
        outputs_TBH, _ = self(inputs_TBE, (zeros,), ids_TB)
        return outputs_TBH, (_select_last_valid(outputs_TBH, valid_len_B),)


class Lstm(nn.Module):
    state_tensor_count = 2

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.cell = nn.LSTM(input_size, hidden_size)

    def forward(
        self, inputs_TBE: Tensor, state: CellState, ids_TB: Tensor | None = None
    ) -> tuple[Tensor, CellState]:
        """Return the outputs [T,B,H] and the state after the last input."""
        if inputs_TBE.is_cuda:
            h, (_, c) = self.cell(inputs_TBE, tuple(tensor[None].contiguous() for tensor in state))
        else:
            h, c = run_lstm(self.cell, inputs_TBE, state[0], state[1], ids_TB)
        return h, (h[-1], c[-1])

    def encode(
        self, inputs_TBE: Tensor, valid_len_B: Tensor, ids_TB: Tensor | None = None
    ) -> tuple[Tensor, CellState]:
        """From a zero state, return the outputs [T,B,H] and each row's state at `valid_len_B`."""
        if inputs_TBE.is_cuda:
            h_TBH, _ = self.cell(inputs_TBE)
            c_BH = compute_final_cell_state(self.cell, inputs_TBE, h_TBH, valid_len_B)
            return h_TBH, (_select_last_valid(h_TBH, valid_len_B), c_BH)
        zeros = inputs_TBE.new_zeros(len(valid_len_B), self.cell.hidden_size)
        states = run_lstm(self.cell, inputs_TBE, zeros, zeros, ids_TB)
        return states[0], tuple(_select_last_valid(tensor, valid_len_B) for tensor in states)


CELLS: dict[str, type[Gru | Lstm]] = {"gru": Gru, "lstm": Lstm}


def reverse_within_length(values_TBH: Tensor, valid_len_B: Tensor) -> Tensor:
    """Reverse the first `valid_len_B` positions of each row. Padding stays at the end."""
    length, row_count = values_TBH.shape[:2]
    t = torch.arange(length, device=valid_len_B.device)[:, None]
    reversed_TB = torch.where(t < valid_len_B, valid_len_B - 1 - t, t)
    indices = reversed_TB * row_count + torch.arange(row_count, device=t.device)
    return values_TBH.flatten(0, 1).index_select(0, indices.flatten()).view(values_TBH.shape)


def _select_last_valid(values_TBH: Tensor, valid_len_B: Tensor) -> Tensor:
    row_count = len(valid_len_B)
    indices = (valid_len_B - 1) * row_count + torch.arange(row_count, device=valid_len_B.device)
    return values_TBH.flatten(0, 1).index_select(0, indices)
