"""Bundles whose model.json is from another pairloom version, or does not match the weights."""

import json
import shutil

import pytest
import torch
from support.imports import ROOT

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.models.bundle import AllocationLimit


@pytest.fixture
def load_edited_bundle(tmp_path):
    def load(kind, dotted_key, value):
        directory = shutil.copytree(ROOT / "tests/fixtures/format-1" / kind, tmp_path / kind)
        content = section = json.loads((directory / "model.json").read_bytes())
        *parents, key = dotted_key.split(".")
        for parent in parents:
            section = section[parent]
        section[key] = value
        (directory / "model.json").write_text(json.dumps(content))
        return Translator.load(directory)

    return load


@pytest.mark.parametrize(
    "key",
    [
        "runtime",
        "architecture.kind",
        "architecture.head",
        "architecture.shape.cell",
        "architecture.shape.context",
        "architecture.shape.attention",
        "architecture.shape.future",
        "architecture.future",
    ],
)
def test_unknown_component_error_suggests_upgrade(load_edited_bundle, key):
    with pytest.raises(UserError, match=r"newer or modified pairloom.*'future'.*Upgrade"):
        load_edited_bundle("rnn", key, "future")


@pytest.mark.parametrize(
    ("kind", "key", "value", "message"),
    [
        ("rnn", "architecture.shape.hidden", 10**6, "needs more than"),
        ("rnn", "architecture.shape.embedding", 10**30, "needs more than"),
        ("rnn", "architecture.target_vocab", 10**10, "needs more than"),
        ("transformer", "architecture.shape.feed_forward", 10**9, "needs more than"),
        ("rnn", "architecture.shape.hidden", 30, r"expected \[.*\], got \["),
        ("rnn", "architecture.shape.context", "initial", "expected no tensor"),
        ("rnn", "architecture.shape.layers", 10**10, "layers: .* 64"),
        ("rnn", "architecture.shape.hidden", 1, "hidden: .* equal to 2"),
        ("rnn", "architecture.shape.hidden", "wide", "hidden: .* integer"),
        ("transformer", "architecture.shape.heads", 7, "multiple of heads 7"),
        ("rnn", "architecture.shape", None, "model.json"),
        ("rnn", "length_ratio", 1e12, "length_ratio: .* 4096"),
        ("rnn", "longest_source", 0, "longest_source: .* greater than 0"),
    ],
)
def test_invalid_size_error_names_the_key(load_edited_bundle, kind, key, value, message):
    with pytest.raises(UserError, match=message):
        load_edited_bundle(kind, key, value)


def test_allocation_limit_is_cumulative():
    with AllocationLimit(100):
        assert torch.nn.Linear(9, 10).weight.shape == (10, 9)
        with pytest.raises(MemoryError):
            torch.zeros(1)
