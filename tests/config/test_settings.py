import os
import re

import pytest
from support.imports import ROOT

from pipeline.config.load import read_yaml
from pipeline.errors import UserError
from pipeline.storage.files import flatten_keys
from pipeline.workspace.recipes import get_default_settings, render_default_params
from pipeline.workspace.schema import load_params

DEFAULT_PARAMS = render_default_params(ROOT)


def write_edited_params(workspace, old, new):
    assert old in DEFAULT_PARAMS
    workspace.write_file("params.yaml", DEFAULT_PARAMS.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beam: 4", "baem: 4", r"decode\.baem: unknown key\. Did you mean `beam`\?"),
        ("beam: 4", "Beam: 4", r"Did you mean `beam`"),
        ("beam: 4", "beam: four", r"decode\.beam: got 'four'; expected a valid integer"),
        ("beam: 4", "beam: true", r"decode\.beam: got True"),
        ("beam: 4", "beam: 0", r"decode\.beam: got 0; expected greater than or equal to 1"),
        ("size: auto", "size: big", r"vocab\.size: got 'big'; expected 'auto' or a valid integer"),
        ("cell: gru", "cel: gru", r"model\.rnn\.cel: unknown key\. Did you mean `cell`"),
        (
            "use: split\n",
            "uses: split\n",
            r"corpora\.starter\.uses: unknown key\. Did you mean `use`",
        ),
        ("shared: true", "shared: yes", r"vocab\.shared: got 'yes'; expected true or false"),
        ("overlong: drop", "overlong: chop", r"expected 'drop', 'cut', 'cut_keep_eos' or 'split'"),
        ("[data/downloads/starter]", "data/downloads/starter", r"files: .* a list in \[brackets\]"),
        (
            "[data/downloads/starter]",
            "[a, b, c]",
            r"For more, name their directory",
        ),
        ("source: en", "source: English", r"languages\.source: .* a language code"),
        ("beam: 4", "beam: [4", r"not valid YAML"),
        ("  length_penalty:", "  beam:", r"not valid YAML: found duplicate key"),
    ],
)
def test_invalid_value_error_names_line_key_and_hint(workspace, old, new, message):
    write_edited_params(workspace, old, new)
    with pytest.raises(UserError, match=message) as raised:
        load_params()
    line = int(re.match(r"params\.yaml:(\d+): ", str(raised.value))[1])
    assert (
        0
        <= line - (DEFAULT_PARAMS[: DEFAULT_PARAMS.index(old)].count("\n") + 1)
        <= ("YAML" in message)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"head": "copy", "rnn": {"context": "fixed"}}}, "attention points at"),
        (
            {"model": {"rnn": {"context": "initial", "attention": "additive"}}},
            "needs `context: attention`",
        ),
        ({"model": {"transformer": {"width": 30, "heads": 4}}}, "multiple of `heads`"),
        ({"model": {"head": "sampled"}, "train": {"label_smoothing": 0.1}}, "whole vocabulary"),
        ({"train": {"batch_tokens": 100, "batch_sentences": 8}}, "not both"),
        ({"train": {"patience": 5}}, "can never run out"),
        ({"train": {"learning_rate": 0.001, "final_learning_rate": 0.1}}, "only decays"),
        ({"train": {"teacher_forcing": {"schedule": "linear", "ratio": 0.4}}}, "Lower `floor`"),
        ({"decode": {"n_best": 5}}, "cannot give 5 best"),
        ({"decode": {"top_k": 5}}, "need `search: sample`"),
        ({"corpora": {"own": {"use": "test"}}}, "nothing to train on"),
        (
            {"corpora": {"own": {"use": "train"}}, "split": {"test": 5}},
            "no corpus has `use: split`",
        ),
        ({"corpora": {"own; rm x": {"files": ["own.tsv"]}}}, "rename it"),
        (
            {"corpora": {"own": {"files": ["missing.tsv"]}}},
            r"corpora\.own\.files: missing\.tsv does not exist",
        ),
        ({"corpora": {"own": {"files": ["."]}}}, "contains the pipeline's outputs"),
        ({"corpora": {"own": {"files": ["data/downloads/x/y.tsv"]}}}, r"needs `downloads\.x`"),
    ],
)
def test_check_rejects_invalid_combination(workspace, changes, message):
    workspace.add_corpus("a\tb\n")
    workspace.set_params(**changes)
    with pytest.raises(UserError, match=message):
        workspace.run_stages(until="check")


def test_values_are_parsed_as_yaml_1_2(workspace):
    text = DEFAULT_PARAMS.replace("target: fr", "target: no").replace(
        "learning_rate: auto", "learning_rate: 1e-5"
    )
    workspace.write_file(
        "params.yaml", "\ufeff" + text.replace("cell: gru", "cell: LSTM").replace("\n", "\r\n")
    )
    params = load_params()
    assert (params.languages.target, params.train.learning_rate, params.model.rnn.cell) == (
        "no",
        1e-5,
        "lstm",
    )


@pytest.mark.skipif(not os.environ.get("CI"), reason="a user's params.yaml may differ")
def test_params_yaml_lists_every_default():
    """`dvc exp run -S` can only set keys that are there."""
    starter = flatten_keys(read_yaml(ROOT / "recipes/starter.yaml"))
    assert flatten_keys(read_yaml(ROOT / "params.yaml")) == get_default_settings() | starter


def test_user_error_exits_without_traceback(workspace):
    write_edited_params(workspace, "beam: 4", "baem: 4")
    result = workspace.run_subprocess("pairloom", "check", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("error: params.yaml:")
    assert result.stderr.count("\n") == 1
