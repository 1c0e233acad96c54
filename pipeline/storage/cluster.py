"""Run tasks on a Dask cluster whose workers mount this workspace at the same path.

Each task is a subprocess of the stage's Python interpreter. It therefore runs the code and
libraries that DVC hashed, however long its worker has been running, and a worker needs only Dask.
"""

import contextlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipeline.errors import UserError, import_extra
from pipeline.storage import layout

SCHEDULER_VARIABLE = "DASK_SCHEDULER_ADDRESS"  # the variable that Dask itself reads
_CONNECT_TIMEOUT_SECONDS, _WORKER_TIMEOUT_SECONDS = 10, 300
_MAX_RETRIES = 2  # for a task that is killed while its worker keeps running
_CODE_ROOT = Path(__file__).parents[2]


def map_on_cluster[Item, Result](
    function: Callable[[Item], Result], items: list[Item], address: str
) -> list[Result]:
    """Return `function(item)` for each of `items`, computed through the scheduler at `address`."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot connect to a Dask scheduler at {address}. Start one, or unset "
            f"{SCHEDULER_VARIABLE}."
        ) from error
    layout.SCRATCH.mkdir(exist_ok=True)
    temporary = tempfile.TemporaryDirectory(dir=layout.SCRATCH, ignore_cleanup_errors=True)
    with client, temporary as directory_name:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise UserError(f"No worker has joined {address}. Run `dask worker`.") from error
        job_directory = Path(directory_name).absolute()
        (job_directory / "function").write_bytes(pickle.dumps((Path.cwd(), function)))
        commands = []
        for index, item in enumerate(items):
            (item_path := job_directory / str(index)).write_bytes(pickle.dumps(item))
            commands.append([sys.executable, "-m", __name__, str(item_path)])
        run = partial(subprocess.run, cwd=_CODE_ROOT, capture_output=True, check=True)
        try:
            futures = client.map(run, commands, pure=False, retries=_MAX_RETRIES)
            processes = [future.result() for future in futures]
        except subprocess.CalledProcessError as error:
            stderr = error.stderr.decode(errors="replace").strip()
            cause = stderr or "It may have run out of memory: give each worker fewer `--nthreads`."
            raise UserError(
                f"A task on {address} failed {_MAX_RETRIES + 1} times. {cause}"
            ) from error
        except (OSError, distributed.KilledWorker, distributed.CancelledError) as error:
            raise UserError(
                f"A task on {address} was lost ({error}). Check that the cluster is up, and "
                f"that each worker can access {Path.cwd()} and {sys.executable}."
            ) from error
    results: list[Result] = [pickle.loads(process.stdout) for process in processes]
    for result in results:
        if isinstance(result, UserError):
            raise result
    return results


def _run_task(item_path: Path) -> object:
    workspace, function = pickle.loads(item_path.with_name("function").read_bytes())
    with contextlib.chdir(workspace):
        try:
            return function(pickle.loads(item_path.read_bytes()))
        except (UserError, OSError) as error:
            return UserError(str(error))


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(_run_task(Path(sys.argv[1]))))
