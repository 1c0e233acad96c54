import itertools
import math
from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from support.models import CPU, MODEL_CONFIGS, make_batch, make_random_rows, make_tiny_model

from pipeline.models import rnn, seq2seq
from pipeline.models.batch import IdRows
from pipeline.search.scoring import score_targets
from pipeline.tokenization.special_tokens import BOS, EOS
from pipeline.translation.beam import search_beam
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.torch_engine import search_sources

A, B, C = 4, 5, 6


@dataclass
class EmptyState:
    def select(self, rows, sources=None):
        return self


class FakeBigramModel:
    """A fake model whose next-token distribution depends only on the previous token."""

    device, architecture = CPU, make_tiny_model("gru").architecture

    def __init__(self, probabilities):
        self.table = torch.zeros(7, 7)
        self.table[:, EOS] = 1
        for previous_token, row in probabilities.items():
            self.table[previous_token] = torch.tensor([row.get(token, 0.0) for token in range(7)])

    def init_state(self, ids, lengths):
        return EmptyState()

    def map_columns_to_ids(self, columns):
        return columns

    def decode_step(self, ids, state, rows_per_source=1):
        return [(slice(None), self.table[ids].log())], state


GREEDY_SUBOPTIMAL_MODEL = FakeBigramModel(
    {BOS: {A: 0.6, B: 0.4}, A: {EOS: 0.4, B: 0.3, C: 0.3}, B: {EOS: 0.9, C: 0.1}}
)


def run_search(model, sources=([A, EOS],), **settings):
    return search_sources(model, IdRows.from_column(list(sources)), 1.0, DecodeSettings(**settings))


def test_beam_search_finds_higher_probability_than_greedy():
    assert run_search(GREEDY_SUBOPTIMAL_MODEL, beam=1)[0][0].ids == [A]
    [best] = run_search(GREEDY_SUBOPTIMAL_MODEL, beam=2, length_penalty=0)[0]
    assert (best.ids, best.log_prob) == ([B], pytest.approx(math.log(0.36)))


def test_beam_search_stops_when_no_active_hypothesis_can_score_higher(monkeypatch):
    model, calls = FakeBigramModel({BOS: {A: 0.99, B: 0.01}, B: {B: 0.5, C: 0.5}, C: {B: 1}}), []
    decode_step = model.decode_step
    monkeypatch.setattr(
        model, "decode_step", lambda *args, **_: calls.append(1) or decode_step(*args)
    )
    assert run_search(model, beam=3)[0][0].ids == [A]
    assert len(calls) == 2


def test_smaller_n_best_is_prefix_of_larger():
    model = FakeBigramModel({BOS: {A: 0.7, B: 0.25, EOS: 0.05}, B: {C: 1}})
    two_best, four_best = (run_search(model, beam=4, n_best=n)[0] for n in (2, 4))
    assert [hypothesis.ids for hypothesis in two_best] == [[A], [B, C]]
    assert two_best == four_best[:2]


def test_best_hypothesis_stays_fixed_while_n_best_list_fills():
    """The second hypothesis gains tokens of probability 1, and would rank first at max length."""
    model = FakeBigramModel({BOS: {A: 0.8, B: 0.2}, B: {B: 1}})
    [best], n_best_list = (
        run_search(model, [[A] * 9 + [EOS]], beam=2, n_best=n)[0] for n in (1, 2)
    )
    assert best.ids == [A]
    assert n_best_list[0] == best


@pytest.mark.parametrize(
    "settings", [{"beam": 1}, {"beam": 3, "no_repeat_ngram": 2}, {"search": "sample"}]
)
@pytest.mark.parametrize("head", ["linear", "copy"])
def test_chunked_prediction_matches_unchunked(monkeypatch, head, settings):
    model, sources = make_tiny_model("lstm", head), make_random_rows(70)
    unchunked = run_search(model, sources, max_length=5, **settings)
    monkeypatch.setattr(seq2seq, "_CHUNK_LOGIT_COUNT", 0)
    monkeypatch.setattr(seq2seq, "_MIN_CHUNK_ROWS", 7)
    monkeypatch.setattr(rnn, "_MIN_TOKENS_TO_DEDUPLICATE", math.inf)
    chunked = run_search(model, sources, max_length=5, **settings)
    assert [hypotheses[0].ids for hypotheses in chunked] == [
        hypotheses[0].ids for hypotheses in unchunked
    ]


