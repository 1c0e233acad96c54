"""The data stages' output is independent of how they are parallelized, and of worker loss."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from distributed import Client
from support.corpora import make_toy_pairs
from support.workspace import wait_until

from pipeline.cleaning import alignment
from pipeline.errors import UserError
from pipeline.storage import cluster, layout, partitions
from pipeline.storage.notes import add_note, collect_notes, read_notes
from pipeline.storage.workers import WORKERS_VARIABLE, map_partitions


@pytest.fixture
def partitioned_workspace(workspace, monkeypatch):
    """A workspace with three partitions, after every step that runs on workers."""
    monkeypatch.setattr(partitions, "MAX_ROWS", 400)
    monkeypatch.setattr(alignment, "SAMPLE_PAIRS", 500)
    pairs = make_toy_pairs(1100)
    multi_sentence_pairs = [
        (f"{a} {a}. {b} {b}.", f"{x} {x}. {y} {y}.")
        for (a, x), (b, y) in zip(pairs[:40], pairs[40:80], strict=True)
    ]
    workspace.add_corpus(pairs + multi_sentence_pairs)
    workspace.set_params(vocab={"size": 120}, lengths={"max_source": 12, "overlong": "split"})
    monkeypatch.setenv(WORKERS_VARIABLE, "1")
    workspace.run_stages(until="audit")
    assert len(partitions.list_names(layout.LEDGER)) == 3
    assert workspace.read_metrics("data")["rows"]["split_pairs"]
    return workspace


@pytest.fixture
def dask_workers(tmp_path_factory, monkeypatch):
    """A real scheduler and two workers on loopback, which start outside the workspace."""
    directory = tmp_path_factory.mktemp("cluster")
    common_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start_dask(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            *common_options,
            "--scheduler-file",
            "scheduler.json",
        ]
        return subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    processes = [start_dask("scheduler", "--port", "0")]
    processes += [start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        scheduler_file = directory / "scheduler.json"
        wait_until(lambda: scheduler_file.exists() and "}" in scheduler_file.read_text()[-2:])
        address = json.loads(scheduler_file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        monkeypatch.setenv(cluster.SCHEDULER_VARIABLE, address)
        yield [psutil.Process(worker.pid) for worker in processes[1:]]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_output_is_independent_of_worker_count(partitioned_workspace, monkeypatch):
    expected = partitioned_workspace.compute_checksums("data", "reports")
    monkeypatch.setenv(WORKERS_VARIABLE, "3")
    partitioned_workspace.run_stages(until="audit")
    assert partitioned_workspace.compute_checksums("data", "reports") == expected


def test_cluster_output_is_identical_after_worker_loss(partitioned_workspace, dask_workers):
    def kill_busy_worker():
        busy_worker = wait_until(lambda: [worker for worker in dask_workers if worker.children()])[
            0
        ]
        for process in [busy_worker, *busy_worker.children()]:
            process.kill()

    expected = partitioned_workspace.compute_checksums("data", "reports")
    with ThreadPoolExecutor() as pool:
        kill_future = pool.submit(kill_busy_worker)
        partitioned_workspace.run_stages(until="audit", start="split")
        kill_future.result()
    assert partitioned_workspace.compute_checksums("data", "reports") == expected
    assert {path.name for path in layout.SCRATCH.iterdir()} == {".gitignore", "outputs"}

    with pytest.raises(UserError, match="absent is missing"):
        map_partitions(partitions.read_table, [Path("absent")] * 2)
    with pytest.raises(UserError, match=r"failed 3 times\. It may have run out of memory"):
        map_partitions(os._exit, [9, 9])


def test_worker_notes_are_printed_once_and_stored(workspace, monkeypatch, capsys):
    monkeypatch.setenv(WORKERS_VARIABLE, "2")
    with collect_notes(workspace.root):
        map_partitions(add_note, ["b", "a", "b"])
    assert capsys.readouterr().out == "b\na\n"
    assert read_notes(workspace.root) == ["a", "b"]


@pytest.mark.parametrize(
    ("variable", "value", "function", "message"),
    [
        (WORKERS_VARIABLE, "many", abs, "Set it to 1 or more"),
        (WORKERS_VARIABLE, "2", os._exit, "A worker was killed"),
        (cluster.SCHEDULER_VARIABLE, "nonsense://", abs, "Cannot connect to a Dask scheduler"),
    ],
)
def test_worker_failure_raises_user_error(monkeypatch, variable, value, function, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UserError, match=message):
        map_partitions(function, [1, 2])


def test_local_workers_exit_when_stage_is_killed(monkeypatch):
    monkeypatch.setenv(WORKERS_VARIABLE, "2")
    code = "import time, pipeline.storage.workers as w; w.map_partitions(time.sleep, [300, 300])"
    with subprocess.Popen([sys.executable, "-c", code]) as stage:
        list_children = partial(psutil.Process(stage.pid).children, recursive=True)
        workers = wait_until(lambda: len(list_children()) >= 2 and list_children())
        time.sleep(0.2)
        stage.kill()
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), 20)
