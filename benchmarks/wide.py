"""Time each format, filter, model, search and command: python -m benchmarks.wide [TABLE ...]"""

import csv
import sys
import time
from pathlib import Path
from xml.sax.saxutils import escape

import pandas as pd
from babel.messages import Catalog, mofile, pofile

from benchmarks.corpora import CORPUS_FILES, use_large_corpus
from benchmarks.harness import (
    DATA_STAGES,
    MODEL_STAGES,
    MULTI30K,
    SMALL_TRANSFORMER,
    enter_temporary_workspace,
    print_header,
    print_row,
    read_held_out_set,
    read_lines,
    run_pipeline,
    run_stages,
    set_params,
)
from benchmarks.process import measure_module
from pipeline import Translator
from pipeline.cleaning.settings import CleanSettings
from pipeline.models import threads  # noqa: F401
from pipeline.models.seq2seq import HEADS
from pipeline.storage import layout
from pipeline.storage.files import write_text
from pipeline.training.batches import DataCursor
from pipeline.training.distributed import DistributedContext
from pipeline.training.gradients import GradientComputer
from pipeline.training.loss import Objective
from pipeline.training.optimizers import MixedPrecisionOptimizer
from pipeline.training.run import set_up_training
from pipeline.workspace.schema import load_params

_CORPUS_SIZES = 1000, 100_000
_WARMUP_STEPS, _TIMED_STEPS = 6, 12
_MODELS: dict[str, dict[str, object]] = {
    **{f"GRU, `{head}` head": {"model.head": head} for head in HEADS},
    **{f"GRU, `{context}`": {"model.rnn.context": context} for context in ("initial", "fixed")},
    "GRU, `additive`": {"model.rnn.attention": "additive"},
    "GRU, teacher forcing 0.5": {"train.teacher_forcing": {"ratio": 0.5}},
    "LSTM": {"model.rnn.cell": "lstm"},
    "Transformer": {**SMALL_TRANSFORMER},
}
_SEARCHES: tuple[dict[str, object], ...] = (
    {"beam": 1},
    {"beam": 4},
    {"beam": 4, "no_repeat_ngram": 3},
    {"search": "sample"},
    {"search": "sample", "top_k": 10},
    {"search": "sample", "top_p": 0.9},
)
_COMMANDS = [
    "--help",
    "check",
    "summary",
    "audit",
    "why train:9000",
    "pairs",
    "shapes",
    "translate reports/translations/test_2016_flickr.src.txt",
]


def time_data_stages() -> None:
    """Time whole data stages, including process start-up."""
    seconds: dict[str, list[float]] = {}
    filters_off = dict.fromkeys(CleanSettings.model_fields, False)
    for size in _CORPUS_SIZES:
        with enter_temporary_workspace("tatoeba-en-fr", {}):
            use_large_corpus(size, use="train")
            for label, files in _write_all_formats().items():
                set_params({"corpora.large.files": files})
                elapsed = measure_module("stages.ingest", "large").seconds
                seconds.setdefault(f"`ingest`, {label}", []).append(elapsed)
            run_stages(["split"])
            for name, field in CleanSettings.model_fields.items():
                set_params({"clean": filters_off | {name: field.default or True}})
                elapsed = measure_module("stages.clean").seconds
                seconds.setdefault(f"`clean`, `{name}` alone", []).append(elapsed)
            for kind in ("unigram", "word", "char", "bpe"):
                set_params({"vocab.kind": kind})
                for stage in ("vocab", "encode"):
                    elapsed = measure_module(f"stages.{stage}").seconds
                    seconds.setdefault(f"`{stage}`, `{kind}`", []).append(elapsed)
            for policy in ("drop", "cut", "split"):
                set_params({"lengths": {"max_source": 30, "max_target": 30, "overlong": policy}})
                elapsed = measure_module("stages.shard").seconds
                seconds.setdefault(f"`shard`, `{policy}` at 30 tokens", []).append(elapsed)
    print_header("Seconds", *(f"{size:,} pairs" for size in _CORPUS_SIZES))
    for label, timings in seconds.items():
        print_row(label, *timings)


def time_starter() -> None:
    print_header("Stage", "Seconds")
    with enter_temporary_workspace("starter", {"train.effort": "quick"}):
        for stage in (*DATA_STAGES, *MODEL_STAGES, "report"):
            print_row(f"`{stage}`", measure_module(f"stages.{stage}", "starter").seconds)


def time_training() -> None:
    print_header("Model", "Tokens/s")
    with enter_temporary_workspace("multi30k-en-de", MULTI30K):
        run_stages(DATA_STAGES[:-1])
        for label, changes in _MODELS.items():
            set_params({"model": {}, "train": {}})
            set_params(MULTI30K)
            set_params(changes)
            print_row(label, _measure_tokens_per_second())


