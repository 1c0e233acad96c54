"""Data-parallel training under torchrun. By default there is a single process."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor, distributed

from pipeline.errors import UserError
from pipeline.models.device import list_usable_gpus, select_device

# On Windows, Gloo finds its interface by host name.
_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}
# On Windows, a virtual environment's python.exe runs between the launcher and each process.
_LAUNCHER_PID_VARIABLE = "PAIRLOOM_LAUNCHER_PID"


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank and its collective operations, which are no-ops for one process."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the main process validates, prints and writes files."""
        return self.rank == 0

    def broadcast_object[T](self, value: T) -> T:
        """Return the main process's `value` in every process."""
        objects = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(objects)
        return objects[0]

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        """Sum `values` over all processes, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values


def is_under_torchrun() -> bool:
    return distributed.is_available() and distributed.is_torchelastic_launched()


def launch_torchrun(module: str, process_count: int) -> None:
    """Run `module` in `process_count` processes. torchrun's PET_ variables configure more nodes."""
    from torch.distributed import run as torchrun  # slow to import
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    node_count = os.environ.get("PET_NNODES", "1")
    if not node_count.isdecimal() or not int(node_count) or process_count % int(node_count):
        raise UserError(
            f"Make `train.processes` ({process_count}) a multiple of PET_NNODES ({node_count})."
        )
    local_process_count = process_count // int(node_count)
    _check_gpu_count(local_process_count)
    options = ["--nproc-per-node", str(local_process_count)]
    if local_process_count == process_count:
        options += ["--standalone", "--local-addr", "127.0.0.1"]
        if interface := _LOOPBACK_INTERFACES.get(sys.platform):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // local_process_count))
    os.environ[_LAUNCHER_PID_VARIABLE] = str(os.getpid())
    logging.disable(logging.ERROR)  # the failed process has printed its error
    try:
        torchrun.run(torchrun.parse_args([*options, "-m", module]))
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        message = (
            f"error: process {rank} was killed by {failure.signal_name()}. Run again to resume."
        )
        sys.exit(message if failure.exitcode < 0 else 1)
    except SignalException as error:
        raise KeyboardInterrupt from error


@contextlib.contextmanager
def init_distributed(process_count: int) -> Iterator[DistributedContext]:
    """Join the process group, if under torchrun, and silence stdout outside the main process."""
    if not is_under_torchrun():
        yield DistributedContext()
        return
    if (world_size := int(os.environ["WORLD_SIZE"])) != process_count:
        raise UserError(
            f"torchrun started {world_size} processes. Set `train.processes` to {world_size}."
        )
    _check_gpu_count(int(os.environ["LOCAL_WORLD_SIZE"]))
    launcher_pid = int(os.environ.get(_LAUNCHER_PID_VARIABLE, os.getppid()))
    threading.Thread(target=_exit_with_launcher, args=[launcher_pid], daemon=True).start()
    if is_cuda := (device := select_device()).type == "cuda":
        torch.cuda.set_device(device)
    # torch's builds for Windows have no NCCL.
    use_nccl = is_cuda and distributed.is_nccl_available()
    distributed.init_process_group("nccl" if use_nccl else "gloo")
    context = DistributedContext(distributed.get_rank(), world_size)
    try:
        with contextlib.redirect_stdout(sys.stdout if context.is_main_process else None):
            yield context
    except Exception:
        # If the main process has failed too, let it report the error first.
        if not context.is_main_process:
            time.sleep(10)
        raise
    distributed.destroy_process_group()


def _check_gpu_count(local_process_count: int) -> None:
    if 0 < (gpu_count := len(list_usable_gpus())) < local_process_count:
        raise UserError(
            f"`train.processes` needs {local_process_count} GPUs on this machine, which has "
            f"{gpu_count} usable. Lower `train.processes`."
        )


def _exit_with_launcher(launcher_pid: int) -> None:
    """Exit when the launcher dies. Orphaned workers would overwrite the next run's outputs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(launcher_pid)
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
