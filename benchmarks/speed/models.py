"""Workspaces and trained models, cached for the rows that share them within one run."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import torch
from torch import Size
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import (
    DATA_STAGES,
    SMALL_TRANSFORMER,
    enter_temporary_workspace,
    find_mirror_files,
    run_stages,
    set_params,
)
from benchmarks.peers import eole
from benchmarks.process import measure_module
from pipeline.storage import layout
from pipeline.storage.files import read_json
from pipeline.training.batches import DataCursor
from pipeline.training.loss import compute_batch_loss
from pipeline.training.run import set_up_training
from pipeline.workspace.schema import load_params

_BATCH_TOKENS = 3072
_KYOTO_FILE = "kyoto-bds.en-ja.tsv.gz"
# The model sizes of eole.yaml.
MODEL_SETTINGS: dict[str, Mapping[str, object]] = {
    "transformer": SMALL_TRANSFORMER,
    "lstm": {"model.rnn": {"cell": "lstm", "hidden": 256, "layers": 1}},
}
_CACHE_DIRECTORY = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class TrainingRun:
    model: Path
    seconds: float  # of the training steps only, as for the peer
    tokens_per_second: float
    peak_mib: int
    valid_bleu: float
    flops_per_token: float


def list_corpora() -> list[str]:
    has_kyoto = os.environ.get("PAIRLOOM_MIRROR") and find_mirror_files(
        _KYOTO_FILE
    )  # it has no download URL
    return ["Multi30k", "Tatoeba"] + ["Kyoto"] * bool(has_kyoto)


@contextlib.contextmanager
def enter_corpus_workspace(corpus: str) -> Iterator[None]:
    with contextlib.chdir(_get_cached_workspace(corpus)):
        yield


def train_model(changes: Mapping[str, object]) -> TrainingRun:
    """Train in the current workspace, with default `model` and `train` settings plus `changes`."""
    set_params({"model": {}, "train": {}})
    set_params({**changes, "train.validations": 1})
    run = measure_module("stages.train")
    metrics = read_json(layout.METRICS / "train.json")
    model = shutil.copytree(
        layout.MODEL, Path(tempfile.mkdtemp(dir=_CACHE_DIRECTORY.name)) / "model"
    )
    speed = metrics["tokens_per_second"]
    seconds, valid_bleu = metrics["tokens"] / speed, metrics["valid_bleu"]
    return TrainingRun(model, seconds, speed, run.peak_mib, valid_bleu, _count_flops_per_token())


def _count_flops_per_token() -> float:
    """Count FLOPs on a few batches, since pairloom skips some matmuls that the weights imply."""
    params, token_count = load_params(), 0
    setup = set_up_training(params.model, params.train)

    def count_linear_flops(x: Size, weight: Size, *_: object, **__: object) -> int:
        return 2 * x[0] * weight.numel()

    def count_addmm_flops(_: Size, left: Size, right: Size, **__: object) -> int:
        return count_linear_flops(left, right)

    custom_counters = {
        torch.ops.mkldnn._linear_pointwise: count_linear_flops,
        torch.ops.aten.addmm_: count_addmm_flops,
    }
    with FlopCounterMode(display=False, custom_mapping=custom_counters) as counter:
        for batch, _ in islice(setup.shards.iter_batches(DataCursor()), 4):
            compute_batch_loss(setup.model.train(), batch, "token").backward()
            token_count += int(batch.tgt_valid_len_B.sum())
    return int(counter.get_total_flops()) / token_count


@cache
def train_with_adam(corpus: str, architecture: str, precision: str, step_count: int) -> TrainingRun:
    settings = {"optimizer": "adam", "max_steps": step_count, "batch_tokens": _BATCH_TOKENS}
    with enter_corpus_workspace(corpus):
        return train_model(
            {
                **MODEL_SETTINGS[architecture],
                "model.dropout": 0.1,
                "train": settings | {"precision": precision},
            }
        )


@cache
def train_eole(corpus: str, recipe: str, precision: str, step_count: int) -> eole.TrainingRun:
    with enter_corpus_workspace(corpus):
        return eole.train_model(recipe, precision, step_count, _BATCH_TOKENS)


@cache
def _get_cached_workspace(corpus: str) -> Path:
    recipe = {"Multi30k": "multi30k-en-de"}.get(corpus, "tatoeba-en-fr")
    with enter_temporary_workspace(recipe, {"vocab.size": 8000 if corpus == "Kyoto" else 4000}):
        if corpus == "Kyoto":
            files = [str(path) for path in find_mirror_files(_KYOTO_FILE)]
            set_params({"downloads": {}, "corpora": {"kyoto": {"files": files}}})
            set_params({"languages.target": "ja"})
        run_stages(DATA_STAGES[:-1])
        if corpus == "Kyoto":
            set_params({"languages.target": "zh"})  # BLEU by character needs no extra package
        eole.prepare_data()
        return Path(shutil.copytree(".", Path(_CACHE_DIRECTORY.name) / corpus))
