"""The fraction of this machine's peak matmul throughput that a training run reached."""

import time
from functools import cache

import torch

from benchmarks.peers import eole
from benchmarks.speed.models import TrainingRun
from pipeline.models.matmul import compute_linear


def compute_share_of_peak(run: TrainingRun | eole.TrainingRun, precision: str) -> float:
    return round(run.flops_per_token * run.tokens_per_second / _measure_peak_flops(precision), 2)


@cache
def _measure_peak_flops(precision: str) -> float:
    """Return the FLOPs per second of a large matmul, in the faster of torch's two backends."""
    size, min_seconds = 2048, float("inf")
    matrix = torch.randn(size, size, dtype=torch.bfloat16 if precision == "bf16" else None)
    for multiply in (torch.mm, compute_linear) * 8:
        start_time = time.perf_counter()
        multiply(matrix, matrix)
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return 2 * size**3 / min_seconds
