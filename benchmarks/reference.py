"""Check that a refactoring changes no result: python -m benchmarks.reference [--record]

Runs the starter through short trainings, and compares its ledger, shards, losses and translations
with reference.json. Rounding differs between CPUs, so record on the machine that compares.
"""

import csv
import hashlib
import os
import sys
from pathlib import Path

import pandas as pd
import typer

from benchmarks.harness import (
    DATA_STAGES,
    MODEL_STAGES,
    enter_temporary_workspace,
    run_stages,
    set_params,
)
from pipeline.storage import layout
from pipeline.storage.files import Json, flatten_keys, read_json, write_json

_REFERENCE_PATH = Path(__file__).with_name("reference.json")
_DATA_SETTINGS = {"vocab.size": 600, "lengths.max_source": 32, "lengths.overlong": "split"}
_TRAIN_SETTINGS = {"max_steps": 40, "batch_tokens": 512, "validations": 2, "precision": "fp32"}
_CASES: dict[str, Json] = {
    "gru": {"model": {"dropout": 0.1, "rnn": {"hidden": 64}}, "train.consistency": 1.0},
    "lstm": {
        "model": {"head": "copy", "rnn": {"cell": "lstm", "attention": "additive", "hidden": 64}},
        "train.teacher_forcing.ratio": 0.7,
        "decode": {"search": "sample", "top_k": 5},
    },
    "transformer": {
        "model": {"kind": "transformer", "head": "sampled", "transformer": {"width": 64}},
        "train.max_steps": 200,
        "decode": {"beam": 1},
    },
}


def main(record: bool = False) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with enter_temporary_workspace("starter", _DATA_SETTINGS):
        run_stages(DATA_STAGES)
        tables = {"ledger": layout.LEDGER, "shards": layout.SHARDS / "train"}
        actual: Json = {name: _hash_table(directory) for name, directory in tables.items()}
        for name, changes in _CASES.items():
            set_params({"train": dict(_TRAIN_SETTINGS)} | changes)
            run_stages(MODEL_STAGES)
            actual[name] = _read_model_results()
    if record:
        write_json(_REFERENCE_PATH, actual)
        return
    expected, actual = flatten_keys(read_json(_REFERENCE_PATH)), flatten_keys(actual)
    keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
    if keys:
        sys.exit("\n".join(f"{k}: expected {expected.get(k)}, got {actual.get(k)}" for k in keys))
    print(f"All {len(expected)} results equal {_REFERENCE_PATH.name}.")


def _hash_table(directory: Path) -> str:
    return _hash_text(pd.read_parquet(directory).to_json(orient="records"))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_model_results() -> Json:
    curve = list(csv.DictReader((layout.PLOTS / "training.csv").read_text().splitlines()))
    return {
        "losses": {point["step"]: float(point["loss"]) for point in curve[::8]},
        "valid_loss": read_json(layout.METRICS / "train.json")["valid_loss"],
        "translations": _hash_text((layout.TRANSLATIONS / "test.txt").read_text(encoding="utf-8")),
        "chrf": read_json(layout.METRICS / "test.json")["test"]["chrf"],
    }


if __name__ == "__main__":
    typer.run(main)
