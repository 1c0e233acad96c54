"""An interrupted run resumes from its checkpoint, with the results of an uninterrupted run."""

import errno
import itertools
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch
from support.corpora import make_toy_pairs
from support.training import CHECKPOINTS, kill_after_checkpoint, read_training_results

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.search import batching
from pipeline.training import batches, optimizers
from pipeline.training.checkpoints import CheckpointStore, open_checkpoint_store
from pipeline.training.trainer import Trainer
from pipeline.training.validation import ValidationScores, Validator


@pytest.fixture
def checkpointing_workspace(trained, monkeypatch):
    """A workspace for a short run with dropout, which saves a checkpoint before every step."""
    monkeypatch.setattr(CheckpointStore, "is_due", True)
    trained.set_params(model={"dropout": 0.2}, train={"max_steps": 6})
    return trained


def run_training(workspace):
    workspace.run_stages("train", start="train")
    return read_training_results(workspace)


def interrupt_after(workspace, step_count):
    train_step = Trainer._train_step

    def step_or_interrupt(self, batch):
        if self.history.steps > step_count:
            raise KeyboardInterrupt
        return train_step(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_train_step", step_or_interrupt)
        run_training(workspace)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "model": {"kind": "transformer", "transformer": {"width": 16}},
            "train": {"precision": "auto"},
        },
        {"model": {"head": "sampled"}, "train": {"optimizer": "adam", "accumulate": 2}},
        {"train": {"consistency": 1.0, "teacher_forcing": {"ratio": 0.5}}},
    ],
    ids=["default", "transformer", "sampled", "rdrop_and_sampling"],
)
def test_resume_from_checkpoint_matches_uninterrupted_run(checkpointing_workspace, changes, capsys):
    checkpointing_workspace.add_corpus(make_toy_pairs(8), use="train")
    checkpointing_workspace.set_params(train={"batch_tokens": "auto", "batch_sentences": 2})
    checkpointing_workspace.set_params(**changes)
    checkpointing_workspace.run_stages("shard")
    expected = run_training(checkpointing_workspace)
    interrupt_after(checkpointing_workspace, 3)
    assert run_training(checkpointing_workspace) == expected
    assert "Resuming after step 3." in capsys.readouterr().out
    assert list(CHECKPOINTS.iterdir()) == []


def test_resume_across_windows_and_epochs(checkpointing_workspace, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 200)
    checkpointing_workspace.set_params(
        shards={"buckets": 4}, train={"max_steps": 30, "batch_tokens": 600, "validations": 6}
    )
    checkpointing_workspace.run_stages("shard", start="shard")
    expected = run_training(checkpointing_workspace)
    assert checkpointing_workspace.read_metrics("train")["epochs"] > 2
    for step_count in range(2, 30, 5):
        interrupt_after(checkpointing_workspace, step_count)
    assert run_training(checkpointing_workspace) == expected


def test_two_thread_resume_after_validation_is_bitwise_identical(
    checkpointing_workspace, monkeypatch
):
    monkeypatch.setitem(batching._BATCH_TOKENS, "cpu", 64)
    checkpointing_workspace.set_params(model={"rnn": {"hidden": 256}})
    torch.set_num_threads(2)
    try:
        expected = run_training(checkpointing_workspace)
        interrupt_after(checkpointing_workspace, 4)
        assert run_training(checkpointing_workspace) == expected
    finally:
        torch.set_num_threads(1)


def test_resume_restores_early_stopping_counter_and_best_weights(
    checkpointing_workspace, monkeypatch
):
    def mock_validation_scores():
        chrf_scores = iter([5, 4, 3, 2])
        monkeypatch.setattr(
            Validator, "score", lambda *_: ValidationScores(1, 1, 0, next(chrf_scores))
        )

    checkpointing_workspace.set_params(train={"max_steps": 50, "validations": 50, "patience": 3})
    mock_validation_scores()
    expected = run_training(checkpointing_workspace)
    mock_validation_scores()
    interrupt_after(checkpointing_workspace, 3)
    assert run_training(checkpointing_workspace) == expected
    metrics = checkpointing_workspace.read_metrics("train")
    assert (metrics["steps"], metrics["kept_step"]) == (4, 1)