def time_translation() -> None:
    with enter_temporary_workspace("multi30k-en-de", MULTI30K):
        set_params({"train.max_steps": 300})
        run_pipeline()
        sentences = read_held_out_set("test")
        translator = Translator.load(layout.MODEL)
        print_header("Search", "One sentence, ms", "1,000 sentences, ms")
        for options in _SEARCHES:
            times = []
            for lines in (sentences.sources[:1], sentences.sources):
                start_time = time.perf_counter()
                translator.translate(lines, **options)
                times.append(round(1000 * (time.perf_counter() - start_time)))
            print_row(", ".join(f"`{key}: {value}`" for key, value in options.items()), *times)
        print_header("Command", "Seconds")
        for command in _COMMANDS:
            _time_command(command)


def time_workspace_commands() -> None:
    print_header("Command", "Seconds")
    with enter_temporary_workspace(
        "starter", {**SMALL_TRANSFORMER, "train": {"max_steps": 60, "validations": 1}}
    ):
        run_pipeline()
        for command in ("export float", "export --int8 int8", "use multi30k-en-de", "init new"):
            _time_command(command)


def _time_command(command: str) -> None:
    print_row(f"`{command}`", measure_module("pipeline.cli", *command.split()).seconds)


def _measure_tokens_per_second() -> int:
    params = load_params()
    setup, settings = set_up_training(params.model, params.train), params.train
    optimizer = MixedPrecisionOptimizer(setup.model, settings, setup.hyperparameters.weight_decay)
    gradients = GradientComputer(optimizer.working_model, settings, DistributedContext())
    objective = Objective(
        setup.hyperparameters.label_smoothing,
        settings.teacher_forcing.ratio,
        setup.hyperparameters.consistency,
    )
    batches, token_count, start_time = setup.shards.iter_batches(DataCursor()), 0, 0.0
    for step in range(_WARMUP_STEPS + _TIMED_STEPS):
        if step == _WARMUP_STEPS:
            token_count, start_time = 0, time.perf_counter()
        batch, _ = next(batches)
        gradients.compute_gradients(batch, objective, step)
        optimizer.update(1e-3)
        token_count += int(batch.tgt_valid_len_B.sum())
    return round(token_count / (time.perf_counter() - start_time))


def _write_all_formats() -> dict[str, list[str]]:
    sides = [read_lines(path) for path in CORPUS_FILES]
    table = pd.DataFrame({"en": sides[0], "fr": sides[1]})
    table.to_csv("large.tsv", sep="\t", index=False, quoting=csv.QUOTE_NONE, quotechar="\0")
    table.to_csv("large.csv", index=False)
    table.to_json("large.json", orient="records")
    table.to_json("large.jsonl", orient="records", lines=True)
    table.to_parquet("large.parquet")
    table.to_excel("large.xlsx", index=False)

    pairs = [(escape(src), escape(tgt)) for src, tgt in zip(*sides, strict=True)]
    units = "".join(
        f'<tu><tuv xml:lang="en"><seg>{src}</seg></tuv>'
        f'<tuv xml:lang="fr"><seg>{tgt}</seg></tuv></tu>\n'
        for src, tgt in pairs
    )
    write_text(Path("large.tmx"), f'<tmx version="1.4"><body>{units}</body></tmx>')
    units = "".join(
        f"<trans-unit><source>{src}</source><target>{tgt}</target></trans-unit>\n"
        for src, tgt in pairs
    )
    write_text(
        Path("large.xliff"), f'<xliff version="1.2"><file><body>{units}</body></file></xliff>'
    )

    catalogue = Catalog("fr", fuzzy=False)
    for index, (src, tgt) in enumerate(zip(*sides, strict=True)):
        catalogue.add(src, tgt, context=str(index))
    with open("large.po", "wb") as source, open("large.mo", "wb") as compiled:
        pofile.write_po(source, catalogue, width=0)
        mofile.write_mo(compiled, catalogue)
    formats = ("tsv", "csv", "json", "jsonl", "parquet", "xlsx", "tmx", "xliff", "po", "mo")
    return {name: [f"large.{name}"] for name in formats} | {"aligned": list(map(str, CORPUS_FILES))}


if __name__ == "__main__":
    tables = {
        "starter": time_starter,
        "data": time_data_stages,
        "training": time_training,
        "translating": time_translation,
        "workspace_commands": time_workspace_commands,
    }
    for table_name in sys.argv[1:] or tables:
        tables[table_name]()
