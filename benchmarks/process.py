"""Run a command in a subprocess, and measure its wall time and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Variables that pipeline/ sets on import. Peers must not inherit them; our commands reset them.
_TUNING_VARIABLES = (
    "GOMP_SPINCOUNT",
    "THP_MEM_ALLOC_ENABLE",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
    "LRU_CACHE_CAPACITY",
)
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _TUNING_VARIABLES}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mib: int  # of the largest process
    output: str


def measure_command(command: Sequence[object]) -> Measurement:
    """Run `command` via a small launcher, since a child's peak RSS starts at its parent's."""
    run = subprocess.run(
        [sys.executable, "-m", __name__, *map(str, command)],
        capture_output=True,
        text=True,
        env=_ENVIRONMENT | {"PYTHONPATH": str(ROOT)},
    )
    if run.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{run.stdout}{run.stderr}")
    seconds, peak_mib = run.stderr.split()
    return Measurement(float(seconds), int(peak_mib), run.stdout)


def measure_module(*arguments: object) -> Measurement:
    """Measure `python -m` with `arguments`."""
    return measure_command([sys.executable, "-m", *arguments])


if __name__ == "__main__":
    start_time = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stderr=subprocess.STDOUT).pid, 0)
    units_per_mib = 1 << 20 if sys.platform == "darwin" else 1 << 10
    print(time.perf_counter() - start_time, usage.ru_maxrss // units_per_mib, file=sys.stderr)
    sys.exit(bool(status))
