"""Train and run Eole in a workspace, on the same subword pieces as pairloom's shards."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.peers.environment import get_peer_executable
from benchmarks.process import measure_command
from pipeline.storage import layout, partitions
from pipeline.storage.files import Json, write_text
from pipeline.storage.manifest import Manifest
from pipeline.tokenization.special_tokens import UNK
from pipeline.tokenization.vocabularies import Vocabularies

EOLE_WEIGHTS_FILE = "model.00.safetensors"
_DIRECTORY = Path("eole")
_REPORT_PATTERN = re.compile(r"bsz: *\d+/ *(\d+)/ *\d+; *\d+/ *(\d+) tok/s")


@dataclass(frozen=True)
class TrainingRun:
    model: Path
    seconds: float  # of the training steps only
    tokens_per_second: float  # after the first report, which includes start-up
    peak_mib: int
    flops_per_token: float


@dataclass(frozen=True)
class TranslationRun:
    texts: list[str]
    seconds: float  # excluding model loading
    peak_mib: int


def prepare_data() -> None:
    """Write the workspace's vocabulary and training shards in Eole's formats."""
    vocabulary = Vocabularies.load(layout.VOCAB).target
    entries, rows = vocabulary.entries, partitions.read_tables(layout.SHARDS / "train")
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))  # Eole does not shuffle
    write_text(_DIRECTORY / "vocab.txt", "".join(f"{entry}\t1\n" for entry in entries[UNK + 1 :]))
    for side in ("src", "tgt"):
        _write_pieces(_DIRECTORY / f"train.{side}", rows[f"{side}_ids"].to_pylist(), entries)


def train_model(recipe: str, precision: str, step_count: int, batch_tokens: int) -> TrainingRun:
    """Train `recipe`, a section of eole.yaml, in the current workspace."""
    yaml, model = YAML(typ="safe", pure=True), _DIRECTORY / f"{recipe}-{precision}-{step_count}"
    recipes = yaml.load(Path(__file__).with_name("eole.yaml"))
    config = _merge_configs(recipes["common"], recipes[recipe])
    config["training"] |= {
        "model_path": str(model),
        "compute_dtype": precision,
        "use_amp": config["training"]["use_amp"]
        or precision == "fp32",  # or Eole switches its Adam
        "train_steps": step_count,
        "warmup_steps": step_count // 10,
        "batch_size": batch_tokens,
    }
    yaml.dump(config, _DIRECTORY / "train.yaml")
    run = measure_command(
        [get_peer_executable("eole"), "train", "-config", _DIRECTORY / "train.yaml"]
    )
    tokens_per_step, tokens_per_second = np.array(_REPORT_PATTERN.findall(run.output), float).T
    tokens = tokens_per_step * config["report_every"]
    seconds = tokens / tokens_per_second
    speed = tokens[1:].sum() / seconds[1:].sum()
    return TrainingRun(
        model.resolve(),
        seconds.sum(),
        speed,
        run.peak_mib,
        _estimate_flops_per_token(_repair_checkpoint(model)),
    )


def translate_lines(
    model: Path, lines: list[str], beam_size: int, batch_size: int, append_eos: bool = False
) -> TranslationRun:
    """Translate `lines`. `append_eos` ends each source with EOS, as pairloom's models expect."""
    vocabularies = Vocabularies.load(layout.VOCAB)
    source, output = _DIRECTORY / "input.txt", _DIRECTORY / "output.txt"
    rows = vocabularies.encode_sources(lines).to_pylist()
    _write_pieces(source, rows, vocabularies.source.entries, " </s>" * append_eos)
    options = f"--beam_size {beam_size} --batch_size {batch_size} --batch_type sents --report_time"
    options += " --compute_dtype fp32 --self_attn_backend pytorch"
    files = ["--model_path", model, "--src", source, "--output", output]
    run = measure_command([get_peer_executable("eole"), "predict", *files, *options.split()])
    seconds = sum(map(float, re.findall(r"(?:Step 0 time|including all) \(s\): (\S+)", run.output)))
    pieces = output.read_text(encoding="utf-8").split("\n")[:-1]
    texts = [vocabularies.target.join(line.split()) for line in pieces]
    return TranslationRun(texts, seconds, run.peak_mib)


def _write_pieces(path: Path, rows: list[list[int]], entries: list[str], suffix: str = "") -> None:
    write_text(
        path,
        "".join(
            " ".join(entries[token_id] for token_id in ids[:-1]) + f"{suffix}\n" for ids in rows
        ),
    )


def _repair_checkpoint(model: Path) -> dict[str, Tensor]:
    """Eole 0.6.4 omits a shared embedding from its checkpoint, and reloads it uninitialized."""
    path = (model / EOLE_WEIGHTS_FILE).resolve()
    weights = load_file(path)
    weights["tgt_emb.embeddings.weight"] = weights["src_emb.embeddings.weight"].clone()
    save_file(weights, path)
    return weights


def _estimate_flops_per_token(weights: dict[str, Tensor]) -> float:
    """Return FLOPs per target token: 6 for each weight that a token is multiplied by."""
    manifest = Manifest.load(layout.SHARDS)
    uses_per_token = {
        "encoder": manifest.source_tokens / manifest.target_tokens,
        "decoder": 1,
        "tgt_emb": 1,
    }
    matrices = {name: weight for name, weight in weights.items() if weight.dim() == 2}
    return 6 * sum(
        uses_per_token.get(name.split(".")[0], 0) * weight.numel()
        for name, weight in matrices.items()
    )


def _merge_configs(base: Json, overrides: Json) -> Json:
    shared_keys = base.keys() & overrides.keys()
    return (
        base
        | overrides
        | {
            k: _merge_configs(base[k], overrides[k])
            for k in shared_keys
            if isinstance(overrides[k], dict)
        }
    )
