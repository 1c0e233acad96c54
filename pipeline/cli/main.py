"""The `pairloom` command. Each command imports what it needs when it runs, so help is instant."""

import filecmp
import sys
from pathlib import Path

import typer

from pipeline.cli import data, model, workspace
from pipeline.errors import run_main
from pipeline.storage.process import run_without_pandas

app = typer.Typer(
    help="From a parallel corpus to a scored translation model, with every row accounted for.",
    epilog="Example: pairloom use tatoeba-en-fr && dvc repro && pairloom summary",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command_module in (workspace, data, model):
    app.add_typer(command_module.app)


def main() -> None:
    if _is_workspace_code_different():
        print(
            "note: this directory's pipeline/ differs from the installed one. To run a command "
            "with the code that the stages run, use `python -m pipeline.cli`.",
            file=sys.stderr,
        )
    (run_without_pandas if sys.argv[1:2] == ["translate"] else run_main)(app)


def _is_workspace_code_different() -> bool:
    workspace_package, installed_package = Path("pipeline"), Path(__file__).parents[1]
    if not (workspace_package / "errors.py").exists() or workspace_package.samefile(
        installed_package
    ):
        return False
    names = [path.relative_to(workspace_package) for path in workspace_package.rglob("*.py")]
    identical, _, _ = filecmp.cmpfiles(workspace_package, installed_package, names, shallow=False)
    return len(identical) < len(names)
