"""Parity of a head restricted to the ids in training targets with a full head that masks them."""

import copy
import shutil
from itertools import chain

import pytest
import torch
from support.corpora import make_toy_pairs
from support.models import VOCAB_SIZE, make_batch, make_random_rows, make_tiny_model
from torch.testing import assert_close

from pipeline.models.batch import IdRows
from pipeline.models.bundle import Bundle
from pipeline.storage import layout, partitions
from pipeline.tokenization.special_tokens import EOS, EXCLUDED_TOKEN_LOG_PROB, UNK
from pipeline.training.loss import compute_batch_loss
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.torch_engine import search_sources

EXCLUDED_IDS = [5, 9, VOCAB_SIZE - 1]
IN_TARGETS_V = ~torch.isin(torch.arange(VOCAB_SIZE), torch.tensor(EXCLUDED_IDS))
SOURCES = make_random_rows(9)
TARGETS = [[id for id in row if id not in EXCLUDED_IDS] for row in make_random_rows(9, seed=1)]
HEADS = ["tied", "linear", "nonlinear", "fused", "sampled"]


def make_restricted_and_reference_models(head):
    model = make_tiny_model("gru", head)
    reference = copy.deepcopy(model)
    reference.head.bias.data[EXCLUDED_IDS] = -1000
    model.head.restrict_output_vocabulary(IN_TARGETS_V, is_pretrained=False)
    model.head.set_corpus_statistics(IN_TARGETS_V.long(), torch.arange(VOCAB_SIZE))
    return model, reference


@pytest.mark.parametrize("head", HEADS)
def test_loss_and_gradients_match_reference(head):
    models, batch = make_restricted_and_reference_models(head), make_batch(SOURCES, TARGETS)
    losses = [compute_batch_loss(model, batch, "token") for model in models]
    assert_close(*losses)
    parameters = [list(model.parameters()) for model in models]
    assert_close(*map(torch.autograd.grad, losses, parameters, strict=True))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    "settings", [{"beam": 1}, {"beam": 3, "n_best": 3, "no_repeat_ngram": 2}, {"search": "sample"}]
)
def test_search_matches_reference(head, settings):
    sources, decode_settings = IdRows.from_column(SOURCES), DecodeSettings(**settings)
    actual, expected = (
        list(chain.from_iterable(search_sources(model, sources, 1.0, decode_settings)))
        for model in make_restricted_and_reference_models(head)
    )
    for hypothesis, reference in zip(actual, expected, strict=True):
        assert hypothesis.ids == reference.ids
        assert hypothesis.log_prob == pytest.approx(reference.log_prob, abs=1e-3)
    assert max(id for hypothesis in actual for id in hypothesis.ids) > EXCLUDED_IDS[0]


def test_excluded_label_has_same_log_prob_in_loss_and_score():
    model = make_restricted_and_reference_models("tied")[0]
    batch = make_batch([[4, EOS]], [[*EXCLUDED_IDS, 4, EOS]])
    log_probs = model.head.compute_log_probs(model(batch).select_positions(batch.positions_N))
    label_log_probs = log_probs.gather(1, batch.tgt_ids_BT.T)[:, 0]
    assert label_log_probs[:3].tolist() == [EXCLUDED_TOKEN_LOG_PROB] * 3
    assert_close(compute_batch_loss(model, batch, "token"), -label_log_probs.mean())
    assert_close(log_probs.exp().sum(1), torch.ones(5))


def test_sampled_head_never_draws_excluded_ids():
    model = make_restricted_and_reference_models("sampled")[0].train()
    compute_batch_loss(model, make_batch(SOURCES, TARGETS), "token").backward()
    assert torch.equal(model.head.bias.grad != 0, IN_TARGETS_V | (torch.arange(VOCAB_SIZE) <= UNK))


def test_output_vocabulary_is_target_ids_and_fine_tuning_extends_it(trained):
    def read_target_ids():
        ids = partitions.read_tables(layout.SHARDS / "train")["tgt_ids"].to_pylist()
        return {id for row in ids for id in row} | set(range(UNK + 1))

    def read_output_ids():
        head = Bundle.load(layout.MODEL).model.head
        return set(
            range(len(head.bias)) if head.output_ids_K is None else head.output_ids_K.tolist()
        )

    base_ids = read_output_ids()
    assert base_ids == read_target_ids()
    shutil.copytree("model", "base")
    trained.add_corpus([(target, source) for source, target in make_toy_pairs(300, seed=6)])
    trained.set_params(clean={"check_corpora": False, "wrong_language": False})
    trained.set_params(train={"init_from": "base", "max_steps": 2, "keep": "last"})
    trained.run_stages(until="train")
    assert read_target_ids() - base_ids and base_ids - read_target_ids()
    assert read_output_ids() == base_ids | read_target_ids()
