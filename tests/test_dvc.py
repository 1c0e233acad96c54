"""Each change reruns exactly the stages that it affects. These tests run real DVC."""

import contextlib
import json
import re
import shutil

import pytest
from support.corpora import make_toy_pairs
from support.workspace import STAGES, TINY_TRAINING, Workspace

from pipeline.errors import UserError
from pipeline.workspace.status import find_stale_stages

pytestmark = pytest.mark.xdist_group("dvc")
STAGES_AFTER_TRAINING = {"decode", "evaluate", "report"}


def run_repro(workspace, *targets):
    """Run `dvc repro`, and return the stages that ran instead of being skipped or restored."""
    output = workspace.run_subprocess("dvc", "repro", *targets).stdout
    return set(re.findall(r"Running stage '(\w+)", output)) - {"guard", "check", "base"}


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    """A new workspace with one committed run. Tests that modify it use `baseline` instead."""
    parent = Workspace(tmp_path_factory.mktemp("dvc"))
    parent.run_cli("init", "a dvc workspace")
    workspace = Workspace(parent.root / "a dvc workspace")
    workspace.set_params(downloads={}, corpora={})
    workspace.add_corpus(make_toy_pairs(900))
    workspace.set_params(**TINY_TRAINING)
    assert run_repro(workspace) == set(STAGES) - {"guard", "check", "base", "download"}
    workspace.run_subprocess("git", "add", "-A")
    workspace.run_subprocess("git", "add", "--force", "own.tsv")
    workspace.run_subprocess("git", "commit", "-m", "baseline")
    return workspace


@pytest.fixture
def baseline(committed, tmp_path):
    """A copy of `committed`, which is faster than restoring it with `dvc checkout`."""
    return Workspace(shutil.copytree(committed.root, tmp_path / "a dvc workspace"))


def test_dvc_plots_show_lists_each_plot_once(committed):
    plots = json.loads(committed.run_subprocess("dvc", "plots", "show", "--json").stdout)["data"]
    assert sorted(plots) == sorted(committed.compute_checksums("reports/plots"))


def test_compare_reports_outputs_missing_from_cache(committed, tmp_path):
    committed.run_subprocess("git", "clone", ".", str(tmp_path / "clone"))
    with pytest.raises(UserError, match="translations of HEAD are not on this machine"):
        Workspace(tmp_path / "clone").run_cli("compare")


def test_pull_restores_outputs_and_repro_runs_nothing_despite_new_bytecode(committed, tmp_path):
    config = f"[core]\nremote = shared\n['remote \"shared\"']\nurl = {tmp_path / 'remote'}\n"
    committed.write_file(".dvc/config.local", config)
    committed.run_subprocess("dvc", "push")
    committed.run_subprocess("git", "clone", ".", str(tmp_path / "clone"))
    clone = Workspace(tmp_path / "clone")
    clone.write_file(".dvc/config.local", config)
    clone.run_subprocess("dvc", "pull")
    expected = committed.compute_checksums("model", "reports")
    assert clone.compute_checksums("model", "reports") == expected
    assert list(json.loads(clone.run_subprocess("dvc", "status", "--json").stdout)) == ["guard"]
    assert "up to date" in clone.run_cli("status").output

    clone.write_file("pipeline/models/__pycache__/m.pyc", b"\0")
    output = clone.run_subprocess("dvc", "repro").stdout
    assert re.findall(r"(?:Running stage|is cached).*", output) == ["Running stage 'guard':"]
    assert clone.run_subprocess("git", "status", "--porcelain").stdout == ""
    assert clone.run_cli("translate", input="red cat\n").stdout == "rouge chat\n"


def test_runs_in_different_directories_are_byte_identical(committed, trained):
    actual, expected = (
        workspace.compute_checksums("data", "model", "reports")
        for workspace in (committed, trained)
    )
    assert actual.keys() == expected.keys()
    assert {name for name in actual if actual[name] != expected[name]} <= {
        "reports/metrics/train.json"
    }


def test_decode_change_does_not_retrain_and_compare_reports_regression(baseline):
    baseline.set_params(decode={"max_length": 3})
    with pytest.raises(UserError, match="not been run"):
        baseline.run_cli("compare")
    assert run_repro(baseline) == STAGES_AFTER_TRAINING
    bleu = json.loads(baseline.run_cli("compare", "--json").output)["test"]["bleu"]
    assert bleu["b"] == baseline.read_metrics("test")["test"]["bleu"]
    assert bleu["interval"][1] < 0
    output = baseline.run_cli("compare", "--html", "reports/compare.html").output
    assert re.search(r"decode\.max_length +null +3", output)
    assert output.splitlines()[-1].startswith("On test, workspace is worse than HEAD")
    assert "Largest losses" in baseline.read_text("reports/compare.html")
    with pytest.raises(UserError, match="Cannot open nonexistent"):
        baseline.run_cli("compare", "nonexistent")
    baseline.run_subprocess("git", "checkout", ".")
    with pytest.raises(UserError, match=r"workspace is stale.*modified"):
        baseline.run_cli("compare")


@pytest.mark.parametrize(
    ("path", "dependency"),
    [("own.tsv", "own.tsv"), ("pipeline/sharding/policy.py", "pipeline/sharding")],
)
def test_commands_flag_result_as_stale_after_edit(baseline, path, dependency):
    baseline.write_file(path, baseline.read_text(path) + "\n")
    with pytest.raises(UserError, match=f"workspace is stale.*{dependency} modified"):
        baseline.run_cli("compare")
    for command in (["summary"], ["why", "own:1"], ["pairs"]):
        assert (
            f"stale, from before your last change ({dependency} modified)"
            in baseline.run_cli(*command).output
        )
    assert re.search("stale|forecast", baseline.run_cli("audit").output)
    assert (
        baseline.run_subprocess("python", "-m", "pipeline.cli", "status", check=False).returncode
        == 1
    )


