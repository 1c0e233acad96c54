import tomllib

import pytest
from support.corpora import format_tsv, make_toy_pairs
from support.imports import ROOT
from support.workspace import Workspace

from pipeline.cli import init
from pipeline.errors import UserError


def test_init_with_corpus_supports_spaces_and_non_ascii_paths(workspace):
    corpus = workspace.write_file("mes données/paires à lire.tsv", format_tsv(make_toy_pairs(50)))
    workspace.run_cli(
        "init", "projet d'été", "--corpus", corpus, "--source", "en", "--target", "fr"
    )
    created = Workspace(workspace.root / "projet d'été")
    created.run_subprocess("dvc", "repro", "split")
    assert len(created.read_table("records")) == 50
    assert created.run_subprocess("git", "status", "--porcelain").stdout == "?? dvc.lock\n"
    assert "analytics = false" in created.read_text(".dvc/config")
    assert "# 1 is greedy" in created.read_text("params.yaml")


def test_init_never_overwrites(workspace):
    workspace.write_file("old/stages/train.py", "user content")
    workspace.write_file("old/params.yaml", "user content")
    assert "stages/train.py" in workspace.run_cli("init", "old").output
    with pytest.raises(UserError, match="never overwrites"):
        workspace.run_cli(
            "init", "old", "--corpus", "params.yaml", "--source", "en", "--target", "fr"
        )
    assert (
        workspace.read_text("old/stages/train.py")
        == workspace.read_text("old/params.yaml")
        == "user content"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--corpus", "params.yaml"], "together"),
        (["--corpus", "missing.tsv", "--source", "en", "--target", "fr"], "does not exist"),
        (["--corpus", "params.yaml", "--source", "English", "--target", "fr"], "language code"),
    ],
)
def test_invalid_arguments_create_no_directory(workspace, arguments, message):
    with pytest.raises(UserError, match=message):
        workspace.run_cli("init", "new", *arguments)
    assert not (workspace.root / "new").exists()


def test_init_over_user_files_in_outputs_leaves_experiments_disabled(workspace):
    workspace.write_file("old/model/v1/model.json", "user content")
    workspace.write_file("old/.dvcignore", "/scratch")
    assert "model/v1/model.json" in workspace.run_cli("init", "old").output
    created = Workspace(workspace.root / "old")
    assert created.run_subprocess("dvc", "exp", "run", check=False).returncode
    assert "Move them to" in created.run_subprocess("dvc", "repro", check=False).stderr
    assert created.read_text("model/v1/model.json") == "user content"
    assert created.read_text(".dvcignore") == "/scratch\n" + (ROOT / ".dvcignore").read_text()


def test_wheel_includes_every_file_that_init_copies():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"][
        "targets"
    ]["wheel"]
    expected = {*init._COPIED_FILES, "params.yaml", "constraints.txt", "recipes"}
    assert wheel["force-include"] == {name: f"pairloom_workspace/{name}" for name in expected}
