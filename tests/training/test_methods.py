import copy

import pytest
import torch
from support.imports import ROOT
from support.models import make_batch, make_random_rows, make_tiny_model
from torch.testing import assert_close

from pipeline.search.greedy import suppress_special_tokens
from pipeline.tokenization.special_tokens import BOS, EOS
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.training import optimizers
from pipeline.training.loss import (
    Objective,
    compute_batch_loss,
    compute_teacher_forcing_ratio,
    sample_decoder_input,
)
from pipeline.training.optimizers import MixedPrecisionOptimizer, Muon, compute_learning_rate
from pipeline.training.settings import TeacherForcingSettings, TrainSettings

BATCH = make_batch(make_random_rows(40), make_random_rows(40, seed=1))


def test_reductions_match_definitions():
    model = make_tiny_model()
    log_probs = model.head.compute_log_probs(model(BATCH).select_positions(BATCH.positions_N))
    losses_BT = torch.zeros(BATCH.tgt_ids_BT.shape)
    labels_N = BATCH.tgt_ids_BT[BATCH.valid_BT]
    losses_BT[BATCH.valid_BT] = -log_probs.gather(1, labels_N[:, None])[:, 0]
    assert_close(
        compute_batch_loss(model, BATCH, "token"), losses_BT.sum() / BATCH.tgt_valid_len_B.sum()
    )
    assert_close(
        compute_batch_loss(model, BATCH, "sentence"),
        (losses_BT.sum(1) / BATCH.tgt_valid_len_B).mean(),
    )
    assert_close(compute_batch_loss(model, BATCH, "padded"), losses_BT.mean())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ratio": 0.3}, {0: 0.3, 29: 0.3}),
        ({"schedule": "steps"}, {0: 1, 4.9: 1, 5: 0.9, 12: 0.8, 29.9: 0.5}),
        ({"schedule": "linear", "hold": 10}, {9: 1, 10: 1, 20: 0.75, 30: 0.5}),
        (
            {"schedule": "inverse_sigmoid", "floor": 0.0, "k": 4.0},
            {0: 0.8, 4: 4 / (4 + torch.e), 1e6: 0},
        ),
    ],
)
def test_teacher_forcing_schedules(settings, expected):
    actual = {
        epoch: compute_teacher_forcing_ratio(epoch, 30, TeacherForcingSettings(**settings))
        for epoch in expected
    }
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("config_name", ["gru", "transformer"])
@pytest.mark.parametrize("ratio", [0, 0.7, 1])
def test_scheduled_sampling_mixes_reference_and_predicted_tokens(config_name, ratio):
    model = make_tiny_model(config_name, "linear")
    state = model.init_state(BATCH.src_ids_BS, BATCH.src_valid_len_B)
    inputs = sample_decoder_input(model, state, BATCH.decoder_input_BT, ratio)
    log_probs = model.head.compute_log_probs(
        model.decoder(inputs, state)[0].select_positions(torch.arange(inputs.numel()))
    )
    predictions = suppress_special_tokens(log_probs.detach()).argmax(1).view_as(inputs)[:, :-1]
    is_reference = inputs[:, 1:] == BATCH.tgt_ids_BT[:, :-1]
    is_predicted = inputs[:, 1:] == predictions
    assert (inputs[:, 0] == BOS).all()
    assert (is_reference | is_predicted).all()
    assert is_reference[is_reference != is_predicted].float().mean() == pytest.approx(
        ratio, abs=0.1 * (0 < ratio < 1)
    )


@pytest.mark.parametrize("config_name", ["gru", "transformer"])
def test_both_consistency_passes_read_the_same_sampled_prefixes(config_name):
    model, inputs = make_tiny_model(config_name, "linear", dropout=0.3).train(), []
    model.decoder.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    compute_batch_loss(model, BATCH, "token", Objective(teacher_forcing=0.5, consistency=1))
    assert torch.equal(inputs[-1][0::2], inputs[-1][1::2])
    assert not torch.equal(inputs[-1][0::2], BATCH.decoder_input_BT)


def test_learning_rate_warms_up_then_decays_to_final_rate():
    rates = [
        compute_learning_rate(step, 100, 1.0, TrainSettings(warmup=0.1, final_learning_rate=0.1))
        for step in range(100)
    ]
    assert [rates[step] for step in (0, 9, 10, 55, 99)] == pytest.approx([0.1, 1, 1, 0.55, 0.11])


def test_batched_muon_matches_torch():
    torch.manual_seed(0)
    actual_weights = [torch.randn(dimensions) for dimensions in ((8, 24), (24, 8), (16, 16))]
    expected_weights, initial_weights = copy.deepcopy(actual_weights), copy.deepcopy(actual_weights)
    optimizer = Muon(actual_weights, 0.1, torch.float32)
    reference = torch.optim.Muon(
        expected_weights, lr=0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    for group in optimizer.param_groups:
        group["lr"] = 0.05
    for _ in range(3):
        for actual, expected in zip(actual_weights, expected_weights, strict=True):
            actual.grad = torch.randn_like(actual)
            expected.grad = actual.grad.clone()
        optimizer.step()
        reference.step()
    for actual, expected, initial in zip(
        actual_weights, expected_weights, initial_weights, strict=True
    ):
        # torch's Muon computes in bf16, hence the tolerance.
        assert (actual - expected).norm() < 0.05 * (expected - initial).norm()


def test_update_matches_adam_with_gradient_clipping():
    model, reference = make_tiny_model(), make_tiny_model()
    optimizer = MixedPrecisionOptimizer(
        model, TrainSettings(optimizer="adam", precision="fp32", clip_norm=0.5), 0
    )
    adam = torch.optim.Adam(reference.parameters(), lr=0.001, betas=(0.9, 0.98))
    for reduction in ("token", "padded"):
        model.zero_grad()
        compute_batch_loss(model, BATCH, reduction).backward()
        optimizer.update(0.001)
        adam.zero_grad()
        compute_batch_loss(reference, BATCH, reduction).backward()
        assert torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.5) > 0.5
        adam.step()
    assert_close(model.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("capability", "dtype"), [("avx2", torch.float32), ("avx512_bf16", torch.bfloat16)]
)
def test_precision_depends_on_cpu_and_master_weights_stay_fp32(monkeypatch, capability, dtype):
    monkeypatch.setattr(optimizers.torch.cpu, "get_capabilities", lambda: {capability: True})
    model = make_tiny_model()
    initial_weight = copy.deepcopy(model.head.weight)
    optimizer = MixedPrecisionOptimizer(model, TrainSettings(), 0.3)
    compute_batch_loss(optimizer.working_model, BATCH, "token").backward()
    optimizer.update(1e-5)
    assert model.head.weight.dtype == torch.float32
    assert (model.head.weight != initial_weight).all()
    assert torch.equal(optimizer.working_model.head.weight, model.head.weight.to(dtype))


@pytest.mark.parametrize("config_name", ["gru", "lstm", "transformer"])
def test_empty_source_encodes_as_eos_and_has_finite_loss(config_name):
    encode = Vocabularies.load(ROOT / "tests/fixtures/format-1/rnn").encode_sources
    rows = encode(["", "a b"]).to_pylist()
    assert rows[0] == [EOS]
    model = make_tiny_model(config_name, vocab_size=max(rows[1]) + 1)
    loss = compute_batch_loss(model, make_batch(rows, rows), "token")
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    assert all(values.isfinite().all() for values in (loss, *gradients))
