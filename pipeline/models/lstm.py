"""An LSTM layer with a manual backward pass, for the CPU, like gru.py.

    i, f, o = sigmoid(W x + U h)      input, forget and output gates
    g = tanh(W_g x + U_g h)           candidate cell state
    c' = f * c + i * g,  h' = o * tanh(c')

It equals `nn.LSTM`, which a parity test checks, but returns c at every step, since a padded row
needs c at its valid length.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.activations import tanh
from pipeline.models.matmul import apply_linear_by_id, compute_linear, compute_weight_gradient
from pipeline.models.protocols import make_valid_mask


def run_lstm(
    layer: nn.LSTM, inputs_TBE: Tensor, h_BH: Tensor, c_BH: Tensor, ids_TB: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Run `layer` on `inputs_TBE` from `h_BH` and `c_BH`. Return h and c at each step, [T,B,H]."""
    W, U, bias_W, bias_U = layer.parameters()
    states: tuple[Tensor, Tensor] = _Recurrence.apply(
        apply_linear_by_id(inputs_TBE, ids_TB, W, bias_W + bias_U), h_BH, c_BH, U
    )
    return states


def compute_final_cell_state(
    layer: nn.LSTM, inputs_TBE: Tensor, h_TBH: Tensor, valid_len_B: Tensor
) -> Tensor:
    """Return c at `valid_len_B`, [B,H], given `layer`'s outputs `h_TBH` from a zero state.

    cuDNN returns c only after the padding, and packing needs the lengths on the host. Given h,
    no loop is needed: c is the sum over steps of i * g, times the product of all later f.
    """
    W, U, bias_W, bias_U = layer.parameters()
    previous_h_TBH = F.pad(h_TBH[:-1], (0, 0, 0, 0, 1, 0))
    terms_TBG = F.linear(inputs_TBE, W, bias_W) + F.linear(previous_h_TBH, U, bias_U)
    i, f, g, _ = terms_TBG.to(torch.promote_types(W.dtype, torch.float32)).chunk(4, 2)
    valid_TB1 = make_valid_mask(valid_len_B, len(h_TBH)).T[..., None]
    log_f = F.logsigmoid(f) * valid_TB1
    log_later_f = log_f.flip(0).cumsum(0).flip(0) - log_f
    return (i.sigmoid() * g.tanh() * valid_TB1 * log_later_f.exp()).sum(0).to(W.dtype)


class _Recurrence(torch.autograd.Function):
    """G is 4H: the concatenated pre-activations of i, f, g and o."""

    @staticmethod
    def forward(
        ctx: Any, projected_TBG: Tensor, h_BH: Tensor, c_BH: Tensor, U: Tensor
    ) -> tuple[Tensor, Tensor]:
        length, hidden_size = len(projected_TBG), h_BH.shape[1]
        h, c = (initial.new_empty(length + 1, *initial.shape) for initial in (h_BH, c_BH))
        h[0], c[0] = h_BH, c_BH
        gates, tanh_c = torch.empty_like(projected_TBG), torch.empty_like(h[1:])
        sequences = (projected_TBG, gates, *gates.chunk(4, 2), tanh_c, h[1:], c[1:])
        for inputs, gates_t, i, f, g, o, tanh_c_t, next_h, next_c in zip(*sequences, strict=True):
            terms = compute_linear(h_BH, U).add_(inputs)
            torch.sigmoid(terms, out=gates_t)
            tanh(terms[:, 2 * hidden_size : 3 * hidden_size], out=g)
            c_BH = torch.mul(f, c_BH, out=next_c).addcmul_(i, g)
            h_BH = torch.mul(o, tanh(c_BH, out=tanh_c_t), out=next_h)
        ctx.save_for_backward(gates, tanh_c, h, c, U)
        return h[1:], c[1:]

    @staticmethod
    def backward(ctx: Any, grad_h_TBH: Tensor, grad_c_TBH: Tensor) -> tuple[Tensor, ...]:
        gates, tanh_c, h, c, U = ctx.saved_tensors
        (i, f, g, o), aten = gates.chunk(4, 2), torch.ops.aten
        # The local derivatives of c' (in i, f and g) and h' (in o) do not depend on later steps.
        grad_terms = torch.empty_like(gates).unflatten(2, (4, -1))
        derivative_i, derivative_f, derivative_g, derivative_o = grad_terms.unbind(2)
        aten.sigmoid_backward(g, i, grad_input=derivative_i)
        aten.sigmoid_backward(c[:-1], f, grad_input=derivative_f)
        aten.tanh_backward(i, g, grad_input=derivative_g)
        aten.sigmoid_backward(tanh_c, o, grad_input=derivative_o)
        derivative_c, U_T = aten.tanh_backward(o, tanh_c), U.T.contiguous()

        grad_h, grad_c = torch.zeros_like(h[0]), torch.zeros_like(c[0])
        derivatives = (grad_terms.flatten(2), grad_terms[:, :, :3], derivative_o, derivative_c, f)
        sequences = zip(grad_h_TBH, grad_c_TBH, *derivatives, strict=True)
        for grad_h_t, grad_c_t, terms, grad_ifg, grad_o, derivative_c_t, f_t in reversed(
            [*sequences]
        ):
            grad_h += grad_h_t
            grad_c.add_(grad_c_t).addcmul_(grad_h, derivative_c_t)
            grad_ifg *= grad_c[:, None]
            grad_o *= grad_h
            grad_h = compute_linear(terms, U_T)
            grad_c *= f_t
        grad_U = compute_weight_gradient(grad_terms.view(-1, len(U)), h[:-1].flatten(0, 1))
        return grad_terms.flatten(2), grad_h, grad_c, grad_U
