"""For tests that stop and resume training."""

import subprocess

from support.workspace import wait_until

from pipeline.storage import layout
from pipeline.training.checkpoints import Snapshot

CHECKPOINTS = layout.SCRATCH / "checkpoints"


def read_training_results(workspace):
    """Return the checksums and metrics that training wrote, with the timings zeroed."""
    metrics = workspace.read_metrics("train") | {"seconds": 0, "tokens_per_second": 0}
    return workspace.compute_checksums("model", "reports/plots"), metrics


def count_saved_steps():
    files = CHECKPOINTS.glob("*/checkpoint")
    return sum(Snapshot.from_bytes(file.read_bytes()).values["history"]["steps"] for file in files)


def kill_after_checkpoint(workspace, signal):
    """Send `signal` to `train` after a new checkpoint, and wait for all its processes to exit."""
    initial_step_count, process = count_saved_steps(), workspace.start_stage_subprocess("train")
    wait_until(lambda: process.poll() is not None or count_saved_steps() > initial_step_count)
    process.send_signal(signal)
    output = process.communicate(timeout=60)[0]
    return subprocess.CompletedProcess(process.args, process.returncode, output)
