"""A directory with a params.yaml, in which stages and commands run."""

import contextlib
import hashlib
import importlib
import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from unittest import mock

import pandas as pd
import yaml
from ruamel.yaml import YAML
from support.corpora import format_tsv
from support.imports import ROOT
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.config.yaml_file import read_yaml
from pipeline.workspace.recipes import render_default_params

STAGES = [
    "guard", "check", "base", "download", "ingest", "split", "clean", "vocab", "encode", "shard",
    "audit", "train", "decode", "evaluate", "report",
]  # fmt: skip
TINY_TRAINING = {
    "vocab": {"size": 120},
    "model": {"dropout": 0.0, "rnn": {"hidden": 48}},
    "train": {
        "max_steps": 150,
        "learning_rate": 0.02,
        "batch_tokens": 256,
        "validations": 2,
        "precision": "fp32",
    },
}


@cache
def _get_default_params():
    return YAML(typ="safe").load(render_default_params(ROOT))


@cache
def _get_stage_declarations():
    return YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]


def merge_settings(base, changes):
    merged = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict) and value
        merged[key] = merge_settings(base[key], value) if is_nested else value
    return merged


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} seconds"
        time.sleep(0.01)
    return result


class Workspace:
    def __init__(self, root):
        self.root = Path(root)
        if not (self.root / "params.yaml").exists():
            self.params = _get_default_params() | {"downloads": {}, "corpora": {}}

    @property
    def params(self):
        # By its relative path, so that the stages share the cached parse.
        with contextlib.chdir(self.root):
            return read_yaml()

    @params.setter
    def params(self, values):
        text = yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
        self.write_file("params.yaml", text)

    def set_params(self, **sections):
        self.params = merge_settings(self.params, sections)

    def write_file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def add_corpus(self, content, name="own", file=None, **settings):
        content = format_tsv(content) if isinstance(content, list) else content
        self.set_params(
            corpora={name: {"files": [self.write_file(file or f"{name}.tsv", content)], **settings}}
        )

    def run_stages(self, until, start="guard"):
        """Run stages `start` to `until` in this process, first removing outputs as DVC does."""
        declarations = _get_stage_declarations()
        with contextlib.chdir(self.root):
            for stage in STAGES[STAGES.index(start) : STAGES.index(until) + 1]:
                section = {"download": "downloads", "ingest": "corpora"}.get(stage)
                for name in self.params[section] if section else [""]:
                    for output in declarations[stage].get("do", declarations[stage])["outs"]:
                        shutil.rmtree(str(output).replace("${key}", name), ignore_errors=True)
                    with mock.patch.object(sys, "argv", [stage, name]):
                        importlib.import_module(f"stages.{stage}").main()

    def run_cli(self, *arguments, input=None):
        with contextlib.chdir(self.root):
            result = CliRunner().invoke(app, list(arguments), input, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def read_table(self, directory):
        return pd.read_parquet(self.root / "data" / directory)

    def read_metrics(self, name):
        return json.loads((self.root / f"reports/metrics/{name}.json").read_bytes())

    def read_text(self, name):
        return (self.root / name).read_bytes().decode()

    def compute_checksums(self, *directories):
        files = (path for directory in directories for path in (self.root / directory).rglob("*"))
        return {
            path.relative_to(self.root).as_posix(): hashlib.md5(path.read_bytes()).hexdigest()
            for path in files
            if path.is_file()
        }

    def start_stage_subprocess(self, stage, *arguments):
        """Start `stage` in a subprocess that a test can kill."""
        return subprocess.Popen(
            [sys.executable, "-m", f"stages.{stage}", *arguments],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_stage_subprocess(self, stage):
        process = self.start_stage_subprocess(stage)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def run_subprocess(self, *command, check=True, **options):
        """Run `command` in the workspace, as in an activated virtual environment."""
        author = {
            f"GIT_{role}_{field}": "test"
            for role in ("AUTHOR", "COMMITTER")
            for field in ("NAME", "EMAIL")
        }
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = (
            os.environ | author | {"PATH": path, "DVC_SITE_CACHE_DIR": f"{self.root}.site"}
        )
        result = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, text=True, **options
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result
