"""`pairloom init`: create a git and DVC workspace that contains the code it runs."""

import re
from collections.abc import Iterator
from contextlib import chdir, suppress
from importlib import metadata
from pathlib import Path

from ruamel.yaml import YAML

from pipeline.config.load import validate_options
from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import Json
from pipeline.storage.outputs import list_outputs, refuse_user_files
from pipeline.workspace.git import (
    add_exclude_rules,
    append_missing_block,
    exclude_untracked_paths,
    run_git,
)
from pipeline.workspace.recipes import render_default_params, rewrite_params
from pipeline.workspace.schema import Params

_CODE_ROOT = Path(__file__).parents[2]
# In a checkout the template files are beside the code. A wheel has them in a separate directory.
_TEMPLATE_ROOT = (
    _CODE_ROOT if (_CODE_ROOT / "dvc.yaml").exists() else _CODE_ROOT / "pairloom_workspace"
)
_COPIED_FILES = (
    "dvc.yaml", ".gitignore", ".gitattributes", ".dvcignore", ".dvc/config", ".dvc/.gitignore",
)  # fmt: skip


def init_workspace(
    directory: Path, corpus_paths: list[Path], source: str | None, target: str | None
) -> list[str]:
    """Create a workspace in `directory`. Return the names of existing files, which are kept.

    `corpus_paths` and the language codes `source` and `target` replace the starter corpus.
    """
    if bool(corpus_paths) != bool(source and target) or bool(source) != bool(target):
        raise UserError("Give --corpus, --source and --target together.")
    if corpus_paths and (directory / layout.PARAMS).exists():
        raise UserError(
            f"{directory / layout.PARAMS} exists, and init never overwrites. Edit its `corpora`."
        )
    contents = dict(_read_workspace_files()) | {
        layout.PARAMS.name: _render_params(directory, corpus_paths, source, target).encode()
    }
    existing_names = [
        name for name in contents if (directory / name).exists() or (directory / name).is_symlink()
    ]
    new_names = [name for name in contents if name not in existing_names]
    for name in new_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents[name])
    is_new_repository = not (directory / ".git").exists()
    if is_new_repository:
        run_git(directory, "init")
    _extend_ignore_files(directory, existing_names)
    exclude_untracked_paths([path.absolute() for path in corpus_paths], directory)
    try:
        with chdir(directory):
            refuse_user_files(list_outputs([], []))
    except UserError as error:
        # `dvc exp run` would delete these files before `guard` runs, but it needs a commit.
        print(f"warning: {error}\nDo that before any `dvc` command, then commit the new files.")
    else:
        if is_new_repository:
            _create_initial_commit(directory, new_names)
        else:
            print("This is a git repository already: commit the new files before you experiment.")
    return existing_names


def _extend_ignore_files(directory: Path, existing_names: list[str]) -> None:
    """Add the rules that protect outputs, and other files in them, to existing ignore files."""
    if ".dvcignore" in existing_names and append_missing_block(
        directory / ".dvcignore", (_TEMPLATE_ROOT / ".dvcignore").read_bytes()
    ):
        print("Appended pairloom's rules to .dvcignore.")
    if ".gitignore" in existing_names:
        add_exclude_rules((_TEMPLATE_ROOT / ".gitignore").read_text().splitlines(), directory)


def _read_workspace_files() -> Iterator[tuple[str, bytes]]:
    trees = (_CODE_ROOT, "pipeline"), (_CODE_ROOT, "stages"), (_TEMPLATE_ROOT, "recipes")
    for root, directory in trees:
        for path in sorted((root / directory).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(root).as_posix(), path.read_bytes()
    for name in _COPIED_FILES:
        yield name, (_TEMPLATE_ROOT / name).read_bytes()
    yield "constraints.txt", _render_constraints().encode()


def _render_constraints() -> str:
    """Return constraints.txt with the installed versions, since every stage depends on it."""
    lines = ["# The versions that this workspace runs on. Every stage depends on this file."]
    template = (_TEMPLATE_ROOT / "constraints.txt").read_text()
    for name in re.findall(r"^([\w.-]+)==", template, re.MULTILINE):
        with suppress(metadata.PackageNotFoundError):
            lines.append(f"{name}=={metadata.version(name).partition('+')[0]}")
    return "\n".join(lines) + "\n"


def _render_params(
    directory: Path, corpus_paths: list[Path], source: str | None, target: str | None
) -> str:
    text = render_default_params(_TEMPLATE_ROOT)
    if not corpus_paths:
        return text
    files = []
    for corpus_path in corpus_paths:
        if not corpus_path.exists():
            raise UserError(f"{corpus_path} does not exist. Correct --corpus.")
        path, workspace_root = corpus_path.resolve(), directory.resolve()
        if workspace_root.is_relative_to(path):
            raise UserError(
                f"The workspace would be inside the corpus {corpus_path}. Put it elsewhere."
            )
        if path.is_relative_to(workspace_root):
            path = path.relative_to(workspace_root)
        files.append(path.as_posix())
    changes: Json = {
        "languages": {"source": source, "target": target},
        "downloads": {},
        "corpora": {"corpus": {"files": files, "use": "split"}},
    }
    validate_options(Params, YAML(typ="safe").load(text) | changes)
    return rewrite_params(text, changes)


def _create_initial_commit(directory: Path, names: list[str]) -> None:
    """DVC experiments and `compare` need a commit to start from."""
    run_git(directory, "add", "--force", "--", *names)
    has_author = all(
        run_git(directory, "config", "--default", "", key).strip()
        for key in ("user.name", "user.email")
    )
    author = (
        [] if has_author else ["-c", "user.name=pairloom", "-c", "user.email=pairloom@localhost"]
    )
    run_git(directory, *author, "commit", "--message", "Start a pairloom workspace")
