"""The rows that time training."""

import torch

from benchmarks.harness import compute_bleu, read_held_out_set
from benchmarks.peers import eole
from benchmarks.speed.comparison import Comparison
from benchmarks.speed.models import (
    enter_corpus_workspace,
    list_corpora,
    train_eole,
    train_model,
    train_with_adam,
)
from benchmarks.speed.peak import compute_share_of_peak
from pipeline import Translator
from pipeline.models.batch import CPU
from pipeline.training.optimizers import select_fast_dtype

FAST_PRECISION = "bf16" if select_fast_dtype(CPU) == torch.bfloat16 else "fp32"
_PRECISION_SETTINGS = {"fp32": "fp32", FAST_PRECISION: "auto"}
_SHORT_STEPS = {"fp32": 40, "bf16": 80}[FAST_PRECISION]
# In the fast precision, the long runs also give the LSTMs that `beam` needs.
LONG_STEPS = {"transformer": 2 * _SHORT_STEPS, "lstm": 400}
_BEST_RECIPE, _BEST_STEPS = "best", 1400
_STEP_COUNTS = (450, 500, 550, 600, 660, 730, 800, 900, 1000, 1200, 1500, 2000)
_OUR_RECIPE = {
    "model.rnn": {"hidden": 192, "layers": 1},
    "model.head": "sampled",
    "train": {"batch_tokens": 1536, "learning_rate": 0.01, "warmup": 0.02},
}


def measure_time_to_bleu() -> list[Comparison]:
    """Train from scratch for increasing step counts, until valid and test BLEU reach Eole's."""
    peer = train_eole("Multi30k", _BEST_RECIPE, FAST_PRECISION, _BEST_STEPS)
    with enter_corpus_workspace("Multi30k"):
        valid, test = read_held_out_set("valid"), read_held_out_set("test")
        # Batch size 1: Eole's recurrent encoder reads padding, which costs it about 4 BLEU.
        peer_scores = [
            compute_bleu(eole.translate_lines(peer.model, held_out.sources, 1, 1).texts, held_out)
            for held_out in (valid, test)
        ]
        attempts = []
        for step_count in _STEP_COUNTS:
            ours = train_model(_OUR_RECIPE | {"train.max_steps": step_count})
            attempts.append(
                {"steps": step_count, "seconds": round(ours.seconds, 1), "valid": ours.valid_bleu}
            )
            if ours.valid_bleu >= peer_scores[0]:
                attempts[-1]["test"] = compute_bleu(
                    Translator.load(ours.model).translate(test.sources, beam=1), test
                )
                if attempts[-1]["test"] >= peer_scores[1]:
                    break
        else:
            raise SystemExit(
                f"No run reached Eole's valid and test BLEU of {peer_scores}: {attempts}"
            )
    return [
        Comparison(
            f"Multi30k, to {peer_scores[1]:.2f} BLEU",
            "s",
            ours.seconds,
            peer.seconds,
            15,
            ours.peak_mib,
            peer.peak_mib,
            (
                compute_share_of_peak(ours, FAST_PRECISION),
                compute_share_of_peak(peer, FAST_PRECISION),
            ),
            details={
                "peer_valid": peer_scores[0],
                "peer_test": peer_scores[1],
                "our_runs": attempts,
            },
        )
    ]


def measure_transformer_throughput() -> list[Comparison]:
    return _compare_throughput("transformer", {"fp32": 1.7, "bf16": 2.4})


def measure_lstm_throughput() -> list[Comparison]:
    return _compare_throughput("lstm", {"fp32": 1.8, "bf16": 1.8})


def _compare_throughput(architecture: str, goals: dict[str, float]) -> list[Comparison]:
    """The row's ratio is that of Multi30k, with both systems in this CPU's fastest precision."""
    cases = [(corpus, FAST_PRECISION) for corpus in list_corpora()]
    if FAST_PRECISION != "fp32":
        cases.insert(1, ("Multi30k", "fp32"))
    comparisons = []
    for corpus, precision in cases:
        is_primary_case = (corpus, precision) == cases[0]
        step_count = LONG_STEPS[architecture] if is_primary_case else _SHORT_STEPS
        peer = train_eole(corpus, architecture, precision, step_count)
        ours = train_with_adam(corpus, architecture, _PRECISION_SETTINGS[precision], step_count)
        speeds = ours.tokens_per_second, peer.tokens_per_second
        shares = compute_share_of_peak(ours, precision), compute_share_of_peak(peer, precision)
        comparisons.append(
            Comparison(
                f"{corpus}, {precision}",
                "tokens/s",
                *speeds,
                goals[precision],
                ours.peak_mib,
                peer.peak_mib,
                shares,
                is_primary_case,
            )
        )
    return comparisons
