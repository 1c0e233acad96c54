"""Device selection and the torchrun launch, on mocked GPUs and operating systems."""

import os
import sys
from unittest import mock

import pytest
import torch
from torch.distributed import run as torchrun

from pipeline.errors import UserError
from pipeline.models import device
from pipeline.training import distributed

PASCAL, ADA, HOPPER = (6, 1), (8, 9), (9, 0)


@pytest.fixture
def mock_gpus(monkeypatch):
    def install_gpus(*capabilities):
        architectures = ["sm_75", "sm_86", "sm_90a", "sm_120", "compute_120"]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "set_device", mock.Mock())

    device._report_cpu_fallback.cache_clear()
    with mock.patch.dict(os.environ):
        yield install_gpus


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ([], "cpu"),
        ([PASCAL], "cpu"),
        ([(7, 0)], "cpu"),
        ([(11, 0)], "cpu"),
        ([ADA], "cuda:0"),
        ([(13, 0)], "cuda:0"),
        ([PASCAL, HOPPER], "cuda:1"),
    ],
)
def test_select_device_skips_gpus_without_kernels(mock_gpus, capsys, capabilities, expected):
    mock_gpus(*capabilities)
    assert [str(device.select_device()) for _ in range(2)] == [expected] * 2
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("no kernels")) == ("", bool(capabilities) and expected == "cpu")


@pytest.mark.parametrize(
    ("platform", "interface"), [("linux", "lo"), ("darwin", "lo0"), ("win32", None)]
)
def test_launch_ignores_unusable_gpus_and_sets_platform_loopback_interface(
    mock_gpus, monkeypatch, platform, interface
):
    mock_gpus(PASCAL)
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(distributed, "logging", mock.Mock())
    with mock.patch.object(torchrun, "run") as run, mock.patch.object(sys, "platform", platform):
        distributed.launch_torchrun("stages.train", 2)
    assert run.call_args.args[0].nproc_per_node == "2"
    assert os.environ.get("GLOO_SOCKET_IFNAME") == interface


def test_launch_rejects_more_processes_than_usable_gpus(mock_gpus):
    mock_gpus(PASCAL, HOPPER)
    with pytest.raises(UserError, match=r"needs 2 GPUs .* has 1 usable"):
        distributed.launch_torchrun("stages.train", 2)


@pytest.mark.parametrize(
    ("capability", "has_nccl", "backend"),
    [(HOPPER, True, "nccl"), (HOPPER, False, "gloo"), (PASCAL, True, "gloo")],
)
def test_nccl_requires_usable_gpu_and_nccl_build(
    mock_gpus, monkeypatch, capability, has_nccl, backend
):
    mock_gpus(capability, capability)
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", LOCAL_RANK="1")
    mock_distributed = mock.Mock(is_nccl_available=lambda: has_nccl)
    monkeypatch.setattr(distributed, "distributed", mock_distributed)
    monkeypatch.setattr(distributed, "_exit_with_launcher", mock.Mock())
    with distributed.init_distributed(2):
        mock_distributed.init_process_group.assert_called_once_with(backend)
    expected_calls = [mock.call(torch.device("cuda:1"))] * (capability == HOPPER)
    assert torch.cuda.set_device.call_args_list == expected_calls
