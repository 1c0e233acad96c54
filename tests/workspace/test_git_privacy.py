"""A corpus stays out of git unless the user adds it."""

import pytest
from support.corpora import format_tsv, make_toy_pairs
from support.workspace import Workspace

from pipeline.errors import UserError


def list_untracked(workspace):
    command = ("git", "ls-files", "-z", "--others", "--exclude-standard")
    return set(workspace.run_subprocess(*command).stdout.split("\0")) - {"", "params.yaml"}


@pytest.mark.parametrize("name", ["pairs.tsv", "my [v2] pairs*.tsv", "#é/!x.tsv", "a\\b.tsv "])
def test_guard_excludes_only_the_inputs(workspace, name):
    workspace.run_subprocess("git", "init")
    workspace.add_corpus(make_toy_pairs(3), file=name)
    workspace.set_params(corpora={"more": {"files": ["corpus"]}}, train={"init_from": "base-model"})
    for path in ("corpus/deep/a.tsv", "corpus/deep/b.tsv.dvc", "base-model/model.json", "x.txt"):
        workspace.write_file(path, "x")
    workspace.run_stages("guard")
    visible = {path for path in list_untracked(workspace) if not path.startswith("data/")}
    assert visible == {"corpus/deep/b.tsv.dvc", "x.txt"}
    rules = workspace.read_text(".git/info/exclude")
    workspace.run_stages("guard")
    assert workspace.read_text(".git/info/exclude") == rules


def test_guard_refuses_corpus_that_gitignore_exposes(workspace):
    workspace.run_subprocess("git", "init")
    workspace.write_file(".gitignore", "!*.tsv\n")
    workspace.add_corpus(make_toy_pairs(3))
    with pytest.raises(UserError, match=r"would let `dvc exp run` commit own\.tsv"):
        workspace.run_stages("guard")


def test_guard_does_not_exclude_tracked_corpus(workspace):
    workspace.run_subprocess("git", "init")
    workspace.add_corpus(make_toy_pairs(3))
    workspace.run_subprocess("git", "add", "own.tsv")
    workspace.run_stages("guard")
    assert "own.tsv" not in workspace.read_text(".git/info/exclude")


def test_experiment_neither_commits_corpus_nor_deletes_user_file(tmp_path):
    Workspace(tmp_path).run_cli("init", "new")
    workspace = Workspace(tmp_path / "new")
    workspace.set_params(downloads={}, corpora={})
    workspace.add_corpus(make_toy_pairs(50), file="private.tsv")
    workspace.run_subprocess("dvc", "exp", "run", "-n", "first", "ingest@own")
    assert (
        "private.tsv"
        not in workspace.run_subprocess("git", "rev-list", "--all", "--objects").stdout
    )

    edited = workspace.write_file("private.tsv", format_tsv(make_toy_pairs(60)))
    workspace.write_file("data/ingest/own/notes.txt", "user content")
    workspace.set_params(decode={"beam": 2})
    # Exits with an error, because the later stages have not run.
    workspace.run_subprocess("dvc", "exp", "apply", "first", check=False)
    assert workspace.params["decode"]["beam"] == 4
    assert workspace.read_text(edited) == format_tsv(make_toy_pairs(60))
    assert (
        "private.tsv"
        not in workspace.run_subprocess("git", "rev-list", "--all", "--objects").stdout
    )

    result = workspace.run_subprocess("dvc", "exp", "run", "ingest@own", check=False)
    assert result.returncode
    assert "data/ingest/own/notes.txt" in result.stderr
    assert workspace.read_text("data/ingest/own/notes.txt") == "user content"
