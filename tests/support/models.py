"""Tiny models of every kind, and batches for them."""

from dataclasses import replace

import numpy as np
import torch

from pipeline.models.batch import CPU, Batch, IdRows
from pipeline.models.metadata import Architecture, RnnConfig, TransformerConfig
from pipeline.models.seq2seq import HEADS, Seq2Seq
from pipeline.tokenization.special_tokens import EOS, UNK

VOCAB_SIZE = 14
GRU = RnnConfig("gru", "attention", "multiplicative", True, 32, 32, 1, 32, 1)
TRANSFORMER = TransformerConfig(32, 2, 48, 1, 2)
MODEL_CONFIGS = {
    "gru": GRU,
    "gru-fixed": replace(GRU, context="fixed"),
    "gru-initial-one-way": replace(
        GRU, context="initial", bidirectional=False, layers=2, decoder_layers=2
    ),
    "gru-additive-unequal": replace(
        GRU, attention="additive", embedding=24, layers=2, decoder_hidden=40
    ),
    "lstm": replace(GRU, cell="lstm"),
    "lstm-fixed-one-way": replace(GRU, cell="lstm", context="fixed", bidirectional=False),
    "lstm-initial-unequal": replace(
        GRU, cell="lstm", context="initial", decoder_hidden=48, decoder_layers=2
    ),
    "transformer": TRANSFORMER,
}
# Every combination of model configuration and head that the settings allow.
MODEL_HEAD_COMBINATIONS = [
    (config_name, head)
    for config_name in MODEL_CONFIGS
    for head in HEADS
    if head != "copy" or getattr(MODEL_CONFIGS[config_name], "context", "attention") == "attention"
]


def make_tiny_model(config_name="gru", head="tied", dropout=0.0, seed=0, vocab_size=VOCAB_SIZE):
    torch.manual_seed(seed)
    model = Seq2Seq(
        Architecture(MODEL_CONFIGS[config_name], head, dropout, vocab_size, vocab_size, True)
    )
    model.head.set_corpus_statistics(torch.randperm(vocab_size), torch.arange(vocab_size))
    return model.eval()


def make_random_rows(count, seed=0, max_length=6):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, max_length + 1, count)
    return [[*rng.integers(UNK + 1, VOCAB_SIZE, length).tolist(), EOS] for length in lengths]


def make_batch(sources, targets):
    return Batch.from_rows(
        IdRows.from_column(sources), IdRows.from_column(targets), np.arange(len(sources)), CPU
    )


def pad_batch(batch, padding_length):
    def pad(ids):
        return torch.nn.functional.pad(ids, (0, padding_length))

    return replace(batch, src_ids_BS=pad(batch.src_ids_BS), tgt_ids_BT=pad(batch.tgt_ids_BT))
