"""Properties that every combination of architecture and head must have."""

import numpy as np
import pytest
import torch
from support.models import (
    MODEL_HEAD_COMBINATIONS,
    VOCAB_SIZE,
    make_batch,
    make_random_rows,
    make_tiny_model,
    pad_batch,
)
from torch.testing import assert_close

from pipeline.models.batch import IdRows
from pipeline.models.bundle import Bundle
from pipeline.models.metadata import ModelMetadata
from pipeline.text.normalization import Normalizer
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.tokenization.vocabulary import Segmenter, WordVocabulary
from pipeline.training.loss import Objective, compute_batch_loss
from pipeline.training.optimizers import MixedPrecisionOptimizer
from pipeline.training.settings import TrainSettings
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.torch_engine import search_sources

all_pairings = pytest.mark.parametrize(("config_name", "head"), MODEL_HEAD_COMBINATIONS)
# Training is slow, so each head is trained with the Transformer and with one recurrent
# configuration, and each configuration at least once.
RNN_CONFIG_BY_HEAD = {
    "tied": "gru",
    "linear": "gru-initial-one-way",
    "nonlinear": "lstm-fixed-one-way",
    "fused": "gru-fixed",
    "copy": "gru-additive-unequal",
    "adaptive": "lstm",
    "hierarchical": "lstm-initial-unequal",
    "sampled": "lstm",
}
TRAINED_PAIRINGS = [
    (config_name, head)
    for config_name, head in MODEL_HEAD_COMBINATIONS
    if config_name in ("transformer", RNN_CONFIG_BY_HEAD.get(head, "gru"))
]
SOURCES, TARGETS = make_random_rows(5, seed=1), make_random_rows(5, seed=2)
BATCH = make_batch(SOURCES, TARGETS)


def compute_target_log_probs(model, batch):
    return model.head.compute_log_probs(model(batch).select_positions(batch.positions_N))


def translate_rows(model, sources, **settings):
    return [
        hypotheses[0].ids
        for hypotheses in search_sources(
            model, IdRows.from_column(sources), 1.0, DecodeSettings(max_length=8, **settings)
        )
    ]


def test_trained_pairings_cover_every_configuration_and_head():
    for axis in (0, 1):
        assert {case[axis] for case in TRAINED_PAIRINGS} == {
            case[axis] for case in MODEL_HEAD_COMBINATIONS
        }


@pytest.mark.parametrize(("config_name", "head"), TRAINED_PAIRINGS)
def test_model_learns_copy_task(config_name, head):
    model, rows = make_tiny_model(config_name, head).train(), make_random_rows(2000, max_length=3)
    optimizer = MixedPrecisionOptimizer(model, TrainSettings(optimizer="adam", precision="fp32"), 0)
    rng = np.random.default_rng(0)
    for step in range(120):
        batch_rows = [rows[row] for row in rng.integers(len(rows), size=48)]
        model.zero_grad()
        compute_batch_loss(model, make_batch(batch_rows, batch_rows), "token").backward()
        optimizer.update(0.02 * min(1, 2 - step / 60))
    test_rows = make_random_rows(50, seed=9, max_length=3)
    outputs = translate_rows(model.eval(), test_rows, beam=1)
    assert sum(ids == row[:-1] for ids, row in zip(outputs, test_rows, strict=True)) >= 40


@all_pairings
@torch.no_grad()
def test_incremental_decoding_matches_full_pass_and_is_normalized(config_name, head):
    model = make_tiny_model(config_name, head)
    state, step_log_probs = model.init_state(BATCH.src_ids_BS, BATCH.src_valid_len_B), []
    for ids_B in BATCH.decoder_input_BT.T:
        [(_, log_probs_BV)], state = model.decode_step(ids_B, state)
        step_log_probs.append(log_probs_BV)
    expected = compute_target_log_probs(model, BATCH)
    assert expected.shape[1] == VOCAB_SIZE
    assert_close(torch.stack(step_log_probs, 1)[BATCH.valid_BT], expected, atol=1e-4, rtol=1e-4)
    assert_close(expected.exp().sum(1), torch.ones(len(expected)))


@all_pairings
@torch.no_grad()
def test_loss_and_translations_are_invariant_to_padding(config_name, head):
    model = make_tiny_model(config_name, head)
    row_batches = [make_batch([src], [tgt]) for src, tgt in zip(SOURCES, TARGETS, strict=True)]
    unpadded = [compute_target_log_probs(model, batch) for batch in row_batches]
    assert_close(
        compute_target_log_probs(model, pad_batch(BATCH, 30)),
        torch.cat(unpadded),
        atol=1e-4,
        rtol=1e-4,
    )
    # The loss trims padding beyond the longest row, so only rows of unequal length exercise it.
    assert not BATCH.valid_BT.all()
    assert (BATCH.src_valid_len_B < BATCH.src_ids_BS.shape[1]).any()
    row_losses = torch.stack([compute_batch_loss(model, batch, "token") for batch in row_batches])
    expected_loss = (row_losses * BATCH.tgt_valid_len_B).sum() / BATCH.tgt_valid_len_B.sum()
    assert_close(compute_batch_loss(model, BATCH, "token"), expected_loss)
    for beam in (1, 3):
        assert translate_rows(model, SOURCES, beam=beam) == [
            translate_rows(model, [source], beam=beam)[0] for source in SOURCES
        ]


@all_pairings
def test_loss_and_gradients_match_cross_entropy(config_name, head):
    model = make_tiny_model(config_name, head)
    smoothing = 0.0 if head in ("adaptive", "hierarchical") else 0.1
    actual = compute_batch_loss(model, BATCH, "token", Objective(smoothing))
    labels = BATCH.tgt_ids_BT[BATCH.valid_BT]
    expected = torch.nn.functional.cross_entropy(
        compute_target_log_probs(model, BATCH), labels, label_smoothing=smoothing
    )
    assert_close(actual, expected)
    grads = (
        torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        for loss in (actual, expected)
    )
    assert_close(*grads)


@all_pairings
def test_bf16_loss_is_close_and_gradients_are_finite(config_name, head):
    model = make_tiny_model(config_name, head)
    fp32_loss = compute_batch_loss(model, BATCH, "token")
    bf16_loss = compute_batch_loss(model.to(torch.bfloat16), BATCH, "token")
    assert_close(bf16_loss, fp32_loss, atol=0.1, rtol=0)
    compute_batch_loss(model.train(), BATCH, "token").backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@all_pairings
@torch.no_grad()
def test_bundle_round_trip_preserves_output(config_name, head, tmp_path):
    model = make_tiny_model(config_name, head)
    words = WordVocabulary.learn(dict.fromkeys("abcdefghij", 1), Segmenter(False, False), 1, None)
    metadata = ModelMetadata({"source": "en", "target": "fr"}, model.architecture, 1.0, 8, {})
    Bundle(model, Vocabularies(words, words, Normalizer()), metadata).save(tmp_path)
    loaded = Bundle.load(tmp_path)
    assert loaded.metadata == metadata
    assert torch.equal(
        compute_target_log_probs(loaded.model.cpu(), BATCH), compute_target_log_probs(model, BATCH)
    )
