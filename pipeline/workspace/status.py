"""Ask DVC which stages are out of date, so that no command shows a stale result as current."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.config.yaml_file import read_yaml
from pipeline.errors import UserError
from pipeline.escaping import escape_control_characters
from pipeline.storage import layout
from pipeline.storage.files import read_json
from pipeline.workspace.guard import make_input_manifests

# No result depends on these beyond the inputs that later stages declare.
_VALIDATION_STAGES = ("guard", "check")
_MANIFEST_READERS = {layout.BASE_MANIFEST: "base", layout.CORPUS_ORDER: "clean"}


@contextmanager
def open_repository(revision: str | None = None) -> Iterator[Any]:
    """Yield DVC's view of the workspace, or of a revision. DVC's errors become UserError."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import RevError

    logging.getLogger("dvc").setLevel(logging.ERROR)
    # The workspace's status needs no git, so it also works in a copy without .git.
    config = None if revision else {"core": {"no_scm": True}}
    try:
        with Repo(".", config=config) as repository, repository.switch(revision or "workspace"):
            yield repository
    except RevError as error:
        raise UserError(
            f"Cannot open {revision}: {error}. Give a commit, a name from `dvc exp list`, or "
            "workspace."
        ) from error
    except DvcException as error:
        hint = (
            "If a merge left conflict markers there, take either side, as with `git checkout "
            "--ours dvc.lock`, and run `dvc repro`."
            if "dvc.lock" in str(error)
            else "`dvc status` gives the details."
        )
        raise UserError(
            f"DVC cannot read {revision or 'the workspace'}: {error}. {hint}"
        ) from error


def find_stale_stages(*targets: str) -> dict[str, list[str]]:
    """Return the changes of each stale stage among `targets` (default: all) and ancestors."""
    if not Path("dvc.yaml").exists():  # the stages were run without DVC
        return {}
    read_yaml()  # enforces the limits that DVC's parser lacks
    from dvc.lock import LockError

    with open_repository() as repository:
        try:
            status = repository.status(list(targets), with_deps=True, check_updates=False)
        except LockError:
            return {"dvc": ["a run is in progress"]}
    stale = {
        stage: changes
        for stage, entries in status.items()
        if stage not in _VALIDATION_STAGES and (changes := list(_describe_changes(entries)))
    }
    for path, content in make_input_manifests().items():  # what `guard` would write now
        if path.exists() and read_json(path) != content:
            cause = "the base model" if path == layout.BASE_MANIFEST else "the order of `corpora`"
            stale.setdefault(_MANIFEST_READERS[path], []).append(f"{cause} modified")
    return stale


def find_stale_stages_in_revision(repository: Any) -> dict[str, list[str]]:
    """As `find_stale_stages` for a commit, where only dvc.lock and git's files are available."""
    stages = repository.index.stages
    output_hashes = {out.fs_path: out.hash_info for stage in stages for out in stage.outs}

    def is_changed(dependency: Any) -> bool:
        if not dependency.hash_info:
            return True
        if dependency.fs_path in output_hashes:
            return bool(dependency.hash_info != output_hashes[dependency.fs_path])
        if not (dependency.is_in_repo and dependency.exists):  # data that git does not track
            return False
        # Where git tracks only some files of a corpus directory, its hash cannot be recomputed.
        is_partial = (
            not dependency.def_path.startswith("pipeline")
            and dependency.isdir()
            and (len(list(dependency.fs.find(dependency.fs_path))) < dependency.meta.nfiles)
        )
        return not is_partial and bool(dependency.status())

    stale = {
        stage.addressing: [
            f"{dependency.def_path} modified" for dependency in stage.deps if is_changed(dependency)
        ]
        for stage in stages
        if stage.addressing not in _VALIDATION_STAGES and stage.cmd
    }
    return {stage: changes for stage, changes in stale.items() if changes}


def warn_if_stale(stale: dict[str, list[str]], command: str = "dvc repro") -> None:
    """Print a warning that recommends `command`, if `stale` has any stage."""
    if stale:
        print(f"warning: {format_stale_warning(stale, command)}", file=sys.stderr)


def format_stale_warning(stale: dict[str, list[str]], command: str = "dvc repro") -> str:
    causes = describe_stale_stages(stale)
    return f"this is stale, from before your last change ({causes}). Run `{command}`."


def describe_stale_stages(stale: dict[str, list[str]]) -> str:
    """Return the first three distinct changes in `stale`, as a phrase."""
    causes = list(dict.fromkeys(change for changes in stale.values() for change in changes))
    remainder = f" and {len(causes) - 3} more" if causes[3:] else ""
    return escape_control_characters(", ".join(causes[:3]) + remainder)


def _describe_changes(entries: list[Any]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, str):
            yield f"dvc.yaml: {entry}"
            continue
        for path, state in (item for changes in entry.values() for item in changes.items()):
            if isinstance(state, dict):  # by key of params.yaml
                yield from (f"`{key}` {key_state}" for key, key_state in state.items())
            elif state != "not in cache" or not Path(path).exists():
                yield f"{path} {state}"
