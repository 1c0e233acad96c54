"""Keep private files out of git.

`dvc exp run` commits every dependency that git does not ignore, and `dvc exp apply` stashes every
such file. .git/info/exclude is local and unversioned, so no checkout or experiment reverts it.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pipeline.errors import UserError
from pipeline.escaping import escape_control_characters

# A directory's DVC files must stay visible, or `dvc add` could not track the files beside them.
_DIRECTORY_RULES = ("{}/**", "!{}/**/", "!{}/**/*.dvc", "!{}/**/.gitignore")
_VISIBLE_SUFFIXES = (".dvc", ".gitignore", "/")


def exclude_untracked_paths(paths: Iterable[Path], workspace: Path = Path()) -> None:
    """Make git ignore each of `paths` that has a file which it neither tracks nor ignores."""
    if not (repository := _find_repository(workspace)):
        return
    root, _ = repository
    # A path that is a symbolic link, and the file that it points to.
    candidates = {
        candidate.relative_to(root).as_posix()
        for path in (workspace / path for path in paths)
        for candidate in (path.parent.resolve() / path.name, path.resolve())
        if root in candidate.parents and not workspace.resolve().is_relative_to(candidate)
    }
    if not candidates:
        return
    untracked = _list_untracked_files(root, candidates)
    for name in sorted(candidates):
        if any(file == name or file.startswith(f"{name}/") for file in untracked):
            pattern = "/" + re.sub(r"[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", name))
            rules = ["{}"] if name in untracked else _DIRECTORY_RULES
            add_exclude_rules([rule.format(pattern) for rule in rules], workspace)
            if exposed := _list_untracked_files(root, [name]):
                raise UserError(
                    f"A `!` rule in .gitignore would let `dvc exp run` commit {exposed[0]} to git. "
                    "Add a later rule that ignores it or, to share it, use `dvc add` or `git add`."
                )
            print(
                f"{escape_control_characters(name)} is kept out of git. To share it, use "
                "`dvc add` or `git add --force`."
            )


def _list_untracked_files(root: Path, names: Iterable[str]) -> list[str]:
    """Return the unignored, untracked files under `names`, except DVC files and nested repos."""
    listing = run_git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *names)
    return [name for name in listing.split("\0")[:-1] if not name.endswith(_VISIBLE_SUFFIXES)]


def add_exclude_rules(rules: list[str], workspace: Path) -> None:
    """Append `rules` to .git/info/exclude, unless it has them."""
    if repository := _find_repository(workspace):
        append_missing_block(repository[1], os.fsencode("".join(f"{rule}\n" for rule in rules)))


def append_missing_block(path: Path, block: bytes) -> bool:
    """Append the lines in `block` to an ignore file. Returns False if it has them already."""
    content = path.read_bytes() if path.exists() else b""
    if b"\n" + block in b"\n" + content:
        return False
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(block if content[-1:] in (b"", b"\n") else b"\n" + block)
    return True


def _find_repository(workspace: Path) -> tuple[Path, Path] | None:
    """The working tree's root and its exclude file, or None outside a git repository."""
    directory = workspace.resolve()
    if not any((parent / ".git").exists() for parent in (directory, *directory.parents)):
        return None
    output = run_git(directory, "rev-parse", "--show-toplevel", "--git-path", "info/exclude")
    root, exclude_file = output.splitlines()
    return Path(root).resolve(), directory / exclude_file


def run_git(directory: Path, *arguments: str) -> str:
    """Return the command's standard output, or raise UserError with its message."""
    command = ["git", "--literal-pathspecs", "-C", str(directory), *arguments]
    process = subprocess.run(command, capture_output=True)
    if process.returncode:
        raise UserError(f"git failed in {directory}: {os.fsdecode(process.stderr).strip()}")
    return os.fsdecode(process.stdout)
