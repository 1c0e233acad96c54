"""The import graph, read from the source, so that imports inside functions count too."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def list_imported_names(file):
    names = set()
    for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def list_imported_files(file):
    """`file`, and each file of this project that importing it can run."""
    visited, pending = set(), [file]
    while pending:
        current = pending.pop()
        if current in visited or not (ROOT / current).is_file():
            continue
        visited.add(current)
        pending += [f"{parent.as_posix()}/__init__.py" for parent in Path(current).parents]
        if current != "pipeline/__init__.py":  # its Translator loads lazily
            pending += [f"{name.replace('.', '/')}.py" for name in list_imported_names(current)]
    return visited
