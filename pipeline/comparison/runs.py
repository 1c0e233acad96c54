"""A finished run's settings and results, from the workspace, a commit or a DVC experiment."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.load import read_yaml, validate_options
from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import Json
from pipeline.storage.partitions import RESTORE_HINT
from pipeline.workspace.schema import Params, resolve_settings
from pipeline.workspace.status import (
    describe_stale_stages,
    find_stale_stages,
    find_stale_stages_in_revision,
    open_repository,
)

WORKSPACE = "workspace"


@dataclass(frozen=True)
class Run:
    """A finished run: its three metrics files, and the scored table of each test set."""

    name: str
    settings: Params
    data: Json
    train: Json
    test: Json
    sentences: dict[str, pa.Table]

    def resolve_settings(self) -> Json:
        """Return the settings by dotted key, with the values that `auto` resolved to."""
        return resolve_settings(self.settings, self.data, self.train["auto"])


def load_run(name: str) -> Run:
    """Load the run `name`: "workspace", a Git revision or a DVC experiment.

    Raise UserError unless the run is finished, and current with its settings, data and code.
    """
    if name == WORKSPACE:
        _refuse_stale_run(name, find_stale_stages(), "Run `dvc repro`.")
        return _read_run(name, read_yaml(), Path.read_bytes)
    with open_repository(name) as repository:
        from dvc.exceptions import DvcException
        from dvc_data.index import DataIndexDirError

        def read_file(path: Path) -> bytes:
            try:
                content: bytes = repository.dvcfs.cat_file(path.as_posix())
            except (DvcException, DataIndexDirError) as error:  # not in the cache
                raise FileNotFoundError(path) from error
            return content

        hint = "Run `dvc repro` there, and commit what it changes."
        if not repository.dvcfs.exists("dvc.lock"):
            raise UserError(f"{name} has no finished run. {hint}")
        _refuse_stale_run(name, find_stale_stages_in_revision(repository), hint)
        report = repository.stage.load_one(name="report")
        return _read_run(name, report.params[0].hash_info.value, read_file)


def _refuse_stale_run(name: str, stale: dict[str, list[str]], hint: str) -> None:
    if stale:
        raise UserError(
            f"{name} is stale: it has changes that have not been run to the end "
            f"({describe_stale_stages(stale)}). {hint}"
        )


def _read_run(name: str, params: Json, read_file: Callable[[Path], bytes]) -> Run:
    try:
        data, train, test = (
            json.loads(read_file(layout.METRICS / f"{stem}.json"))
            for stem in ("data", "train", "test")
        )
    except (FileNotFoundError, ValueError) as error:
        raise UserError(
            f"{name} has no finished run in {layout.METRICS}. Run `dvc repro`, and commit reports/."
        ) from error
    try:
        files = {key: read_file(layout.SCORED / f"{key}.parquet") for key in test}
        sentences = {
            key: pq.ParquetFile(pa.BufferReader(content)).read() for key, content in files.items()
        }
    except FileNotFoundError as error:
        raise UserError(
            f"The translations of {name} are not on this machine. Fetch them with `dvc fetch`, or "
            "run `dvc repro` on those settings here and commit that as your baseline."
        ) from error
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(
            f"{layout.SCORED} of {name} is corrupt ({error}). {RESTORE_HINT}"
        ) from error
    return Run(name, validate_options(Params, params), data, train, test, sentences)