def test_base_model_remains_selectable_after_resume(checkpointing_workspace):
    shutil.copytree("model", "base")
    checkpointing_workspace.set_params(train={"init_from": "base", "learning_rate": 1.0})
    checkpointing_workspace.run_stages("shard")
    expected = run_training(checkpointing_workspace)
    interrupt_after(checkpointing_workspace, 4)
    assert run_training(checkpointing_workspace) == expected
    assert checkpointing_workspace.read_metrics("train")["kept_step"] == 0


@pytest.mark.parametrize("changed", ["settings", "data", "code", "checkpoint"])
def test_change_invalidates_checkpoint(checkpointing_workspace, changed, monkeypatch, capsys):
    interrupt_after(checkpointing_workspace, 3)
    if changed == "settings":
        checkpointing_workspace.set_params(train={"warmup": 0.5})
    elif changed == "data":
        checkpointing_workspace.set_params(lengths={"max_target": 5})
        checkpointing_workspace.run_stages("shard", start="shard")
    elif changed == "code":
        edited_path = checkpointing_workspace.write_file(
            "optimizers.py", Path(optimizers.__file__).read_text() + "# edited\n"
        )
        monkeypatch.setattr(optimizers, "__file__", str(checkpointing_workspace.root / edited_path))
    else:
        [file] = CHECKPOINTS.glob("*/checkpoint")
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    run_training(checkpointing_workspace)
    assert "Resuming" not in capsys.readouterr().out


def test_experiment_resumes_in_another_workspace_copy(checkpointing_workspace, monkeypatch, capsys):
    monkeypatch.setenv("DVC_ROOT", str(checkpointing_workspace.root))
    first, second = (
        type(checkpointing_workspace)(
            shutil.copytree(checkpointing_workspace.root, f"{checkpointing_workspace.root}{n}")
        )
        for n in "12"
    )
    interrupt_after(first, 3)
    run_training(second)
    assert "Resuming after step 3." in capsys.readouterr().out


def test_concurrent_runs_use_separate_checkpoint_directories(workspace):
    with open_checkpoint_store("same") as first:
        first.directory.mkdir()
        with open_checkpoint_store("same") as duplicate, open_checkpoint_store("other") as other:
            assert len({first.directory, duplicate.directory, other.directory}) == 3
        assert first.directory.exists()


def test_full_disk_raises_and_preserves_last_checkpoint(checkpointing_workspace, capsys):
    expected = run_training(checkpointing_workspace)
    write_bytes, save_indices = Path.write_bytes, itertools.count()

    def write_until_disk_full(path, content):
        if next(save_indices) == 3:
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_until_disk_full)
        run_training(checkpointing_workspace)
    assert run_training(checkpointing_workspace) == expected
    assert "Resuming after step 2." in capsys.readouterr().out


def test_divergence_reports_step_and_saves_last_finite_weights(checkpointing_workspace):
    checkpointing_workspace.add_corpus(make_toy_pairs(4), use="train")
    checkpointing_workspace.set_params(train={"learning_rate": 1e30})
    with pytest.raises(UserError, match=r"at step \d\. Lower `train\.learning_rate`") as raised:
        checkpointing_workspace.run_stages("train")
    model_directory = re.search(r"as a model in (\S+)\. ", str(raised.value))[1]
    assert -1000 < Translator.load(model_directory).score(["red cat"], ["rouge chat"])[0] < 0


def test_resume_after_sigkill_and_sigint_is_bitwise_identical(trained):
    trained.set_params(model={"dropout": 0.2}, train={"max_steps": 400})
    expected = run_training(trained)
    assert kill_after_checkpoint(trained, signal.SIGKILL).returncode == -9
    interrupted_process = kill_after_checkpoint(trained, signal.SIGINT)
    assert (interrupted_process.returncode, "Traceback" in interrupted_process.stdout) == (
        130,
        False,
    )
    assert "Resuming after step" in trained.run_stage_subprocess("train")
    assert read_training_results(trained) == expected
