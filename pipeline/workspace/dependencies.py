"""Detect a change to a stage's dependencies while it runs.

DVC hashes dependencies after the command ends. It would record a result under settings, inputs or
code that changed in the meantime, so a stage that sees such a change must fail.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pipeline.config.yaml_file import read_current_yaml, read_yaml
from pipeline.errors import UserError
from pipeline.storage import layout

_CODE_PATHS = ("pipeline", "stages", "constraints.txt")
_CORPUS_FILE = re.compile(r"\$\{item\.files\[(-?\d+)\]\}")
# .git, and the unanchored rules of .dvcignore. DVC's own matcher is too slow to import here.
_IGNORED_NAME = re.compile(
    r"__pycache__|\.DS_Store|\.git|.*\.draft|\..*\.sw.|.*~|\.#.*|~\$.*|\.~lock\..*"
)


@dataclass(frozen=True)
class Dependencies:
    """What dvc.yaml declares for one stage. `param_keys` is None for all of params.yaml."""

    param_keys: list[str] | None
    paths: list[Path]

    @classmethod
    def from_stage(cls, stage: str, key: str) -> Dependencies:
        """`key` is the name of the download or corpus, for a `foreach` stage."""
        declaration = yaml.load(Path("dvc.yaml").read_bytes(), yaml.CSafeLoader)["stages"][stage]
        declaration = declaration.get("do", declaration)
        params = declaration.get("params", [])
        paths = [
            read_yaml()["corpora"][key]["files"][int(match[1])]
            if (match := _CORPUS_FILE.fullmatch(dependency))
            else dependency
            for dependency in declaration["deps"]
        ]
        is_whole_file = any(isinstance(entry, dict) for entry in params)
        param_keys = None if is_whole_file else [name.replace("${key}", key) for name in params]
        return cls(param_keys, list(map(Path, paths)))

    def take_snapshot(self, params: dict[str, Any]) -> dict[str, object]:
        """Return a comparable value for each dependency, by the name that an error shows."""
        snapshot: dict[str, object] = {}
        for key in params if self.param_keys is None else self.param_keys:
            section, _, name = key.partition(".")
            value = params.get(section)
            value = value.get(name) if name and isinstance(value, dict) else value
            snapshot[f"`{key}` in {layout.PARAMS}"] = value
        for root in self.paths:
            for path in _walk_files(root):
                # Saving unchanged code is harmless. Data is too large to read a second time.
                is_code, stat = path.parts[0] in _CODE_PATHS, path.stat()
                snapshot[path.as_posix()] = (
                    path.read_bytes() if is_code else (stat.st_size, stat.st_mtime_ns, stat.st_ino)
                )
        return snapshot


class DependencyMonitor:
    """Snapshots the dependencies of `stage`. `key` names the entry of a `foreach` stage."""

    def __init__(self, stage: str, key: str) -> None:
        self._stage, self._dependencies = stage, Dependencies.from_stage(stage, key)
        self._initial = self._dependencies.take_snapshot(read_yaml())

    def require_unchanged(self) -> None:
        """Raise UserError if a dependency differs from what it was at construction."""
        initial = self._initial
        current = self._dependencies.take_snapshot(read_current_yaml(layout.PARAMS))
        changed = [name for name in initial | current if initial.get(name) != current.get(name)]
        if changed:
            raise UserError(
                f"{', '.join(changed[:3])} changed while `{self._stage}` was running, so its "
                "result is not recorded. Run `dvc repro` again."
            )


def _walk_files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for directory, subdirectory_names, file_names in root.walk():
        for names in (subdirectory_names, file_names):
            names[:] = [name for name in names if not _IGNORED_NAME.fullmatch(name)]
        yield from filter(Path.is_file, map(directory.joinpath, file_names))
