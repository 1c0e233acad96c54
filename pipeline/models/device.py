"""Device selection, and the process-wide settings of torch's backends."""

import os
import re
import sys
import warnings
from functools import cache

import torch

from pipeline.storage.process import retain_freed_memory


def prepare_device(training: bool = False) -> torch.device:
    """Configure the backends, and return `select_device()`."""
    # oneDNN compiles a kernel per shape. Search reuses a few hundred shapes. Training has
    # thousands: caching them all takes a gigabyte, and is slower than caching a few.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128" if training else "512")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "16")
    retain_freed_memory(1 << 30)
    # Setting the thread count disables MKL's dynamic threading. Search sets it too, so it is set
    # here for training steps to give the same results before and after a search.
    torch.set_num_threads(torch.get_num_threads())
    if (device := select_device()).type == "cuda":
        _configure_cudnn()
    return device


def select_device() -> torch.device:
    """The usable GPU at this process's torchrun LOCAL_RANK, or the CPU if no GPU is usable."""
    if not (gpu_indices := list_usable_gpus()):
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return torch.device("cuda", gpu_indices[local_rank % len(gpu_indices)])


def list_usable_gpus() -> list[int]:
    """Indices of the GPUs that this build of torch has kernels for. Creates no CUDA context."""
    if not torch.cuda.is_available():
        return []
    with warnings.catch_warnings(action="ignore"):  # torch warns for each unsupported GPU
        capabilities = [*map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))]
    architectures = torch.cuda.get_arch_list()
    gpu_indices = [
        index
        for index, capability in enumerate(capabilities)
        if torch.version.hip or any(_is_compatible(name, capability) for name in architectures)
    ]
    if not gpu_indices and "LOCAL_RANK" not in os.environ:  # torchrun's launcher has reported it
        _report_cpu_fallback(", ".join(f"sm_{major}{minor}" for major, minor in capabilities))
    return gpu_indices


def _is_compatible(architecture: str, capability: tuple[int, int]) -> bool:
    """A binary (sm_86) runs on later GPUs of its major version; PTX (compute_86) on all later."""
    version = divmod(int(re.sub(r"\D", "", architecture)), 10)
    is_ptx = architecture.startswith("compute_")
    return version <= capability and (is_ptx or version[0] == capability[0])


@cache  # once for each process
def _report_cpu_fallback(gpu_architectures: str) -> None:
    print(
        f"Note: using the CPU, because torch {torch.__version__} has no kernels for this GPU "
        f"({gpu_architectures}). To use the GPU, install a build of torch that supports it.",
        file=sys.stderr,
    )


def _configure_cudnn() -> None:
    # cuDNN's attention builds a plan for each new input shape, and most batches have a new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # By default its fp32 recurrent layers round their operands to TF32.
    torch.backends.cudnn.allow_tf32 = False
    # It runs bf16 recurrent layers, but `flatten_parameters` skips any dtype that is not in this
    # set. Unflattened weights are copied, with a warning, in every call.
    torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
