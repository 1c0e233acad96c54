"""Commands about the workspace and its runs."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from pipeline.escaping import escape_control_characters, redact_urls

app = typer.Typer()


@app.command(
    "init", epilog="Example: pairloom init my-project --corpus pairs.tsv --source en --target de"
)
def create_workspace(
    directory: Annotated[Path, typer.Argument(metavar="folder", help="Created if it is missing.")],
    corpus: Annotated[
        list[Path] | None,
        typer.Option(help="Your corpus; twice for aligned files. Default: the starter."),
    ] = None,
    source: Annotated[str | None, typer.Option(help="Its source language, such as en.")] = None,
    target: Annotated[str | None, typer.Option(help="Its target language.")] = None,
) -> None:
    """Create a git and DVC workspace. Never overwrites a file."""
    from pipeline.cli.init import init_workspace

    if existing_names := init_workspace(directory, corpus or [], source, target):
        remainder = f" and {len(existing_names) - 8} more" if existing_names[8:] else ""
        print(f"Kept existing files: {', '.join(existing_names[:8])}{remainder}.")
    quoted_path = escape_control_characters(shlex.quote(str(directory)))
    print(f"The workspace is ready. Next: cd {quoted_path} && dvc repro && pairloom summary")


@app.command("use", epilog="Example: pairloom use multi30k-en-de")
def apply_recipe(
    recipe: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
) -> None:
    """Rewrite params.yaml for a recipe, keeping your edits."""
    from pipeline.reporting.document import format_setting
    from pipeline.workspace.recipes import read_recipe_summaries, use_recipe

    if recipe is None:
        for name, description in read_recipe_summaries().items():
            print(escape_control_characters(f"{name:<18}{description}"))
        return
    change = use_recipe(recipe)
    print(f"params.yaml now follows {recipe}. Changed: {', '.join(change.changed) or 'nothing'}.")
    if change.kept:
        edits = ", ".join(f"{key}={format_setting(value)}" for key, value in change.kept.items())
        print(escape_control_characters(redact_urls(f"Your edits are kept: {edits}.")))
    if change.backup:
        print(
            f"It replaces your {', '.join(change.replaced)}. Your file is saved as {change.backup}."
        )
    print("Next: make repro, or dvc repro")


@app.command("check", epilog="Example: pairloom check")
def check_workspace() -> None:
    """Validate params.yaml and the files that it names."""
    from pipeline.workspace.guard import guard_workspace
    from pipeline.workspace.schema import check_inputs, load_params

    guard_workspace()
    check_inputs(load_params())


@app.command("status", epilog="Example: dvc pull && pairloom status")
def show_status() -> None:
    """List the stale stages, and exit with 1 if there are any."""
    from pipeline.storage.files import require_path
    from pipeline.workspace.status import describe_stale_stages, find_stale_stages

    require_path(Path("dvc.yaml"))
    stale = find_stale_stages()
    for stage, changes in stale.items():
        print(f"{stage}: {describe_stale_stages({stage: changes})}")
    print("Run `dvc repro`." if stale else "Every stage is up to date.")
    raise typer.Exit(bool(stale))


@app.command("summary", epilog="Example: pairloom summary")
def show_summary() -> None:
    """Print the last run's main metrics."""
    from pipeline.reporting.summary import format_summary

    print(format_summary())


@app.command("compare", epilog="Example: pairloom compare HEAD~1 HEAD --html compare.html")
def show_comparison(
    a: Annotated[str, typer.Argument(help="A commit, a DVC experiment, or workspace.")] = "HEAD",
    b: Annotated[str, typer.Argument(help="The same, for the run with the change.")] = "workspace",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
) -> None:
    """Compare two runs' scores, with significance tests."""
    from pipeline.comparison.compare import compare_runs
    from pipeline.comparison.runs import load_run
    from pipeline.reporting.compare_document import build_compare_document
    from pipeline.reporting.terminal import print_document
    from pipeline.workspace.guard import refuse_output_path

    if html:
        refuse_output_path(html, "--html", replaceable_signature=rb"<title>A: .*, B: ")
    comparison = compare_runs(load_run(a), load_run(b))
    if html:
        from pipeline.reporting.page import write_page

        write_page(build_compare_document(comparison, example_count=10), html)
    if as_json:
        print(json.dumps(comparison.to_json(), indent=2))
    else:
        print_document(build_compare_document(comparison, example_count=3), findings_last=True)
