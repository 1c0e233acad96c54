"""A stage whose settings, inputs or code change while it runs is not recorded."""

import runpy
import shutil
import sys

import pytest
from support.corpora import make_toy_pairs
from support.imports import ROOT

from pipeline.corpus import ingest
from pipeline.storage import files

CODE_FILE = "pipeline/corpus/formats/tmx.py"


@pytest.fixture
def run_ingest_with_edit(workspace, monkeypatch):
    """Run `ingest` as DVC does, and call `edit` once the stage has started to read."""
    shutil.copy(ROOT / "dvc.yaml", "dvc.yaml")
    workspace.write_file(CODE_FILE, "# code")
    workspace.add_corpus(make_toy_pairs(20))
    monkeypatch.setattr(files, "pre_rename_checks", [])
    monkeypatch.setattr(sys, "argv", ["stages", "ingest", "own"])
    monkeypatch.setattr("pipeline.storage.process.run_without_pandas", lambda main: main())
    monkeypatch.delitem(sys.modules, "stages.ingest", raising=False)
    original = ingest.ingest_corpus

    def run(edit):
        monkeypatch.setattr(ingest, "ingest_corpus", lambda *args: (original(*args), edit())[0])
        runpy.run_module("stages", run_name="__main__")

    return run


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w.set_params(languages={"target": "de"}), "`languages` in params.yaml changed"),
        (lambda w: w.set_params(corpora={"own": {"rows": [1, 2]}}), "`corpora.own` in params.yaml"),
        (lambda w: w.write_file("own.tsv", "a\tb\n"), "own.tsv changed while `ingest`"),
        (lambda w: w.write_file(CODE_FILE, "# edit"), f"{CODE_FILE} changed"),
        (lambda w: w.write_file("pipeline/corpus/formats/new.py", "#"), "new.py changed"),
        (lambda w: w.write_file("model/user.txt", "DVC would delete this later"), "model/user.txt"),
    ],
)
def test_change_during_stage_fails_it(workspace, run_ingest_with_edit, edit, message):
    with pytest.raises(SystemExit, match=message):
        run_ingest_with_edit(lambda: edit(workspace))
    assert not workspace.compute_checksums("data/ingest")


def test_unrelated_change_during_stage_is_allowed(workspace, run_ingest_with_edit):
    def edit():
        workspace.set_params(decode={"beam": 2})
        workspace.write_file(CODE_FILE, "# code")
        workspace.write_file("pipeline/corpus/formats/__pycache__/tmx.pyc", "x")
        for rule in (ROOT / ".dvcignore").read_text().splitlines():
            if rule and not rule.startswith(("#", "/", "!")):
                name = rule.replace("*", "x").replace("?", "x")
                workspace.write_file(f"pipeline/corpus/{name}", "x")

    run_ingest_with_edit(edit)
    assert len(workspace.read_table("ingest/own")) == 20
