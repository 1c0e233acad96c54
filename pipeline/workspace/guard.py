"""The checks of the `guard` stage. It runs before `check`, so no setting is assumed to be valid."""

from pathlib import Path
from typing import Any

from pipeline.config.yaml_file import read_yaml
from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import Json, compute_checksum, write_json
from pipeline.storage.outputs import (
    BUNDLE_FILES,
    has_signature,
    list_outputs,
    refuse_path_in_output,
    refuse_user_files,
)
from pipeline.workspace.git import exclude_untracked_paths

# DVC starts a process and rewrites dvc.lock for each entry, whatever its size.
_MAX_ENTRIES = 64


def guard_workspace() -> None:
    """Raise UserError if a run would delete a user's file, and keep the inputs out of git."""
    params = read_yaml()
    for section in ("corpora", "downloads"):
        if (entry_count := len(_get_mapping(params, section))) > _MAX_ENTRIES:
            raise UserError(
                f"{layout.PARAMS}: `{section}` has {entry_count:,} entries, and the limit is "
                f"{_MAX_ENTRIES}. Merge some: a corpus can be a directory of any number of files, "
                "and a download can have any number of `urls`."
            )
    inputs = _list_inputs(params)
    exclude_untracked_paths([path for _, path in inputs])
    for key, path in inputs:
        if not _is_download(path):
            refuse_path_in_output(path, f"{layout.PARAMS}: {key}")
    refuse_user_files_in_outputs()


def refuse_user_files_in_outputs() -> None:
    download_names = map(str, _get_mapping(read_yaml(), "downloads"))
    refuse_user_files(list_outputs(download_names, list_corpus_names()))


def list_corpus_names() -> list[str]:
    return list(map(str, _get_mapping(read_yaml(), "corpora")))


def refuse_output_path(path: Path, option: str, replaceable_signature: bytes | None = None) -> None:
    """Raise UserError if a command that writes `path` would replace or alter an input.

    An existing file may be replaced only if it matches `replaceable_signature`, which identifies
    the same command's earlier output.
    """
    if path.is_file() and not (
        replaceable_signature and has_signature(path, replaceable_signature)
    ):
        raise UserError(
            f"{option}: {path} already exists, and is not overwritten. Give another path."
        )
    if not layout.PARAMS.exists():
        return
    refuse_path_in_output(path, option)
    for key, input_path in _list_inputs(read_yaml()):
        if path.resolve().is_relative_to(input_path.resolve()):
            raise UserError(f"{option}: {path} is part of `{key}`. Give a path outside it.")


def make_input_manifests() -> dict[Path, Json]:
    """The inputs that dvc.yaml cannot declare, as the content of files that it can.

    A dependency cannot be optional, as the base model is, and DVC ignores the order of keys.
    """
    base = _get_base_model(read_yaml())
    paths = [base / name for name in BUNDLE_FILES if (base / name).is_file()] if base else []
    return {
        layout.BASE_MANIFEST: {
            "init_from": base and base.as_posix(),
            "checksums": {path.name: compute_checksum(path) for path in paths},
        },
        layout.CORPUS_ORDER: {"corpora": list_corpus_names()},
    }


def write_input_manifests() -> None:
    for path, content in make_input_manifests().items():
        write_json(path, content)


def _list_inputs(params: Json) -> list[tuple[str, Path]]:
    """Each path that params.yaml names, with its key."""
    inputs = [("train.init_from", base)] if (base := _get_base_model(params)) else []
    corpora = _get_mapping(params, "corpora")
    for name in corpora:
        if isinstance(files := _get_mapping(corpora, name).get("files"), list):
            inputs += [(f"corpora.{name}.files", Path(file)) for file in files if _is_path(file)]
    return inputs


def _is_download(path: Path) -> bool:
    return path.resolve().is_relative_to(layout.DOWNLOADS.resolve())


def _get_base_model(params: Json) -> Path | None:
    value = _get_mapping(params, "train").get("init_from")
    return Path(str(value)) if _is_path(value) else None


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _get_mapping(parent: Json, key: str) -> dict[Any, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}
