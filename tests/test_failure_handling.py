"""Killed stages and corrupt files."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML
from support.corpora import make_toy_pairs
from support.imports import ROOT

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.storage import layout

# Runs a stage, and kills it with SIGKILL immediately after it writes its first file.
KILL_AFTER_FIRST_WRITE = """
import os, runpy, signal, sys
from pathlib import Path

def kill_after(write):
    def write_and_kill(*arguments, **options):
        write(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)
    return write_and_kill

Path.write_text, Path.replace = kill_after(Path.write_text), kill_after(Path.replace)
runpy.run_module(f"stages.{sys.argv.pop(1)}", run_name="__main__")
"""


@pytest.mark.parametrize(
    "stage", ["ingest", "split", "clean", "vocab", "encode", "shard", "audit", "decode", "evaluate"]
)
def test_killed_stage_leaves_no_output_and_rerun_removes_temporary_files(trained, stage):
    expected = trained.compute_checksums("data", "reports")
    declared = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"][stage]
    outputs = [
        trained.root / output.replace("${key}", "own")
        for output in declared.get("do", declared)["outs"]
    ]
    directories = [output for output in outputs if output.is_dir()]
    for directory in directories:
        shutil.rmtree(directory)
    command = [sys.executable, "-c", KILL_AFTER_FIRST_WRITE, stage, "own"]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == -9
    assert [directory for directory in directories if directory.exists()] == []
    trained.run_stages(stage, start=stage)
    assert trained.compute_checksums("data", "reports") == expected


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize("fate", ["train", "valid"])
@pytest.mark.parametrize("corrupt_file", [flip_bit, truncate_file, os.remove])
def test_corrupt_shard_error_names_file(trained, fate, corrupt_file):
    corrupt_file(shard := min((layout.SHARDS / fate).glob("*.parquet")))
    message = (
        f"{shard} is missing" if corrupt_file is os.remove else f"Checksum mismatch for {shard}"
    )
    with pytest.raises(UserError, match=f"{message}.*dvc checkout"):
        trained.run_stages("train", start="train")


def test_unlisted_shard_is_rejected(trained):
    shutil.copy(min(layout.SHARDS.glob("valid/*.parquet")), layout.SHARDS / "train/more.parquet")
    with pytest.raises(UserError, match=r"more\.parquet was not written with the other shards"):
        trained.run_stages("train", start="train")


@pytest.mark.parametrize("file", ["shards/manifest.json", "vocab/normalisation.json"])
def test_corrupt_json_key_error_names_file(trained, file):
    trained.write_file(
        f"data/{file}",
        trained.read_text(f"data/{file}").replace('s": ', 'z": ').replace('e": ', 'z": '),
    )
    with pytest.raises(UserError, match=f"{file} is corrupt"):
        trained.run_stages("train", start="train")


def test_split_forecast_rejects_stale_ids(trained):
    trained.add_corpus(make_toy_pairs(300, seed=5))
    trained.run_stages("clean")
    with pytest.raises(UserError, match="older than the corpus"):
        trained.run_cli("audit", "--overlong", "split")


def test_corrupt_partition_error_names_file(trained):
    truncate_file(partition := min(layout.ENCODED.glob("*.parquet")))
    with pytest.raises(UserError, match=f"{partition} is corrupt"):
        trained.run_stages("shard", start="shard")


def test_bit_flip_in_weights_fails_checksum(trained):
    flip_bit(layout.MODEL / "model.safetensors")
    with pytest.raises(UserError, match=r"Checksum mismatch for .*model\.safetensors: expected"):
        Translator.load("model")


def test_newer_shard_format_is_rejected(trained):
    manifest = json.loads(trained.read_text("data/shards/manifest.json"))
    trained.write_file("data/shards/manifest.json", json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(UserError, match=r"manifest\.json has format version 2.*Upgrade"):
        trained.run_stages("train", start="train")


def test_vocabulary_mismatch_with_shards_is_rejected(trained):
    trained.set_params(vocab={"size": 60})
    trained.run_stages("vocab", start="vocab")
    with pytest.raises(UserError, match="data/vocab is not the vocabulary of data/shards"):
        trained.run_stages("train", start="train")
