import re
import shutil

import pytest
from support.imports import ROOT

from pipeline.config.load import read_yaml
from pipeline.errors import UserError
from pipeline.storage.files import flatten_keys
from pipeline.workspace.recipes import render_default_params
from pipeline.workspace.schema import check_inputs, load_params

DEFAULT_PARAMS = render_default_params(ROOT)


@pytest.fixture(autouse=True)
def _copy_recipes(workspace):
    shutil.copytree(ROOT / "recipes", workspace.root / "recipes")
    workspace.write_file("params.yaml", DEFAULT_PARAMS)


def find_comments(text):
    return re.findall(r"#.*", text)


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "recipes").glob("*.yaml")))
def test_recipe_round_trip_preserves_settings_and_comments(workspace, recipe):
    before = workspace.params
    workspace.run_cli("use", recipe)
    check_inputs(load_params())
    assert (
        flatten_keys(read_yaml(ROOT / f"recipes/{recipe}.yaml")).items()
        <= flatten_keys(workspace.params).items()
    )
    assert find_comments(workspace.read_text("params.yaml")) == find_comments(DEFAULT_PARAMS)
    workspace.run_cli("use", "starter")
    assert workspace.params == before
    assert not list(workspace.root.glob("*.bak"))


def test_switching_recipes_preserves_edits_and_comments(workspace):
    workspace.write_file("params.yaml", DEFAULT_PARAMS.replace("beam: 4 ", "beam: 7  # my note "))
    assert "decode.beam=7" in workspace.run_cli("use", "multi30k-en-de").output
    workspace.run_cli("use", "tatoeba-en-fr")
    assert workspace.params["decode"]["beam"] == 7
    assert list(workspace.params["corpora"]) == ["tatoeba"]
    assert "my note" in workspace.read_text("params.yaml")


def test_replaced_edits_are_backed_up(workspace):
    edited = DEFAULT_PARAMS.replace("[data/downloads/starter]", "[mine.tsv]")
    for index in (1, 2):
        workspace.write_file("params.yaml", edited + f"# {index}\n")
        assert f"params.yaml.{index}.bak" in workspace.run_cli("use", "tatoeba-en-fr").output
    assert workspace.read_text("params.yaml.1.bak") == edited + "# 1\n"


def test_comment_in_replaced_section_is_backed_up(workspace):
    workspace.write_file(
        "params.yaml", DEFAULT_PARAMS.replace("use: split\n", "use: split  # ask Legal\n", 1)
    )
    workspace.run_cli("use", "tatoeba-en-fr")
    assert "ask Legal" in workspace.read_text("params.yaml.1.bak")


def test_unknown_recipe_error_lists_recipes(workspace):
    with pytest.raises(UserError, match="multi30k-en-de"):
        workspace.run_cli("use", "multi30k")
    assert workspace.read_text("params.yaml") == DEFAULT_PARAMS


def test_recipe_without_data_keeps_corpus_and_compatible_edits(workspace):
    workspace.write_file("recipes/narrow.yaml", "# Greedy.\ndecode: {beam: 1}\n")
    workspace.set_params(train={"seed": 7}, decode={"n_best": 2})
    assert "replaces your decode.n_best" in workspace.run_cli("use", "narrow").output
    params = load_params()
    assert (params.train.seed, params.decode.beam, list(params.corpora)) == (7, 1, ["starter"])


def test_d2l_recipe_matches_book_pair_count_and_vocabulary_sizes(
    workspace, shared_data, monkeypatch
):
    monkeypatch.setenv("PAIRLOOM_MIRROR", str(shared_data))
    workspace.run_cli("use", "d2l")
    workspace.run_stages(until="audit")
    data = workspace.read_metrics("data")
    assert (data["pairs"]["train"], data["vocab_size"]) == (600, {"source": 184, "target": 201})
