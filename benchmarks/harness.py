"""Run the pipeline on a recipe in a temporary workspace, and print results as Markdown."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.process import ROOT
from pipeline.config.load import read_yaml
from pipeline.evaluation.scored_text import ScoredText
from pipeline.metrics.scorer import compute_score, compute_statistics, create_bleu_metric
from pipeline.storage import layout
from pipeline.storage.files import Json, read_json, write_text
from pipeline.storage.heldout import HeldOutSet, read_held_out_sets
from pipeline.workspace.recipes import rewrite_params, use_recipe
from pipeline.workspace.schema import Params

DATA_STAGES = (
    "guard",
    "check",
    "base",
    "download",
    "ingest",
    "split",
    "clean",
    "vocab",
    "encode",
    "shard",
    "audit",
)
MODEL_STAGES = ("train", "decode", "evaluate")
# Small enough that a table of runs takes minutes on a laptop.
MULTI30K = {
    "vocab.size": 4000,
    "model.rnn.hidden": 256,
    "model.rnn.layers": 1,
    "train": {"max_steps": 700, "batch_tokens": 2048, "validations": 1},
    "decode.beam": 1,
}
SMALL_TRANSFORMER = {
    "model.kind": "transformer",
    "model.transformer": {
        "width": 256,
        "feed_forward": 512,
        "encoder_layers": 3,
        "decoder_layers": 1,
    },
}


@dataclass(frozen=True)
class RunMetrics:
    """The contents of data.json, train.json and test.json."""

    data: Json
    train: Json
    test: Json  # of the first test set


@contextlib.contextmanager
def enter_temporary_workspace(recipe: str, changes: Mapping[str, object]) -> Iterator[None]:
    """Change to a temporary workspace, whose params.yaml is `recipe` with `changes` applied."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        shutil.copytree(ROOT / "recipes", "recipes")
        # All sections start empty, so that the checkout's params.yaml has no effect.
        write_text(layout.PARAMS, "".join(f"{section}: {{}}\n" for section in Params.model_fields))
        use_recipe(recipe)
        set_params(changes)
        yield


def set_params(changes: Mapping[str, object]) -> None:
    """Set the dotted keys of `changes` in params.yaml."""
    write_text(
        layout.PARAMS, rewrite_params(layout.PARAMS.read_text(encoding="utf-8"), dict(changes))
    )


def run_stages(stages: Sequence[str]) -> None:
    """Run `stages` without DVC. `guard` must have run before `check`, `base` and `clean`."""
    params = read_yaml()
    entries_by_stage = {"download": params["downloads"], "ingest": params["corpora"]}
    for stage in stages:
        for name in entries_by_stage.get(stage, [""]):
            command = [sys.executable, "-m", f"stages.{stage}", name]
            subprocess.run(
                command, check=True, stdout=sys.stderr, env=os.environ | {"PYTHONPATH": str(ROOT)}
            )


def run_pipeline() -> RunMetrics:
    run_stages(DATA_STAGES + MODEL_STAGES)
    data, train, test = (
        read_json(layout.METRICS / f"{name}.json") for name in ("data", "train", "test")
    )
    return RunMetrics(data, train, next(iter(test.values())))


def read_held_out_set(role: str) -> HeldOutSet:
    """Return the first held-out set of `role`, which is "valid" or "test"."""
    return next(iter(read_held_out_sets(layout.HELD_OUT / role).values()))


def compute_bleu(outputs: list[str], held_out: HeldOutSet) -> float:
    language = read_yaml()["languages"]["target"]
    text = ScoredText.from_outputs(outputs, held_out.references, language, lowercase=False)
    metric = create_bleu_metric(language)
    return round(
        compute_score(metric, compute_statistics(metric, text.hypotheses, text.references)), 2
    )


def find_mirror_files(pattern: str) -> list[Path]:
    """Return the files under $PAIRLOOM_MIRROR that match the glob `pattern`."""
    return sorted(Path(os.environ["PAIRLOOM_MIRROR"]).resolve().rglob(pattern))


def split_lines(text: str) -> list[str]:
    """Split LF-terminated `text`. `str.splitlines` would also split at U+2028 and others."""
    return text.split("\n")[:-1]


def read_lines(path: Path) -> list[str]:
    return split_lines(path.read_text(encoding="utf-8"))


def print_header(*columns: str) -> None:
    print(f"\n{describe_machine()}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def _format_cell(cell: object) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    return f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def describe_machine() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = (
        re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else None
    )
    return f"{match[1] if match else platform.processor()}, {os.cpu_count()} cores"
