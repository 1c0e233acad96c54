"""A GRU layer with its manual backward pass, for the CPU.

    r = sigmoid(W_r x + U_r h)        reset gate
    z = sigmoid(W_z x + U_z h)        update gate
    n = tanh(W_n x + r * (U_n h))     candidate state
    h' = z * h + (1 - z) * n

It equals `nn.GRU`, which a parity test checks. Autograd would record every small operation of each
step; here the loops contain only the sequential work, and U's gradient is one matmul.
"""

from typing import Any

import torch
from torch import Tensor, nn

from pipeline.models.activations import tanh
from pipeline.models.matmul import apply_linear_by_id, compute_linear, compute_weight_gradient


def run_gru(
    layer: nn.GRU, inputs_TBE: Tensor, state_BH: Tensor, ids_TB: Tensor | None = None
) -> Tensor:
    """Run `layer` on `inputs_TBE` from `state_BH`, and return the state at each step, [T,B,H]."""
    W, U, bias_W, bias_U = layer.parameters()
    projected_TBG = apply_linear_by_id(inputs_TBE, ids_TB, W, bias_W)
    states: Tensor = _Recurrence.apply(projected_TBG, state_BH, U, bias_U)
    return states


class _Recurrence(torch.autograd.Function):
    """G is 3H: the concatenated pre-activations of r, z and n."""

    @staticmethod
    def forward(
        ctx: Any, projected_TBG: Tensor, initial_BH: Tensor, U: Tensor, bias: Tensor
    ) -> Tensor:
        (length, row_count, _), hidden_size = projected_TBG.shape, initial_BH.shape[1]
        states = initial_BH.new_empty(length + 1, row_count, hidden_size)
        states[0] = initial_BH
        terms_TBG = torch.empty_like(projected_TBG)  # becomes r, z and U_n h
        candidates = torch.empty_like(states[1:])
        gates, (r, z, Un_h) = terms_TBG[..., : 2 * hidden_size], terms_TBG.chunk(3, 2)
        gate_inputs, Wn_x = projected_TBG.split(2 * hidden_size, 2)
        sequences = (terms_TBG, gates, gate_inputs, r, z, Un_h, Wn_x, candidates, states[1:])
        h = initial_BH
        for terms, gates_t, inputs, r_t, z_t, Un_h_t, Wn_x_t, n, next_h in zip(
            *sequences, strict=True
        ):
            terms.copy_(compute_linear(h, U, bias))
            gates_t.add_(inputs).sigmoid_()
            tanh(torch.addcmul(Wn_x_t, r_t, Un_h_t, out=n), out=n)
            h = torch.lerp(n, h, z_t, out=next_h)
        ctx.save_for_backward(terms_TBG, candidates, states, U)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad_states_TBH: Tensor) -> tuple[Tensor, ...]:
        terms_TBG, n, states, U = ctx.saved_tensors
        (r, z, Un_h), previous = terms_TBG.chunk(3, 2), states[:-1]
        # The local derivatives of h' do not depend on later steps, so they are computed at once.
        derivative_n = torch.ops.aten.tanh_backward(1 - z, n)
        derivative_r = torch.ops.aten.sigmoid_backward(derivative_n * Un_h, r)
        derivative_z = torch.ops.aten.sigmoid_backward(previous - n, z)
        grad_terms = torch.stack([derivative_r, derivative_z, derivative_n * r], 2)

        grad_h, U_T = torch.zeros_like(states), U.T.contiguous()
        grad_h[1:] = grad_states_TBH
        sequences = (grad_terms, grad_terms.flatten(2), z, grad_h[1:, :, None], grad_h[:-1])
        grad_next = grad_h[-1]
        for terms, flat_terms, z_t, grad_output, grad_previous in reversed(
            [*zip(*sequences, strict=True)]
        ):
            terms *= grad_output
            grad_next = grad_previous.addcmul_(grad_next, z_t).add_(compute_linear(flat_terms, U_T))

        grad_terms_NG = grad_terms.view(-1, len(U))
        grad_U = compute_weight_gradient(grad_terms_NG, previous.flatten(0, 1))
        grad_bias = grad_terms_NG.sum(0)
        # The reset gate does not multiply the input's term.
        torch.mul(derivative_n, grad_h[1:], out=grad_terms[:, :, 2])
        return grad_terms.flatten(2), grad_h[0], grad_U, grad_bias
