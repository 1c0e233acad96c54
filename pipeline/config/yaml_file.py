"""Parse a settings file as DVC does, within limits on its size and nesting."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError

from pipeline.errors import UserError
from pipeline.storage import layout

_MAX_CHARACTERS = 100_000  # with aliases expanded
_MAX_DEPTH = 20

_pinned_texts: dict[Path, str] = {}


def read_yaml(path: Path = layout.PARAMS) -> dict[str, Any]:
    """Parse UTF-8 and YAML 1.2, in which `no` is Norwegian and `1e-5` a number."""
    return copy.deepcopy(_parse_text(path, _pinned_texts.get(path) or _read_text(path)))


@contextmanager
def pin_file(path: Path) -> Iterator[None]:
    """Within this block, `read_yaml(path)` gives the file's present content despite any edit."""
    _pinned_texts[path] = _read_text(path)
    try:
        yield
    finally:
        del _pinned_texts[path]


def read_current_yaml(path: Path) -> dict[str, Any]:
    """As `read_yaml`, but from the file even if it is pinned."""
    return copy.deepcopy(_parse_text(path, _read_text(path)))


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"There is no {path} here. Run this in the directory that contains it.")
    if (byte_count := path.stat().st_size) > _MAX_CHARACTERS:
        raise UserError(
            f"{path} has {byte_count:,} bytes, and the limit is {_MAX_CHARACTERS:,}. Shorten it."
        )
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8, which DVC needs. Save it as UTF-8.") from error


@lru_cache(maxsize=4)
def _parse_text(path: Path, text: str) -> dict[str, Any]:
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = _MAX_DEPTH
        root = yaml.compose(text)
        if root:
            _check_expanded_size(path, root)
        document = root and yaml.constructor.construct_document(root)
    except MaxDepthExceededError as error:
        raise _make_depth_error(path, error.problem_mark.line) from error
    except (YAMLError, ValueError, TypeError, KeyError) as error:  # the last three: scalars
        mark = getattr(error, "problem_mark", None)
        location = f"{path}:{mark.line + 1}" if mark else path
        problem = str(getattr(error, "problem", error)).split(" with value")[0]
        raise UserError(
            f"{location}: not valid YAML: {problem}. Indent with spaces, write each key once, "
            "and close brackets and quotes."
        ) from error
    if not isinstance(document, dict):
        raise UserError(f"{path} contains no settings. Restore it with `git checkout {path}`.")
    return document


def _check_expanded_size(path: Path, root: Node) -> None:
    """Raise UserError if `root`, with its aliases expanded, exceeds either limit."""
    pending, character_count = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        if depth > _MAX_DEPTH:
            raise _make_depth_error(path, node.start_mark.line)
        if isinstance(node, MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]
        elif isinstance(node, SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        else:
            node.value.encode()  # an escaped surrogate raises a ValueError
        character_count += max(1, len(node.value))
        if character_count > _MAX_CHARACTERS:
            raise UserError(
                f"{path}:{node.start_mark.line + 1}: aliases expand the file to over the limit of "
                f"{_MAX_CHARACTERS:,} characters. Remove the nested aliases."
            )


def _make_depth_error(path: Path, line_index: int) -> UserError:
    return UserError(
        f"{path}:{line_index + 1}: nested {_MAX_DEPTH + 1} or more levels deep, and the limit is "
        f"{_MAX_DEPTH}. Check its brackets, indentation and aliases."
    )