def test_wide_beam_matches_exhaustive_ranking():
    scores = {}
    for length in range(1, 4):
        for ids in itertools.product([A, B, C], repeat=length):
            path = [BOS, *ids, EOS]
            if probability := math.prod(
                GREEDY_SUBOPTIMAL_MODEL.table[pair].item() for pair in itertools.pairwise(path)
            ):
                scores[ids] = math.log(probability) / (length + 1) ** 2
    results = run_search(GREEDY_SUBOPTIMAL_MODEL, beam=12, n_best=12, length_penalty=2)[0]
    assert [tuple(hypothesis.ids) for hypothesis in results] == sorted(
        scores, key=scores.get, reverse=True
    )


@pytest.mark.parametrize("beam", [1, 3])
def test_max_length_is_per_source_and_sets_cut_off(beam):
    model = FakeBigramModel({BOS: {A: 1}, A: {A: 1}})
    short, long = (
        hypotheses[0] for hypotheses in run_search(model, [[A, EOS], [A] * 9 + [EOS]], beam=beam)
    )
    assert (len(short.ids), len(long.ids), short.cut_off, long.cut_off) == (14, 30, True, True)
    assert run_search(model, beam=beam, max_length=3)[0][0].ids == [A] * 3


@pytest.mark.parametrize("settings", [{"beam": 1}, {"beam": 3}, {"search": "sample"}])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_no_repeat_ngram_blocks_repetition(settings, n):
    model = FakeBigramModel({BOS: {A: 1}, A: {B: 0.999, EOS: 0.001}, B: {A: 0.999, EOS: 0.001}})
    assert run_search(model, no_repeat_ngram=n, **settings)[0][0].ids == [A, B, A, B][: n + 1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"top_p": 0.7}, [0.625, 0.375, 0]),
        ({"top_p": 0.1}, [1, 0, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
    ],
)
def test_sample_frequencies_follow_temperature_top_k_and_top_p(settings, expected):
    sources = [[token_id, EOS] for token_id in range(1500)]
    results = run_search(
        FakeBigramModel({BOS: {A: 0.5, B: 0.3, C: 0.2}}), sources, search="sample", **settings
    )
    counts = Counter(hypotheses[0].ids[0] for hypotheses in results)
    assert [counts[token] / 1500 for token in (A, B, C)] == pytest.approx(expected, abs=0.04)
    assert [counts[token] > 0 for token in (A, B, C)] == [
        probability > 0 for probability in expected
    ]


def test_samples_depend_on_seed_and_not_on_batch():
    model = make_tiny_model()

    def sample_ids(sources, seed):
        return [
            [hypothesis.ids for hypothesis in hypotheses]
            for hypotheses in run_search(model, sources, search="sample", n_best=2, seed=seed)
        ]

    sources = make_random_rows(6)
    assert (
        sample_ids(sources, 1)
        == [sample_ids([source], 1)[0] for source in sources]
        != sample_ids(sources, 2)
    )


@pytest.mark.parametrize("config_name", MODEL_CONFIGS)
def test_beam_size_one_matches_greedy_and_log_probs_match_teacher_forcing(config_name):
    model, sources = make_tiny_model(config_name, "linear"), make_random_rows(12)
    model.head.bias.data[EOS] = 1.0  # some outputs reach EOS, and some the maximum length
    batch = make_batch(sources, sources)
    greedy = [hypotheses[0] for hypotheses in run_search(model, sources, beam=1, max_length=9)]
    beams = search_beam(
        model, batch.src_ids_BS, batch.src_valid_len_B, torch.full((12,), 9), DecodeSettings(beam=1)
    )
    assert [(hypotheses[0].ids, hypotheses[0].cut_off) for hypotheses in beams] == [
        (hypothesis.ids, hypothesis.cut_off) for hypothesis in greedy
    ]
    for results in (
        greedy,
        [hypotheses[0] for hypotheses in beams],
        [hypotheses[0] for hypotheses in run_search(model, sources, beam=4)],
    ):
        targets = [hypothesis.ids + [EOS] * (not hypothesis.cut_off) for hypothesis in results]
        forced_log_probs = [
            pair.log_probs.sum()
            for pair in score_targets(
                model, IdRows.from_column(sources), IdRows.from_column(targets)
            )
        ]
        assert forced_log_probs == pytest.approx(
            [hypothesis.log_prob for hypothesis in results], abs=1e-3
        )


def test_n_best_does_not_change_best_hypothesis():
    model, sources = make_tiny_model("gru", "linear"), make_random_rows(8)
    best_only, n_best_lists = (
        run_search(model, sources, beam=5, n_best=n, length_penalty=0.7) for n in (1, 5)
    )
    assert [hypotheses[:1] for hypotheses in n_best_lists] == best_only
    assert {
        len({tuple(hypothesis.ids) for hypothesis in hypotheses}) for hypotheses in n_best_lists
    } == {5}
