"""Commands that run the model."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pipeline.escaping import escape_control_characters
from pipeline.storage import layout

app = typer.Typer()

ModelOption = Annotated[
    Path | None, typer.Option("--model", help="The model directory.  [default: model]")
]


@app.command("translate", epilog='Example: echo "Save the file" | pairloom translate')
def translate_text(
    files: Annotated[
        list[Path] | None, typer.Argument(help="UTF-8 text. Default: standard input.")
    ] = None,
    model: ModelOption = None,
    beam: Annotated[int | None, typer.Option(help="Beam width; 1 is greedy.")] = None,
    length_penalty: Annotated[
        float | None, typer.Option(help="Higher favours longer output.")
    ] = None,
    n_best: Annotated[int, typer.Option(help="Translations of each line; needs --jsonl.")] = 1,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample instead of using beam search.")
    ] = False,
    temperature: Annotated[float | None, typer.Option(help="For --sample.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample from the k likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(help="Nucleus sampling's probability mass.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For --sample.")] = None,
    no_repeat_ngram: Annotated[
        int | None, typer.Option(help="Block repeated n-grams of this size.")
    ] = None,
    max_length: Annotated[int | None, typer.Option(help="Maximum output length in tokens.")] = None,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="A JSON object for each line, with scores.")
    ] = False,
) -> None:
    """Translate text, line for line."""
    from pipeline.cli.translate import resolve_search_settings, translate_streams

    options = {
        "search": "sample" if sample else "beam" if beam else None,
        "beam": beam,
        "length_penalty": length_penalty,
        "n_best": n_best,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
        "no_repeat_ngram": no_repeat_ngram,
        "max_length": max_length,
    }
    settings = resolve_search_settings(options, in_workspace=model is None, jsonl=jsonl)
    translate_streams(model or layout.MODEL, files or [], settings, jsonl)


@app.command("shapes", epilog="Example: pairloom shapes")
def show_shapes() -> None:
    """Print each tensor's shape for one training batch."""
    from pipeline.cli.shapes import build_shapes_document
    from pipeline.reporting.terminal import print_document
    from pipeline.workspace.schema import load_params
    from pipeline.workspace.status import find_stale_stages, warn_if_stale

    warn_if_stale(find_stale_stages("shard"), "dvc repro shard")
    print_document(build_shapes_document(load_params()))


@app.command(
    "export", epilog="Example: pairloom export --int8 && pairloom translate --model export"
)
def export_model(
    output_directory: Annotated[
        Path, typer.Argument(metavar="folder", help="The output directory.")
    ] = Path("export"),
    model: ModelOption = None,
    int8: Annotated[bool, typer.Option("--int8", help="Smaller and faster than float.")] = False,
) -> None:
    """Write a Transformer as a CTranslate2 model, which runs without torch."""
    from pipeline.translation.export import export_ctranslate2
    from pipeline.workspace.guard import refuse_output_path
    from pipeline.workspace.status import find_stale_stages, warn_if_stale

    refuse_output_path(output_directory, "export")
    if model is None:
        warn_if_stale(find_stale_stages("train"))
    export_ctranslate2(model or layout.MODEL, output_directory, int8)
    quoted_path = escape_control_characters(shlex.quote(str(output_directory)))
    print(f"Wrote {quoted_path}. Try: pairloom translate --model {quoted_path}")
