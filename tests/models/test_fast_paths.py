"""Parity of each optimized implementation with its reference definition."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import VOCAB_SIZE, make_batch, make_random_rows, make_tiny_model
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from pipeline.models import activations, fused_loss, matmul
from pipeline.models.dropout import Dropout
from pipeline.models.gru import run_gru
from pipeline.models.lstm import compute_final_cell_state, run_lstm
from pipeline.models.matmul import (
    apply_linear,
    apply_linear_by_id,
    enable_weight_cache,
    multiply_batched,
)
from pipeline.models.rng import DrawContext, use_draw_context
from pipeline.training.loss import Objective, compute_batch_loss


def make_leaf(*dimensions):
    return torch.randn(*dimensions, dtype=torch.float64, requires_grad=True)


@given(
    st.integers(1, 700), st.integers(2, 40), st.sampled_from([0.0, 0.1]), st.sampled_from([1, 100])
)
def test_fused_loss_matches_cross_entropy(token_count, vocab_size, smoothing, feature_scale):
    torch.manual_seed(token_count)
    inputs = features, weight, bias = (
        make_leaf(token_count, 5),
        make_leaf(vocab_size, 5),
        make_leaf(vocab_size),
    )
    labels = torch.randint(vocab_size, (token_count,))
    scale = torch.rand(token_count, dtype=torch.float64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fused_loss._CHUNK_LOGITS, "cpu", 1)  # several chunks
        actual = 3 * fused_loss.linear_cross_entropy(
            features * feature_scale, weight, bias, fused_loss.Targets(labels, scale, smoothing)
        )
    logits = F.linear(features * feature_scale, weight, bias)
    expected = (
        3 * F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing) @ scale
    )
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))


def test_high_probability_label_keeps_its_gradient_in_bf16():
    bias = torch.tensor([8, 0, 0], dtype=torch.bfloat16, requires_grad=True)
    zeros = torch.zeros(3, 2).bfloat16()
    targets = fused_loss.Targets(torch.tensor([0]), torch.ones(1))
    fused_loss.linear_cross_entropy(zeros[:1], zeros, bias, targets).backward()
    expected = bias.detach().float().softmax(0) - torch.tensor([1, 0, 0])
    assert_close(bias.grad.float(), expected, rtol=0.02, atol=0)


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 5))
def test_manual_gru_matches_torch(length, row_count, hidden_size):
    torch.manual_seed(length)
    layer = nn.GRU(3, hidden_size).double()
    inputs = make_leaf(length, row_count, 3)
    state = make_leaf(row_count, hidden_size)
    actual, expected = run_gru(layer, inputs, state), layer(inputs, state[None])[0]
    assert_close(actual, expected)
    leaves, upstream = [inputs, state, *layer.parameters()], torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(actual, leaves, upstream),
        torch.autograd.grad(expected, leaves, upstream),
    )


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 5))
def test_manual_lstm_matches_torch(length, row_count, hidden_size):
    torch.manual_seed(length)
    layer = nn.LSTM(3, hidden_size).double()
    inputs = make_leaf(length, row_count, 3)
    state = make_leaf(2, row_count, hidden_size)
    (h, c), (outputs, (_, final_c)) = run_lstm(layer, inputs, *state), layer(inputs, state.split(1))
    actual, expected = torch.cat([h, c[-1:]]), torch.cat([outputs, final_c])
    assert_close(actual, expected)
    leaves, upstream = [inputs, state, *layer.parameters()], torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (actual, expected)))


@given(st.integers(1, 60), st.integers(1, 4), st.sampled_from([1, 30]))
def test_closed_form_final_cell_state_matches_recurrence(length, row_count, scale):
    torch.manual_seed(length)
    layer, inputs = nn.LSTM(3, 5).double(), make_leaf(length, row_count, 3)
    zeros, lengths = inputs.new_zeros(row_count, 5), torch.randint(length, (row_count,)) + 1
    expected = run_lstm(layer, inputs * scale, zeros, zeros)[1][lengths - 1, range(row_count)]
    actual = compute_final_cell_state(layer, inputs * scale, layer(inputs * scale)[0], lengths)
    assert_close(actual, expected)
    leaves, upstream = [inputs, *layer.parameters()], torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (actual, expected)))


@pytest.mark.parametrize(
    ("config_name", "layer_type"), [("gru-fixed", nn.GRU), ("lstm-initial-unequal", nn.LSTM)]
)
def test_padded_encoder_matches_packed_bidirectional_rnn(config_name, layer_type):
    encoder, rows = make_tiny_model(config_name).encoder, make_random_rows(6)
    batch = make_batch(rows, rows)
    reference = layer_type(32, 16, bidirectional=True, batch_first=True)
    parameters = [*encoder.forwards.parameters(), *encoder.backwards.parameters()]
    reference.load_state_dict(dict(zip(reference.state_dict(), parameters, strict=True)))
    embedded = encoder.embedding(batch.src_ids_BS) * 32**0.5 / 2
    outputs, final_states = reference(
        pack_padded_sequence(embedded, batch.src_valid_len_B, True, False)
    )

    encoder_output = encoder(batch.src_ids_BS, batch.src_valid_len_B)
    assert_close(
        encoder_output.outputs_BSH[encoder_output.valid_BS],
        pad_packed_sequence(outputs, True)[0][encoder_output.valid_BS],
    )
    for actual, expected in zip(
        encoder_output.final_BLH,
        final_states if layer_type is nn.LSTM else [final_states],
        strict=True,
    ):
        assert_close(actual[:, 0], torch.cat(list(expected), 1))


def test_fixed_context_is_final_encoder_state_at_every_step():
    model = make_tiny_model("gru-fixed")
    batch = make_batch(make_random_rows(3), make_random_rows(3, seed=1))
    encoder_output = model.encoder(batch.src_ids_BS, batch.src_valid_len_B)
    state = model.decoder.init_state(encoder_output)
    for ids_B in batch.decoder_input_BT.T:
        output, state = model.decoder(ids_B[:, None], state)
        assert torch.equal(output.context[:, 0], encoder_output.final_BLH[0][:, -1])


def test_pooled_dropout_has_expected_rate_and_independent_masks():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.3), torch.ones(30, 10, 200)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.01)
    assert dropout.eval()(ones) is ones


@pytest.mark.parametrize("pass_count", [1, 2])
def test_word_dropout_shares_a_mask_between_repeats_within_a_pass(pass_count):
    torch.manual_seed(0)
    ids = torch.randint(50, (9, 10)).repeat_interleave(2, 1).repeat(1, 2)  # rows repeat either way
    with use_draw_context(DrawContext(pass_count=pass_count)):
        masks, keys = Dropout(0.3).drop_by_word(torch.ones(9, 40, 200), ids)
    assert (masks == 0).float().mean() == pytest.approx(0.3, abs=0.02)
    mask_count = len(masks.flatten(0, 1).unique(dim=0))
    assert mask_count == len(keys.unique()) == pass_count * len(ids.unique())
    for key in keys.unique():
        assert len(masks[keys == key].unique(dim=0)) == len(ids[keys == key].unique()) == 1
    assert (masks[:, 0::2] != masks[:, 1::2]).any(2).all() == (pass_count == 2)


@pytest.mark.parametrize("row_count", [2, 40])
def test_embedding_dropout_is_by_word_in_every_precision_and_batch_size(row_count):
    rows = [[4, 5, 4, 6, 4]] * row_count

    def find_dropped_embeddings(dtype):
        model = make_tiny_model(dropout=0.3).to(dtype).train()
        torch.manual_seed(0)
        return model(make_batch(rows, rows)).embedded == 0

    dropped_BTE = find_dropped_embeddings(torch.float32)
    assert dropped_BTE.any()
    assert torch.equal(dropped_BTE[0, 1], dropped_BTE[-1, 3])
    assert torch.equal(dropped_BTE, find_dropped_embeddings(torch.bfloat16))


@pytest.mark.parametrize("config_name", ["gru", "lstm", "gru-fixed"])
@pytest.mark.parametrize("consistency", [0, 1])
def test_deduplicated_input_projection_preserves_gradients(config_name, consistency, monkeypatch):
    model = make_tiny_model(config_name, dropout=0.3).double().train()
    batch = make_batch(make_random_rows(30), make_random_rows(30, seed=1))
    drop_by_word, repeat_counts = Dropout.drop_by_word, []

    def drop_without_keys(self, embedded, ids):
        repeat_counts.append(ids.numel() - len(ids.unique()))
        return drop_by_word(self, embedded, ids)[0], None

    def compute_gradients():
        torch.manual_seed(0)
        loss = compute_batch_loss(model, batch, "token", Objective(consistency=consistency))
        return torch.autograd.grad(loss, list(model.parameters()))

    actual = compute_gradients()
    monkeypatch.setattr(Dropout, "drop_by_word", drop_without_keys)
    assert_close(actual, compute_gradients())
    assert len(repeat_counts) == 2 and all(repeat_counts)


@pytest.fixture(params=["mkl", "onednn"])
def matmul_backend(request, monkeypatch):
    """Force each backend, regardless of which one this CPU would select."""
    monkeypatch.setattr(matmul, "_MKL_IS_SLOW", request.param == "onednn" and matmul._HAS_ONEDNN)


@pytest.mark.usefixtures("matmul_backend")
@pytest.mark.parametrize("output_size", [3, 30])
def test_weight_gradient_accumulates_in_place(output_size):
    torch.manual_seed(0)
    grad = torch.randn(50, output_size)
    inputs = torch.randn(50, 9)
    accumulator = torch.randn(output_size, 9)
    expected = accumulator + grad.T @ inputs
    matmul.compute_weight_gradient(grad, inputs, accumulator)
    assert_close(accumulator, expected)


@pytest.mark.usefixtures("matmul_backend")
@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 9), st.booleans(), st.booleans())
def test_linear_matches_torch(row_count, input_size, output_size, with_bias, relu):
    torch.manual_seed(row_count)
    shapes = [(2, row_count, input_size), (output_size, input_size)] + [(output_size,)] * with_bias
    leaves = [torch.randn(dimensions, requires_grad=True) for dimensions in shapes]
    actual, expected = apply_linear(*leaves, relu=relu), F.linear(*leaves)
    expected, upstream = expected.relu() if relu else expected, torch.randn_like(expected)
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(y, leaves, upstream) for y in (actual, expected)), atol=1e-4, rtol=0
    )


@pytest.mark.usefixtures("matmul_backend")
@given(st.integers(1, 70), st.booleans())
def test_weight_cache_is_cleared_between_searches(row_count, relu):
    torch.manual_seed(row_count)
    layer, inputs = nn.Linear(9, 70), torch.randn(row_count, 9)
    for _ in range(2):
        layer.weight.data += 1  # as between two validations
        with enable_weight_cache():
            actual = [apply_linear(inputs, layer.weight, layer.bias, relu) for _ in range(2)]
        expected = layer(inputs).relu() if relu else layer(inputs)
        assert_close(actual, [expected, expected], atol=1e-4, rtol=0)


@given(st.integers(1, 5), st.integers(1, 30))
def test_linear_by_id_matches_linear(length, row_count):
    torch.manual_seed(row_count)
    ids, layer = torch.randint(7, (row_count, length)).T, nn.Linear(5, 3)
    embedded = torch.randn(7, 5)[ids]
    assert_close(apply_linear_by_id(embedded, ids, layer.weight, layer.bias), layer(embedded))


def test_batched_bf16_matmul_rounds_once():
    left, right = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert_close(multiply_batched(left, right), (left.double() @ right.double()).bfloat16())


@given(st.integers(1, 40), st.sampled_from([0.001, 1, 100]))
def test_activations_match_torch(size, scale):
    torch.manual_seed(size)
    values = (torch.randn(2, 3, size) * scale).requires_grad_()
    upstream = torch.randn_like(values)
    for actual, expected in (
        (activations.softmax(values), values.softmax(2)),
        (activations.tanh(values), values.tanh()),
    ):
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(y, values, upstream) for y in (actual, expected)))


def test_fused_residual_dropout_matches_dropout_then_add():
    dropout, (values, residual) = Dropout(0.3), torch.randn(2, 4, 5, 20)
    torch.manual_seed(0)
    actual = dropout(values, residual=residual)
    torch.manual_seed(0)
    assert_close(actual, residual + dropout(values))


def test_fused_attention_matches_unfused():
    attention = make_tiny_model("transformer").encoder.layers[0].attention
    values = torch.randn(3, 5, 32)
    arguments = (
        values,
        attention.project_keys_values(values),
        torch.full((5, 5), -torch.inf).triu(1),
    )
    assert_close(attention.attend_fused(*arguments), attention(*arguments)[0])


@pytest.mark.parametrize("head", ["tied", "copy"])
def test_consistency_adds_kl_gradient_but_not_loss(head):
    model = make_tiny_model("gru", head, 0.3).train()
    batch = make_batch(make_random_rows(9), make_random_rows(9, 1))
    torch.manual_seed(1)
    actual = compute_batch_loss(model, batch, "token", Objective(consistency=2))
    torch.manual_seed(1)
    repeated_batch = batch.take(torch.arange(9).repeat_interleave(2))
    max_length = max(batch.src_ids_BS.shape[1], batch.tgt_ids_BT.shape[1])
    with use_draw_context(DrawContext(max_length=max_length, pass_count=2)):
        log_probs_BTV = model.head.compute_log_probs(
            model(repeated_batch).flatten_positions()
        ).view(18, -1, VOCAB_SIZE)
    log_probs = log_probs_BTV[repeated_batch.valid_BT]
    expected = F.nll_loss(log_probs, repeated_batch.tgt_ids_BT[repeated_batch.valid_BT])
    paired_log_probs = log_probs_BTV.detach()[torch.arange(18) ^ 1][repeated_batch.valid_BT]
    kl_divergence = F.kl_div(log_probs, paired_log_probs, reduction="batchmean", log_target=True)
    assert kl_divergence > 0.01
    assert_close(actual, expected)
    weights = list(model.parameters())
    assert_close(
        torch.autograd.grad(actual, weights),
        torch.autograd.grad(expected + 2 * kl_divergence, weights),
    )


@pytest.mark.parametrize("config_name", ["gru", "lstm", "transformer"])
@pytest.mark.parametrize("teacher_forcing", [1, 0.5])
def test_training_step_reads_no_value_from_device(config_name, teacher_forcing):
    """Meta tensors have no data, so any operation that would synchronize a GPU fails on them."""
    model = make_tiny_model(config_name, dropout=0.1).train()
    model.head.restrict_output_vocabulary(torch.arange(VOCAB_SIZE) != 7, is_pretrained=False)
    model.to("meta")
    batch = make_batch(make_random_rows(5), make_random_rows(5, seed=1))
    compute_batch_loss(model, batch, "token", Objective(0.1, teacher_forcing, 1)).backward()
    assert model.head.bias.grad.is_meta
