"""No stage or command deletes or overwrites a file that pairloom did not write."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.corpora import make_toy_pairs
from support.imports import ROOT

from pipeline.errors import UserError
from pipeline.storage import layout, outputs
from pipeline.storage.files import write_directory_atomically

USER_FILES = [
    "data/base/pairs.tsv", "data/base/model.json", "data/base/README", "data/clean/pairs.tsv",
    "data/clean/text/own.00000.parquet", "data/vocab/source.model", "data/ingest/own/notes.txt",
    "data/checked", "model/v1/model.json", "model/model.safetensors", "model/.hidden",
    "reports/translations/test.txt", "reports/translations/human.txt", "reports/report.html",
    "reports/metrics/test.json", "reports/plots/lengths/mine.csv",
]  # fmt: skip


@pytest.mark.parametrize("path", USER_FILES)
def test_guard_refuses_user_file_in_output(trained, path):
    trained.run_stages("guard")
    trained.write_file(path, "my only copy")
    with pytest.raises(UserError, match=f"{path}.*Move them to"):
        trained.run_stages("guard")
    assert trained.read_text(path) == "my only copy"


@pytest.mark.parametrize(
    "path", ["translations/test.txt", "plots/bleu_by_length/test.csv", "plots/lengths/source.csv"]
)
def test_guard_refuses_renamed_copy_of_report(trained, monkeypatch, path):
    monkeypatch.setattr(outputs, "_is_in_dvc_cache", lambda path: True)
    copy = shutil.copy(Path("reports", path), Path("reports", path).with_stem("baseline"))
    with pytest.raises(UserError, match=f"wrote them: {copy}. Nothing"):
        trained.run_stages("guard")


def test_guard_refuses_user_file_in_download_directory(workspace):
    workspace.write_file("data/downloads/web/pairs.tsv", "fetched by hand")
    workspace.run_stages("guard")
    workspace.set_params(downloads={"web": {"urls": ["http://127.0.0.1/pairs.tsv"]}})
    with pytest.raises(UserError, match=r"data/downloads/web/pairs\.tsv"):
        workspace.run_stages("guard")


def test_guard_accepts_restored_file_only_under_expected_name(trained):
    """A file that DVC restores has a new modification time, and a copy in the cache."""
    weights = layout.MODEL / layout.WEIGHTS_FILE
    os.utime(weights, (0, 0))
    with pytest.raises(UserError, match=str(weights)):
        trained.run_stages("guard")
    md5 = hashlib.md5(weights.read_bytes()).hexdigest()
    trained.write_file(".dvc/config", "[cache]\ndir = ../shared-cache\n")
    trained.write_file(f"shared-cache/files/md5/{md5[:2]}/{md5[2:]}", weights.read_bytes())
    trained.run_stages("guard")
    shutil.copy(weights, layout.MODEL / "best.safetensors")
    with pytest.raises(UserError, match=r"model/best\.safetensors\. Nothing"):
        trained.run_stages("guard")


def test_guard_accepts_system_files_merge_conflicts_and_released_base_links(trained):
    trained.write_file("model/.DS_Store", "x")
    trained.write_file(
        "reports/metrics/test.json", "<<<<<<<\n" + trained.read_text("reports/metrics/test.json")
    )
    trained.write_file("data/base/README", "The files of `train.init_from` are linked here.\n")
    Path("data/base/model.json").symlink_to("../../model/model.json")
    trained.run_stages("base")
    assert list(trained.compute_checksums("data/base")) == ["data/base/README"]


@pytest.mark.parametrize(
    "path", ["model", "model/v1", "data/base", "data/vocab/../base/v1", "link"]
)
def test_base_model_in_output_is_refused(workspace, path):
    Path("link").symlink_to("model")
    workspace.set_params(train={"init_from": path})
    with pytest.raises(UserError, match=r"train\.init_from.*Move it to"):
        workspace.run_cli("check")


def test_corpus_in_output_is_refused(workspace):
    workspace.add_corpus(make_toy_pairs(5), file="data/base/pairs.tsv")
    with pytest.raises(UserError, match=r"corpora\.own\.files: data/base/pairs\.tsv.*Move it to"):
        workspace.run_stages("guard")


def test_file_added_during_stage_is_not_replaced(workspace):
    with (
        pytest.raises(UserError, match=r"model/notes\.txt"),
        write_directory_atomically(layout.MODEL),
    ):
        workspace.write_file("model/notes.txt", "user content")
    assert workspace.read_text("model/notes.txt") == "user content"


@pytest.mark.parametrize(
    "path", ["own.tsv", "params.yaml", "alias.html", "notes.html", "corpus/a.html", "model/a.html"]
)
def test_command_output_never_overwrites_or_extends_input(trained, path):
    trained.write_file("notes.html", "<title>Mine</title>")
    Path("alias.html").symlink_to("own.tsv")
    trained.write_file("corpus/pairs.tsv", "a\tb\n")
    trained.set_params(corpora={"more": {"files": ["corpus"]}})
    before = trained.compute_checksums(".")
    with pytest.raises(UserError, match=f"--html: {path}"):
        trained.run_cli("compare", "workspace", "workspace", "--html", path)
    with pytest.raises(UserError, match=f"export: {path}"):
        trained.run_cli("export", path)
    assert trained.compute_checksums(".") == before


def test_compare_replaces_earlier_comparison_page(trained):
    trained.write_file("compare.html", "<title>A: x, B: y</title>")
    trained.run_cli("compare", "workspace", "workspace", "--html", "compare.html")
    assert "<title>A: workspace, B: workspace" in trained.read_text("compare.html")


def test_output_table_matches_dvc_yaml():
    declared = set()
    for stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].values():
        for kind in ("outs", "metrics", "plots"):
            for entry in stage.get("do", stage).get(kind, []):
                declared.add(
                    (entry if isinstance(entry, str) else min(entry)).replace("${key}", "*")
                )
    assert {pattern.as_posix() for pattern in outputs.OUTPUT_PATTERNS} == declared


def test_dvcignore_shows_exactly_the_output_patterns():
    rules = (ROOT / ".dvcignore").read_text().splitlines()
    expected = {
        f"!/{output.as_posix()}/{pattern}"
        for output, patterns in outputs.CACHED_OUTPUTS.items()
        for pattern in patterns
        if pattern != "**"
    }
    directories = {rule.rpartition("/")[0] for rule in expected}
    assert {rule for rule in rules if rule.startswith("!")} - directories == expected
    assert {f"{directory[1:]}/*" for directory in directories} <= set(rules)


def test_stage_output_with_unlisted_name_is_refused(workspace):
    with (
        pytest.raises(UserError, match="CACHED_OUTPUTS"),
        write_directory_atomically(layout.MODEL) as path,
    ):
        (path / "extra.bin").write_text("DVC would not cache this")
