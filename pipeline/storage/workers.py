"""Run a pure function over partitions: in local processes, or on a Dask cluster.

Environment variables select which, not params.yaml: the output is identical, so no stage reruns.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import pyarrow as pa

from pipeline.errors import UserError
from pipeline.storage.cluster import SCHEDULER_VARIABLE, map_on_cluster
from pipeline.storage.notes import add_note, call_capturing_notes

WORKERS_VARIABLE = "PAIRLOOM_WORKERS"
_MAX_DEFAULT_WORKERS = 8  # each holds a partition, in up to a gigabyte
# A forked worker inherits the stage's imports and allocator settings, and starts ten times sooner
# than one from the default forkserver. Arrow restarts its own threads after a fork.
_PROCESS_CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def map_partitions[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed in parallel.

    `function` must be picklable, and may run twice on an item if a worker is lost.
    """
    tasks, run_task = list(items), partial(call_capturing_notes, function)
    if len(tasks) > 1 and (address := os.environ.get(SCHEDULER_VARIABLE)):
        outputs = map_on_cluster(run_task, tasks, address)
    elif (worker_count := min(len(tasks), _get_worker_count())) > 1:
        outputs = _map_in_processes(run_task, tasks, worker_count)
    else:
        outputs = list(map(run_task, tasks))
    for _, notes in outputs:
        for text in notes:
            add_note(text)
    return [result for result, _ in outputs]


def _get_worker_count() -> int:
    value = os.environ.get(WORKERS_VARIABLE) or str(min(_MAX_DEFAULT_WORKERS, pa.cpu_count()))
    if not value.isdecimal() or not int(value):
        raise UserError(f"{WORKERS_VARIABLE} is {value!r}. Set it to 1 or more, or unset it.")
    return int(value)


def _map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: list[Item], worker_count: int
) -> list[Result]:
    try:
        with ProcessPoolExecutor(worker_count, _PROCESS_CONTEXT, _initialize_worker) as pool:
            return list(pool.map(function, items))
    except BrokenProcessPool as error:
        raise UserError(
            f"A worker was killed, perhaps for lack of memory. Set {WORKERS_VARIABLE} below "
            f"{worker_count}, and run again."
        ) from error


def _initialize_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    pa.set_cpu_count(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the main process handles Ctrl-C
    threading.Thread(target=exit_with_parent, daemon=True).start()
