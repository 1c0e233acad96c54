"""The rows that time search: beam 4 on test sentences, excluding model loading."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.harness import compute_bleu
from benchmarks.peers import eole
from benchmarks.peers.transplant import convert_weights_to_eole
from benchmarks.process import measure_module
from benchmarks.speed.comparison import Comparison
from benchmarks.speed.models import (
    MODEL_SETTINGS,
    enter_corpus_workspace,
    list_corpora,
    train_eole,
    train_model,
    train_with_adam,
)
from benchmarks.speed.training import FAST_PRECISION, LONG_STEPS
from benchmarks.speed.translate import BEAM_SIZE, read_test_sentences
from pipeline.storage import layout
from pipeline.tokenization.vocabularies import Vocabularies

_PEER_BATCH_SIZES = (32, 96, 256)
_SHORT_TRAINING = {"train": {"max_steps": 400, "batch_tokens": 1280}}


@dataclass(frozen=True)
class _ModelPair:
    name: str
    corpus: str
    ours: Path
    peer: Path
    identical: bool  # whether both have the same weights


def measure_beam_search() -> list[Comparison]:
    pairs = [_train_lstms(), *map(_train_transformers, list_corpora())]
    return [_compare_search(models, models.ours, 2) for models in pairs]


def measure_exported_beam_search() -> list[Comparison]:
    comparisons = []
    for models in map(_train_transformers, list_corpora()):
        export = models.ours.with_name("int8")
        measure_module("pipeline.cli", "export", "--model", models.ours, "--int8", export)
        comparisons.append(_compare_search(models, export, 4))
        details = comparisons[-1].details
        details["bundle_bleu"] = _compare_search(models, models.ours, 2).details["bleu"]
        if details["bleu"] < details["bundle_bleu"] - 0.5:
            raise SystemExit(f"On {models.corpus}, the export loses over 0.5 BLEU: {details}")
    return comparisons


@cache
def _train_transformers(corpus: str) -> _ModelPair:
    with enter_corpus_workspace(corpus):
        ours = train_model({**MODEL_SETTINGS["transformer"], **_SHORT_TRAINING}).model
        template = eole.train_model("transformer", "fp32", step_count=20, batch_tokens=256).model
    return _ModelPair(
        "Transformer", corpus, ours, convert_weights_to_eole(ours, template), identical=True
    )


def _train_lstms() -> _ModelPair:
    """The two LSTMs differ slightly in their layers, so each system trains its own."""
    ours = train_with_adam("Multi30k", "lstm", "auto", LONG_STEPS["lstm"]).model
    peer = train_eole("Multi30k", "lstm", FAST_PRECISION, LONG_STEPS["lstm"]).model
    return _ModelPair("LSTM", "Multi30k", ours, peer, identical=False)


def _compare_search(models: _ModelPair, model_directory: Path, goal: float) -> Comparison:
    """The peer's speed is scaled to pairloom's output length."""
    with enter_corpus_workspace(models.corpus):
        batch_size, peer = _time_peer(models)
        ours, test = _time_pairloom(model_directory), read_test_sentences()
        vocabularies = Vocabularies.load(layout.VOCAB)
        our_bleu, peer_bleu = (compute_bleu(result.texts, test) for result in (ours, peer))
    our_tokens, peer_tokens = (
        len(vocabularies.encode_targets(result.texts).values) for result in (ours, peer)
    )
    # Encoding time does not depend on output length. Use the scale that favors the peer.
    source_tokens = len(vocabularies.encode_sources(test.sources).values)
    scale = max(
        peer_tokens / our_tokens, (source_tokens + peer_tokens) / (source_tokens + our_tokens)
    )
    if models.identical and abs(our_bleu - peer_bleu) > 2:
        raise SystemExit(f"The same weights score {our_bleu} here, and {peer_bleu} in Eole.")
    return Comparison(
        f"{models.corpus}, {models.name}",
        "sentences/s",
        len(test.sources) / ours.seconds,
        len(test.sources) / peer.seconds * scale,
        goal,
        ours.peak_mib,
        peer.peak_mib,
        counts=models.corpus == "Multi30k",
        details={
            "bleu": our_bleu,
            "peer_bleu": peer_bleu,
            "tokens": our_tokens,
            "peer_tokens": peer_tokens,
            "peer_batch": batch_size,
        },
    )


@cache
def _time_peer(models: _ModelPair) -> tuple[int, eole.TranslationRun]:
    def time_batch_size(batch_size: int) -> tuple[int, eole.TranslationRun]:
        lines = read_test_sentences().sources
        return batch_size, eole.translate_lines(
            models.peer, lines, BEAM_SIZE, batch_size, append_eos=models.identical
        )

    best = min(map(time_batch_size, _PEER_BATCH_SIZES), key=lambda result: result[1].seconds)
    return min(best, time_batch_size(best[0]), key=lambda result: result[1].seconds)


@cache
def _time_pairloom(model: Path) -> eole.TranslationRun:
    """Return the faster of two fresh processes, as for the peer at its best batch size."""
    runs = [measure_module("benchmarks.speed.translate", model) for _ in range(2)]
    results = [
        eole.TranslationRun(**json.loads(run.output.splitlines()[-1]), peak_mib=run.peak_mib)
        for run in runs
    ]
    return min(results, key=lambda result: result.seconds)