@pytest.mark.parametrize(
    ("path", "old", "new", "dependency"),
    [
        ("params.yaml", "beam: 4", "beam: 2", "params.yaml"),
        ("pipeline/training/run.py", "import torch", "import  torch", "pipeline/training"),
    ],
)
def test_compare_refuses_commit_that_was_not_rerun(baseline, path, old, new, dependency):
    baseline.write_file(path, baseline.read_text(path).replace(old, new))
    commit = baseline.run_subprocess("git", "stash", "create").stdout.strip()
    with pytest.raises(UserError, match=f"{commit} is stale.*{dependency} modified"):
        baseline.run_cli("compare", commit, "HEAD")


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("dvc.lock", "<<<<<<< HEAD\nschema: '2.0'\n=======\n", r"dvc\.lock.*conflict markers"),
        ("data/scored/test.parquet", "", "data/scored modified"),
    ],
)
def test_corrupt_result_file_gives_user_error(baseline, path, content, message):
    baseline.write_file(path, content)
    with pytest.raises(UserError, match=message):
        baseline.run_cli("compare")


def test_lengths_change_keeps_encoding_and_test_set_and_revert_uses_cache(baseline):
    def compute_test_set_checksums():
        return {
            path: checksum
            for path, checksum in baseline.compute_checksums("reports/translations").items()
            if re.search("src|ref", path)
        }

    test_set_checksums, model_checksums = (
        compute_test_set_checksums(),
        baseline.compute_checksums("model"),
    )
    baseline.set_params(lengths={"max_target": 5})
    assert run_repro(baseline, "audit") == {"shard", "audit"}
    with pytest.raises(UserError, match="not been run to the end"):
        baseline.run_cli("compare")
    assert "before your last change" in baseline.run_cli("summary").output
    assert run_repro(baseline) == {"train", *STAGES_AFTER_TRAINING}
    assert compute_test_set_checksums() == test_set_checksums
    assert baseline.compute_checksums("model") != model_checksums
    baseline.set_params(lengths={"max_target": "auto"})
    assert run_repro(baseline) == set()
    assert baseline.compute_checksums("model") == model_checksums


def test_removed_corpus_is_absent_from_shards_and_ledger(baseline):
    params = baseline.params
    baseline.add_corpus(make_toy_pairs(20, seed=4), name="more", use="train")
    run_repro(baseline, "shard")
    assert set(baseline.read_table("shards/train").corpus) == {"own", "more"}
    baseline.params = params
    assert run_repro(baseline) == set()
    assert not (baseline.root / "data/ingest/more").exists()
    assert (
        set(baseline.read_table("shards/train").corpus)
        == set(baseline.read_table("ledger").corpus)
        == {"own"}
    )


def test_run_without_held_out_sets_is_restored_from_cache(baseline, tmp_path):
    other = Workspace(shutil.copytree(baseline.root, tmp_path / "other"))
    other.set_params(split={"valid": 0, "test": 0}, train={"max_steps": 2})
    run_repro(other)
    shutil.rmtree(baseline.root / ".dvc/cache")
    (other.root / ".dvc/cache").rename(baseline.root / ".dvc/cache")
    baseline.params = other.params
    assert run_repro(baseline) == set()


def test_code_edit_reruns_only_importing_stages(baseline):
    policy = baseline.read_text("pipeline/sharding/policy.py")
    baseline.write_file("pipeline/sharding/policy.py", policy.replace("> limit", ">= limit"))
    assert run_repro(baseline) == {"shard", "audit", "report"}  # `report` imports its settings


def test_invalid_decode_key_fails_before_training(baseline):
    baseline.set_params(decode={"baem": 2}, train={"seed": 2})
    result = baseline.run_subprocess("dvc", "repro", check=False)
    assert result.returncode
    assert "Did you mean `beam`" in result.stderr
    assert "Traceback" not in result.stderr
    assert "Running stage 'train'" not in result.stdout


def test_temporary_experiment_is_isolated_and_comparable_by_name(baseline):
    baseline.run_subprocess(
        "dvc", "exp", "run", "--temp", "-n", "lowercased", "-S", "evaluate.lowercase=true"
    )
    verdict = baseline.run_cli("compare", "HEAD", "lowercased").output.splitlines()[-1]
    assert "no verdict, because the BLEU signatures differ" in verdict
    assert baseline.params["evaluate"]["lowercase"] is False


def test_base_model_is_tracked_as_dependency(baseline):
    shutil.copytree(baseline.root / "model", baseline.root / "base-model")
    baseline.set_params(train={"init_from": "base-model", "max_steps": 2})
    assert "train" in run_repro(baseline, "train")
    with contextlib.chdir(baseline.root):
        assert find_stale_stages("train") == {}
    shutil.copytree(baseline.root / "model", baseline.root / "base-model", dirs_exist_ok=True)
    with contextlib.chdir(baseline.root):
        assert find_stale_stages("train") == {"base": ["the base model modified"]}
    assert run_repro(baseline, "train") == {"clean", "vocab", "train"}
    shutil.rmtree(baseline.root / "base-model")
    baseline.set_params(train={"init_from": None, "max_steps": TINY_TRAINING["train"]["max_steps"]})
    assert run_repro(baseline) == set()
