"""The tables of docs/benchmarks.md that compare models: python -m benchmarks.models TABLE"""

import sys
import time
from pathlib import Path

import numpy as np
from sacrebleu import BLEU

from benchmarks.harness import (
    MULTI30K,
    SMALL_TRANSFORMER,
    compute_bleu,
    enter_temporary_workspace,
    print_header,
    print_row,
    read_held_out_set,
    run_pipeline,
)
from pipeline import Translator
from pipeline.metrics.scorer import compute_score
from pipeline.storage import layout, partitions
from pipeline.translation.export import export_ctranslate2


def compare_methods() -> None:
    """Each architecture after equally many steps, and the Transformer's exports."""
    variants: dict[str, dict[str, object]] = {
        "GRU, `initial`": {"model.rnn.context": "initial"},
        "GRU, `fixed`": {"model.rnn.context": "fixed"},
        "GRU, `attention`": {},
        "LSTM, `attention`": {"model.rnn.cell": "lstm"},
        "GRU, `attention`, scheduled sampling": {
            "train.teacher_forcing": {"schedule": "linear", "floor": 0.5}
        },
        "Transformer": {**SMALL_TRANSFORMER},
    }
    print_header("Model", "BLEU", "Longest fifth", "Loops", "Tokens/s", "Seconds")
    for label, changes in variants.items():
        with enter_temporary_workspace("multi30k-en-de", MULTI30K | changes):
            result = run_pipeline()
            if label == "Transformer":
                export_rows = _measure_exports()
            sentences = partitions.read_table(layout.SCORED / "test_2016_flickr.parquet")
        longest_indices = np.argsort(sentences["src_len"], kind="stable")[-len(sentences) // 5 :]
        bleu_on_longest = compute_score(
            BLEU(), np.array(sentences["bleu"].to_pylist())[longest_indices]
        )
        loop_rate, speed = f"{result.test['loop_share']:.1%}", result.train["tokens_per_second"]
        print_row(
            label,
            result.test["bleu"],
            bleu_on_longest,
            loop_rate,
            speed,
            round(result.train["seconds"]),
        )
    print_header(
        "Transformer", "BLEU, greedy", "Same text", "Sentences/s, greedy", "Sentences/s, beam 4"
    )
    for row in export_rows:
        print_row(*row)


def _measure_exports() -> list[tuple[object, ...]]:
    """Return table rows for this workspace's bundle and its exports. Loading is not timed."""
    test = read_held_out_set("test")
    export_ctranslate2(layout.MODEL, Path("float"), int8=False)
    export_ctranslate2(layout.MODEL, Path("int8"), int8=True)
    rows: list[tuple[object, ...]] = []
    outputs = {}
    for directory in ("model", "float", "int8"):
        translator, speeds = Translator.load(directory), []
        for beam in (4, 1):
            start_time = time.perf_counter()
            outputs[directory] = translator.translate(test.sources, beam=beam)
            speeds.append(round(len(test.sources) / (time.perf_counter() - start_time)))
        match_rate = np.mean(np.array(outputs[directory]) == outputs["model"])
        rows.append(
            (
                f"`{directory}`",
                compute_bleu(outputs[directory], test),
                f"{match_rate:.1%}",
                *speeds[::-1],
            )
        )
    return rows


def compare_contexts() -> None:
    """Lower-cased German to English after 10 epochs, as bentrevett/pytorch-seq2seq reports it."""
    settings = {
        "languages": {"source": "de", "target": "en"},
        "clean.lowercase": True,
        "evaluate.lowercase": True,
        "model.rnn.hidden": 256,
        "model.rnn.layers": 1,
        "train": {"epochs": 10, "validations": 1},
        "decode.beam": 1,
    }
    print_header("Context", "BLEU")
    for context in ("initial", "fixed", "attention"):
        with enter_temporary_workspace("multi30k-en-de", settings | {"model.rnn.context": context}):
            result = run_pipeline()
        print_row(f"`{context}`", result.test["bleu"])


def compare_softmaxes() -> None:
    """The full softmax and its three approximations, on 30,000 words."""
    settings = {
        "model.rnn.hidden": 256,
        "model.rnn.layers": 1,
        "vocab": {"kind": "word", "size": 30_000, "shared": False, "word": {"min_frequency": 1}},
        "train": {"max_steps": 400, "batch_tokens": 2048, "label_smoothing": 0.0, "validations": 1},
        "decode.beam": 1,
    }
    print_header("Head", "Target vocabulary", "BLEU", "Tokens/s")
    for head in ("tied", "adaptive", "hierarchical", "sampled"):
        with enter_temporary_workspace("tatoeba-en-fr", settings | {"model.head": head}):
            result = run_pipeline()
        vocab_size = result.data["vocab_size"]["target"]
        print_row(f"`{head}`", vocab_size, result.test["bleu"], result.train["tokens_per_second"])


if __name__ == "__main__":
    tables = {
        "methods": compare_methods,
        "contexts": compare_contexts,
        "softmaxes": compare_softmaxes,
    }
    for table_name, print_table in tables.items():
        if table_name in sys.argv[1:] or not sys.argv[1:]:
            print_table()
