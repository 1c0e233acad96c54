"""Updates are independent of the number of processes, threads and accumulation slices."""

import signal
import socket
import sys

import pytest
import torch
from safetensors.torch import load_file
from support.models import make_batch, make_random_rows, make_tiny_model
from support.training import kill_after_checkpoint, read_training_results
from torch.testing import assert_close

from pipeline.training import gradients
from pipeline.training.distributed import DistributedContext
from pipeline.training.gradients import GradientComputer
from pipeline.training.loss import Objective, compute_batch_loss
from pipeline.training.settings import TrainSettings

WEIGHTS_PATH = "model/model.safetensors"


@pytest.mark.parametrize("reduction", ["token", "sentence", "padded"])
@pytest.mark.parametrize("slice_count", [3, 9])  # the batch has 7 rows
def test_accumulated_gradient_matches_full_batch(reduction, slice_count):
    model, batch = make_tiny_model(), make_batch(make_random_rows(7), make_random_rows(7, seed=1))
    expected_loss = compute_batch_loss(model, batch, reduction)
    expected = torch.autograd.grad(expected_loss, list(model.parameters()))
    computer = GradientComputer(
        model, TrainSettings(loss=reduction, accumulate=slice_count), DistributedContext()
    )
    assert_close(computer.compute_gradients(batch, Objective(), step=1), expected_loss.detach())
    assert_close([weight.grad for weight in model.parameters()], list(expected))


@pytest.mark.parametrize(
    ("config_name", "head"),
    [("gru-additive-unequal", "copy"), ("lstm", "sampled"), ("transformer", "tied")],
)
@pytest.mark.parametrize("objective", [Objective(), Objective(0, 0.5, consistency=1)])
def test_random_draws_are_independent_of_slicing(config_name, head, objective):
    # With 3,000 ids, the sampled head's candidates are a small part of the vocabulary.
    model = make_tiny_model(config_name, head, dropout=0.3, vocab_size=3000).double()
    # Sorted, so that the slices differ in padded length.
    rows = sorted(make_random_rows(11, max_length=9), key=len)
    batch = make_batch(rows, rows)

    def compute_gradients(accumulate, step=1):
        loss = GradientComputer(
            model, TrainSettings(accumulate=accumulate), DistributedContext()
        ).compute_gradients(batch, objective, step)
        return [loss, *(weight.grad for weight in model.parameters())]

    expected = compute_gradients(1)
    assert_close(compute_gradients(2), expected, atol=1e-5, rtol=0)
    assert_close(compute_gradients(5), expected, atol=1e-5, rtol=0)
    assert abs(compute_gradients(1, step=2)[0] - expected[0]) > 1e-4


@pytest.mark.parametrize(("config_name", "head"), [("lstm", "sampled"), ("transformer", "tied")])
def test_threaded_halves_match_sequential_slices(config_name, head, monkeypatch):
    monkeypatch.setattr(gradients, "_MIN_WORK_FOR_THREADS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    model = make_tiny_model(config_name, head, 0.3)
    batch = make_batch(make_random_rows(31), make_random_rows(31, seed=1))

    def compute_gradients(accumulate):
        computer = GradientComputer(
            model, TrainSettings(accumulate=accumulate), DistributedContext()
        )
        loss = computer.compute_gradients(batch, Objective(teacher_forcing=0.5), step=1)
        return [loss, *(weight.grad for weight in model.parameters())]

    threaded = compute_gradients(1)
    assert_close(threaded, compute_gradients(2))
    for _ in range(5):  # bitwise equal, whichever thread finishes first
        assert_close(compute_gradients(1), threaded, atol=0, rtol=0)


def test_two_processes_match_single_process(trained):
    trained.set_params(model={"dropout": 0.2}, train={"max_steps": 3, "learning_rate": 0.01})
    trained.run_stages("train", start="train")
    expected_weights = {name: tensor.clone() for name, tensor in load_file(WEIGHTS_PATH).items()}
    expected_loss = trained.read_metrics("train")["loss"]
    trained.set_params(train={"processes": 2, "accumulate": 2})
    output = trained.run_stage_subprocess("train")
    assert (output.count("in 2 processes"), output.count("Warning")) == (1, 0), output
    # An update changes a weight by about 0.01.
    assert_close(load_file(WEIGHTS_PATH), expected_weights, atol=3e-4, rtol=0)
    assert trained.read_metrics("train")["loss"] == pytest.approx(expected_loss, abs=2e-4)


def test_two_nodes_join_one_process_group(trained, monkeypatch):
    trained.set_params(train={"max_steps": 3, "processes": 2})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for name, value in {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
        monkeypatch.setenv(f"PET_{name}", str(value))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    nodes = []
    for rank in "01":
        monkeypatch.setenv("PET_NODE_RANK", rank)
        nodes.append(trained.start_stage_subprocess("train"))
    try:
        outputs = [node.communicate(timeout=90)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert ["in 2 processes" in output for output in outputs] == [True, False]


def test_two_process_resume_matches_uninterrupted_run(trained):
    trained.set_params(model={"dropout": 0.2}, train={"max_steps": 150, "processes": 2})
    trained.run_stage_subprocess("train")
    expected = read_training_results(trained)
    assert kill_after_checkpoint(trained, signal.SIGKILL).returncode == -9
    assert "Resuming after step" in trained.run_stage_subprocess("train")
    assert read_training_results(trained) == expected


def test_distributed_error_is_printed_once_without_traceback(trained):
    trained.set_params(train={"learning_rate": 1e30, "processes": 2})
    process = trained.start_stage_subprocess("train")
    output = process.communicate()[0]
    assert (process.returncode, output.count("error: The loss became")) == (1, 1), output
    assert "Traceback" not in output
